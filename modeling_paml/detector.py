"""What a detector gives: for each token of a photo, a feature, a box and a logit for any query.

To add one, subclass `Detector`, and import its file in `__init__.py`, `candidate_model.py` and
`modeling_oscar.py`. Its tokenizer must be like CLIP's: a start token, words that end in `</w>`,
and an end token with the highest id.
"""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import AutoModelForZeroShotObjectDetection, PreTrainedConfig, PreTrainedModel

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

    def embed_phrases(self, input_ids: Tensor, prompted_ids: Tensor) -> tuple[Tensor, ...]:
        """The queries of each phrase, of it in a prompt, and of each of its tokens alone.

        They are (phrases, 1, width) twice, and then (phrases, tokens - 2, width).
        """
        words = input_ids[:, 1:-1]
        alone = input_ids[:, :1].expand_as(words), words, input_ids.max().expand_as(words)
        each = self.embed_queries(torch.stack(alone, -1).flatten(0, 1)).unflatten(0, words.shape)
        whole, prompted = (self.embed_queries(ids)[:, None] for ids in (input_ids, prompted_ids))
        return whole, prompted, each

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
    return AutoModelForZeroShotObjectDetection.from_config(config)
