"""Load a captioner with its processor."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from modeling_paml.modeling_oscar import OscarModel

from ..core.downloads import CAPTIONER
from ..core.errors import PamlError
from ..core.models import Loader
from ..processing.processing_oscar import OscarProcessor
from .regions.detection import PretrainedDetector


class CaptionerLoader(Loader[OscarModel, OscarProcessor]):
    noun = "a captioner"
    default = CAPTIONER
    model_classes = (OscarModel,)
    processor_class = OscarProcessor
    processor_settings = ("max_length", "max_tag_length", "max_regions")

    def __init__(self, detectors: Mapping[tuple[Any, Any], Any] | None = None) -> None:
        """`detectors` are networks that are loaded already, by their Hub id and revision."""
        self.detectors, self.has_shared = detectors or {}, False

    def attach_backbones(
        self, model: OscarModel, text_backbone: Any, text: Path
    ) -> tuple[Path, Any]:
        origin = model.config.vision_backbone, model.config.vision_revision
        if model.detector is not None and origin in self.detectors:
            model.detector.backbone, self.has_shared = self.detectors[origin], True
        elif model.detector is not None:
            model.detector.backbone = PretrainedDetector(*origin).image_half()
        model.embeddings.words.weight = text_backbone.get_input_embeddings().weight
        return text, text_backbone.config


def set_size(model: OscarModel, processor: OscarProcessor, size: int | None) -> None:
    if size is None:
        return
    if model.detector is None:
        raise PamlError("a size has no effect where the captioner has no detector")
    sizes, patch = model.detector.sizes.image_sizes, model.detector.sizes.patch_size
    if type(size) is not int or size not in sizes:
        raise PamlError(
            f"this captioner takes sizes from {sizes[0]} to {sizes[-1]} in steps of {patch}, "
            f"not {size}"
        )
    processor.image_processor.image_size = size


LOADER = CaptionerLoader()
load_captioner = LOADER.load
