"""Load a captioner with its processor."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from modeling_paml.modeling_oscar import OscarModel

from ..core.downloads import CAPTIONER
from ..core.errors import PamlError
from ..core.models import Loader
from ..processing.processing_oscar import OscarProcessor
from .regions.detection import OwlVit, share_weights


class CaptionerLoader(Loader[OscarModel, OscarProcessor]):
    noun = "a captioner"
    default = CAPTIONER
    model_class = OscarModel
    processor_class = OscarProcessor
    processor_settings = ("max_length", "max_tag_length", "max_regions")

    def __init__(self, towers: Mapping[tuple[Any, Any], Any] | None = None) -> None:
        """`towers` are OWL-ViTs that are loaded already, by their Hub id and revision."""
        self.towers, self.has_shared = towers or {}, False

    def attach_backbones(
        self, model: OscarModel, text_backbone: Any, text: Path
    ) -> tuple[Path, Any]:
        config = model.config
        owl = self.towers.get((config.vision_backbone, config.vision_revision))
        if model.detector is not None and owl is not None:
            share_weights(owl, model.detector)
            self.has_shared = True
        elif model.detector is not None:
            OwlVit(str(config.vision_backbone), config.vision_revision).copy_into(model.detector)
        model.embeddings.words.weight = text_backbone.get_input_embeddings().weight
        return text, text_backbone.config


def set_size(model: OscarModel, processor: OscarProcessor, size: int | None) -> None:
    """OWL-ViT's boxes hold from its own size down to half of it, in whole patches."""
    if size is None:
        return
    if not (detector := model.config.detector_config):
        raise PamlError("a size has no effect where the captioner has no detector")
    most, patch = detector["image_size"], detector["patch_size"]
    sizes = range(most, most // 2 - 1, -patch)
    if type(size) is not int or size not in sizes:
        raise PamlError(
            f"this captioner takes sizes from {sizes[-1]} to {most} in steps of {patch}, not {size}"
        )
    processor.image_processor.image_size = size


LOADER = CaptionerLoader()
load_captioner = LOADER.load
