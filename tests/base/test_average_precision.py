"""`paml evaluate --all`, against average precisions that are worked out by hand."""

import json
import shutil

import pytest
from huggingface_hub import ModelCard

from paml import PamlError, ReadOptions, load_corpus
from paml.core.digests import weights_digest
from paml.core.results import read_results
from paml.grounding.evaluation.detection import Detections, load_detection_truth
from paml.grounding.loading import load_model
from paml.grounding.results import RESULT_TYPES, AccuracyResult, DetectionResult
from support import ROOT, squares, write_detection

LEFT, RIGHT, CROWD = [0, 0, 40, 40], [50, 0, 90, 40], [0, 44, 90, 64]


@pytest.fixture
def folder(tmp_path):
    for name in ("a", "empty"):
        squares(0)[0].save(tmp_path / f"{name}.png")
    return tmp_path


@pytest.fixture
def truth(folder):
    """Two dogs and a crowd of them, a cat, a category with no box, and a photo of nothing."""
    things = [(1, LEFT, 0), (1, RIGHT, 0), (1, CROWD, 1), (2, LEFT, 0)]
    document = {
        "images": [{"id": 1, "file_name": "a.png"}, {"id": 2, "file_name": "empty.png"}],
        "categories": [{"id": n, "name": name} for n, name in enumerate(["animals", "dog", "cat"])],
        "annotations": [
            {"image_id": 1, "category_id": kind, "bbox": [x, y, x1 - x, y1 - y], "iscrowd": crowd}
            for kind, (x, y, x1, y1), crowd in things
        ],
    }
    (folder / "coco.json").write_text(json.dumps(document))
    return load_detection_truth(folder / "coco.json", None, ReadOptions())


def test_misses_duplicates_crowds_and_empty_photos_count_as_in_coco(truth):
    photo, empty = truth.photos
    found = [
        (photo, "dog", LEFT, 0.9),
        (photo, "dog", [10, 46, 30, 60], 0.85),  # in the crowd: neither right nor wrong
        (empty, "dog", LEFT, 0.8),
        (photo, "dog", LEFT, 0.7),  # a duplicate
        (photo, "dog", RIGHT, 0.6),
        (photo, "cat", [0, 0, 40, 29], 0.5),  # an IoU of 0.725 passes 5 of the 10 thresholds
    ]
    result = Detections(truth, found, threshold=0.55).result
    assert (result.precision, result.recall, result.f1) == (50, 66.67, 57.14)
    dog = round((51 * 1 + 50 * 2 / 4) / 101 * 100, 2)  # the precision at each of 101 recalls
    assert result.per_class == {
        "cat": {"ap": 50.0, "ap50": 100.0, "count": 1},
        "dog": {"ap": dog, "ap50": dog, "count": 2},
    }
    assert (result.ap, result.ap50) == pytest.approx(((50 + dog) / 2, (100 + dog) / 2), abs=0.01)
    assert result.description == "coco.json: 3 boxes of 2 classes on 2 photos"


def test_no_detection_scores_zero(truth):
    result = Detections(truth, [], threshold=0.5).result
    assert (result.ap, result.ap50, result.f1, result.precision) == (0, 0, 0, 0)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "a.csv",
            "image,phrase,box,no_target\na.png,dog,0 0 40 40,\na.png,Dog,50 0 90 40,\n"
            "empty.png,dog,,1",
        ),
        ("a.csv", f'image,phrase,boxes\na.png,dog,"{[LEFT, RIGHT]}"\nempty.png,dog,[]'),
        (
            "a.jsonl",
            '{"image": "empty.png", "phrase": "dog", "boxes": []}\n'
            f'{{"image": "a.png", "phrase": "dog", "boxes": {[LEFT, RIGHT]}}}',
        ),
    ],
)
def test_a_table_gives_several_targets_as_rows_or_as_a_list(folder, name, text):
    (folder / name).write_text(text)
    truth = load_detection_truth(folder / name, None, ReadOptions())
    assert (truth.classes, len(truth.photos)) == (["dog"], 2)
    assert [box for _, _, box in truth.boxes] == [LEFT, RIGHT]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"phrase": ["dog", "cat"], "boxes": [LEFT, RIGHT]}, "lists of both phrases and boxes"),
        ({"phrase": "dog", "boxes": [[0, 0, 9], [9, 1, 1, 20, 20]]}, "a list of 4 numbers"),
        ({"phrase": "dog", "boxes": "[[0, 0, 9], [9, 1, 1, 20, 20]]"}, "a list of 4 numbers"),
        ({"phrase": "dog", "boxes": None}, "the box is empty"),
    ],
)
def test_a_doubtful_list_of_boxes_is_refused(folder, row, cause):
    (folder / "a.jsonl").write_text(json.dumps({"image": "a.png", **row}))
    with pytest.raises(PamlError, match=f"a.jsonl, .* 1: .*{cause}"):
        load_corpus(folder / "a.jsonl")


def test_the_command_prints_stores_and_saves_the_same(paml, tiny_base_folder, tmp_path):
    model = shutil.copytree(tiny_base_folder, tmp_path / "model")
    data, saved = write_detection(tmp_path / "data", range(6)), tmp_path / "found.jsonl"
    command = "evaluate", "--data", data, "--model", model
    assert "--all is the right measure" in paml(*command)[2]
    status, out, err = paml(*command, "--all", "--json", "--save-predictions", saved)
    figures = json.loads(out)
    assert status == 0 and "warning" not in err and 0 < figures["ap"] < figures["ap50"] < 100
    table = paml(*command, "--all", "--batch-size", 1)[1].splitlines()
    assert table[-2].split()[-3:] == ["24", f"{figures['ap']:.2f}", f"{figures['ap50']:.2f}"]
    assert [line.split()[0] for line in table[2:-2]] == list(figures["per_class"])
    assert f"F1 {figures['f1']:.2f}" in table[-1]
    assert "whose own size is another" in paml(*command, "--all", "--size", 48)[2]

    rows = map(json.loads, saved.read_text().splitlines())
    found = [
        (str(data.with_name(r["image"])), r["phrase"], r["box_xyxy"], r["score"]) for r in rows
    ]
    truth = load_detection_truth(data, None, ReadOptions())
    again = Detections(truth, found, threshold=figures["threshold"]).result
    one_box, stored = read_results(model, weights_digest(load_model(model)[0]), RESULT_TYPES)
    assert isinstance(one_box, AccuracyResult) and stored == again == DetectionResult(**figures)

    assert paml("export", "--model", model, tmp_path / "export")[0] == 0
    card = ModelCard.load(tmp_path / "export" / "README.md")
    assert {each.metric_name: each.metric_value for each in card.data.eval_results}[
        "AP50"
    ] == stored.ap50
    assert f"| {stored.ap} | {stored.ap50} |" in card.text and "all_instances=True" in card.text


def test_results_of_format_2_are_read():
    """Every release must pass this. Never write the stored files again."""
    folder = ROOT / "tests" / "stored" / "base-2"
    [result] = read_results(folder, weights_digest(load_model(folder)[0]), RESULT_TYPES)
    assert result.per_class["square"]["count"] == 10


def test_referring_expressions_are_not_classes(paml, tiny_base_folder, shared_data):
    data = shared_data / "refcoco" / "unc" / "unc_val.pth"
    status, _, err = paml("evaluate", "--metric", "ap", "--data", data, "--model", tiny_base_folder)
    assert status == 1 and "its phrases are not classes" in err
