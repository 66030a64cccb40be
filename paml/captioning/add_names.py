"""`python -m paml.captioning.add_names MODEL OUTPUT` gives a captioner names to constrain it."""

import argparse
import re
import shutil
import sys
import tomllib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from modeling_paml.modeling_oscar import OscarModel
from modeling_paml.oscar_naming import Names

from ..core.downloads import locate
from ..core.english import plural
from ..core.errors import PamlError, run_command
from ..core.files import atomic_folder
from ..core.models import save_model
from ..core.outputs import claim
from ..core.provenance import TRAINING_FILE
from .loading import load_captioner, set_size
from .regions.detection import PretrainedDetector

NAMES_FILE = Path(__file__).parent / "regions" / "names.toml"
KINDS = "people", "familiar", "animals", "vehicles", "things"  # in the model's order


@torch.no_grad()
def add_names(
    model: OscarModel,
    tokenizer: Any,
    lists: dict[str, Any],
    embed: Callable[[Sequence[str]], Tensor],
) -> None:
    """`lists` is laid out as NAMES_FILE is. `embed` gives the detector's queries for bare nouns."""

    def encode(text: str) -> list[int]:
        return tokenizer(text, add_special_tokens=False)["input_ids"]

    def whole_tokens(words: list[str]) -> list[int]:
        """One piece of a longer word could be part of any other."""
        return [ids[0] for ids in map(encode, words) if len(ids) == 1]

    entries = [
        (kind, query, said.split("/"))
        for kind, section in enumerate(KINDS)
        for line in lists.get(section, "").splitlines()
        for query, _, said in (entry.strip().rpartition(": ") for entry in line.split(","))
    ]
    model.config.num_names = len(entries)
    nouns = [query or re.sub("^an? ", "", phrase) for _, query, (phrase, *_) in entries]
    queries = embed(nouns)
    names = model.names = Names(model.config, queries.shape[1])
    names.embeddings.copy_(queries)
    names.link.fill_(encode(lists["link"])[0])
    for row, (kind, _, (phrase, *others)) in enumerate(entries):
        forms = [form for word in (phrase.split()[-1], *others) for form in (word, plural(word))]
        names.kinds[row] = kind
        for table, ids in (names.phrases, encode(phrase)), (names.words, whole_tokens(forms)):
            table[row] = torch.tensor(ids + [-1] * (table.shape[1] - len(ids)))
    # A piece that goes on with a word would turn "a salad" into "a salader".
    endings = [number for token, number in tokenizer.get_vocab().items() if token.startswith("##")]
    names.unsuited.zero_()
    for row, section in zip(names.unsuited, KINDS, strict=True):
        listed = " ".join(lists["unsuited"].get(each, "") for each in ("all", section))
        row[[*endings, *whole_tokens(listed.split())]] = True


def copy_with_names(source: str, output: Path, size: int | None = None) -> None:
    model, processor = load_captioner(source)
    config, folder = model.config, locate(source)
    if model.detector is None:
        raise PamlError(f"{source}: it has no detector, which is what finds the names")
    set_size(model, processor, size)
    with claim([output], [folder]), atomic_folder(output) as staged:
        embed = PretrainedDetector(str(config.vision_backbone), config.vision_revision).embed
        add_names(model, processor.tokenizer, tomllib.loads(NAMES_FILE.read_text("utf-8")), embed)
        save_model(model, processor, staged)
        if (folder / TRAINING_FILE).exists():
            shutil.copyfile(folder / TRAINING_FILE, staged / TRAINING_FILE)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a folder, a Hub id or a built-in name")
    parser.add_argument("output", type=Path, help="a new folder")
    parser.add_argument("--size", type=int, metavar="N", help="the copy's default size, in pixels")
    args = parser.parse_args()
    sys.exit(run_command(lambda: copy_with_names(args.model, args.output, args.size)))
