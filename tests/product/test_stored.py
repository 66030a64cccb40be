"""What a release wrote opens with the answers that it gave. Never write the stored files again."""

import json
import shutil

import pytest

from paml import Captioner, Grounder
from paml.core.digests import weights_digest
from paml.core.example import example_photo
from paml.core.provenance import Training
from paml.core.results import read_results
from paml.grounding.loading import load_model
from paml.grounding.results import RESULT_TYPES
from paml.hub.export import export_hf
from paml.kinds import find_task
from paml.training.checkpoints import RunFolder
from support import ROOT, near, train_in_process

STORED = ROOT / "tests" / "stored"
RELEASE = STORED / "release-2"
EXPECTED, BUILT_IN = (
    json.loads((RELEASE / f"{name}.json").read_text()) for name in ("expected", "built-in")
)
GROUNDERS = [name for name in EXPECTED if name != "captioner"]


def assert_answers(ground, photo, expected, threshold=None, tolerance=2e-3, best=None):
    phrases = [row["phrase"] for row in expected["best"]]
    assert ground(photo, phrases, best) == near(expected["best"], tolerance)
    if "all" in expected:
        assert ground(photo, phrases, threshold, True) == near(expected["all"], tolerance)


@pytest.mark.parametrize("name", GROUNDERS)
def test_a_model_gives_its_boxes_and_scores(name):
    assert_answers(
        Grounder.load(RELEASE / name, "cpu"), RELEASE / "photos/1.png", EXPECTED[name], 0
    )


@pytest.mark.parametrize("name", ["grid", "grid-dense-map", "detector"])
def test_it_gives_them_after_it_is_written_again(name, tmp_path):
    export_hf(RELEASE / name, again := tmp_path / "again")
    assert_answers(Grounder.load(again, "cpu"), RELEASE / "photos/1.png", EXPECTED[name], 0)


def test_a_captioner_gives_its_captions(tmp_path):
    """The search now chooses where its name, "a red", goes."""
    export_hf(RELEASE / "captioner", tmp_path / "again")
    for captioner in map(Captioner.load, [RELEASE / "captioner", tmp_path / "again"]):
        for photo, expected in EXPECTED["captioner"].items():
            on, off = (captioner(RELEASE / photo, name_objects=each) for each in (True, False))
            assert "a red" in on and off == expected[1]


def test_a_grid_of_format_5_gives_its_boxes_and_scores():
    """It stores other numbers for its dense map than the migrations and the defaults have."""
    expected = json.loads((STORED / "grid-5" / "expected.json").read_text())
    assert_answers(Grounder.load(STORED / "grid-5", "cpu"), RELEASE / "photos/1.png", expected)


def test_a_captioner_of_format_3_gives_its_captions_and_keeps_its_own_numbers():
    captioner = Captioner.load(stored := STORED / "captioner-3", "cpu")
    for name, expected in json.loads((stored / "expected.json").read_text()).items():
        photo = RELEASE / "photos" / name
        assert [captioner(photo, name_objects=each) for each in (True, False)] == expected
    config = captioner.model.config
    assert (config.copy_penalty, config.sure_threshold) == (0.5, 0.25)


@pytest.mark.parametrize("name", ["candidates-5", "onnx-5"])
def test_a_model_with_roles_gives_its_boxes_and_scores(name):
    expected = json.loads((STORED / "candidates-5" / "expected.json").read_text())
    assert_answers(Grounder.load(STORED / name, "cpu"), RELEASE / "photos/1.png", expected)


def test_the_built_in_small_gives_its_boxes_and_scores():
    assert_answers(
        Grounder.load("small", "cpu"), example_photo(), BUILT_IN["small"], tolerance=0.02, best=0
    )


@pytest.mark.parametrize("name", ["grid", "detector"])
def test_results_still_belong_to_their_weights(name):
    digest = weights_digest(load_model(RELEASE / name)[0])
    [result] = read_results(RELEASE / name, digest, RESULT_TYPES)
    [stored] = json.loads((RELEASE / name / "results.json").read_text())["results"]
    assert [value for _, _, value in result.metrics()] == [
        stored[key] for key in result.METRICS if stored.get(key) is not None
    ]


@pytest.mark.parametrize(
    ("name", "init", "data"),
    [
        ("grid", "grid", "boxes.jsonl"),
        ("base", "base", "instances.json"),
        ("detector", "base", "instances.json"),
        ("captioner", "captioner", "captions.jsonl"),
    ],
)
def test_a_run_resumes(name, init, data, tmp_path, capsys):
    run = shutil.copytree(RELEASE / name, tmp_path / "run")
    flags = "--data", RELEASE / "photos" / data, "--init", RELEASE / init, "--output", run
    assert train_in_process(*flags, "--resume", "--max-steps", 21) == 0
    assert "Resuming after step 20" in capsys.readouterr().err
    assert RunFolder(run).saved_state(True, find_task).step == 21
    assert Training.read(RELEASE / name).total_steps == 20


@pytest.mark.parametrize("name", [path.stem for path in sorted(RELEASE.glob("labels/*.jsonl"))])
def test_a_labelling_job_knows_its_model_again(paml, name, tmp_path, monkeypatch):
    for folder in ("photos", "labels"):
        shutil.copytree(RELEASE / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    out = f"labels/{name}.jsonl"
    command = "label", "photos", "square", "--model", RELEASE / name, "--out", out
    if not name.startswith("grid"):  # it was begun when one box was the default
        assert "another choice of --all or --best" in paml(*command)[2]
    status, _, err = paml(*command, "--best")
    assert status == 0, err
    found, stored = (
        [json.loads(line) for line in (folder / out).read_text().splitlines()]
        for folder in (tmp_path, RELEASE)
    )
    assert [{key: row[key] for key in ("phrase", "box", "score")} for row in found] == near(stored)
