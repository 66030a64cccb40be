"""The commands behind the position encodings' tables, on toy settings."""

import pytest
import torch
from accelerate.state import AcceleratorState, GradientState

from benchmarks import position_control, position_encodings
from benchmarks.scenes import RELATIONS, make_scene
from paml.captioning.metrics import CaptionScores
from support import COLOURS, interrupted_after, write_captions
from train_accelerate import Run


@pytest.fixture(autouse=True)
def _fresh_accelerator():
    yield
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()


def test_a_scenes_caption_agrees_with_its_boxes():
    for scene in map(make_scene, range(40)):
        boxes = dict(zip(scene.regions["tags"], scene.regions["boxes"], strict=True))
        across, down = (boxes["square"] - boxes["circle"])[:2]
        sides = {"left of": -across, "right of": across, "above": -down, "below": down}
        assert sides.keys() == RELATIONS.keys()
        assert f"square {max(sides, key=sides.get)} a" in scene.caption


def test_in_the_control_only_an_encoding_can_see_the_boxes(tmp_path, monkeypatch, capsys):
    def notices_a_move(folder, scenes):
        model, processor = position_control.load_captioner(folder)
        inputs = processor.encode_regions([scenes[0].regions], [(128, 128)])
        moved = inputs | {"region_boxes": inputs["region_boxes"].flip(1)}
        seen.append(not torch.equal(*(model.embed_photos(**i).tokens for i in (inputs, moved))))
        return score(folder, scenes)

    seen, score = [], position_control.score
    monkeypatch.setattr(position_control, "score", notices_a_move)
    (recipe := tmp_path / "toy.toml").write_text(
        f"extends = '{position_control.RECIPE}'\nmax_steps = 2"
    )
    position_control.main(["--recipe", str(recipe), "--scenes", "8", "--test-scenes", "4"])
    assert seen == [False, True, True, True, True]
    assert len(capsys.readouterr().out.splitlines()) == 2 + 5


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
