"""PAML against OWL-ViT, from a JPEG file to boxes, in turns within one run.

python -m benchmarks.speed
"""

import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import torch
from PIL import Image
from skimage.data import astronaut

from paml import Grounder

from .accuracy import OWL_VIT, Contender, OwlVit, paml_boxes

PHRASES = ["the woman", "her hair", "an orange suit", "a helmet", "a flag", "a rocket", "her face"]
PHRASES += ["the patch on the left"]
ROUNDS = 15


def main() -> None:
    ground = Grounder.load(device="cpu")
    contenders: dict[str, Contender] = {"PAML": partial(paml_boxes, ground), OWL_VIT: OwlVit()}
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "photo.jpg")
        Image.fromarray(astronaut()).save(path)
        for _ in range(1 + ROUNDS):
            for name, contender in contenders.items():
                start = time.perf_counter()
                contender(str(path), PHRASES)
                seconds[name].append(time.perf_counter() - start)
    print(f"One 512 x 512 photo, {len(PHRASES)} phrases, {torch.get_num_threads()} threads, fp32")
    for name, (_, *warm) in seconds.items():
        print(f"{name}: median {statistics.median(warm):.3f} s, {min(warm):.3f} to {max(warm):.3f}")


if __name__ == "__main__":
    main()
