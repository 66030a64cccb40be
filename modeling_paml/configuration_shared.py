"""What the configs of both models share: a format version, and checks on their settings."""

from collections.abc import Iterator
from dataclasses import MISSING, fields
from typing import Any, Self

from huggingface_hub.errors import StrictDataclassError
from transformers import AutoConfig, PreTrainedConfig


class VersionedConfig(PreTrainedConfig):
    """A subclass is `@strict`, which checks its settings' types, and has a `format_version`."""

    @classmethod
    def from_dict(cls, config_dict: dict[str, Any], **kwargs: Any) -> Any:
        """Every stored config is read here."""
        version, newest = config_dict.get("format_version", 1), cls.format_version
        if version not in range(1, newest + 1):
            raise ValueError(
                f"this model has format version {version!r}, and this code reads up to "
                f"{newest}. Upgrade PAML."
            )
        settings = cls.migrate(config_dict, version) | {"format_version": newest}
        try:
            return super(VersionedConfig, cls.variant_for(settings)).from_dict(settings, **kwargs)
        except StrictDataclassError as error:
            raise ValueError(str(error.__cause__)) from None

    @classmethod
    def from_json_file(cls, json_file: Any) -> Self:
        return cls.from_dict(cls.get_config_dict(json_file)[0])

    @staticmethod
    def migrate(stored: dict[str, Any], version: int) -> dict[str, Any]:
        raise NotImplementedError

    @classmethod
    def variants(cls) -> list[Any]:
        """All the config classes of this model type."""
        return [cls]

    @classmethod
    def variant_for(cls, settings: dict[str, Any]) -> Any:
        return cls

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        """Its own settings, without those that every config of transformers has."""
        inherited = {each.name for each in fields(PreTrainedConfig)}
        return {
            each.name: each.default if each.default_factory is MISSING else each.default_factory()
            for each in fields(cls)
            if each.name not in inherited
        }

    def fingerprint(self) -> dict[str, Any]:
        """What decides a model's answers besides its weights and its backbones' configs."""
        return {n: getattr(self, n) for n in self.defaults() if not n.endswith("_config")}

    def idle_settings(self) -> Iterator[tuple[str, tuple[str, ...]]]:
        """Yield a cause, with the settings that it keeps from taking effect in this model."""
        raise NotImplementedError

    def refuse_idle(self, changes: dict[str, Any]) -> None:
        """Refuse a change that cannot take effect. Turning a thing off, or to its default, can.

        Only `changes` count, so that a preset or a trained model can have a part switched off.
        """
        for cause, names in self.idle_settings():
            for name in names:
                if changes.get(name) and changes[name] != self.defaults()[name]:
                    raise ValueError(f"{name} has no effect where {cause}")


def backbone_config(config: PreTrainedConfig | dict[str, Any]) -> PreTrainedConfig:
    settings = dict(config) if isinstance(config, dict) else config.to_dict()
    settings.pop("_name_or_path", None)  # it may be a folder on the author's machine
    return AutoConfig.for_model(settings.pop("model_type"), **settings)
