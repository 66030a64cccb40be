"""What the presets of all models share: the pinned backbones, and how a user changes a preset."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from huggingface_hub.errors import StrictDataclassError

from .errors import PamlError

# Each is a Hub id and a revision.
BERT = "google-bert/bert-base-uncased", "86b5e0934494bd15c9632b12f734a8a67f723594"
DINO_V2 = "facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056"
MINI_LM = "sentence-transformers/all-MiniLM-L6-v2", "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
OWL_VIT = "google/owlvit-base-patch32", "cbc355fb364588351c5d51c7f74465e8e7ec6f72"
VIT = "google/vit-base-patch16-224", "3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3"


def choose_preset(presets: dict[str, Any], name: str, changes: dict[str, Any], config: Any) -> Any:
    """`changes` are fields of the preset, or of its model's `config`. Both are `@strict`."""
    if name not in presets:
        raise PamlError(f"there is no preset {name!r}. Choose from {', '.join(presets)}.")
    preset = presets[name]
    own = {name: changes[name] for name in changes.keys() & vars(preset).keys() - {"config"}}
    settings = {name: value for name, value in changes.items() if name not in own}
    check_settings(settings, config)
    for side in ("vision", "text"):
        if f"{side}_backbone" in own:  # the preset's revision belongs to another repository
            own.setdefault(f"{side}_revision", None)
    with _naming_wrong_types():
        return dataclasses.replace(preset, **own, config=preset.config | settings)


def check_settings(settings: dict[str, Any], config: Any) -> None:
    """Refuse unknown names and wrong values, before any download. A config would keep the names."""
    owners = {name: variant for variant in config.variants() for name in variant.defaults()}
    for name, value in settings.items():
        default = owners[name].defaults()[name] if name in owners else None
        if default is None or name in ("format_version", "network"):
            raise PamlError(f"the model has no setting {name!r}. Its config class lists them.")
        with _naming_wrong_types():
            setattr(owners[name](), name, value)
        # To `strict`, True can be a number.
        if type(default) in (int, float) and (isinstance(value, bool) or not value >= 0):
            raise PamlError(f"the model's {name} must be a number, 0 or more, not {value!r}")


@contextmanager
def _naming_wrong_types() -> Iterator[None]:
    try:
        yield
    except StrictDataclassError as error:
        raise PamlError(f"the model's settings: {error.__cause__}") from None


def hub_id(backbone: str) -> str | None:
    return None if Path(backbone).is_dir() else backbone
