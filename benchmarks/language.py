"""Do sides, relations, parts, negations, ordinals and attributes count, whatever the noun?

    python -m benchmarks.language --mosaics MOSAICS --flickr FLICKR --detection DATA...

All phrases are generated from boxes. Each gets its best guess, whatever its score.
"""

import argparse
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice, permutations
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from benchmarks.behaviour import auroc, by_photo
from paml import Grounder, ReadOptions
from paml.core.batching import batched
from paml.core.english import COLOURS, with_article
from paml.core.errors import run_command
from paml.core.progress import progress
from paml.data.held_out import load_test_split
from paml.grounding.evaluation.overlap import HIT
from paml.grounding.expressions.clauses import contact, overlap
from paml.grounding.expressions.scene import Scene, Thing, area, share_inside
from paml.grounding.expressions.spatial import places
from paml.grounding.expressions.vocabulary import PARTS, TOPS, WORN, words_of
from paml.processing.box_overlap import box_iou
from paml.processing.photos import load_photo

Row = dict[str, Any]
RIGHT, WRONG, NEGATION = "Attribute, right", "Attribute, wrong", "Negation"


class Question(NamedTuple):
    kind: str
    photo: str
    phrase: str
    answers: list[Any]  # any of these boxes is right


def pair_scenes(rows: list[Row], folder: Path) -> Iterator[Question]:
    """One class stands twice in a row, once mirrored, and two others in the other row.

    Each class takes each place, so that all kinds of question are about the same classes.
    """
    trios = batched(Random(0).sample(rows, len(rows)), 3)
    turns = (trio[turn:] + trio[:turn] for trio in trios for turn in range(len(trio)))
    for number, (twin, *others) in enumerate(turns):
        path, side, up = str(folder / f"{number}.png"), twin["width"] // 2, number % 2
        scene, name = Image.new("RGB", (2 * side, 2 * side)), twin["phrase"]
        twins = []
        for column, (other, word) in enumerate(zip(others, ["left", "right"], strict=False)):
            own = paste_quarter(
                scene, twin, (column * side, (1 - up) * side), column != number // 2 % 2
            )
            beside, landmark = (
                paste_quarter(scene, other, (column * side, up * side)),
                other["phrase"],
            )
            relation = "above" if up else "below"
            yield Question("Name", path, f"the {landmark}", [beside])
            yield Question("Side", path, f"the {word} {name}", [own])
            yield Question("Relation", path, f"the {name} {relation} the {landmark}", [own])
            yield Question("Needless words", path, f"the {landmark} on the {word}", [beside])
            twins.append(own)
        yield Question("Name of the twins", path, f"the {name}", twins)
        scene.save(path, compress_level=1)


