"""Referring expressions and absent phrases, generated from the boxes that a corpus has."""

from .from_classes import generate_from_classes
from .generation import generate
from .mosaics import make_mosaics

__all__ = ["generate", "generate_from_classes", "make_mosaics"]
