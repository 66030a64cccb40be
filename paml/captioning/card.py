"""A captioner's part of its card."""

from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from ..core.cards import Card, Settings, literal, paragraphs, table
from ..core.errors import PamlError
from ..core.provenance import Training
from ..processing.phrases import Grounded
from .results import RESULT_TYPES, CaptionResult

ENCODINGS = {"none": "no position encoding", "sine": "DETR's sine encoding", "irpe": "iRPE on {}"}


def _architecture(config: Settings, processor: Settings, _: Training | None) -> dict[str, str]:
    encoding = ENCODINGS[config["position_encoding"]].format(literal(config["irpe_on"].upper()))
    if config["detector_config"]:
        source = f"Its own detector finds up to {config['max_regions']} regions a photo."
        return {"encoding": encoding, "source": source, "regions": ""}
    source = (
        "It has no detector: `regions` is a dict of the photo's `features` "
        f"({config['region_size']} a region), pixel `boxes`, and optionally `tags` and `masks`, "
        "from the detector that it was trained with."
    )
    return {"encoding": encoding, "source": source, "regions": ", regions=[regions]"}


def _answer(folder: Path, photo: Image.Image, phrases: list[str] | None) -> tuple[Grounded, str]:
    if phrases:
        raise PamlError("a captioner's sample shows its caption. Leave out --sample-phrase.")
    from .captioner import Captioner  # late, since a push reads cards before it imports torch

    return [], Captioner.load(folder, "cpu")(photo)


def _results(results: Sequence[CaptionResult]) -> str:
    measured = {key for result in results for key, *_ in result.metrics()}
    metrics = {key: name for key, name in CaptionResult.METRICS.items() if key in measured}
    header = ["Data", "Photos", "Beams", *metrics.values(), "CIDEr's 95% interval"]
    rows = [
        [
            *(result.description, f"{result.count:,}", result.beams),
            *("-" if (value := getattr(result, key)) is None else value for key in metrics),
            " to ".join(map(str, result.intervals.get("cider") or ["none"])),
        ]
        for result in results
    ]
    note = "`paml evaluate` measured these on these very weights. CIDEr is times 100."
    if "chair_s" in measured:
        note += " CHAIR is the percentage of captions (s), or of names (i), with an absent class."
    return paragraphs(table(header, rows), note)


CARD = Card(
    noun="captioner",
    template=Path(__file__).with_suffix(".md"),
    task="image-to-text",
    task_name="Image captioning",
    tags=["image-captioning", "oscar"],
    result_types=RESULT_TYPES,
    results=_results,
    fields=_architecture,
    answer=_answer,
    backbones=lambda config: ("vision", "text") if config["detector_config"] else ("text",),
)
