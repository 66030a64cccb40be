"""Make `pipeline(task, model=a_loaded_model)` give that model's own pipeline.

transformers reads `custom_pipelines` only from a folder. For a loaded model it looks in its
registry, which has one class for each task.
"""

import sys
from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

from transformers import AutoModel, AutoProcessor, pipeline
from transformers.pipelines import PIPELINE_REGISTRY

PARTS = ("tokenizer", "image_processor", "processor")


def register_pipelines(model_type: str, classes: Mapping[str, str]) -> None:
    """classes: for each task, the name of a class that the processor's file imports."""
    for task, name in classes.items():
        new = {"impl": None, "pt": (AutoModel,), "type": "multimodal"}
        entry = PIPELINE_REGISTRY.supported_tasks.setdefault(task, new)
        if not hasattr(entry["impl"], "stock"):  # each folder has its own copy of this file
            entry["impl"] = Dispatch(model_type, name.rpartition(".")[2], entry["impl"])


class Dispatch:
    """Stands in for a task's `stock` class, which any other type of model still gets."""

    def __init__(self, model_type: str, name: str, stock: Any) -> None:
        self.model_type, self.name = model_type, name
        self.stock = resolve_name(stock) if isinstance(stock, str) else stock
        # With None, `pipeline` loads a part if it can, and goes on if it cannot.
        for part in (*PARTS, "feature_extractor", "video_processor"):
            is_used = part == "processor" or self._stock_loads(part) is not False
            setattr(self, f"_load_{part}", None if is_used else False)

    def __call__(self, model: Any, task: str, **options: Any) -> Any:
        if model.config.model_type == self.model_type:
            processor = options.pop("processor", None) or _processor_beside(model.config)
            own = getattr(sys.modules[type(processor).__module__], self.name)
            return own(model=model, processor=processor, task=task, **options)
        if self.stock is None:
            raise ValueError(f"{task} needs a model of the type {self.model_type}")
        for part in filter(self._stock_loads, PARTS):  # so that one that is missing gives its error
            options.setdefault(part, model.name_or_path or None)
        return pipeline(task, model=model, pipeline_class=self.stock, **options)

    def _stock_loads(self, part: str) -> bool | None:
        return getattr(self.stock, f"_load_{part}", False)


def _processor_beside(config: Any) -> Any:
    """Only from the folder, or the Hub's commit, whose code the user has already trusted."""
    package = type(config).__module__.split(".")[:-1]
    if package[0] != "transformers_modules":
        raise ValueError("pass this model's processor too, as processor=...")
    source = config.name_or_path
    return AutoProcessor.from_pretrained(source, revision=package[-1], trust_remote_code=True)
