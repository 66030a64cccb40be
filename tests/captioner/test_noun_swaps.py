"""A noun changes in a photo's tags and captions together."""

from random import Random

import pytest

from paml.captioning.regions.detection import read_tags
from paml.captioning.training.noun_swaps import NounSwaps, read_nouns

TAGS = ["man", "dog", "elephant", "hot dog", "grass"]
MAN, DOG, ELEPHANT, _, GRASS = range(5)


@pytest.mark.parametrize(
    ("caption", "swapped"),
    [
        ("A dog and a man.", "an elephant and a man."),
        ("a brown puppy near two dogs", "a brown elephant near two elephants"),
        ("the dog's hot dog in a doghouse", "the elephant's hot dog in a doghouse"),
    ],
)
def test_a_noun_changes_in_the_tags_and_in_every_caption(caption, swapped):
    edited = NounSwaps(TAGS, 1)([caption, "a dog"], [DOG, GRASS, DOG], Random(0))
    assert edited == ([swapped, "an elephant"], [ELEPHANT, GRASS, ELEPHANT])


@pytest.mark.parametrize(
    "photo",
    [
        (["a man on the grass"], [DOG, MAN]),  # no caption says the tag
        (["a dog on the grass"], [GRASS]),  # the detector missed it
        (["a dog and an elephant"], [DOG, ELEPHANT]),  # the other noun is there too
        (["ein hund im gras"], [DOG]),
        (["a dog"], []),
    ],
)
def test_any_other_photo_stays_as_it_is(photo):
    assert NounSwaps(TAGS, 1)(*photo, Random(0)) == photo


def test_the_share_is_how_often_a_noun_changes():
    swaps, rng = NounSwaps(TAGS, 0.25), Random(0)
    changed = sum(swaps(["a dog"], [DOG], rng)[1] == [ELEPHANT] for _ in range(2000))
    assert changed == pytest.approx(500, abs=60)


def test_every_listed_noun_is_one_of_the_built_in_tags():
    listed = {forms[0] for group in read_nouns() for forms in group}
    assert "dog" in listed and listed <= set(read_tags())
