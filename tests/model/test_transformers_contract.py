"""A saved model in the hands of transformers' own tools, and of their neighbours."""

import math

import datasets
import pytest
import supervision
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from torch.testing import assert_close
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForZeroShotObjectDetection,
    AutoProcessor,
    Trainer,
    TrainingArguments,
    ZeroShotObjectDetectionPipeline,
    pipeline,
)

from modeling_paml.configuration_paml import PamlConfig
from paml import Grounder
from paml.core.models import save_model
from support import ROOT, squares, tiny_base, tiny_model, tiny_processor

PHOTO, PHRASES = squares(4)[0], ["the red square", "dog"]
ROWS = [
    {"image": photo, "phrase": phrase, "box": box}
    for photo, boxes in map(squares, range(4))
    for phrase, box in boxes.items()
]


@pytest.fixture(scope="module", params=["tiny", "small", "base"])
def tiny_folder(request, tiny_folder, tiny_backbones, tmp_path_factory):
    """Also each built-in model's own settings, on tiny backbones."""
    if request.param == "tiny":
        return tiny_folder
    config = PamlConfig.from_pretrained(ROOT / "paml/weights" / request.param)
    own = {
        k: v for k, v in config.to_dict().items() if k in config.defaults() and "backbone" not in k
    }
    vision, _ = own.pop("vision_config"), own.pop("text_config")
    if request.param == "base":
        del own["vision_revision"], own["text_revision"], own["format_version"], own["classes"]
        del own["network"], own["familiar_nouns"], own["familiar_names"]
        parts = tiny_base(tiny_backbones | own | {"image_size": 48})
        for name in "familiar_nouns", "familiar_names":  # as training sets them
            setattr(parts[0].config, name, getattr(config, name))
    else:
        narrow = {"hidden_size": 16, "num_attention_heads": 2, "image_size": 32, "patch_size": 8}
        parts = tiny_model(**own, vision_config=vision | narrow), tiny_processor(do_pad=False)
    save_model(*parts, folder := tmp_path_factory.mktemp(request.param))
    return folder


@pytest.fixture
def model(tiny_folder):
    return AutoModel.from_pretrained(tiny_folder, trust_remote_code=True)


@pytest.fixture(scope="module")
def processor(tiny_folder):
    return AutoProcessor.from_pretrained(tiny_folder, trust_remote_code=True)


@pytest.fixture(scope="module")
def ground(tiny_folder):
    return Grounder.load(tiny_folder, "cpu")


@pytest.fixture(scope="module")
def grounding(tiny_folder):
    return pipeline("visual-grounding", model=tiny_folder, trust_remote_code=True)


def boxes(records):
    return torch.tensor([record["box"] for record in records])


def fit(model, processor, folder):
    """Train with the stock Trainer. Only the tiny settings learn within a few steps."""
    is_tiny = model.config.hidden_size == 16
    arguments = TrainingArguments(
        folder,
        max_steps=15 if is_tiny else 2,
        learning_rate=3e-3,
        remove_unused_columns=False,
        label_names=["labels"],
        report_to="none",
        use_cpu=True,
        disable_tqdm=True,
    )
    trainer = Trainer(model, arguments, processor.collate, ROWS, ROWS, processing_class=processor)
    before = trainer.evaluate()["eval_loss"]
    trainer.train()
    trainer.save_model(folder)
    after = trainer.evaluate()["eval_loss"]
    assert after < before if is_tiny else math.isfinite(after) and after != before


def test_each_auto_class_loads_it(tiny_folder, model, processor, ground):
    config = AutoConfig.from_pretrained(tiny_folder, trust_remote_code=True)
    assert config.num_prototypes == len(model.inheritance.bank.prototypes)
    other = AutoModelForZeroShotObjectDetection.from_pretrained(tiny_folder, trust_remote_code=True)
    for loaded in (model, other):
        outputs = loaded(**processor(images=[PHOTO], text=[PHRASES], return_tensors="pt"))
        [result] = processor.post_process_grounded_object_detection(outputs)
        assert_close(result["boxes"], boxes(ground(PHOTO, PHRASES)))


def test_pipeline_takes_a_photo_a_list_a_generator_and_a_dataset(grounding, ground):
    assert_close(boxes(grounding(PHOTO, phrases=PHRASES)), boxes(ground(PHOTO, PHRASES)))
    assert grounding(PHOTO, phrases=PHRASES, threshold=1.0) == []

    rows = [
        {"image": squares(n, (40 + 20 * n, 64))[0], "phrases": PHRASES[: 1 + n % 2]}
        for n in range(5)
    ]
    expected = [boxes(ground(row["image"], row["phrases"])) for row in rows]
    for inputs in (rows, iter(rows), datasets.Dataset.from_list(rows)):
        results = grounding(inputs, batch_size=2)
        assert_close(list(map(boxes, results)), expected, atol=1e-3, rtol=0)


