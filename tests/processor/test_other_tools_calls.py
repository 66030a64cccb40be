"""The calls that transformers documents for Grounding DINO and OWL-ViT, and supervision's input."""

from types import SimpleNamespace

import numpy as np
import pytest
import supervision
import torch
from transformers import AutoModelForZeroShotObjectDetection, AutoProcessor

from paml import Grounder, PamlError, to_supervision
from support import squares

PHOTOS = [squares(4)[0], squares(5, (50, 90))[0]]
PHRASES = [["a red dog", "the square"], ["a dog"]]
SIZES = [photo.size[::-1] for photo in PHOTOS]


@pytest.fixture(scope="module", params=["tiny_base_folder", "tiny_folder"])
def run(request):
    folder = request.getfixturevalue(request.param)
    processor = AutoProcessor.from_pretrained(folder, trust_remote_code=True)
    model = AutoModelForZeroShotObjectDetection.from_pretrained(folder, trust_remote_code=True)
    inputs = processor(text=PHRASES, images=PHOTOS, return_tensors="pt").to(model.device)
    ground, items = Grounder.load(folder, "cpu"), list(zip(PHOTOS, PHRASES, strict=True))
    has_instances = request.param == "tiny_base_folder"
    one, every = (list(ground.each(items, 2, 0.001, mode)) for mode in (False, has_instances))
    assert all(one) and (len(every[0]) > len(one[0])) == has_instances
    return SimpleNamespace(
        **{"model": model, "processor": processor, "ids": inputs.input_ids, "ground": ground},
        **{"outputs": model(**inputs), "one": one, "every": every},
        post=processor.post_process_grounded_object_detection,
    )


def assert_same(results, expected, labels_are_names):
    for result, rows, phrases in zip(results, expected, PHRASES, strict=True):
        names = result["labels"] if labels_are_names else [phrases[n] for n in result["labels"]]
        assert names == [row["phrase"] for row in rows]
        assert result.get("text_labels") == names or not labels_are_names
        np.testing.assert_allclose(result["boxes"], [row["box"] for row in rows], atol=0.01)
        np.testing.assert_allclose(result["scores"], [row["score"] for row in rows], atol=1e-4)


@pytest.mark.parametrize("sizes", [SIZES, torch.tensor(SIZES), torch.Tensor(SIZES)])
def test_grounding_dinos_calls_give_every_instance_by_name(run, sizes):
    post, outputs, ids = run.post, run.outputs, run.ids
    for results in (
        post(outputs, ids, threshold=0.001, text_threshold=0.3, target_sizes=sizes),
        post(outputs, ids, box_threshold=0.001, text_threshold=0.3, target_sizes=sizes),
        post(outputs=outputs, input_ids=ids, threshold=0.001, target_sizes=sizes),
        post(outputs, ids.tolist(), 0.001, 0.3, sizes),
        post(outputs, threshold=0.001, text_threshold=0.3, text_labels=PHRASES),
        post(outputs, threshold=0.001, text_threshold=0.3, target_sizes=sizes),
    ):
        assert_same(results, run.every, labels_are_names=True)
    assert_same(post(outputs, ids, 0.001, all_instances=False), run.one, labels_are_names=True)
    assert [result["labels"] for result in post(outputs, ids, box_threshold=1.1)] == [[], []]


def test_one_phrases_ids_are_not_taken_for_a_threshold(run):
    inputs = run.processor(images=PHOTOS[0], text="A dog")
    [result] = run.post(run.model(**inputs), inputs["input_ids"], box_threshold=0)
    assert set(result["labels"]) == {"a dog"}


def test_owl_vits_calls(run):
    options = {"outputs": run.outputs, "threshold": 0.001, "target_sizes": torch.Tensor(SIZES)}
    results = run.post(**options, text_labels=PHRASES)
    assert_same(results, run.one, labels_are_names=False)
    guesses = run.post(**options | {"threshold": 0}, text_labels=PHRASES)
    assert [result["text_labels"] for result in guesses] == PHRASES
    older = run.processor.post_process_object_detection(**options)
    assert_same(older, run.every, labels_are_names=False)


@pytest.mark.parametrize("number", [float, np.float32, torch.tensor])
def test_a_number_in_second_place_is_the_threshold(run, number):
    assert_same(run.post(run.outputs, number(0.001), SIZES, PHRASES), run.one, False)
    assert [len(result["boxes"]) for result in run.post(run.outputs, number(1.1))] == [0, 0]


def test_arguments_that_disagree_are_refused(run):
    with pytest.raises(ValueError, match="only one"):
        run.post(run.outputs, run.ids, threshold=0.1, box_threshold=0.2)
    with pytest.raises(ValueError, match="the input_ids that the model was given"):
        run.post(run.outputs, run.ids[:1])


def test_names_from_ids_keep_their_punctuation(tiny_base_folder):
    ground, phrases = Grounder.load(tiny_base_folder), ["t-shirt", "a red, square dog!", "dog's"]
    inputs = ground.processor(PHOTOS[0], phrases)
    post = ground.processor.post_process_grounded_object_detection
    [result] = post(ground.model(**inputs), inputs.input_ids, all_instances=False)
    assert result["labels"] == phrases


def test_rows_become_supervisions_detections(run):
    phrases, rows = ["absent", *PHRASES[0]], run.every[0]
    found, empty = to_supervision(rows, phrases), to_supervision([], phrases)
    names = [row["phrase"] for row in rows]
    assert found["class_name"].tolist() == [phrases[n] for n in found.class_id] == names
    np.testing.assert_allclose(found.xyxy, [row["box"] for row in rows], atol=1e-4)
    np.testing.assert_allclose(found.confidence, [row["score"] for row in rows], atol=1e-6)
    assert len(empty) == 0 and len(supervision.Detections.merge([empty, found])) == len(rows)
    for annotator in supervision.BoxAnnotator(), supervision.LabelAnnotator():
        assert annotator.annotate(PHOTOS[0].copy(), empty).tobytes() == PHOTOS[0].tobytes()
    with pytest.raises(PamlError, match="'a red dog' is not in phrases"):
        to_supervision(run.one[0], ["a cat"])
