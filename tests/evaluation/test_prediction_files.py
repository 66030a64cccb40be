import json

import pytest
from PIL import Image

# On 200 x 100 photos. The predictions' IoUs are 8/9, 1/2 and 1.
TRUTH = [
    {"image": "a/1.png", "phrase": "a dog", "box": [0, 0, 80, 100]},
    {"image": "a/1.png", "phrase": "a café", "box": [100, 0, 200, 100]},
    {"image": "b/1.png", "phrase": "a dog", "box": [20, 10, 60, 50]},
]
DOG, CAFE, PUP = (
    {**row, "box": box}
    for row, box in zip(TRUTH, [[0, 0, 90, 100], [100, 0, 200, 50], [20, 10, 60, 50]], strict=True)
)


def lines(rows):
    return rows if isinstance(rows, str) else "".join(json.dumps(row) + "\n" for row in rows)


@pytest.fixture
def run(paml, tmp_path, monkeypatch):
    """Score predictions, with no way to load a model. Returns the figures or None, and stderr."""
    monkeypatch.delattr("paml.Grounder.load")
    for folder in "ab":
        (tmp_path / folder).mkdir()
        Image.new("RGB", (200, 100)).save(tmp_path / folder / "1.png")

    def score(predictions, *flags, truth=TRUTH):
        data, file = tmp_path / "truth.jsonl", tmp_path / "tool.txt"
        data.write_text(lines(truth), "utf-8")
        file.write_text(lines(predictions), "utf-8")
        status, out, err = paml("evaluate", "--data", data, "--predictions", file, "--json", *flags)
        assert bool(status) != bool(out)
        return json.loads(out or "null"), err

    return score


@pytest.mark.parametrize(
    "predictions",
    [
        [DOG, CAFE, PUP],
        [PUP, CAFE, DOG, DOG],
        [{**DOG, "box": [0, -50, 90, 150]}, CAFE, PUP],
        [
            {**row, "image": "D:\\set\\" + row["image"].replace("/", "\\")}
            for row in (DOG, CAFE, PUP)
        ],
        [DOG, {**CAFE, "phrase": " a  cafe\u0301"}, PUP],
        json.dumps([DOG, CAFE, PUP], indent=2),
        "\ufeffImage;Phrase;x;y;w;h\na/1.png;a dog;0;0;90;100\n"
        "a/1.png;a café;100;0;100;50\nb/1.png;a dog;20;10;40,0;40\n",
        "image,phrase,x0,y0,x1,y1,image_width,image_height\na/1.png,a dog,0,0,450,1000,1000,1000\n"
        "a/1.png,a café,500,0,1000,500,1000,1000\nb/1.png,a dog,100,100,300,500,1000,1000\n",
    ],
    ids=["plain", "reordered", "unclamped", "paths", "spelling", "array", "csv", "other size"],
)
def test_the_same_predictions_give_the_same_figures(run, predictions):
    figures, _ = run(predictions)
    assert (figures["accuracy"], figures["mean_iou"], figures["count"]) == (66.67, 0.7963, 3)


def test_the_encoding_holds_for_the_data_and_the_predictions(run, paml, tmp_path):
    data, file = tmp_path / "truth.csv", tmp_path / "tool.csv"
    data.write_text("image,phrase,box\na/1.png,左の犬、,0 0 80 100\n", "shift_jis")
    file.write_text("image,phrase,box\na/1.png,左の犬、,0 0 100 100\n", "shift_jis")
    flags = "--predictions", file, "--encoding", "shift_jis", "--json"
    _, out, err = paml("evaluate", "--data", data, *flags)
    assert json.loads(out)["mean_iou"] == 0.8 and "warning" not in err


def test_a_null_box_is_a_miss_and_is_counted(run, tmp_path):
    figures, _ = run([{**DOG, "box": None}, CAFE, PUP], "--misses", tmp_path / "misses.png")
    assert (figures["accuracy"], figures["count"], figures["unanswered"]) == (33.33, 3, 1)


