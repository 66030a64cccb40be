"""OWL-ViT's queries for a phrase: as a whole, in a prompt, and for each of its words alone.

The text tower is causal, so texts that begin alike can share those tokens. All of them go through
it in one pass, as a tree in which a token attends to its ancestors.
"""

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import PreTrainedModel

TEXTS_AT_ONCE = 128  # in one tree, whose attention grows with the square of its size

Text = tuple[int, ...]


@torch.no_grad()
def embed_queries(owl: PreTrainedModel, input_ids: Tensor) -> Tensor:
    """A unit vector for each row. The tower is read at the end token, which has the highest id."""
    hidden = owl.owlvit.text_model(_cut(owl, input_ids))[1]
    return F.normalize(owl.owlvit.text_projection(hidden), dim=-1)


def embed_tokens(owl: PreTrainedModel, input_ids: Tensor, prompted_ids: Tensor) -> Tensor:
    """Return (phrases, tokens, width): the whole phrase's query at the start token, the prompted
    phrase's at the end token, and between them each word's own.
    """
    # In a graph, no shape may depend on the values.
    embed = _in_a_tree_each if torch.compiler.is_compiling() else _in_shared_trees
    whole, prompted, words = embed(owl, input_ids, _cut(owl, input_ids), _cut(owl, prompted_ids))
    is_end = input_ids == input_ids.max()
    return torch.where(is_end[..., None], prompted, torch.cat([whole, words, prompted], 1))


def _in_shared_trees(
    owl: PreTrainedModel, input_ids: Tensor, whole: Tensor, prompted: Tensor
) -> tuple[Tensor, ...]:
    start, end = int(input_ids[0, 0]), int(input_ids.max())
    texts: list[Text] = []
    for ids, *both in zip(input_ids.tolist(), whole.tolist(), prompted.tolist(), strict=True):
        texts += [tuple(row[: row.index(end) + 1]) for row in both]
        texts += [(start, word, end) for word in ids[1:-1]]
    distinct = sorted(set(texts))
    groups = (distinct[n : n + TEXTS_AT_ONCE] for n in range(0, len(distinct), TEXTS_AT_ONCE))
    queries = torch.cat([_in_one_tree(owl, group, input_ids.device) for group in groups])
    places = {text: place for place, text in enumerate(distinct)}
    queries = queries[[places[text] for text in texts]].unflatten(0, input_ids.shape)
    return queries.split([1, 1, input_ids.shape[1] - 2], 1)


def _in_one_tree(owl: PreTrainedModel, texts: list[Text], device: torch.device) -> Tensor:
    prefixes = sorted({text[:length] for text in texts for length in range(1, len(text) + 1)})
    nodes = {prefix: node for node, prefix in enumerate(prefixes)}
    pairs = [(node, nodes[p[: n + 1]]) for p, node in nodes.items() for n in range(len(p))]
    sees = torch.zeros(len(nodes), len(nodes), dtype=torch.bool, device=device)
    sees[torch.tensor(pairs).unbind(1)] = True
    tokens, positions = torch.tensor([(p[-1], len(p) - 1) for p in prefixes], device=device).T
    ends = torch.tensor([[nodes[text] for text in texts]], device=device)
    return _read(owl, tokens[None], positions, sees, ends)[0]


def _in_a_tree_each(
    owl: PreTrainedModel, input_ids: Tensor, whole: Tensor, prompted: Tensor
) -> tuple[Tensor, ...]:
    """A phrase's branches share only the start token."""
    words = input_ids[:, 1:-1]
    alone = torch.stack([words, input_ids.max().expand_as(words)], -1).flatten(1)
    parts = whole, prompted[:, 1:], alone
    first, second, third = (torch.arange(part.shape[1], device=words.device) for part in parts)
    branches = torch.cat([0 * first, 0 * second + 1, third // 2 + 2])
    positions = torch.cat([first, second + 1, third % 2 + 1])
    is_related = (branches[:, None] == branches) | (positions == 0)
    sees = is_related & (positions[:, None] >= positions)

    last = whole.shape[1] + prompted.shape[1] - 1
    ends = [
        whole.argmax(-1, keepdim=True),
        prompted.argmax(-1, keepdim=True) + whole.shape[1] - 1,
        last + 2 * torch.ones_like(words).cumsum(-1) - 1,
    ]
    queries = _read(owl, torch.cat(parts, 1), positions, sees, torch.cat(ends, 1))
    return queries[:, :1], queries[:, 1:2], queries[:, 2:]


def _read(
    owl: PreTrainedModel, tokens: Tensor, positions: Tensor, sees: Tensor, ends: Tensor
) -> Tensor:
    """The queries at `ends`. tokens: (trees, nodes). sees: (nodes, nodes), alike in all trees."""
    tower = owl.owlvit.text_model
    hidden = tower.embeddings(input_ids=tokens, position_ids=positions[None])
    mask = torch.where(sees, 0.0, -torch.inf).to(hidden.dtype)[None, None]
    for layer in tower.encoder.layers:
        hidden = layer(hidden, mask)
    hidden = hidden.gather(1, ends[..., None].expand(-1, -1, hidden.shape[-1]))
    return F.normalize(owl.owlvit.text_projection(tower.final_layer_norm(hidden)), dim=-1)


def _cut(owl: PreTrainedModel, input_ids: Tensor) -> Tensor:
    """To the length that the tower takes, and still with an end token."""
    length = owl.config.text_config.max_position_embeddings
    kept = input_ids[:, :length]
    is_last = torch.arange(kept.shape[1], device=kept.device) == length - 1
    return torch.where(is_last, input_ids.amax(-1, keepdim=True), kept)
