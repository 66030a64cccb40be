"""A fast path for `Detector.embed_phrases`, where the text tower is causal.

Texts that begin alike can share those tokens. All of them go through the tower in one pass, as a
tree in which a token attends to its ancestors.
"""

from collections.abc import Callable

import torch
from torch import Tensor

TEXTS_AT_ONCE = 128  # in one tree, whose attention grows with the square of its size

Text = tuple[int, ...]
# From tokens (trees, nodes), their positions (nodes,), which of them sees which (nodes, nodes)
# and the texts' last nodes (trees, texts), to those texts' queries.
Read = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]


def in_shared_trees(
    read: Read, input_ids: Tensor, whole: Tensor, prompted: Tensor
) -> tuple[Tensor, ...]:
    start, end = int(input_ids[0, 0]), int(input_ids.max())
    texts: list[Text] = []
    for ids, *both in zip(input_ids.tolist(), whole.tolist(), prompted.tolist(), strict=True):
        texts += [tuple(row[: row.index(end) + 1]) for row in both]
        texts += [(start, word, end) for word in ids[1:-1]]
    distinct = sorted(set(texts))
    groups = (distinct[n : n + TEXTS_AT_ONCE] for n in range(0, len(distinct), TEXTS_AT_ONCE))
    queries = torch.cat([_in_one_tree(read, group, input_ids.device) for group in groups])
    places = {text: place for place, text in enumerate(distinct)}
    queries = queries[[places[text] for text in texts]].unflatten(0, input_ids.shape)
    return queries.split([1, 1, input_ids.shape[1] - 2], 1)


def _in_one_tree(read: Read, texts: list[Text], device: torch.device) -> Tensor:
    prefixes = sorted({text[:length] for text in texts for length in range(1, len(text) + 1)})
    nodes = {prefix: node for node, prefix in enumerate(prefixes)}
    pairs = [(node, nodes[p[: n + 1]]) for p, node in nodes.items() for n in range(len(p))]
    sees = torch.zeros(len(nodes), len(nodes), dtype=torch.bool, device=device)
    sees[torch.tensor(pairs).unbind(1)] = True
    tokens, positions = torch.tensor([(p[-1], len(p) - 1) for p in prefixes], device=device).T
    ends = torch.tensor([[nodes[text] for text in texts]], device=device)
    return read(tokens[None], positions, sees, ends)[0]


def in_a_tree_each(
    read: Read, input_ids: Tensor, whole: Tensor, prompted: Tensor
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
    queries = read(torch.cat(parts, 1), positions, sees, torch.cat(ends, 1))
    return queries[:, :1], queries[:, 1:2], queries[:, 2:]
