import os
from dataclasses import fields
from types import SimpleNamespace

import pytest
import torch

from paml import PamlError
from paml.cli.train import parse_job
from paml.training import runtime
from paml.training.optimization import apply_schedule, make_optimizer, rate_factor
from paml.training.recipe import RECIPES, TASKS, GroundingRecipe, load_recipe
from support import ROOT, run_python, tiny_model

CORPORA = ["refcoco", "refcoco+", "refcocog", "referit", "flickr30k"]


@pytest.mark.parametrize("corpus", CORPORA)
def test_each_corpus_has_the_papers_recipe(corpus):
    recipe = load_recipe(f"paper-{corpus}")
    assert (recipe.corpus, recipe.preset, recipe.epochs) == (corpus, "paper", 90) and recipe.augment

    model = tiny_model()
    optimizer = make_optimizer(model, recipe)
    watched = [
        model.encoder.vision_backbone.embeddings.cls_token,
        model.encoder.fusion_layers[0].expand.weight,
        model.decoder.first_query,
    ]

    def rates_in(epoch):
        for parameter in watched:
            parameter.grad = torch.ones_like(parameter)
        apply_schedule(optimizer, recipe, epoch * 7, 90 * 7)
        rates = {p: group["lr"] for group in optimizer.param_groups for p in group["params"]}
        return [0 if p.grad is None else rates[p] for p in watched]

    assert rates_in(0) == rates_in(9) == [0, 0, 1e-4]
    assert rates_in(10) == rates_in(59) == [1e-5, 1e-5, 1e-4]
    assert rates_in(60) == pytest.approx([1e-6, 1e-6, 1e-5])


@pytest.mark.parametrize(("schedule", "late"), [("cosine", 0.1464), ("linear", 0.25)])
def test_the_rate_rises_then_falls(schedule, late):
    recipe = GroundingRecipe(warmup_ratio=0.1, schedule=schedule)
    factors = [rate_factor(recipe, step, 100) for step in (0, 50, 75, 100)]
    assert factors == pytest.approx([0.1, 0.5, late, 0], abs=1e-3)


def test_a_rate_of_zero_freezes_the_backbones_and_scalars_never_decay():
    model = tiny_model()
    groups = make_optimizer(model, load_recipe("small")).param_groups
    assert all(p.requires_grad != ("backbone" in name) for name, p in model.named_parameters())
    assert all((p.ndim > 1) == (g["weight_decay"] > 0) for g in groups for p in g["params"])


@pytest.mark.parametrize("kind", TASKS.values())
def test_every_field_has_a_flag(kind):
    values = {"preset": "paper", "corpus": "referit", "task": kind.task, "schedule": "step"}
    for setting in (each for each in fields(kind) if each.name not in ("terms", "model")):
        flag = "--" + setting.name.replace("_", "-")
        if setting.type in (bool, bool | None):
            flags, value = [flag], True
        elif "list" in str(setting.type):
            flags, value = [flag, "3", "4"], [3, 4]
        else:
            value = values.get(setting.name, 0.25 if "float" in str(setting.type) else 3)
            flags = [flag, str(value)]
        changes = parse_job(["--data", "x", *flags]).changes
        assert getattr(load_recipe(kind.NEW).changed(changes), setting.name) == value


@pytest.mark.parametrize(
    ("recipe", "changes", "cause"),
    [
        ("small", {"temperature": 0.5}, "temperature is for scst, and .* task is grounding"),
        ("small", {"irpe_lr_multiplier": 2}, "is for captioning, pretraining, scst, and"),
        ("detector", {"frozen_epochs": 1}, "task is detection. .* --recipe finetune"),
        ("captioner-small", {"fusion_learning_rate": 0.1}, "is for grounding"),
        ("captioner-small-pretraining", {"mean_baseline": True}, "is for scst"),
        ("paper", {"task": "captioning"}, "augment is for grounding"),
    ],
)
def test_another_tasks_setting_is_refused(recipe, changes, cause):
    with pytest.raises(PamlError, match=cause):
        load_recipe(recipe).changed(changes)


