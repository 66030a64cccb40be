"""The words that a new `base` starts with: everyday names, and how its BERT spells each token."""

import tomllib
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ..core.batching import batched
from ..core.errors import PamlError

if TYPE_CHECKING:
    from modeling_paml.candidate_encoder import CandidateEncoder

NAMES_FILE = Path(__file__).with_name("names.toml")
END_OF_WORD = "</w>"


class EverydayName(NamedTuple):
    """sort: its section of the file. alike: the names on its line, itself among them."""

    sort: str
    alike: tuple[str, ...]


@cache
def everyday_names() -> dict[str, EverydayName]:
    sections = tomllib.loads(NAMES_FILE.read_text("utf-8"))
    return {
        name: EverydayName(sort, tuple(line.split(", ")))
        for sort, lines in sections.items()
        for line in lines.splitlines()
        for name in line.split(", ")
    }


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
