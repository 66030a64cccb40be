import json
import re
from collections import defaultdict
from itertools import chain

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from paml.data import load_corpus
from paml.grounding.expressions import generate
from paml.grounding.expressions.generation import _caption_snippets
from paml.grounding.expressions.relations import by_belongings
from paml.grounding.expressions.scene import Scene
from paml.grounding.expressions.spatial import places
from paml.grounding.expressions.templates import SYNONYMS
from paml.grounding.expressions.vocabulary import parse
from paml.grounding.lexicon import everyday_names

VOC_SPELLINGS = "aeroplane", "motorbike", "sofa", "tvmonitor", "diningtable", "pottedplant"
LEFT, MIDDLE, RIGHT = ([x, 20, x + 25, 90] for x in (5, 37, 70))


def scene(*things):
    """Each thing is a phrase and a box on a 100 x 100 photo, then perhaps its members."""
    fields = ("phrase", "box", "members")
    base = {"width": 100, "height": 100, "members": None, "caption": None}
    return Scene([base | dict(zip(fields, thing, strict=False)) for thing in things])


def all_places(scene, noun=None):
    return [places(t, scene.distractors(t, noun)) for t in scene.things if t.is_single]


@pytest.fixture
def write(tmp_path):
    def write(*photos):
        rows = []
        for number, things in enumerate(photos):
            Image.new("RGB", (100, 100)).save(tmp_path / f"{number}.png")
            rows += [{"image": f"{number}.png", "phrase": p, "box": box} for p, box in things]
        (tmp_path / "boxes.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return tmp_path / "boxes.jsonl"

    return write


def phrases_by_box(path, seeds=40):
    corpus, found = load_corpus(path), defaultdict(set)
    for seed in range(seeds):
        for row in generate(corpus, 20, 0, seed).rows.to_list():
            found[row["phrase"]].add(tuple(row["box"]))
    return found


@pytest.mark.parametrize(
    ("phrase", "noun", "count"),
    [
        ("A young man", "man", 1),
        ("the cracked tile on the left", "tile", 1),
        ("Three puppies", "puppy", 3),
        ("some benches", "bench", 0),
        ("a group of women", "woman", 0),
        ("a man and a boy", "boy", 0),
        ("blue jeans", "jeans", 1),
        ("a bus", "bus", 1),
    ],
)
def test_a_phrases_noun_and_count(phrase, noun, count):
    assert parse(phrase)[1:] == (noun, count)


def test_places_in_a_row():
    three = scene(("a dog", LEFT), ("a puppy", MIDDLE), ("a dog", RIGHT))
    assert all_places(three) == [["left"], ["middle"], ["right"]]
    four = scene(*(("a cup", [x, 40, x + 20, 60]) for x in (0, 25, 50, 75)))
    assert all_places(four) == [["left"], ["second left"], ["second right"], ["right"]]


def test_places_by_height_and_size():
    dogs = scene(("a dog", [20, 45, 80, 100]), ("a dog", [42, 5, 58, 25]))
    assert all_places(dogs) == [["bottom", "front", "big"], ["top", "back", "small"]]


def test_nothing_is_said_of_things_that_are_too_close_to_tell():
    assert all_places(scene(("a dog", [30, 10, 40, 90]), ("a dog", [36, 10, 46, 90]))) == [[], []]


def test_a_noun_competes_only_with_what_it_could_mean():
    people = scene(("a woman", LEFT), ("a man", MIDDLE), ("a guy", RIGHT), ("a dog", [0, 0, 9, 9]))
    man = people.things[1]
    assert places(man, people.distractors(man, "man")) == ["left"]
    assert places(man, people.distractors(man, "person")) == ["middle"]


def test_a_group_of_unknown_members_blocks_and_one_of_known_members_does_not():
    group = ["three men", [5, 20, 95, 90]]
    assert all_places(scene(("a man", MIDDLE), group)) == [[]]
    members = [0, 0, 0.28, 1, 0.355, 0, 0.633, 1, 0.72, 0, 1, 1]
    assert all_places(scene(("a man", MIDDLE), [*group, members])) == [
        ["middle"],
        ["left"],
        ["right"],
    ]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(*[st.integers(0, 60)] * 2, *[st.integers(5, 40)] * 2), max_size=6))
def test_no_place_fits_two_things_and_a_mirror_swaps_the_sides(boxes):
    found, mirrored = (
        all_places(scene(*(("a dog", [at(x, w), y, at(x, w) + w, y + h]) for x, y, w, h in boxes)))
        for at in (lambda x, w: x + 0.01, lambda x, w: 99.99 - x - w)
    )
    flat = [place for each in found for place in each]
    assert len(flat) == len(set(flat))
    assert not any("left" in a and "left" in b for a, b in zip(found, mirrored, strict=True))


