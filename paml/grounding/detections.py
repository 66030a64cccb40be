"""Hand `Grounder`'s boxes to supervision, for its annotators, trackers and zones."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.errors import PamlError
from ..data.masks import Patch
from ..processing.phrases import Grounded, per_photo


def to_supervision(found: Grounded, phrases: Sequence[str]) -> Any:
    """Return one photo's `supervision.Detections`, with each phrase as its `class_name`.

    A `class_id` is a place in `phrases`, so it stays the same on a photo that lacks some of them.
    """
    from supervision import Detections

    [asked] = per_photo(phrases, 1)
    names = [row["phrase"] for row in found]
    for name in (name for name in names if name not in asked):
        raise PamlError(f"{name[:40]!r} is not in phrases. Pass those that were grounded.")
    return Detections(
        xyxy=np.array([row["box"] for row in found], np.float32).reshape(-1, 4),
        mask=_stack_masks(found),
        confidence=np.array([row["score"] for row in found], np.float32),
        class_id=np.array([asked.index(name) for name in names], int),
        data={"class_name": np.array(names, str)},
    )


def _stack_masks(found: Grounded) -> np.ndarray | None:
    """From arrays, or from COCO's RLE as JSON has it. A row with none gets an empty one."""
    stack = None
    for place, row in enumerate(found):
        if row.get("mask") is not None:
            patch = Patch.of(row["mask"])
            stack = np.zeros((len(found), *patch.size[::-1]), bool) if stack is None else stack
            patch.to_array(stack[place])
    return stack
