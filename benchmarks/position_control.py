"""A positive control for the captioner's position encodings: can each one tell where things are?

    python -m benchmarks.position_control

A tiny captioner learns drawn scenes with the box numbers withheld, so that its encoding is all that
it has to go by. It then captions scenes that it has not seen. Chance is 25%.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from transformers import BertTokenizer

from modeling_paml.configuration_oscar import OscarConfig
from modeling_paml.modeling_oscar import OscarModel
from paml.captioning.loading import load_captioner
from paml.captioning.presets import SPECIAL_TOKENS, processor_for
from paml.core.models import save_model
from paml.processing.image_processing_paml import PamlImageProcessor

from .position_rows import ROWS, add_row_arguments, run_flags, train
from .scenes import FEATURES, RELATIONS, SIDE, WORDS, Scene, make_scene, write_scenes

RECIPE = str(Path(__file__).with_suffix(".toml"))
TOKENS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS)
WIDTH = 64
TINY = {
    "vocab_size": len(TOKENS),
    "hidden_size": WIDTH,
    "num_hidden_layers": 1,
    "num_attention_heads": 8,
    "intermediate_size": 2 * WIDTH,
    "dropout": 0.0,
    "max_caption_length": 12,
    "max_tag_length": 4,
    "max_regions": 3,
    "region_size": FEATURES,
    "use_masked_slots": True,
}


def write_untrained(folder: Path, row: str, seed: int) -> None:
    tokenizer = BertTokenizer(vocab={token: number for number, token in enumerate(TOKENS)})
    special = {name: getattr(tokenizer, name) for name in SPECIAL_TOKENS}
    torch.manual_seed(seed)
    model = OscarModel(OscarConfig(**TINY, **special, **ROWS[row]))
    for layer in model.modules():
        if isinstance(layer, nn.Linear):  # the gain that BERT's start has at BERT-base's width
            nn.init.normal_(layer.weight, std=0.02 * (768 / WIDTH) ** 0.5)
    save_model(model, processor_for(model, PamlImageProcessor(SIDE, False), tokenizer), folder)


def no_box_numbers(boxes_cxcywh: Tensor) -> Tensor:
    return boxes_cxcywh.new_zeros(*boxes_cxcywh.shape[:-1], 6)


def score(folder: Path, scenes: list[Scene]) -> tuple[float, float]:
    """The percentages of greedy captions with the right relation, and with all else right."""
    model, processor = load_captioner(folder)
    regions, sizes = [scene.regions for scene in scenes], [(SIDE, SIDE)] * len(scenes)
    inputs: dict[str, Any] = processor.encode_regions(regions, sizes)
    captions = processor.batch_decode(model.generate(**inputs, num_beams=1))
    relations = others = 0
    for scene, caption in zip(scenes, captions, strict=True):
        relations += [name for name in RELATIONS if name in caption] == [scene.relation]
        others += caption in (scene.caption.replace(scene.relation, name) for name in RELATIONS)
    return 100 * relations / len(scenes), 100 * others / len(scenes)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recipe", default=RECIPE)
    parser.add_argument("--scenes", type=int, default=4000, help="to train on")
    parser.add_argument("--test-scenes", type=int, default=1000)
    add_row_arguments(parser, seeds=[0])
    args = parser.parse_args(argv)
    unseen = [make_scene(args.scenes + number) for number in range(args.test_scenes)]
    print(f"| {len(unseen):,} scenes, % for each seed | Relation right | All other words right |")
    print("|---|---|---|")
    withheld = patch("modeling_paml.oscar_embeddings.box_numbers", no_box_numbers)
    with TemporaryDirectory() as scratch, withheld:
        data = write_scenes(Path(scratch, "scenes"), range(args.scenes))
        flags = "--data", data, "--regions", data.with_name("regions"), "--recipe", args.recipe
        for number, row in enumerate(args.rows):
            scores = []
            for seed in args.seeds:
                start, end = (Path(scratch, f"{number}-{seed}-{name}") for name in ("start", "end"))
                write_untrained(start, row, seed)
                train(*flags, "--init", start, "--output", end, *run_flags(args, row, seed))
                scores.append(score(end, unseen))
            cells = (", ".join(map("{:.1f}".format, own)) for own in zip(*scores, strict=True))
            print(f"| {row} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
