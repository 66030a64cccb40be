"""The built-in `base` on the example photo: an astronaut, whose helmet lies at the right."""

import pytest
import torch

from paml import Grounder
from paml.core.example import example_photo
from paml.grounding.evaluation.overlap import best_iou
from paml.grounding.example_views import Example
from paml.grounding.examples import Examples

HELMET, HAIR, WOMAN = [275, 340, 512, 512], [150, 10, 310, 155], [20, 15, 365, 512]


@pytest.fixture(scope="module")
def ground():
    return Grounder.load("base", "cpu")


@pytest.fixture(scope="module")
def ask(ground):
    photo = ground.encode(example_photo())
    return lambda *phrases, **options: ground(photo, phrases, **options)


@pytest.mark.parametrize(
    "phrase",
    [
        *("a bus", "the left helmet", "the second woman from the left", "the woman with a dog"),
        *("the woman in a yellow hat", "the woman in a blue suit", "the woman in green"),
        *("a black dog", "black dog", "a tiger", "a banjo"),
    ],
)
def test_what_is_not_there_gets_no_box(ask, phrase):
    assert ask(phrase) == []


@pytest.mark.parametrize(
    ("phrase", "box"),
    [
        ("the helmet on the right", HELMET),
        ("the left helmet", HELMET),
        ("the helmet next to the woman", HELMET),
        ("the hair of the woman", HAIR),
    ],
)
def test_the_subject_decides_what_is_boxed(ask, phrase, box):
    [found] = ask(phrase, threshold=0)
    assert best_iou(found["box"], [box], (512, 512)) > 0.5


@pytest.mark.parametrize("phrase", ["the woman in an orange suit", "the woman in orange"])
def test_a_true_colour_keeps_its_box(ask, phrase):
    [found] = ask(phrase)
    assert best_iou(found["box"], [WOMAN], (512, 512)) > 0.8


@pytest.mark.parametrize("phrases", [("woman", "person"), ("helmet", "black helmet")])
def test_labels_that_fit_one_object_both_keep_it(ask, phrases):
    assert {row["phrase"] for row in ask(*phrases, all_instances=True)} == set(phrases)


def test_a_plural_gives_the_instances_of_its_singular(ask):
    one, several = (ask(name, all_instances=True)[0] for name in ("flag", "flags"))
    assert best_iou(several["box"], [one["box"]], (512, 512)) > 0.8


@pytest.mark.parametrize(
    ("phrase", "penalty"),
    [
        *(("dog", 0), ("zebras", 0), ("a fire hydrant", 0), ("the woman with a flag", 0)),
        *(("the left one", 0), ("flag", 1), ("an ant", 1), ("the flag behind the woman", 1)),
    ],
)
def test_a_subject_that_training_did_not_have_must_be_surer(
    ground, ask, monkeypatch, phrase, penalty
):
    [found] = ask(phrase, threshold=0)
    monkeypatch.setattr(ground.model.config, "familiar_nouns", None)
    [before] = ask(phrase, threshold=0)
    fall = torch.tensor(before["score"]).logit() - torch.tensor(found["score"]).logit()
    assert fall / ground.model.scorer.calibration[0] == pytest.approx(penalty, abs=1e-3)
    assert found["box"] == pytest.approx(before["box"], abs=1e-3)


def test_a_taught_class_is_familiar(ground):
    taught = ground.with_examples(Examples([Example(example_photo(), [("gizmo", HELMET)])]))
    photo, phrases = taught.encode(example_photo()), ["the right gizmo", "the left flag"]
    own, other = (row["score"] for row in taught(photo, phrases, 0))
    taught.model.config.familiar_nouns = None
    own_before, other_before = (row["score"] for row in taught(photo, phrases, 0))
    assert own == own_before and other < other_before
