"""The videos of a run, and what decoding them has shown."""

import logging
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from ...core.digests import file_digest
from ...core.errors import PamlError, describe
from ...core.progress import progress
from .sources import check_name
from .video import Frame, Gap, Video

logger = logging.getLogger(__name__)


class Clip:
    """name: its path below the run's source, or nothing for the source itself."""

    def __init__(self, source: Path, name: str = "") -> None:
        check_name(path := source / name, name or path.name)
        self.name, self.video, self.digest = name, Video(path), file_digest(path)
        self.numbers, self.times = array("q"), array("d")  # of the frames that can be decoded
        self.gaps: list[Gap] = []

    @property
    def frame_rate(self) -> float:
        """As measured, since a header can state any."""
        seconds = self.times[-1] - self.times[0]
        return (self.numbers[-1] - self.numbers[0]) / seconds if seconds else float(self.video.rate)

    def scan(self) -> Iterator[Frame]:
        """The first pass, which notes each frame."""
        for frame in self.video.frames(self.gaps):
            self.numbers.append(frame.number)
            self.times.append(round(float(frame.time), 6))
            yield frame

    def entry_name(self, number: int) -> str:
        return f"{self.name}/{number}" if self.name else str(number)


def open_clips(folder: Path, names: Sequence[str]) -> list[Clip]:
    """A video that cannot be read is reported, and left out."""
    clips = []
    for name in progress(names, "Opening", "videos"):
        try:
            clips.append(Clip(folder, name))
        except (PamlError, OSError) as error:
            logger.warning("unreadable: %s", describe(error))
    if not clips:
        raise PamlError(f"{folder}: none of its videos can be read")
    return clips


def output_paths(clips: Sequence[Clip], out: Path, suffix: str) -> list[Path]:
    """A file for each clip: `out` itself for a lone video, and below it for a folder of them."""
    if not clips[0].name:
        return [out]
    stems = [str(PurePosixPath(clip.name).with_suffix("")) for clip in clips]
    taken = Counter(name.casefold() for name in (*stems, *(clip.name for clip in clips)))
    pairs = zip(clips, stems, strict=True)
    return [out / f"{stem if taken[stem.casefold()] == 1 else c.name}{suffix}" for c, stem in pairs]
