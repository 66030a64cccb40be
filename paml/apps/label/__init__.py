"""Ground the same phrases in a folder's photos or videos' frames, and write the boxes."""

FORMATS = ("jsonl", "coco", "yolo", "label-studio", "mot")
VAL_SHARE = 0.2  # of a YOLO set's photos, by default
