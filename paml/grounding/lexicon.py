"""The words that a new `base` starts with: everyday names, and how its BERT spells each token."""

import tomllib
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ..core.batching import batched
from ..core.english import BASIC_COLOURS, plural, singular
from ..core.errors import PamlError

if TYPE_CHECKING:
    from modeling_paml.candidate_encoder import CandidateEncoder
    from modeling_paml.candidate_role_encoder import RoleEncoder
    from modeling_paml.candidate_roles import RoleTagger

NAMES_FILE = Path(__file__).with_name("names.toml")
END_OF_WORD = "</w>"


class EverydayName(NamedTuple):
    """sort: its section of the file. alike: the names on its line, itself among them.
    kinds: what it is a kind of.
    """

    sort: str
    alike: tuple[str, ...]
    kinds: tuple[str, ...]


@cache
def everyday_names() -> dict[str, EverydayName]:
    names = {}
    for sort, lines in tomllib.loads(NAMES_FILE.read_text("utf-8")).items():
        for line in lines.splitlines():
            wider, _, listed = line.rpartition(": ")
            kinds, alike = wider.split(", ") if wider else [], listed.replace("*", "").split(", ")
            for name, marked in zip(alike, listed.split(", "), strict=True):
                own = kinds if marked == name else [*kinds, alike[0]]
                names[name] = EverydayName(sort, tuple(alike), tuple(own))
    return names


def rare_words(tokenizer: Any, count: int) -> list[str]:
    """Whole words from the detector's vocabulary, evenly spread over it."""
    tokens = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    whole = (token.removesuffix(END_OF_WORD) for token in tokens if token.endswith(END_OF_WORD))
    words = [word for word in whole if word.isascii() and word.isalpha() and len(word) > 2]
    return [words[number * len(words) // count] for number in range(count)]


def add_lexicon(encoder: "CandidateEncoder", tokenizer: Any, reader: Any) -> None:
    """`tokenizer` is the detector's, and `reader` the text backbone's."""
    import torch  # late, since generating phrases needs only the names

    from modeling_paml.candidate_lexicon import PIECES, PROMPT, PROMPT_LENGTH

    lexicon, names = encoder.lexicon, everyday_names()
    if len(lexicon.names) != len(names):
        raise PamlError(f"num_names must be {len(names)}, the number in {NAMES_FILE.name}")
    batches = (tokenizer(batch, padding=True).input_ids for batch in batched(names, 128))
    with torch.no_grad():
        queries = [encoder.detector.embed_queries(torch.tensor(ids)) for ids in batches]
    lexicon.names.copy_(torch.cat(queries).half())  # rounded, so that they can be stored small
    prompt = tokenizer(PROMPT, add_special_tokens=False).input_ids[:PROMPT_LENGTH]
    lexicon.prompt.copy_(torch.tensor(prompt))

    tokens = tokenizer.convert_ids_to_tokens(range(len(lexicon.pieces)))
    texts = [(token or "").removesuffix(END_OF_WORD) for token in tokens]
    spelt = reader(texts, add_special_tokens=False)["input_ids"]
    spelt[tokenizer.bos_token_id] = [reader.cls_token_id]
    spelt[tokenizer.eos_token_id] = [reader.sep_token_id]
    lexicon.pieces.copy_(torch.tensor([(ids + [0] * PIECES)[:PIECES] for ids in spelt]))


def add_role_tables(encoder: "RoleEncoder", tokenizer: Any) -> None:
    import torch

    from modeling_paml.detector import Spans

    _add_singulars(tagger := encoder.tagger, tokenizer)
    tokens = tokenizer.convert_ids_to_tokens(range(len(tagger.word_ends)))
    tagger.word_ends.copy_(torch.tensor([(token or "").endswith(END_OF_WORD) for token in tokens]))
    ids = torch.tensor(tokenizer(list(BASIC_COLOURS), padding=True).input_ids)
    with torch.no_grad():
        queries = encoder.detector.embed_phrases(Spans.whole(ids), Spans.whole(ids, encoder.prompt))
    encoder.attribute_match.references.copy_(torch.cat(queries, 1).mean(0).half())


def _add_singulars(tagger: "RoleTagger", tokenizer: Any) -> None:
    """The last token of each plural, with that of its singular, where the others are the same."""
    vocabulary = tokenizer.get_vocab()
    irregular = {plural(name): name for name in everyday_names() if name.isalpha()}
    singulars = list(range(len(tagger.singulars)))
    for token, number in vocabulary.items():
        if (word := token.removesuffix(END_OF_WORD)) != token and word not in everyday_names():
            guesses = irregular.get(word, word), singular(word), word.removesuffix("s")
            known = (vocabulary.get(each + END_OF_WORD) for each in guesses if each != word)
            singulars[number] = next(filter(None, known), number)
    tagger.singulars.copy_(tagger.singulars.new_tensor(singulars))
    neutral = tokenizer(["thing", "things"], add_special_tokens=False).input_ids
    tagger.neutral_nouns.copy_(tagger.singulars.new_tensor([ids[-1] for ids in neutral]))
