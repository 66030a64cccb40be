"""Every instance, and a choice of size, by each way in."""

import json
import shutil
from itertools import combinations

import numpy as np
import pytest
import supervision
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import (
    AutoModel,
    AutoProcessor,
    Trainer,
    TrainingArguments,
    ZeroShotObjectDetectionPipeline,
    pipeline,
)

from paml import Grounder, PamlError, load_corpus
from paml.core.models import save_model
from paml.grounding.evaluation.overlap import box_ious
from paml.grounding.example_views import Example
from paml.grounding.examples import Examples
from paml.grounding.onnx.export import export_onnx
from paml.processing.pipeline_paml import VisualGroundingPipeline
from paml.processing.suppression import find_instances
from support import ROOT, near, squares

PHOTO, PHRASES = squares(4, (200, 120))[0], ["the red square", "dog"]
STORED = ROOT / "tests" / "stored"


@pytest.fixture(scope="module")
def ground(tiny_base_folder):
    return Grounder.load(tiny_base_folder, "cpu")


@pytest.fixture
def photo(tmp_path):
    (tmp_path / "photos").mkdir()
    PHOTO.save(tmp_path / "photos" / "photo.png")
    return tmp_path / "photos" / "photo.png"


def test_duplicates_go_and_labels_compete():
    animal, shifted, other = [0, 0, 100, 100], [20, 0, 120, 100], [200, 0, 300, 100]
    boxes = np.array([[animal, shifted, other], [shifted, animal, other], [[0, 30, 100, 100]] * 3])
    scores = np.array([[0.6, 0.5, 0.7], [0.3, 0.9, 0.2], [0.4, 0.3, 0.2]])  # dog, raccoon, fur
    kept = find_instances(boxes.astype(float), scores, 0.25, demotion=0.25)
    assert kept.labels.tolist() == [0, 1, 2] and kept.scores.tolist() == [0.7, 0.9, 0.4]
    assert kept.boxes_xyxy.tolist() == [other, animal, [0, 30, 100, 100]]

    weaker = find_instances(boxes.astype(float), scores, 0.1, demotion=0.25)
    assert weaker.labels.tolist() == [0, 0, 1, 2] and weaker.scores[1] == 0.6 * 0.25
    assert weaker.boxes_xyxy[1].tolist() == animal


def test_a_kind_does_not_compete_with_what_it_is_a_kind_of():
    kinds = np.zeros((4, 2, 2, 3))  # a bus, a dog, an animal and a raccoon
    kinds[[1, 3], 1, 0, 0] = kinds[2, 1, 1, 0] = 1
    boxes = np.tile([0.0, 0, 9, 9], (4, 1, 1))
    for scores, labels in ([0.1, 0.7, 0.9, 0.8], [2, 3]), ([0.1, 0.9, 0.6, 0.8], [1, 2]):
        assert find_instances(boxes, np.c_[scores], 0.5, 0.5, kinds).labels.tolist() == labels
        assert len(find_instances(boxes, np.c_[scores], 0.5, 0.5).labels) == 1


def test_kinds_reach_every_way_in():
    """Two phrases with one subject are kinds of each other, and so both keep their boxes."""
    ground, twice = Grounder.load(STORED / "candidates-5", "cpu"), ["red", "Red"]
    expected = ground(PHOTO, twice, 0, True)
    first, second = ([row["score"] for row in expected if row["phrase"] == each] for each in twice)
    assert first == pytest.approx(second) and first
    grounding = VisualGroundingPipeline(ground.model, processor=ground.processor, device="cpu")
    assert grounding(PHOTO, twice, threshold=0, all_instances=True) == near(expected, 1e-3)
    outputs = ground.model(**ground.processor(PHOTO, twice))
    [result] = ground.processor.post_process_object_detection(outputs, 0)
    assert result["scores"].tolist() == pytest.approx(first + second, abs=1e-4)

    exported = Grounder.load(STORED / "onnx-5")
    assert exported(PHOTO, twice, 0, True) == near(expected, 1e-2)
    assert exported.choose_threshold(None, False) == 0.05


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.floats(0, 1))
def test_what_is_kept_is_apart_in_order_and_the_same_at_any_threshold(seed, threshold):
    rng = np.random.default_rng(seed)
    corners, scores = rng.uniform(0, 30, (3, 12, 2)), rng.uniform(0, 1, (3, 12))
    boxes = np.concatenate([corners, corners + rng.uniform(30, 50, (3, 12, 2))], -1)
    kept, everything = (
        list(
            zip(
                *(column.tolist() for column in find_instances(boxes, scores, least, 0.3)),
                strict=True,
            )
        )
        for least in (threshold, 0)
    )
    assert kept == [row for row in everything if row[2] >= threshold]
    assert kept == sorted(kept, key=lambda row: (row[0], -row[2]))
    for (label, box, score), (other_label, other_box, other_score) in combinations(kept, 2):
        iou = box_ious(np.array(box), np.array(other_box), [99, 99])
        if label == other_label:
            assert iou <= 0.5
        elif min(score, other_score) > 0.3:
            assert iou <= 0.8


