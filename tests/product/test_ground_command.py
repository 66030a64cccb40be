import json
import os
import socket
import sys

import pytest
from PIL import Image, ImageColor

from paml import Grounder, load_corpus
from paml.apps.drawing import colour_of
from paml.core.digests import value_digest, weights_digest
from paml.core.downloads import locate
from paml.core.models import save_model
from paml.core.results import read_results
from paml.grounding.evaluation.overlap import box_ious
from paml.grounding.results import RESULT_TYPES
from support import run_python, squares, tiny_model, tiny_processor

# Model-labelled, by looking at the example photo.
ASTRONAUT = {
    "the woman": [20, 15, 365, 512],
    "her hair": [150, 15, 305, 180],
    "a flag": [0, 0, 100, 512],
    "a helmet": [278, 343, 505, 512],
    "a space shuttle": [355, 0, 470, 290],
}


@pytest.fixture
def photo(tmp_path):
    squares(4, (400, 300))[0].save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


def test_base_finds_things_in_the_example_with_no_network(paml, monkeypatch):
    Grounder.load()  # downloads the backbones, the first time

    def refuse(*_, **__):
        pytest.fail("it reached for the network")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket.socket, "sendall", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    status, out, err = paml("ground", "example", *ASTRONAUT, "--json", "--threshold", 0)
    found = json.loads(out)
    assert (status, err) == (0, "")
    assert [list(row) for row in found] == [["phrase", "box", "score"]] * len(ASTRONAUT)
    assert [row["phrase"] for row in found] == list(ASTRONAUT)
    assert box_ious([row["box"] for row in found], list(ASTRONAUT.values()), [512, 512]).min() > 0.5
    assert found[0]["score"] != found[1]["score"]


def measured_and_stored(paml, model, *data):
    """What a built-in model scores now, and the result that it ships for those very rows."""
    measured = json.loads(paml("evaluate", "--model", model, "--json", "--data", *data)[1])
    results = read_results(locate(model), weights_digest(Grounder.load(model).model), RESULT_TYPES)
    [stored] = [each for each in results if each.data_digest == measured["data_digest"]]
    return measured, stored


@pytest.mark.parametrize(
    ("model", "data", "every", "floor"),
    [("small", "flickr30k_entities", 6, 78), ("base", "imagenet_mosaics", 5, 70)],
)
def test_a_built_in_model_meets_its_floor_on_a_sample(
    paml, shared_data, tmp_path, model, data, every, floor
):
    corpus = load_corpus(shared_data / data, "test")
    photos = set(corpus.photos[::every])
    rows = [row for row in corpus.rows.to_list() if row["image"] in photos]
    lines = (json.dumps({key: row[key] for key in ("image", "phrase", "box")}) for row in rows)
    (sample := tmp_path / "sample.jsonl").write_text("\n".join(lines))
    measured = json.loads(paml("evaluate", "--model", model, "--json", "--data", sample)[1])
    assert measured["accuracy"] > floor
    assert read_results(locate(model), weights_digest(Grounder.load(model).model), RESULT_TYPES)


@pytest.mark.slow
def test_small_meets_its_floor_and_its_stored_result(paml, shared_data):
    data = shared_data / "flickr30k_entities", "--split", "test"
    measured, stored = measured_and_stored(paml, "small", *data)
    assert measured["count"] == stored.count == 3366
    assert 68 <= measured["accuracy"] == pytest.approx(stored.accuracy, abs=0.2)


@pytest.mark.slow
def test_base_meets_its_floor_and_its_stored_result(paml, shared_data):
    """Another CPU may tip one close call, which is worth 0.27 points."""
    measured, stored = measured_and_stored(paml, "base", shared_data / "imagenet_mosaics")
    assert measured["count"] == stored.count == 372
    assert 75 < measured["accuracy"] == pytest.approx(stored.accuracy, abs=0.3)
    assert measured["accuracy_75"] == pytest.approx(stored.accuracy_75, abs=0.3)
    assert measured["mean_iou"] == pytest.approx(stored.mean_iou, abs=0.003)


def test_small_keeps_the_fingerprint_that_its_label_runs_resume_by():
    assert value_digest(Grounder.load("small").identify()).startswith("33903c21a1a3e2924b35ff1c")


