"""A fast path for `Detector.embed_phrases`, where the text tower is causal.

Texts that begin alike can share those tokens. They go through the tower in one pass, as a tree in
which a token attends to its ancestors.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from .detector import Spans

TEXTS_AT_ONCE = 128  # in one tree, whose attention grows with the square of its size

# From tokens and their positions (nodes,), which of them sees which (nodes, nodes) and the texts'
# last nodes (texts,), to those texts' queries.
Read = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]


def in_trees(read: Read, spans: Sequence[Spans], length: int) -> Tensor:
    """Return (phrases, texts, width). A text is cut to `length` tokens, its end token included."""
    end = spans[0].input_ids.max()
    cut = (F.pad(each.texts() - end, (0, length))[..., : length - 1] for each in spans)
    texts = F.pad(torch.cat([*cut], 1), (0, 1)) + end
    distinct, places = texts.flatten(0, 1).unique(dim=0, return_inverse=True)  # and sorted
    # A graph cannot loop, so its caller keeps the phrases few.
    trees = [distinct] if torch.compiler.is_compiling() else distinct.split(TEXTS_AT_ONCE)
    queries = torch.cat([_in_one_tree(read, tree, end) for tree in trees])
    return queries[places.view(texts.shape[:2])]


def _in_one_tree(read: Read, texts: Tensor, end: Tensor) -> Tensor:
    """texts: sorted, so those that share a node are neighbours, and the first of them adds it."""
    lengths = (texts != end).long().sum(-1, keepdim=True)
    differs = (texts != F.pad(texts, (0, 0, 1, -1), value=-1)).long().cumsum(-1) > 0
    adds = differs & (torch.arange(texts.shape[1], device=texts.device) <= lengths)
    rows, positions = adds.nonzero().unbind(1)
    torch._check(rows.shape[0] > 1)  # tracing needs both bounds
    torch._check(rows.shape[0] < 2**31)
    # Of the nodes at one position, the number that a text or an earlier one has added.
    paths = adds.long().cumsum(0)
    sees = (paths[rows][:, positions] == paths[rows, positions]) & (positions[:, None] >= positions)
    ends = adds.long().sum(-1).cumsum(0) - 1
    return read(texts[rows, positions], positions, sees, ends)
