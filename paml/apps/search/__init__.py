"""Encode a folder's photos once, and then find any phrase in them."""

TOP = 20  # photos that a search gives, by default
