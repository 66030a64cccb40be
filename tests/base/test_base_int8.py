"""The real base-int8, built as a user's first command builds it."""

import json

import pytest

from paml import Grounder
from paml.core.example import PHRASES, example_photo
from paml.grounding.evaluation.overlap import box_ious
from paml.grounding.onnx.export import settings_for
from support import run_python

ASKED = ["the woman", "a flag"]


@pytest.fixture(scope="module")
def ground():
    script = "import sys; sys.modules.update(torch=None, transformers=None); import paml.__main__"
    run_python("-c", script, "ground", "example", "dog", "--model", "base-int8")
    return Grounder.load("base-int8")


def test_its_graphs_are_those_of_todays_base(ground):
    """If not, run `python -m paml.weights.graphs`."""
    base, phrases = Grounder.load(device="cpu").backend, [*PHRASES, "the hat above two dogs"]
    assert ground.backend.settings == settings_for(base.model, base.processor, "int8")
    photo = base.encode([example_photo()])
    arrays = {name: each.numpy() for name, each in zip(photo._fields, photo[:5], strict=False)}

    def answers(backend, features):
        [found], _ = backend.ground(features, [phrases])
        [estimate] = backend.estimate(features, [phrases])
        flags = *estimate["is_name"], *estimate["is_bound"]
        return [*found["scores"], *estimate["candidate_scores"][:, 0], *flags]

    assert answers(ground.backend, [arrays]) == pytest.approx(answers(base, photo), abs=0.15)


@pytest.mark.parametrize("flags", [[], ["--all"], ["--size", 384], ["--size", 384, "--tiles"]])
def test_it_finds_what_base_finds(paml, ground, flags):
    flags = flags if "--all" in flags else [*flags, "--threshold", 0]
    ours, theirs = (
        json.loads(paml("ground", "example", *ASKED, "--json", "--model", model, *flags)[1])
        for model in ("base-int8", "base")
    )
    assert [row["phrase"] for row in ours] == [row["phrase"] for row in theirs] != []
    boxes = ([row["box"] for row in rows] for rows in (ours, theirs))
    assert box_ious(*boxes, [512, 512]).min() > 0.5  # a near tie may tip


def test_a_phrases_box_hardly_depends_on_the_other_phrases(ground):
    photo, phrases = ground.encode(example_photo()), [*PHRASES, *(f"a {n}" for n in range(20))]
    together = ground(photo, phrases, 0)
    for phrase, row in zip(PHRASES, together, strict=False):
        ground.backend.phrases.kept.clear()
        [alone] = ground(photo, [phrase], 0)
        assert alone["box"] == pytest.approx(row["box"], abs=1)
        assert alone["score"] == pytest.approx(row["score"], abs=0.02)
