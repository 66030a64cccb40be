"""The command behind the position encodings' table, on toy settings."""

import pytest
from accelerate.state import AcceleratorState, GradientState

from benchmarks import position_encodings
from paml.captioning.metrics import CaptionScores
from support import COLOURS, interrupted_after, write_captions
from train_accelerate import Run


@pytest.fixture(autouse=True)
def _fresh_accelerator():
    yield
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()


def test_table_1_goes_on_where_it_stopped(tiny_backbones, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(CaptionScores, "with_java", lambda *_: None)
    write_captions(tmp_path / "data", range(6), "train.jsonl")
    write_captions(tmp_path / "data", range(6, 9), "val.jsonl")
    (tmp_path / "tags.txt").write_text("\n".join(COLOURS))
    model = {name: tiny_backbones[name] for name in ("vision_backbone", "text_backbone")}
    model |= {"tags_file": str(tmp_path / "tags.txt"), "num_hidden_layers": 1, "image_size": 32}
    (recipe := tmp_path / "toy.toml").write_text(
        f"extends = '{position_encodings.RECIPE}'\nmax_steps = 3\nsave_every = 1\n[model]\n"
        + "".join(f"{name} = {value!r}\n" for name, value in model.items())
    )
    steps, take_step = [], Run.take_step
    monkeypatch.setattr(Run, "take_step", lambda *a: steps.append(a[0].state.step) or take_step(*a))

    def table(output):
        flags = [tmp_path / "data", "--recipes", recipe, "--output", tmp_path / output]
        position_encodings.main([*map(str, flags), "--rows", "Oscar", "+ iRPE (QK)"])
        return capsys.readouterr().out

    with interrupted_after(2), pytest.raises(SystemExit):
        table("broken")
    capsys.readouterr()
    resumed = table("broken")
    assert table("broken") == resumed and steps == [0, 1, 2] * 4  # two rows, two seeds
    assert table("unbroken") == resumed
    assert resumed.splitlines()[-1].count("[") == 3
