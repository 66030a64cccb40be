"""Load a grounding model with its processor."""

from pathlib import Path
from typing import Any

from modeling_paml.candidate_model import CandidateModel
from modeling_paml.grid_model import GridModel
from modeling_paml.modeling_paml import PamlModel

from ..core.backbones import load_backbone
from ..core.downloads import BASE, model_folder
from ..core.models import Loader
from ..processing.processing_paml import PamlProcessor
from .onnx.format import is_onnx


class GroundingLoader(Loader[PamlModel, PamlProcessor]):
    noun = "a grounding model"
    default = BASE
    model_classes = GridModel, CandidateModel
    processor_class = PamlProcessor
    processor_settings = ("max_length", "add_separator")

    def load(
        self, name: str | Path | None = None, label: str = ""
    ) -> tuple[PamlModel, PamlProcessor]:
        model, processor = super().load(name, label)
        processor.classes = model.config.classes or ()
        return model, processor

    def read_config(self, folder: Path) -> Any:
        if is_onnx(folder):
            raise ValueError(
                "an ONNX export can only be run. Name the model that it was made from."
            )
        return super().read_config(folder)

    def attach_backbones(
        self, model: PamlModel, text_backbone: Any, text: Path
    ) -> tuple[Path, Any]:
        config = model.config
        vision = model_folder(str(config.vision_backbone), config.vision_revision)
        model.encoder.vision_backbone = load_backbone(vision)
        model.encoder.text_backbone = text_backbone
        if config.has_candidates:  # both backbones read the detector's tokens
            return vision, config.vision_config
        return text, text_backbone.config


LOADER = GroundingLoader()
load_model = LOADER.load
