"""Runs that each version stored still open. Never write the stored files again."""

import json
import shutil

import pytest
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from paml import PamlError
from paml.core.downloads import BUILT_IN, CAPTIONER, SMALL, locate
from paml.core.models import save_model
from paml.core.provenance import Training
from paml.grounding.loading import load_model
from paml.hub.card_runs import Lineage, describe_training
from paml.kinds import find_task
from paml.training.checkpoints import CHECKPOINT_FILE, RunFolder
from paml.training.recipe import TASKS, load_recipe
from support import ROOT

STORED = ROOT / "tests" / "stored"


def copy_checkpoint(name, folder, recipe=(), **changes):
    with safe_open(source := STORED / name / CHECKPOINT_FILE, "pt") as file:
        metadata = file.metadata()
    state = json.loads(metadata["state"]) | changes
    state["recipe"].update(recipe)
    folder.mkdir()
    save_file(load_file(source), folder / CHECKPOINT_FILE, metadata | {"state": json.dumps(state)})
    return RunFolder(folder)


def test_a_checkpoint_of_format_1_keeps_its_tasks_settings_under_todays_names(tmp_path):
    old = {"pseudo_labels": 3, "hard_negatives": 2, "temperature": 0.5, "noun_swaps": 0.0}
    recipe = copy_checkpoint("base-2", tmp_path / "run", old).saved_state(True, find_task).recipe
    assert (recipe.num_pseudo_labels, recipe.num_hard_negatives, recipe.warmup_ratio) == (3, 2, 0.1)
    assert (recipe.task, recipe.absent_classes) == ("grounding", 1)


def test_a_checkpoint_of_format_2_resumes(train, tmp_path):
    shutil.copytree(STORED / "checkpoint-2", tmp_path / "run")
    start = STORED / "base-2"
    status, _, err = train("--resume", "--max-steps", 5, init=start, data=start / "instances.json")
    assert status == 0 and "Resuming after step 4" in err
    state = RunFolder(tmp_path / "run").saved_state(True, find_task)
    assert state.step == 5 and state.recipe.mirror


def test_a_checkpoint_with_a_wrong_setting_is_named(tmp_path):
    folder = copy_checkpoint("checkpoint-2", tmp_path / "run", {"seed": -1})
    with pytest.raises(PamlError, match=rf"{CHECKPOINT_FILE}: damaged \(seed cannot be -1"):
        folder.saved_state(True, find_task)


def test_a_run_is_not_resumed_as_another_task(train, tmp_path):
    shutil.copytree(STORED / "checkpoint-2", tmp_path / "run")
    start = STORED / "base-2"
    flags = "--resume", "--recipe", "finetune"
    status, _, err = train(*flags, init=start, data=start / "instances.json")
    assert status == 1 and "its run had task detection, not grounding" in err


@pytest.mark.parametrize(("share", "warnings"), [(0.5, 1), (0.0, 0)])
def test_a_run_with_noun_swaps_goes_on_without_them(train, tmp_path, share, warnings):
    copy_checkpoint("captioner-1", tmp_path / "run", {"noun_swaps": share})
    start = STORED / "captioner-1"
    status, _, err = train("--resume", "--max-steps", 81, init=start, data=start / "captions.jsonl")
    assert status == 0 and "Resuming after step 80" in err
    assert err.count("warning: this run began with noun swaps, which no longer apply") == warnings


@pytest.mark.parametrize(("name", "folder"), [("shipped", SMALL), ("shipped-captioner", CAPTIONER)])
def test_a_models_old_name_is_migrated_in_stored_runs_alone(name, folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(PamlError, match="no such folder"):
        locate(name)

    first = json.loads((STORED / "format-1" / "training.json").read_text()) | {"started_from": name}
    earlier = {key: value for key, value in first.items() if key != "format_version"}
    (tmp_path / "training.json").write_text(json.dumps(first | {"earlier": earlier}))
    training = Training.read(tmp_path)
    assert [run.started_from for run in training.runs] == [folder.name] * 2
    assert Lineage.of(training, None).built_in == folder.name

    run = copy_checkpoint("format-1", tmp_path / "run", init=name)
    assert locate(run.saved_state(True, find_task).init) == folder
    (tmp_path / name).mkdir()
    assert run.saved_state(True, find_task).init == name


@pytest.mark.parametrize("name", ["format-1", "captioner-1", "base-2", "detector-4", "training-4"])
def test_a_training_record_gives_a_recipe_of_today_and_a_card(name, tmp_path):
    training = Training.read(STORED / name)
    recipe = TASKS[training.recipe["task"]](**training.recipe)
    assert recipe.warmup_ratio > 0
    assert f"warmup_ratio: {recipe.warmup_ratio}" in describe_training(Lineage.of(training, None))
    training.write(tmp_path)
    assert Training.read(tmp_path) == training


def test_a_users_recipe_file_keeps_its_earlier_names(tmp_path):
    (path := tmp_path / "mine.toml").write_text(
        'extends = "shipped-second"\nwarmup = 0.3\npseudo_labels = 2\nhard_negatives = 1'
    )
    changes = {"warmup_ratio": 0.3, "num_pseudo_labels": 2, "num_hard_negatives": 1}
    assert load_recipe(path) == load_recipe("small-stage2").changed(changes)
    assert load_recipe("shipped-first") == load_recipe("small-stage1")


def test_a_run_from_the_first_built_in_base_resumes_without_roles(train, tmp_path, monkeypatch):
    """Today's built-in head has parts that such a checkpoint lacks."""
    model, processor = load_model(start := STORED / "base-2")
    settings = {"use_roles": True, "use_part_suppression": True}
    newer = type(model)(type(model.config).from_dict(model.config.to_dict() | settings))
    newer.load_state_dict(model.state_dict(), strict=False)
    save_model(newer, processor, tmp_path / "newer")
    monkeypatch.setitem(BUILT_IN, "base", tmp_path / "newer")

    copy_checkpoint("base-2", tmp_path / "run", init="base")
    flags = "--resume", "--max-steps", 21
    status, _, err = train(*flags, init="base", data=start / "instances.json")
    assert status == 0 and "Resuming after step 20" in err
