"""Give a model classes of its own: their names, and a class head that starts from its detector."""

import re
import string
from collections import Counter
from collections.abc import Sequence

import torch

from modeling_paml.candidate_class_encoder import ClassEncoder
from modeling_paml.candidate_lexicon import (
    CONTENT,
    FUNCTION_WORD,
    LONGEST,
    NO_TOKEN,
    SILENT,
    ClassNames,
)
from modeling_paml.candidate_model import CandidateModel
from modeling_paml.detector import Spans

from ..core.batching import batched
from ..core.english import ARTICLES, QUANTIFIERS, SPATIAL_WORDS, word_set
from ..core.errors import PamlError
from ..processing.processing_paml import PamlProcessor

SILENT_WORDS = ARTICLES | QUANTIFIERS | set(string.punctuation)
# They say which thing is meant, or end its name: "the second left pawn behind the king".
FUNCTION_WORDS = SPATIAL_WORDS | word_set(
    """most big bigger biggest large larger largest small smaller smallest little tall taller
    tallest this that which who one is are and or of to in on at by with without from for holding
    wearing carrying riding eating sitting standing lying facing looking touching"""
)


@torch.no_grad()
def with_classes(
    start: CandidateModel, processor: PamlProcessor, classes: Sequence[str]
) -> CandidateModel:
    """A model that shares `start`'s backbones. `classes` begin with those that `start` has."""
    config = type(start.config).from_dict(start.config.to_dict() | {"classes": list(classes)})
    with torch.device("meta"):
        model = CandidateModel(config)
    encoder = model.encoder
    assert isinstance(encoder, ClassEncoder)
    model.to_empty(device="cpu")
    encoder.class_head.init_own_weights()
    for name in "vision_backbone", "text_backbone":
        setattr(encoder, name, getattr(start.encoder, name))
    tensors = model.state_dict()
    for name, known in start.state_dict().items():
        if not name.startswith(start.backbone_keys):  # new classes have the last rows
            tensors[name][tuple(map(slice, known.shape))] = known

    name_classes(encoder.class_names, classes, processor)
    queries = []
    for batch in batched(map(_spaced, classes), 128):
        ids = processor.encode_phrases([batch])["input_ids"]
        both = Spans.whole(ids), Spans.whole(ids, encoder.lexicon.prompt)
        queries.append(torch.cat(encoder.detector.embed_phrases(*both), 1))
    encoder.class_head.queries.copy_(torch.cat(queries))
    return model.eval()


def name_classes(names: ClassNames, classes: Sequence[str], processor: PamlProcessor) -> None:
    names.kinds.fill_(CONTENT)
    for kind, words in (FUNCTION_WORD, FUNCTION_WORDS), (SILENT, SILENT_WORDS):
        spelt = processor.tokenizer(sorted(words), add_special_tokens=False).input_ids
        names.kinds[[ids[0] for ids in spelt if len(ids) == 1]] = kind
    names.kinds[processor.tokenizer.all_special_ids] = SILENT
    names.spellings.copy_(_spell(classes, processor))


def _spell(classes: Sequence[str], processor: PamlProcessor) -> torch.Tensor:
    """A class goes by its name, by that with spaces, and by a last word that it shares: "pawn"
    stands for "white-pawn" and "black-pawn", but "hat" not for a lone "hard hat".
    """
    last_words = [_spaced(name).split()[-1].lower() for name in classes]
    counts, owners, table = Counter(last_words), dict[tuple[int, ...], str](), []
    for name, last in zip(classes, last_words, strict=True):
        spellings = [name, _spaced(name), last if counts[last] > 1 and last.isalpha() else name]
        rows = [ids[1:-1][:LONGEST] for ids in processor.tokenize(spellings)]
        if (other := owners.setdefault(tuple(rows[0]), name)) != name:
            raise PamlError(f"the model reads {other!r} and {name!r} as one name. Rename one.")
        table.append([row + [NO_TOKEN] * (LONGEST - len(row)) for row in rows])
    return torch.tensor(table)


def _spaced(name: str) -> str:
    return re.sub(r"[-_]+", " ", name).strip() or name
