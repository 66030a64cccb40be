"""Training on detection data: generated rows, several targets, pseudo-labels and sizes."""

import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from accelerate import Accelerator
from PIL import Image
from safetensors.torch import load_file

from modeling_paml.candidate_encoder import PhotoFeatures
from paml import Grounder, load_corpus
from paml.core.english import BASIC_COLOURS
from paml.core.models import save_model
from paml.core.provenance import Training
from paml.data import mix, split_together
from paml.grounding.expressions import generate_from_classes
from paml.grounding.expressions.templates import plain_phrases
from paml.grounding.lexicon import everyday_names
from paml.grounding.loading import load_model
from paml.grounding.training import hard_negatives
from paml.grounding.training.attribute_labels import GARMENTS, AttributeLabels
from paml.grounding.training.batches import Batcher
from paml.grounding.training.calibration import best_threshold, presence_threshold, recalibrate
from paml.grounding.training.language import add_familiar_nouns
from paml.grounding.training.rows import PhraseRows
from paml.grounding.training.task import Grounding
from paml.training.recipe import load_recipe
from paml.training.sampling import Sample
from paml.training.task import Start
from support import ROOT, interrupted_after, write_detection, write_squares

RECIPE = """extends = "base"
max_steps = 6
batch_size = 4
save_every = 2
validation_fraction = 0.25
image_sizes = [32, 40]
num_mosaics = 3
[terms]
"inst*.json" = "Ask first."
"""
SCENE = {
    "left": ("person", [5, 10, 25, 60]),
    "right": ("person", [60, 10, 80, 60]),
    "horse": ("horse", [55, 35, 95, 90]),
    "cup": ("cup", [12, 30, 22, 45]),
}


@pytest.fixture
def scene(tmp_path):
    """One person holds a cup, and the other rides. Another photo has a dog."""
    things = [(0, *thing) for thing in SCENE.values()] + [(1, "dog", [10, 10, 90, 90])]
    for number in (0, 1):
        Image.new("L", (100, 100), number).save(tmp_path / f"{number}.png")
    document = {
        "images": [{"id": number, "file_name": f"{number}.png"} for number in (0, 1)],
        "categories": [{"id": name, "name": name} for name in ("person", "horse", "cup", "dog")],
        "annotations": [
            {"image_id": photo, "category_id": name, "bbox": [x, y, x1 - x, y1 - y]}
            for photo, name, (x, y, x1, y1) in things
        ],
    }
    (tmp_path / "scene.json").write_text(json.dumps(document))
    (tmp_path / "said.csv").write_text("image,phrase,box\n0.png,man in red hat,60 10 80 60\n")
    return [load_corpus(tmp_path / name) for name in ("scene.json", "said.csv")]


def test_the_subjects_of_enough_photos_become_familiar(tmp_path):
    rows = [
        f"{n}.png,{'a banjo' if n == 0 else 'sea lions near a kayak'},1 1 8 8" for n in range(60)
    ]
    for number in range(60):
        Image.new("L", (9, 9), number).save(tmp_path / f"{number}.png")
    (tmp_path / "said.csv").write_text("\n".join(["image,phrase,box", *rows]))
    model, processor = load_model("base")
    before, names = model.config.familiar_nouns, model.config.familiar_names
    add_familiar_nouns(model.encoder, processor.tokenizer, load_corpus(tmp_path / "said.csv"))
    after = model.config.familiar_nouns
    new = {processor.tokenizer.decode(noun) for noun in after if noun not in before}
    assert new == {"sea lion", "sealion"} and len(after) == len(before) + 2
    assert model.config.familiar_names == names
    listed = {[*everyday_names()][place] for place in names}
    assert {"dog", "stop sign"} <= listed and not {"banjo", "kayak"} & listed


def test_a_new_model_gets_its_familiar_nouns(scene, tiny_backbones):
    recipe = replace(load_recipe("base"), model=tiny_backbones, image_sizes=None)
    assert Grounding(Start(None, None, None), recipe, scene, scene[0]).model.config.familiar_nouns


def test_generated_expressions_are_true_and_absent_classes_are_absent(scene):
    rows = [row for seed in range(60) for row in generate_from_classes(scene, 9, 2, seed)[0].rows]
    rows = [row for row in rows if row["image"].endswith("0.png")]
    assert all(row["generated"] for row in rows)
    boxes = {
        phrase: [r["box"] for r in rows if r["phrase"] == phrase]
        for phrase in ("two people", "dog")
    }
    assert {*map(tuple, boxes["two people"])} == {(5, 10, 25, 60), (60, 10, 80, 60)}
    assert {*boxes["dog"]} == {None}
    rows = [row for row in rows if not re.search("not|no |without", row["phrase"])]
    said = {
        name: {r["phrase"] for r in rows if r["box"] == box} for name, (_, box) in SCENE.items()
    }
    for name, own, others in (("left", "holding", "riding"), ("right", "riding", "holding")):
        assert any(own in phrase for phrase in said[name])
        assert not any(others in phrase for phrase in said[name])
    assert "left person" in said["left"] - said["right"]
    assert any("wearing a red hat" in phrase and "horse" in phrase for phrase in said["right"])
    assert all(len(phrase.split()) <= 5 for phrase in said["left"] & said["right"])  # the class
    assert "a person" in said["left"] & said["right"]


