"""PAML: a photo and a phrase go in, a box comes out."""
