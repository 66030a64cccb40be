"""The masks of the boxes that are written, in a log of their own beside that of the boxes.

They are kept under all that decides them. So a run may add --masks or change its threshold, and
only the photos whose boxes are then others are segmented again.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from ...core.digests import value_digest
from ...core.files import failing_as
from ...core.journal import AppendLog, Place
from ...core.ranks import Ranks
from ...data.masks import Rle
from ...processing.phrases import Grounded
from ..shots import Shot
from .record import Progress

if TYPE_CHECKING:
    from ...segmentation.segmenter import Segmenter


class MaskRecord:
    def __init__(self, progress: Progress, segmenter: "Segmenter") -> None:
        self.out, self.segmenter = progress.out, segmenter
        self.log = AppendLog(progress.folder / "masks")
        self.places: dict[str, Place] = {}

    def complete(self, shots: Iterable[Shot], ranks: Ranks) -> None:
        """Segment those that are not done. Every process must call this, with the same shots."""
        self._index()
        with ranks.stopping_together():
            for turn, shot in enumerate(shot for shot in shots if shot.rows):
                key = self._key(shot.digest, shot.frame, shot.rows)
                if turn % ranks.count == ranks.index and key not in self.places:
                    masks = self.segmenter(shot.load(), [row["box"] for row in shot.rows])
                    with failing_as(self.out):
                        self.log.append([[key, masks]])
        self._index()

    def read(self, digest: str | None, frame: int | None, rows: Grounded) -> list[Rle]:
        """The arguments are those of a shot that is done."""
        return self.places[self._key(digest, frame, rows)].read()[1] if rows else []

    def add(self, shot: Shot) -> Shot:
        pairs = zip(shot.rows, self.read(shot.digest, shot.frame, shot.rows), strict=True)
        return shot._replace(rows=[row | {"mask": mask} for row, mask in pairs])

    def _key(self, digest: str | None, frame: int | None, rows: Grounded) -> str:
        return value_digest([self.segmenter.digest, digest, frame, [row["box"] for row in rows]])

    def _index(self) -> None:
        self.places = {key: place for place, (key, _) in self.log.scan()}
