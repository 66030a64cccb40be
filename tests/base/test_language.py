"""The built-in `base` on the example photo: an astronaut, whose helmet lies at the right."""

import pytest
import torch

from paml import Grounder
from paml.core.example import example_photo
from paml.grounding.evaluation.overlap import best_iou
from paml.grounding.example_views import Example
from paml.grounding.examples import Examples

HELMET, HAIR, WOMAN = [275, 340, 512, 512], [150, 10, 310, 155], [20, 15, 365, 512]


@pytest.fixture(scope="module")
def ground():
    return Grounder.load("base", "cpu")


@pytest.fixture(scope="module")
def ask(ground):
    photo = ground.encode(example_photo())
    return lambda *phrases, **options: ground(photo, phrases, **options)


@pytest.mark.parametrize(
    "phrase",
    [
        *("a bus", "the left helmet", "the second woman from the left", "the woman with a dog"),
        *("the woman in a yellow hat", "the woman in a blue suit", "the woman in green"),
        *("a black dog", "black dog", "a tiger", "a banjo"),
    ],
)
def test_what_is_not_there_gets_no_box(ask, phrase):
    assert ask(phrase) == []


@pytest.mark.parametrize(
    ("phrase", "box"),
    [
        ("the helmet on the right", HELMET),
        ("the left helmet", HELMET),
        ("the helmet next to the woman", HELMET),
        ("the hair of the woman", HAIR),
    ],
)
def test_the_subject_decides_what_is_boxed(ask, phrase, box):
    [found] = ask(phrase, threshold=0)
    assert best_iou(found["box"], [box], (512, 512)) > 0.5


@pytest.mark.parametrize("phrase", ["the woman in an orange suit", "the woman in orange"])
def test_a_true_colour_keeps_its_box(ask, phrase):
    [found] = ask(phrase)
    assert best_iou(found["box"], [WOMAN], (512, 512)) > 0.8


@pytest.mark.parametrize("phrases", [("woman", "person"), ("helmet", "black helmet")])
def test_labels_that_fit_one_object_both_keep_it(ask, phrases):
    assert {row["phrase"] for row in ask(*phrases, all_instances=True)} == set(phrases)


def test_a_plural_gives_the_instances_of_its_singular(ask):
    one, several = (ask(name, all_instances=True)[0] for name in ("flag", "flags"))
    assert best_iou(several["box"], [one["box"]], (512, 512)) > 0.8


@pytest.fixture
def logits(ground, monkeypatch):
    """A phrase's best logit: with its noun taken for familiar, as shipped, and the teacher's."""

    def best(phrase):
        inputs, teacher = ground.backend.processor(text=[phrase]), []
        photo = ground.backend.encode([example_photo()])
        scale, shift = ground.model.scorer.calibration
        hook = ground.model.scorer.register_forward_pre_hook(
            lambda _, given: teacher.append(given[1].teacher_score.max().item())
        )
        with hook, monkeypatch.context() as patch, torch.inference_mode():
            shipped = ground.model(**inputs, encoded_photos=photo)
            patch.setattr(ground.model.config, "familiar_nouns", None)
            familiar = ground.model(**inputs, encoded_photos=photo)
        assert torch.equal(shipped.candidate_boxes, familiar.candidate_boxes)
        scores = (each.candidate_scores.max() for each in (familiar, shipped))
        return *(((score.logit() - shift) / scale).item() for score in scores), teacher[0]

    return best


def penalty(ground, noun):
    encoder = ground.model.encoder
    ids = ground.backend.processor.tokenizer([f"a photo of a {noun}"], return_tensors="pt")
    with torch.inference_mode():
        cosines = encoder.lexicon.names.float() @ encoder.detector.embed_queries(ids.input_ids)[0]
    return 1 + 7 * cosines.mean().item()


@pytest.mark.parametrize(
    "phrase",
    ["dog", "zebras", "a fire hydrant", "stopsign", "the woman with a flag", "the left one"],
)
def test_a_familiar_subject_keeps_the_heads_score(logits, phrase):
    familiar, shipped, _ = logits(phrase)
    assert shipped == familiar


@pytest.mark.parametrize("noun", ["flag", "ant", "wombat", "fire truck"])
def test_an_unfamiliar_name_gets_the_teachers_score_less_a_penalty(ground, logits, noun):
    """The last two only end in a familiar noun."""
    _, shipped, teacher = logits(f"the {noun}")
    assert shipped == pytest.approx(teacher - penalty(ground, noun), abs=2e-3)


@pytest.mark.parametrize(("noun", "like"), [("rucksack", "backpack"), ("kitten", "cat")])
def test_a_synonym_is_as_familiar_as_its_query_is_near(ground, logits, noun, like):
    ids = ground.backend.processor.tokenizer([noun, like], padding=True, return_tensors="pt")
    with torch.inference_mode():
        own, other = ground.model.encoder.detector.embed_queries(ids.input_ids)
    novelty = (0.9 - (own @ other).item()) / 0.1
    familiar, shipped, teacher = logits(noun)
    expected = familiar + novelty * (teacher - penalty(ground, noun) - familiar)
    assert 0.05 < novelty < 0.95 and shipped == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("subject", ["black helmet", "pink helmet", "striped flag"])
def test_attributes_only_lower_an_unfamiliar_subjects_score(ground, logits, subject):
    familiar, shipped, teacher = logits(f"a {subject}")
    assert shipped == pytest.approx(min(familiar, teacher) - penalty(ground, subject), abs=2e-3)


def test_a_relation_counts_in_full_for_an_unfamiliar_subject(ground, logits):
    familiar, shipped, _ = logits("the flag behind the woman")
    assert shipped == pytest.approx(familiar - penalty(ground, "flag"), abs=2e-3)


def test_a_taught_class_is_familiar(ground):
    taught = ground.with_examples(Examples([Example(example_photo(), [("gizmo", HELMET)])]))
    photo, phrases = taught.encode(example_photo()), ["the right gizmo", "the left flag"]
    own, other = (row["score"] for row in taught(photo, phrases, 0))
    taught.model.config.familiar_nouns = None
    own_before, other_before = (row["score"] for row in taught(photo, phrases, 0))
    assert own == own_before and other < other_before


def test_the_detector_has_a_say_in_a_taught_subject_only_for_its_attributes(ground):
    taught = ground.with_examples(Examples([Example(example_photo(), [("gizmo", HELMET)])]))
    photo, phrases = taught.encode(example_photo()), ["the right gizmo", "the black gizmo"]
    side, colour = (row["score"] for row in taught(photo, phrases, 0))
    taught.model.config.class_share = 1.0
    side_alone, colour_alone = (row["score"] for row in taught(photo, phrases, 0))
    assert side == side_alone and colour != colour_alone
