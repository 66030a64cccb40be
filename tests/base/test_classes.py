"""A model with classes of its own: which phrases mean them, their loss, and teaching them."""

import json
import math
import re
import shutil
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close
from transformers import AutoModel, AutoProcessor, AutoTokenizer, pipeline

from paml import Grounder, PamlError, load_corpus
from paml.core.downloads import model_folder
from paml.core.models import save_model
from paml.core.presets import OWL_VIT
from paml.core.provenance import Training
from paml.grounding.classes import name_classes
from paml.grounding.training.class_loss import Truth, class_loss
from paml.grounding.training.class_views import ClassViews
from paml.processing.processing_paml import PamlProcessor
from paml.training.sampling import Sample
from support import (
    ROOT,
    interrupted_after,
    near,
    squares,
    tiny_processor,
    train_in_process,
    write_yolo,
)

NAMES = ["white-pawn", "black-pawn", "king", "hard hat", "left eye", "A", "10", "0", "犀牛"]
CLASSES = ["x1", "x2", "x3", "x4"]  # for red, green, blue and yellow squares
PHOTO = squares(99)[0]
STORED = ROOT / "tests" / "stored"


@pytest.fixture(scope="module")
def read_phrase():
    from modeling_paml.candidate_lexicon import ClassNames

    tokenizer = AutoTokenizer.from_pretrained(model_folder(*OWL_VIT))
    processor = PamlProcessor(tiny_processor().image_processor, tokenizer)
    processor.classes = NAMES
    name_classes(names := ClassNames(len(NAMES), len(tokenizer)), NAMES, processor)

    def read(phrase):
        classes, _, is_bare = names(processor(text=[phrase, "so that it is padded " * 3]).input_ids)
        return [name for name, is_it in zip(NAMES, classes[0], strict=True) if is_it], is_bare[0]

    return read


@pytest.mark.parametrize(
    ("phrase", "classes", "is_bare"),
    [
        *((name, [name], True) for name in NAMES),
        ("A White  Pawn.", ["white-pawn"], True),
        ("the king", ["king"], True),
        ("pawn", ["white-pawn", "black-pawn"], True),
        ("the left pawn", ["white-pawn", "black-pawn"], False),
        ("the second black pawn from the king", ["black-pawn"], False),
        ("a wooden king", ["king"], False),
        ("a hand holding the king", [], False),
        ("a king penguin", [], False),
        ("a hat", [], False),
        ("the right eye", [], False),
        ("a left dog", [], False),
    ],
)
def test_a_phrase_is_about_the_class_that_ends_its_subject(read_phrase, phrase, classes, is_bare):
    assert read_phrase(phrase) == (classes, is_bare)


def test_the_class_head_weighs_a_longer_phrases_choice_and_gives_its_box():
    """The phrases: a name, two longer ones about its class, and one about no class. The decoder
    likes the first of two candidates 3 times as much, and the class head the second 4 or 2 times.
    """
    from modeling_paml.candidate_class_encoder import prefer_classes
    from modeling_paml.candidate_decoder import Choices, Instances

    own = torch.tensor([0.1, 0.2])[None, :, None].expand(4, 2, 4)
    logits = torch.tensor([3.0, 1]).log().expand(4, 1, 2)
    choices = Choices(logits, own[:, None] + 0.5, torch.zeros(4, 1, 1, 2), None)
    candidates = SimpleNamespace(
        logits=torch.tensor([0.0, 1]).expand(4, 2),
        boxes_cxcywh=own,
        class_scores=torch.tensor([[0.4, 0.8], [0.2, 0.8], [0.4, 0.8], [-1, -1]]),
        is_class_name=torch.tensor([[True], [False], [False], [False]]),
    )
    instances = Instances(own + 0.5, torch.tensor([0.5, 0.25]).expand(4, 2))
    choices, (boxes, scores) = prefer_classes(choices, instances, candidates)
    assert torch.equal(boxes, choices.boxes_cxcywh[:, 0])
    chosen = range(4), choices.logits[:, 0].argmax(-1)
    assert choices.boxes_cxcywh[:, 0, :, 0][chosen].tolist() == pytest.approx([0.2, 0.2, 0.1, 0.6])
    assert scores[chosen].tolist() == pytest.approx([0.8, 0.25, 0.5, 0.5])


