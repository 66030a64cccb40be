"""Overlapping tiles: where they lie, and how their boxes are merged."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from paml import Grounder
from paml.processing.resize_and_pad import ResizeAndPad
from paml.processing.suppression import CrowdWarning
from paml.processing.tile_merging import Proposals, cut_edges, merge_answers
from paml.processing.tiles import strip_windows, windows_of
from support import squares

WHOLE, LEFT = (0, 0, 700, 100), (0, 0, 400, 100)


def test_a_photo_has_four_tiles_and_a_large_one_twelve():
    assert windows_of(700, 525, False) == [(0, 0, 700, 525)]
    corners = [(0, 0, 400, 300), (300, 0, 700, 300), (0, 225, 400, 525), (300, 225, 700, 525)]
    assert windows_of(700, 525, True) == [(0, 0, 700, 525), *corners]
    assert len(windows_of(4000, 3000, True)) == len(windows_of(12000, 9000, True)) == 13


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 12000), st.integers(1, 12000), st.floats(0, 1), st.floats(0, 1))
def test_a_small_object_is_whole_in_some_tile(width, height, x, y):
    whole, *tiles = windows_of(width, height, True)
    assert len(tiles) <= 32 and all(
        0 <= a < c <= width and 0 <= b < d <= height for a, b, c, d in tiles
    )
    size = np.array([width, height])
    low = [x, y] * size * 0.99
    box = np.array([*low, *(low + size * 0.01)])
    assert not tiles or any(not cut_edges(box, tile, whole).any() for tile in tiles)


def test_only_an_inner_edge_cuts_a_box():
    boxes = np.array([[0, 0, 50, 100], [350, 10, 399, 50], [350, 10, 385, 50]])
    assert cut_edges(boxes, LEFT, WHOLE).any(-1).tolist() == [False, True, False]


def test_a_tile_answers_only_where_the_whole_photo_is_unsure():
    whole = Proposals(np.array([[500.0, 0, 600, 50]] * 3), np.array([0.6, 0.2, 0.2]))
    tile = Proposals(np.array([[5.0, 5, 9, 9]] * 2 + [[300, 5, 400, 9]]), np.full(3, 0.9))
    boxes, scores = merge_answers([whole, tile], [WHOLE, LEFT], sure=0.5)
    assert boxes[:, 0].tolist() == [500, 5, 500] and scores.tolist() == [0.6, 0.9, 0.2]


class RedFinder:
    """A backend that boxes red things, from the left. It is sure only of those that are wide enough
    in its view. "left" means the first, however faint, and "blue" nothing.
    """

    device, precision, classes = "cpu", "fp32", ()

    def __init__(self, threshold=None):
        self.resize_and_pad = fit = ResizeAndPad(200, False, [0] * 3, [1] * 3)
        fit.threshold, fit.instance_threshold, self.views = threshold, 0.5, 0

    def resize(self, size):
        assert size is None

    def encode(self, photos):
        self.views += len(photos)
        return [np.asarray(photo.getchannel("R")) > 127 for photo in photos]

    def ground(self, features, phrases, threshold=0):
        return list(map(self._predict, features, phrases)), None

    def _predict(self, is_red, phrases):
        corners = np.full((64, 4), 0.5)
        found = [
            (x0, y0, x1, y1)
            for left, right in runs(is_red.any(0))
            for y0, y1 in runs(is_red[:, left:right].any(1))
            for x0, x1 in left + runs(is_red[y0:y1, left:right].any(0))
        ][:64]
        corners[: len(found)] = np.reshape(found, (-1, 4)) / 200
        sides = corners[:, 2:] - corners[:, :2]
        red = np.select([sides[:, 0] > 0.04, sides[:, 0] > 0], [0.9, 0.2])
        by_phrase = {"red": red, "left": red * (np.arange(64) == 0), "blue": red * 0}
        scores = np.array([by_phrase[phrase] for phrase in phrases])
        boxes = np.tile(np.hstack([corners[:, :2] + sides / 2, sides]), (len(phrases), 1, 1))
        answers = {"pred_boxes": boxes[:, 0], "scores": scores[:, 0]}
        answers["is_plain"] = np.array([phrase != "left" for phrase in phrases], float)
        return answers | {"candidate_boxes": boxes, "candidate_scores": scores}


def runs(is_set):
    return np.flatnonzero(np.diff(is_set, prepend=False, append=False)).reshape(-1, 2)


def with_red(size, boxes):
    photo = Image.new("RGB", size)
    for box in boxes:
        photo.paste("red", box)
    return photo


def boxes_of(rows):
    return np.array(sorted(row["box"] for row in rows))


@pytest.mark.parametrize("size", [(80, 10), (1792, 224), (1080, 20000), (16000, 2000), (700, 300)])
def test_a_strips_tiles_are_near_square(size):
    tiles = np.array(strip_windows(*size))
    sides = tiles[:, 2:] - tiles[:, :2]
    assert (sides.max(1) <= 1.5 * sides.min(1)).all() and tuple(tiles[-1, 2:]) == size


@pytest.mark.parametrize("is_tall", [False, True])
@pytest.mark.parametrize("tiles", [None, True])
def test_each_thing_in_a_strip_is_found_once_and_whole(is_tall, tiles):
    order = [1, 0, 3, 2] if is_tall else [0, 1, 2, 3]
    boxes = np.array([[20, 10, 60, 60], [240, 20, 330, 80], [420, 30, 1200, 70]])[:, order]
    photo = with_red((200, 1600) if is_tall else (1600, 200), boxes.tolist())
    found = Grounder(RedFinder(0.3), tiles=tiles)(photo, ["red", "blue"], all_instances=True)
    np.testing.assert_allclose(boxes_of(found), sorted(boxes.tolist()), atol=3)


@pytest.mark.parametrize("all_instances", [False, True])
def test_the_whole_strip_says_which_is_the_left_one(all_instances):
    photo = with_red((1600, 200), boxes := [[x, 50, x + 40, 90] for x in (430, 820, 1300)])
    found = Grounder(RedFinder(0.3))(photo, ["left", "blue"], all_instances=all_instances)
    np.testing.assert_allclose(boxes_of(found), boxes[:1], atol=3)


@pytest.mark.parametrize(
    ("size", "threshold", "tiles"),
    [((400, 200), 0.3, None), ((1600, 200), 0.3, False), ((1600, 200), None, None)],
    ids=["an ordinary photo", "turned off", "a model with no threshold"],
)
def test_one_view_is_all(size, threshold, tiles):
    backend, photo = RedFinder(threshold), with_red(size, [[100, 50, 200, 150]])
    assert len(Grounder(backend, tiles=tiles)(photo, ["red"], all_instances=True)) == 1
    assert backend.views == 1


@pytest.mark.parametrize("side", [30, 60], ids=["unsure", "a full list"])
def test_a_crowd_gets_tiles_or_a_warning(side):
    corners = [(x, y) for x in range(20, 1000, 100) for y in range(20, 1000, 100)]
    photo = with_red((1000, 1000), [(x, y, x + side, y + side) for x, y in corners])
    ground = Grounder(backend := RedFinder(0.3))
    encoded = ground.encode(photo)
    assert ground(encoded, ["blue"], all_instances=True) == [] and backend.views == 1
    assert len(ground(encoded, ["red"], all_instances=True)) == 100
    assert len(ground(encoded, ["red"])) == 1 and backend.views == 5
    with pytest.warns(CrowdWarning, match="some may be left out"):
        assert len(Grounder(backend, tiles=False)(photo, ["red"], all_instances=True)) <= 64


@pytest.mark.parametrize("box", [[600, 400, 620, 430], [340, 250, 360, 280], [390, 20, 410, 50]])
def test_a_small_thing_is_found_once_and_in_the_photos_own_pixels(box):
    photo = with_red((700, 525), [box])
    assert Grounder(RedFinder())(photo, ["red"], all_instances=True) == []
    [found] = Grounder(RedFinder(), tiles=True)(photo, ["red"], all_instances=True)
    assert found["box"] == pytest.approx(box, abs=2)


def test_ground_label_and_evaluate_give_the_same_boxes(paml, tiny_base_folder, tmp_path):
    (tmp_path / "photos").mkdir()
    squares(4, (300, 200))[0].save(photo := tmp_path / "photos" / "a.png")
    (data := tmp_path / "boxes.csv").write_text("image,phrase,box\nphotos/a.png,dog,1 1 90 90\n")
    flags = "--all", "--tiles", "--model", tiny_base_folder
    found = json.loads(paml("ground", photo, "dog", "--json", "--threshold", 0, *flags)[1])
    whole = Grounder.load(tiny_base_folder, "cpu")(photo, ["dog"], 0, True)
    assert len(found) > len(whole)

    labels, predictions = tmp_path / "labels.jsonl", tmp_path / "predictions.jsonl"
    paml("label", photo.parent, "dog", "--out", labels, "--threshold", 0, *flags)
    flags = *flags, "--metric", "ap", "--no-store"
    paml("evaluate", "--data", data, "--save-predictions", predictions, *flags)
    for path, key in (labels, "box"), (predictions, "box_xyxy"):
        boxes = [json.loads(line)[key] for line in path.read_text().splitlines()]
        np.testing.assert_allclose(boxes, [row["box"] for row in found], atol=0.02)
