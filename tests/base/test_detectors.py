"""Other detectors in OWL-ViT's place: OWLv2, and a tiny one that shares no code with either."""

import json

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForZeroShotObjectDetection,
    PreTrainedConfig,
    PreTrainedModel,
)

from modeling_paml.detector import Detector, Sizes, Tokens
from paml import Captioner, Grounder, PamlError
from paml.captioning.presets import new_captioner
from paml.core.models import save_model
from support import (
    near,
    squares,
    tiny_base,
    train_in_process,
    write_captions,
    write_detection,
    write_tiny_backbones,
)

PHOTO, PHRASES = squares(1)[0], ["a red dog", "the dog"]


class PatchConfig(PreTrainedConfig):
    model_type = "patch-detector"
    vocab_size: int = 8


class PatchNetwork(PreTrainedModel):
    """One convolution, and a bag of words. Its features and its queries differ in width."""

    config_class = PatchConfig

    def __init__(self, config):
        super().__init__(config)
        self.patches = nn.Conv2d(3, 12, 8, 8)
        self.heads = nn.Linear(12, 6 + 1 + 4)
        self.words = nn.Embedding(config.vocab_size, 6)
        self.post_init()


class PatchDetector(Detector, model_types=(PatchConfig.model_type,)):
    @staticmethod
    def sizes(config):
        return Sizes(12, 6, config.vocab_size, image_size=48, patch_size=8)

    def detect(self, pixel_values):
        features = F.layer_norm(self.network.patches(pixel_values).flatten(2).mT, (12,))
        keys, shifts, boxes = (20 * self.network.heads(features)).split([6, 1, 4], -1)
        return Tokens(features, keys, shifts, boxes.sigmoid())

    def embed_queries(self, input_ids):
        is_text = torch.arange(input_ids.shape[1]) <= input_ids.argmax(-1, keepdim=True)
        return F.normalize((self.network.words(input_ids) * is_text[..., None]).sum(1), dim=-1)


AutoConfig.register(PatchConfig.model_type, PatchConfig)
AutoModelForZeroShotObjectDetection.register(PatchConfig, PatchNetwork)


@pytest.fixture(scope="module", params=["owlv2", "patches"])
def backbones(request, tmp_path_factory):
    changes = write_tiny_backbones(tmp_path_factory.mktemp("backbones"), "owlv2")
    if request.param == "patches":  # with the same tokenizer
        size = AutoConfig.from_pretrained(changes["vision_backbone"]).text_config.vocab_size
        PatchNetwork(PatchConfig(vocab_size=size)).save_pretrained(changes["vision_backbone"])
    return changes


def own_answers(network, pixel_values, input_ids):
    """The detector's logits (tokens,) and boxes for one phrase, without PAML's fast paths."""
    if isinstance(network, PatchNetwork):
        _, keys, shifts, boxes = PatchDetector(network).detect(pixel_values)
        query = F.normalize(network.words(input_ids[0]).sum(0), dim=0)
        return keys[0] @ query + shifts[0, :, 0], boxes[0]
    outputs = network(input_ids, pixel_values, interpolate_pos_encoding=True)
    return outputs.logits[0, :, 0], outputs.pred_boxes[0]


def test_untrained_the_network_gives_its_detectors_boxes_and_scores(backbones):
    model, processor = tiny_base(backbones, is_trained=False)
    network = AutoModelForZeroShotObjectDetection.from_pretrained(backbones["vision_backbone"])
    ours = model(**processor(PHOTO, PHRASES))
    for phrase, box, score in zip(PHRASES, ours.pred_boxes, ours.scores, strict=True):
        inputs = processor(PHOTO, phrase)
        logits, boxes = own_answers(network, inputs.pixel_values, inputs.input_ids)
        assert_close(box, boxes[logits.argmax()].clamp(min=1e-4))
        assert_close(score, logits.max().sigmoid(), atol=1e-4, rtol=0)


def test_a_recipe_is_all_that_it_takes_and_the_result_learns_classes(backbones, tmp_path):
    settings = "".join(f"{name} = {json.dumps(value)}\n" for name, value in backbones.items())
    recipe = tmp_path / "own.toml"
    small = "image_sizes = [32]\nmax_steps = 2\nnum_mosaics = 2"
    recipe.write_text(f'extends = "base"\n{small}\n[model]\n{settings}')
    data = "--data", write_detection(tmp_path / "data", range(12))
    assert train_in_process(*data, "--recipe", recipe, "--output", tmp_path / "new") == 0
    ground = Grounder.load(tmp_path / "new", "cpu")
    assert [row["phrase"] for row in ground(PHOTO, PHRASES, 0)] == PHRASES

    flags = "--init", tmp_path / "new", "--output", tmp_path / "taught", "--max-steps", 5
    assert train_in_process(*data, *flags, "--image-sizes", 32) == 0
    taught = Grounder.load(tmp_path / "taught", "cpu")
    assert {row["phrase"] for row in taught(PHOTO, threshold=0)} == set(taught.classes)
    assert taught(PHOTO, ["the dog"], 0) == near(ground(PHOTO, ["the dog"], 0), 1e-4)


def test_owlv2_travels_with_the_weights(tmp_path):
    model, processor = tiny_base(write_tiny_backbones(tmp_path, "owlv2"))
    save_model(model, processor, tmp_path / "saved")
    loaded = AutoModel.from_pretrained(tmp_path / "saved", trust_remote_code=True)
    inputs = processor(PHOTO, PHRASES)
    assert_close(loaded(**inputs).candidate_scores, model(**inputs).candidate_scores)


def test_a_captioner_takes_its_regions_from_it(backbones, tmp_path):
    (tags := tmp_path / "tags.txt").write_text("red, dog")
    changes = {name: backbones[name] for name in ("vision_backbone", "text_backbone", "image_size")}
    changes |= {"tags_file": str(tags), "num_hidden_layers": 1, "detector_threshold": 0}
    model, processor = new_captioner("small", **changes)
    network = AutoModelForZeroShotObjectDetection.from_pretrained(backbones["vision_backbone"])
    pixel_values = processor(PHOTO)["pixel_values"]
    tokenizer = tiny_base(backbones)[1].tokenizer
    prompts = (tokenizer([text], return_tensors="pt").input_ids for text in ("a red", "a dog"))
    logits = torch.stack([own_answers(network, pixel_values, ids)[0] for ids in prompts])
    best = model.detector(pixel_values, 1)
    assert best.tags.item() == logits.amax(1).argmax()
    assert best.scores.item() == pytest.approx(logits.max().sigmoid().item(), abs=2e-3)

    save_model(model, processor, tmp_path / "start")
    flags = "--init", tmp_path / "start", "--output", tmp_path / "run", "--max-steps", 2
    assert train_in_process("--data", write_captions(tmp_path, range(5)), *flags) == 0
    assert Captioner.load(tmp_path / "run", "cpu")(PHOTO)


def test_a_backbone_that_is_no_detector_is_refused(tiny_backbones):
    bert = tiny_backbones["text_backbone"]
    with pytest.raises(PamlError, match=r"the detector is one of owlvit, owlv2.*, not bert"):
        new_captioner("small", vision_backbone=bert, text_backbone=bert)