def test_the_loss_has_one_true_token_a_target_and_spares_crowds():
    """The tokens: a hit, its duplicate with IoU 0.8, one in a crowd of class 0, and background."""
    boxes = torch.tensor([[[2, 2, 4, 4], [2, 1.6, 4, 3.2], [8, 8, 1, 1], [8, 2, 2, 2]]]) / 10
    chances = torch.tensor([[[0.8, 0.1, 0.9], [0.5, 0.2, 0.9], [0.9, 0.3, 0.9], [0.4, 0.5, 0.9]]])
    targets = torch.tensor([[[0, 0, 0.4, 0.4], [0.6, 0.6, 1, 1], [0, 0, 0, 0]]])
    classes = torch.tensor([[[1.0, 0, 0], [1, 0, 0], [0, 0, 0]]])
    truth = Truth(targets, classes, torch.tensor([[False, True, False]]))
    loss = class_loss(chances.logit(), boxes, boxes, truth, torch.tensor([[True, True, False]]))

    first = math.log(0.8) + 0.2**2 * math.log(0.5) + math.log(0.6)
    second = math.log(0.9 * 0.8 * 0.7 * 0.5)
    duplicates_share = math.exp(4 * 0.8) / (4 * math.exp(4) + math.exp(4 * 0.8))
    assert loss.item() == pytest.approx(-first - second + 3 * duplicates_share * 0.2, rel=1e-4)


def test_a_tile_has_its_own_boxes_and_ignores_what_it_cuts(tmp_path):
    squares(0, (700, 300))[0].save(tmp_path / "a.png")
    rows = "image,phrase,box\na.png,cat,100 30 200 60\na.png,Dog,380 0 480 300\n"
    (tmp_path / "a.csv").write_text(rows)
    views = ClassViews([load_corpus(tmp_path / "a.csv")], ["dog", "cat", "owl"], [32], tiles=True)
    assert views.windows == [(0, 0, 700, 300), (0, 0, 400, 300), (300, 0, 700, 300)]

    labels = views.labels([Sample([1]), Sample([2], mirrored=True)])
    left, right = [[0.25, 0.1, 0.5, 0.2], [0.95, 0, 1, 1]], [[0.55, 0, 0.8, 1], [0, 0, 0, 0]]
    assert_close(labels["boxes_xyxy"][:, :2], torch.tensor([left, right]))
    assert labels["classes"][0].tolist() == [[0, 1, 0], [1, 0, 0], [0, 0, 0]]
    assert labels["is_ignored"][:, :2].tolist() == [[False, True], [False, False]]
    assert labels["is_known"].tolist() == [[True, True, False]] * 2


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports") / "squares"
    write_yolo(folder, CLASSES, train=range(24), valid=range(24, 32))
    return folder


