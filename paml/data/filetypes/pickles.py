"""Pickles and `torch.save` files of plain data, read without running anything that they name.

NumPy's own constructors trust their arguments, so even they are never handed to a pickle:
stand-ins turn arrays of numbers into lists.
"""

import codecs
import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import IO, Any

import numpy as np

from ...core.errors import PamlError
from ..limits import check_unpacked_size

TORCH_MAGIC = 0x1950A86A20F9469CFC6C  # the first of four pickles in torch's older format


class _NumberType:
    def __init__(self, code: str, *_: Any) -> None:
        self.dtype = np.dtype(str(code))
        if self.dtype.kind not in "biufU":
            raise _NotPlainError(f"an array of {self.dtype}")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array(list[Any]):
    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, kind, is_fortran, data = state
        self[:] = _from_buffer(data, kind, shape, "F" if is_fortran else "C")


def _from_buffer(data: bytes | str, kind: _NumberType, shape: Any, order: Any) -> Any:
    if isinstance(data, str):  # Python 2 had one type for text and bytes
        data = data.encode("utf-8", "surrogateescape")
    return np.frombuffer(data, kind.dtype).reshape(shape, order=order).tolist()


PLAIN: dict[str, Any] = {
    "builtins.set": set,
    "builtins.frozenset": frozenset,
    "collections.OrderedDict": OrderedDict,
    "_codecs.encode": lambda text, _: codecs.encode(text, "latin-1"),
    "numpy.dtype": _NumberType,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": lambda *_: _Array(),
    "numpy.core.multiarray.scalar": lambda kind, data: _from_buffer(data, kind, (), "C"),
    "numpy.core.numeric._frombuffer": _from_buffer,
}


class _NotPlainError(Exception):
    pass


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        known = module.replace("numpy._core", "numpy.core").replace("__builtin__", "builtins")
        if f"{known}.{name}" not in PLAIN:
            raise _NotPlainError(f"{module}.{name}")
        return PLAIN[f"{known}.{name}"]


def is_pickle(head: bytes) -> bool:
    """Protocols 2 to 5 announce themselves. In protocols 0 and 1, a list starts like this."""
    return head.startswith((b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05", b"(lp", b"]q"))


def load_plain(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            if file.peek(2).startswith(b"PK"):
                return _load_from_archive(path, zipfile.ZipFile(file))
            value = _load(file)
            if value == TORCH_MAGIC:
                _version, _system, value = _load(file), _load(file), _load(file)
            return value
    except _NotPlainError as error:
        raise PamlError(
            f"{path.name}: refused, because this pickle calls for {error}, which is not plain "
            "data. Nothing in it was run. Get a clean copy, or convert it to JSON Lines."
        ) from None
    except (OSError, PamlError):
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise PamlError(
            f"{path.name}: a truncated or damaged pickle ({error}). Download it again."
        ) from None


def _load_from_archive(path: Path, archive: zipfile.ZipFile) -> Any:
    name = next(name for name in archive.namelist() if name.endswith("data.pkl"))
    check_unpacked_size(path.name, [archive.getinfo(name)], "Convert it to JSON Lines.")
    with archive.open(name) as file:
        return _load(file)


def _load(file: IO[bytes]) -> Any:
    return _PlainUnpickler(file, encoding="utf-8", errors="surrogateescape").load()
