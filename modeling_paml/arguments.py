"""What surrounds `PamlModel.forward`: its arguments' checks and defaults, and chunking."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch import Tensor

from .attention import photo_of_each

# Each phrase has its own copy of a photo's cells, so outside training they go in chunks.
CPU_CHUNK, GPU_CHUNK = 32, 256
PER_PHOTO = ("pixel_values", "pixel_mask", "photo_sizes", "photo_features", "grid_size")
PER_PHRASE = ("input_ids", "attention_mask", "photo_index", "labels", "phrase_features")
ON_REQUEST = ("attentions", "hidden_states")

Named = dict[str, Any]


def handles_arguments(forward: Callable[..., Any]) -> Callable[..., Any]:
    """Give `forward` a `photo_index` and few enough phrases, and return the outputs asked for."""
    names = list(inspect.signature(forward).parameters)[1:-1]  # without self and **unused

    @wraps(forward)
    def wrapper(model: Any, *args: Any, **kwargs: Any) -> Any:
        given = _by_name(names, args, kwargs)
        photos, phrases = _photos(given), _phrases(given)
        photo_index = given.get("photo_index")
        given["photo_index"] = photo_of_each(phrases, photos.shape[0], photo_index)
        unwanted = [name for name in ON_REQUEST if not _is_asked(name, given, model.config)]

        def run(inputs: Named) -> Named:
            output = forward(model, **inputs)
            return {name: value for name, value in output.items() if name not in unwanted}

        size = max(CPU_CHUNK if phrases.is_cpu else GPU_CHUNK, photos.shape[0])
        if model.training or phrases.shape[0] <= size:
            found = run(given)
        else:
            found = _in_chunks(run, _with_encoded_photos(model, given), size)
        output = model.output_class(**found, photo_index=photo_index)
        if not torch.compiler.is_compiling():  # not a field, so that tuples keep their length
            output.input_ids = given.get("input_ids")
        return output.to_tuple() if given.get("return_dict") is False else output

    return wrapper


def required(value: Tensor | None, name: str) -> Tensor:
    if value is None:
        raise ValueError(f"{name} is missing. Pass the processor's output: model(**inputs).")
    return value


def _by_name(names: list[str], args: tuple[Any, ...], kwargs: Named) -> Named:
    """The arguments that are not None."""
    if len(args) > len(names) or any(name in kwargs for name in names[: len(args)]):
        raise TypeError("forward got too many arguments, or one both by place and by name")
    pairs = [*zip(names, args, strict=False), *kwargs.items()]
    return {name: value for name, value in pairs if value is not None}


def _photos(given: Named) -> Tensor:
    """Whichever input has one row a photo."""
    if "encoded_photos" not in given:
        return required(given.get("photo_features", given.get("pixel_values")), "pixel_values")
    for name in ("pixel_values", "grid_size"):
        if name in given:
            raise ValueError(f"pass {name} or encoded_photos, not both")
    return given["encoded_photos"].image


def _phrases(given: Named) -> Tensor:
    """Whichever input has one row a phrase."""
    return required(given.get("phrase_features", given.get("input_ids")), "input_ids")


def _is_asked(output: str, given: Named, config: Any) -> bool:
    return bool(given.get(f"output_{output}", getattr(config, f"output_{output}")))


def _with_encoded_photos(model: Any, given: Named) -> Named:
    """So that all chunks share one pass over the photos."""
    if "encoded_photos" in given:
        return given
    photos = {name: given[name] for name in PER_PHOTO if name in given}
    return given | {"encoded_photos": model.encode_photos(**photos)}


def _in_chunks(run: Callable[[Named], Named], given: Named, size: int) -> Named:
    count, parts = given["photo_index"].shape[0], []
    for start in range(0, count, size):
        rows = {name: given[name][start : start + size] for name in PER_PHRASE if name in given}
        parts.append(run(given | rows))
    return {name: _join(name, parts) for name in parts[0]}


def _join(name: str, parts: list[Named]) -> Any:
    values = [part[name] for part in parts]
    if name == "photo_sizes":
        return values[0]
    if name == "loss":
        counts = values[0].new_tensor([part["scores"].shape[0] for part in parts])
        return (torch.stack(values) * counts).sum() / counts.sum()
    if name in ON_REQUEST:
        return tuple(torch.cat(each) for each in zip(*values, strict=True))
    return torch.cat(values)
