"""Write a model as a folder for ONNX Runtime, and check its answers against PyTorch's."""

import logging
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from PIL import ImageOps
from torch import Tensor

from modeling_paml.modeling_paml import PamlModel

from ...core.digests import weights_digest
from ...core.downloads import locate
from ...core.errors import PamlError
from ...core.example import example_photo
from ...core.files import atomic_folder
from ...core.models import naming_write_faults
from ...core.outputs import claim
from ...core.provenance import TRAINING_FILE, Training
from ...processing.photos import load_photo
from ...processing.processing_paml import PamlProcessor
from ...processing.tile_merging import Proposals, place
from ..backend import Backend
from ..loading import load_model
from ..torch_backend import TorchBackend
from .backend import OnnxBackend
from .format import TOKENIZER_FILE, Settings, tokenizer_digest
from .graphs import trace_graphs
from .quantization import quantize_as_noted
from .smoothing import smooth

logger = logging.getLogger(__name__)

# int8 is calibrated on the example photo, so the check takes another: Rachel Michetti's espresso,
# which is CC0.
PHOTO = Path(__file__).with_name("held_out.jpg")
PHRASES = [
    *("a cup", "a spoon", "a saucer", "the coffee"),
    *("a wooden table", "the red plate", "a coffee cup", "the spoon on the right"),
]


class Tolerance(NamedTuple):
    """box: how far an edge may move, as a share of the photo. score: how far a score may.
    moved: the share of answers that may move further.
    """

    box: float
    score: float
    moved: float


# Rounding to int8 can tip a close call to another box or score.
TOLERANCES = {"fp32": Tolerance(1e-3, 1e-3, 0), "int8": Tolerance(0.05, 0.15, 0.25)}


def export_onnx(
    name: str | Path | None, folder: Path, precision: str = "fp32", size: int | None = None
) -> None:
    source = locate(name)
    with claim([folder], [source]), atomic_folder(folder) as partial:
        Training.read(source)  # a damaged record is not passed on
        model, processor = load_model(source, str(name or source))
        processor.image_processor = processor.image_processor.at(size)
        settings = settings_for(model, processor, precision)
        expected = sample_answers(TorchBackend(model, processor))
        if precision == "int8" and model.config.has_candidates:
            smooth_on_example(model, processor)
        for file, graph in trace_graphs(model, processor, settings):
            if precision == "int8":
                quantize_as_noted(graph)
            onnx.save(graph, partial / file)
        with naming_write_faults(folder):
            processor.tokenizer.backend_tokenizer.save(str(partial / TOKENIZER_FILE))
        settings.write(partial)
        if (source / TRAINING_FILE).exists():  # it has the data's terms
            shutil.copyfile(source / TRAINING_FILE, partial / TRAINING_FILE)
        check_export(partial, expected, folder)


def smooth_on_example(model: PamlModel, processor: PamlProcessor) -> dict[str, Tensor]:
    return smooth(model.encoder.detector, lambda: model.encode_photos(**processor(example_photo())))


def settings_for(model: PamlModel, processor: PamlProcessor, precision: str) -> Settings:
    fit, config = processor.image_processor, model.config
    return Settings(
        precision=precision,
        image_size=fit.image_size,
        do_pad=fit.do_pad,
        image_mean=fit.image_mean,
        image_std=fit.image_std,
        max_length=processor.max_length,
        pad_token_id=processor.padding_id,
        unwanted_end=processor.unwanted_end,
        threshold=fit.threshold,
        instance_threshold=fit.instance_threshold,
        classes=config.classes,
        image_sizes=(fit.image_sizes or [fit.image_size]) if config.has_candidates else None,
        tiles=fit.tiles,
        skip_margin=fit.skip_margin,
        weights_digest=weights_digest(model),
        tokenizer_digest=tokenizer_digest(processor.tokenizer.backend_tokenizer),
    )


def sample_answers(backend: Backend) -> Proposals:
    """Boxes as shares of the photo, on other shapes of input than those that were traced."""
    whole, fit, boxes, scores = load_photo(PHOTO), backend.resize_and_pad, [], []
    upright = ImageOps.mirror(whole).resize((360, 480))
    for photo, phrases in (whole, PHRASES), (upright, PHRASES), (whole.reduce(2), PHRASES[:1]):
        [found], _ = backend.ground(backend.encode([fit.resize(photo)]), [phrases])
        placed = place(fit, found["pred_boxes"], found["scores"], (0, 0, *photo.size))
        boxes.append(placed.boxes_xyxy / (photo.size * 2))
        scores.append(placed.scores)
    return Proposals(np.concatenate(boxes), np.concatenate(scores))


def check_export(partial: Path, expected: Proposals, folder: Path) -> None:
    """expected: PyTorch's `sample_answers`. folder: where `partial` is to go."""
    found = sample_answers(backend := OnnxBackend(partial))
    allowed = TOLERANCES[backend.precision]
    is_near = np.abs(found.boxes_xyxy - expected.boxes_xyxy).max(-1) <= allowed.box
    has_moved = ~(is_near & (np.abs(found.scores - expected.scores) <= allowed.score))
    report = (
        f"{has_moved.sum()} of {len(has_moved)} test boxes differ from PyTorch's by more than "
        f"{allowed.box:.1%} of the photo, or by {allowed.score:g} in their score"
    )
    if has_moved.mean() > allowed.moved:
        raise PamlError(f"{folder}: not written, since {report}.")
    logger.info("%s", report)
