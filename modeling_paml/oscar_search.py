"""Choosing a caption token by token: greedily, by sampling, or by beam search."""

from collections.abc import Callable

import torch
from torch import Tensor

# Takes the captions so far, and the row of the previous call that each one continues. On the first
# call those are the photos. Returns the log-probabilities of each caption's next token, and the
# state of its constraint that each token leads to.
Step = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


def best(scores: Tensor) -> Tensor:
    return scores.argmax(-1)


def draw(scores: Tensor, temperature: float, top_k: int | None, top_p: float | None) -> Tensor:
    chances = (scores / temperature).softmax(-1)
    if not top_k and top_p is None:
        return chances.multinomial(1)[:, 0]
    chances, tokens = chances.topk(min(top_k or chances.shape[1], chances.shape[1]))
    if top_p is not None:  # the fewest tokens that hold this share
        chances = chances * (chances.cumsum(-1) - chances <= top_p * chances.sum(-1, keepdim=True))
    return tokens.gather(1, chances.multinomial(1))[:, 0]


def search(
    step: Step,
    first: Tensor,
    rows: Tensor,
    end: int,
    padding: int,
    max_new_tokens: int,
    choose: Callable[[Tensor], Tensor],
) -> Tensor:
    """Extend `first`, (captions, 1), by the tokens that `choose` takes from their scores."""
    captions, open_rows = first, torch.arange(len(first), device=first.device)
    for _ in range(max_new_tokens):
        chosen = choose(step(captions[open_rows], rows)[0])
        column = torch.full_like(first, padding).index_copy(0, open_rows, chosen[:, None])
        captions = torch.cat([captions, column], 1)
        rows = (chosen != end).nonzero()[:, 0]
        open_rows = open_rows[rows]
        if not len(rows):
            break
    return captions


def beam_search(
    step: Step,
    first: Tensor,
    beams: int,
    end: int,
    padding: int,
    max_new_tokens: int,
    length_penalty: float,
    num_states: int = 1,
) -> Tensor:
    """Return each photo's beams, best first: (photos, beams, tokens).

    Each state has beams of its own, so a caption competes only with those that owe the same names.
    A finished caption keeps its place in the beam while its probability is among the highest. At
    the end they are ranked by state, and then by log-probability over length to the power of
    `length_penalty`. Where the best state has too few captions, its first stands in.
    """
    photos = torch.arange(len(first), device=first.device)
    states = torch.arange(num_states, device=first.device)
    own_states = states.repeat_interleave(beams)
    captions = first[:, None].repeat(1, num_states * beams, 1)
    totals = torch.full(captions.shape[:2], -torch.inf, device=first.device)
    totals[:, 0] = 0
    lengths, is_open, rows = torch.zeros_like(totals), totals.isfinite(), photos
    for _ in range(max_new_tokens):
        scores, next_states = step(captions[is_open], rows)
        by_state = scores[:, None].where(next_states[:, None] == states[:, None], -torch.inf)
        top, tokens = by_state.topk(min(beams, scores.shape[1]))
        gains = totals.new_full((*totals.shape, *top.shape[1:]), -torch.inf)
        # A finished caption goes on in one way, with padding.
        gains[..., 0] = torch.where(own_states[:, None] == states, 0, -torch.inf)
        choices = torch.full_like(gains, padding, dtype=torch.long)
        gains[is_open], choices[is_open] = top, tokens

        totals, places = (totals[..., None, None] + gains).transpose(1, 2).flatten(2).topk(beams)
        chosen = choices.transpose(1, 2).flatten(2).gather(2, places).flatten(1)
        totals, origin = totals.flatten(1), (photos[:, None], places.flatten(1) // top.shape[2])
        captions = torch.cat([captions[origin], chosen[..., None]], -1)
        lengths = (lengths + is_open)[origin]
        previous_row = (is_open.flatten().cumsum(0) - 1).view_as(is_open)[origin]
        is_open = is_open[origin] & (chosen != end) & totals.isfinite()
        # Under constraints, the first state has the finished captions. What trails them all goes.
        is_open &= totals >= totals[:, beams - 1 : beams]
        rows = previous_row[is_open]
        if not len(rows):
            break
    order = (totals / lengths.clamp(min=1) ** length_penalty).argsort(descending=True, stable=True)
    ranks = own_states.where(totals.isfinite(), num_states).gather(1, order)
    ranks, places = (each[:, :beams] for each in ranks.sort(stable=True))
    order = order.gather(1, places)
    return captions[photos[:, None], order.where(ranks == ranks[:, :1], order[:, :1])]