def test_rows_of_one_photo_and_phrase_become_its_targets(scene):
    rows = PhraseRows(scene[0], instances=True)
    assert [[len(rows.targets[row]) for row in own] for own in rows.by_photo] == [[2, 1, 1], [1]]
    assert list(map(len, PhraseRows(scene[0]).by_photo)) == [4, 1]


def test_hard_negatives_are_the_absent_classes_that_owl_vit_scores_highest(
    scene, tiny_base_folder, monkeypatch
):
    Accelerator()
    model, processor = load_model(tiny_base_folder)
    model.encoder.tagger.output.weight.data.zero_()  # so that all of a name is its subject
    batcher = Batcher(PhraseRows(mix(scene), instances=True), processor)
    negatives = hard_negatives.HardNegatives(model, batcher, scene, 2)
    samples = [sample._replace(seed="0") for sample in batcher.rows.samples(9)]
    batcher.cache_features(model.encoder, samples, negatives.phrases)
    monkeypatch.setattr(hard_negatives, "TEMPERATURE", 0)
    model.config.teacher_score_weights["objectness"] = 0
    inputs = negatives.add_phrases(samples, batcher(samples))

    names = ["person", "horse", "cup"]
    asked = processor(images=[scene[0].photos[1]], text=[names])
    owl = model.encoder.vision_backbone
    logits = owl(asked["input_ids"], asked["pixel_values"], interpolate_pos_encoding=True).logits[0]
    expected = ["dog", *(names[place] for place in logits.amax(0).topk(2).indices)]
    assert inputs["photo_index"][-3:].tolist() == [0, 1, 1] and not inputs["labels"][-3:].any()
    rows = zip(inputs["input_ids"][-3:], inputs["attention_mask"][-3:], strict=True)
    assert [ids[mask > 0].tolist() for ids, mask in rows] == processor.tokenize(expected)


def test_model_labelled_clothes_give_true_phrases(scene, tiny_base_folder):
    """The detector is sure of a red shirt on the left, and of a blue one and a hat on the right."""
    model, processor = load_model(tiny_base_folder)
    words = [*BASIC_COLOURS, *GARMENTS]

    def embed(_, texts):
        return torch.tensor([[float(word in text.split()) for word in words] for text in texts])

    batcher = Batcher(PhraseRows(scene[0], instances=True), processor)
    batcher.queries = embed
    boxes = torch.tensor([[0.15, 0.3, 0.1, 0.1], [0.7, 0.3, 0.1, 0.1], [0.7, 0.15, 0.1, 0.1]])
    keys, shifts = (
        6 * embed(None, ["red shirt", "blue shirt", "blue hat"]),
        torch.full((3, 1), -6.0),
    )
    model.encoder.unpack = lambda _: PhotoFeatures(keys, keys, shifts, boxes, shifts, shifts)
    labels, said = AttributeLabels(model, batcher, scene, 4), {}
    for seed in range(300):
        for phrase, own in labels.choose(Sample([0], str(seed)), None).items():
            places = [round(100 * x) for x in own[:, 0].tolist()]
            assert said.setdefault(phrase, places) == places and phrase in labels.phrases
    assert said["the person in red"] == said["a person without a hat"] == [15]
    assert said["the person not wearing red"] == said["the person in a blue hat"] == [70]
    assert said["a red shirt"] == [15] and said["the person in a black hat"] == []


def test_fine_tuning_keeps_the_vocabulary_unless_told(scene, tiny_base_folder, tiny_folder):
    def count(init, **changes):
        recipe = load_recipe("finetune").changed(changes)
        return Grounding(Start(None, init, None), recipe, scene[1:], scene[1]).adders[-1].count

    assert count(tiny_base_folder) == 2
    assert (
        count(tiny_base_folder, num_pseudo_labels=0) == count(tiny_base_folder, augment=True) == 0
    )
    assert count(tiny_folder) == 0


def test_a_photo_is_held_out_of_all_the_data_or_of_none(tmp_path):
    data = write_squares(tmp_path, range(12)), write_detection(tmp_path, range(6, 20))
    (first, first_held), (second, second_held) = split_together(
        list(map(load_corpus, data)), 0.4, 0
    )
    held = {*first_held.photos, *second_held.photos}
    assert len(held) == 8 and held.isdisjoint([*first.photos, *second.photos])