def test_clothes_and_neighbours_pick_out_their_person(write):
    found = phrases_by_box(
        write(
            [
                *(
                    ("a man", LEFT),
                    ("a blue shirt", [6, 35, 29, 60]),
                    ("a red hat", [9, 20, 25, 28]),
                ),
                *(("a man", RIGHT), ("a red cap", [75, 20, 90, 28]), ("a dog", [52, 70, 69, 90])),
            ]
        ),
        seeds=150,
    )
    for phrase in ("the man in the blue shirt", "blue shirt", "left guy"):
        assert found[phrase] == {tuple(LEFT)}
    assert found["the man next to the dog"] == {tuple(RIGHT)}
    assert not any("red" in phrase for phrase in found)  # both wear one
    assert all(len(boxes) == 1 for boxes in found.values())


def test_an_absent_phrase_is_of_a_kind_that_the_photo_lacks(write):
    man = [("a man", LEFT), ("a hat", [9, 20, 25, 28]), ("the grass", [0, 80, 100, 100])]
    corpus = load_corpus(write(man, [("a dog", LEFT)], [("a puppy", LEFT), ("a woman", RIGHT)]))
    rows = generate(corpus, 0, 9).rows.to_list()
    assert all(row["box"] is None and row["generated"] for row in rows)
    assert sorted((row["image"][-5], row["phrase"]) for row in rows) == [
        *(("0", "a dog"), ("0", "a puppy")),
        *(("1", "a hat"), ("1", "a man"), ("1", "a woman")),
    ]


def test_the_command_writes_marked_rows_that_read_back(paml, write, tmp_path):
    data = write([("a dog", LEFT), ("a dog", RIGHT)], [("a cup", LEFT), ("a cup", RIGHT)])
    command = (
        "data",
        "generate",
        data,
        *("--absent-phrases", 1, "--seed", 3),
        *("--out", tmp_path / "new" / "more.jsonl"),
    )
    assert paml(*command)[0] == 0
    fields = ["image", "phrase", "box", "generated"]
    read = load_corpus(tmp_path / "new" / "more.jsonl").rows.select_columns(fields).to_list()
    assert read == generate(load_corpus(data), 8, 1, 3).rows.select_columns(fields).to_list()
    assert all(row["generated"] for row in read) and sum(not row["box"] for row in read) == 2
    assert not any(load_corpus(data).rows["generated"])
    assert "already exists" in paml(*command)[2]


def test_flickrs_captions_and_groups_give_expressions(shared_data):
    corpus = load_corpus(shared_data / "flickr30k_entities", "val")
    own, made = corpus.rows.to_list(), generate(corpus, 12, 0).rows.to_list()
    boxes = {(row["image"], *row["box"]) for row in own}
    captions = " ".join(re.sub(r"\W+", " ", row["caption"].lower()) for row in own)
    assert sum((row["image"], *row["box"]) not in boxes for row in made) > 100
    assert sum(len(row["phrase"]) > 30 and row["phrase"] in captions for row in made) > 100
    for row in made:
        x0, y0, x1, y1 = row["box"]
        assert -1e-6 <= x0 < x1 <= row["width"] + 1e-6 and -1e-6 <= y0 < y1 <= row["height"] + 1e-6
        if row["phrase"].startswith("leftmost"):
            assert x0 + x1 < 1.1 * row["width"]


def test_a_belonging_names_only_the_person_who_has_it():
    ball, shared = [8, 50, 20, 62], [25, 50, 42, 62]
    both = scene(("a girl", LEFT), ("a girl", MIDDLE), ("a red ball", ball), ("a rope", shared))
    first, second = (by_belongings(t, both.distractors(t), both) for t in both.things[:2])
    assert (first, second) == (["* with ball", "the * with the red ball"], [])


def test_a_snippet_runs_from_the_thing_to_the_next_one_in_its_caption():
    caption = "A boy waves as an old man is holding a red cup near a door ."
    things = [("A boy", LEFT), ("an old man", RIGHT), ("a red cup", MIDDLE), ("a door", LEFT)]
    both = scene(*things)
    for row in both.rows:
        row["caption"] = caption
    assert [list(_caption_snippets(thing, both)) for thing in both.things[1:]] == [
        ["old man holding red cup"],
        [],
    ]


def test_no_list_of_names_has_one_of_pascal_vocs_spellings():
    listed = {*everyday_names(), *SYNONYMS, *chain(*SYNONYMS.values())}
    assert "couch" in listed and listed.isdisjoint(VOC_SPELLINGS)
