"""The encoder (section 3.1) on a detector. Each token has a box, and a phrase keeps the best."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .attention import TransformerLayer, per_phrase
from .boxes import log_area, to_xyxy
from .candidate_lexicon import Lexicon
from .configuration_paml import CandidateConfig
from .detector import Detector, Spans, as_detector, detector_sizes, new_detector_network
from .layers import new_backbone

PADDING_LOGIT = -100.0
NUM_FEATURES, NUM_WORD_FEATURES, WORD_CHANNELS = 17, 2, 32
WORD_DROPOUT = 0.1


class PhotoFeatures(NamedTuple):
    """The detector's `Tokens`, with two more columns. Padding has a box of no size."""

    features: Tensor
    keys: Tensor
    shifts: Tensor
    boxes_cxcywh: Tensor
    objectness: Tensor  # the log-sum-exp of a token's logits for all the everyday names
    best_names: Tensor  # the likeliest of those


class CandidatePhotos(NamedTuple):
    """All that the model takes from photos, whatever the phrases: (photos, tokens, ...)."""

    image: Tensor
    keys: Tensor
    shifts: Tensor
    objectness: Tensor
    boxes_cxcywh: Tensor
    sizes: Tensor | None = None  # the processor's `photo_sizes`
    class_logits: Tensor | None = None  # for each of the classes that a model was taught
    class_boxes: Tensor | None = None


class Selection(NamedTuple):
    """What the detector says of each phrase's candidates, (phrases, candidates, ...)."""

    tokens: Tensor
    image: Tensor
    logits: Tensor  # for each token's query
    objectness: Tensor
    boxes_cxcywh: Tensor
    keys: Tensor
    landmarks: Any = None
    attribute_fit: Any = None
    class_scores: Tensor | None = None  # as `Candidates` has them


class Candidates(NamedTuple):
    """Each phrase's own image tokens, (phrases, candidates, ...), and its words."""

    image: Tensor  # f_v
    text: Tensor  # f_l, (phrases, words, hidden)
    text_mask: Tensor
    tokens: Tensor  # each candidate's place among its photo's tokens
    boxes_cxcywh: Tensor
    logits: Tensor  # the detector's own, for the start token's query
    objectness: Tensor
    teacher_choice: Tensor  # logits of a softmax over the candidates
    teacher_score: Tensor  # each candidate's logit for being a target
    # From an encoder that reads roles. What holds for a whole phrase is (phrases, 1).
    priors: Tensor | None = None  # what ranks, landmarks and attributes add to those two logits
    instance_logits: Tensor | None = None  # `InstanceRanks`'s
    is_plural: Tensor | None = None
    is_plain: Tensor | None = None  # it has only a subject, and so does not choose among things
    is_name: Tensor | None = None  # which is one noun, in the singular
    kinds: Tensor | None = None  # `KindEncoder`'s
    novelty: Tensor | None = None  # 0 if training had its subject, and 1 if it had nothing like it
    penalty: Tensor | float = 0.0  # on its score's logit, at a novelty of 1
    # From one that was taught classes
    class_scores: Tensor | None = None  # -1 unless the phrase is about a taught class
    is_class_name: Tensor | None = None  # and says nothing else


class Estimate(NamedTuple):
    """What is known of a photo's tokens before the head runs, as `Candidates` has it."""

    teacher_score: Tensor
    is_name: Tensor
    is_bound: Tensor  # the head cannot score the phrase higher
    class_scores: Tensor | None = None


