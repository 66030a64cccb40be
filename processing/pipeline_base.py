"""What all our pipelines share: they hold a processor, and save it with the model."""

import copy
import os
from typing import Any

from transformers import Pipeline


class ProcessorPipeline(Pipeline):
    _load_processor = True
    _load_image_processor = False
    _load_feature_extractor = False
    _load_tokenizer = False

    def __init__(self, model: Any, processor: Any, **options: Any) -> None:
        processor = copy.copy(processor)
        for name in "tokenizer", "image_processor":  # one that is passed as well takes its place
            if isinstance(part := options.pop(name, None), str):
                part = type(getattr(processor, name)).from_pretrained(part)
            if part is not None:
                setattr(processor, name, part)
        super().__init__(model=model, processor=processor, **options)

    def forward(self, inputs: Any, **options: Any) -> Any:
        """A model that comes straight from training would use dropout, and update its bank."""
        training = [module for module in self.model.modules() if module.training]
        self.model.eval()
        try:
            return super().forward(inputs, **options)
        finally:
            for module in training:
                module.training = True

    def save_pretrained(self, save_directory: str | os.PathLike[str], **options: Any) -> None:
        """Write a whole model, into which a PEFT model's adapter is merged."""
        model = self.model
        if hasattr(model, "merge_and_unload"):
            model = copy.deepcopy(model).merge_and_unload()
        os.makedirs(save_directory, exist_ok=True)
        model.save_pretrained(save_directory, **options)
        self.processor.save_pretrained(save_directory)
