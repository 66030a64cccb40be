"""Referring expressions and absent phrases, generated from the boxes that a corpus has."""

from .generation import generate

__all__ = ["generate"]
