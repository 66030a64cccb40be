"""The encoder on OWL-ViT (section 3.1). Each image token has a box, and a phrase keeps the best."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import AutoModel

from .attention import TransformerLayer, per_phrase
from .boxes import to_xyxy
from .configuration_paml import PamlConfig
from .encoder import without_pooler
from .owl_queries import embed_tokens
from .owl_vit import Lexicon, Tokens, embed_patches, owl_vit_class

PADDING_LOGIT = -100.0
# Candidates are ranked by their logit, and by these shares of their objectness and log area.
# A phrase with no noun, such as "the left one", then still has the photo's main objects.
OBJECTNESS_SHARE, AREA_SHARE = 0.5, 0.3
CLUES, WORD_CLUES, WORD_CHANNELS = 17, 2, 32
WORD_DROPOUT = 0.1


class PhotoTokens(NamedTuple):
    """All that the model takes from photos, whatever the phrases: (photos, tokens, ...)."""

    image: Tensor
    keys: Tensor
    shifts: Tensor
    objectness: Tensor
    boxes_cxcywh: Tensor
    sizes: Tensor | None = None  # the processor's `photo_sizes`
    class_odds: Tensor | None = None  # for each of the classes that a model was taught
    class_boxes: Tensor | None = None


class Selection(NamedTuple):
    """What OWL-ViT says of each phrase's candidates, (phrases, candidates, ...)."""

    tokens: Tensor
    image: Tensor
    logits: Tensor  # for the phrase, then for each word, and last for the prompted phrase
    objectness: Tensor
    boxes_cxcywh: Tensor


class Candidates(NamedTuple):
    """Each phrase's own image tokens, (phrases, candidates, ...), and its words."""

    image: Tensor  # f_v
    text: Tensor  # f_l, (phrases, words, hidden)
    text_mask: Tensor
    tokens: Tensor  # each candidate's place among its photo's tokens
    boxes_cxcywh: Tensor
    logits: Tensor  # OWL-ViT's own, for the whole phrase
    prompted_logits: Tensor  # and for "a photo of" the phrase
    objectness: Tensor
    image_mask: None = None  # none is padding
    class_scores: Tensor | None = None  # -1 unless the phrase is about a taught class
    is_class_name: Tensor | None = None  # and says nothing else, (phrases, 1)

    @property
    def own_image(self) -> Tensor:
        return self.image


