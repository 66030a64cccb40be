"""The three stages, through the training script."""

import json
import re
import shutil
import signal
from random import Random

import numpy as np
import pytest
import torch
from accelerate.state import AcceleratorState, GradientState
from safetensors.torch import load_file
from torch.testing import assert_close

from paml import Captioner
from paml.captioning.loading import load_captioner
from paml.captioning.metrics import CaptionScores
from paml.captioning.regions.cache import RegionCache
from paml.captioning.results import RESULT_TYPES
from paml.captioning.training.masking import mask_tokens
from paml.captioning.training.pretraining import Pretraining
from paml.core.digests import weights_digest
from paml.core.models import save_model
from paml.core.provenance import Training
from paml.core.results import read_results
from paml.training.recipe import RECIPES, load_recipe
from support import ROOT, run_python, tiny_captioner, write_captions
from train_accelerate import Run, main

STAGES = ["pretraining", "captioning", "scst"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_captions(tmp_path_factory.mktemp("captions"), range(60))


@pytest.fixture(scope="module")
def no_detector(tmp_path_factory):
    folder = tmp_path_factory.mktemp("no-detector")
    save_model(*tiny_captioner(has_detector=False), folder)
    return folder


@pytest.fixture
def train(capsys, tiny_captioner_folder, data, tmp_path):
    def run(*flags, output="run", init=tiny_captioner_folder, data=data):
        arguments = ["--data", data, "--output", tmp_path / output, *flags]
        try:
            status = main(list(map(str, [*arguments, *(["--init", init] if init else [])])))
            return status, *capsys.readouterr()
        finally:
            AcceleratorState._reset_state(reset_partial_state=True)
            GradientState._reset_state()

    return run


def metrics(pattern, out):
    return list(map(float, re.findall(pattern, out)))


def checkpoint(folder):
    return load_file(folder / "checkpoint.safetensors")


@pytest.mark.parametrize("slots", ["true", "false"])
def test_caption_training_learns_from_precomputed_regions(
    train, no_detector, data, tmp_path, slots
):
    flags = ["--regions", data.parent / "regions", "--learning-rate", 5e-3, "--validations", 1]
    flags += ["--max-steps", 60 if slots == "true" else 300, "--set", f"use_masked_slots={slots}"]
    status, out, _ = train(*flags, init=no_detector)
    before, after = metrics(r"BLEU-4 ([\d.]+)", out)
    assert status == 0 and before < 0.2 and after > 0.6
    assert Training.read(tmp_path / "run").validation_measure.startswith("CIDEr")


@pytest.mark.parametrize("baseline", ["--mean-baseline", "--no-mean-baseline"])
def test_scst_raises_cider(train, no_detector, data, tmp_path, baseline):
    flags = "--regions", data.parent / "regions", "--validations", 1
    train(*flags, "--learning-rate", 5e-3, "--max-steps", 25, init=no_detector, output="first")
    flags += "--task", "scst", baseline, "--learning-rate", 3e-4, "--max-steps", 30
    status, out, _ = train(*flags, init=tmp_path / "first")
    before, after = metrics(r"CIDEr ([\d.]+)", out)
    assert status == 0 and after > 1.05 * before


def test_pretraining_learns_to_tell_pairs_from_strangers(train, no_detector, data):
    flags = ["--regions", data.parent / "regions", "--task", "pretraining", "--max-steps", 200]
    status, out, _ = train(
        *flags, "--learning-rate", 8e-3, "--muon", "--batch-size", 16, init=no_detector
    )
    (before, after), judged = metrics(r"loss ([\d.]+)", out), metrics(r"([\d.]+)% of pairs", out)
    assert status == 0 and after < before / 2 and judged[1] > 65


def test_half_of_the_pairs_are_mismatched_and_tags_are_masked_too(train, monkeypatch):
    seen, loss = [], Pretraining.loss
    monkeypatch.setattr(Pretraining, "loss", lambda *a: seen.append(a[-1]) or loss(*a))
    assert train("--task", "pretraining", "--max-steps", 12)[0] == 0
    assert 0.4 < torch.cat([inputs["match_labels"] for inputs in seen]).float().mean() < 0.6
    assert all((i["labels"][:, i["input_ids"].shape[1] :] > 0).any() for i in seen)


def test_masking_takes_15_percent_split_80_10_10():
    config, rng, original = tiny_captioner()[0].config, Random(0), torch.full((2000, 41), 9)
    config.vocab_size, ids, may_choose = 5000, original.clone(), torch.arange(41) > 0
    labels = torch.stack([mask_tokens(row, may_choose, config, rng) for row in ids])
    chosen = labels == 9
    assert (chosen.sum(1) == 6).all() and not chosen[:, 0].any() and (ids[~chosen] == 9).all()
    shares = [(ids[chosen] == token).float().mean() for token in (config.mask_token_id, 9)]
    assert shares == pytest.approx([0.8, 0.1], abs=0.015)
    assert (mask_tokens(original[0], may_choose, config, rng, most=3) == 9).sum() == 3


@pytest.mark.parametrize("task", STAGES)
def test_each_stage_resumes_exactly(train, tmp_path, monkeypatch, task):
    flags = "--task", task, "--max-steps", 5, "--set", "dropout=0.1", "--learning-rate", 1e-2
    train(*flags, output="unbroken")
    take_step = Run.take_step

    def interrupted(run, *arguments):
        if run.state.step == 1:
            signal.raise_signal(signal.SIGTERM)
        return take_step(run, *arguments)

    monkeypatch.setattr(Run, "take_step", interrupted)
    assert train(*flags)[0] == 128 + signal.SIGTERM
    assert train("--resume", init=None)[0] == 0
    assert_close(checkpoint(tmp_path / "run"), checkpoint(tmp_path / "unbroken"), atol=0, rtol=0)
    assert not any("detector.backbone" in name for name in checkpoint(tmp_path / "run"))


@pytest.mark.parametrize("task", STAGES)
def test_each_stage_runs_in_bf16_with_recomputing(train, tmp_path, task):
    flags = (
        "--task",
        task,
        "--max-steps",
        2,
        "--mixed-precision",
        "bf16",
        "--gradient-checkpointing",
    )
    assert train(*flags)[0] == 0
    state = "momentum" if task == "pretraining" else "exp_avg"  # Muon's, or AdamW's
    assert checkpoint(tmp_path / "run")[f"optimizer/stream.layers.0.expand.weight/{state}"].any()


def test_two_processes_train_each_stage_as_one_does(train, tiny_captioner_folder, data, tmp_path):
    flags = ["--data", data, "--init", tiny_captioner_folder, "--max-steps", 3, "--device", "cpu"]
    script = tmp_path / "stages.py"
    script.write_text(
        "import sys, accelerate, train_accelerate\n"
        "accelerate.Accelerator.end_training = lambda self: None  # it would part the processes\n"
        f"for task in {STAGES}:\n"
        f"    output = ['--task', task, '--output', {str(tmp_path)!r} + '/two-' + task]\n"
        "    assert train_accelerate.main(sys.argv[1:] + output) == 0\n"
    )
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    done = run_python(*launcher, "--nproc-per-node", 2, script, *flags, env={"PYTHONPATH": ROOT})
    assert done.stderr.count("on 2 cpu process") == 3
    for task in STAGES[:2]:  # in SCST each process draws captions of its own
        train("--task", task, "--max-steps", 3, output=task)
        one, two = checkpoint(tmp_path / task), checkpoint(tmp_path / f"two-{task}")
        assert_close(one, two, atol=5e-5, rtol=1e-3)


@pytest.mark.parametrize(("flags", "size"), [([], 32), (["--set", "image_size=48"], 48)])
def test_cached_regions_give_the_captions_of_the_photos_themselves(train, tmp_path, flags, size):
    held_out = write_captions(tmp_path / "val", range(100, 112))
    _, out, _ = train("--val-data", held_out, "--max-steps", 40, "--learning-rate", 5e-3, *flags)
    rows = list(map(json.loads, held_out.read_text().splitlines()))
    captioner = Captioner.load(tmp_path / "run")
    assert captioner.processor.image_processor.image_size == size
    captions = captioner.each([held_out.parent / r["image"] for r in rows], 5, 1)
    cider = CaptionScores(list(captions), [row["captions"] for row in rows]).ciders.mean()
    assert 0 < cider == pytest.approx(metrics(r"CIDEr ([\d.]+)", out)[1], rel=0.02)


def test_fine_tuning_learns_words_that_the_model_did_not_know(train, data, tmp_path):
    model, processor = tiny_captioner()
    model.word_head.is_known[processor.tokenizer.convert_tokens_to_ids("square")] = False
    save_model(model, processor, tmp_path / "start")
    train("--max-steps", 40, "--learning-rate", 5e-3, init=tmp_path / "start")
    assert "square" in Captioner.load(tmp_path / "run")(data.parent / "0.png")


def test_the_multiplier_speeds_up_irpes_tables_alone(train, tmp_path):
    """AdamW's first step is as large as its learning rate."""
    model, processor = tiny_captioner()
    save_model(model, processor, tmp_path / "start")
    flags = "--max-steps", 1, "--learning-rate", 1e-3, "--irpe-lr-multiplier", 100
    assert train(*flags, init=tmp_path / "start")[0] == 0
    after = load_captioner(tmp_path / "run")[0].regions.state_dict()
    for name, before in model.regions.state_dict().items():
        step = (after[name] - before).abs().max()
        assert step == pytest.approx(0.1, rel=0.01) if ".tables." in name else step < 1.1e-3
    assert train("--resume", "--max-steps", 2, init=None)[0] == 0

    save_model(*tiny_captioner(position_encoding="sine"), tmp_path / "sine")
    status, _, err = train(*flags, init=tmp_path / "sine", output="other")
    assert status == 1 and "position_encoding is irpe" in err


def test_a_new_model_takes_the_width_of_the_users_regions(train, data, tmp_path):
    flags = "--task", "captioning", "--regions", data.parent / "regions", "--max-steps", 1
    assert train(*flags, "--set", "num_hidden_layers=1", init=None)[0] == 0
    model, _ = load_captioner(tmp_path / "run")
    assert (model.detector, model.config.region_size, model.config.hidden_size) == (None, 16, 384)


def test_a_new_model_standardises_its_regions_and_a_later_stage_keeps_that(train, data, tmp_path):
    flags = "--task", "captioning", "--regions", data.parent / "regions", "--max-steps", 1
    settings = "--set", "num_hidden_layers=1"
    assert train(*flags, *settings, "--validation-fraction", 0.02, init=None)[0] == 0
    standardize = load_captioner(tmp_path / "run")[0].regions.standardization
    files = sorted((data.parent / "regions").glob("*.npz"))
    features = torch.cat([torch.from_numpy(np.load(file)["features"]) for file in files]).float()
    before = torch.nn.functional.layer_norm(features, [16])
    after = standardize(before)
    assert after.mean(0).abs().max() < 0.4 < before.mean(0).abs().max()

    assert train(*flags, "--seed", 1, init=tmp_path / "run", output="later")[0] == 0
    later = load_captioner(tmp_path / "later")[0].regions.standardization
    assert torch.equal(later(before), after)


def test_a_trained_model_cannot_begin_to_standardise(train):
    status, _, err = train("--set", "standardize_regions=true")
    assert status == 1 and "standardization" in err


def test_a_run_resumes_after_the_model_that_it_began_from_was_standardised(
    train, tmp_path, monkeypatch
):
    """As the built-in one was."""
    save_model(*tiny_captioner(), start := tmp_path / "start")
    with monkeypatch.context() as earlier:
        earlier.setattr("paml.captioning.training.captioning.Captioning.digests", lambda _: {})
        assert train("--max-steps", 1, init=start)[0] == 0
    save_model(*tiny_captioner(standardize_regions=True), start)
    for steps in 2, 3:
        assert train("--resume", "--max-steps", steps, init=None)[0] == 0
    assert not any("standardization" in name for name in checkpoint(tmp_path / "run"))


def test_a_models_saved_copy_finds_its_regions_in_the_cache(tmp_path):
    model, processor = tiny_captioner()
    save_model(model, processor, tmp_path / "copy")
    copy = load_captioner(tmp_path / "copy")[0]
    copy.detector.backbone.config.vision_config._name_or_path = "elsewhere"
    ours, theirs = (
        RegionCache(m.detector, processor.image_processor, [], 6) for m in (model, copy)
    )
    assert ours.cache.folder == theirs.cache.folder


def test_what_cannot_run_is_refused(train, no_detector, tiny_folder, data, tmp_path):
    regions = shutil.copytree(data.parent / "regions", tmp_path / "regions")
    np.savez(regions / "7", features=np.ones((1, 9)), boxes=[[0, 0, 9, 9]])
    for (status, _, err), cause in [
        (train("--regions", regions), "Leave out --regions"),
        (train(init=no_detector), "has no detector"),
        (train("--regions", regions, init=no_detector), "7.npz: it has 9 features a region"),
        (train("--task", "scst", init=None), "Name one with --init"),
        (train("--augment"), "augment is for grounding"),
        (train("--task", "scst", init=tiny_folder), "not a captioner"),
        (train("--set", "num_stages=2"), "has no setting"),
        (train("--set", "image_size=8"), "or more, not 8"),
        (train("--set", "image_size=64.5"), "or more, not 64.5"),
        (train("--set", "image_size=64", init=no_detector), "image_size has no effect"),
    ]:
        assert status == 1 and cause in err.splitlines()[-1]
    assert not (tmp_path / "run").exists()


def test_a_captioner_of_format_1_captions_and_resumes(train, tmp_path):
    """Every release must pass this. Never write the stored files again."""
    stored = ROOT / "tests" / "stored" / "captioner-1"
    expected, captioner = json.loads((stored / "expected.json").read_text()), Captioner.load(stored)
    assert {name: captioner(stored / name) for name in expected} == expected
    assert read_results(stored, weights_digest(captioner.model), RESULT_TYPES)[0].cider > 100
    (tmp_path / "run").mkdir()
    shutil.copy(stored / "checkpoint.safetensors", tmp_path / "run")
    status, _, err = train(
        "--resume", "--max-steps", 81, data=stored / "captions.jsonl", init=stored
    )
    assert status == 0 and "Resuming after step 80" in err


def test_the_papers_recipes_have_its_epochs_and_batch():
    recipes = {path.stem: load_recipe(path.stem) for path in RECIPES.glob("captioner-paper*")}
    assert {recipe.task: recipe.epochs for recipe in recipes.values()} == dict(
        zip(STAGES, (5, 10, 10), strict=True)
    )
    assert recipes["captioner-paper-pretraining"].batch_size == 256
