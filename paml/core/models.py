"""Load and save a model with its processor.

A folder's own code is never run: the installed classes read it.
"""

import errno
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import AutoTokenizer, PreTrainedModel, ProcessorMixin

from modeling_paml.migrations import current_name

from ..processing.image_processing_paml import PamlImageProcessor
from .backbones import load_backbone
from .downloads import locate, model_folder, quiet_transformers
from .errors import PamlError
from .model_files import (
    PROCESSOR_FILE,
    blaming,
    check_files,
    check_vocabulary,
    read_processor_settings,
    read_settings,
)

HEAD_FILE = "head.safetensors"
UNUSABLE = "cannot be used"

Model = TypeVar("Model", bound=PreTrainedModel)
Processor = TypeVar("Processor", bound=ProcessorMixin)


class Loader(ABC, Generic[Model, Processor]):
    """Reads one kind of model: a whole one, or a head whose backbones come from the Hub."""

    noun: ClassVar[str]
    default: ClassVar[Path]
    model_classes: ClassVar[tuple[Any, ...]]  # one for each variant of the config
    processor_class: type[Processor]
    processor_settings: ClassVar[tuple[str, ...]]  # its arguments after the tokenizer

    @abstractmethod
    def attach_backbones(self, model: Model, text_backbone: Any, text: Path) -> tuple[Path, Any]:
        """Put the pretrained parts in. Return the folder and the config of the tokenizer."""

    def load(self, name: str | Path | None = None, label: str = "") -> tuple[Model, Processor]:
        """Return the model, on the CPU and in eval mode, and its processor. Errors name `label`."""
        folder = self.default if name is None else locate(name)
        try:
            with quiet_transformers():
                load = self._load_head if (folder / HEAD_FILE).exists() else self._load_whole
                return load(folder, self.read_config(folder))
        except (ValueError, OSError, SafetensorError) as error:
            raise PamlError(f"{label or name or folder}: {error}") from None

    def read_config(self, folder: Path) -> Any:
        settings = read_settings(folder / "config.json")
        config_class = self.model_classes[0].config_class
        if (found := settings.get("model_type")) != config_class.model_type:
            raise ValueError(
                f"not {self.noun}: its type is {found!r} in config.json. Try {self.default.name}."
            )
        with blaming("config.json", UNUSABLE):
            return config_class.from_dict(settings)

    def class_for(self, config: Any) -> type[Model]:
        return next(each for each in self.model_classes if each.config_class is type(config))

    def _load_whole(self, folder: Path, config: Any) -> tuple[Model, Processor]:
        check_files(folder)
        weights = _read_weights(*_weight_files(folder))
        with blaming("config.json", "and its weights make no model"):
            model, report = self.class_for(config).from_pretrained(
                None,
                config=config,
                state_dict=weights,
                dtype=torch.float32,
                ignore_mismatched_sizes=True,  # so that they are reported with the rest
                output_loading_info=True,
            )
        reshaped = [key for key, *_ in report["mismatched_keys"]]
        with _fitting("model.safetensors"):
            _refuse_partial(report["missing_keys"], report["unexpected_keys"], reshaped)
        return model, self._load_processor(folder, folder, config)

    def _load_head(self, folder: Path, config: Any) -> tuple[Model, Processor]:
        weights = _read_weights(folder / HEAD_FILE)
        text = model_folder(str(config.text_backbone), config.text_revision)
        # Every weight is about to be replaced.
        with blaming("config.json", UNUSABLE), torch.device("meta"):
            model = self.class_for(config)(config)
        model.to_empty(device="cpu")
        tokenizer_source = self.attach_backbones(model, load_backbone(text), text)
        with _fitting(HEAD_FILE):
            load_weights(model, weights, head_weights(model))
        return model.eval(), self._load_processor(folder, *tokenizer_source)

    def _load_processor(self, folder: Path, tokens: Path, tokens_config: Any) -> Processor:
        settings = read_processor_settings(folder, self.processor_settings)
        check_vocabulary(tokens)
        name = "tokenizer_config.json"
        with blaming(name if tokens == folder else str(tokens / name), UNUSABLE):
            tokenizer = AutoTokenizer.from_pretrained(
                tokens, config=tokens_config, trust_remote_code=False
            )
            tokenizer("a")  # some settings are first read here
        with blaming(PROCESSOR_FILE, UNUSABLE):
            return self.processor_class(
                PamlImageProcessor.from_dict(settings["image_processor"]),
                tokenizer,
                *(settings[name] for name in self.processor_settings),
            )


