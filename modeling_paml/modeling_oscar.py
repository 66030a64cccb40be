"""Oscar with position encodings (Liu, Delany and McKeever): a photo to a caption."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers import initialization as init
from transformers.utils import ModelOutput

from .arguments import required
from .attention import Attention
from .configuration_oscar import OscarConfig
from .oscar_decoding import CachedDecoding, UncachedDecoding
from .oscar_detector import RegionDetector, Regions
from .oscar_generation import GenerationSettings, find_captions
from .oscar_inputs import Captions, Context, takes_output_flags
from .oscar_layouts import choose_layout
from .oscar_losses import IGNORED as IGNORED
from .oscar_losses import masked_token_losses, total_loss
from .oscar_naming import Constraint, Names
from .oscar_next_token import LogitsProcessor, NextToken
from .oscar_parts import RegionEmbeddings, WordEmbeddings, WordHead
from .oscar_stream import Stream

# isort: split
# Imported so that `save_pretrained` ships their files with this one.
from .boxes import rasterize  # noqa: F401
from .configuration_shared import VersionedConfig  # noqa: F401
from .oscar_positions import RegionBlock  # noqa: F401
from .oscar_search import beam_search  # noqa: F401
from .positions import bucket  # noqa: F401

TAG_PIECES = 3  # the most tokens in one of the detector's tags


@dataclass
class OscarOutput(ModelOutput):
    """One row a caption.

    loss: the mean over the captions of each one's mean token loss, plus the contrastive loss.
    logits: without `labels`, (captions, tokens, vocabulary): what each place may hold, given the
        tokens before it. A token that the model does not know has minus infinity.
    token_losses: with `labels`, the cross-entropy at each place, or 0 where it has no label.
    match_logits: in pre-training, the log-odds that the caption is this photo's.
    """

    loss: Tensor | None = None
    logits: Tensor | None = None
    token_losses: Tensor | None = None
    match_logits: Tensor | None = None


class OscarModel(PreTrainedModel):
    config_class = OscarConfig
    base_model_prefix = "oscar"
    main_input_name = "pixel_values"
    supports_gradient_checkpointing = True
    accepts_loss_kwargs = False
    # How the names of weights begin: those that never train, come pretrained, or fuse the two.
    frozen_keys = ("detector.backbone.", "detector.heads.", "names.")
    backbone_keys = ("detector.backbone.", "detector.heads.", "embeddings.words.")
    fusion_keys = ()
    irpe_keys = ("regions.block.self_attention.tables.",)
    _supports_sdpa = True
    _no_split_modules: ClassVar = ["RegionDetector", "Stream"]

    tag_tokens: Tensor  # each of the detector's tags, as padded token ids

    def __init__(self, config: OscarConfig) -> None:
        super().__init__(config)
        self.detector = None
        if config.detector_config:
            tags = len(config.tags)
            self.detector = RegionDetector(config.detector_config, tags, config.detector_threshold)
            self.register_buffer("tag_tokens", torch.empty(tags, TAG_PIECES, dtype=torch.long))
        self.names = Names(config) if config.num_names else None
        self.embeddings = WordEmbeddings(config)
        self.regions = RegionEmbeddings(config)
        self.stream = Stream(config)
        self.word_head = WordHead(config)
        size = config.hidden_size
        self.match_head = nn.Sequential(nn.Linear(size, size), nn.Tanh(), nn.Linear(size, 1))
        self.post_init()

    def region_inputs(self, regions: Regions) -> dict[str, Tensor]:
        """Turn what the detector found into the inputs that precomputed regions also have."""
        config = self.config
        features, boxes, tags, scores = (each[:, : config.max_regions] for each in regions)
        ids = self.tag_tokens.to(tags.device)[tags]
        is_real = ((ids != config.pad_token_id) & (scores > 0)[..., None]).flatten(1)
        ends = ids.new_tensor([config.sep_token_id])
        rows = [
            torch.cat([row[real][: config.max_tag_length - 1], ends])
            for row, real in zip(ids.flatten(1), is_real, strict=True)
        ]
        return {
            "region_features": features,
            "region_boxes": boxes,
            "region_mask": scores > 0,
            "tag_ids": nn.utils.rnn.pad_sequence(rows, True, config.pad_token_id),
        }

    def embed_photos(
        self,
        pixel_values: Tensor | None = None,
        region_features: Tensor | None = None,
        region_boxes: Tensor | None = None,
        region_mask: Tensor | None = None,
        region_shapes: Tensor | None = None,
        tag_ids: Tensor | None = None,
        photo_sizes: Tensor | None = None,
    ) -> Context:
        """Take the processor's output: pixels for the detector, or precomputed regions."""
        config = self.config
        if region_features is None or region_mask is None or tag_ids is None:
            if self.detector is None:
                raise ValueError("this model has no detector. Give the processor `regions`.")
            found = self.detector(required(pixel_values, "pixel_values"), config.max_regions)
            return self.embed_photos(**self.region_inputs(found))
        tags = self.embeddings(tag_ids, config.max_caption_length, segment=1)
        regions = self.regions(region_features, region_boxes, region_mask, region_shapes)
        mask = torch.cat([tag_ids != config.pad_token_id, region_mask.bool()], 1)
        return Context(torch.cat([tags, regions], 1), mask)

    @takes_output_flags
    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        photo_index: Tensor | None = None,
        labels: Tensor | None = None,
        is_masked: bool = False,
        match_labels: Tensor | None = None,
        temperature: float = 1.0,
        **photos: Tensor,
    ) -> OscarOutput:
        """Figure 2: score each caption on the photo that `photo_index` names.

        photos: the arguments of `embed_photos`.
        labels: the right token at each place, or -100. Each is predicted from a [MASK] of its own,
            unless `input_ids` `is_masked` at those places already.
        match_labels: for pre-training, whether each caption is its photo's. All tokens then see one
            another, and `labels` go on through the tags.
        temperature: divides the logits in the losses, to score captions that were sampled at it.
        """
        context = self.embed_photos(**photos)  # tags, and regions with their position encoding
        wanted, padding = self.word_head.can_learn(labels), self.config.pad_token_id
        captions = Captions.of(input_ids, attention_mask, wanted, photo_index, context, padding)

        layout = choose_layout(labels is not None, is_masked, match_labels is not None)
        states, summary = layout(self.stream, self.embeddings, captions, context)

        known, score = self.word_head.scorer(self.embeddings.words.weight)
        logits = score(states)
        match_logits = None if summary is None else self.match_head(summary)[:, 0].float()

        if labels is None:
            return OscarOutput(
                logits=self.word_head.over_vocabulary(logits, known, captions.wanted)
            )
        token_losses = masked_token_losses(logits / temperature, known, labels, captions.wanted)
        loss = total_loss(token_losses, captions.wanted, match_logits, match_labels)
        return OscarOutput(loss=loss, token_losses=token_losses, match_logits=match_logits)

    @torch.no_grad()
    def generate(
        self,
        pixel_values: Tensor | None = None,
        *,
        generation_config: Any = None,
        logits_processor: Sequence[LogitsProcessor] | None = None,
        name_objects: bool = True,
        patch_features: Tensor | None = None,
        **arguments: Any,
    ) -> Tensor:
        """Return token ids from [CLS] on, `num_return_sequences` rows a photo.

        arguments: those of `embed_photos`, and the fields of `GenerationSettings`.
        name_objects: where the model has names, each caption says its photo's prominent object.
        patch_features: what `detector.embed` gave, in place of `pixel_values`.
        """
        inputs = inspect.signature(self.embed_photos).parameters
        photos = {name: arguments.pop(name) for name in inputs if name in arguments}
        settings, config = GenerationSettings.of(generation_config, arguments), self.config
        steps = min(settings.steps, config.max_caption_length - 1)

        constraints: list[Constraint | None] = []
        if self.detector is not None and photos.get("region_features") is None:
            if patch_features is None:
                patch_features = self.detector.embed(required(pixel_values, "pixel_values"))
            photos = self.region_inputs(self.detector.select(patch_features, config.max_regions))
            if name_objects and self.names is not None:
                constraints = self.names(self.detector, patch_features)
        context = self.embed_photos(pixel_values, **photos)

        decoding = CachedDecoding if settings.use_cache else UncachedDecoding
        step = NextToken(
            config,
            decoding(self.stream, self.embeddings, context),
            *self.word_head.scorer(self.embeddings.words.weight),
            settings.processors(logits_processor),
            constraints,
            steps,
            is_beam_search=settings.beams > 1,
        )
        return step.ids[find_captions(step, len(context.mask), settings, steps)]

    def add_words(self, token_ids: Tensor) -> None:
        """Let the model write these tokens too. Pass those of all training captions."""
        config = self.config
        counts = token_ids.flatten().bincount(minlength=config.vocab_size)
        counts[[config.pad_token_id, config.cls_token_id, config.mask_token_id]] = 0
        counts[config.sep_token_id].clamp_(min=1)
        self.word_head.meet(counts.to(self.device))

    def disable_dropout(self) -> None:
        """Let training mode compute what eval mode does. The config keeps its `dropout`."""
        for module in self.modules():
            if isinstance(module, nn.Dropout):
                module.p = 0.0
            elif isinstance(module, Attention):
                module.dropout = 0.0

    def get_input_embeddings(self) -> nn.Module:
        return self.embeddings.words

    @torch.no_grad()
    def _init_weights(self, module: nn.Module) -> None:
        """BERT's start. iRPE's tables are zero."""
        if isinstance(module, nn.Linear | nn.Embedding):
            init.normal_(module.weight, std=0.02)
            if getattr(module, "bias", None) is not None:
                init.zeros_(module.bias)
        elif isinstance(module, nn.LayerNorm):
            init.ones_(module.weight)
            init.zeros_(module.bias)
        elif isinstance(module, nn.ParameterDict | WordHead | RegionDetector | Names | OscarModel):
            for tensor in (*module.parameters(recurse=False), *module.buffers(recurse=False)):
                init.zeros_(tensor)


OscarModel.register_for_auto_class("AutoModel")