def test_every_recipe_file_loads():
    files = [*RECIPES.glob("*.toml"), *(ROOT / "benchmarks").glob("*.toml")]
    assert {load_recipe(file).task for file in files} == TASKS.keys()


def test_help_groups_the_flags_by_task_and_needs_no_torch():
    script = "import sys; sys.modules['torch'] = None\n"
    script += "from paml.cli.train import parse_job; parse_job(None)"
    groups = run_python("-c", script, "--help").stdout.split("\noverriding ")[1:]
    flags = dict(group.split(":", 1) for group in groups)
    assert "--epochs" in flags["any recipe"] and "--tiles" in flags["a recipe for detection"]
    assert "--mirror" in flags["a recipe for grounding, detection"]


def test_a_file_extends_another_and_the_command_line_wins(tmp_path):
    (tmp_path / "base.toml").write_text('extends = "paper"\n[model]\nnum_stages = 2')
    (tmp_path / "mine.toml").write_text('extends = "base.toml"\nepochs = 3\nbatch_size = 4')
    flags = "--data x --epochs 5 --no-augment --set use_prototypes=False"
    recipe = load_recipe(tmp_path / "mine.toml").changed(parse_job(flags.split()).changes)
    assert (recipe.epochs, recipe.batch_size, recipe.drop_epoch) == (
        5,
        4,
        60,
    ) and not recipe.augment
    assert recipe.model == {"num_stages": 2, "use_prototypes": False}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("epoch = 3", "Did you mean epochs"),
        ("batch_size = 2.5", "batch_size cannot be 2.5: Expected `int`"),
        ("learning_rate = nan", "learning_rate cannot be nan: .* > 0"),
        ("batch_size = 0", "batch_size cannot be 0: .* >= 1"),
        ("epochs = inf", "epochs cannot be inf"),
        ("seed = true", "seed cannot be True"),
        ("coarse = 1", "coarse cannot be 1: .* < 1"),
        ("image_sizes = [32, 0]", "image_sizes cannot be"),
        ("model = 3", "model cannot be 3"),
        ("terms = {a = 1}", "terms cannot be"),
        ("task = []", "task is one of grounding, detection"),
        ("warm_up = 0.1", "Did you mean warmup_ratio"),
        pytest.param("epochs = " + "1" * 400, "epochs cannot be", id="huge"),
        ('schedule = "flat"', "cosine or linear or step"),
        ("epochs: 3", "line 1"),
        pytest.param("epochs = " + "[" * 2000 + "]" * 2000, "nested", id="deep"),
        pytest.param("epochs = " + "1" * 5000, "digits", id="long"),
        ('extends = "mine.toml"', "extends itself"),
        ('extends = "papre"', "built-in recipes are .*finetune, paper"),
    ],
)
def test_a_faulty_recipe_is_named(tmp_path, text, cause):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(PamlError, match=rf"mine\.toml: .*{cause}"):
        load_recipe(tmp_path / "mine.toml")


def test_under_a_launcher_each_process_keeps_its_own_gpu_and_waits_long(monkeypatch):
    given = {}
    state = SimpleNamespace(log_with=[], mixed_precision="no", num_processes=2)
    state.gradient_accumulation_steps = 1
    monkeypatch.setattr(runtime, "Accelerator", lambda **options: given.update(options) or state)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.delenv("ACCELERATE_TORCH_DEVICE", raising=False)
    runtime.make_accelerator(parse_job(["--data", "x", "--device", "cuda"]), GroundingRecipe())
    assert "ACCELERATE_TORCH_DEVICE" not in os.environ
    assert given["kwargs_handlers"][-1].timeout.total_seconds() > 6 * 3600
    with pytest.raises(PamlError, match="every process would use cuda:1"):
        runtime.make_accelerator(
            parse_job(["--data", "x", "--device", "cuda:1"]), GroundingRecipe()
        )