@pytest.fixture(scope="module")
def detector(export, tiny_base_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "detector"
    flags = "--data", export, "--output", folder, "--image-sizes", 32
    assert train_in_process("--init", tiny_base_folder, *flags) == 0
    return folder


def test_it_learns_names_that_mean_nothing_and_reports_what_evaluate_gives(
    paml, detector, export, tiny_base_folder
):
    record = Training.read(detector)
    for model, metrics in (tiny_base_folder, record.before), (detector, record.after):
        flags = "--all", "--json", "--no-store", "--split", "val", "--model", model
        result = json.loads(paml("evaluate", "--data", export, *flags)[1])
        assert metrics == pytest.approx({"AP": result["ap"], "AP50": result["ap50"]}, abs=1)
    assert record.after["AP50"] > record.before["AP50"] + 10


def test_other_phrases_get_exactly_what_they_got_before(detector, tiny_base_folder):
    phrases = ["the red square", "the dog on the left of x1"]
    before, after = (Grounder.load(model, "cpu") for model in (tiny_base_folder, detector))
    assert after(PHOTO, phrases) == before(PHOTO, phrases)
    assert after(PHOTO, phrases, None, True) == before(PHOTO, phrases, None, True) != []
    assert after.choose_threshold(None, True) == before.choose_threshold(None, True)
    assert after(PHOTO, ["the red x1"]) != before(PHOTO, ["the red x1"])


def test_the_models_own_threshold_suits_the_classes(paml, detector, export, tmp_path):
    def f1(model):
        flags = "--all", "--json", "--no-store", "--split", "val", "--model", model
        return json.loads(paml("evaluate", "--data", export, *flags)[1])["f1"]

    ground, own = Grounder.load(detector, "cpu"), f1(detector)
    for threshold in 0.02, 0.05, 0.2, 0.5:
        ground.resize_and_pad.instance_threshold = threshold
        save_model(ground.model, ground.processor, tmp_path)
        assert f1(tmp_path) < own + 2


def test_it_needs_no_phrases(paml, detector, tiny_base_folder, tmp_path):
    (tmp_path / "photos").mkdir()
    PHOTO.save(photo := tmp_path / "photos" / "a.png")
    ground = Grounder.load(detector, "cpu")
    expected = ground(photo, CLASSES, 0, all_instances=True)
    assert ground.classes == CLASSES and expected and ground(photo, threshold=0) == expected
    flags = "--model", detector, "--threshold", 0
    assert json.loads(paml("ground", photo, "--all", "--json", *flags)[1]) == expected

    out = tmp_path / "yolo"
    assert paml("label", photo.parent, *flags, "--format", "yolo", "--out", out)[0] == 0
    assert load_corpus(out).column("phrase") == [row["phrase"] for row in expected]
    status, _, err = paml("ground", photo, "--model", tiny_base_folder)
    assert status == 1 and "has no classes of its own" in err


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_auto_classes_give_its_best_boxes(detector, dtype):
    model = AutoModel.from_pretrained(detector, trust_remote_code=True, dtype=dtype)
    processor = AutoProcessor.from_pretrained(detector, trust_remote_code=True)
    [result] = processor.post_process_grounded_object_detection(model(**processor(PHOTO, CLASSES)))
    best = max(Grounder.load(detector, "cpu")(PHOTO, threshold=0), key=lambda row: row["score"])
    assert result["boxes"][CLASSES.index(best["phrase"])].tolist() == pytest.approx(
        best["box"], abs=3
    )


@pytest.fixture
def train(capsys, export, tiny_base_folder, tmp_path):
    def run(*flags, init=tiny_base_folder, data=export, output="run"):
        arguments = "--init", init, "--data", data, "--output", tmp_path / output
        return train_in_process(*arguments, *flags), *capsys.readouterr()

    return run


def test_a_run_with_tiles_resumes_exactly_and_its_model_remembers_them(train, tmp_path):
    flags = "--tiles", "--mirror", "--max-steps", 4, "--save-every", 2
    status, out, _ = train(*flags, output="whole")
    assert status == 0 and re.search(r"Before: AP .*\nAfter:  AP [\d.]+, AP50 .*, threshold", out)

    with interrupted_after(2):
        assert train(*flags)[0] == 130
    assert "Resuming after step 2" in train("--resume")[2]
    whole, resumed = (load_file(tmp_path / run / "model.safetensors") for run in ("whole", "run"))
    assert_close(whole, resumed, atol=0, rtol=0)

    own, told, without = (Grounder.load(tmp_path / "run", tiles=t) for t in (None, True, False))
    expected = told(PHOTO, threshold=0)
    assert own(PHOTO, threshold=0) == expected != without(PHOTO, threshold=0)
    assert own.identify() == told.identify()
    ground = pipeline("visual-grounding", model=tmp_path / "run", trust_remote_code=True)
    assert ground(PHOTO, threshold=0) == near(expected)
    assert ground(PHOTO, threshold=0, tiles=False) == near(without(PHOTO, threshold=0))

    assert train("--max-steps", 1, init=tmp_path / "run", output="more")[0] == 0
    assert len(Grounder.load(tmp_path / "more").crop(PHOTO).windows) > 1


def test_a_run_says_and_stores_the_size_that_it_chose(train, tmp_path):
    assert "Chose 40 pixels and no tiles" in train("--max-steps", 1)[2]  # two patches of 8 are 41%
    assert Grounder.load(tmp_path / "run").resize_and_pad.image_size == 40


def test_five_photos_keep_every_class_in_training_and_empty_ones_count(train, tmp_path):
    write_yolo(data := tmp_path / "few", CLASSES, train=range(5))
    for number in range(5):
        (data / "train" / "labels" / f"{number}.txt").write_text(f"{min(number, 3)} .5 .5 .5 .5")
    PHOTO.save(data / "train" / "images" / "empty.png")
    status, _, err = train("--epochs", 1, "--batch-size", 1, data=data)
    assert status == 0 and "Classes: x1, x2, x3, x4" in err and "5 steps, 5 an epoch" in err


def test_a_detector_learns_more_classes_and_keeps_its_own(train, detector, tmp_path):
    write_yolo(data := tmp_path / "more", ["y1", "X2", "y3", "y4"], train=range(6))
    flags = "--max-steps", 1, "--learning-rate", 1e-9, "--image-sizes", 32
    assert train(*flags, init=detector, data=data)[0] == 0
    before, after = Grounder.load(detector, "cpu"), Grounder.load(tmp_path / "run", "cpu")
    assert after.classes == [*CLASSES, "y1", "y3", "y4"]
    boxes = ([row["box"] for row in ground(PHOTO, CLASSES)] for ground in (before, after))
    assert_close(*map(torch.tensor, boxes), atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--augment"], "task is detection. Leave it out, or pass --recipe finetune"),
        (["--recipe", "finetune", "--tiles"], "tiles is for detection"),
        (["--regions", "."], "--regions is for the captioner"),
    ],
)
def test_what_cannot_take_effect_is_refused(train, flags, cause):
    status, _, err = train(*flags)
    assert status == 1 and cause in err.splitlines()[-1]


