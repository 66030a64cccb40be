"""A grounding model's part of its card."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from ..core.cards import Card, Settings, literal, paragraphs, python_literal, table
from ..core.downloads import BASE
from ..core.provenance import CUSTOM, Training
from ..core.results import Result
from ..processing.phrases import Grounded
from .grounder import Grounder
from .results import RESULT_TYPES, AccuracyResult, DetectionResult, SetResult

logger = logging.getLogger(__name__)

EVERYDAY_PHRASES = ["the dog on the left", "a red ball"]
NEUTRAL_PHRASES = ["the object on the left", "the largest object"]  # for photos of any subject
GROUNDS = (
    "A visual grounding model: a photo and a phrase go in, and the box of what the phrase refers "
    "to comes out."
)
DETECTS = (
    "This model detects {count} in a photo: {names}.\n\n"
    "It gives a bounding box for each instance. As a visual grounding model, it also takes other "
    "phrases, and spatial words."
)
OTHER_CALLS = """
print(ground("photo.jpg", phrases={one_class}, all_instances=True))  # only this class
print(ground("photo.jpg", phrases={one_object}))  # one box"""
TILES = (
    " It was trained with tiles, and its threshold was chosen with them. Pass `tiles=True` here "
    "or to `Grounder.load`, and `--tiles` to the `paml` commands, or small things can be missed."
)
BEST_GUESS = "A phrase gets one box even where its object is absent."
BEST_BOX = "A phrase gets its best box, or none if that scores under {:g}. `threshold=0` keeps it."
ONE_BOX = " It never gets more, even if the photo shows several such things."
INSTANCES = (
    " With `all_instances`, it gets {} at most in the photo or in each of its tiles, and at the "
    "default threshold phrases that exclude each other do not share an object."
)


def _fields(config: Settings, processor: Settings, training: Training | None) -> dict[str, str]:
    fields = _subject(config.get("classes"), training) | _abilities(config, processor)
    must_be_told = _has_tiles(training) and not processor["image_processor"].get("tiles")
    return fields | {"tiles": TILES if must_be_told else ""}


def _subject(classes: list[str] | None, training: Training | None) -> dict[str, str]:
    if not classes:
        phrases = python_literal(NEUTRAL_PHRASES if _has_own_data(training) else EVERYDAY_PHRASES)
        return {"purpose": GROUNDS, "phrases": f", phrases={phrases}", "other_calls": ""}
    count = f"these {len(classes):,} classes" if classes[1:] else "this class"
    names = ", ".join(f"**{literal(name)}**" for name in classes)
    calls = OTHER_CALLS.format(
        one_class=python_literal(classes[:1]), one_object=python_literal([f"the left {classes[0]}"])
    )
    return {
        "purpose": DETECTS.format(count=count, names=names),
        "phrases": "",
        "other_calls": calls,
    }


def _has_own_data(training: Training | None) -> bool:
    if training is None or training == Training.read(BASE):
        return False
    return any(each.key == CUSTOM for each in training.data)


def _has_tiles(training: Training | None) -> bool:
    return bool(training and training.recipe.get("tiles"))


def _answer(folder: Path, photo: Image.Image, phrases: list[str] | None) -> tuple[Grounded, None]:
    ground = Grounder.load(folder, "cpu", tiles=_has_tiles(Training.read(folder)) or None)
    if not (phrases or ground.classes):
        logger.warning("the model has no classes. --sample-phrase says what the sample shows.")
        phrases = NEUTRAL_PHRASES
    if not (found := ground(photo, phrases)):
        logger.warning("the model finds nothing in the sample photo")
    return found, None


def _abilities(config: Settings, processor: Settings) -> dict[str, str]:
    settings = processor["image_processor"]
    best = BEST_BOX.format(own) if (own := settings.get("threshold")) else BEST_GUESS
    if (threshold := settings.get("instance_threshold")) is None:
        return {"options": "", "instances": best + ONE_BOX}
    sizes, most = settings["image_sizes"], config["num_candidates"]
    options = (
        f" With phrases, add `all_instances=True` for every instance. Instances that score under "
        f"{threshold:g} are left out, and `threshold=` changes that. Add `size=` for an input of "
        f"{min(sizes)} to {max(sizes)} pixels."
    )
    return {"options": options, "instances": best + INSTANCES.format(most)}


def _results(results: Sequence[Result]) -> str:
    tables: dict[type, Callable[[Any], str]] = {
        AccuracyResult: _accuracies,
        SetResult: _sets,
        DetectionResult: _precisions,
    }
    groups = {kind: [each for each in results if isinstance(each, kind)] for kind in tables}
    return paragraphs(*(tables[kind](own) for kind, own in groups.items() if own))


def _precisions(results: Sequence[DetectionResult]) -> str:
    note = "`paml evaluate --all` measured COCO's average precision, in percent, on these weights."
    if any(result.f1 is not None for result in results):
        note += " F1, precision and recall are at the default threshold and an IoU of 0.5."
    return paragraphs(_metric_table(results), note)


def _sets(results: Sequence[SetResult]) -> str:
    note = (
        "`paml evaluate --all` measured these as gRefCOCO does, at the default threshold: the "
        "percentage of phrases with just the right boxes, of those with no target that get no box "
        "(N-acc), and of the others that get any (T-acc)."
    )
    return paragraphs(_metric_table(results), note)


def _metric_table(results: Sequence[Result]) -> str:
    measured = [{name: value for _, name, value in result.metrics()} for result in results]
    names = [name for name in results[0].METRICS.values() if any(name in own for own in measured)]
    rows = [
        [result.description, *(own.get(name, "-") for name in names)]
        for result, own in zip(results, measured, strict=True)
    ]
    return table(["Data", *names], rows)


def _accuracies(results: Sequence[AccuracyResult]) -> str:
    header = ["Data", "Phrases", "Photos", "Acc@0.5", "95% interval", "Acc@0.75", "Mean IoU"]
    rows = [
        [
            result.description,
            f"{result.count:,}",
            f"{result.photos:,}",
            result.accuracy,
            " to ".join(map(str, result.interval or ())) or "none",
            result.accuracy_75,
            result.mean_iou,
        ]
        for result in results
    ]
    note = (
        "`paml evaluate` measured these on these very weights. Acc@0.5 is the percentage of "
        "phrases whose box has an IoU above 0.5 with the true box."
    )
    return paragraphs(table(header, rows), note)


CARD = Card(
    noun="grounding model",
    template=Path(__file__).with_suffix(".md"),
    task="zero-shot-object-detection",  # the Hub has no tag for grounding
    task_name="Visual grounding",
    tags=["visual-grounding", "referring-expression-comprehension", "paml"],
    result_types=RESULT_TYPES,
    results=_results,
    fields=_fields,
    answer=_answer,
)
