"""Stored records: the version that each carries, and the types of their values."""

import reprlib
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, ValidationError, convert
from safetensors import SafetensorError

from .errors import PamlError
from .files import read_json

MALFORMED = (
    *(ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError),
    SafetensorError,
)

Count = Annotated[int, Meta(ge=0, lt=2**32)]
PositiveInt = Annotated[int, Meta(gt=0, lt=2**31)]
Finite = Annotated[float, Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
NonNegative = Annotated[float, Meta(ge=0, le=sys.float_info.max)]
Positive = Annotated[float, Meta(gt=0, le=sys.float_info.max)]
Fraction = Annotated[float, Meta(ge=0, lt=1)]
Probability = Annotated[float, Meta(ge=0, le=1)]


def check_type(name: str, value: Any, annotation: Any) -> None:
    try:
        convert(value, annotation)
    except ValidationError as error:
        raise ValueError(f"{name} cannot be {reprlib.repr(value)}: {error}") from None


def check_fields(record: Any) -> None:
    """Hold each of a dataclass's values to its annotation."""
    for field in fields(record):
        check_type(field.name, getattr(record, field.name), field.type)


def check_version(where: str | Path, version: int, newest: int) -> None:
    if version > newest:
        raise PamlError(f"{where}: format version {version} is newer than this code. Upgrade PAML.")


@contextmanager
def naming_damage(path: Path, advice: str = "") -> Iterator[None]:
    """Whatever goes wrong while a record is parsed is the file's fault."""
    try:
        yield
    except PamlError:
        raise
    except MALFORMED as error:
        raise PamlError(f"{path}: damaged ({error}){advice and '. ' + advice}") from None


@contextmanager
def open_record(
    path: Path, newest: int, advice: str = "", migrate: Callable[[Any, int], Any] | None = None
) -> Iterator[dict[str, Any]]:
    """Yield a JSON record without its `format_version`. `advice` says what to do about damage."""
    with naming_damage(path, advice):
        record = read_json(path)
        check_version(path, version := record.pop("format_version"), newest)
        yield migrate(record, version) if migrate else record
