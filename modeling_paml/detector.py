"""What a detector gives: for each token of a photo, a feature, a box and a logit for any query.

To add one, subclass `Detector`, and import its file in `__init__.py`, `candidate_model.py` and
`modeling_oscar.py`. Its tokenizer must be like CLIP's: a start token, words that end in `</w>`,
and an end token with the highest id.
"""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import AutoModelForZeroShotObjectDetection, PreTrainedConfig, PreTrainedModel

from .fast_linear import with_onednn

DETECTORS: dict[str, type["Detector"]] = {}  # by the `model_type` of their networks


class Tokens(NamedTuple):
    """Each is (photos, tokens, ...). Boxes are fractions of the input."""

    features: Tensor
    keys: Tensor
    shifts: Tensor
    boxes_cxcywh: Tensor

    def logits(self, queries: Tensor) -> Tensor:
        """How well each token fits each of `queries`, (photos, tokens, queries)."""
        return (self.keys @ queries.T.to(self.keys.dtype)).float() + self.shifts


class Sizes(NamedTuple):
    feature_size: int
    query_size: int
    vocab_size: int
    image_size: int  # that it was trained at
    patch_size: int

    @property
    def image_sizes(self) -> list[int]:
        """Whole numbers of patches, up to its own size. Under half of that, boxes fail."""
        return list(range(self.image_size, self.image_size // 2 - 1, -self.patch_size))[::-1]


class Spans(NamedTuple):
    """Texts made of some of each phrase's words. No word is in two of them."""

    input_ids: Tensor
    is_kept: Tensor  # (phrases, texts, tokens)
    prompt: Tensor | None = None  # the tokens that go before each text

    @classmethod
    def whole(cls, input_ids: Tensor, prompt: Tensor | None = None) -> "Spans":
        return cls(input_ids, is_word(input_ids)[:, None], prompt)

    @classmethod
    def each_word(cls, input_ids: Tensor, is_wanted: Tensor | bool = True) -> "Spans":
        places = torch.arange(input_ids.shape[1], device=input_ids.device)
        is_own = places[1:-1, None] == places
        return cls(input_ids, is_own & (is_word(input_ids) & is_wanted)[:, None])

    def after_start(self) -> tuple[Tensor, Tensor]:
        """The tokens that may lie between a start and an end token, and which each text has."""
        words, is_kept = self.input_ids[:, 1:-1], self.is_kept[..., 1:-1]
        if self.prompt is None:
            return words, is_kept
        prompt = self.prompt.to(words.dtype).expand(words.shape[0], -1)
        always = torch.ones_like(is_kept[..., :1]).expand(-1, -1, prompt.shape[1])
        return torch.cat([prompt, words], 1), torch.cat([always, is_kept], -1)

    def texts(self) -> Tensor:
        """Rows of ids that are padded with end tokens, (phrases, texts, tokens)."""
        words, is_kept = self.after_start()
        rows = F.pad(torch.zeros_like(is_kept).long(), (0, 2)) + self.input_ids.max()
        places = is_kept.long().cumsum(-1) * is_kept  # the others land where the start token goes
        rows = rows.scatter(-1, places, words[:, None].expand_as(places))
        return torch.cat([self.input_ids[:, None, :1].expand_as(rows[..., :1]), rows[..., 1:]], -1)


def is_word(input_ids: Tensor) -> Tensor:
    """Whether each token lies between the start and the end token."""
    is_over = (input_ids == input_ids.max()).long().cumsum(-1) > 0
    return ~is_over & (torch.arange(input_ids.shape[1], device=input_ids.device) > 0)


class Detector(ABC):
    """Reads a frozen zero-shot detector of transformers, whose image tower never sees text.

    The network holds the weights, so they keep their own names in a model that contains it.
    """

    def __init_subclass__(cls, model_types: tuple[str, ...]) -> None:
        DETECTORS.update(dict.fromkeys(model_types, cls))

    def __init__(self, network: PreTrainedModel) -> None:
        self.network = network

    @staticmethod
    @abstractmethod
    def sizes(config: PreTrainedConfig) -> Sizes: ...

    @abstractmethod
    def detect(self, pixel_values: Tensor) -> Tokens: ...

    @abstractmethod
    def embed_queries(self, input_ids: Tensor) -> Tensor:
        """A unit vector for each row, whatever follows its end token."""

    def embed_phrases(self, *spans: Spans) -> tuple[Tensor, ...]:
        """The queries of each one's texts, (phrases, texts, width)."""
        texts = [each.texts() for each in spans]
        return tuple(self.embed_queries(t.flatten(0, 1)).unflatten(0, t.shape[:2]) for t in texts)

    def drop_text_tower(self) -> None:  # noqa: B027
        """Delete what `detect` does not need, so that a captioner need not store it."""

    def vision_layers(self) -> list[dict[nn.Module, list[nn.Module]]]:
        """For int8: in each transformer layer, the linear layers that read each layer norm."""
        return []


def as_detector(network: PreTrainedModel) -> Detector:
    return DETECTORS[network.config.model_type](network)


def detector_sizes(config: PreTrainedConfig) -> Sizes:
    if config.model_type not in DETECTORS:
        raise ValueError(f"the detector is one of {', '.join(DETECTORS)}, not {config.model_type}")
    return DETECTORS[config.model_type].sizes(config)


def new_detector_network(config: PreTrainedConfig) -> Any:
    return with_onednn(AutoModelForZeroShotObjectDetection.from_config(config))
