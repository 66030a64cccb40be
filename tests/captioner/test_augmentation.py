"""Noun swaps, and photos that lose their people."""

from random import Random

import pytest
import torch

from modeling_paml.oscar_detector import Regions
from paml.captioning.regions.detection import read_tags
from paml.captioning.training.augmentation import Augmentation, View

TAGS = ["man", "hat", "dog", "elephant", "bicycle", "hot dog", "grass"]


@pytest.mark.parametrize(
    ("caption", "swapped"),
    [
        ("A dog and a man.", "an elephant and a man."),
        ("a brown puppy near two dogs", "a brown elephant near two elephants"),
        ("the dog's hot dog in a doghouse", "the elephant's hot dog in a doghouse"),
    ],
)
def test_a_noun_changes_in_the_tags_and_in_every_caption(caption, swapped):
    photo = View([caption, "a dog"], ["dog", "grass", "dog"])
    edited = Augmentation(TAGS, 1, 0)(photo, Random(0))
    assert edited == View([swapped, "an elephant"], ["elephant", "grass", "elephant"])


@pytest.mark.parametrize(
    "photo",
    [
        View(["a man on the grass"], ["dog", "man"]),  # no caption says the tag
        View(["a dog on the grass"], ["grass"]),  # the detector missed it
        View(["a dog and an elephant"], ["dog", "elephant"]),  # the other noun is there too
        View(["ein hund im gras"], ["dog", "man"]),
    ],
)
def test_any_other_photo_stays_as_it_is(photo):
    assert Augmentation(TAGS, 1, 1)(photo, Random(0)) == photo


@pytest.mark.parametrize(
    ("caption", "rest"),
    [
        ("A man rides his old bike down a hill .", "an old bike down a hill"),
        ("a man in a hat on a bike in the park while it rains", "a bike in the park"),
        ("a man with a bicycle on a street and smiling", "a bicycle on a street"),
        ("a man rides a bike with his son", None),
        ("a man rides a bike in red shorts", None),
        ("a man rides a bike", None),
        ("a man on a bike in the", None),
        ("a man sits on a bench in the park", None),
    ],
)
def test_a_photo_loses_its_people_where_a_caption_places_a_tagged_thing(caption, rest):
    photo = View([caption.lower(), "a cyclist"], ["man", "bicycle", "hat", "grass"])
    without = View([rest, rest], [None, "bicycle", None, "grass"])
    assert Augmentation(TAGS, 0, 1)(photo, Random(0)) == (without if rest else photo)


def test_regions_keep_their_features_and_boxes_and_the_removed_go_last():
    places = torch.arange(4.0).expand(2, 4)[..., None]
    tags = torch.tensor([[0, 2, 1, 6], [0, 6, 0, 0]])
    scores = torch.tensor([[0.9, 0.8, 0.7, 0.6], [0.9, 0.8, 0, 0]])
    captions = [["a man walks a dog on the grass"], ["a man"]]
    regions = Regions(places, -places, tags, scores)
    captions, edited = Augmentation(TAGS, 1, 1).batch(captions, regions, [Random(0), Random(1)])
    assert captions == [["an elephant on the grass"], ["a man"]]
    assert edited.features[..., 0].tolist() == [[1, 3, 0, 2], [0, 1, 2, 3]]
    assert edited.boxes_cxcywh.equal(-edited.features)
    assert edited.tags[:, :2].tolist() == [[3, 6], [0, 6]] and tags[0, 1] == 2
    assert edited.scores.equal(torch.tensor([[0.8, 0.6, 0, 0], [0.9, 0.8, 0, 0]]))


def test_every_listed_noun_is_one_of_the_built_in_tags():
    class Anything:
        def __contains__(self, _):
            return True

    listed = Augmentation(Anything(), 0, 0)
    assert {*listed.peers, *listed.people} <= set(read_tags())
