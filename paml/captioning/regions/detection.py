"""A pretrained detector for a captioner's regions, and its text tower for tagging them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoTokenizer

from modeling_paml.detector import as_detector, detector_sizes

from ...core.backbones import load_backbone
from ...core.downloads import model_folder, quiet_transformers
from ...core.errors import PamlError

TAGS_FILE = Path(__file__).with_name("tags.txt")


class PretrainedDetector:
    """The whole model, with its text tower: a folder or a Hub id."""

    def __init__(self, name: str, revision: str | None) -> None:
        self.folder = model_folder(name, revision)
        try:
            with quiet_transformers():
                self.network = load_backbone(self.folder)
            self.sizes = detector_sizes(self.network.config)
        except ValueError as error:
            raise PamlError(f"{name}: {error}") from None

    @torch.no_grad()
    def embed(self, texts: Sequence[str]) -> Tensor:
        """Unit vectors, rounded to half precision so that they can be stored in it."""
        ids = AutoTokenizer.from_pretrained(self.folder)(list(texts), padding=True)
        return as_detector(self.network).embed_queries(torch.tensor(ids.input_ids)).half().float()

    def image_half(self) -> Any:
        """The network as a captioner holds it. After this, `embed` no longer works."""
        as_detector(self.network).drop_text_tower()
        return self.network


def read_tags(path: Path = TAGS_FILE) -> list[str]:
    """Tags are parted by commas or lines. A line that starts with # is a remark."""
    try:
        lines = [line for line in path.read_text("utf-8-sig").splitlines() if line[:1] != "#"]
    except UnicodeError:
        raise PamlError(f"{path}: not UTF-8 text") from None
    if not (tags := [tag.strip() for line in lines for tag in line.split(",") if tag.strip()]):
        raise PamlError(f"{path}: it has no tags")
    return list(dict.fromkeys(tags))