class CandidateEncoder(nn.Module):
    """`vision_backbone` is the whole of OWL-ViT. Its text tower knows what things look like but
    not "left" or "behind", so `text_backbone` reads the words too.
    """

    early_layer = 0  # only the tower's last is read

    def __init__(self, config: PamlConfig) -> None:
        super().__init__()
        owl, text, size = config.vision_config, config.text_config, config.hidden_size
        self.num_candidates = config.num_candidates
        self.num_training_candidates = config.num_training_candidates
        self.feature_dropout = config.feature_dropout
        self.widths = text.hidden_size, owl.projection_dim
        self.vision_backbone = owl_vit_class()._from_config(owl)
        self.text_backbone = AutoModel.from_config(text, **without_pooler(text))
        self.lexicon = Lexicon(owl, config.num_names)

        self.image_projection = nn.Linear(owl.vision_config.hidden_size, size)
        self.clues = nn.Sequential(nn.Linear(CLUES, size), nn.GELU(), nn.Linear(size, size))
        self.word_gates = nn.Linear(config.fusion_size, WORD_CLUES * WORD_CHANNELS)
        self.word_clues = nn.Linear(WORD_CLUES * WORD_CHANNELS, size, bias=False)
        self.image_norm = nn.LayerNorm(size)

        width = config.fusion_size
        sizes = config.num_fusion_heads, config.fusion_intermediate_size, config.fusion_dropout
        self.fusion_input = nn.Linear(text.hidden_size, width)
        self.fusion_layers = nn.ModuleList(
            TransformerLayer(width, *sizes, size if config.use_fusion else None)
            for _ in range(config.num_fusion_layers)
        )
        self.text_projection = nn.Linear(width, size)

    @property
    def photo_readers(self) -> tuple[Any, ...]:
        """The parts that `embed_photos` runs."""
        return self.vision_backbone, self.lexicon

    @property
    def phrase_readers(self) -> tuple[Any, ...]:
        """The parts that `embed_phrases` runs."""
        return self.text_backbone, *self.photo_readers

    def embed_photos(self, pixel_values: Tensor) -> Tensor:
        return embed_patches(self.vision_backbone, pixel_values, self.lexicon.names)

    @torch.no_grad()
    def embed_phrases(self, input_ids: Tensor, attention_mask: Tensor | None) -> Tensor:
        """Each token in its context, beside its query from `embed_tokens`."""
        owl, reader = self.vision_backbone, self.text_backbone
        spelt = self.lexicon.respell(input_ids, reader.get_input_embeddings())
        words = reader(inputs_embeds=spelt, attention_mask=attention_mask).last_hidden_state
        queries = embed_tokens(owl, input_ids, self.lexicon.prompted(input_ids))
        return torch.cat([words, queries.to(words.dtype)], -1)

    def encode_photos(
        self, photo_features: Tensor, pixel_mask: Tensor | None, grid_size: int | None = None
    ) -> PhotoTokens:
        """The half that runs once a photo. OWL-ViT has no use for a mask."""
        if grid_size is not None:
            raise ValueError("grid_size has no effect on a model with candidates")
        tokens = Tokens.unpack(photo_features, self.vision_backbone.config)
        image = self.image_projection(tokens.features.to(self.image_norm.weight.dtype))
        return PhotoTokens(
            image=F.layer_norm(image, image.shape[-1:]),
            keys=tokens.keys.contiguous(),
            shifts=torch.where(tokens.boxes_cxcywh[..., 2:3] > 0, tokens.shifts, PADDING_LOGIT),
            objectness=tokens.objectness[..., 0],
            boxes_cxcywh=tokens.boxes_cxcywh.clamp(min=1e-4),
        )

    def forward(
        self,
        photos: PhotoTokens,
        phrase_features: Tensor,
        attention_mask: Tensor | None,
        photo_index: Tensor,
    ) -> Candidates:
        """The half that runs once a phrase."""
        words, queries = phrase_features.split(self.widths, -1)
        with torch.autocast(words.device.type, enabled=False):
            logits = self.match(photos, queries, photo_index)
            tokens = self.select(logits, per_phrase(prominence(photos), photo_index))
            selection = self.gather(photos, tokens, queries, photo_index)
        return self.describe(selection, words, attention_mask)

    def match(self, photos: PhotoTokens, queries: Tensor, photo_index: Tensor) -> Tensor:
        """Each phrase's logits on its photo, (phrases, tokens)."""
        # Every phrase on every photo costs less than a copy of the keys for each phrase.
        pairs = (photos.keys @ queries[:, 0].float().T + photos.shifts).permute(2, 0, 1)
        return pairs[torch.arange(queries.shape[0], device=queries.device), photo_index]

    def select(self, logits: Tensor, bonus: Tensor) -> Tensor:
        """Return each phrase's candidates among its photo's tokens, the best match first."""
        ranking = logits + bonus - PADDING_LOGIT * (logits == logits.amax(-1, keepdim=True))
        count = self.num_training_candidates if self.training else self.num_candidates
        return ranking.topk(min(count, ranking.shape[1])).indices

    def gather(
        self, photos: PhotoTokens, tokens: Tensor, queries: Tensor, photo_index: Tensor
    ) -> Selection:
        image, keys, shifts, objectness, boxes = (take(t, tokens, photo_index) for t in photos[:5])
        return Selection(tokens, image, keys @ queries.float().mT + shifts, objectness, boxes)

    def describe(self, selection: Selection, words: Tensor, mask: Tensor | None) -> Candidates:
        """f_v and f_l."""
        tokens, image, logits, objectness, boxes = selection
        mask = torch.ones_like(words[..., 0]) if mask is None else mask
        ends = mask.long().sum(-1)[:, None, None].expand(-1, tokens.shape[1], 1) - 1
        whole, prompted = logits[..., 0], logits.gather(-1, ends)[..., 0]

        if self.training:  # without its features, a row teaches what holds for any kind of thing
            image = image * (torch.rand_like(image[:, :1, :1]) >= self.feature_dropout)
        image = image + self.clues(_clues(whole, prompted, objectness, boxes).to(image.dtype))
        words = self.fusion_input(F.dropout(words, WORD_DROPOUT, self.training))
        image = self.image_norm(image + self.read_words(words, mask, logits, objectness))

        text, own = words, torch.arange(image.shape[0], device=image.device)
        for layer in self.fusion_layers:
            reader: Any = layer.cross_attention
            keys_and_values = () if reader is None else reader.keys_and_values(image)
            text = layer(text, mask.bool(), *keys_and_values, None, own)
        text = self.text_projection(text + words)  # new fusion layers soon wash out the rarer words
        return Candidates(image, text, mask.bool(), tokens, boxes, whole, prompted, objectness)

    def read_words(self, words: Tensor, mask: Tensor, logits: Tensor, objectness: Tensor) -> Tensor:
        """How well each word alone fits a candidate, weighed by that word's role in the phrase."""
        among_candidates = (logits - logits.amax(1, keepdim=True)).exp()
        among_names = (logits - objectness[..., None] + 4.5).sigmoid()
        gates = (self.word_gates(words) * mask[..., None].to(words.dtype)).chunk(WORD_CLUES, -1)
        pairs = zip((among_candidates, among_names), gates, strict=True)
        return self.word_clues(torch.cat([fit.to(gate.dtype) @ gate for fit, gate in pairs], -1))


def _clues(logits: Tensor, prompted: Tensor, objectness: Tensor, boxes_cxcywh: Tensor) -> Tensor:
    """A candidate's match and place, which mean the same for any kind of thing. All near ±1."""
    gap, prompted_gap = (each - each.amax(-1, keepdim=True) for each in (logits, prompted))
    strengths = [each / 2 + 2 for each in (logits, prompted, logits - objectness)]
    match = [*strengths, gap / 2 + 1, prompted_gap / 2 + 1, 2 * gap.exp(), objectness / 2]
    place = 4 * torch.cat([boxes_cxcywh, to_xyxy(boxes_cxcywh)], -1) - 2
    return torch.cat([torch.stack(match, -1), place, boxes_cxcywh[..., 2:].log() + 1.5], -1)


def prominence(photos: PhotoTokens) -> Tensor:
    log_area = photos.boxes_cxcywh[..., 2:].log().sum(-1)
    return OBJECTNESS_SHARE * photos.objectness + AREA_SHARE * log_area


def take(per_token: Tensor, tokens: Tensor, photo_index: Tensor) -> Tensor:
    """Each phrase's `tokens` out of its photo's."""
    places = tokens + photo_index[:, None] * per_token.shape[1]
    rows = per_token.flatten(0, 1).index_select(0, places.flatten())
    return rows.unflatten(0, places.shape)
