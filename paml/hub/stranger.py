"""`stranger.py FOLDER PHOTO [PHRASE...]` runs a model as one who never installed PAML would.

It runs as a script in a process of its own, and prints JSON. A captioner gets no phrases.
"""

import json
import sys
from typing import Any

PACKAGES = ("paml", "modeling_paml", "processing")


def main(folder: str, photo: str, *phrases: str) -> None:
    sys.modules.update(dict.fromkeys(PACKAGES))  # type: ignore[arg-type]  # None bars an import

    from transformers import AutoModel, AutoProcessor, pipeline

    if phrases:
        ground = pipeline("visual-grounding", model=folder, device="cpu", trust_remote_code=True)
        print(json.dumps([row["box"] for row in ground(photo, phrases=phrases)]))
    else:
        model = AutoModel.from_pretrained(folder, trust_remote_code=True)
        processor = AutoProcessor.from_pretrained(folder, trust_remote_code=True)
        print(json.dumps(first_logit(model, processor, photo)))


def first_logit(model: Any, processor: Any, photo: str) -> list[float]:
    """A captioner's best logit for a first word. A whole caption could turn on a rounding."""
    region = {"features": [[*range(model.config.region_size)]], "boxes": [[0, 0, 99, 99]]}
    inputs = processor(photo, "a", regions=None if model.detector else region)
    del inputs["labels"]
    return [model(**inputs).logits[0, 1].max().item()]


if __name__ == "__main__":
    main(*sys.argv[1:])
