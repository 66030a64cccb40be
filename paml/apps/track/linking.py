"""Link each frame's boxes to those before them, with a BoT-SORT tracker for each phrase."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from trackers import BIoU, BoTSORTTracker

# isort: split
from supervision import Detections  # which trackers brings

from ...processing.box_overlap import box_iou
from ...processing.phrases import Grounded
from ...processing.suppression import DUPLICATE_IOU
from .queries import Query

Row = dict[str, Any]

LOST_SECONDS, LOST_STEPS = 2.0, 3  # a hidden object keeps its id for the longer of these


class Linked(NamedTuple):
    """A track gets its id at its second sighting. first_seen: its row in the frame before."""

    rows: Grounded
    first_seen: Grounded


class Linker:
    """thresholds: by phrase. every: the frames from one update to the next."""

    def __init__(
        self,
        queries: Sequence[Query],
        thresholds: Mapping[str, float],
        frame_rate: float,
        every: int = 1,
    ) -> None:
        self.frame_rate, step = frame_rate, every / frame_rate
        self.lost_seconds = max(LOST_SECONDS, LOST_STEPS * step)
        self.num_objects = Counter({query.phrase: 0 for query in queries})
        self._ids: dict[tuple[str, int], int] = {}
        settings: dict[str, Any] = {
            # Its filter's noise grows with the square of a step, and a random walk's with the step.
            "frame_rate": frame_rate / every**0.5,
            "lost_track_buffer": round(30 * self.lost_seconds),  # it counts at 30 frames a second
            "enable_cmc": False,  # which needs the pixels
            "iou": BIoU(min(step, 1)),  # room to stray by a box's size each second
        }
        self._phrases = [
            _Phrase(query, thresholds[query.phrase], BoTSORTTracker(**settings))
            for query in queries
        ]

    def update(self, found: Grounded, frame_number: int) -> Linked:
        """found: the boxes of the phrases and their subjects, with the weak ones."""
        linked = Linked([], [])
        for each in self._phrases:
            now, before = each.update(found, frame_number / self.frame_rate)
            for own, rows in (now, linked.rows), (before, linked.first_seen):
                rows += [self._named(each.query.phrase, *pair) for pair in sorted(own.items())]
        alive = {(each.query.phrase, number) for each in self._phrases for number in each.alive}
        self._ids = {key: value for key, value in self._ids.items() if key in alive}
        return linked

    def _named(self, phrase: str, number: int, row: Row) -> Row:
        if (phrase, number) not in self._ids:
            self.num_objects[phrase] += 1
            self._ids[phrase, number] = self.num_objects.total()
        return row | {"phrase": phrase, "track_id": self._ids[phrase, number]}


class _Phrase:
    """One phrase's tracks, by its tracker's own numbers."""

    def __init__(self, query: Query, threshold: float, tracker: BoTSORTTracker) -> None:
        self.query, self.threshold, self.tracker = query, threshold, tracker
        self.chosen: int | None = None
        self.unconfirmed: list[tuple[Any, Row]] = []  # the tracks that the last frame began

    @property
    def alive(self) -> set[int]:
        return {track.tracker_id for track in self.tracker.tracks}

    def update(self, found: Grounded, time: float) -> tuple[dict[int, Row], dict[int, Row]]:
        """Return the rows of this frame, and those of the last that only now have a number."""
        rows = [row for row in found if row["phrase"] == self.query.subject]
        scores, place = self._confidences(rows), None
        own = (
            r for r in found if r["phrase"] == self.query.phrase and r["score"] >= self.threshold
        )
        if answer := max(own, key=lambda row: row["score"], default=None):
            # The phrase's best box always has a track, also where its subject is in doubt.
            overlaps = box_iou(_boxes([answer]), _boxes(rows))
            place = int(np.argmax([*overlaps, DUPLICATE_IOU]))
            rows += [answer] * (place == len(rows))
            scores[place : place + 1] = [1.0]

        boxes, places = _boxes(rows), np.arange(len(rows))
        given = Detections(boxes, confidence=np.array(scores), data={"place": places})
        tracked = self.tracker.update(given, timestamp=time)
        pairs = zip(tracked.data.get("place", ()), np.asarray(tracked.tracker_id), strict=True)
        numbers = {int(each): int(number) for each, number in pairs if number >= 0}
        now = {number: rows[each] for each, number in numbers.items()}
        before = {each.tracker_id: row for each, row in self.unconfirmed if each.tracker_id >= 0}
        self.unconfirmed = [
            (track, rows[box_iou(track.get_state_bbox()[None], boxes).argmax()])
            for track in self.tracker.tracks
            if track.tracker_id < 0
        ]
        if not self.query.is_single:
            return now, before

        if self.chosen is None or not (self.query.chooses_once or self.chosen in self.alive):
            self.chosen = None if place is None else numbers.get(place)
        now, before = ({n: r for n, r in own.items() if n == self.chosen} for own in (now, before))
        return now, before

    def _confidences(self, rows: Grounded) -> list[float]:
        """The tracker's settings suit scores that reach 1, and that mean even odds at a half."""
        scores = [row["score"] for row in rows]
        marks = [0, self.threshold, max([*scores, self.threshold + 1e-6])]
        return np.interp(scores, marks, [0, 0.5, 1]).tolist()


def _boxes(rows: Grounded) -> np.ndarray:
    return np.array([row["box"] for row in rows], float).reshape(-1, 4)
