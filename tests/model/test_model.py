import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from modeling_paml.configuration_paml import GridConfig
from modeling_paml.grid_model import GridModel
from paml import PamlError
from paml.core.models import save_model
from paml.grounding.loading import load_model
from support import ROOT, TINY, TINY_BACKBONE, squares, tiny_model, tiny_processor

SWITCHES = {
    "use_fusion": "cross_attention",
    "use_discriminative_encoder": "discriminative_encoder",
    "use_prototypes": "inheritance",
    "use_multi_stage_decoder": "stages.1",
    "use_gaussian": "sigma",
    "use_laplacian": "spread",
    "learn_balance": "balance",
}


@pytest.fixture(scope="module")
def inputs():
    photos, boxes = zip(squares(1), squares(2, (50, 80)), strict=True)
    return tiny_processor()(photos, [list(b) for b in boxes], [list(b.values()) for b in boxes])


def without_gradient(model, inputs):
    """After one step, since the zero query gives the first stage nothing to learn from."""
    optimizer = torch.optim.SGD(model.train().parameters(), 0.01)
    for _ in range(2):
        optimizer.step()
        optimizer.zero_grad()
        model(**inputs).loss.backward()
    return [name for name, p in model.named_parameters() if p.grad is None or not p.grad.any()]


@pytest.mark.parametrize("switch", SWITCHES)
def test_a_switch_removes_its_part_and_the_rest_still_trains(switch, inputs):
    model = tiny_model(**{switch: False})
    assert any(SWITCHES[switch] in name for name in tiny_model().state_dict())
    assert not any(SWITCHES[switch] in name for name in model.state_dict())
    assert [name for name in without_gradient(model, inputs) if "backbone" not in name] == []
    scores = model.eval()(**inputs).scores
    assert len(scores.unique()) == 4 and ((scores >= 0) & (scores <= 1)).all()


@pytest.mark.parametrize(
    "vision",
    [
        {"model_type": "dinov2", "patch_size": 8, "use_mask_token": False, **TINY_BACKBONE},
        {"model_type": "resnet", "embedding_size": 8, "hidden_sizes": [8, 12], "depths": [1, 1]},
        {"model_type": "siglip_vision_model", "patch_size": 16, **TINY_BACKBONE},
    ],
    ids=lambda config: config["model_type"],
)
def test_other_vision_backbones_save_and_load(vision, inputs, tmp_path):
    model = tiny_model(vision_config=vision, num_adapter_layers=1, use_absolute_positions=True)
    save_model(model, tiny_processor(), tmp_path)
    assert torch.equal(load_model(tmp_path)[0](**inputs).pred_boxes, model(**inputs).pred_boxes)


def test_a_photo_is_encoded_once_for_all_its_phrases(inputs):
    model, seen = tiny_model(), []
    for part in (model.encoder.vision_backbone, model.encoder.fusion_layers[0].cross_attention.key):
        part.register_forward_hook(lambda _, arguments, __: seen.append(len(arguments[0])))
    assert len(model(**inputs).pred_boxes) == 4
    assert seen == [2, 2]


def test_the_class_token_is_dropped_and_the_grid_keeps_its_shape():
    encoder, pixels = tiny_model().encoder, torch.randn(1, 3, 32, 32)
    tokens = encoder.vision_backbone(pixels).last_hidden_state
    assert torch.equal(encoder.embed_photos(pixels)[0, :, 2, 1], tokens[0, 1 + 2 * 4 + 1])


def test_first_values_survive_building_and_reloading(tmp_path):
    fresh = GridModel(GridConfig(**TINY))
    fresh.save_pretrained(tmp_path)
    for model in (fresh, GridModel.from_pretrained(tmp_path)):
        relevance, bank = model.discriminative_encoder.relevance, model.inheritance.bank
        scalars = [relevance.sigma, relevance.spread, relevance.balance, bank.temperature]
        assert [scalar.item() for scalar in scalars] == [0.5, 1, 0.5, 1]
        assert not any(tensor.any() for tensor in (*bank.buffers(), model.decoder.first_query))