def test_out_draws_each_box_where_it_is_printed(paml, tiny_folder, photo, tmp_path):
    flags = "--model", tiny_folder, "--json", "--out", tmp_path / "new" / "drawn.png"
    [found] = json.loads(paml("ground", photo, "<b>$red$</b> ../dog", *flags)[1])
    assert found["phrase"] == "<b>$red$</b> ../dog"
    x0, _, x1, y1 = found["box"]
    with Image.open(tmp_path / "new" / "drawn.png") as picture:
        assert picture.size == (400, 300)
        assert picture.getpixel(((x0 + x1) // 2, int(y1) - 1)) == ImageColor.getrgb(
            colour_of(found["phrase"])
        )


def test_a_threshold_leaves_out_low_scores(paml, tiny_folder, photo):
    command = "ground", photo, "dog", "the red square", "--model", tiny_folder, "--json"
    low, high = sorted(json.loads(paml(*command)[1]), key=lambda row: row["score"])
    status, out, err = paml(*command, "--threshold", (low["score"] + high["score"]) / 2)
    assert (status, json.loads(out)) == (0, [high]) and err.startswith("Not found at a score")
    assert f'"{low["phrase"]}"' in err and f'"{high["phrase"]}"' not in err


def test_a_long_phrase_gets_a_one_line_warning(paml, tiny_folder, photo):
    status, _, err = paml("ground", photo, "dog " * 60, "--model", tiny_folder)
    assert status == 0 and err.startswith("warning: ") and err.count("\n") == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["gone.jpg", "dog"], "gone.jpg: no such file"),
        (["photo.png", "other.png", "dog"], "'other.png' is a path or a URL"),
        (["photo.png", " "], "phrase 1 is empty"),
        (["photo.png", "dog", "--out", "boxes.txt"], "boxes.txt: not a picture's file name"),
        (["photo.png", "dog", "--out", "./photo.png"], "one of the inputs"),
        (["photo.png", "dog", "--out", "photo.png/a.png"], "photo.png"),
        (["photo.png", "dog", "--device", "abacus"], "device abacus is not available"),
        (["photo.png", "dog", "--model", "./no/such/folder"], "no such folder"),
        (["photo.png", "dog", "--model", "my-modle"], "my-modle: no such folder"),
        (["photo.png", "dog", "--model", "photo.png"], "photo.png: this is a file"),
    ],
)
def test_bad_input_gets_one_line(paml, tiny_folder, photo, monkeypatch, arguments, cause):
    monkeypatch.chdir(photo.parent)
    if "./no/such/folder" not in arguments:  # which the Hub's client refuses by its spelling
        monkeypatch.setattr("paml.core.downloads._snapshot", lambda *_: pytest.fail("a request"))
    status, _, err = paml("ground", "--model", tiny_folder, *arguments)
    assert status == 1 and err.count("\n") == 1 and cause in err


@pytest.mark.parametrize("buffering", [1, -1], ids=["by line", "at the end"])
def test_a_closed_pipe_costs_no_picture(paml, tiny_folder, photo, monkeypatch, buffering):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w", buffering) as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        out = photo.with_name("drawn.png")
        status, _, err = paml("ground", photo, "dog", "--model", tiny_folder, "--out", out)
    assert (status, err) == (0, "") and Image.open(out).size == (400, 300)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_standard_output_is_named(paml, tiny_folder, photo, monkeypatch):
    with open("/dev/full", "w") as full, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", full)
        status, _, err = paml("ground", photo, "dog", "--model", tiny_folder)
    assert (status, err) == (1, "error: standard output: No space left on device\n")


def test_what_the_terminal_cannot_encode_is_escaped(paml, tiny_folder, photo, monkeypatch):
    path = photo.with_name("printed")
    with path.open("w", encoding="cp1252") as file, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", file)
        assert paml("ground", photo, "red é я", "--model", tiny_folder)[0] == 0
    assert path.read_bytes().startswith(b"red \xe9 \\u044f: [")


def test_damaged_weights_print_no_box(paml, photo, tmp_path):
    model = tiny_model()
    model.decoder.first_query.data.fill_(float("nan"))
    save_model(model, tiny_processor(), tmp_path / "broken")
    status, out, err = paml("ground", photo, "dog", "--model", tmp_path / "broken")
    assert (status, out) == (1, "") and "broken: its output is not numbers" in err


def test_help_answers_without_torch():
    script = "import sys; sys.modules.update(torch=None, datasets=None); import paml.__main__"
    assert "ground" in run_python("-c", script, "--help").stdout


def test_a_missing_extra_names_its_install_command():
    script = "import sys; sys.modules['accelerate'] = None; import train_accelerate"
    result = run_python("-c", script, check=False)
    assert result.returncode == 1 and result.stderr.endswith('pip install ".[train]"\n')