def test_pipeline_runs_a_batch_in_one_pass(grounding):
    sizes = []
    layers = grounding.model.encoder.vision_backbone.modules()
    patches = next(layer for layer in layers if isinstance(layer, torch.nn.Conv2d))
    with patches.register_forward_hook(lambda _, inputs, __: sizes.append(len(inputs[0]))):
        grounding([PHOTO] * 5, phrases=PHRASES, batch_size=3)
    assert sizes == [3, 2]


@pytest.mark.parametrize("batch_size", [1, 2])
def test_the_stock_zero_shot_pipeline(tiny_folder, ground, batch_size):
    options = {"pipeline_class": ZeroShotObjectDetectionPipeline, "trust_remote_code": True}
    detect = pipeline("zero-shot-object-detection", model=tiny_folder, **options)
    found = detect(PHOTO, candidate_labels=PHRASES, threshold=0.0, batch_size=batch_size)
    found = {row["label"]: list(row["box"].values()) for row in found}
    for row in ground(PHOTO, PHRASES):
        assert found[row["phrase"]] == pytest.approx(row["box"], abs=1)


def test_attentions_and_hidden_states_come_on_request(model, processor):
    inputs = processor(PHOTO, PHRASES)
    plain = model(**inputs)
    full = model(**inputs, output_attentions=True, output_hidden_states=True)
    assert plain.attentions is None and plain.hidden_states is None
    config = model.config
    tokens, heads = 36 if config.has_candidates else config.grid_size**2, config.num_attention_heads
    assert [state.shape for state in full.hidden_states] == [(2, tokens, config.hidden_size)] * 3
    assert [each.shape for each in full.attentions] == [(2, heads, 1, tokens)] * config.num_stages
    real = 12 if "pixel_mask" in inputs else tokens  # the last row of cells is padding
    assert_close(full.attentions[-1][..., :real].sum(-1), torch.ones(2, heads, 1))
    assert torch.equal(model(**inputs, return_dict=False)[0], plain.pred_boxes)


@pytest.mark.parametrize(
    "options",
    [
        {"dtype": torch.bfloat16},
        {"dtype": "float16"},
        {"device_map": "auto"},
        {"device_map": "cpu"},
    ],
    ids=str,
)
def test_dtype_and_device_map(tiny_folder, model, processor, options):
    loaded = AutoModel.from_pretrained(tiny_folder, trust_remote_code=True, **options)
    assert {str(p.dtype) for p in loaded.parameters()} == {
        f"torch.{str(options.get('dtype', 'float32')).removeprefix('torch.')}"
    }
    expected = model(**processor(PHOTO, PHRASES))
    # Random weights leave candidates all but tied, so rounding may choose another of them.
    allowed = expected.get("candidate_boxes", expected.pred_boxes[:, None])
    found = loaded(**processor(PHOTO, PHRASES).to(loaded.device))
    boxes = found.get("candidate_boxes", found.pred_boxes[:, None])[:, 0].cpu()
    assert (boxes[:, None] - allowed).abs().amax(-1).amin(-1).max() < 0.03


def test_supervision_accepts_our_results(model, processor):
    outputs = model(**processor(PHOTO, PHRASES))
    [result] = processor.post_process_grounded_object_detection(outputs, text_labels=[PHRASES])
    detections = supervision.Detections.from_transformers(result, dict(enumerate(PHRASES)))
    assert detections.xyxy.tolist() == result["boxes"].tolist()
    assert detections.confidence.tolist() == result["scores"].tolist()
    assert detections["class_name"].tolist() == PHRASES


def test_the_stock_trainer_lowers_the_loss_and_saves_the_bank(model, processor, tmp_path):
    first_bank = model.inheritance.bank.prototypes.clone()
    fit(model, processor, tmp_path)
    assert not torch.equal(model.inheritance.bank.prototypes, first_bank)
    assert_close(
        Grounder.load(tmp_path, "cpu").model.state_dict(), model.state_dict(), atol=0, rtol=0
    )


@pytest.mark.parametrize("also_train", [None, ["inheritance"]])
def test_lora_on_the_encoder_reloads_with_its_bank(
    tiny_folder, model, processor, tmp_path, also_train
):
    targets = r"encoder\..*\.(query|value|q_proj|v_proj)"
    adapted = get_peft_model(model, LoraConfig(target_modules=targets, modules_to_save=also_train))
    fit(adapted, processor, tmp_path / "adapter")

    inputs = processor(PHOTO, PHRASES)
    expected = adapted.eval()(**inputs)
    base = AutoModel.from_pretrained(tiny_folder, trust_remote_code=True)
    first_bank = base.inheritance.bank.prototypes.clone()
    reloaded = PeftModel.from_pretrained(base, tmp_path / "adapter")
    assert_close(dict(reloaded(**inputs)), dict(expected))

    reloaded.merge_and_unload().save_pretrained(tmp_path / "merged")
    merged = AutoModel.from_pretrained(tmp_path / "merged", trust_remote_code=True)
    assert_close(merged(**inputs).pred_boxes, expected.pred_boxes, atol=1e-4, rtol=0)
    assert torch.equal(merged.inheritance.bank.prototypes, first_bank) == (also_train is None)
