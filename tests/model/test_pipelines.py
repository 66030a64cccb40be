"""Each pipeline on a model that is already loaded, and saved again."""

import copy

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import (
    AutoModel,
    AutoProcessor,
    AutoTokenizer,
    OwlViTImageProcessorPil,
    ZeroShotObjectDetectionPipeline,
    pipeline,
)

from paml import Grounder
from paml.core.downloads import quiet_transformers
from support import near, squares

PHOTO, PHRASES = squares(4)[0], ["the red square", "dog"]
GROUND, DETECT, CAPTION = "visual-grounding", "zero-shot-object-detection", "image-to-text"
TRUST = {"trust_remote_code": True}
CASES = [
    *(
        (folder, task)
        for folder in ("tiny_folder", "tiny_base_folder")
        for task in (GROUND, DETECT)
    ),
    ("tiny_captioner_folder", CAPTION),
]


@pytest.fixture(autouse=True)
def _quiet():
    """transformers' notice of the renamed task cannot be formatted, and pytest would raise that."""
    with quiet_transformers():
        yield


def answer(pipe):
    if type(pipe).__name__ == "CaptionPipeline":
        return pipe(PHOTO)
    return [round(row["score"], 4) for row in pipe(PHOTO, PHRASES, threshold=0)]


@pytest.mark.parametrize(("fixture", "task"), CASES)
def test_a_loaded_model_gets_its_own_pipeline_which_saves_whole(fixture, task, request, tmp_path):
    folder = request.getfixturevalue(fixture)
    expected = pipeline(task, model=folder, **TRUST)
    model = AutoModel.from_pretrained(folder, **TRUST)
    processor = AutoProcessor.from_pretrained(folder, **TRUST)
    parts = {"tokenizer": processor.tokenizer, "image_processor": processor.image_processor}
    for given in {}, {"processor": processor}, {"processor": str(folder), **TRUST}, parts:
        pipe = pipeline(task, model=model, **given)
        assert type(pipe).__name__ == type(expected).__name__ and answer(pipe) == answer(expected)

    expected.save_pretrained(tmp_path)
    assert answer(pipeline(task, model=tmp_path, **TRUST)) == answer(expected)
    assert {path.name for path in tmp_path.iterdir()} >= {path.name for path in folder.iterdir()}


@pytest.mark.parametrize(("fixture", "task"), CASES)
def test_straight_after_lora(fixture, task, request, tmp_path):
    model = AutoModel.from_pretrained(request.getfixturevalue(fixture), **TRUST)
    before = answer(pipeline(task, model=model))
    torch.manual_seed(0)
    settings = LoraConfig(
        target_modules=["query", "value"], init_lora_weights=False, lora_alpha=80, lora_dropout=0.5
    )
    lora = get_peft_model(model, settings).train()
    weights = copy.deepcopy(lora.state_dict())
    pipe = pipeline(task, model=lora)
    assert answer(pipe) == answer(pipe) != before

    pipe.save_pretrained(tmp_path)
    saved = answer(pipeline(task, model=tmp_path, **TRUST))
    assert saved == (answer(pipe) if task == CAPTION else pytest.approx(answer(pipe), abs=2e-4))
    assert (tmp_path / "model.safetensors").exists() and lora.training
    torch.testing.assert_close(lora.state_dict(), weights, atol=0, rtol=0)


def test_an_installed_model_needs_its_processor_and_runs_no_folders_code(tiny_folder):
    ground = Grounder.load(tiny_folder, "cpu")
    with pytest.raises(ValueError, match="pass this model's processor"):
        pipeline(GROUND, model=ground.model)
    pipe = pipeline(GROUND, model=ground.model, processor=ground.processor)
    assert pipe(PHOTO, PHRASES) == near(ground(PHOTO, PHRASES))


def test_another_model_still_gets_the_stock_pipeline(tiny_backbones, tiny_folder):
    AutoModel.from_pretrained(tiny_folder, **TRUST)
    owl = tiny_backbones["vision_backbone"]
    images = OwlViTImageProcessorPil(size={"height": 48, "width": 48})
    pipe = pipeline(DETECT, model=owl, image_processor=images)
    assert type(pipe) is ZeroShotObjectDetectionPipeline and pipe(PHOTO, ["dog"], threshold=0)
    assert pipe.tokenizer.get_vocab() == AutoTokenizer.from_pretrained(owl).get_vocab()
    with pytest.raises(ValueError, match="needs a model of the type paml"):
        pipeline(GROUND, model=pipe.model)
