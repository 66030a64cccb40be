"""Write a model as a folder for ONNX Runtime, and check its boxes against PyTorch's."""

import logging
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ...core.downloads import locate
from ...core.errors import PamlError
from ...core.example import PHRASES, example_photo
from ...core.files import atomic_folder
from ...core.models import naming_write_faults
from ...core.outputs import claim
from ...core.provenance import TRAINING_FILE, Training
from ...processing.photos import load_photo
from ...processing.processing_paml import PamlProcessor
from ..backend import ANSWERS, Backend
from ..loading import load_model
from ..tiles import place
from ..torch_backend import TorchBackend
from .backend import OnnxBackend
from .format import TOKENIZER_FILE, Settings
from .graphs import write_graphs

logger = logging.getLogger(__name__)

# Of the photo's size. Rounding to int8 can tip a close call, so there the median box counts.
WORST_FP32, MEDIAN_INT8 = 1e-3, 0.05


def export_onnx(
    name: str | Path | None, folder: Path, precision: str = "fp32", size: int | None = None
) -> None:
    source, photo = locate(name), load_photo(example_photo())
    with claim([folder], [source]), atomic_folder(folder) as partial:
        Training.read(source)  # a damaged record is not passed on
        model, processor = load_model(source, str(name or source))
        processor.image_processor = processor.image_processor.at(size)
        write_graphs(model, processor, partial, int8=precision == "int8")
        with naming_write_faults(folder):
            processor.tokenizer.backend_tokenizer.save(str(partial / TOKENIZER_FILE))
        _settings(processor, precision, model.config).write(partial)
        if (source / TRAINING_FILE).exists():  # it has the data's terms
            shutil.copyfile(source / TRAINING_FILE, partial / TRAINING_FILE)

        gaps = _gaps(TorchBackend(model, processor), OnnxBackend(partial), photo)
        median, worst = np.median(gaps), gaps.max()
        report = f"by {median:.1e} of the photo at the median, and {worst:.1e} at most"
        if not (median <= MEDIAN_INT8 if precision == "int8" else worst <= WORST_FP32):
            raise PamlError(f"{folder}: not written. Its boxes differ from PyTorch's {report}.")
        logger.info("%d test boxes differ from PyTorch's %s", len(gaps), report)


def _settings(processor: PamlProcessor, precision: str, config: Any) -> Settings:
    fit = processor.image_processor
    return Settings(
        precision=precision,
        image_size=fit.image_size,
        do_pad=fit.do_pad,
        image_mean=fit.image_mean,
        image_std=fit.image_std,
        max_length=processor.max_length,
        pad_token_id=processor.padding_id,
        unwanted_end=processor.unwanted_end,
        instance_threshold=fit.instance_threshold,
        classes=config.classes,
        image_sizes=(fit.image_sizes or [fit.image_size]) if config.has_candidates else None,
    )


def _gaps(first: Backend, second: Backend, original: Image.Image) -> np.ndarray:
    """Each box's largest difference, on other shapes of input than those that were traced."""
    gaps = []
    for size, phrases in (((512, 400), PHRASES), ((360, 480), PHRASES), ((300, 300), PHRASES[:1])):
        photo = original.resize(size)
        a, b = (_boxes(backend, photo, phrases) for backend in (first, second))
        gaps += (np.abs(a - b) / (size * 2)).max(-1).tolist()
    return np.array(gaps)


def _boxes(backend: Backend, photo: Image.Image, phrases: list[str]) -> np.ndarray:
    fit = backend.resize_and_pad
    [found], _ = backend.ground(backend.encode([fit.resize(photo)]), [phrases], ANSWERS)
    return place(fit, *found, (0, 0, *photo.size))[0]
