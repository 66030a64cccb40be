"""Files and folders that are written whole or not at all."""

import io
import json
import os
import shutil
import uuid
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from .errors import PamlError

PARTIAL, LOCK = ".partial-", ".lock-"


def cache_dir() -> Path:
    """The root of everything that PAML can compute again."""
    if chosen := os.environ.get("PAML_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "paml"


@contextmanager
def atomic_write(path: str | Path) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces `path` once it is written."""
    path = Path(path)
    with _partial(path, path.parent, path) as partial:
        partial.touch()
        mode = partial.stat().st_mode
        yield partial
        _give_mode([partial], mode)
        _put(partial, path)


@contextmanager
def buffered_write(path: str | Path) -> Iterator[io.BytesIO]:
    """Yield a file in memory, whose bytes then replace `path`.

    Given a file on disk, Pillow and NumPy write to it from C, and miss a last write that is short.
    """
    file = io.BytesIO()
    file.name = str(path)
    yield file
    with atomic_write(path) as partial:
        partial.write_bytes(file.getbuffer())


@contextmanager
def atomic_folder(
    path: str | Path, old_files: Literal["refuse", "keep", "discard"] = "refuse"
) -> Iterator[Path]:
    """Yield a temporary folder, whose files appear at `path` once all of them are written.

    A folder that is there stays, since it may be someone's working directory or a mount, and the
    new files replace their namesakes. Only to discard its old files is it swapped for another.
    """
    home = Path(path).resolve()
    if old_files == "refuse":
        check_new_folder(path)
    stays = home.is_dir() and old_files != "discard"
    with _partial(home, home if stays else home.parent, path) as partial:
        partial.mkdir()
        yield partial
        _give_mode(filter(Path.is_file, partial.rglob("*")), partial.stat().st_mode)
        if stays:
            # Without its config a folder is no model, so a first save shows all at once.
            for file in sorted(partial.iterdir(), key=lambda file: file.name == "config.json"):
                _put(file, home / file.name)
        elif old_files == "discard" and home.exists():
            _swap(partial, home)
        else:
            partial.replace(home)


def check_new_folder(path: str | Path) -> None:
    if (home := Path(path).resolve()).exists() and not _is_empty_folder(home):
        raise PamlError(f"{path}: it already holds files. Choose a new or empty folder.")


def remove_leftovers(path: Path) -> None:
    """Delete what killed attempts to write `path` left by it or in it. None may be running."""
    real = Path(os.path.realpath(path))
    for folder, written in ((path.parent, path), (real.parent, real), (real, real)):
        for partial in folder.glob(f"{hidden_name(PARTIAL, written)}-*"):
            remove(partial)


def hidden_name(kind: str, path: Path) -> str:
    """A name for a file that serves `path`. It is short, however long that one's is."""
    return f"{kind}{zlib.crc32(os.fsencode(path.name)):08x}"


@contextmanager
def failing_as(path: str | Path) -> Iterator[None]:
    """A fault in the hidden files that serve `path` gets the name that the user knows."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None


def write_json(path: str | Path, value: Any) -> None:
    with atomic_write(path) as partial:
        partial.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n", "utf-8")


def write_json_lines(path: Path, records: Iterable[Any]) -> int:
    """Return the number of records."""
    count = 0
    with atomic_write(path) as partial, partial.open("w", encoding="utf-8", newline="\n") as file:
        for record in records:
            text = json.dumps(record, ensure_ascii=False)
            # Some tools end a line on any of Unicode's separators.
            print(text if len(text.splitlines()) == 1 else json.dumps(record), file=file)
            count += 1
    return count


def read_json(path: Path) -> Any:
    """Whatever is wrong with the content is a ValueError."""
    try:
        return json.loads(path.read_bytes())
    except RecursionError:
        raise ValueError("its values are nested too deeply") from None


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there."""
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _is_empty_folder(path: Path) -> bool:
    return path.is_dir() and all(file.name.startswith((PARTIAL, LOCK)) for file in path.iterdir())


def _give_mode(files: Iterable[Path], fresh: int) -> None:
    """safetensors writes for the owner alone. `fresh` is a new file's mode, as the umask gives."""
    for file in files:
        with suppress(OSError):  # some file systems have no modes
            file.chmod(fresh & 0o666)


def _put(written: Path, path: Path) -> None:
    if written.is_file():
        with written.open("r+b") as file:
            os.fsync(file.fileno())
    written.replace(path)


def _swap(written: Path, path: Path) -> None:
    """A rename cannot land on a folder that holds files, so the old one steps aside first."""
    with _partial(path, path.parent, path) as old:
        try:
            path.replace(old)
            written.replace(path)
        finally:
            if not path.exists():
                old.replace(path)


@contextmanager
def _partial(path: Path, parent: Path, known_as: str | Path) -> Iterator[Path]:
    partial = parent / f"{hidden_name(PARTIAL, path)}-{uuid.uuid4().hex}{path.suffix}"
    with failing_as(known_as):
        parent.mkdir(parents=True, exist_ok=True)
    try:
        yield partial
    except OSError as error:
        if error.errno and PARTIAL in str(error.filename2 or "") + str(error.filename or partial):
            error.filename, error.filename2 = str(known_as), None
        raise
    finally:
        if os.path.lexists(partial):  # a read-only disk refuses even to remove nothing
            remove(partial)
