"""Photos and phrases to the model's inputs, and its outputs to boxes in pixels."""

from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import BatchFeature, PreTrainedTokenizerBase, ProcessorMixin

from .errors import PamlError
from .image_processing_paml import PamlImageProcessor
from .photos import as_photo_list
from .phrase_lists import split_lists, with_separators
from .phrases import MAX_LENGTH, Phrases, close_up, is_nested, pad, per_photo, tokenize

# isort: split
# Imported so that `save_pretrained` ships their files with this one.
from .box_overlap import box_iou  # noqa: F401
from .photo_download import download  # noqa: F401
from .photo_sources import resolve  # noqa: F401
from .pipeline_base import ProcessorPipeline  # noqa: F401
from .pipeline_detection import DetectionPipeline  # noqa: F401
from .pipeline_inputs import is_many  # noqa: F401
from .pipeline_paml import VisualGroundingPipeline  # noqa: F401
from .resize_and_pad import ResizeAndPad  # noqa: F401
from .suppression import find_instances  # noqa: F401
from .tile_merging import stitch  # noqa: F401
from .tiled_inference import answer  # noqa: F401
from .tiles import crop  # noqa: F401

DINO_ARGUMENTS = ("input_ids", "threshold", "text_threshold", "target_sizes", "text_labels")


def _takes_input_ids_second(post_process: Callable[..., Any]) -> Callable[..., Any]:
    """Rows of ids after `outputs` select Grounding DINO's order. A number is `threshold`."""

    @wraps(post_process)
    def wrapper(processor: Any, outputs: Any, *args: Any, **kwargs: Any) -> Any:
        if not (args and (isinstance(args[0], list) or getattr(args[0], "ndim", 0) == 2)):
            return post_process(processor, outputs, *args, **kwargs)
        if len(args) > len(DINO_ARGUMENTS):
            raise TypeError(f"the arguments after outputs are {', '.join(DINO_ARGUMENTS)}")
        named = dict(zip(DINO_ARGUMENTS, args, strict=False))
        return post_process(processor, outputs, **named, **kwargs)

    return wrapper


