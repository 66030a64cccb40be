"""The shipped heads."""
