"""Boxes from a model and from its export, which publishing compares. It imports nothing of ours."""

from typing import Any

from transformers import pipeline

PHRASES = ["the dog on the left", "a red ball"]
MOVED = "boxes move by {:.2f} pixels"


def installed(model: Any, processor: Any, photo: str) -> list[list[float]]:
    outputs = model(**processor([photo], [PHRASES]))
    return processor.post_process_grounded_object_detection(outputs, 0)[0]["boxes"].tolist()


def exported(folder: str, photo: str) -> list[list[float]]:
    ground = pipeline("visual-grounding", model=folder, device="cpu", trust_remote_code=True)
    return [row["box"] for row in ground(photo, phrases=PHRASES, threshold=0)]