class PamlProcessor(ProcessorMixin):
    """`max_length` counts the special tokens. ALBEF was trained without `add_separator`.

    classes: the model's, set by whoever holds both. Only those that look like lists are stored.
    """

    def __init__(
        self,
        image_processor: PamlImageProcessor,
        tokenizer: PreTrainedTokenizerBase,
        max_length: int = MAX_LENGTH,
        add_separator: bool = True,
        classes: Sequence[str] = (),
    ) -> None:
        super().__init__(image_processor, tokenizer)
        self.max_length = max_length
        self.add_separator = add_separator
        self.classes = classes

    def to_dict(self) -> dict[str, Any]:
        settings = super().to_dict()
        names = with_separators(settings.pop("classes"))
        return settings | {"classes": names} if names else settings

    @property
    def padding_id(self) -> int:
        return self.tokenizer.pad_token_id or 0

    @property
    def unwanted_end(self) -> int | None:
        return None if self.add_separator else self.tokenizer.sep_token_id

    def __call__(
        self,
        images: Any = None,
        text: Phrases | None = None,
        boxes: Sequence[Any] | None = None,
        return_tensors: str | None = "pt",
        padding: Any = True,
        size: int | None = None,
    ) -> BatchFeature:
        """Prepare a batch in which each photo appears once, however many phrases it has.

        images: a photo or a list of them, each a path, a URL, base64, bytes, a file object, a PIL
            image, an array or a tensor.
        text: a list of phrases for each photo. A flat list is one photo's phrases, or else one
            phrase for each photo. Without `boxes`, a typed list such as "a cat. a dog." becomes
            its items. `encode_phrases` takes phrases as they are.
        boxes: for training, each photo's pixel xyxy boxes, one a phrase, with None for an
            absent object and a list of boxes for several instances. They become `labels`.
        padding: taken for the sake of other processors' habits; phrases are always padded.
        size: the pixels along the model's input, for a model that takes several sizes.

        Photos alone are for `encode_photos`, and text alone goes with its result.
        """
        if images is not None and text is not None:
            photos = as_photo_list(images)
            phrases = per_photo(text, len(photos))
            phrases = self._split_lists(phrases) if boxes is None else phrases
            inputs = {**self.encode_phrases(phrases), **self.image_processor(photos, size=size)}
            if boxes is not None:
                inputs["labels"] = self.encode_boxes(boxes, phrases, inputs["photo_sizes"].tolist())
        elif boxes is not None or (images is None and text is None):
            raise PamlError("pass images, text or both. Boxes need both.")
        elif text is None:
            inputs = {**self.image_processor(images, size=size)}
        else:
            phrases = per_photo(text, len(text) if is_nested(text) else 1)
            inputs = self.encode_phrases(self._split_lists(phrases))
            if not is_nested(text):  # the model pairs a flat list with however many photos it has
                del inputs["photo_index"]
        if return_tensors == "np":
            inputs = {name: tensor.numpy() for name, tensor in inputs.items()}
        return BatchFeature(inputs)

    def collate(self, rows: Sequence[Mapping[str, Any]]) -> BatchFeature:
        """Batch rows of `image`, `phrase` and `box` or `boxes`: a `data_collator` for `Trainer`.

        Rows are annotations, which never cause a download, so text in `image` is only a path.
        """
        images, text = [_on_disk(row["image"]) for row in rows], [row["phrase"] for row in rows]
        boxes = [[row["box" if "box" in row else "boxes"]] for row in rows]
        batch = self(images, text, boxes)
        del batch["photo_index"]  # it would point past each GPU's share under `DataParallel`
        return batch

    def encode_phrases(self, phrases: Sequence[Sequence[str]]) -> dict[str, Tensor]:
        """Return `input_ids` and `attention_mask`, padded to the longest, and `photo_index`."""
        rows = self.tokenize([phrase for group in phrases for phrase in group])
        padded = pad(rows, self.padding_id)
        return {
            **{name: torch.from_numpy(array) for name, array in padded.items()},
            "photo_index": torch.tensor([i for i, group in enumerate(phrases) for _ in group]),
        }

    def encode_boxes(
        self, boxes: Sequence[Any], phrases: Sequence[Sequence[str]], sizes: Sequence[Any]
    ) -> Tensor:
        labels = list(map(self.image_processor.to_labels, boxes, sizes))
        if len(boxes) != len(phrases) or list(map(len, labels)) != list(map(len, phrases)):
            raise PamlError("boxes needs a list for each photo, with one box for each phrase")
        targets = [own for photo in labels for own in photo]
        most = max(1, *map(len, targets))
        padded = torch.stack([F.pad(own, (0, 0, 0, most - len(own))) for own in targets])
        if self.image_processor.instance_threshold is not None:
            return padded
        if most > 1:
            raise PamlError(
                "this model learns one box a phrase, and a phrase has several. Use base."
            )
        return padded[:, 0]

    def tokenize(self, phrases: Sequence[str]) -> list[list[int]]:
        def encode(texts: list[str]) -> list[list[int]]:  # a typed "[SEP]" is only text
            return self.tokenizer(texts, verbose=False, split_special_tokens=True)["input_ids"]

        return tokenize(phrases, encode, self.max_length, self.unwanted_end, self.classes)

    @_takes_input_ids_second
    def post_process_grounded_object_detection(
        self,
        outputs: Any,
        threshold: float | None = None,
        target_sizes: Any = None,
        text_labels: Phrases | None = None,
        all_instances: bool | None = None,
        *,
        input_ids: Any = None,
        box_threshold: float | None = None,
        text_threshold: float | None = None,
    ) -> list[dict[str, Any]]:
        """Return one dict a photo, in phrase order, without the scores under `threshold`.

        A phrase has one box. With `all_instances` it has one for each instance, best first.
        `threshold` defaults to the model's own, and with 0 every phrase gets its best guess.

        boxes: pixel xyxy, inside the upright photo, or at `target_sizes` (height, width).
        scores, labels: each box's score, and its phrase's index among that photo's.
        text_labels: the phrases as they were passed here, or None.

        Any of the last three arguments, or `input_ids` in second place, makes it Grounding DINO's
        call. That gives every instance if the model can, and names under both `labels` and
        `text_labels`. `box_threshold` is `threshold`. `text_threshold` picks words out of a prompt
        there, and changes nothing here, where a label is a whole phrase.
        """
        if threshold is not None and box_threshold is not None:
            raise PamlError("threshold and box_threshold are one setting. Pass only one.")
        threshold = box_threshold if threshold is None else threshold
        is_dino = any(each is not None for each in (input_ids, box_threshold, text_threshold))
        if all_instances is None and not is_dino:
            all_instances = False
        results = self.post_process_object_detection(
            outputs, threshold, target_sizes, all_instances
        )
        if is_dino and text_labels is None:
            text_labels = self._decode_phrases(outputs, input_ids, len(results))
        if text_labels is None:
            return [{**result, "text_labels": None} for result in results]
        phrases = per_photo(text_labels, len(results))
        if sum(map(len, phrases)) != len(outputs["scores"]):
            phrases = self._split_lists(phrases)
        if sum(map(len, phrases)) != len(outputs["scores"]):
            raise PamlError("text_labels must be the phrases that the processor was given")
        for result, group in zip(results, phrases, strict=True):
            result["text_labels"] = [group[label] for label in result["labels"].tolist()]
            if is_dino:
                result["labels"] = list(result["text_labels"])
        return results

    def post_process_object_detection(
        self,
        outputs: Any,
        threshold: float | None = None,
        target_sizes: Any = None,
        all_instances: bool | None = None,
    ) -> list[dict[str, Any]]:
        """OWL-ViT's older call: `boxes`, `scores` and `labels`, of every instance if it can."""
        if all_instances is None:
            all_instances = self.image_processor.instance_threshold is not None
        post_process = self.image_processor.post_process_object_detection
        return post_process(outputs, threshold, target_sizes, all_instances)

    def _split_lists(self, phrases: list[list[str]]) -> list[list[str]]:
        return [split_lists(own, self.classes) for own in phrases]

    def _decode_phrases(self, outputs: Any, input_ids: Any, num_photos: int) -> Phrases:
        """Each photo's phrases as the model read them, and so in lower case."""
        input_ids = getattr(outputs, "input_ids", None) if input_ids is None else input_ids
        if input_ids is None or len(input_ids) != len(outputs["scores"]):
            raise PamlError("to name the boxes, pass the input_ids that the model was given")
        decoded = self.tokenizer.batch_decode(input_ids, skip_special_tokens=True)
        phrases = list(map(close_up, decoded))
        if (photo_index := outputs.get("photo_index")) is None:
            return phrases
        groups: list[list[str]] = [[] for _ in range(num_photos)]
        for photo, phrase in zip(photo_index.tolist(), phrases, strict=True):
            groups[photo].append(phrase)
        return groups


def _on_disk(image: Any) -> Any:
    if isinstance(image, list | tuple):
        return list(map(_on_disk, image))
    return Path(image) if isinstance(image, str) else image


PamlProcessor.register_for_auto_class()
