"""The run on a video: ground the frames that are not done, and write a row for each box."""

import logging
import math
from collections.abc import Iterator, Mapping
from pathlib import Path

from ...core.batching import batched, prefetch
from ...core.digests import file_digest
from ...core.errors import PamlError
from ...processing.tiles import Crops
from .labeller import DECODING_THREADS, Labeller, Summary, log_resumed, progress_bar
from .record import Done, Entry
from .video import Frame, Gap, Video
from .video_copy import write_copy
from .writers import write_frames

logger = logging.getLogger(__name__)


class VideoLabeller:
    """every: the step from one labelled frame to the next."""

    def __init__(self, labeller: Labeller, video: Video, every: int) -> None:
        self.labeller, self.video, self.every = labeller, video, every
        self.digest = file_digest(video.path)
        self.numbers: list[int] = []  # to label, which only decoding them all can tell
        self.gaps: list[Gap] = []

    def label(self, batch_size: int) -> None:
        """Every process must call this. Each decodes all frames, and grounds its share."""
        ranks, done = self.labeller.ranks, self.labeller.begin()
        already = sum(int(number) % self.every == 0 for number in done)
        expected = max(math.ceil(self.video.expected_frames / self.every), already)
        log_resumed(already, expected, "frames")
        with progress_bar("Labelling", "frames", expected, already, ranks.is_main) as bar:
            with ranks.stopping_together():
                cropped = prefetch(self._crop, self._share(done, batch_size), DECODING_THREADS)
                for batch in batched((pair for _, pair in cropped), batch_size):
                    self.labeller.add(batch)
                    bar.update(len(batch) * ranks.count)
            bar.n = bar.total = len(self.numbers)

    def write(self, threshold: float, copy: Path | None) -> Summary:
        names = list(map(str, self.numbers))
        done = self.labeller.progress.index(self.video.path)
        if not all(name in done for name in names):
            raise PamlError(f"{self.video.path}: it changed meanwhile. Run this again.")
        for gap in self.gaps:
            logger.warning("unreadable: %s: %s", self.video.path, gap)
        labels = self.labeller.labels([done[name] for name in names], threshold)
        with self.labeller.progress.publishing(as_folder=False) as staged:
            boxes = write_frames(labels, staged)
        if copy:
            write_copy(self.video, labels, self.every, copy)
        return Summary(len(names), boxes, sum(len(gap.numbers) for gap in self.gaps))

    def _share(self, done: Mapping[str, Done], batch_size: int) -> Iterator[Frame]:
        ranks, new = self.labeller.ranks, 0
        for frame in self.video.frames(self.gaps):
            if frame.number % self.every:
                continue
            self.numbers.append(frame.number)
            if str(frame.number) not in done:
                if new // batch_size % ranks.count == ranks.index:
                    yield frame
                new += 1

    def _crop(self, frame: Frame) -> tuple[Entry, Crops]:
        photo, time = self.video.photo(frame), round(float(frame.time), 6)
        entry = Entry(str(frame.number), self.digest, photo.size, time=time)
        return entry, self.labeller.ground.crop(photo)