def test_one_box_stays_the_default_and_all_has_the_models_threshold(ground):
    assert [row["phrase"] for row in ground(PHOTO, PHRASES)] == PHRASES
    everything = ground(PHOTO, PHRASES, 0, all_instances=True)
    assert len(everything) > len(PHRASES)
    middle = float(np.median([row["score"] for row in everything])) + 1e-6
    own = Grounder.load(ground.name, "cpu")
    own.resize_and_pad.instance_threshold = middle
    expected = [row for row in own(PHOTO, PHRASES, 0, True) if row["score"] > middle]
    assert own(PHOTO, PHRASES, all_instances=True) == expected != []


@pytest.mark.parametrize("size", [None, 48])
def test_every_way_in_gives_the_same_instances(paml, tiny_base_folder, photo, size):
    folder, options = tiny_base_folder, {"all_instances": True, "size": size}
    expected = Grounder.load(folder, "cpu", size=size)(PHOTO, PHRASES, all_instances=True)
    assert len(expected) > len(PHRASES)
    flags = ["--model", folder, "--all", *(["--size", size] if size else [])]
    assert json.loads(paml("ground", photo, *PHRASES, "--json", *flags)[1]) == expected

    model = AutoModel.from_pretrained(folder, trust_remote_code=True)
    processor = AutoProcessor.from_pretrained(folder, trust_remote_code=True)
    outputs = model(**processor([PHOTO.rotate(90), PHOTO], [["red"], PHRASES], size=size))
    _, result = processor.post_process_grounded_object_detection(outputs, all_instances=True)
    found = supervision.Detections.from_transformers(result, dict(enumerate(PHRASES)))
    rows = zip(found["class_name"], found.xyxy.tolist(), found.confidence, strict=True)
    assert [{"phrase": p, "box": b, "score": s} for p, b, s in rows] == near(expected)

    grounding = pipeline("visual-grounding", model=folder, trust_remote_code=True)
    assert grounding(PHOTO, phrases=PHRASES, **options) == near(expected)
    detect = pipeline("zero-shot-object-detection", model=folder, trust_remote_code=True)
    for found in detect([PHOTO] * 2, candidate_labels=[PHRASES] * 2, batch_size=2, **options):
        best_first = sorted(expected, key=lambda row: -row["score"])
        assert [row["label"] for row in found] == [row["phrase"] for row in best_first]
        boxes = [list(row["box"].values()) for row in found]
        assert np.abs(np.subtract(boxes, [row["box"] for row in best_first])).max() <= 1


def test_the_stock_pipelines_own_class_gives_one_box_a_label(tiny_base_folder, ground):
    options = {"pipeline_class": ZeroShotObjectDetectionPipeline, "trust_remote_code": True}
    detect = pipeline("zero-shot-object-detection", model=tiny_base_folder, **options)
    found = {row["label"]: row["score"] for row in detect(PHOTO, PHRASES, threshold=0)}
    assert found == pytest.approx({r["phrase"]: r["score"] for r in ground(PHOTO, PHRASES)}, 1e-4)


