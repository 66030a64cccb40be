"""ONNX exports against PyTorch, as `--model` runs them."""

import json
import shutil
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, numpy_helper
from PIL import Image

from benchmarks.literal import Literal
from paml import Grounder, PamlError
from paml.apps.demo.backend import Models
from paml.apps.drawing import format_found
from paml.cli import main
from paml.core.example import example_photo
from paml.core.models import save_model
from paml.grounding.evaluation.overlap import box_ious
from paml.grounding.loading import load_model
from paml.grounding.onnx import export as onnx_export
from paml.grounding.onnx.export import export_onnx
from paml.grounding.onnx.format import FORMAT_VERSION, SETTINGS_FILE, Settings
from support import LIKE_SMALL, ROOT, run_python, squares, tiny_model, tiny_processor, write_squares

STORED = ROOT / "tests" / "stored"
PHOTO = squares(4, (200, 90))[0]


def boxes(found):
    return np.array([row["box"] for row in found])


@pytest.fixture(scope="module")
def tiny_folder(tmp_path_factory):
    """As in the paper, its grid is finer than the backbone's and does not divide the photo. It
    has small's parts too.
    """
    model = tiny_model(grid_size=5, **LIKE_SMALL)
    save_model(model, tiny_processor(), folder := tmp_path_factory.mktemp("tiny"))
    return folder


