"""The two presets, on their real backbones, which download from the Hub."""

import pytest
import torch
from torch.testing import assert_close
from transformers import AutoModel

from paml import PamlError
from paml.corpora import load_corpus
from paml.downloads import model_folder
from paml.evaluation.overlap import box_ious
from paml.presets import PRESETS, new_model
from paml.training.optimization import apply_schedule, make_optimizer
from paml.training.recipe import load_recipe


def test_paper_preset_has_the_papers_sizes_and_starts_as_bert():
    model, processor = new_model("paper", use_fusion=False)
    inputs = processor(torch.rand(3, 60, 80), "the left dog")
    with torch.no_grad():
        output = model.eval()(**inputs, output_hidden_states=True)
    assert inputs["pixel_values"].shape == (1, 3, 256, 256)
    assert output.hidden_states[0].shape == (1, 400, 256)
    assert output.stage_boxes.shape == (1, 6, 4)
    assert output.neighbours.shape == (1, 400, 5)
    assert model.inheritance.bank.prototypes.shape == (2048, 768)
    assert len(model.encoder.fusion_layers) == model.config.text_config.num_hidden_layers == 6

    preset = PRESETS["paper"]
    bert = AutoModel.from_pretrained(model_folder(preset.text_backbone, preset.text_revision))
    with torch.no_grad():
        text = model.encoder.embed_phrases(inputs["input_ids"], None)
        for layer in model.encoder.fusion_layers:
            text = layer(text, None)
        assert_close(text, bert(inputs["input_ids"]).last_hidden_state, atol=1e-4, rtol=0)


def test_small_preset_keeps_every_module_of_the_paper():
    model, _ = new_model("small")
    switches = {k: v for k, v in vars(model.config).items() if k.startswith(("use_", "learn_"))}
    assert [name for name, on in switches.items() if not on] == ["use_printed_gaussian"]
    assert model.config.num_neighbours == 5 and model.config.num_stages > 1


@pytest.mark.parametrize("setting", [{"use_prototype": False}, {"num_neighbours": "many"}])
def test_a_slip_in_a_setting_is_refused(setting):
    with pytest.raises(PamlError, match=next(iter(setting))):
        new_model("small", **setting)


@pytest.mark.slow
def test_paper_preset_overfits_eight_real_phrases_and_every_parameter_learns(shared_data):
    rows = load_corpus(shared_data / "flickr30k_entities", "train").rows.select(range(200))
    distinct = {}
    for row in rows:
        seen = distinct.setdefault(row["image"], {})
        if len(seen) < 4 and row["box"] not in seen.values():
            seen.setdefault(row["phrase"].lower(), row["box"])
    chosen = dict([item for item in distinct.items() if len(item[1]) == 4][:2])
    truth = [list(boxes.values()) for boxes in chosen.values()]

    torch.manual_seed(0)
    model, processor = new_model("paper")
    inputs = processor(list(chosen), [list(boxes) for boxes in chosen.values()], truth)
    recipe, steps = load_recipe("paper"), 45
    optimizer = make_optimizer(model.train(), recipe)
    for step in range(steps):
        optimizer.zero_grad()
        model(**inputs).loss.backward()
        apply_schedule(optimizer, recipe, step, steps)
        torch.nn.utils.clip_grad_norm_(model.parameters(), recipe.max_grad_norm)
        optimizer.step()

    parameters = dict(model.named_parameters())
    assert {name.rpartition(".")[2] for name in parameters} > {"temperature", "sigma", "balance"}
    assert [name for name, p in parameters.items() if p.grad is None or not p.grad.any()] == []
    with torch.no_grad():
        results = processor.post_process_grounded_object_detection(model.eval()(**inputs))
    sizes = inputs["photo_sizes"].flip(1)
    ious = [box_ious(r["boxes"], t, s) for r, t, s in zip(results, truth, sizes, strict=True)]
    print("IoU:", ious)
    assert min(map(min, ious)) > 0.5