def test_the_stock_trainer_learns_from_several_boxes_a_phrase(tiny_base_folder, tmp_path):
    model = AutoModel.from_pretrained(tiny_base_folder, trust_remote_code=True)
    processor = AutoProcessor.from_pretrained(tiny_base_folder, trust_remote_code=True)
    rows = []
    for photo, boxes in map(squares, range(4)):
        rows.append({"image": photo, "phrase": "square", "boxes": list(boxes.values())})
        rows.append({"image": photo, "phrase": "dog", "box": None})
    quiet = {"report_to": "none", "use_cpu": True, "disable_tqdm": True, "label_names": ["labels"]}
    arguments = TrainingArguments(
        tmp_path, max_steps=20, learning_rate=3e-3, remove_unused_columns=False, **quiet
    )
    trainer = Trainer(model, arguments, processor.collate, rows, rows, processing_class=processor)
    before = trainer.evaluate()["eval_loss"]
    trainer.train()
    assert trainer.evaluate()["eval_loss"] < 0.8 * before
    trainer.save_model(tmp_path)
    saved = Grounder.load(tmp_path, "cpu").model.state_dict()
    torch.testing.assert_close(saved, model.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("name", ["labels.jsonl", "labels.json"])
def test_label_writes_every_instance_and_reads_it_back(paml, ground, photo, tmp_path, name):
    command = "label", photo.parent, *PHRASES, "--out", tmp_path / name, "--model", ground.name
    for threshold in (None, 0.0, 0.5):
        assert paml(*command, *[] if threshold is None else ["--threshold", threshold])[0] == 0
        expected = ground(PHOTO, PHRASES, threshold, all_instances=True)
        rows = load_corpus(tmp_path / name).rows.to_list()
        assert [row["phrase"] for row in rows] == [row["phrase"] for row in expected]
        assert [row["box"] for row in rows] == [pytest.approx(r["box"], abs=0.1) for r in expected]
    assert "another choice of --all or --best" in paml(*command, "--best")[2]
    assert "another model, size or" in paml(*command, "--all", "--size", 48)[2]


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_label_run_goes_on(paml, tmp_path, monkeypatch, version):
    """Every release must pass this. Never write the stored files again."""
    monkeypatch.chdir(shutil.copytree(STORED / f"label-run-{version}", tmp_path / "run"))
    # Git keeps no times.
    monkeypatch.setattr("paml.apps.label.record.size_and_mtime", lambda _: [0, 0])
    model, flags = ("format-1", []) if version == 1 else ("base-2", ["--all"])
    command = "label", "photos", *PHRASES, "--out", "labels.jsonl", "--model", STORED / model
    status, _, err = paml(*command, *flags)
    assert status == 0 and "1 of 1 photos are done already" in err
    columns = (load_corpus(f"{name}.jsonl").column("box") for name in ("labels", "expected"))
    assert next(columns) == next(columns)


@pytest.mark.parametrize("name", ["base-2", "onnx-2"])
def test_format_2_gives_its_stored_instances(name):
    """Every release must pass this. Never write the stored files again."""
    expected = json.loads((STORED / "base-2" / "expected.json").read_text())
    found = Grounder.load(STORED / name, "cpu")(STORED / "base-2" / "0.png", PHRASES, 0, True)
    assert found == near(expected)


@pytest.mark.slow
def test_onnx_gives_pytorchs_instances_at_any_size(paml, tiny_base_folder, photo, tmp_path):
    """A detector's graphs hold all of base's, and its classes too."""
    boxes = [("x1", [10, 10, 90, 110]), ("x2", [110, 10, 190, 110])]
    detector = Grounder.load(tiny_base_folder, "cpu").with_examples(
        Examples([Example(PHOTO, boxes)])
    )
    detector.resize_and_pad.tiles = True
    save_model(detector.model, detector.processor, model := tmp_path / "model")
    export_onnx(model, tmp_path / "onnx", size=40)
    ours, theirs = Grounder.load(tmp_path / "onnx"), Grounder.load(model, "cpu", size=40)
    assert ours(PHOTO, threshold=0) == near(theirs(PHOTO, threshold=0))
    assert len(ours.crop(PHOTO).windows) > 1
    ours.tiles = theirs.tiles = False
    many = [f"the {'red ' * (n % 20)}dog {n}" for n in range(21)]  # past the text tower's length
    for phrases in (PHRASES[:1], PHRASES, many):
        for all_instances in (False, True):
            expected = theirs(PHOTO, phrases, all_instances=all_instances)
            assert ours(PHOTO, phrases, all_instances=all_instances) == near(expected)
    backends = ours.backend, theirs.backend
    estimates = (each.estimate(each.encode([PHOTO]), [["x1", "dog"]])[0] for each in backends)
    np.testing.assert_allclose(*(each["candidate_scores"] for each in estimates), atol=1e-3)
    for size in (24, 48):
        ours, theirs = (Grounder.load(m, "cpu", size=size) for m in (tmp_path / "onnx", model))
        assert ours(PHOTO, PHRASES, 0, True) == near(theirs(PHOTO, PHRASES, 0, True))
    status, _, err = paml("ground", photo, "dog", "--model", STORED / "onnx-3", "--size", 48)
    assert status == 1 and "Export it again with --size 48" in err


@pytest.mark.parametrize("command", ["ground", "label", "evaluate"])
def test_a_model_says_what_it_cannot_do(paml, tiny_folder, tiny_base_folder, photo, command):
    (data := photo.with_name("boxes.csv")).write_text("image,phrase,box\nphoto.png,dog,1 1 9 9\n")
    arguments = {
        "ground": [photo, "dog"],
        "label": [photo.parent, "dog", "--out", photo.parent.with_name("out.jsonl")],
        "evaluate": ["--data", data],
    }[command]
    for model, flags, cause in (
        (tiny_folder, ["--all"], "this model gives one box a phrase, and not every instance"),
        (tiny_folder, ["--size", 64], "this model's size is only 32 pixels, not 64"),
        (tiny_base_folder, ["--size", 33], "this model's size is one of 24, 32, 40, 48 pixels"),
    ):
        status, out, err = paml(command, *arguments, "--model", model, *flags)
        assert (status, out) == (1, "") and f"error: {model}: {cause}" in err.splitlines()[-1]
    assert [path.name for path in photo.parent.parent.iterdir()] == ["photos"]


def test_post_processing_says_so_too(tiny_folder):
    grounding = pipeline("visual-grounding", model=tiny_folder, trust_remote_code=True)
    with pytest.raises(ValueError, match="not every instance"):
        grounding(PHOTO, phrases=PHRASES, all_instances=True)
    with pytest.raises(PamlError, match="not every instance"):
        Grounder.load(tiny_folder)(PHOTO, PHRASES, all_instances=True)


def test_explain_draws_all_four_pictures(paml, tiny_base_folder, photo, tmp_path):
    flags = "--model", tiny_base_folder, "--out", tmp_path / "pictures"
    status, out, _ = paml("explain", photo, *PHRASES, *flags)
    assert (
        status == 0 and len(out.splitlines()) == len(list((tmp_path / "pictures").iterdir())) == 4
    )