def test_save_then_load_is_bit_equal_with_the_bank(tiny_folder, inputs):
    model, (loaded, _) = tiny_model(), load_model(tiny_folder)
    assert loaded.inheritance.bank.prototypes.any()
    assert_close(loaded.state_dict(), model.state_dict(), atol=0, rtol=0)
    assert_close(dict(loaded(**inputs)), dict(model(**inputs)), atol=0, rtol=0)


def test_weights_that_fit_in_part_are_refused_with_a_list(tiny_folder, tmp_path):
    folder = shutil.copytree(tiny_folder, tmp_path / "model")
    weights = load_file(folder / "model.safetensors")
    weights["stray"] = weights.pop("inheritance.bank.prototypes")
    weights["decoder.first_query"] = torch.zeros(3)
    save_file(weights, folder / "model.safetensors")
    listed = "missing: inheritance.bank.prototypes; not in the model: stray; .*decoder.first_query"
    with pytest.raises(PamlError, match=listed):
        load_model(folder)


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("config.json", None, "no config.json"),
        ("config.json", "{", "config.json is damaged"),
        ("config.json", '{"model_type": "bert"}', "not a grounding model"),
        ("model.safetensors", "half a file", "header"),
        ("processor_config.json", "{}", "processor_config.json"),
        ("tokenizer.json", None, "no tokenizer.json"),
    ],
)
def test_a_damaged_folder_is_named(tiny_folder, tmp_path, file, content, cause):
    folder = shutil.copytree(tiny_folder, tmp_path / "broken")
    (folder / file).unlink()
    if content:
        (folder / file).write_text(content)
    with pytest.raises(PamlError, match=f"broken: .*{cause}"):
        load_model(folder)


def test_a_newer_format_is_refused(tiny_folder, tmp_path):
    folder = shutil.copytree(tiny_folder, tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({**config, "format_version": 6}))
    with pytest.raises(PamlError, match=r"format version 6.*Upgrade PAML"):
        load_model(folder)


def test_a_model_of_format_1_gives_its_stored_boxes():
    """Every release must pass this. Never write the folder again."""
    folder = ROOT / "tests" / "stored" / "format-1"
    expected = json.loads((folder / "expected.json").read_text())
    model, processor = load_model(folder)
    outputs = model(**processor(folder / "photo.png", expected["phrases"]))
    [result] = processor.post_process_grounded_object_detection(outputs)
    assert_close(result["boxes"], torch.tensor(expected["boxes"]), atol=1e-3, rtol=0)
    assert_close(result["scores"], torch.tensor(expected["scores"]), atol=1e-4, rtol=0)


def test_gradient_checkpointing_changes_neither_gradients_nor_bank(inputs):
    plain, checkpointed, calls = tiny_model(), tiny_model(), []
    checkpointed.gradient_checkpointing_enable()
    checkpointed.discriminative_encoder.alpha.register_forward_hook(lambda *_: calls.append(1))
    for model in (plain, checkpointed):
        model.train()(**inputs).loss.backward()
    assert len(calls) == 2
    assert_close(checkpointed.state_dict(), plain.state_dict())
    assert_close(*([p.grad for p in model.parameters()] for model in (plain, checkpointed)))


def test_photos_and_phrases_that_cannot_be_paired_are_refused(inputs):
    with pytest.raises(ValueError, match="2 photos and 4 phrases need a photo_index"):
        tiny_model()(inputs["input_ids"], inputs["pixel_values"])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_cuda_gives_the_cpus_boxes(inputs):
    model = tiny_model()
    expected = model(**inputs).pred_boxes
    on_gpu = model.cuda()(**{name: tensor.cuda() for name, tensor in inputs.items()})
    assert_close(on_gpu.pred_boxes.cpu(), expected, atol=1e-3, rtol=0)
