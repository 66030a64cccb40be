"""OWL-ViT from the Hub as a region detector, and its text tower for naming regions."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import AutoConfig, AutoTokenizer, OwlViTForObjectDetection

from modeling_paml.oscar_detector import RegionDetector

from ...core.downloads import model_folder, quiet_transformers
from ...core.errors import PamlError
from ...core.presets import OWL_VIT
from ...processing.image_processing_paml import PamlImageProcessor

DETECTOR, REVISION = OWL_VIT
# Half of the size that it was trained at, for a fifth of the work. Any smaller, its boxes fail.
IMAGE_SIZE = 384
TAGS_FILE = Path(__file__).with_name("tags.txt")
VISION_SETTINGS = (
    *("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"),
    *("image_size", "patch_size", "hidden_act", "layer_norm_eps"),
)


class OwlVit:
    """The whole pretrained model: a folder or a Hub id."""

    def __init__(self, name: str = DETECTOR, revision: str | None = REVISION) -> None:
        self.folder = model_folder(name, revision)
        with quiet_transformers():
            config = AutoConfig.from_pretrained(self.folder, trust_remote_code=False)
            if config.model_type != "owlvit":
                raise PamlError(f"{name}: the detector must be an OWL-ViT, not {config.model_type}")
            self.network = OwlViTForObjectDetection.from_pretrained(self.folder, dtype="float32")
        self.settings = {name: getattr(config.vision_config, name) for name in VISION_SETTINGS}
        self.settings["tag_size"] = config.text_config.hidden_size

    def copy_into(self, detector: RegionDetector) -> None:
        """Set all but the tags."""
        share_weights(self.network, detector)

    @torch.no_grad()
    def embed(self, names: Sequence[str]) -> Tensor:
        """Unit vectors, rounded to half precision so that they can be stored in it."""
        tokenizer, owl = AutoTokenizer.from_pretrained(self.folder), self.network.owlvit
        prompts = [f"a {name}" for name in names]
        inputs = tokenizer(prompts, padding=True, truncation=True, return_tensors="pt")
        vectors = owl.text_projection(owl.text_model(**inputs)[1])
        return F.normalize(vectors, dim=-1).half().float()


def share_weights(owl: OwlViTForObjectDetection, detector: RegionDetector) -> None:
    """The detector takes the tower itself, and a copy of the small layers after it."""
    ours = detector.backbone
    if hasattr(ours, "vision_model"):
        ours.vision_model = owl.owlvit.vision_model
    else:
        ours.load_state_dict(owl.owlvit.vision_model.state_dict(), assign=True)
    weights = owl.state_dict()
    detector.heads.load_state_dict({key: weights[key] for key in detector.heads.state_dict()})


def read_tags(path: Path = TAGS_FILE) -> list[str]:
    """Tags are parted by commas or lines. A line that starts with # is a remark."""
    try:
        lines = [line for line in path.read_text("utf-8-sig").splitlines() if line[:1] != "#"]
    except UnicodeError:
        raise PamlError(f"{path}: not UTF-8 text") from None
    if not (tags := [tag.strip() for line in lines for tag in line.split(",") if tag.strip()]):
        raise PamlError(f"{path}: it has no tags")
    return list(dict.fromkeys(tags))


def detector_image_processor(image_size: int) -> PamlImageProcessor:
    """OWL-ViT has CLIP's mean and deviation, as ALBEF does."""
    return PamlImageProcessor(image_size, do_pad=False)
