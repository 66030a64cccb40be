"""Fit a class head to a few examples, in seconds and with no validation photos.

A class's query starts from its examples' mean key, and logistic regression on all the tokens of
their photos corrects it. Its name is then mixed in, as far as that fits the examples.
docs/examples.md says on which photos the constants were chosen.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from modeling_paml.candidate_class_encoder import ClassEncoder
from modeling_paml.candidate_class_head import ClassHead
from modeling_paml.candidate_encoder import PhotoFeatures
from modeling_paml.candidate_model import CandidateModel

from ..core.errors import PamlError
from ..core.minimise import minimise
from ..processing.processing_paml import PamlProcessor
from .classes import with_classes
from .example_tokens import Support, find_support
from .example_views import Example, choose_examples

MOST_CLASSES = 256
# The first query: the mean key's direction, and the everyday names that fit that key best.
KEY_SHARE, WORDS_SHARE, WORDS_SHARPNESS = 0.7, 0.4, 5.0
# Such a query needs less of a token's shift than a name does, and more of its objectness.
TERM_CHANGES = {"logit": -0.4, "prompted": -0.4, "objectness": 0.2, "log_area": 0.05}
# The regression's prior, and what a lone example weighs against one other token.
QUERY_SPREAD, BIAS_SPREAD, EXAMPLE_WEIGHT, STEPS = 0.3, 5.0, 30.0, 30
# A token with no box may be an instance too, unless its logit is this far under the examples'.
UNBOXED_MARGIN, LEAST_WEIGHT = 2.0, 0.2
# A name gets half of its share where its logit is this far under the best everyday name's.
NAME_SHARE, NAME_MARGIN, NAME_SHARPNESS = 0.7, 1.8, 2.5
MARGIN, MARGIN_WEIGHTS = 1.8, (0.6, 1.0, 0.6, -2.0, -0.8)  # of the terms in `_margins`


@torch.no_grad()
def with_examples(
    start: CandidateModel, processor: PamlProcessor, examples: Sequence[Example]
) -> CandidateModel:
    """A model that shares `start`'s backbones. New classes follow those that `start` has."""
    names = list(dict.fromkeys(name for each in examples for name, _ in each.boxes))
    if not 0 < len(names) <= MOST_CLASSES:
        raise PamlError(
            f"the examples have {len(names):,} classes, and 1 to {MOST_CLASSES} can be fitted. "
            "Training takes more."
        )
    classes = list(dict.fromkeys([*(start.config.classes or ()), *names]))
    model, fit = with_classes(start, processor, classes).to(start.device), processor.image_processor
    encoder = model.encoder
    assert isinstance(encoder, ClassEncoder)
    support, num_views = find_support(encoder, fit, choose_examples(examples), names)
    head, tokens = encoder.class_head, encoder.unpack(support.photo_features)
    rows = [classes.index(name) for name in names]

    head.standardise_once(tokens)
    name_shares = _fit_queries(head, rows, tokens, support, encoder.lexicon.names.float())
    margins = _margins(head(tokens)[0][:, rows], support, num_views, name_shares)
    head.class_biases[rows] += head.logit_of(fit.instance_threshold) + margins
    return model


def _fit_queries(
    head: ClassHead, rows: list[int], tokens: PhotoFeatures, support: Support, everyday: Tensor
) -> Tensor:
    """Set the head's `rows`, so that each one's mean example has a logit of 0.

    Return the shares of their names.
    """
    keys, pooling, names = tokens.keys, _pooling(support), head.queries[rows]
    prototypes = pooling.T @ keys
    words = prototypes @ everyday.T
    gaps = (prototypes * names.mean(1)).sum(-1) - words.amax(-1)
    shares = NAME_SHARE * (NAME_SHARPNESS * (gaps + NAME_MARGIN)).sigmoid()

    def install(queries: Tensor, shares: Tensor) -> Tensor:
        if len(rows) == len(head.queries):  # or else other classes rely on the shared terms
            head.change_terms(TERM_CHANGES, 1 - shares.mean())
        head.set_classes(rows, shares[:, None, None] * names, (1 - shares[:, None]) * queries)
        logits = head(tokens)[0][:, rows]
        head.class_biases[rows] -= (own := (pooling * logits).sum(0))
        return logits - own

    queries = KEY_SHARE * F.normalize(prototypes, dim=-1)
    queries += WORDS_SHARE * (WORDS_SHARPNESS * words).softmax(-1) @ everyday
    queries += _regress(keys, install(queries, 0 * shares), support)
    install(queries, shares)
    return shares


def _pooling(support: Support) -> Tensor:
    """Each class's weights for a mean over its examples. A larger one shows more."""
    return F.normalize(support.is_example * support.sides.sqrt(), p=1, dim=0)


def _regress(keys: Tensor, logits: Tensor, support: Support) -> Tensor:
    """The likeliest corrections to the queries that gave `logits`, under a Gaussian prior."""
    is_example = support.is_example
    doubts = (-logits - UNBOXED_MARGIN).sigmoid().clamp(min=LEAST_WEIGHT)
    weights = support.weights * doubts.where(is_example.amax(-1, keepdim=True) == 0, 1)
    weights = weights.where(is_example == 0, EXAMPLE_WEIGHT * is_example.sum(0).rsqrt())
    design = F.pad(QUERY_SPREAD * (keys - keys.mean(0)), (0, 1), value=BIAS_SPREAD)

    def objective(found: Tensor) -> Tensor:
        corrected = logits + design @ found
        loss = F.binary_cross_entropy_with_logits(corrected, is_example, weights, reduction="sum")
        return loss + found.square().sum() / 2

    found = minimise(objective, keys.new_zeros(design.shape[1], logits.shape[1]), STEPS)
    return QUERY_SPREAD * found[:-1].T


def _margins(logits: Tensor, support: Support, num_views: int, name_shares: Tensor) -> Tensor:
    """How far over the threshold each class's mean example is to lie, which has a logit of 0.

    The fit flatters its own examples. So the threshold lies towards the best of the other tokens,
    and yet lower for few examples, for crops, with no name to go by, and with rival classes.
    """
    is_other = (support.weights == 1) & (support.is_example == 0)
    others = logits.where(is_other, logits.min()).topk(max(1, num_views // 4), dim=0).values.mean(0)
    crop_shares = (_pooling(support) * support.is_crop).sum(0)
    loneness = torch.full_like(others, 1 / len(others))
    terms = -others, support.is_example.sum(0).rsqrt(), crop_shares, name_shares, loneness
    return torch.stack(terms, -1) @ logits.new_tensor(MARGIN_WEIGHTS) + MARGIN
