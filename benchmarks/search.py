"""Search and labelling with an index, against labelling without one.

    python -m benchmarks.search instances.json --photos 1000

The photos go through the tower once. That pass is timed as labelling, gives labelling's own boxes
from unrounded features, and fills the index. It resumes, and is kept in --work for later runs.
Times are CPU seconds on one thread, which a busy machine changes little.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from paml import Grounder, PhotoIndex, ReadOptions
from paml.apps.search import TOP
from paml.apps.search.catalogue import make_home
from paml.core.batching import batched
from paml.core.digests import file_digest, value_digest
from paml.core.files import cache_dir, remove
from paml.core.journal import Journal
from paml.grounding.evaluation.detection import (
    Detections,
    DetectionTruth,
    Found,
    load_detection_truth,
)
from paml.grounding.grounder import Wanted

BATCH_SIZE, NUM_LABELLED, NUM_SEARCHED, REPEATS = 8, 10, 14, 10
RUN = time.time()  # it marks what this run has timed
EXPRESSIONS = (
    *("a red car", "the left person", "a man in a white shirt", "the cup on the table"),
    *("a woman holding an umbrella", "a person on a horse"),
)
# A small process between, since a child inherits its parent's peak memory.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3))
"""

Batch = dict[str, Any]


def link(folder: Path, photos: list[str]) -> dict[str, str]:
    """Return each link's photo."""
    folder.mkdir(parents=True, exist_ok=True)
    links = {folder / f"{n:06}{Path(photo).suffix}": photo for n, photo in enumerate(photos)}
    for path, photo in links.items():
        if not path.is_symlink():
            path.symlink_to(Path(photo).resolve())
    return {str(path): photo for path, photo in links.items()}


def command(*arguments: Any) -> tuple[float, float]:
    """The CPU seconds and the peak megabytes of a whole `paml` command."""
    line = [sys.executable, "-c", MEASURE, sys.executable, "-m", "paml", *map(str, arguments)]
    seconds, megabytes = map(float, subprocess.check_output(line).split())
    return seconds, megabytes


def label_batch(index: PhotoIndex, paths: list[str], names: list[str], phrases: list[str]) -> Batch:
    """What `paml label` does to these photos: with the names together, and each phrase alone."""
    ground, start = index.store.ground, time.process_time()
    crops = list(map(ground.crop, paths))
    features = ground.backend.encode([window for each in crops for window in each.photos])
    batch: Batch = {"tower": time.process_time() - start, "head": [], "rows": [], "run": RUN}
    for asked in [names, *([phrase] for phrase in phrases)]:
        start = time.process_time()
        found = ground.ground_features(features, crops, asked, Wanted(0, all_instances=True))
        batch["head"].append(time.process_time() - start)
        kept = (rows if asked is names else rows[:1] for rows in found)
        batch["rows"].append(
            [{"image": p, **r} for p, rows in zip(paths, kept, strict=True) for r in rows]
        )
    photos = list(zip(map(file_digest, paths), crops, strict=True))
    index.store.write(make_home(index.folder), photos, features)
    return batch


def labelled(batches: list[Batch], turn: int) -> tuple[float, list[dict[str, Any]]]:
    """The seconds and the rows of one of `label_batch`'s turns, over all the photos."""
    seconds = sum(batch["tower"] + batch["head"][turn] for batch in batches)
    return seconds, [row for batch in batches for row in batch["rows"][turn]]


def report_search(index: PhotoIndex, batches: list[Batch], phrases: list[str]) -> None:
    threshold, table = index.store.ground.choose_threshold(None, True), []
    for turn, phrase in enumerate(phrases, 1):
        slow, rows = labelled(batches, turn)
        best = sorted(rows, key=lambda row: -row["score"])[:TOP]
        expected = {row["image"] for row in best if row["score"] >= threshold}
        start = time.process_time()
        found = {row["image"] for row in index.search(phrase)}
        fast = time.process_time() - start
        table.append((slow, fast, len(found & expected), max(len(found), len(expected))))
        print(
            f"  {phrase}: {fast:.2f} s, {slow / fast:.0f} times, {table[-1][2]} of {table[-1][3]}"
        )
    slow, fast, same, total = map(sum, zip(*table, strict=True))
    print(
        f"Search, start-up aside: {fast / len(table):.2f} s against {slow / len(table):.0f} s, "
        f"{slow / fast:.0f} times as fast"
    )
    print(f"Top {TOP} of {len(table)} phrases: {same / max(total, 1):.1%} the same, of {total}")


