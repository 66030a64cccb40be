"""Rows from detection data in which one word decides, and the mosaics that they are made on."""

from collections import defaultdict
from random import Random

import numpy as np
from PIL import ImageColor

from paml import load_corpus
from paml.grounding.expressions import make_mosaics
from paml.grounding.expressions.clauses import clauses
from paml.grounding.expressions.contrasts import by_colour, misfits, negations
from paml.grounding.expressions.scene import Thing
from paml.grounding.expressions.spatial import ordinals
from paml.processing.photos import load_photo
from support import COLOURS, write_detection


def thing(name, *box):
    return Thing({"phrase": name}, box)


LEFT, RIGHT = thing("person", 0.05, 0.1, 0.25, 0.6), thing("person", 0.6, 0.1, 0.8, 0.6)
TIE = thing("tie", 0.12, 0.2, 0.18, 0.4)


def meanings(generate, *arguments):
    found = defaultdict(set)
    for seed in range(200):
        for phrase, things in generate(*arguments, Random(seed)):
            found[phrase].add(tuple(things))
    assert all(len(own) == 1 for own in found.values())
    return {phrase: own.pop() for phrase, own in found.items()}


def test_a_negation_means_all_that_lack_the_thing():
    said = meanings(negations, [LEFT, RIGHT], [TIE], "dog")
    assert said["the person with no tie"] == said["the person not wearing a tie"] == (RIGHT,)
    assert said["the person without a dog"] == (LEFT, RIGHT)
    assert meanings(negations, [LEFT], [TIE], "dog")["the person with no tie"] == ()


def test_a_misfit_is_false_of_every_instance():
    said = meanings(misfits, [LEFT], [thing("cup", 0.7, 0.8, 0.8, 0.9)], "dog")
    assert set(said.values()) == {()}
    assert {"the right person", "the person below the cup", "the person with a dog"} <= set(said)
    assert said.keys().isdisjoint(["the left person", "the person above the cup"])


def test_a_colour_that_picks_one_out_gives_its_negation_and_a_wrong_one():
    said = meanings(
        by_colour, [LEFT, RIGHT], {LEFT: ["man in red"], RIGHT: ["tall blue guy left of no one"]}
    )
    assert said["the person not wearing red"] == (RIGHT,) and said["man in green"] == ()
    assert "man in blue" not in said


def test_above_singles_out_the_one_that_is_in_line():
    first, second = thing("dog", 0.1, 0.1, 0.4, 0.4), thing("dog", 0.6, 0.1, 0.9, 0.4)
    cup = thing("cup", 0.1, 0.6, 0.4, 0.9)
    assert {(c.templates[0], c.singles_out) for c in clauses(first, [second], [cup])} == {
        ("above *", True)
    }
    assert not list(clauses(second, [first], [cup]))


def test_an_ordinal_counts_from_either_end_unless_the_order_is_unclear():
    row = [thing("cup", x, 0.4, x + 0.1, 0.6) for x in (0.0, 0.2, 0.4, 0.6)]
    assert ordinals(row[1], [row[0], *row[2:]]) == ["second left", "third right"]
    assert ordinals(row[3], row[:3]) == ["fourth left"]
    assert ordinals(row[1], [row[0], thing("cup", 0.22, 0.4, 0.32, 0.6)]) == []


def test_a_mosaics_boxes_lie_on_their_objects(tmp_path):
    corpus = load_corpus(write_detection(tmp_path, range(12)))
    mosaics = make_mosaics(corpus, 20, seed=0)
    rows = [row for row in mosaics.rows.to_list() if row["phrase"] in COLOURS]
    assert len(mosaics.photos) == 20 and len(rows) >= 80
    for row in rows:
        inner = np.array(load_photo(row["image"]).crop(row["box"]))
        assert np.abs(np.median(inner, (0, 1)) - ImageColor.getrgb(row["phrase"])).max() < 30
        assert load_photo(row["image"]).size == (row["width"], row["height"])
    assert make_mosaics(corpus, 20, seed=0).rows.to_list() == mosaics.rows.to_list()
