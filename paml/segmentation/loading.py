"""Load a SAM 2 checkpoint to run at any size."""

from pathlib import Path

from transformers import Sam2Config, Sam2Model

from modeling_paml.fast_linear import with_onednn

from ..core.downloads import model_folder, quiet_transformers
from ..core.errors import PamlError
from ..core.model_files import blaming, check_files, read_settings
from . import MASK_MODEL

REVISIONS = {MASK_MODEL: "de431c4043854a71d8101e17995dfe596bf101a5"}
MODEL_TYPES = ("sam2", "sam2_video")
SIZES = range(64, 1024 + 1, 32)
STRIDES = (4, 8, 16)  # of the features that the decoder reads
ADVICE = f"Name a SAM 2 checkpoint's folder or Hub id, such as {MASK_MODEL}."


def load_sam(name: str, size: int) -> Sam2Model:
    """In eval mode. Asked for one mask a box, it gives all four of its guesses."""
    if size not in SIZES:
        steps = f"{SIZES[0]} to {SIZES[-1]} in steps of {SIZES.step}"
        raise PamlError(f"the mask size is {steps}, not {size}")
    if not Path(name).is_dir() and ("/" not in name or Path(name).exists()):
        raise PamlError(f"{name}: no such folder. {ADVICE}")
    folder = model_folder(name, REVISIONS.get(name))
    try:
        with quiet_transformers():
            model = _read(folder, int(size))
    except ValueError as error:
        raise PamlError(f"{name}: {error}. {ADVICE}") from None
    # This would choose one of them, and their mean is the better mask.
    model.mask_decoder._dynamic_multimask_via_stability = lambda logits, ious: (logits, ious)
    return with_onednn(model)


def _read(folder: Path, size: int) -> Sam2Model:
    if (found := read_settings(folder / "config.json").get("model_type")) not in MODEL_TYPES:
        raise ValueError(f"its type is {found!r} in config.json")
    check_files(folder)
    with blaming("config.json", "and its weights make no model"):
        config = Sam2Config.from_pretrained(folder)
        config.vision_config.backbone_feature_sizes = [[size // each] * 2 for each in STRIDES]
        config.prompt_encoder_config.image_size = size
        model, report = Sam2Model.from_pretrained(
            folder, config=config, dtype="float32", use_safetensors=True, output_loading_info=True
        )
    if missing := sorted(report["missing_keys"]):
        raise ValueError(f"its weights lack {len(missing):,} tensors, such as {missing[0]}")
    return model
