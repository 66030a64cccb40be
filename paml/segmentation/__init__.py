"""Boxes to masks, with SAM 2, and masks to polygons."""

# Here, so that --help needs no torch.
MASK_MODEL = "facebook/sam2.1-hiera-tiny"
MASK_SIZE = 448  # pixels. Its attention windows of 14 cells then need no padding.
