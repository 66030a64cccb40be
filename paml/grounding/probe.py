"""A model's answers and its export's, which publishing compares. It imports nothing of ours."""

from typing import Any

from transformers import pipeline

PHRASES = ["the dog on the left", "a red ball"]
MOVED = "boxes or scores move by {:.2f} pixels or percentage points"


def installed(model: Any, processor: Any, photo: str) -> list[list[float]]:
    outputs = model(**processor([photo], [PHRASES]))
    [found] = processor.post_process_grounded_object_detection(outputs, 0)
    return list(map(_numbers, found["boxes"].tolist(), found["scores"].tolist()))


def exported(folder: str, photo: str) -> list[list[float]]:
    ground = pipeline("visual-grounding", model=folder, device="cpu", trust_remote_code=True)
    rows = ground(photo, phrases=PHRASES, threshold=0, tiles=False)
    return [_numbers(row["box"], row["score"]) for row in rows]


def _numbers(box: list[float], score: float) -> list[float]:
    return [*box, 100 * score]
