"""A photo to try things on: NASA's portrait of Eileen Collins, which is in the public domain."""

from importlib.resources import files
from pathlib import Path

PHRASES = [
    *("the woman", "her hair", "an orange suit", "a helmet"),
    *("a flag", "a rocket", "her face", "the patch on the left"),
]


def example_photo() -> Path:
    return Path(str(files("skimage") / "data" / "astronaut.png"))
