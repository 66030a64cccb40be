import errno
import json
import shutil
from dataclasses import asdict

import pytest
import torch
from PIL import Image

from paml import Grounder
from paml.apps.misses import draw_misses, worst_misses
from paml.core.digests import weights_digest
from paml.core.models import save_model
from paml.core.provenance import Training, TrainingData
from paml.core.results import RESULTS_FILE, read_results
from paml.data import ReadOptions, load_corpus, split_by_photo
from paml.grounding.evaluation.scoring import BoxAnswers
from paml.grounding.evaluation.targets import load_targets
from paml.grounding.loading import load_model
from paml.grounding.results import RESULT_TYPES
from support import run_python, tiny_model, tiny_processor, write_squares


def read_lines(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.fixture
def model(tiny_folder, tmp_path):
    return shutil.copytree(tiny_folder, tmp_path / "model")


@pytest.fixture
def data(tmp_path):
    """11 phrases on 7 photos."""
    return write_squares(tmp_path / "data", range(7))


@pytest.fixture
def known_hits(data, model):
    """The true boxes are the model's own, but every third is a sliver of it: 7 hits in 11."""
    grounder, rows = Grounder.load(model), read_lines(data)
    for number, row in enumerate(rows):
        x0, y0, x1, y1 = grounder(data.parent / row["image"], [row["phrase"]])[0]["box"]
        row["box"] = [x0, y0, x1 if number % 3 else x0 + (x1 - x0) / 4, y1]
    write_lines(data, rows)


@pytest.fixture
def evaluate(paml, data, model):
    def run(*flags, data=data, model=model):
        status, out, err = paml("evaluate", "--data", data, "--model", model, "--json", *flags)
        assert status == 0, err
        return json.loads(out), err

    return run


@pytest.fixture
def grounded(monkeypatch):
    """The photos that reach the model. Ctrl-C comes at the fifth, the first time."""
    photos, each = [], Grounder.each

    def spy(self, batch, *options, **named):
        photos.extend(path for path, _ in batch)
        if len(photos) == 5:
            raise KeyboardInterrupt
        return each(self, batch, *options, **named)

    monkeypatch.setattr(Grounder, "each", spy)
    return photos


@pytest.mark.parametrize("batch_size", [1, 3, 64])
def test_the_figures_are_the_same_at_any_batch_size(evaluate, known_hits, batch_size):
    figures, _ = evaluate("--batch-size", batch_size)
    assert (figures["accuracy"], figures["count"], figures["photos"]) == (63.64, 11, 7)
    assert figures["mean_iou"] == 0.7273  # (7 + 4 / 4) / 11


def test_two_processes_share_the_photos_and_print_once(evaluate, known_hits, data, model):
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    command = ["-m", "paml", "evaluate", "--data", data, "--model", model, "--device", "cpu"]
    done = run_python(*launcher, "--nproc-per-node", 2, *command, "--json", "--batch-size", 3)
    assert done.stderr.count("shared among 2 processes") == 1
    assert json.loads(done.stdout) == evaluate("--batch-size", 3)[0]
    assert json.loads(done.stdout)["count"] == 11


def test_printed_json_and_stored_figures_are_equal(paml, evaluate, known_hits, data, model):
    figures, _ = evaluate()
    _, text, _ = paml("evaluate", "--data", data, "--model", model)
    (stored,) = read_results(model, weights_digest(load_model(model)[0]), RESULT_TYPES)
    assert json.loads(json.dumps(asdict(stored))) == figures
    assert "63.64%  95% interval {:.2f} to {:.2f}".format(*figures["interval"]) in text
    assert str(model.parent) not in (model / RESULTS_FILE).read_text()


def test_saved_predictions_score_to_the_same_figures(paml, evaluate, known_hits, data, tmp_path):
    figures, _ = evaluate("--save-predictions", saved := tmp_path / "out" / "saved.jsonl")
    _, out, err = paml("evaluate", "--data", data, "--predictions", saved, "--json")
    assert json.loads(out) == figures and "warning" not in err
    first = read_lines(saved)[0]
    assert (first["image"], first["source"]) == ("0.png", "boxes.jsonl, line 1")
    assert first["iou"] == pytest.approx(0.25, abs=1e-4)


def test_a_subset_says_so_everywhere(paml, data, model, tmp_path):
    (data.parent / "1.png").unlink()
    saved = tmp_path / "saved.jsonl"
    _, out, _ = paml("evaluate", "--data", data, "--model", model, "--save-predictions", saved)
    for text in (out, saved.read_text(), (model / RESULTS_FILE).read_text()):
        assert "a subset: 9 of 11 phrases" in text


def test_phrases_with_no_target_are_left_out_and_counted(paml, evaluate, known_hits, data, model):
    absent = {"image": "0.png", "phrase": "a dog", "box": None, "no_target": True}
    write_lines(data, [*read_lines(data), absent])
    figures, _ = evaluate()
    assert (figures["accuracy"], figures["count"], figures["no_target"]) == (63.64, 11, 1)
    assert "Left out: 1 phrase" in paml("evaluate", "--data", data, "--model", model)[1]


@pytest.mark.parametrize(
    ("splits", "message"),
    [
        (["train", "val", "test"], "Using the split test,"),
        (["val", "testB", "testA"], "Using the split testA"),
        (["train", "val", "test-dev"], "Using the split test-dev"),
        (["train", "val", "latest"], "Using the split val"),
        (["train", "day", "night"], "error: boxes.jsonl has the splits train, day, night"),
    ],
)
def test_the_default_split_is_test_or_else_val(paml, data, model, splits, message):
    write_lines(data, [{**row, "split": splits[i % 3]} for i, row in enumerate(read_lines(data))])
    assert message in paml("evaluate", "--data", data, "--model", model)[2]


@pytest.mark.parametrize("fault", [{"box": [5, 5, 5, 9]}, {"phrase": "\u200b"}])
def test_a_bad_row_is_named(paml, data, model, fault):
    rows = read_lines(data)
    write_lines(data, [*rows, {**rows[0], **fault}])
    status, out, err = paml("evaluate", "--data", data, "--model", model)
    assert (status, out) == (1, "") and "error: boxes.jsonl, line 12" in err


def test_a_model_that_gives_nan_gets_no_figure(paml, data, tmp_path):
    broken = tiny_model()
    for parameter in broken.decoder.parameters():
        parameter.data.fill_(torch.nan)
    save_model(broken, tiny_processor(), tmp_path / "broken")
    status, out, err = paml("evaluate", "--data", data, "--model", tmp_path / "broken")
    assert (status, out) == (1, "") and "not numbers" in err


def test_the_data_is_never_overwritten(paml, data, model):
    for flag, path in (("--save-predictions", data), ("--misses", data.parent / "3.png")):
        before = path.read_bytes()
        assert paml("evaluate", "--data", data, "--model", model, flag, path)[0] == 1
        assert path.read_bytes() == before


def test_two_files_of_one_name_keep_a_result_each(evaluate, model, tmp_path):
    evaluate()
    evaluate(data=write_squares(tmp_path / "other", range(9, 16)))
    assert len(json.loads((model / RESULTS_FILE).read_text())["results"]) == 2


def test_only_a_users_own_folder_is_written_to(paml, evaluate, data, model, tmp_path, monkeypatch):
    evaluate("--no-store")
    evaluate(model=shutil.copytree(model, tmp_path / "models--a--b" / "snapshots" / "0a1b"))
    monkeypatch.setattr("paml.core.downloads.BASE", model)
    assert paml("evaluate", "--data", data)[0] == 0
    assert not list(tmp_path.rglob(RESULTS_FILE))


def test_folders_that_cannot_be_written_to_cost_only_a_note(evaluate, data, monkeypatch):
    def refuse(path, _):
        raise OSError(errno.EROFS, "Read-only file system", str(path))

    monkeypatch.setattr("paml.core.results.write_json", refuse)
    monkeypatch.setenv("PAML_CACHE", str(data))  # a file
    figures, err = evaluate()
    assert figures["count"] == 11 and "not stored" in err


@pytest.mark.parametrize("version", [1, 2])
def test_testing_on_the_training_data_is_marked(evaluate, data, model, tmp_path, version):
    part, held_out = split_by_photo(load_corpus(data), 0.3, seed=0)
    learnt = TrainingData(part.key, part.describe(), None, "boxes.jsonl", 7)
    first = Training({}, [learnt], held_out.describe(), 0, 1, 1)
    Training({}, [], "", 0, 1, 1, earlier=first).write(model)
    if version == 1:
        record = json.loads((model / "training.json").read_text())
        del record["earlier"]["data"][0]["title"], record["earlier"]["data"][0]["photos"]
        (model / "training.json").write_text(json.dumps(record | {"format_version": 1}))
    figures, err = evaluate()
    assert "warning: the model was trained on boxes.jsonl" in err
    assert figures["is_training_data"] and "trained on this data" in figures["description"]

    figures, err = evaluate(data=write_squares(tmp_path / "namesake", range(20, 23)))
    assert "also called boxes.jsonl" in err and not figures["is_training_data"]
    assert "warning" not in evaluate(data=write_squares(tmp_path, range(7), "test.jsonl"))[1]


def test_a_stopped_run_resumes_and_a_finished_one_starts_afresh(paml, data, model, grounded):
    command = "evaluate", "--data", data, "--model", model, "--batch-size", 1
    assert paml(*command)[:2] == (130, "")
    _, resumed, _ = paml(*command)
    assert len(grounded) == 5 + 3
    assert paml(*command)[1] == resumed
    assert len(grounded) == 5 + 3 + 7


@pytest.mark.parametrize(("changed", "photos_left"), [("photo", 4), ("weights", 7), ("pad", 7)])
def test_resuming_redoes_what_has_changed(paml, data, model, grounded, changed, photos_left):
    command = "evaluate", "--data", data, "--model", model, "--batch-size", 1
    paml(*command)
    if changed == "photo":
        Image.new("RGB", (96, 64)).save(data.parent / "0.png")
    else:
        save_model(tiny_model(int(changed == "weights")), tiny_processor(changed != "pad"), model)
    paml(*command)
    assert len(grounded) == 5 + photos_left


def test_the_worst_misses_come_first_and_one_a_photo(data):
    targets = load_targets(data, None, ReadOptions())
    boxes, scores = targets.boxes_xyxy.tolist(), [0.5] * 11
    assert worst_misses(BoxAnswers(targets, boxes)) == []
    assert draw_misses(BoxAnswers(targets, boxes)).height > 0

    boxes[0][2] = boxes[0][0] + 3  # a sliver
    boxes[1] = boxes[2] = boxes[5] = [0, 0, 0, 0]  # rows 1 and 2 share a photo
    scores[5] = 0.9
    evaluation = BoxAnswers(targets, boxes, scores)
    assert worst_misses(evaluation) == [5, 1, 0]
    colours = {colour for _, colour in draw_misses(evaluation).getcolors(10**6)}
    assert {(0x2A, 0x8F, 0x2A), (0xD6, 0x27, 0x28)} <= colours
