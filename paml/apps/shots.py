"""What the stages after the grounder take: a photo or a frame, with the rows that it will get."""

from collections.abc import Callable
from typing import NamedTuple

from PIL import Image

from ..processing.phrases import Grounded


class Shot(NamedTuple):
    """name, digest: of its file. frame: its number there, if that is a video.
    load: gives its pixels. Call it at most once, and before taking the next shot.
    """

    name: str
    digest: str | None
    rows: Grounded
    load: Callable[[], Image.Image]
    frame: int | None = None