def report_size(index: PhotoIndex, photos: list[str], phrase: str, flags: list[str]) -> None:
    done = index.update()
    link(repeated := index.folder.with_name("repeated"), photos * REPEATS)
    if not (features := make_home(repeated) / index.store.name).is_symlink():
        features.symlink_to((done.home / index.store.name).resolve())
    PhotoIndex(index.store.ground, repeated).update()
    small, large = (command("search", each, phrase, *flags)[1] for each in (index.folder, repeated))
    size = sum(path.stat().st_size for path in features.iterdir()) / done.photos / 1e3
    print(
        f"Index: {size:.0f} KB a photo. A search takes {small:,.0f} MB, "
        f"and {large:,.0f} MB with each photo {REPEATS} times"
    )


def report_label(
    folder: Path, batches: list[Batch], truth: DetectionTruth, flags: list[str]
) -> None:
    """truth: of the photos' links, and of the names that were labelled together."""
    remove(outputs := folder.with_name("labels"))
    link(lone := outputs / "lone", truth.photos[:1])
    asked = *truth.classes, "--threshold", 0, *flags, "--out"
    fast, _ = command("label", folder, *asked, outputs / "indexed.jsonl")
    slow, exact = labelled(batches, 0)
    start_up = command("label", lone, *asked, outputs / "lone.jsonl")[0] - slow / len(truth.photos)
    rows = list(map(json.loads, (outputs / "indexed.jsonl").read_text("utf-8").splitlines()))

    def ap50(rows: list[dict[str, Any]]) -> float:
        paths = (str(folder / Path(row["image"]).name) for row in rows)
        found = [(p, r["phrase"], r["box"], r["score"]) for p, r in zip(paths, rows, strict=True)]
        return Detections(truth, found).result.ap50

    print(
        f"Label with {len(truth.classes)} names, as a whole command: {fast:.1f} s against "
        f"{slow + start_up:.0f} s, {(slow + start_up) / fast:.1f} times as fast. "
        f"Both include {start_up:.1f} s of start-up. AP50 {ap50(rows)} against {ap50(exact)}"
    )


def truth_of(truth: DetectionTruth, links: dict[str, str], names: list[str]) -> DetectionTruth:
    renamed = {photo: path for path, photo in links.items()}

    def own(rows: list[Found]) -> list[Found]:
        return [(renamed[p], name, box) for p, name, box in rows if p in renamed and name in names]

    boxes, crowds = own(truth.boxes), own(truth.crowds)
    return replace(truth, classes=names, photos=[*links], boxes=boxes, crowds=crowds, masks=[])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="annotated photos, whose commonest classes are the names")
    parser.add_argument("--photos", type=int, default=1000)
    parser.add_argument("--model", default="base")
    parser.add_argument("--work", type=Path, default=cache_dir() / "benchmarks" / "search")
    args = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    truth = load_detection_truth(args.data, None, ReadOptions(skip_bad_rows=True))
    photos, flags = truth.photos[: args.photos], ["--model", args.model, "--device", "cpu"]
    chosen = set(photos)
    counts = Counter(
        name for photo, name in dict.fromkeys(b[:2] for b in truth.boxes) if photo in chosen
    )
    common = [name for name, _ in counts.most_common(NUM_SEARCHED)]
    names, phrases = common[:NUM_LABELLED], [*common, *EXPRESSIONS]

    work = args.work / value_digest(photos)[:16]
    links = link(work / "photos", photos)
    index = PhotoIndex(ground := Grounder.load(args.model, "cpu"), work / "photos")
    journal, job, batches = Journal(work), value_digest([ground.identify(), phrases])[:16], []
    for paths in tqdm(
        list(batched(links, BATCH_SIZE)), "Labelling", unit=" batches", mininterval=9
    ):
        batches.append(
            journal.recall(paths, partial(label_batch, index, paths, names, phrases), job)
        )
    index.update()

    earlier = sum(batch["run"] != RUN for batch in batches) / len(batches)
    print(
        f"{len(photos):,} photos, in CPU seconds. Labelling without an index counts its decoding, "
        f"tower and head, and no hashing or writing. {earlier:.0%} of that is from an earlier run."
    )
    report_search(index, batches, phrases)
    report_size(index, photos, common[-1], flags)
    report_label(index.folder, batches, truth_of(truth, links, names), flags)


if __name__ == "__main__":
    main()
