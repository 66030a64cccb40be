"""A fast path for `Detector.embed_phrases`, where the text tower is causal.

Texts that begin alike can share those tokens. All of them go through the tower in one pass, as a
tree in which a token attends to its ancestors.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from .detector import Spans

TEXTS_AT_ONCE = 128  # in one tree, whose attention grows with the square of its size

Text = tuple[int, ...]
# From tokens and their positions (trees, nodes), which of them sees which (trees, nodes, nodes)
# and the texts' last nodes (trees, texts), to those texts' queries.
Read = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]


def in_shared_trees(read: Read, spans: Sequence[Spans], length: int) -> Tensor:
    """Return (phrases, texts, width). A text is cut to `length` tokens, its end token included."""
    ids = spans[0].input_ids
    end, texts = int(ids.max()), list[Text]()
    for groups in zip(*(each.texts().tolist() for each in spans), strict=True):
        rows = (row for group in groups for row in group)
        texts += [(*row[: min(row.index(end), length - 1)], end) for row in rows]
    distinct = sorted(set(texts))
    trees = (distinct[n : n + TEXTS_AT_ONCE] for n in range(0, len(distinct), TEXTS_AT_ONCE))
    queries = torch.cat([_in_one_tree(read, tree, ids.device) for tree in trees])
    places = {text: place for place, text in enumerate(distinct)}
    return queries[[places[text] for text in texts]].unflatten(0, (len(ids), -1))


def _in_one_tree(read: Read, texts: list[Text], device: torch.device) -> Tensor:
    prefixes = sorted({text[:length] for text in texts for length in range(1, len(text) + 1)})
    nodes = {prefix: node for node, prefix in enumerate(prefixes)}
    pairs = [(node, nodes[p[: n + 1]]) for p, node in nodes.items() for n in range(len(p))]
    sees = torch.zeros(len(nodes), len(nodes), dtype=torch.bool, device=device)
    sees[torch.tensor(pairs).unbind(1)] = True
    tokens, positions = torch.tensor([(p[-1], len(p) - 1) for p in prefixes], device=device).T
    ends = torch.tensor([[nodes[text] for text in texts]], device=device)
    return read(tokens[None], positions[None], sees[None], ends)[0]


def in_a_tree_each(read: Read, spans: Sequence[Spans], length: int) -> Tensor:
    """The same, in shapes that do not depend on the words. Each of `spans` is a branch."""
    start, end = spans[0].input_ids[:, :1], spans[0].input_ids.max()
    tokens, paths = [start], []
    for each in spans:
        words, is_kept = each.after_start()
        is_kept = is_kept & (is_kept.long().cumsum(-1) < length - 1)
        own = torch.ones_like(is_kept[..., 0]).long().cumsum(-1)  # each text has an end node
        tokens += [words, 0 * own + end]
        paths.append(torch.cat([is_kept, own[..., None] == own[:, None]], -1).float())
    rows = []
    for path in paths:
        texts = torch.ones_like(path[..., :1])
        others = (path if other is path else 0 * texts * other[:, :1] for other in paths)
        rows.append(torch.cat([texts, *others], -1))
    in_text = torch.cat(rows, 1)  # (phrases, texts, nodes)

    nodes = torch.arange(in_text.shape[-1], device=start.device)
    is_ancestor = (in_text.mT @ in_text > 0) & (nodes[:, None] > nodes)
    sees = is_ancestor | (nodes[:, None] == nodes)
    ends = (in_text * nodes).argmax(-1)
    return read(torch.cat(tokens, 1), is_ancestor.long().sum(-1), sees, ends)