def paste_quarter(scene: Image.Image, row: Row, corner: tuple[int, int], flip: bool = False) -> Any:
    """Copy the quarter of a mosaic that holds a row's box, and return where that box lands."""
    side, box = row["height"] // 2, np.reshape(row["box"], (2, 2))
    x, y = (box.mean(0) // side * side).astype(int).tolist()
    tile, box = load_photo(row["image"]).crop((x, y, x + side, y + side)), box - (x, y)
    if flip:
        tile, box[:, 0] = ImageOps.mirror(tile), side - box[::-1, 0]
    scene.paste(tile, corner)
    return (box + corner).flatten()


def about_people(rows: list[Row]) -> Iterator[Question]:
    """Flickr30K Entities boxes people's clothes and limbs, and names their colours."""
    scene, photo = Scene(rows), rows[0]["image"]
    things = scene.things
    people = [thing for thing in things if thing.is_person and thing.is_single]
    said = {word for row in rows for word in words_of(row["caption"] or row["phrase"])}
    for part in (thing for thing in things if thing.is_single and thing.nouns & (WORN | PARTS)):
        owners = [person for person in people if share_inside(part.box, person.box) > 0.5]
        if len(owners) != 1 or not (names := [n for n in part.names if n.noun in WORN | PARTS]):
            continue
        name, owner, noun = names[0], owners[0], owners[0].names[0].noun
        yield Question("Part", photo, f"the {name.noun} of the {noun}", [part.row["box"]])
        others = [person.row["box"] for person in people if person is not owner]
        is_telling = name.noun in WORN - TOPS or (name.noun in TOPS and name.colours)
        if 0 < len(others) < 4 and is_telling and len(scene.distractors(part)) < len(others):
            worn = name.colours[0] if name.noun in TOPS else with_article(name.noun)
            yield Question(NEGATION, photo, f"the person not wearing {worn}", others)
        if len(name.colours) != 1 or name.noun not in WORN or name.core.split()[0] not in COLOURS:
            continue
        wrong = Random(Path(photo).name).choice(sorted(COLOURS - said - {"grey", "gray", "tan"}))
        for kind, colour in (RIGHT, name.colours[0]), (WRONG, wrong):
            worn = with_article(f"{colour} {name.noun}")
            yield Question(kind, photo, f"the {noun} in {worn}", [owner.row["box"]])


def more_negations(rows: list[Row], count: int) -> Iterator[Question]:
    """Those of the first `count` photos that have any."""
    each = ([q for q in about_people(own) if q.kind == NEGATION] for own in by_photo(rows).values())
    for own in islice(filter(None, each), count):
        yield from (question._replace(kind=f"{NEGATION}, train split") for question in own)


def as_things(rows: list[Row]) -> list[Thing]:
    size = np.tile([rows[0]["width"], rows[0]["height"]], 2)
    return [Thing(row, tuple(row["box"] / size)) for row in rows]


def without(things: list[Thing]) -> Iterator[Question]:
    """Some of a class plainly have a thing, such as a tie, and others plainly lack it."""
    for name, other in permutations(dict.fromkeys(thing.name for thing in things), 2):
        kin, held = ([t for t in things if t.name == each] for each in (name, other))
        having = [t for t in kin if any("with *" in contact(t, each) for each in held)]
        lacking = [t for t in kin if all(overlap(t, each) < 0.15 for each in held)]
        if having and lacking and max(area(t.box) for t in lacking) > 0.008:
            phrase, boxes = (
                f"the {name} without {with_article(other)}",
                [t.row["box"] for t in lacking],
            )
            yield Question("Negation of a class", kin[0].row["image"], phrase, boxes)


def ordinals(things: list[Thing]) -> Iterator[Question]:
    """Of three or more that plainly stand in a row, each but the outer two, from either side."""
    for name in dict.fromkeys(thing.name for thing in things):
        kin = sorted((t for t in things if t.name == name), key=lambda thing: thing.centre(0))
        second = places(kin[1], [kin[0], *kin[2:]]) if kin[2:] else []
        if {"second left", "middle"} & {*second} and min(area(t.box) for t in kin) > 0.002:
            for side, ordered in ("left", kin), ("right", kin[::-1]):
                for word, thing in zip(["second", "third"], ordered[1:-1], strict=False):
                    phrase = f"the {word} {name} from the {side}"
                    yield Question("Ordinal", thing.row["image"], phrase, [thing.row["box"]])


def report(ground: Grounder, questions: list[Question]) -> None:
    photos, hits, scores = defaultdict(list), defaultdict(list), defaultdict(list)
    for question in questions:
        photos[question.photo].append(question)
    for path, own in progress(photos.items(), "Grounding", "photos"):
        found = ground(path, [question.phrase for question in own], 0, split_lists=False)
        for question, row in zip(own, found, strict=True):
            ious = box_iou(np.array(row["box"]), np.array(question.answers))
            hits[question.kind].append(ious.max() > HIT)
            scores[question.kind].append(row["score"])
    for kind in (kind for kind in hits if kind != WRONG):
        print(f"{kind}: Acc@0.5 {100 * np.mean(hits[kind]):.1f}, on {len(hits[kind])} phrases")
    if WRONG in scores:
        right, wrong = np.array(scores[RIGHT]), np.array(scores[WRONG])
        threshold = ground.choose_threshold(None, False) or ground.choose_threshold(None, True)
        print(
            f"{WRONG}: AUROC {auroc(right, wrong):.3f}. At the threshold of {threshold}, "
            f"{np.mean(wrong < threshold):.0%} are left out, and {np.mean(right >= threshold):.0%} "
            "of the right ones kept"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mosaics", help="pictures of four photos, with one box in each")
    parser.add_argument("--flickr", help="Flickr30K Entities")
    parser.add_argument(
        "--negation-photos",
        type=int,
        metavar="N",
        help="ask only negations, in N of Flickr30K's training photos, which base has not seen",
    )
    parser.add_argument("--detection", nargs="+", default=[], metavar="DATA")
    parser.add_argument("--model", help="default: base")
    args = parser.parse_args()

    def rows(data: str, split: str | None = None) -> list[Row]:
        return [r for r in load_test_split(data, split, ReadOptions()).rows.to_list() if r["box"]]

    with tempfile.TemporaryDirectory() as folder:
        questions = [*pair_scenes(rows(args.mosaics), Path(folder))] if args.mosaics else []
        if args.flickr and args.negation_photos:
            questions += more_negations(rows(args.flickr, "train"), args.negation_photos)
        elif args.flickr:
            for own in by_photo(rows(args.flickr)).values():
                questions += about_people(own)
        for data in args.detection:
            for things in map(as_things, by_photo(rows(data)).values()):
                questions += [*ordinals(things), *without(things)]
        report(Grounder.load(args.model, "cpu"), questions)


if __name__ == "__main__":
    sys.exit(run_command(main))
