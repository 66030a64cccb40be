"""Oscar with position encodings (Liu, Delany and McKeever): a photo to a caption."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import PreTrainedModel
from transformers import initialization as init
from transformers.utils import ModelOutput

from .attention import Attention, required
from .configuration_oscar import OscarConfig
from .detector import Tokens
from .oscar_decoding import CachedDecoding, UncachedDecoding
from .oscar_embeddings import RegionEmbeddings, Standardization, WordEmbeddings, WordHead
from .oscar_generation import GenerationSettings, find_captions
from .oscar_instances import each_photo
from .oscar_layouts import Captions, Context, choose_layout
from .oscar_lexicon import Lexicon
from .oscar_migrations import NameList
from .oscar_next_token import LogitsProcessor, NextToken
from .oscar_regions import RegionDetector, Regions
from .oscar_stream import Stream
from .pipeline_dispatch import register_pipelines

# isort: split
# Older versions of transformers copy only the files that this one imports itself.
from .boxes import rasterize  # noqa: F401
from .configuration_shared import VersionedConfig  # noqa: F401
from .detector_owl import MODEL_TYPES  # noqa: F401
from .detector_prefix_trees import in_trees  # noqa: F401
from .fast_linear import with_onednn  # noqa: F401
from .migrations import current_name  # noqa: F401
from .oscar_constraints import Constraint  # noqa: F401
from .oscar_positions import RegionBlock  # noqa: F401
from .oscar_search import beam_search  # noqa: F401
from .positions import bucket  # noqa: F401

TAG_PIECES = 3  # the most tokens in one of the detector's tags
Tables = RegionDetector | Lexicon | NameList | Standardization


@dataclass
class OscarOutput(ModelOutput):
    """One row a caption.

    loss: the mean over the captions of each one's mean token loss, plus the contrastive loss.
    logits: without `labels`, (captions, tokens, vocabulary): what each place may hold, given the
        tokens before it. A token that the model does not know has minus infinity.
    token_losses: with `labels`, the cross-entropy at each place, or 0 where it has no label.
    match_logits: in pre-training, the logit of the caption's being this photo's.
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
    frozen_keys = ("detector.backbone.", "names.")
    backbone_keys = ("detector.backbone.", "embeddings.words.")
    fusion_keys = ()
    irpe_keys = ("regions.block.self_attention.tables.",)
    _supports_sdpa = True
    _no_split_modules: ClassVar = ["RegionDetector", "Stream"]

    tag_tokens: Tensor  # each of the detector's tags, as padded token ids

    def __init__(self, config: OscarConfig) -> None:
        super().__init__(config)
        self.detector = None
        self.names: Lexicon | NameList | None = None
        if config.detector_config:
            self.detector = RegionDetector(config)
            tag_tokens = torch.empty(len(config.tags), TAG_PIECES, dtype=torch.long)
            self.register_buffer("tag_tokens", tag_tokens)
            if config.num_phrases or config.num_names:
                kind = Lexicon if config.num_phrases else NameList
                self.names = kind(config, self.detector.sizes.query_size)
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

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        photo_index: Tensor | None = None,
        labels: Tensor | None = None,
        is_masked: bool = False,
        match_labels: Tensor | None = None,
        temperature: float = 1.0,
        return_dict: bool | None = None,
        output_attentions: bool | None = None,
        output_hidden_states: bool | None = None,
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
        if output_attentions or output_hidden_states:
            raise ValueError("this model gives neither its attentions nor its hidden states")
        context = self.embed_photos(**photos)  # tags, and regions with their position encoding
        wanted, padding = self.word_head.can_learn(labels), self.config.pad_token_id
        captions = Captions.of(input_ids, attention_mask, wanted, photo_index, context, padding)

        layout = choose_layout(labels is not None, is_masked, match_labels is not None)
        states, summary = layout(self.stream, self.embeddings, captions, context)

        known, score = self.word_head.scorer(self.embeddings.words.weight)
        logits = score(states)
        match_logits = None if summary is None else self.match_head(summary)[:, 0].float()

        if labels is None:
            output = OscarOutput(
                logits=self.word_head.over_vocabulary(logits, known, captions.wanted)
            )
        else:
            losses = _masked_token_losses(logits / temperature, known, labels, captions.wanted)
            loss = (losses.sum(1) / captions.wanted.sum(1).clamp(min=1)).mean()
            if match_logits is not None and match_labels is not None:  # the contrastive loss
                loss = loss + F.binary_cross_entropy_with_logits(match_logits, match_labels.float())
            output = OscarOutput(loss=loss, token_losses=losses, match_logits=match_logits)
        return output.to_tuple() if return_dict is False else output

    @torch.no_grad()
    def generate(
        self,
        pixel_values: Tensor | None = None,
        *,
        generation_config: Any = None,
        logits_processor: Sequence[LogitsProcessor] | None = None,
        name_objects: bool = True,
        tokens: Tokens | None = None,
        **arguments: Any,
    ) -> Tensor:
        """Return token ids from [CLS] on, `num_return_sequences` rows a photo.

        arguments: those of `embed_photos`, and the fields of `GenerationSettings`.
        name_objects: where the model has a lexicon, a caption names the photo's prominent objects,
            and has no phrase that the detector does not bear out.
        tokens: what `detector.detect` gave, in place of `pixel_values`.
        """
        inputs = inspect.signature(self.embed_photos).parameters
        photos = {name: arguments.pop(name) for name in inputs if name in arguments}
        settings, config = GenerationSettings.of(generation_config, arguments), self.config
        steps = min(settings.steps, config.max_caption_length - 1)

        constraints = []
        if self.detector is not None and photos.get("region_features") is None:
            if tokens is None:
                tokens = self.detector.detect(required(pixel_values, "pixel_values"))
            photos = self.region_inputs(self.detector.select(tokens, config.max_regions))
            if name_objects and self.names is not None:
                constraints = list(map(self.names, each_photo(tokens)))
        context = self.embed_photos(pixel_values, **photos)

        decoding = CachedDecoding if settings.use_cache else UncachedDecoding
        step = NextToken(
            config,
            decoding(self.stream, self.embeddings, context),
            *self.word_head.scorer(self.embeddings.words.weight),
            settings.processors(logits_processor),
            constraints,
            steps,
            is_beam_search=settings.beams > 1 or bool(constraints and not settings.do_sample),
        )
        return step.ids[find_captions(step, len(context.mask), settings, steps)]

    def add_words(self, token_ids: Tensor, tag_ids: Tensor | None = None) -> None:
        """Let the model write these tokens too. Pass those of all training captions.

        They are then its own, which the lexicon no longer checks. `tag_ids` are only to be scored.
        """
        config, token_ids = self.config, token_ids.flatten()
        if isinstance(self.names, Lexicon):
            self.names.is_free[token_ids] = True
        token_ids = token_ids if tag_ids is None else torch.cat([token_ids, tag_ids])
        counts = token_ids.bincount(minlength=config.vocab_size)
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
        elif isinstance(module, nn.ParameterDict | WordHead | Tables | OscarModel):
            for tensor in (*module.parameters(recurse=False), *module.buffers(recurse=False)):
                init.zeros_(tensor)


def _masked_token_losses(logits: Tensor, known: Tensor, labels: Tensor, wanted: Tensor) -> Tensor:
    """The cross-entropy at each wanted place, and 0 elsewhere: (captions, places).

    logits: a row for each wanted place, and a column for each of the `known` token ids.
    """
    targets = torch.searchsorted(known, labels[wanted])
    losses = F.cross_entropy(logits, targets, reduction="none")
    return losses.new_zeros(wanted.shape).masked_scatter(wanted, losses)


OscarModel.register_for_auto_class("AutoModel")
# Newer versions of transformers take the first of these tasks for the second.
register_pipelines(
    OscarConfig.model_type,
    dict.fromkeys(["image-to-text", "image-text-to-text"], "CaptionPipeline"),
)
