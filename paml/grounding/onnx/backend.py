"""Grounding with ONNX Runtime. Neither torch nor transformers is imported."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import numpy as np
from tokenizers import Tokenizer

from ...core.batching import batched
from ...core.digests import file_digest, value_digest
from ...core.errors import PamlError
from ...processing.phrases import pad, tokenize
from ...processing.resize_and_pad import ResizeAndPad
from ...processing.suppression import Prediction
from ..backend import Arrays
from ..phrase_cache import PhraseCache, Tokens
from .format import (
    ESTIMATE_GRAPH,
    PHOTO_GRAPH,
    PHRASE_GRAPH,
    TAKES_PADDING,
    TEXT_GRAPH,
    TOKENIZER_FILE,
    Settings,
    tokenizer_digest,
)
from .sessions import count_workers, start_narrow_session, start_session

CHUNK = 16  # phrases at once; each has its own copy of the photo's cells
TEXT_CHUNK = 32  # in one tree of the text tower

Part = TypeVar("Part")
Features = dict[str, np.ndarray]  # one photo's


class OnnxBackend:
    def __init__(self, folder: Path, device: str | None = None, precision: str = "auto") -> None:
        if device not in (None, "cpu"):
            raise PamlError(f"{folder}: an ONNX export runs on the CPU here, not on {device}")
        if precision not in ("fp32", "auto"):
            raise PamlError(f"{folder}: an ONNX export has its own precision, not {precision}")
        self.folder, self.device = folder, "cpu"
        self.settings = settings = Settings.read(folder)
        self.precision, self.classes = settings.precision, settings.classes or []
        self.resize_and_pad = ResizeAndPad(
            settings.image_size, settings.do_pad, settings.image_mean, settings.image_std
        )
        self.resize_and_pad.threshold = settings.threshold
        self.resize_and_pad.instance_threshold = settings.instance_threshold
        self.resize_and_pad.tiles = settings.tiles
        self.resize_and_pad.skip_margin = settings.skip_margin
        self.resize_and_pad.image_sizes = settings.image_sizes
        self.tokenizer = _open(folder / TOKENIZER_FILE, Tokenizer.from_file)
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        self.tokenizer.encode_special_tokens = True  # a typed "[SEP]" is only text
        is_narrow = (folder / TEXT_GRAPH).exists()  # the phrase graph, without its text towers
        self.workers = count_workers() if is_narrow else 1
        start_phrases = start_narrow_session if is_narrow else start_session
        self.photo_graph = _open(folder / PHOTO_GRAPH, start_session)
        self.phrase_graph = _open(folder / PHRASE_GRAPH, start_phrases)
        self.graphs = {PHOTO_GRAPH: self.photo_graph, PHRASE_GRAPH: self.phrase_graph}
        if self.phrase_graph.get_inputs()[0].name == "phrase_features":
            self.graphs[TEXT_GRAPH] = _open(folder / TEXT_GRAPH, start_session)
        if settings.skip_margin or (folder / ESTIMATE_GRAPH).exists():
            self.graphs[ESTIMATE_GRAPH] = _open(folder / ESTIMATE_GRAPH, start_phrases)
        self.phrases: PhraseCache[np.ndarray] = PhraseCache()
        self._check_parts_match()

    @property
    def model(self) -> NoReturn:
        raise PamlError(
            f"{self.folder}: an ONNX export gives only boxes. Name the model that it was made from."
        )

    @property
    def processor(self) -> Any:
        return self.model

    def encode(self, photos: list[Any]) -> list[Features]:
        """One at a time: on a CPU it is no slower, and int8's rounding depends on the batch."""
        names = [output.name for output in self.photo_graph.get_outputs()]
        encoded = []
        for photo in photos:
            inputs = self.resize_and_pad.fit([photo])
            del inputs["photo_sizes"]
            encoded.append(dict(zip(names, self.photo_graph.run(names, inputs), strict=True)))
        return encoded

    def to_arrays(self, features: list[Features]) -> Arrays:
        return {name: np.concatenate([own[name] for own in features]) for name in features[0]}

    def from_arrays(self, arrays: Arrays) -> list[Features]:
        places = range(len(arrays["image"]))
        return [{name: array[n : n + 1] for name, array in arrays.items()} for n in places]

    def identify_arrays(self) -> str:
        return file_digest(self.folder / PHOTO_GRAPH)

    def ground(
        self, features: list[Features], phrases: list[list[str]], **_: bool
    ) -> tuple[list[Prediction], None]:
        return self._run(self.phrase_graph, features, phrases), None

    def estimate(self, features: list[Features], phrases: list[list[str]]) -> list[Prediction]:
        if ESTIMATE_GRAPH not in self.graphs:
            raise PamlError(f"{self.folder}: it has no {ESTIMATE_GRAPH}. Export the model again.")
        return self._run(self.graphs[ESTIMATE_GRAPH], features, phrases)

    def _run(
        self, graph: Any, features: list[Features], phrases: list[list[str]]
    ) -> list[Prediction]:
        names, found = [output.name for output in graph.get_outputs()], []
        rows = iter(self.tokenize([phrase for group in phrases for phrase in group]))
        with ThreadPoolExecutor(self.workers) as pool:
            for photo, group in zip(features, phrases, strict=True):
                chunks = (text | photo for text in self._chunks([next(rows) for _ in group]))
                columns = zip(*pool.map(partial(graph.run, names), chunks), strict=True)
                found.append(dict(zip(names, map(np.concatenate, columns), strict=True)))
        return found

    def _chunks(self, rows: list[list[int]]) -> Iterator[Features]:
        """The phrase graph's text inputs."""
        padded = partial(pad, padding=self.settings.pad_token_id)
        if TEXT_GRAPH not in self.graphs:
            yield from map(padded, batched(rows, CHUNK))
            return
        share = len(rows) / self.workers
        size = math.ceil(share / math.ceil(share / CHUNK))  # so that the workers end together
        texts = map(padded, batched(rows, size))
        embedded = batched(self.phrases.recall(rows, self._embed), size)
        for text, chunk in zip(texts, embedded, strict=True):
            mask = text["attention_mask"]
            features = np.zeros((*mask.shape, chunk[0].shape[-1]), np.float32)
            features[mask > 0] = np.concatenate(chunk)
            yield {"phrase_features": features, "attention_mask": mask}

    def _embed(self, phrases: list[Tokens]) -> Iterator[np.ndarray]:
        graph = self.graphs[TEXT_GRAPH]
        takes_padding = TAKES_PADDING in graph.get_modelmeta().custom_metadata_map
        for _, alike in groupby(phrases, lambda tokens: takes_padding or len(tokens)):
            for chunk in batched(map(list, alike), TEXT_CHUNK):
                padded = pad(chunk, self.settings.pad_token_id)["input_ids"]
                [features] = graph.run(None, {"input_ids": padded})
                for own, tokens in zip(features, chunk, strict=True):
                    yield own[: len(tokens)].copy()

    def resize(self, size: int | None) -> None:
        if size not in (None, own := self.settings.image_size) and not self.settings.image_sizes:
            raise PamlError(
                f"it was exported for {own} pixels. Export it again with --size {size}."
            )
        self.resize_and_pad = self.resize_and_pad.at(size)

    def tokenize(self, phrases: Sequence[str]) -> list[list[int]]:
        def encode(texts: list[str]) -> list[list[int]]:
            return [self.tokenizer.encode(text).ids for text in texts]

        settings = self.settings
        return tokenize(phrases, encode, settings.max_length, settings.unwanted_end, self.classes)

    def identify(self) -> tuple[str, Any]:
        graphs = [file_digest(self.folder / name) for name in self.graphs]
        size = self.resize_and_pad.image_size
        return value_digest(graphs), self.settings.fingerprint() | {"image_size": size}

    def _check_parts_match(self) -> None:
        """Two models' files would fit together, and give wrong boxes without a word."""
        notes = (graph.get_modelmeta().custom_metadata_map for graph in self.graphs.values())
        weights, *others = {note.get("weights") for note in notes}
        sides = {each.name: each.shape[-1] for each in self.photo_graph.get_inputs()}
        wanted = {name: side if isinstance(side, int) else None for name, side in sides.items()}
        size = None if self.settings.image_sizes else self.settings.image_size
        given = dict.fromkeys(["pixel_values", "pixel_mask"][: 1 + self.settings.do_pad], size)
        stored = self.settings.weights_digest, self.settings.tokenizer_digest
        is_own = stored in [(None, None), (weights, tokenizer_digest(self.tokenizer))]
        if others or wanted != given or not is_own:
            raise PamlError(f"{self.folder}: its files are not of one export. Export it again.")


def _open(path: Path, read: Callable[[str], Part]) -> Part:
    if not path.is_file():
        raise PamlError(f"{path}: missing. Export the model again.")
    try:
        return read(str(path))
    except Exception as error:  # neither library has a class for its errors
        cause = str(error).partition("\n")[0]
        raise PamlError(f"{path}: damaged ({cause}). Export the model again.") from None