def save_model(model: PreTrainedModel, processor: ProcessorMixin, folder: Path) -> None:
    """Write a self-contained folder, with the code that the Auto classes load."""
    with quiet_transformers(), naming_write_faults(folder):
        model.save_pretrained(folder)
        processor.save_pretrained(folder)


def save_head(model: PreTrainedModel, processor: ProcessorMixin, folder: Path) -> None:
    """Write a model without its backbones and tokenizer, which its config names on the Hub.

    A tensor that half precision holds exactly is stored in it.
    """
    weights = head_weights(model)
    for name, tensor in weights.items():
        if tensor.is_floating_point() and torch.equal(tensor.half().float(), tensor):
            weights[name] = tensor.half()
    with naming_write_faults(folder):
        save_file(weights, folder / HEAD_FILE)
    model.config.to_json_file(folder / "config.json")
    processor.to_json_file(folder / PROCESSOR_FILE)


def head_weights(model: PreTrainedModel) -> dict[str, Tensor]:
    return {k: v for k, v in model.state_dict().items() if not k.startswith(model.backbone_keys)}


def load_weights(model: nn.Module, weights: dict[str, Tensor], expected: dict[str, Tensor]) -> None:
    """Load exactly the `expected` part of the model, or list what does not fit."""
    common = expected.keys() & weights.keys()
    reshaped = [key for key in common if expected[key].shape != weights[key].shape]
    _refuse_partial(expected.keys() - common, weights.keys() - common, reshaped)
    model.load_state_dict(weights, strict=False)


def choose_device(name: str | None) -> torch.device:
    """Return the named device, or by default a CUDA GPU if there is one."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).partition("\n")[0].partition(". ")[0]
        raise PamlError(f"device {name} is not available here ({cause}). Try cpu.") from None
    return device


@contextmanager
def naming_write_faults(path: Path) -> Iterator[None]:
    """safetensors and tokenizers report a full disk with errors of their own, in Rust's words."""
    try:
        yield
    except Exception as error:
        code = re.search(r"\(os error (\d+)\)", str(error))
        if not (code or isinstance(error, SafetensorError)):
            raise
        number, cause = (int(code[1]), os.strerror(int(code[1]))) if code else (errno.EIO, error)
        raise OSError(number, f"could not be written ({cause})", str(path)) from None


def _weight_files(folder: Path) -> list[Path]:
    if (whole := folder / "model.safetensors").exists():
        return [whole]
    if not (index := folder / "model.safetensors.index.json").exists():
        raise ValueError("it has no model.safetensors")
    return [folder / name for name in {*map(str, read_settings(index)["weight_map"].values())}]


def _read_weights(*paths: Path) -> dict[str, Tensor]:
    weights: dict[str, Tensor] = {}
    for path in paths:
        with blaming(path.name):
            weights |= {current_name(name): tensor for name, tensor in load_file(path).items()}
    return weights


@contextmanager
def _fitting(weights_file: str) -> Iterator[None]:
    try:
        yield
    except PamlError as error:
        raise ValueError(f"{weights_file} and config.json disagree: {error}") from None


def _refuse_partial(missing: Iterable[str], unused: Iterable[str], reshaped: Iterable[str]) -> None:
    faults = {"missing": missing, "not in the model": unused, "of another shape": reshaped}
    listed = [f"{fault}: {', '.join(sorted(keys))}" for fault, keys in faults.items() if keys]
    if listed:
        raise PamlError(f"the weights fit only in part; {'; '.join(listed)}")
