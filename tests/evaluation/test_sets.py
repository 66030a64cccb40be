"""`paml evaluate --all` on referring expressions."""

import json
import shutil

import pytest
from huggingface_hub import ModelCard

from paml import Grounder, load_corpus
from paml.grounding.evaluation.sets import SetAnswers, target_sets
from support import squares

LEFT, RIGHT = [0, 0, 40, 40], [50, 0, 90, 40]


def write(folder, targets):
    squares(0)[0].save(folder / "a.png")
    rows = [{"image": "a.png", "phrase": phrase, "boxes": own} for phrase, own in targets.items()]
    (folder / "boxes.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return folder / "boxes.jsonl"


def test_only_just_the_right_boxes_count(tmp_path):
    cases = {
        "both": ([LEFT, RIGHT], [RIGHT, LEFT]),
        "an IoU of a half": ([LEFT], [[0, 0, 40, 20]]),
        "rightly nothing": ([], []),
        "one twice": ([LEFT, RIGHT], [LEFT, LEFT]),
        "one too few": ([LEFT, RIGHT], [LEFT]),
        "one too many": ([LEFT], [LEFT, RIGHT]),
        "wrongly nothing": ([LEFT], []),
        "wrongly something": ([], [LEFT]),
    }
    corpus = load_corpus(write(tmp_path, {phrase: own for phrase, (own, _) in cases.items()}))
    answers = SetAnswers(corpus, target_sets(corpus), [own for _, own in cases.values()], 0.5)
    assert answers.is_exact == [True] * 3 + [False] * 5
    assert [value for _, _, value in answers.result.metrics()] == [37.5, 50, 83.33]


def test_a_merged_box_stands_for_its_members(tmp_path):
    corpus = load_corpus(write(tmp_path, {"both": [[10, 0, 90, 40]]}))
    corpus.rows = corpus.rows.map(lambda _: {"members": [0, 0, 0.25, 1, 0.5, 0, 1, 1]})
    assert target_sets(corpus)[0].boxes_xyxy == [[10, 0, 30, 40], RIGHT]


def test_phrases_do_not_compete_and_the_card_has_the_result(paml, tiny_base_folder, tmp_path):
    model, saved = shutil.copytree(tiny_base_folder, tmp_path / "model"), tmp_path / "found.jsonl"
    ground, photo = Grounder.load(model, "cpu"), squares(0)[0]
    phrases = ["the red dog", "a red dog", "dog, square"]
    targets = {
        phrase: [row["box"] for row in ground(photo, [phrase], None, True, split_lists=False)]
        for phrase in phrases
    }
    command = "evaluate", "--data", write(tmp_path, targets), "--model", model, "--metric", "sets"
    assert all(targets.values()) and "100.00%" in paml(*command, "--save-predictions", saved)[1]
    assert [json.loads(line)["is_exact"] for line in saved.read_text().splitlines()] == [True] * 3

    assert paml("export", "--model", model, tmp_path / "export")[0] == 0
    card = ModelCard.load(tmp_path / "export" / "README.md")
    measured = {each.metric_name: each.metric_value for each in card.data.eval_results}
    assert measured == {"Precision@(F1=1, IoU>=0.5)": 100, "T-acc": 100}
    assert "| 100.0 | 100.0 |" in card.text


@pytest.mark.parametrize(
    ("targets", "key"),
    [({"dog": [LEFT, RIGHT]}, "ap"), ({"left dog": [LEFT], "a cat": []}, "no_target_accuracy")],
)
def test_the_data_chooses_the_metric(paml, tiny_base_folder, tmp_path, targets, key):
    flags = "--all", "--json", "--no-store", "--model", tiny_base_folder
    _, out, err = paml("evaluate", "--data", write(tmp_path, targets), *flags)
    assert json.loads(out)[key] is not None and "--metric chooses" in err
