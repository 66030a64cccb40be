"""The one way to claim an output: it is none of the command's inputs, and no one else's."""

import os
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from .digests import digest_if_readable, value_digest
from .errors import PamlError
from .files import cache_dir, remove_leftovers
from .locks import locked
from .ranks import Ranks, is_main_process

Paths = Iterable[str | Path | None]
Identity = tuple[int, int]  # a device and an inode, which all names of a file share

STOP_SIGNALS = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]


@contextmanager
def claim(outputs: Paths, inputs: Paths = (), ranks: Ranks | None = None) -> Iterator["Claim"]:
    """Hold files or folders while a command works, and writes them through `files.py`.

    None is skipped, and so is an input that is not on disk, such as a Hub id. Under a launcher
    only the main process locks. With `ranks`, all must call this, and they stop together.
    """
    claimed = Claim([Path(output) for output in outputs if output], ranks or Ranks())
    with ExitStack() as held:
        claimed.protect_inputs(inputs)
        with claimed.ranks.stopping_together():
            _check_names(claimed.outputs)
            if claimed.outputs and (ranks.is_main if ranks else is_main_process()):
                held.enter_context(_unwinding_on_signals())
                for output in claimed.outputs:
                    held.enter_context(locked(output))
                    remove_leftovers(output)
        yield claimed
        claimed.note_written()


@dataclass
class Claim:
    outputs: list[Path]
    ranks: Ranks
    _among_inputs: set[Path] = field(default_factory=set)

    def protect_inputs(self, inputs: Paths) -> None:
        """Refuse an output that would replace an input. Call it again as more become known."""
        paths = [str(path) for path in inputs if path] if self.outputs else []
        with self.ranks.stopping_together():
            folders = list(filter(os.path.isdir, paths))
            for output in self.outputs:
                _protect_named(output, paths)
                for folder in folders:
                    self._protect_folder(output, folder)

    def note_written(self) -> None:
        """A file that we put into an input folder is ours to replace, until someone changes it."""
        for output in filter(os.path.isfile, map(_real, self._among_inputs)):
            with suppress(OSError):
                _note_of(output).parent.mkdir(parents=True, exist_ok=True)
                _note_of(output).touch()

    def _protect_folder(self, output: Path, folder: str) -> None:
        real = _real(output)
        if is_inside := _identity(folder) in map(_identity, _parents(output)):
            self._among_inputs.add(output)
        if not real.is_file() or os.path.exists(_note_of(real)):
            return
        files = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
        if is_inside or _identity(real) in map(_identity, files):
            raise PamlError(
                f"{output}: this is a file of {folder}, one of the inputs. "
                "Choose another name to write."
            )


def _protect_named(output: Path, inputs: list[str]) -> None:
    if (own := _identity(real := _real(output))) is None:
        return
    is_folder, identity_of_parent = real.is_dir(), cache(_identity)
    for path in inputs:
        if own == (identity := _identity(path)):
            raise PamlError(f"{output}: this is one of the inputs. Choose another name to write.")
        if is_folder and identity and own in map(identity_of_parent, _parents(path)):
            raise PamlError(f"{output}: it holds {path}, one of the inputs. Choose another name.")


def _check_names(outputs: list[Path]) -> None:
    seen = set()
    for output in outputs:
        real = _real(output)
        if (name := _identity(real) or real) in seen:
            raise PamlError(f"{output}: two outputs have this name. Give each its own.")
        seen.add(name)
        with suppress(FileNotFoundError):
            output.stat()  # it says what is wrong with a path, such as a file for a parent
            if not (output.is_file() or output.is_dir()):
                raise PamlError(f"{output}: this is a device or a pipe. Name a file to write.")


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """By default these end the process on the spot, and its half-written files would stay."""
    can_handle = threading.current_thread() is threading.main_thread()
    taken = [n for n in STOP_SIGNALS if can_handle and signal.getsignal(n) == signal.SIG_DFL]
    for number in taken:
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)


def _note_of(file: Path) -> Path:
    return cache_dir() / "outputs" / value_digest([file, digest_if_readable(file)])


def _real(path: str | Path) -> Path:
    """Where a write would land, also by way of folders that it would make first."""
    return Path(os.path.realpath(path))


def _parents(path: str | Path) -> set[Path]:
    """The folders above a path, as it is spelt and as its links lead."""
    return {*Path(os.path.abspath(path)).parents, *_real(path).parents}


def _identity(path: str | Path) -> Identity | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino
