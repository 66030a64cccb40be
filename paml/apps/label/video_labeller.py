"""The run on videos: ground the frames that are not done, and write a row for each box.

Tracks are made from the record, as the output is written. So a resumed run has the same ids.
Masks come after the tracks, for the objects that were seen. An interpolated row's is None: its
object is hidden, or else nothing has looked at its frame.
"""

import logging
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from PIL import Image

from ...core.batching import batched, prefetch
from ...core.errors import PamlError
from ...processing.phrases import Grounded
from ...processing.tiles import Crops
from ..shots import Shot
from ..track.interpolation import FrameRows, follow
from ..track.queries import Query
from .clips import Clip
from .labeller import DECODING_THREADS, Labeller, Shots, log_resumed, progress_bar
from .labels import Labels
from .record import Done, Entry
from .summary import Summary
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

    def shots(self, thresholds: Mapping[str, float], title: str) -> Shots:
        """Each labelled frame. A video is decoded only as far as one is loaded."""
        labels, done = self.labeller.labels([], thresholds), self._all_done()
        total = sum(1 for clip in self.clips for _ in self._wanted(clip))
        with progress_bar(title, "frames", total, is_shown=self.labeller.ranks.is_main) as bar:
            for clip in self.clips:
                name = clip.name or clip.video.path.name
                with closing(clip.video.frames()) as decoded:
                    for frame in (f for f in self._frames(clip, done, labels) if f.is_labelled):
                        load = partial(_photo, clip, decoded, frame.number)
                        yield Shot(name, clip.digest, _seen(frame.rows), load, frame.number)
                        bar.update()

    def write(self, layout: str, thresholds: Mapping[str, float], copies: Path | None) -> Summary:
        done = self._all_done()
        for clip in self.clips:
            for gap in clip.gaps:
                logger.warning("unreadable: %s: %s", clip.video.path, gap)
        labels = self.labeller.labels([], thresholds)

        def frames(clip: Clip) -> Iterator[FrameRows]:
            for frame in self._frames(clip, done, labels):
                if labels.masks:
                    masks = iter(labels.masks.read(clip.digest, frame.number, _seen(frame.rows)))
                    for row in frame.rows:
                        row["mask"] = None if row.get("interpolated") else next(masks)
                yield frame

        unreadable = sum(len(gap.numbers) for clip in self.clips for gap in clip.gaps)
        summary = Summary.of(self.labeller.phrases, unreadable)

        def counted(clip: Clip) -> Iterator[FrameRows]:
            for frame in frames(clip):
                summary.add(frame.rows)
                yield frame

        as_folder = layout == "mot" and self.labeller.source.is_dir()
        with self.labeller.progress.publishing(as_folder) as staged:
            VIDEO_WRITERS[layout](labels, self.clips, counted, staged)
        if copies:
            write_copies(labels, self.clips, frames, copies)
        return summary

    def _all_done(self) -> dict[str, Done]:
        done = self.labeller.progress.index(self.labeller.source)
        for clip in self.clips:
            if not all(name in done for name in self._wanted(clip)):
                raise PamlError(f"{clip.video.path}: it changed meanwhile. Run this again.")
        return done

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
        with_weak = replace(labels, thresholds=dict.fromkeys(labels.phrases, 0))
        kept = with_weak if self.queries else labels

        def read(number: int, time: float) -> FrameRows:
            if number % self.every:
                return FrameRows(number, time, [], is_labelled=False)
            rows = kept.rows(done[clip.entry_name(number)].read())
            return FrameRows(number, time, list(rows), is_labelled=True)

        frames = map(read, clip.numbers, clip.times)
        if not self.queries:
            return (frame for frame in frames if frame.is_labelled)

        from ..track.linking import Linker  # late, since only tracks need its slow imports

        linker = Linker(self.queries, labels.thresholds, clip.frame_rate, self.every)
        self._objects[clip] = linker.num_objects
        return follow(frames, linker)


def _seen(rows: Grounded) -> Grounded:
    return [row for row in rows if not row.get("interpolated")]


def _photo(clip: Clip, decoded: Iterator[Frame], number: int) -> Image.Image:
    for frame in decoded:
        if frame.number == number:
            return clip.video.photo(frame)
    raise PamlError(f"{clip.video.path}: it changed meanwhile. Run this again.")
