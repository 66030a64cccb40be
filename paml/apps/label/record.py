"""What has been labelled so far, in a hidden folder beside the output.

`job.json` says what is asked. The log beside it has an entry for each photo or frame, so a kill
costs one batch at most. Scores are kept whole, whatever the threshold, unless an entry has a floor.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from ...core.batching import batched
from ...core.digests import digest_if_readable, file_digest, value_digest
from ...core.errors import PamlError
from ...core.files import (
    atomic_folder,
    atomic_write,
    failing_as,
    remove,
    remove_leftovers,
    write_json,
)
from ...core.journal import AppendLog, Place
from ...core.progress import progress
from ...core.records import open_record

logger = logging.getLogger(__name__)

FORMAT_VERSION = 4
DIFFERENCES = {
    "phrases": "other phrases",
    "model": "another model, size or choice of --tiles, or other examples or prompts",
    "all_instances": "another choice of --all or --best",
    "subjects": "another choice of --track",
    "precision": "another precision",
    "folder": "another folder or video",
}


@dataclass(frozen=True)
class Job:
    """folder: or video, from the output's folder. model: a digest of the weights and settings.
    subjects: further phrases that are grounded, for --track. Format 4 added them.
    written: digests of the outputs that this job wrote, which it alone may replace.
    """

    folder: str
    phrases: list[str]
    model: str
    precision: str
    all_instances: bool = False
    subjects: list[str] = field(default_factory=list)
    written: tuple[str, ...] = ()
    format_version: int = FORMAT_VERSION

    @property
    def asked(self) -> list[str]:
        return [*self.phrases, *self.subjects]


class Entry(NamedTuple):
    """One photo, or one frame, with its file's digest.

    digest: before format 4, the file's size and time.
    found: x0, y0, x1, y1, the score and the phrase's number. Format 1 has no numbers, and one box
    for each phrase in turn.
    time: the seconds into its video of a frame. Format 3 added it. A frame's name is its number,
        which in a folder of videos follows its video's path and a slash.
    floor: weaker boxes were left out, so it serves no lower threshold. Format 4 added it.
    """

    name: str
    digest: str | None
    size: Sequence[int] = ()
    found: Sequence[Sequence[float]] = ()
    fault: str | None = None
    time: float | None = None
    floor: float = 0.0

    def file(self, source: Path) -> Path:
        return source / (self.name if self.time is None else self.name.rpartition("/")[0])


class Done(NamedTuple):
    """All that is held in memory for a photo. fault: why it is unreadable."""

    place: Place
    fault: str | None

    def read(self) -> Entry:
        return Entry(*self.place.read())


class Progress:
    """floor: the lowest score that this run has any use for."""

    def __init__(self, out: Path, job: Job, floor: float = 0.0) -> None:
        self.out, self.job, self.floor = out, job, floor
        self.folder = out.with_name(f".{out.name}.progress")
        self.job_file = self.folder / "job.json"
        self.log = AppendLog(self.folder)
        self._digests: dict[Path, tuple[tuple[int, ...], str | None]] = {}

    def begin(self, source: Path) -> None:
        """Take up the earlier run, or start one. Refuse what would mix runs or lose corrections."""
        earlier = self._read_job() if self.job_file.exists() else None
        has_output = bool(self._checked_output(earlier.written if earlier else ()))
        asked = DIFFERENCES.items() if earlier else ()
        changes = [text for key, text in asked if getattr(earlier, key) != getattr(self.job, key)]
        if earlier and changes and (has_output or not earlier.written):
            raise PamlError(
                f"{self.out}: it was begun with {' and '.join(changes)} (its phrases: "
                f"{earlier.phrases}). Run it as it was, choose another --out, or delete "
                f"{self.out if has_output else self.folder}."
            )
        if changes:  # that run ended, and its output was taken away
            remove(self.folder)
        elif earlier:
            self.job = replace(self.job, written=earlier.written if has_output else ())
            if earlier.format_version < 4:
                self._add_digests(source)
        remove_leftovers(self.job_file)
        self._write_job()

    def add(self, entries: Sequence[Entry]) -> None:
        with failing_as(self.out):
            self.log.append(entries)

    @contextmanager
    def publishing(self, as_folder: bool) -> Iterator[Path]:
        """Yield where to write the output, which then takes the place of this job's last one."""
        with atomic_folder(self.out, "discard") if as_folder else atomic_write(self.out) as staged:
            yield staged
            # Noted first, so that after a kill either output is known as ours.
            written = *self._checked_output(self.job.written), _digest(staged)
            self.job = replace(self.job, written=written)
            self._write_job()

    def index(self, source: Path) -> dict[str, Done]:
        """Each photo of a folder, or frame of a video, that has an entry and has not changed."""
        done: dict[str, Done] = {}
        cut_short = set()
        for place, entry in progress(self._entries(), "Checking what is done", "entries"):
            is_unchanged = entry.digest == self.digest(entry.file(source))
            if is_unchanged and entry.floor > self.floor:
                cut_short.add(entry.name)
            elif is_unchanged and not (entry.fault and entry.name in done):
                done[entry.name] = Done(place, entry.fault)
        if cut_short - done.keys():
            logger.info("An earlier run left out the weaker boxes, so its work is done again")
        return done

    def digest(self, path: Path) -> str | None:
        """Within one run, a file is read again only once it has been written to or replaced."""
        try:
            status = path.stat()
        except OSError:
            return None
        marks = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        if path not in self._digests or self._digests[path][0] != marks:
            self._digests[path] = marks, digest_if_readable(path)
        return self._digests[path][1]

    def _add_digests(self, source: Path) -> None:
        """The entries of an earlier format are trusted once, by their size and time."""
        entries = (entry for _, entry in self._entries())
        unchanged = (e for e in entries if e.digest == size_and_mtime(e.file(source)))
        for batch in batched(unchanged, 1000):
            self.add([each._replace(digest=self.digest(each.file(source))) for each in batch])

    def _entries(self) -> Iterator[tuple[Place, Entry]]:
        return ((place, e) for place, fields in self.log.scan() if (e := self._whole(fields)))

    def _whole(self, fields: Any) -> Entry | None:
        try:
            entry = Entry(*fields)
        except TypeError:
            return None
        is_whole = self.job.all_instances or entry.floor or len(entry.found) == len(self.job.asked)
        return entry if entry.fault or is_whole else None

    def _checked_output(self, written: Sequence[str]) -> list[str]:
        """The digest of the output, if there is one. It must be among those that were `written`."""
        if not (any(self.out.iterdir()) if self.out.is_dir() else self.out.exists()):
            return []
        if (digest := _digest(self.out)) not in written:
            cause = "was changed since it was written" if written else "already exists"
            raise PamlError(f"{self.out}: it {cause}, and would be lost. Choose another --out.")
        return [digest]

    def _read_job(self) -> Job:
        advice = f"Delete {self.folder} to start again."
        with open_record(self.job_file, FORMAT_VERSION, advice, _with_version) as record:
            return Job(**record)

    def _write_job(self) -> None:
        with failing_as(self.out):
            write_json(self.job_file, asdict(self.job))


def size_and_mtime(path: Path) -> list[int]:
    return [path.stat().st_size, path.stat().st_mtime_ns] if path.is_file() else []


def _with_version(record: dict[str, Any], version: int) -> dict[str, Any]:
    return record | {"format_version": version}


def _digest(out: Path) -> str:
    if not out.is_dir():
        return file_digest(out)
    files = (path for path in out.rglob("*") if path.is_symlink() or path.is_file())
    marks = ([str(p.relative_to(out)), p.is_symlink() or file_digest(p)] for p in files)
    return value_digest(sorted(map(value_digest, marks)))