def test_templates():
    assert {"owl", "an owl", "the owl"} <= set(plain_phrases("owl"))
    assert not any(c in p.split() for p in plain_phrases("hat") for c in BASIC_COLOURS)


def test_the_threshold_has_the_best_f1():
    scores, hits = np.array([0.92, 0.62, 0.42, 0.33, 0.12]), np.array([1, 1, 0, 0, 1], bool)
    assert best_threshold(scores, hits, 3) == 0.55  # 0.45 to 0.6 keep two hits and no miss


def test_the_threshold_for_one_box_leaves_out_most_absent_phrases():
    assert presence_threshold(np.linspace(0, 0.25, 101)) == 0.23
    assert presence_threshold(np.full(30, 0.9)) == 0.5


def test_a_threshold_follows_a_new_calibration():
    # A logit of 1 was a raw one of 2, which now gives -1.
    found = recalibrate(1 / (1 + np.exp(-1)), (2.0, -3.0), (0.5, -2.0))
    assert found == pytest.approx(1 / (1 + np.exp(1)))


@pytest.fixture
def train_base(train, tiny_base_folder, tmp_path):
    (tmp_path / "recipe.toml").write_text(RECIPE)
    data = write_detection(tmp_path / "data", range(16))

    def run(*flags, **options):
        options = {"data": data, "init": tiny_base_folder} | options
        return train("--recipe", tmp_path / "recipe.toml", *flags, **options)

    return run


def test_the_recipe_runs_resumes_exactly_and_records_the_terms(train_base, tmp_path):
    assert train_base(output="whole")[0] == 0
    with interrupted_after(2):
        assert train_base()[0] == 130
    status, _, err = train_base("--resume")
    assert status == 0 and "Resuming after step 2" in err
    whole, resumed = (load_file(tmp_path / run / "model.safetensors") for run in ("whole", "run"))
    torch.testing.assert_close(whole, resumed, atol=0, rtol=0)
    assert [data.terms for data in Training.read(tmp_path / "run").data] == ["Ask first."] * 3
    assert load_model(tmp_path / "run")[0].config.familiar_nouns is None  # as its start had none


def test_fine_tuning_learns_both_squares_and_stores_a_threshold(
    paml, train, tiny_base_folder, tmp_path
):
    data = write_detection(tmp_path / "data", range(12))
    flags = "--epochs", 60, "--learning-rate", 5e-3, "--absent-classes", 2, "--val-data", data
    model, processor = load_model(tiny_base_folder)
    processor.image_processor.instance_threshold = 0.999  # which no run would choose
    save_model(model, processor, start := tmp_path / "start")
    assert train("--recipe", "finetune", *flags, data=data, init=start)[0] == 0

    def ap50(model):
        command = "evaluate", "--all", "--json", "--no-store", "--data", data, "--model", model
        return json.loads(paml(*command)[1])["ap50"]

    assert ap50(tmp_path / "run") > 2 * ap50(tiny_base_folder) > 0
    ground = Grounder.load(tmp_path / "run")
    assert all(0 < ground.choose_threshold(None, every) <= 0.95 for every in (True, False))


@pytest.mark.parametrize("flags", [["--augment"], ["--mirror"], ["--mixed-precision", "bf16"]])
def test_it_trains_with(train, tiny_base_folder, tmp_path, flags):
    data = write_detection(tmp_path / "data", range(5))
    flags = "--recipe", "finetune", "--max-steps", 2, *flags
    status, out, _ = train(*flags, data=data, init=tiny_base_folder)
    assert status == 0 and "After:" in out


def test_a_checkpoint_of_base_resumes(train, tmp_path):
    """Every release must pass this. Never write the stored files again."""
    stored = ROOT / "tests" / "stored" / "base-2"
    (tmp_path / "run").mkdir()
    shutil.copy(stored / "checkpoint.safetensors", tmp_path / "run")
    status, _, err = train(
        "--resume", "--max-steps", 21, data=stored / "instances.json", init=stored
    )
    assert status == 0 and "Resuming after step 20" in err


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--backbone-learning-rate", 1e-5], "backbone_learning_rate has no effect"),
        (["--coarse", 0.5], "coarse has no effect"),
        (["--image-sizes", 32, 35], "not 35"),
        (["--augment"], "augment has none"),
    ],
)
def test_what_base_cannot_follow_is_refused(train_base, flags, cause):
    status, _, err = train_base(*flags)
    assert status == 1 and cause in err.splitlines()[-1]


def test_a_model_on_a_grid_says_that_several_targets_fight(train, tmp_path):
    data = write_detection(tmp_path / "data", range(5))
    assert "4 phrases with several, which pull against" in train("--max-steps", 1, data=data)[2]
    assert "num_pseudo_labels has no effect" in train("--num-pseudo-labels", 1, output="b")[2]
    assert "needs detection data" in train("--absent-classes", 1, output="c")[2]