class CandidateEncoder(nn.Module):
    """`vision_backbone` is the whole detector. Its text tower knows what things look like but not
    "left" or "behind", so `text_backbone` reads the words too.
    """

    early_layer = 0  # only the tower's last is read

    def __init__(self, config: CandidateConfig) -> None:
        super().__init__()
        text, size = config.text_config, config.hidden_size
        self.config, self.sizes = config, detector_sizes(config.vision_config)
        self.widths = text.hidden_size, self.sizes.query_size  # of the phrase features' parts
        self.vision_backbone = new_detector_network(config.vision_config)
        self.text_backbone = new_backbone(text)
        self.lexicon = Lexicon(self.sizes, config.num_names)

        self.image_projection = nn.Linear(self.sizes.feature_size, size)
        self.feature_mlp = nn.Sequential(
            nn.Linear(NUM_FEATURES, size), nn.GELU(), nn.Linear(size, size)
        )
        self.word_gates = nn.Linear(config.fusion_size, NUM_WORD_FEATURES * WORD_CHANNELS)
        self.word_projection = nn.Linear(NUM_WORD_FEATURES * WORD_CHANNELS, size, bias=False)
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
    def detector(self) -> Detector:
        return as_detector(self.vision_backbone)

    @property
    def photo_readers(self) -> tuple[Any, ...]:
        """The parts that `embed_photos` runs."""
        return self.vision_backbone, self.lexicon

    @property
    def phrase_readers(self) -> tuple[Any, ...]:
        """The parts that `embed_phrases` runs."""
        return self.text_backbone, *self.photo_readers

    @torch.no_grad()
    def embed_photos(self, pixel_values: Tensor) -> Tensor:
        """The fields of `PhotoFeatures` side by side, so that a cache holds them as one array."""
        tokens = self.detector.detect(pixel_values)
        logits = tokens.logits(self.lexicon.names)
        naming = logits.logsumexp(-1, keepdim=True), logits.argmax(-1, keepdim=True)
        return torch.cat([part.float() for part in (*tokens, *naming)], -1)

    def unpack(self, photo_features: Tensor) -> PhotoFeatures:
        widths = self.sizes.feature_size, self.sizes.query_size, 1, 4, 1, 1
        return PhotoFeatures(*photo_features.split(widths, -1))

    @torch.no_grad()
    def embed_phrases(self, input_ids: Tensor, attention_mask: Tensor | None) -> Tensor:
        """Each token in its context, beside a query: the whole phrase's at the start token, the
        prompted phrase's at the end token, and between them each word's own.
        """
        spelt = self.respell(input_ids)
        words = self.text_backbone(inputs_embeds=spelt, attention_mask=attention_mask)[0]
        whole, prompted, alone = self.detector.embed_phrases(
            Spans.whole(input_ids),
            Spans.whole(input_ids, self.lexicon.prompt),
            Spans.each_word(input_ids),
        )
        is_end = input_ids == input_ids.max()
        queries = torch.where(is_end[..., None], prompted, torch.cat([whole, alone, prompted], 1))
        return torch.cat([words, queries.to(words.dtype)], -1)

    def respell(self, input_ids: Tensor) -> Tensor:
        return self.lexicon.respell(input_ids, self.text_backbone.get_input_embeddings())

    def singular(self, input_ids: Tensor) -> Tensor:
        """The ids with a plural subject in the singular, if the encoder can tell."""
        return input_ids

    def encode_photos(
        self, photo_features: Tensor, pixel_mask: Tensor | None, grid_size: int | None = None
    ) -> CandidatePhotos:
        """The half that runs once a photo. A detector has no use for a mask."""
        if grid_size is not None:
            raise ValueError("grid_size has no effect on a model with candidates")
        tokens = self.unpack(photo_features)
        image = self.image_projection(tokens.features.to(self.image_norm.weight.dtype))
        return CandidatePhotos(
            image=F.layer_norm(image, image.shape[-1:]),
            keys=tokens.keys.contiguous(),
            shifts=torch.where(tokens.boxes_cxcywh[..., 2:3] > 0, tokens.shifts, PADDING_LOGIT),
            objectness=tokens.objectness[..., 0],
            boxes_cxcywh=tokens.boxes_cxcywh.clamp(min=1e-4),
        )

    def forward(
        self,
        photos: CandidatePhotos,
        phrase_features: Tensor,
        attention_mask: Tensor,
        photo_index: Tensor,
    ) -> Candidates:
        """The half that runs once a phrase."""
        words, queries = phrase_features.split(self.widths, -1)
        with torch.autocast(words.device.type, enabled=False):
            logits = self.match(photos, queries, photo_index)
            tokens = self.select(logits, per_phrase(self.prominence(photos), photo_index))
            selection = self.gather(photos, tokens, words, queries, photo_index)
        return self.describe(selection, words, queries, attention_mask)

    def estimate(
        self, photos: CandidatePhotos, phrase_features: Tensor, mask: Tensor, photo_index: Tensor
    ) -> Estimate:
        queries = phrase_features[..., -self.widths[1] :]
        last = self.last(queries.mT, mask)[:, None]
        logits, prompted = (self.match(photos, each, photo_index) for each in (queries, last))
        objectness, boxes = (per_phrase(each, photo_index) for each in photos[3:5])
        scores = self.teach(logits, prompted, objectness, boxes)[1]
        never = torch.zeros_like(scores[:, :1], dtype=torch.bool)
        return Estimate(scores, never, never)

    def match(self, photos: CandidatePhotos, queries: Tensor, photo_index: Tensor) -> Tensor:
        """Each phrase's logits on its photo, (phrases, tokens)."""
        # Every phrase on every photo costs less than a copy of the keys for each phrase.
        pairs = (photos.keys @ queries[:, 0].float().T + photos.shifts).permute(2, 0, 1)
        return pairs[torch.arange(queries.shape[0], device=queries.device), photo_index]

    def prominence(self, photos: CandidatePhotos) -> Tensor:
        terms = {"objectness": photos.objectness, "log_area": log_area(photos.boxes_cxcywh)}
        return weighted_sum(self.config.ranking_weights, terms)

    def select(self, logits: Tensor, bonus: Tensor) -> Tensor:
        """Return each phrase's candidates among its photo's tokens, the best match first."""
        ranking = logits + bonus - PADDING_LOGIT * (logits == logits.amax(-1, keepdim=True))
        count = self.config.num_training_candidates if self.training else self.config.num_candidates
        return ranking.topk(min(count, ranking.shape[1])).indices

    def gather(
        self,
        photos: CandidatePhotos,
        tokens: Tensor,
        words: Tensor,
        queries: Tensor,
        photo_index: Tensor,
    ) -> Selection:
        image, keys, shifts, objectness, boxes = (take(t, tokens, photo_index) for t in photos[:5])
        logits = keys @ queries.float().mT + shifts
        return Selection(tokens, image, logits, objectness, boxes, keys)

    def describe(
        self, selection: Selection, words: Tensor, queries: Tensor, mask: Tensor
    ) -> Candidates:
        prompted = self.last(selection.logits, mask)
        image = self.embed_candidates(selection, prompted, self.generic_rows(words))
        return self.fuse(selection, image, self.embed_words(words), mask, prompted)

    def last(self, logits: Tensor, mask: Tensor) -> Tensor:
        """The candidates' logits for the query at each phrase's end token."""
        ends = mask.long().sum(-1)[:, None, None].expand(-1, logits.shape[1], 1) - 1
        return logits.gather(-1, ends)[..., 0]

    def generic_rows(self, words: Tensor) -> Tensor | None:
        """In training some rows lose their features, and teach what holds for any kind of thing."""
        if not self.training:
            return None
        return torch.rand_like(words[:, :1, :1]) < self.config.feature_dropout

    def embed_candidates(
        self, selection: Selection, prompted: Tensor, is_generic: Tensor | None
    ) -> Tensor:
        _, image, logits, objectness, boxes = selection[:5]
        image = image if is_generic is None else image * ~is_generic
        features = _match_and_geometry(logits[..., 0], prompted, objectness, boxes)
        return image + self.feature_mlp(features.to(image.dtype))

    def embed_words(self, words: Tensor) -> Tensor:
        return self.fusion_input(F.dropout(words, WORD_DROPOUT, self.training))

    def fuse(
        self, selection: Selection, image: Tensor, words: Tensor, mask: Tensor, prompted: Tensor
    ) -> Candidates:
        """f_v and f_l."""
        tokens, _, logits, objectness, boxes = selection[:5]
        image = self.image_norm(image + self.read_words(words, mask, logits, objectness))
        text, own = words, torch.arange(image.shape[0], device=image.device)
        for layer in self.fusion_layers:
            reader: Any = layer.cross_attention
            keys_and_values = () if reader is None else reader.keys_and_values(image)
            text = layer(text, mask.bool(), *keys_and_values, None, own)
        text = self.text_projection(text + words)  # new fusion layers soon wash out the rarer words
        first = logits[..., 0]
        teacher = self.teach(first, prompted, objectness, boxes)
        fields = image, text, mask.bool(), tokens, boxes, first, objectness, *teacher
        return Candidates(*fields, class_scores=selection.class_scores)

    def teach(
        self, logits: Tensor, prompted: Tensor, objectness: Tensor, boxes_cxcywh: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The teacher's choice and score: what the detector alone says of the candidates."""
        terms = {"logit": logits, "prompted": prompted, "gap": logits - logits.amax(-1, True)}
        terms |= {"objectness": objectness, "log_area": log_area(boxes_cxcywh)}
        choice, score = self.config.teacher_choice_weights, self.config.teacher_score_weights
        return weighted_sum(choice, terms), weighted_sum(score, terms) + score["bias"]

    def read_words(self, words: Tensor, mask: Tensor, logits: Tensor, objectness: Tensor) -> Tensor:
        """How well each word alone fits a candidate, weighed by that word's role in the phrase."""
        among_candidates = (logits - logits.amax(1, keepdim=True)).exp()
        among_names = (logits - objectness[..., None] + self.config.word_logit_offset).sigmoid()
        gates = self.word_gates(words) * mask[..., None].to(words.dtype)
        pairs = zip((among_candidates, among_names), gates.chunk(2, -1), strict=True)
        gated = [fit.to(gate.dtype) @ gate for fit, gate in pairs]
        return self.word_projection(torch.cat(gated, -1))


def _match_and_geometry(
    logits: Tensor, prompted: Tensor, objectness: Tensor, boxes_cxcywh: Tensor
) -> Tensor:
    """Features that mean the same for any kind of thing. All are near ±1."""
    gap, prompted_gap = (each - each.amax(-1, keepdim=True) for each in (logits, prompted))
    strengths = [each / 2 + 2 for each in (logits, prompted, logits - objectness)]
    match = [*strengths, gap / 2 + 1, prompted_gap / 2 + 1, 2 * gap.exp(), objectness / 2]
    place = 4 * torch.cat([boxes_cxcywh, to_xyxy(boxes_cxcywh)], -1) - 2
    return torch.cat([torch.stack(match, -1), place, boxes_cxcywh[..., 2:].log() + 1.5], -1)


def weighted_sum(weights: dict[str, float], terms: dict[str, Tensor]) -> Tensor:
    """In the order of `terms`, since a stored table has none, and rounding depends on it."""
    first, *others = (weights[name] * term for name, term in terms.items() if name in weights)
    return sum(others, first)


def take(per_token: Tensor, tokens: Tensor, photo_index: Tensor) -> Tensor:
    """Each phrase's `tokens` out of its photo's."""
    places = tokens.flatten(1) + photo_index[:, None] * per_token.shape[1]
    rows = per_token.flatten(0, 1).index_select(0, places.flatten())
    return rows.unflatten(0, tokens.shape)