@pytest.fixture(scope="module")
def tiny_onnx(tiny_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("onnx") / "tiny"
    assert main(["export", "--format", "onnx", "--model", str(tiny_folder), str(folder)]) == 0
    return folder


@pytest.fixture(scope="module")
def small_int8(tmp_path_factory):
    folder = tmp_path_factory.mktemp("onnx") / "int8"
    result = run_python("-m", "paml", "export", "--format", "onnx-int8", "--model", "small", folder)
    assert "differ from PyTorch's" in result.stderr.splitlines()[-1]
    return folder


@pytest.mark.parametrize("count", [1, 2, 37])
def test_any_phrases_give_the_literal_models_boxes_and_pytorchs_scores(
    tiny_onnx, tiny_folder, count
):
    phrases = [f"The  {'red ' * (n % 7)}dog [SEP]" for n in range(count)]
    found = Grounder.load(tiny_onnx)(PHOTO, phrases)
    expected = Literal(*load_model(tiny_folder))(PHOTO, phrases)
    assert (np.abs(boxes(found) - expected) / (PHOTO.size * 2)).max() < 1e-4
    scores = [row["score"] for row in Grounder.load(tiny_folder, "cpu")(PHOTO, phrases)]
    assert [row["score"] for row in found] == pytest.approx(scores, abs=1e-4)
    assert [row["phrase"] for row in found] == phrases


def test_the_photo_graph_takes_any_number_of_photos(tiny_onnx):
    graph = onnxruntime.InferenceSession(tiny_onnx / "photos.onnx")
    inputs = Grounder.load(tiny_onnx).resize_and_pad.fit(
        [squares(n, (50 * n, 90))[0] for n in (1, 2, 3)]
    )
    del inputs["photo_sizes"]
    last = graph.run(None, {name: array[2:] for name, array in inputs.items()})
    for together, alone in zip(graph.run(None, inputs), last, strict=True):
        np.testing.assert_allclose(together[2:], alone, atol=1e-5)


def test_phrases_and_encodings_behave_as_with_pytorch(tiny_onnx, tiny_folder):
    ground = Grounder.load(tiny_onnx)
    assert ground(ground.encode(PHOTO), ["dog"]) == ground(PHOTO, ["dog"])
    assert list(map(len, ground.each([(PHOTO, []), (PHOTO, ["a", "dog"])]))) == [0, 2]
    with pytest.raises(PamlError, match="phrase 2 is empty"):
        ground(PHOTO, ["dog", "\u200b"])
    with pytest.warns(UserWarning, match="cut from"):
        assert ground.tokenize(["dog " * 99]) == Grounder.load(tiny_folder).tokenize(["dog " * 99])


def test_explain_asks_for_the_source_model(paml, tmp_path):
    flags = "--model", STORED / "onnx-1", "--out", tmp_path / "out"
    status, _, err = paml("explain", "example", "dog", *flags)
    assert status == 1 and "gives only boxes" in err and not any(tmp_path.iterdir())


def test_the_demo_shows_an_exports_boxes_and_no_maps():
    ground = Grounder.load(STORED / "onnx-1")
    view = Models(ground, None).view(None, str(example_photo()), "dog", 0)
    assert view.maps is None and view.message == format_found(ground(example_photo(), ["dog"])[0])


def test_evaluation_scores_an_export_as_its_model(paml, tiny_onnx, tiny_folder, tmp_path):
    flags = "--data", write_squares(tmp_path, range(6)), "--json", "--no-store"
    ours, theirs = (paml("evaluate", "--model", m, *flags)[1] for m in (tiny_onnx, tiny_folder))
    assert json.loads(ours) == json.loads(theirs)


@pytest.mark.slow
def test_int8_finds_what_fp32_does_with_no_torch_or_transformers(small_int8, tmp_path):
    Image.open(example_photo()).save(photo := tmp_path / "photo.png")
    phrases = ["the woman", "her hair", "an orange suit"]
    blocked = "torch=None, transformers=None, huggingface_hub=None, onnx=None"
    script = f"import sys; sys.modules.update({blocked}); import paml.__main__"
    result = run_python(
        "-c", script, "ground", photo, *phrases, "--model", small_int8, "--json", "--threshold", 0
    )
    expected = boxes(Grounder.load("small")(photo, phrases, 0))
    assert box_ious(boxes(json.loads(result.stdout)), expected, [512, 512]).min() > 0.8
    assert sum(file.stat().st_size for file in small_int8.iterdir()) < 80e6


def test_an_export_names_no_path_of_this_machine(tiny_onnx):
    for file in tiny_onnx.iterdir():
        content = file.read_bytes()
        assert b"site-packages" not in content and str(ROOT).encode() not in content, file


def graphs_of(folder, settings):
    """Stands in for tracing, as if these were the graphs of the model that has `settings`."""
    for path in folder.glob("*.onnx"):
        onnx.helper.set_model_props(graph := onnx.load(path), {"weights": settings.weights_digest})
        yield path.name, graph


def test_an_export_with_other_boxes_is_not_written(tiny_onnx, tmp_path, monkeypatch):
    save_model(tiny_model(seed=1), tiny_processor(), tmp_path / "other")
    monkeypatch.setattr(onnx_export, "trace_graphs", lambda *given: graphs_of(tiny_onnx, given[2]))
    with pytest.raises(PamlError, match=r"not written, since \d+ of 17 test boxes differ"):
        export_onnx(tmp_path / "other", tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["other"]


@pytest.mark.slow
def test_an_int8_export_that_was_rounded_too_coarsely_is_not_written(
    small_int8, tmp_path, monkeypatch
):
    def round_to_five_bits(graph):
        for weight in graph.graph.initializer:
            if weight.data_type == TensorProto.INT8:
                coarse = (np.rint(numpy_helper.to_array(weight) / 8) * 8).clip(-127, 127)
                weight.CopyFrom(numpy_helper.from_array(coarse.astype(np.int8), weight.name))

    monkeypatch.setattr(onnx_export, "trace_graphs", lambda *given: graphs_of(small_int8, given[2]))
    monkeypatch.setattr(onnx_export, "quantize_as_noted", round_to_five_bits)
    with pytest.raises(PamlError, match="not written"):
        export_onnx("small", tmp_path / "out", "int8")
    assert not any(tmp_path.iterdir())


def test_an_export_is_held_to_the_weights_as_they_were_loaded(
    tiny_folder, tiny_onnx, tmp_path, monkeypatch
):
    """Writing int8 rescales the model in place. This change leaves every box where it was."""

    def shift_the_scores(model, processor, settings):
        model.scorer.calibration[1] += 3  # which makes it the model of these graphs
        return graphs_of(tiny_onnx, settings)

    model, processor = load_model(tiny_folder)
    model.scorer.calibration[1] -= 3
    save_model(model, processor, tmp_path / "lower")
    monkeypatch.setattr(onnx_export, "trace_graphs", shift_the_scores)
    with pytest.raises(PamlError, match="not written, since 17 of 17 test boxes differ"):
        export_onnx(tmp_path / "lower", tmp_path / "out")


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        ("photos.onnx", None, "photos.onnx: missing"),
        ("phrases.onnx", "half a file", "phrases.onnx: damaged"),
        ("tokenizer.json", "{", "tokenizer.json: damaged"),
        ("onnx_config.json", "[]", "onnx_config.json: damaged"),
        ("onnx_config.json", {"do_pad": "no"}, "do_pad cannot be 'no'"),
        ("onnx_config.json", {"image_mean": [float("nan"), 0, 0]}, "image_mean cannot be"),
        ("onnx_config.json", {"image_size": 64}, "not of one export"),
        ("onnx_config.json", {"weights_digest": "another model's"}, "not of one export"),
        ("onnx_config.json", {"format_version": FORMAT_VERSION + 1}, "Upgrade PAML"),
    ],
)
def test_a_damaged_export_gets_one_line(paml, tiny_onnx, tmp_path, file, change, cause):
    path = shutil.copytree(tiny_onnx, tmp_path / "copy") / file
    if isinstance(change, dict):
        change = json.dumps(json.loads(path.read_text()) | change)
    path.unlink()
    if change:
        path.write_text(change)
    status, _, err = paml("ground", "example", "dog", "--model", path.parent)
    assert status == 1 and err.count("\n") == 1 and cause in err


