"""Constrained decoding, on a tiny captioner whose detector is sure of one name."""

import json

import pytest
import torch

from paml import Captioner
from paml.captioning.add_names import add_names
from paml.core.models import save_model
from paml.training.checkpoints import RunFolder, RunState
from paml.training.recipe import load_recipe
from support import ROOT, squares, tiny_captioner

PHOTOS = [squares(seed)[0] for seed in range(3)]
SEARCHES = [{"num_beams": 1}, {"num_beams": 4}, {"do_sample": True}]


def with_names(has_person=False, familiar_logit=-9, logit=1, **settings):
    """Every patch is "the dog", a word that the model never met. The link is a comma."""
    model, processor = tiny_captioner()
    lists = {"people": "a square", "animals": "the dog", "things": "a left", "link": ","}
    lists |= {"familiar": "pup: a red", "unsuited": {"animals": "right"}}
    logits = {"square": 0 if has_person else -9, "pup": familiar_logit, "left": -9}
    logits["the dog"] = logit

    def embed(nouns):
        return torch.tensor([[logits[noun]] + [0] * 7 for noun in nouns])

    add_names(model, processor.tokenizer, lists, embed)
    with torch.no_grad():
        for tensor in (head := model.detector.backbone.class_head).parameters():
            tensor.zero_()
        head.dense0.bias[0] = 1
    model.word_head.is_known[processor.tokenizer.convert_tokens_to_ids("dog")] = False
    model.config.update({"name_min_area": 0} | settings)
    return model, processor


def captions(model, processor, **options):
    torch.manual_seed(0)
    return processor.batch_decode(model.generate(**processor(PHOTOS), **options))


@pytest.mark.parametrize("search", SEARCHES)
def test_with_no_person_a_novel_name_opens_the_caption(search):
    model, processor = with_names()
    for caption in captions(model, processor, **search):
        assert caption.startswith("the dog") and caption.count("dog") == 1
        assert "left" not in caption and "right" not in caption
    assert "dog" not in " ".join(captions(model, processor, **search, name_objects=False))


@pytest.mark.parametrize("search", SEARCHES)
def test_with_a_person_the_name_ends_the_caption(search):
    model, processor = with_names(has_person=True)
    model.word_head.bias.data[model.config.sep_token_id] += 5
    assert all(each.endswith(", the dog") for each in captions(model, processor, **search))


@pytest.mark.parametrize(("logit", "phrase"), [(-0.5, "a red"), (-1.5, "the dog")])
def test_a_familiar_name_wins_unless_it_is_far_less_likely(logit, phrase):
    """The scores are 0.38 and 0.18, against the dog's 0.73."""
    model, processor = with_names(familiar_logit=logit)
    tokens = model.detector.detect(processor(PHOTOS[:1])["pixel_values"])
    [constraint] = model.names(tokens, model.detector.tag_embeddings)
    assert processor.tokenizer.decode(constraint.phrase) == phrase


def test_a_name_is_not_begun_where_it_would_be_cut():
    model, processor = with_names(has_person=True)
    model.word_head.bias.data[processor.tokenizer.convert_tokens_to_ids(",")] += 50
    assert "," not in " ".join(captions(model, processor, max_new_tokens=2))


@pytest.mark.parametrize(
    "settings",
    [
        {"name_threshold": 0.9},
        {"name_min_area": 1.1, "has_person": True},
        {"name_min_area": 1.1, "logit": -1},  # a score of 0.27
    ],
)
def test_an_unsure_or_small_object_leaves_the_caption_alone(settings):
    named = with_names(**settings)
    assert captions(*named) == captions(*named, name_objects=False)


def test_a_small_object_is_named_if_it_is_sure_and_no_person_is_there():
    assert all(each.startswith("the dog") for each in captions(*with_names(name_min_area=1.1)))


def test_naming_can_be_switched_off_in_the_command_and_in_python(paml, tmp_path):
    model, processor = with_names()
    save_model(model, processor, tmp_path / "model")
    PHOTOS[0].save(photo := tmp_path / "photo.png")
    on, off = (Captioner(model, processor)(photo, name_objects=each) for each in (True, False))
    assert "dog" in on and "dog" not in off
    command = "caption", photo, "--model", tmp_path / "model"
    assert [paml(*command)[1], paml(*command, "--no-name-objects")[1]] == [f"{on}\n", f"{off}\n"]


def test_a_run_from_before_its_model_had_names_resumes(tmp_path):
    (before, _), (after, _) = tiny_captioner(), with_names()
    run, recipe = RunFolder(tmp_path), load_recipe("captioner-finetune")
    run.save_checkpoint(RunState(recipe, None, {}), before, torch.optim.SGD(before.parameters()))
    run.load_checkpoint(recipe, after, torch.optim.SGD(after.parameters()))
    assert after.word_head.is_known.equal(before.word_head.is_known)
    assert before.names is None and after.names is not None


def test_a_captioner_of_format_2_names_its_object():
    """Every release must pass this. Never write the stored files again."""
    stored = ROOT / "tests" / "stored" / "captioner-2"
    expected, captioner = json.loads((stored / "expected.json").read_text()), Captioner.load(stored)
    assert {name: captioner(stored / name) for name in expected} == expected