def test_extra_predictions_are_counted_and_change_nothing(run):
    figures, err = run([DOG, CAFE, PUP, {**DOG, "image": "2.png"}, {**DOG, "phrase": "a cat"}])
    assert (figures["accuracy"], figures["count"]) == (66.67, 3)
    assert "2 predictions left out" in err and "tool.txt, line 4" in err


def test_a_repeated_phrase_takes_one_prediction_or_one_for_each_row(run):
    truth = [TRUTH[0], {**TRUTH[1], "phrase": "a dog"}]
    assert run([DOG], truth=truth)[0]["accuracy"] == 50
    figures, err = run([DOG, {**DOG, "box": [110, 0, 200, 100]}], truth=truth)
    assert figures["accuracy"] == 100 and "in order" in err


@pytest.mark.parametrize(
    ("predictions", "message"),
    [
        ([DOG, PUP], "1 of 3 phrases, the first being 'a café' on a/1.png (truth.jsonl, line 2)"),
        ([DOG, {**CAFE, "phrase": "a cafe"}, PUP], "tool.txt, line 2 matches no photo and phrase"),
        ([DOG, CAFE, PUP, {**DOG, "box": [0, 0, 9, 9]}], "line 4: another box for 'a dog'"),
        ([DOG, CAFE, {**PUP, "image": "1.png"}], "line 3: 1.png could be a/1.png or b/1.png"),
        ([DOG, CAFE, {**PUP, "box": [20, 10, 15, 40]}], "call the column box_xywh"),
        ([DOG, CAFE, {**PUP, "box": [20, 10, 60]}], "line 3: box [20, 10, 60] is not four"),
        ([DOG, CAFE, {**PUP, "box": [20, 10, 60, float("nan")]}], "line 3: box [20, 10, 60, nan]"),
        ([DOG, CAFE, {**PUP, "box": [20, 10, 60, None]}], "line 3"),
        ([DOG, CAFE, {"image": "b/1.png", "phrase": "a dog"}], "line 3: it has no box column"),
        (lines([DOG, CAFE, PUP])[:-9], "line 3: not valid JSON"),
        ([{**row, "box": [0, 0, 0.4, 1]} for row in TRUTH], "fractions"),
        ([{**row, "box": None} for row in TRUTH], "none of its predictions has a box"),
        ("```json\n" + lines([DOG, CAFE, PUP]) + "```", "tool.txt, line 1: not valid JSON"),
        ("", "empty"),
    ],
)
def test_a_faulty_file_gives_no_figure(run, predictions, message):
    figures, err = run(predictions)
    assert figures is None
    assert message in err.splitlines()[-1]


@pytest.mark.parametrize(
    ("boxes", "message"),
    [
        ([row["box"] for row in TRUTH], "its boxes are the true ones"),
        ([[0, 0, 80, 100], [100, 0, 100, 100], [20, 10, 40, 40]], "fit far better as xywh"),
        ([[0, 0, 400, 1000], [500, 0, 1000, 1000], [100, 100, 300, 500]], "far outside"),
    ],
)
def test_boxes_that_seem_to_mean_something_else_get_a_warning(run, boxes, message):
    _, err = run([{**row, "box": box} for row, box in zip(TRUTH, boxes, strict=True)])
    assert message in err


def test_plain_predictions_get_no_warning(run):
    assert "warning" not in run([DOG, CAFE, PUP])[1]


def test_predictions_are_not_overwritten_nor_put_down_to_a_model(run, tmp_path):
    assert "one of the inputs" in run([DOG], "--save-predictions", tmp_path / "tool.txt")[1]
    assert "Leave out --model" in run([DOG], "--model", tmp_path)[1]


@pytest.mark.parametrize("box", ["[" * 2000 + "]" * 2000, f"[0, 0, 1, {'9' * 5000}]"], ids=len)
def test_json_past_its_limits_gets_a_line_that_names_the_file(run, box):
    figures, err = run(lines([DOG]) + f'{{"image": "1.png", "phrase": "a dog", "box": {box}}}\n')
    line = err.splitlines()[-1]
    assert not figures and line.startswith("error: ") and "tool.txt" in line