def test_names_that_it_cannot_tell_apart_are_refused():
    from modeling_paml.candidate_lexicon import ClassNames

    with pytest.raises(PamlError, match="reads 'red,' and 'red ,' as one name"):
        name_classes(ClassNames(2, 32), ["red,", "red ,"], tiny_processor())


@pytest.mark.parametrize("name", ["detector-4", "onnx-3"])
def test_a_stored_detector_gives_its_stored_instances(name):
    """Every release must pass this. Never write the stored files again."""
    expected = json.loads((STORED / "detector-4" / "expected.json").read_text())
    found = Grounder.load(STORED / name, "cpu")(STORED / "base-2" / "0.png", threshold=0)
    assert [row["phrase"] for row in found] == [row["phrase"] for row in expected] != []
    numbers = ([[*row["box"], row["score"]] for row in rows] for rows in (found, expected))
    assert_close(*map(torch.tensor, numbers), atol=0.01, rtol=0)


def test_a_stored_detectors_run_resumes(train, tmp_path):
    """Every release must pass this. Never write the stored files again."""
    (tmp_path / "run").mkdir()
    shutil.copy(STORED / "detector-4" / "checkpoint.safetensors", tmp_path / "run")
    start = STORED / "base-2"
    status, _, err = train("--resume", "--max-steps", 61, init=start, data=start / "instances.json")
    assert status == 0 and "Resuming after step 60" in err
    assert Training.read(STORED / "detector-4").after.keys() == {"AP", "AP50"}
