"""A whole video's tracks, with a box also on each frame between two sightings of an object."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from ...processing.phrases import Grounded

if TYPE_CHECKING:
    from .linking import Linker


class FrameRows(NamedTuple):
    """is_labelled: the model has seen this frame."""

    number: int
    time: float
    rows: Grounded
    is_labelled: bool


def follow(frames: Iterable[FrameRows], linker: "Linker") -> Iterator[FrameRows]:
    """Yield each frame with its tracks' rows, as soon as no lost object can add one."""
    window: deque[FrameRows] = deque()
    reach = (linker.lost_seconds + 0.1) * linker.frame_rate  # frames, with room for rounding
    for frame in frames:
        linked = linker.update(frame.rows, frame.number) if frame.is_labelled else ([], [])
        rows, first_seen = ([row | {"interpolated": False} for row in own] for own in linked)
        if first_seen:
            next(each for each in reversed(window) if each.is_labelled).rows.extend(first_seen)
        for row in rows:
            _fill_back(window, frame.time, row)
        window.append(frame._replace(rows=rows))
        while window[0].number < frame.number - reach:
            yield _in_order(window.popleft())
    yield from map(_in_order, window)


def _fill_back(window: deque[FrameRows], time: float, row: dict[str, Any]) -> None:
    """Give the row's object a box on each frame since it was last seen."""
    missed: list[FrameRows] = []
    for frame in reversed(window):
        if last := next((r for r in frame.rows if r["track_id"] == row["track_id"]), None):
            for each in missed:
                each.rows.append(
                    _between(last, row, (each.time - frame.time) / (time - frame.time))
                )
            return
        missed.append(frame)


def _between(first: dict[str, Any], last: dict[str, Any], share: float) -> dict[str, Any]:
    pairs = zip(first["box"], last["box"], strict=True)
    box = [round(start + share * (end - start), 2) for start, end in pairs]
    score = round(first["score"] + share * (last["score"] - first["score"]), 6)
    return last | {"box": box, "score": score, "interpolated": True}


def _in_order(frame: FrameRows) -> FrameRows:
    return frame._replace(rows=sorted(frame.rows, key=lambda row: row["track_id"]))
