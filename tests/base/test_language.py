"""The built-in `base` on the example photo: an astronaut, whose helmet lies at the right."""

import pytest

from paml import Grounder
from paml.core.example import example_photo
from paml.grounding.evaluation.overlap import best_iou

HELMET, HAIR, WOMAN = [275, 340, 512, 512], [150, 10, 310, 155], [20, 15, 365, 512]


@pytest.fixture(scope="module")
def ask():
    ground = Grounder.load("base", "cpu")
    photo = ground.encode(example_photo())
    return lambda *phrases, **options: ground(photo, phrases, **options)


@pytest.mark.parametrize(
    "phrase",
    [
        *("a bus", "the left helmet", "the second woman from the left", "the woman with a dog"),
        *("the woman in a yellow hat", "the woman in a blue suit", "the woman in green"),
        *("a black dog", "black dog"),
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
