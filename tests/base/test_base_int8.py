"""The real base-int8, built as a user's first command builds it."""

import json

import pytest

from paml import Grounder
from paml.core.example import PHRASES, example_photo
from paml.grounding.evaluation.overlap import box_ious

ASKED = ["the woman", "a flag"]


@pytest.fixture(scope="module")
def ground():
    return Grounder.load("base-int8")


@pytest.mark.parametrize("flags", [[], ["--all"], ["--size", 384], ["--size", 384, "--tiles"]])
def test_it_finds_what_base_finds(paml, ground, flags):
    flags = flags if "--all" in flags else [*flags, "--threshold", 0]
    ours, theirs = (
        json.loads(paml("ground", "example", *ASKED, "--json", "--model", model, *flags)[1])
        for model in ("base-int8", "base")
    )
    assert [row["phrase"] for row in ours] == [row["phrase"] for row in theirs] != []
    boxes = ([row["box"] for row in rows] for rows in (ours, theirs))
    assert box_ious(*boxes, [512, 512]).min() > 0.85


def test_a_phrases_box_does_not_depend_on_the_other_phrases(ground):
    photo, phrases = ground.encode(example_photo()), [*PHRASES, *(f"a {n}" for n in range(20))]
    together = ground(photo, phrases, 0)
    for phrase, row in zip(PHRASES, together, strict=False):
        ground.backend.phrases.kept.clear()
        [alone] = ground(photo, [phrase], 0)
        assert alone["box"] == pytest.approx(row["box"], abs=0.01)
        assert alone["score"] == pytest.approx(row["score"], abs=1e-4)
