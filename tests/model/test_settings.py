"""What a setting does to a new model, to a stored one, and to a run that is resumed."""

import json

import pytest
import torch
from accelerate.state import AcceleratorState, GradientState
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from modeling_paml.configuration_oscar import OscarConfig
from modeling_paml.configuration_paml import PamlConfig
from paml import PamlError
from paml.core.digests import settings_of
from paml.core.models import save_model
from paml.core.presets import choose_preset
from paml.grounding.loading import load_model
from paml.grounding.presets import PRESETS, new_model
from paml.training.task import with_settings
from support import ROOT, TINY, squares, tiny_captioner, tiny_model, tiny_processor, write_squares
from train_accelerate import main

MAP_READERS = {"use_anchors": True, "use_place_prior": True, "use_instance_picker": True}
INPUTS = tiny_processor()(squares(0)[0], ["dog", "red"], [[[1, 2, 30, 40], [50, 5, 90, 60]]])


def parts(names):
    return {name.split(".")[0] for name in names}


def test_without_the_dense_loss_a_new_model_keeps_its_parts_and_boxes(tmp_path):
    usual, model = tiny_model(**MAP_READERS), tiny_model(**MAP_READERS, dense_loss_weight=0)
    save_model(model, tiny_processor(), tmp_path)
    loaded, _ = load_model(tmp_path)
    assert_close(loaded.state_dict(), usual.state_dict(), atol=0, rtol=0)
    assert torch.equal(loaded(**INPUTS).pred_boxes, usual(**INPUTS).pred_boxes)
    assert loaded(**INPUTS).loss < usual(**INPUTS).loss


def test_the_dense_maps_own_switch_removes_its_parts_and_its_loss():
    on = tiny_model(**MAP_READERS)
    off = with_settings(on, {"use_dense_map": False}, "", ()).eval()
    assert parts(on.state_dict()) - parts(off.state_dict()) == {"place_prior", "instance_picker"}
    loss = off(**INPUTS).loss
    off.config.dense_loss_weight = 9
    assert off(**INPUTS).loss == loss


def test_a_stored_config_without_the_switch_has_no_map_where_it_has_no_dense_loss(tmp_path):
    model = tiny_model(**MAP_READERS, dense_loss_weight=0, use_dense_map=False)
    save_model(model, tiny_processor(), tmp_path)
    stored = json.loads((file := tmp_path / "config.json").read_text())
    del stored["use_dense_map"]
    file.write_text(json.dumps(stored | {"format_version": 1}))
    assert not PamlConfig.from_json_file(file).has_dense_map
    assert torch.equal(load_model(tmp_path)[0](**INPUTS).pred_boxes, model(**INPUTS).pred_boxes)


def test_the_switch_enters_a_fingerprint_only_where_older_formats_cannot_say_it():
    for name in ("format-1", "base-2"):
        settings, _ = settings_of(*load_model(ROOT / "tests" / "stored" / name))
        assert "use_dense_map" not in settings and settings["format_version"] == int(name[-1])
    settings, _ = settings_of(tiny_model(use_dense_map=False), tiny_processor())
    assert settings["use_dense_map"] is False


@pytest.mark.parametrize(
    ("changes", "line"),
    [
        (
            {"use_prototypes": False, "num_neighbours": 2},
            "num_neighbours .* use_prototypes is false",
        ),
        ({"use_multi_stage_decoder": False, "num_stages": 4}, "num_stages has no effect"),
        ({"use_gaussian": False, "use_printed_gaussian": True}, "use_printed_gaussian has no"),
        ({"use_dense_map": False, "dense_loss_weight": 2}, "dense_loss_weight has no effect"),
        ({"use_discriminative_encoder": False, "use_instance_picker": True}, "picker has no"),
        ({"dense_loss_weight": 0, "use_instance_picker": True}, "picker .* neither use_anchors"),
    ],
)
def test_a_change_that_cannot_take_effect_is_refused(changes, line):
    with pytest.raises(PamlError, match=line):
        with_settings(tiny_model(), changes, "tiny", ("instance_picker.",))


