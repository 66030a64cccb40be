"""Fixed tables of words: the everyday names, and the spellings of taught classes."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import initialization as init

from .detector import Sizes

PROMPT, PROMPT_LENGTH = "a photo of", 3
PIECES = 3  # the most word pieces that stand for one of the detector's tokens
SPELLINGS, LONGEST = 3, 40  # of a class's name, and tokens in one
CONTENT, FUNCTION_WORD, SILENT = range(3)  # "pawn"; "left" and "beside"; "the" and punctuation
NO_TOKEN = -1


class Tables(nn.Module):
    def init_own_weights(self) -> None:
        for buffer in self.buffers():
            init.zeros_(buffer)


class Lexicon(Tables):
    names: Tensor  # the text tower's queries for everyday names
    pieces: Tensor  # each of the detector's tokens in the text backbone's pieces, padded with zeros
    prompt: Tensor  # the tokens of PROMPT, in which a detector judges better what is absent

    def __init__(self, sizes: Sizes, num_names: int) -> None:
        super().__init__()
        pieces = torch.empty(sizes.vocab_size, PIECES, dtype=torch.int32)
        self.register_buffer("names", torch.empty(num_names, sizes.query_size))
        self.register_buffer("pieces", pieces)
        self.register_buffer("prompt", torch.empty(PROMPT_LENGTH, dtype=torch.int32))

    def respell(self, input_ids: Tensor, embeddings: nn.Module) -> Tensor:
        """Embed the detector's tokens for a BERT, so that one tokenizer serves both.

        A token that is several word pieces there gets the sum of their embeddings.
        """
        pieces = self.pieces[input_ids]
        vectors = embeddings(pieces)
        is_real = (pieces > 0).to(vectors.dtype)[..., None]
        return (vectors * is_real).sum(-2) / is_real.sum(-2).clamp(min=1).sqrt()


class ClassNames(Tables):
    """Which class a phrase is about: "the left pawn" is about pawns, "a hand on a pawn" is not.

    A phrase's subject is its first run of content words, and it must end in a class's name.
    """

    spellings: Tensor  # token ids, padded with NO_TOKEN. Of two as long, the earlier counts.
    kinds: Tensor  # of each token in the vocabulary

    def __init__(self, num_classes: int, vocab_size: int) -> None:
        super().__init__()
        spellings = torch.empty(num_classes, SPELLINGS, LONGEST, dtype=torch.int32)
        self.register_buffer("spellings", spellings)
        self.register_buffer("kinds", torch.empty(vocab_size, dtype=torch.int32))

    def forward(self, input_ids: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return each phrase's classes (phrases, classes), the tokens that name them (phrases,
        tokens), and whether it says nothing else (phrases,).
        """
        spellings = self.spellings.flatten(0, 1).long()
        lengths = (spellings != NO_TOKEN).long().sum(-1)
        places = torch.arange(input_ids.shape[1], device=input_ids.device)
        starts, ends = places[:, None], places[:, None] + lengths  # (tokens, spellings)
        padded = F.pad(input_ids, (0, LONGEST))
        ahead = padded[:, starts + torch.arange(LONGEST, device=places.device)]
        is_spelt = ((ahead[:, :, None] == spellings) | (spellings == NO_TOKEN)).all(-1)

        kinds = self.kinds[padded]
        subject_end = _subject_end(input_ids, kinds[:, :-LONGEST] == CONTENT)[:, None, None]
        is_subject = (starts < subject_end) & (subject_end <= ends) & (kinds[:, ends] != CONTENT)
        order = torch.arange(len(lengths), device=places.device) % SPELLINGS
        merit = torch.where(is_spelt & is_subject, SPELLINGS * lengths - order, 0)
        is_best = ((merit == merit.amax((1, 2), keepdim=True)) & (merit > 0)).float()

        classes = is_best.amax(1).unflatten(-1, (-1, SPELLINGS)).amax(-1) > 0
        start, end = ((is_best * each).amax((1, 2))[:, None] for each in (starts, ends))
        is_name = (start <= places) & (places < end)
        return (
            classes,
            is_name,
            classes.any(-1) & (is_name | (kinds[:, :-LONGEST] == SILENT)).all(-1),
        )


def _subject_end(input_ids: Tensor, is_content: Tensor) -> Tensor:
    """The place after the first run of content words, or else that of the end token."""
    has_begun = is_content.long().cumsum(-1) > 0
    is_over = (has_begun & ~is_content) | (input_ids == input_ids.max())
    return (is_over.long().cumsum(-1) == 0).long().sum(-1)
