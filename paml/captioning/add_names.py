"""`python -m paml.captioning.add_names MODEL OUTPUT` gives a captioner a lexicon to check it."""

import argparse
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from modeling_paml.configuration_oscar import OscarConfig
from modeling_paml.detector import Tokens
from modeling_paml.modeling_oscar import OscarModel
from modeling_paml.oscar_instances import Queries, each_photo
from modeling_paml.oscar_lexicon import Lexicon

from ..core.batching import batched
from ..core.downloads import CAPTIONER, locate
from ..core.errors import PamlError, run_command
from ..core.files import atomic_folder
from ..core.models import save_model
from ..core.outputs import claim
from ..core.progress import progress
from ..core.provenance import Training, TrainingData
from ..data import Corpus, list_splits, load_corpus
from ..processing.processing_oscar import OscarProcessor
from .calibration import doubt_unfitted
from .calibration_data import fit_to_boxes, fit_to_captions
from .lexicon import Words, add_lexicon
from .loading import LOADER, load_captioner, set_size
from .regions.detection import PretrainedDetector

SAME = "vision_backbone", "vision_revision", "num_queries", "num_attributes"
PURPOSE = ", for the lexicon"


def copy_with_names(
    source: str,
    output: Path,
    size: int | None = None,
    boxes: str | None = None,
    captions: str | None = None,
    terms: str | None = None,
) -> None:
    model, processor = load_captioner(source)
    config, folder, words = model.config, locate(source), Words()
    if model.detector is None:
        raise PamlError(f"{source}: it has no detector, which is what finds the names")
    set_size(model, processor, size)
    data = boxes or captions
    corpus = _training_split(data, not boxes) if data else None
    with claim([output], [folder, data]), atomic_folder(output) as staged:
        embed = PretrainedDetector(str(config.vision_backbone), config.vision_revision).embed
        queries = add_lexicon(model, processor.tokenizer, words, embed).asked
        fitted_on = _keep_calibration(queries, config, [source, CAPTIONER])
        if corpus:
            fit = fit_to_boxes if boxes else fit_to_captions
            fit(queries, words, corpus, partial(_detect, model, processor))
            record = replace(corpus, terms=terms or corpus.terms).as_training_data()
            fitted_on.append(replace(record, description=record.description + PURPOSE))
        doubt_unfitted(queries)
        save_model(model, processor, staged)
        if training := Training.read(folder):
            own = [each for each in training.data if not each.description.endswith(PURPOSE)]
            replace(training, data=own + fitted_on).write(staged)


def _training_split(data: str, captions: bool) -> Corpus:
    split = "train" if list_splits(data, captions=captions) else None
    return load_corpus(data, split, captions=captions)


def _detect(model: OscarModel, processor: OscarProcessor, paths: list[str]) -> Iterator[Tokens]:
    assert model.detector is not None
    for batch in batched(progress(paths, "Calibrating", "photos"), 8):
        yield from each_photo(model.detector.detect(processor(batch)["pixel_values"]))


def _keep_calibration(
    queries: Queries, config: OscarConfig, models: Iterable[str | Path]
) -> list[TrainingData]:
    """Take that of the first with the same detector and lists. Return what it was fitted on."""
    for folder in map(locate, models):
        own = LOADER.read_config(folder)
        if all(getattr(own, name) == getattr(config, name) for name in SAME):
            fitted, training = load_captioner(folder)[0].names, Training.read(folder)
            assert isinstance(fitted, Lexicon)
            is_fitted = fitted.asked.corrections.any(-1)
            for name in ("corrections", "biases", "thresholds"):
                getattr(queries, name)[is_fitted] = fitted.get_buffer(name)[is_fitted]
            queries.attribute_queries.copy_(fitted.asked.attribute_queries)
            data = training.data if training else []
            return [each for each in data if each.description.endswith(PURPOSE)]
    return []


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("source", metavar="model", help="a folder, a Hub id or a built-in name")
    add("output", type=Path, help="a new folder")
    add("--size", type=int, metavar="N", help="the copy's default size, in pixels")
    data = parser.add_mutually_exclusive_group().add_argument
    data("--boxes", metavar="DATA", help="calibrate the classes of this detection data")
    data("--captions", metavar="DATA", help="calibrate places, clothes and poses on these")
    add("--terms", metavar="TEXT", help="that data's terms of use, for the model's card")
    args = parser.parse_args()
    sys.exit(run_command(lambda: copy_with_names(**vars(args))))
