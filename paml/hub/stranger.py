"""`stranger.py FOLDER PHOTO PHRASE...` grounds the phrases as one who never installed PAML would.

It runs as a script in a process of its own, and prints JSON.
"""

import json
import sys

PACKAGES = ("paml", "modeling_paml", "processing")


def main(folder: str, photo: str, *phrases: str) -> None:
    sys.modules.update(dict.fromkeys(PACKAGES))  # type: ignore[arg-type]  # None bars an import

    from transformers import pipeline

    ground = pipeline("visual-grounding", model=folder, device="cpu", trust_remote_code=True)
    print(json.dumps(ground(photo, phrases=phrases)))


if __name__ == "__main__":
    main(*sys.argv[1:])