@pytest.mark.parametrize("file", ["onnx-1/phrases.onnx", "onnx-2/tokenizer.json"])
def test_parts_of_two_exports_are_refused(tiny_onnx, tmp_path, file):
    folder = shutil.copytree(tiny_onnx, tmp_path / "mixed")
    shutil.copy(STORED / file, folder)
    with pytest.raises(PamlError, match="not of one export"):
        Grounder.load(folder)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (["ground", "example", "dog", "--device", "cuda"], "runs on the CPU"),
        (["ground", "example", "dog", "--precision", "bf16"], "its own precision"),
        (["export", "again"], "can only be run"),
    ],
)
def test_what_an_export_cannot_do_is_refused(
    paml, tiny_onnx, tmp_path, monkeypatch, command, cause
):
    monkeypatch.chdir(tmp_path)
    status, _, err = paml(*command, "--model", tiny_onnx)
    assert status == 1 and cause in err and not any(tmp_path.iterdir())


def test_a_missing_runtime_names_its_extra(paml, tiny_onnx, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    for name in ("backend", "sessions"):
        monkeypatch.delitem(sys.modules, f"paml.grounding.onnx.{name}")
    with pytest.raises(SystemExit):
        paml("ground", "example", "dog", "--model", tiny_onnx)
    assert '".[onnx]"' in capsys.readouterr().err


def test_an_export_of_format_1_gives_its_stored_boxes():
    """Every release must pass this. Never write the folder again."""
    expected = json.loads((STORED / "format-1" / "expected.json").read_text())
    found = Grounder.load(STORED / "onnx-1")(STORED / "format-1" / "photo.png", expected["phrases"])
    np.testing.assert_allclose(boxes(found), expected["boxes"], atol=1e-2)


@pytest.mark.parametrize("name", ["onnx-1", "onnx-2", "onnx-3", "onnx-4"])
def test_old_settings_keep_their_fingerprint_and_are_written_as_the_newest(name, tmp_path):
    stored = json.loads((STORED / name / SETTINGS_FILE).read_text())
    del stored["format_version"]
    Settings.read(STORED / name).write(tmp_path)
    assert json.loads((tmp_path / SETTINGS_FILE).read_text())["format_version"] == FORMAT_VERSION
    assert Grounder.load(STORED / name).backend.identify()[1] == stored
    assert Settings.read(tmp_path).fingerprint() == stored
