"""Ground the same phrases in a folder's photos or a video's frames, and write the boxes."""

FORMATS = ("jsonl", "coco", "yolo", "label-studio")
