"""`python -m paml.captioning.add_names MODEL OUTPUT` gives a captioner a lexicon to check it."""

import argparse
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from safetensors.torch import load_file

from modeling_paml.configuration_oscar import OscarConfig
from modeling_paml.detector import Tokens
from modeling_paml.modeling_oscar import OscarModel
from modeling_paml.oscar_instances import Queries, each_photo

from ..core.batching import batched
from ..core.downloads import CAPTIONER, locate
from ..core.errors import PamlError, run_command
from ..core.files import atomic_folder
from ..core.models import HEAD_FILE, save_model
from ..core.outputs import claim
from ..core.progress import progress
from ..core.provenance import Training, TrainingData
from ..data import Corpus, load_corpus
from ..processing.processing_oscar import OscarProcessor
from .calibration import calibrate, doubt_unfitted
from .hallucination import classes_by_photo
from .lexicon import Words, add_lexicon
from .loading import LOADER, load_captioner, set_size
from .regions.detection import PretrainedDetector

FITTED = ("corrections", "biases", "thresholds")
PURPOSE = ", for the lexicon"


def copy_with_names(
    source: str,
    output: Path,
    size: int | None = None,
    boxes: str | None = None,
    terms: str | None = None,
) -> None:
    model, processor = load_captioner(source)
    config, folder, words = model.config, locate(source), Words()
    if model.detector is None:
        raise PamlError(f"{source}: it has no detector, which is what finds the names")
    set_size(model, processor, size)
    corpus = load_corpus(boxes) if boxes else None
    with claim([output], [folder, boxes]), atomic_folder(output) as staged:
        embed = PretrainedDetector(str(config.vision_backbone), config.vision_revision).embed
        queries = add_lexicon(model, processor.tokenizer, words, embed).asked
        if corpus:
            _calibrate(queries, words, corpus, model, processor)
            fitted_on = [_described(corpus, terms)]
        else:
            fitted_on = _calibrate_as_built_in(queries, config)
        save_model(model, processor, staged)
        if training := Training.read(folder):
            own = [each for each in training.data if not each.description.endswith(PURPOSE)]
            replace(training, data=own + fitted_on).write(staged)


def _calibrate(
    queries: Queries, words: Words, corpus: Corpus, model: OscarModel, processor: OscarProcessor
) -> None:
    nouns = {name: words.classes.get(name, name) for name in corpus.classes}
    things = {name: words.numbers[noun] for name, noun in nouns.items() if noun in words.numbers}
    if not things:
        raise PamlError(f"{corpus.name}: --boxes takes detection data with the lexicon's nouns")
    present = classes_by_photo(corpus)

    def photos() -> Iterator[tuple[Tokens, set[int]]]:
        assert model.detector is not None
        for paths in batched(progress(present, "Calibrating", "photos"), 8):
            tokens = model.detector.detect(processor(paths)["pixel_values"])
            for photo, path in zip(each_photo(tokens), paths, strict=True):
                yield photo, {things[name] for name in present[path] & things.keys()}

    calibrate(queries, photos(), set(things.values()))


def _calibrate_as_built_in(queries: Queries, config: OscarConfig) -> list[TrainingData]:
    """Its numbers hold for any captioner with its detector and its list of things.

    Return the data that they were fitted on.
    """
    own, same = LOADER.read_config(CAPTIONER), ("vision_backbone", "vision_revision", "num_queries")
    if any(getattr(own, name) != getattr(config, name) for name in same):
        return []
    weights, training = load_file(CAPTIONER / HEAD_FILE), Training.read(CAPTIONER)
    is_fitted = weights["names.corrections"].any(-1)
    doubt_unfitted(queries)
    for name in FITTED:
        getattr(queries, name)[is_fitted] = weights[f"names.{name}"][is_fitted].float()
    assert training
    return [each for each in training.data if each.description.endswith(PURPOSE)]


def _described(corpus: Corpus, terms: str | None) -> TrainingData:
    description, terms = corpus.describe() + PURPOSE, terms or corpus.terms
    return TrainingData(corpus.key, description, terms, corpus.title, len(corpus.photos))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("source", metavar="model", help="a folder, a Hub id or a built-in name")
    add("output", type=Path, help="a new folder")
    add("--size", type=int, metavar="N", help="the copy's default size, in pixels")
    add("--boxes", metavar="DATA", help="detection data to calibrate on (default: as built in)")
    add("--terms", metavar="TEXT", help="that data's terms of use, for the model's card")
    args = parser.parse_args()
    sys.exit(run_command(lambda: copy_with_names(**vars(args))))
