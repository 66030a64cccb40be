"""The quality, time and memory of masks, on a COCO file that has true ones.

python -m benchmarks.masks COCO.json [--parts iou large time ap] [--mask-size N] [--draw FILE]
"""

import argparse
import json
import resource
import shutil
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
from PIL import Image
from pycocotools.mask import iou as mask_iou

from paml import Grounder, load_corpus
from paml.apps.drawing import contact_sheet, draw_found
from paml.cli import main as paml
from paml.core.errors import PamlError, run_command
from paml.core.pictures import save_picture
from paml.data.masks import Patch, Rle
from paml.grounding.evaluation.detection import DetectionTruth
from paml.processing.box_overlap import box_iou
from paml.processing.photos import load_photo, photo_size
from paml.segmentation import MASK_SIZE, views

GOOD_BOX = 0.7  # IoU
LARGE, CELL, NUM_LARGE = (4000, 3000), 660, 100
NUM_TIMED, NUM_DRAWN = 10, 12


class Benchmark:
    def __init__(self, args: argparse.Namespace, folder: Path) -> None:
        self.args, self.folder = args, folder
        self.flags = ["--masks", "--mask-size", str(args.mask_size)]
        self.ground = Grounder.load(mask_size=args.mask_size)
        truth = DetectionTruth.of(load_corpus(args.data, masks=True))
        self.photos: dict[str, list[tuple[str, list[float], Rle]]] = {}
        for (path, name, box), mask in zip(truth.boxes, truth.masks, strict=False):
            self.photos.setdefault(path, []).append((name, box, mask))
        self.commonest = [name for name, _ in Counter(b[1] for b in truth.boxes).most_common(5)]

    def iou(self) -> None:
        """From true boxes, and from the model's best box that fits one, asked for what is there."""
        from_true, from_own = [], []
        drawn: list[Image.Image] = []
        for path, objects in self.photos.items():
            photo, names = self.ground.encode(Path(path)), sorted({each[0] for each in objects})
            rows = self.ground.add_masks(photo, [{"box": each[1]} for each in objects], as_rle=True)
            found = self.ground(photo, names, all_instances=True, split_lists=False)
            found = self.ground.add_masks(photo, found, as_rle=True)
            for (name, box, true), row in zip(objects, rows, strict=True):
                from_true.append(_iou(row["mask"], true))
                own = (r for r in found if r["phrase"] == name)
                fits = [r for r in own if box_iou(np.array(r["box"]), np.array(box)) > GOOD_BOX]
                from_own += [_iou(each["mask"], true) for each in fits[:1]]
            if self.args.draw and len(drawn) < NUM_DRAWN:
                drawn.append(draw_found(load_photo(Path(path)), found))
        for source, ious in ("true boxes", from_true), ("the model's good boxes", from_own):
            print(f"Mean IoU from {source}: {np.mean(ious):.3f}, of {len(ious)} objects")
        if self.args.draw:
            save_picture(contact_sheet(drawn, columns=3), self.args.draw)

    def large(self) -> None:
        """The photos side by side, as one of 12 megapixels."""
        photo, boxes, masks = Image.new("RGB", LARGE, "grey"), [], []
        corners = [(x * CELL, y * CELL) for x, y in np.ndindex(*np.array(LARGE) // CELL)]
        for (x, y), (path, objects) in zip(corners, self.photos.items(), strict=False):
            photo.paste(load_photo(Path(path)), (x, y))
            for _, box, mask in objects[: NUM_LARGE // len(corners) + 2]:
                part = Patch.of(mask)
                boxes.append(np.add(box, [x, y, x, y]).tolist())
                masks.append(Patch(part.pixels, part.left + x, part.top + y, LARGE).to_rle())
        for most in 1, views.MOST_VIEWS:
            with patch.object(views, "MOST_VIEWS", most):
                start, found = time.process_time(), self.ground.segmenter(photo, boxes)
            seconds, ious = time.process_time() - start, list(map(_iou, found, masks))
            print(f"At most {most} views: {np.mean(ious):.3f} of {len(ious)}, {seconds:.0f} s")
        save_picture(photo, large := self.folder / "large.jpg")
        command = [sys.executable, "-m", "paml", "ground", large, *self.commonest[:3], "--all"]
        command += ["--threshold", "0", "--no-tiles", "--json", "--out", self.folder / "drawn.jpg"]
        rows = json.loads(subprocess.check_output([*map(str, command), *self.flags]))
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024  # as Linux counts
        print(f"paml ground, with {len(rows)} masks: {peak / 1e9:.2f} GB")

    def time(self) -> None:
        """Each photo gets five boxes. Loading is left out."""
        (photos := self.folder / "photos").mkdir()
        for path in [each for each in self.photos if photo_size(each) == (640, 480)][:NUM_TIMED]:
            shutil.copy(path, photos)
        self.ground(next(photos.iterdir()), self.commonest, 0, masks=True)
        for name, flags in ("label", []), ("label --masks", self.flags):
            start, out = time.process_time(), self.folder / f"{name}.json"
            asked = [*self.commonest, "--best", "--threshold", "0"]
            self._run("label", str(photos), *asked, "--out", str(out), *flags)
            print(f"{name}: {time.process_time() - start:.1f} s of CPU")

    def ap(self) -> None:
        self._run("evaluate", "--data", self.args.data, "--all", *self.flags)

    def _run(self, *arguments: str) -> None:
        with patch.object(Grounder, "load", lambda *_: self.ground):
            if paml(list(arguments)):
                raise PamlError(f"paml {arguments[0]} failed")


def _iou(mask: Rle, true: Rle) -> float:
    return float(mask_iou([mask], [true], [0])[0, 0])


def main() -> None:
    parts = ["iou", "large", "time", "ap"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--mask-size", type=int, default=MASK_SIZE)
    parser.add_argument("--draw", type=Path, help="a sheet of the model's own masks")
    with TemporaryDirectory() as folder:
        benchmark = Benchmark(args := parser.parse_args(), Path(folder))
        for part in args.parts:
            getattr(benchmark, part)()


if __name__ == "__main__":
    sys.exit(run_command(main))
