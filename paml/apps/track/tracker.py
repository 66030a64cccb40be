"""Track objects one frame at a time, as from a camera."""

import math
from collections.abc import Sequence
from itertools import count
from typing import Any

from ...core.errors import PamlError, install_advice
from ...core.held_photos import hold
from ...grounding.grounder import EncodedPhoto, Grounder
from ...processing.phrases import Grounded, per_photo
from ..distinct_phrases import distinct_phrases
from .queries import further_phrases, plan_queries


class Tracker:
    """Call it with each frame in turn. Another video needs another `Tracker`.

    phrases: by default the grounder's classes. "The left dog" is chosen once, and then followed.
    threshold: by default each class's own. Weaker boxes can continue a track, but start none.
    best: each phrase has one object at a time.
    frame_rate: how many frames it is given for each second of the video.
    masks: each row also gets a `mask`.
    """

    def __init__(
        self,
        ground: Grounder,
        phrases: Sequence[str] | None = None,
        threshold: float | None = None,
        best: bool = False,
        frame_rate: float = 30.0,
        masks: bool = False,
    ) -> None:
        try:  # late, so that `from paml import *` needs no extra
            from .linking import Linker
        except ModuleNotFoundError as error:
            raise PamlError(install_advice(error, "video")) from None

        if not 0 < frame_rate < math.inf:
            raise PamlError(f"frame_rate must be above 0, not {frame_rate}")
        self.ground, self.masks = ground, masks
        self.phrases = distinct_phrases(
            ground, None if phrases is None else per_photo(phrases, 1)[0]
        )
        ground.tokenize(self.phrases)  # it refuses an empty one
        queries = plan_queries(ground, self.phrases, best)
        thresholds = ground.thresholds(self.phrases, threshold, ground.has_instances)
        self._asked = [*self.phrases, *further_phrases(queries)]
        self._linker, self._numbers = Linker(queries, thresholds, float(frame_rate)), count()

    @property
    def num_objects(self) -> dict[str, int]:
        """How many distinct objects each phrase has had so far."""
        return dict(self._linker.num_objects)

    def __call__(self, frame: Any) -> Grounded:
        """Return `{"phrase", "box", "score", "track_id"}` for each object in this frame.

        After the first frame, a new object shows from the second frame that it is seen in.
        """
        frame = hold(frame) if self.masks and not isinstance(frame, EncodedPhoto) else frame
        found = self.ground(frame, self._asked, 0, self.ground.has_instances, split_lists=False)
        rows = self._linker.update(found, next(self._numbers)).rows
        return self.ground.add_masks(frame, rows) if self.masks else rows
