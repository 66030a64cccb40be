"""The run on videos: ground the frames that are not done, and write a row for each box.

Tracks are made from the record, as the output is written. So a resumed run has the same ids.
"""

import logging
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...core.batching import batched, prefetch
from ...core.errors import PamlError
from ...processing.tiles import Crops
from ..track.interpolation import FrameRows, follow
from ..track.queries import Query
from .clips import Clip
from .labeller import DECODING_THREADS, Labeller, Summary, log_resumed, progress_bar
from .labels import Labels
from .record import Done, Entry
from .video import Frame
from .video_copy import write_copies
from .video_writers import VIDEO_WRITERS

logger = logging.getLogger(__name__)


@dataclass
class VideoLabeller:
    """every: the step from one labelled frame to the next. queries: what to track, if anything."""

    labeller: Labeller
    clips: Sequence[Clip]
    every: int
    queries: Sequence[Query] = ()
    _objects: dict[Clip, Counter[str]] = field(default_factory=dict)

    @property
    def num_objects(self) -> dict[str, int]:
        """Of each phrase that was tracked, once the output is written."""
        total = sum(self._objects.values(), Counter[str]())
        return {query.phrase: total[query.phrase] for query in self.queries}

    def label(self, batch_size: int) -> None:
        """Every process must call this. Each decodes all frames, and grounds its share."""
        ranks, done = self.labeller.ranks, self.labeller.begin()
        names = {clip.name for clip in self.clips}
        parts = (name.rpartition("/") for name in done)
        already = sum(clip in names and int(number) % self.every == 0 for clip, _, number in parts)
        expected = sum(math.ceil(clip.video.expected_frames / self.every) for clip in self.clips)
        log_resumed(already, expected := max(expected, already), "frames")
        with progress_bar("Labelling", "frames", expected, already, ranks.is_main) as bar:
            with ranks.stopping_together():
                cropped = prefetch(self._crop, self._share(done, batch_size), DECODING_THREADS)
                for batch in batched((pair for _, pair in cropped), batch_size):
                    self.labeller.add(batch)
                    bar.update(len(batch) * ranks.count)
            bar.n = bar.total = sum(1 for clip in self.clips for _ in self._wanted(clip))

    def write(self, layout: str, threshold: float, copies: Path | None) -> Summary:
        done = self.labeller.progress.index(self.labeller.source)
        for clip in self.clips:
            if not all(name in done for name in self._wanted(clip)):
                raise PamlError(f"{clip.video.path}: it changed meanwhile. Run this again.")
            for gap in clip.gaps:
                logger.warning("unreadable: %s: %s", clip.video.path, gap)
        labels = self.labeller.labels([], threshold)

        def frames(clip: Clip) -> Iterator[FrameRows]:
            return self._frames(clip, done, labels)

        as_folder = layout == "mot" and self.labeller.source.is_dir()
        with self.labeller.progress.publishing(as_folder) as staged:
            boxes = VIDEO_WRITERS[layout](labels, self.clips, frames, staged)
        if copies:
            write_copies(labels, self.clips, frames, copies)
        step = 1 if self.queries else self.every
        count = sum(number % step == 0 for clip in self.clips for number in clip.numbers)
        return Summary(count, boxes, sum(len(gap.numbers) for c in self.clips for gap in c.gaps))

    def _wanted(self, clip: Clip) -> Iterator[str]:
        return (clip.entry_name(number) for number in clip.numbers if number % self.every == 0)

    def _share(self, done: Mapping[str, Done], batch_size: int) -> Iterator[tuple[Clip, Frame]]:
        ranks, new = self.labeller.ranks, 0
        for clip in self.clips:
            for frame in clip.scan():
                if frame.number % self.every == 0 and clip.entry_name(frame.number) not in done:
                    if new // batch_size % ranks.count == ranks.index:
                        yield clip, frame
                    new += 1

    def _crop(self, pair: tuple[Clip, Frame]) -> tuple[Entry, Crops]:
        clip, frame = pair
        photo, time = clip.video.photo(frame), round(float(frame.time), 6)
        entry = Entry(clip.entry_name(frame.number), clip.digest, photo.size, time=time)
        return entry, self.labeller.ground.crop(photo)

    def _frames(self, clip: Clip, done: Mapping[str, Done], labels: Labels) -> Iterator[FrameRows]:
        """Each frame that can be decoded, with the rows to write for it."""
        kept = replace(labels, threshold=0) if self.queries else labels

        def read(number: int, time: float) -> FrameRows:
            if number % self.every:
                return FrameRows(number, time, [], is_labelled=False)
            rows = kept.rows(done[clip.entry_name(number)].read())
            return FrameRows(number, time, list(rows), is_labelled=True)

        frames = map(read, clip.numbers, clip.times)
        if not self.queries:
            return (frame for frame in frames if frame.is_labelled)

        from ..track.linking import Linker  # late, since only tracks need its slow imports

        linker = Linker(self.queries, labels.threshold, clip.frame_rate, self.every)
        self._objects[clip] = linker.num_objects
        return follow(frames, linker)
