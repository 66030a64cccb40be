"""The encoder that takes a phrase apart, so that its subject decides what is boxed.

The detector is asked for the subject and for each landmark on their own. The text backbone reads
"thing" in place of each noun, so it treats a new noun just as it does those of training.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .candidate_attributes import AttributeMatch, attribute_fit
from .candidate_encoder import (
    CandidateEncoder,
    CandidatePhotos,
    Candidates,
    Estimate,
    Selection,
    take,
)
from .candidate_landmarks import LandmarkAttention, Landmarks
from .candidate_ranks import InstanceRanks
from .candidate_roles import PARSE_WIDTHS, PLURAL, KindEncoder, Parse, RoleTagger, find_spans, parse
from .configuration_paml import CandidateConfig
from .detector import Spans, is_word
from .layers import Correction

NUM_WHOLE_FEATURES = 4


class RoleEncoder(CandidateEncoder):
    def __init__(self, config: CandidateConfig) -> None:
        super().__init__(config)
        embedding_size = self.text_backbone.get_input_embeddings().embedding_dim
        self.widths = self.widths[0] + sum(PARSE_WIDTHS), self.widths[1]
        self.tagger = RoleTagger(embedding_size, self.sizes.vocab_size)
        self.kinds = KindEncoder(self.sizes.query_size)
        self.noun_projection = nn.Linear(self.sizes.query_size, config.fusion_size, bias=False)
        self.whole_projection = nn.Linear(NUM_WHOLE_FEATURES, config.hidden_size, bias=False)
        self.attribute_match = AttributeMatch(config.text_config.hidden_size, self.sizes.query_size)
        self.attribute_priors = Correction(1, 2)
        self.landmark_attention = LandmarkAttention(config.hidden_size)
        self.ranks = InstanceRanks(config.hidden_size)

    @property
    def phrase_readers(self) -> tuple[Any, ...]:
        return *super().phrase_readers, self.tagger

    @property
    def prompt(self) -> Tensor:
        """The tokens of "a photo of a"."""
        return torch.cat([self.lexicon.prompt, self.lexicon.prompt[:1]])

    def read_roles(self, input_ids: Tensor) -> tuple[Tensor, Tensor]:
        """Return each token's role, and the ids with a plural subject in the singular."""
        roles = self.tagger.tag(input_ids, self.respell(input_ids), is_word(input_ids))
        return roles, torch.where(roles == PLURAL, self.tagger.singulars[input_ids], input_ids)

    def centred(self, queries: Tensor) -> Tensor:
        """All queries point much the same way, so this keeps only what tells them apart."""
        return F.layer_norm(queries - self.lexicon.names.mean(0), queries.shape[-1:])

    def singular(self, input_ids: Tensor) -> Tensor:
        return self.read_roles(input_ids)[1]

    @torch.no_grad()
    def embed_phrases(self, input_ids: Tensor, attention_mask: Tensor | None) -> Tensor:
        """Each token in its context, its `Parse`, and a query.

        The start token has the subject's query, the end token the prompted subject's, and the
        subject's head the whole phrase's. A landmark's head has that landmark's, and another word
        its own.
        """
        roles, singular_ids = self.read_roles(input_ids)
        spans = find_spans(roles)
        parsed = parse(roles, spans, singular_ids)
        is_read, is_plural = parsed.is_read[..., 0], parsed.is_plural.any(1, keepdim=True)

        is_real = is_read if attention_mask is None else is_read & attention_mask.bool()
        neutral = self.tagger.neutral_nouns[(is_plural[..., 0] & spans[:, 0]).long()]
        words = self.text_backbone(
            inputs_embeds=self.respell(torch.where(parsed.is_noun[..., 0], neutral, input_ids)),
            attention_mask=is_real.long(),
            position_ids=is_read.long().cumsum(-1) - 1,
        ).last_hidden_state

        # A phrase with no subject, such as "second from left", stands in for one.
        everything = Spans.whole(input_ids)
        has_subject = spans[:, :1].any(-1, keepdim=True)
        own, landmarks = spans[:, :1] | (everything.is_kept & ~has_subject), spans[:, 1:]
        whole, subject, prompted, alone = self.detector.embed_phrases(
            everything,
            Spans(singular_ids, own),
            Spans(
                singular_ids, torch.cat([own & ~landmarks.any(1, True), landmarks], 1), self.prompt
            ),
            Spans.each_word(input_ids, ~parsed.is_noun[..., 0]),
        )
        queries = torch.cat([subject, alone, prompted[:, :1]], 1)
        queries = torch.where((input_ids == input_ids.max())[..., None], prompted[:, :1], queries)
        at_heads = parsed.heads.to(whole.dtype) @ torch.cat([whole, prompted[:, 1:]], 1)
        is_bare = (parsed.heads & parsed.attributes).any(-1, keepdim=True)  # as in "wearing orange"
        at_heads = torch.where(is_bare, self.attribute_match.as_prompted(queries), at_heads)
        queries = torch.where(parsed.heads.any(-1, keepdim=True), at_heads, queries)
        return torch.cat([part.to(words.dtype) for part in (words, *parsed, queries)], -1)

    def estimate(
        self, photos: CandidatePhotos, phrase_features: Tensor, mask: Tensor, photo_index: Tensor
    ) -> Estimate:
        found = super().estimate(photos, phrase_features, mask, photo_index)
        width = self.widths[1]
        _, parsed = self._split(phrase_features[..., :-width])
        novelty, penalty = self.judge_subject(parsed, phrase_features[..., -width:], mask)
        scores = found.teacher_score - penalty * novelty
        return Estimate(scores, parsed.is_name, parsed.is_plain & (novelty == 1))

    def judge_subject(self, parsed: Parse, queries: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """The subject's novelty, and what its score's logit loses if it is wholly unfamiliar.

        A query that is like all names fits all things, and so loses more.
        """
        config, names = self.config, self.lexicon.names.float()
        subject, prompted = queries[:, 0].float(), self.last(queries.mT, mask).float()
        hubness = (prompted * names.mean(0)).sum(-1, keepdim=True)
        novelty = torch.zeros_like(hubness)
        if config.familiar_nouns:
            novelty = parsed.has_other_subject(config.familiar_nouns).float()
        if config.familiar_names:
            nearest = (subject @ names[config.familiar_names].T).float().amax(-1, keepdim=True)
            gap = (config.synonym_cosine - nearest) / config.synonym_margin
            novelty = novelty * gap.clamp(0, 1)
        return novelty, config.unfamiliar_penalty + config.hubness_weight * hubness

    def gather(
        self,
        photos: CandidatePhotos,
        tokens: Tensor,
        words: Tensor,
        queries: Tensor,
        photo_index: Tensor,
    ) -> Selection:
        """Each landmark also gets the tokens that fit it best."""
        selection = super().gather(photos, tokens, words, queries, photo_index)
        words, parsed = self._split(words)
        directions, biases = self.attribute_match(words, queries, parsed)
        own_fit = attribute_fit(selection.keys[:, None], directions[:, :1], biases[:, :1])[:, 0]
        selection = selection._replace(attribute_fit=own_fit)
        if not (self.training or torch.compiler.is_compiling()) and parsed.is_plain.all():
            return selection

        heads = parsed.heads.float().mT @ queries.float()
        count = min(self.config.num_landmark_candidates, photos.keys.shape[1])
        each = [self.match(photos, query, photo_index) for query in heads[:, 1:].split(1, 1)]
        logits, best = torch.stack(each, 1).topk(count)
        wanted = photos.keys, photos.objectness, photos.boxes_cxcywh
        keys, objectness, boxes = (take(t, best, photo_index) for t in wanted)
        scores = self.teach(logits, logits, objectness, boxes)[1]
        landmarks = Landmarks(boxes, scores, attribute_fit(keys, directions[:, 1:], biases[:, 1:]))
        return selection._replace(landmarks=landmarks)

    def describe(
        self, selection: Selection, words: Tensor, queries: Tensor, mask: Tensor
    ) -> Candidates:
        words, parsed = self._split(words)
        has_subject = parsed.heads[..., 0].amax(1, keepdim=True) > 0
        subject, prompted = selection.logits[..., 0], self.last(selection.logits, mask)
        whole = (selection.logits * parsed.heads[:, None, :, 0]).sum(-1).where(has_subject, subject)
        fit = selection.attribute_fit[..., None].clamp(min=-6)

        is_generic = self.generic_rows(words)
        nouns = self.noun_projection(self.centred(self._nouns(queries, is_generic)).to(words.dtype))
        plain = self.embed_candidates(selection, prompted, is_generic)
        features = torch.cat([_compare(whole, subject), fit / 2], -1).to(plain.dtype)
        words = self.embed_words(words) + nouns * parsed.is_noun / 4
        image, read = plain + self.whole_projection(features), mask * parsed.is_read[..., 0]
        candidates = self.fuse(selection, image, words, read, prompted)

        with torch.no_grad():
            kinds = self.kinds(self.centred(queries[:, 0]).to(words.dtype), parsed.hashes)
        novelty, penalty = self.judge_subject(parsed, queries, mask)
        candidates = candidates._replace(
            priors=self.attribute_priors(fit.to(plain.dtype)).float(),
            is_plural=parsed.is_plural.amax(1) > 0,
            is_plain=parsed.is_plain,
            is_name=parsed.is_name,
            kinds=kinds,
            novelty=novelty,
            penalty=penalty,
        )
        if selection.landmarks is None:  # all the phrases are plain
            return candidates
        return self.choose(candidates, plain, selection.landmarks, parsed)

    def choose(
        self, candidates: Candidates, plain: Tensor, landmarks: Landmarks, parsed: Parse
    ) -> Candidates:
        """Add what the other words say of the subject's instances. A plain phrase gets nothing.

        plain: the candidates' features, before they read any word.
        """
        text, boxes, heads = candidates.text, candidates.boxes_cxcywh, parsed.heads[..., 1:]
        relations = torch.cat([_mean(text, heads), _mean(text, parsed.links)], -1)
        features, priors = self.landmark_attention(boxes, landmarks, relations, heads.amax(1))

        instances = self.ranks.find_instances(plain, candidates.teacher_score, boxes)
        choosing = torch.cat([text[:, 0], _mean(text, parsed.selects * parsed.is_read)[:, 0]], -1)
        logits, taught = instances[:, 1], candidates.class_scores
        selects = parsed.selects.amax(1, keepdim=True).float()
        if taught is not None:  # a class head knows its own instances better
            logits = torch.where(taught < 0, logits, taught.clamp(1e-4, 1 - 1e-4).logit())
        rank_features, rank_priors = self.ranks(logits, boxes, choosing)
        return candidates._replace(
            image=candidates.image + (features + rank_features * selects.to(features.dtype)),
            priors=candidates.priors + (priors + rank_priors * selects),
            instance_logits=instances,
        )

    def _split(self, words: Tensor) -> tuple[Tensor, Parse]:
        return words[..., : -sum(PARSE_WIDTHS)], Parse.unpack(words[..., -sum(PARSE_WIDTHS) :])

    def _nouns(self, queries: Tensor, is_generic: Tensor | None) -> Tensor:
        """What each noun is still counts for a little: "blue shirt" can mean a person. A generic
        row has any names here, so that an unfamiliar one changes nothing.
        """
        if is_generic is None:
            return queries
        drawn = torch.randint(len(self.lexicon.names), queries.shape[:2], device=queries.device)
        return torch.where(is_generic, self.lexicon.names[drawn], queries)


def _compare(logits: Tensor, others: Tensor) -> Tensor:
    gap = logits - logits.amax(-1, keepdim=True)
    return torch.stack([logits - others, gap / 2 + 1, 2 * gap.exp()], -1)


def _mean(text: Tensor, masks: Tensor) -> Tensor:
    """Over each mask's tokens. masks: (phrases, tokens, masks)."""
    return (masks / masks.sum(1, keepdim=True).clamp(min=1)).to(text.dtype).mT @ text
