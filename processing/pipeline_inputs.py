"""One input or many, for the pipelines of every kind of model."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any


def is_many(inputs: Any) -> bool:
    if hasattr(inputs, "ndim"):
        return inputs.ndim == 4
    is_collection = isinstance(inputs, Iterable) or hasattr(inputs, "__getitem__")
    is_one = isinstance(inputs, str | bytes | bytearray | Mapping) or hasattr(inputs, "read")
    return is_collection and not is_one


def in_batches(
    run: Callable[[list[Any]], list[Any]], inputs: Iterable[Any], size: int
) -> Iterator[Any]:
    remaining = iter(inputs)
    while batch := list(islice(remaining, size)):
        yield from run(batch)
