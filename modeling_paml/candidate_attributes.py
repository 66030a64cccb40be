"""Whether a token has the attributes that a phrase gives it: the "red" of "a red hat"."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import initialization as init

from .candidate_roles import Parse
from .layers import Correction

CERTAIN = 20.0  # a logit


class AttributeMatch(nn.Module):
    """The detector's logit for "red hat" is nearly that for "blue hat". But it does tell whether
    "red" alone fits a token better than the mean colour does.
    """

    references: Tensor  # the mean colour's query, alone and prompted

    def __init__(self, word_size: int, query_size: int) -> None:
        super().__init__()
        self.words = nn.Sequential(nn.Linear(word_size, 32), nn.GELU(), Correction(32, 2))
        self.register_buffer("references", torch.empty(2, query_size))

    def init_own_weights(self) -> None:
        init.zeros_(self.references)

    def as_prompted(self, queries: Tensor) -> Tensor:
        """What a prompt does to the mean colour. A real one would make "orange" a fruit."""
        return queries + (self.references[1] - self.references[0]).to(queries.dtype)

    def forward(self, words: Tensor, queries: Tensor, parsed: Parse) -> tuple[Tensor, Tensor]:
        """Return a linear classifier of keys for each span: (phrases, spans, query size) and
        (phrases, spans, 1). Every key passes that of a span with no attribute.
        """
        is_head = parsed.heads.amax(-1, keepdim=True) > 0  # then its query is the span's
        alone, prompted = self.references.float().unbind()
        contrasts = queries.float() - torch.where(is_head, prompted, alone)
        scale, bias = self.words(words.to(self.references.dtype)).float().chunk(2, -1)
        own = parsed.attributes.float().mT
        count = own.sum(-1, keepdim=True)
        shares = own / count.clamp(min=1)
        biases = torch.where(count > 0, shares @ (3 + 2 * bias), CERTAIN)
        return shares @ ((1 + 2 * scale) * contrasts), biases


def attribute_fit(keys: Tensor, directions: Tensor, biases: Tensor) -> Tensor:
    """Each token's log-probability. keys: each span's own, (phrases, spans, tokens, query size)."""
    return F.logsigmoid((keys @ directions[..., None])[..., 0] + biases)