def test_a_captioners_change_that_cannot_take_effect_is_refused():
    model, _ = tiny_captioner(position_encoding="sine")
    with pytest.raises(PamlError, match="irpe_on has no effect where position_encoding is sine"):
        with_settings(model, {"irpe_on": "k"}, "tiny", ())


def test_a_preset_can_lose_a_part_whose_sizes_it_sets(tiny_backbones):
    changes = {k: v for k, v in tiny_backbones.items() if k != "num_stages"}
    assert len(new_model("base", **changes, use_multi_stage_decoder=False)[0].decoder.stages) == 1
    with pytest.raises(PamlError, match="preset base: num_stages has no effect"):
        new_model("base", **changes, use_multi_stage_decoder=False, num_stages=3)


@pytest.mark.parametrize(
    "wrong",
    [
        *({"num_stages": value} for value in ("3", 2.5, True, -1)),
        *({"l1_loss_weight": value} for value in ("5", True, float("nan"))),
        *({"use_anchors": 1}, {"image_size": "224"}, {"do_pad": "no"}, {"vision_backbone": 3}),
        *({"format_version": 2}, {"config": {}}),
    ],
    ids=str,
)
def test_a_wrong_value_is_refused_in_one_line(wrong):
    with pytest.raises(PamlError, match=next(iter(wrong))) as caught:
        choose_preset(PRESETS, "small", wrong, PamlConfig)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(("config", "newest"), [(PamlConfig, 5), (OscarConfig, 3)])
def test_a_stored_config_is_checked_for_its_format_and_then_its_types(config, newest):
    with pytest.raises(
        ValueError, match=f"version {newest + 1}, and this code reads up to {newest}"
    ):
        config.from_dict({"format_version": newest + 1, "hidden_size": "wide"})
    with pytest.raises(ValueError, match="'hidden_size' expected int"):
        config.from_dict({"hidden_size": "wide"})


def test_a_coarse_grid_is_asked_for_by_argument():
    model = tiny_model()
    assert model(**INPUTS, grid_size=2).similarity.shape == (2, 4)
    assert model(**INPUTS).similarity.shape == (2, TINY["grid_size"] ** 2)
    with pytest.raises(ValueError, match="from 1 to the model's own 4, not 5"):
        model(**INPUTS, grid_size=5)


@pytest.mark.parametrize("predates_the_switch", [False, True])
def test_a_run_resumes_with_the_parts_that_it_had(tmp_path, predates_the_switch):
    save_model(tiny_model(**MAP_READERS), tiny_processor(), tmp_path / "start")
    data, file = write_squares(tmp_path, range(4)), tmp_path / "run" / "checkpoint.safetensors"

    def train(*flags):
        flags = "--data", data, "--init", tmp_path / "start", "--output", file.parent, *flags
        try:
            return main(list(map(str, flags)))
        finally:
            AcceleratorState._reset_state(reset_partial_state=True)
            GradientState._reset_state()

    flags = ["--max-steps", 1, "--set", "dense_loss_weight=0"]
    assert train(*flags, *["--set", "use_dense_map=false"] * predates_the_switch) == 0
    if predates_the_switch:  # such a run could also hold a setting that had no effect
        with safe_open(file, "pt") as opened:
            metadata = opened.metadata()
        state = json.loads(metadata["state"])
        del state["digests"]["use_dense_map"]
        state["recipe"]["model"] = {"dense_loss_weight": 0, "use_instance_picker": True}
        tensors = {name: tensor.clone() for name, tensor in load_file(file).items()}
        save_file(tensors, file, metadata | {"state": json.dumps(state)})
    for steps in (2, 3):
        assert train("--resume", "--max-steps", steps) == 0
    assert load_file(file)["optimizer/decoder.first_query/step"] == 3
    assert ("model/place_prior.weight" in load_file(file)) != predates_the_switch
