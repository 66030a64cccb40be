"""BERT's masking of tokens, for the captioner's first two stages."""

from random import Random

from torch import Tensor

from modeling_paml.configuration_oscar import OscarConfig
from modeling_paml.oscar_embeddings import IGNORED

SHARE = 0.15
MASKED, REPLACED = 0.8, 0.1  # the other chosen tokens stay as they are


def mask_tokens(
    ids: Tensor, may_choose: Tensor, config: OscarConfig, rng: Random, most: int | None = None
) -> Tensor:
    """Hide some of one row's tokens in place, at least one if it can. Return the row's labels."""
    places = may_choose.nonzero()[:, 0].tolist()
    count = min(max(1, round(SHARE * len(places))), len(places), most or len(places))
    labels = ids.new_full(ids.shape, IGNORED)
    for place in rng.sample(places, count):
        labels[place], chance = ids[place], rng.random()
        if chance < MASKED:
            ids[place] = config.mask_token_id
        elif chance < MASKED + REPLACED:
            ids[place] = _random_token(config, rng)
    return labels


def _random_token(config: OscarConfig, rng: Random) -> int:
    """Any but padding, which would take its place out of the input."""
    token = rng.randrange(config.vocab_size - 1)
    return token + (token >= config.pad_token_id)
