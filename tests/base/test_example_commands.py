"""`--examples`: what it reads, and what each command does with it."""

import json
import shutil

import pytest

from paml import Grounder, PamlError, ReadOptions
from paml.core.digests import weights_digest
from paml.core.provenance import Training
from paml.core.results import store_result
from paml.grounding.examples import read_examples
from paml.grounding.results import RESULT_TYPES, AccuracyResult
from support import ROOT, near, squares, write_yolo

NAMES = ["sku-1", "sku-2", "sku-3", "sku-4"]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """A folder of crops, a table with one box, and a photo."""
    monkeypatch.chdir(tmp_path)
    photo, boxes = squares(1)
    photo.save("photo.png")
    for name, box in zip(("sku-4471", "train"), boxes.values(), strict=True):
        (tmp_path / "crops" / name).mkdir(parents=True)
        photo.crop(box).save(f"crops/{name}/1.png")
    (tmp_path / "boxes.csv").write_text("image,class,box\nphoto.png,sku-4471,4 4 44 60\n")


@pytest.fixture
def run(paml, tiny_base_folder):
    return lambda command, *flags: paml(command, "--model", tiny_base_folder, *flags)


def test_a_folder_of_crops_may_hold_notes_and_splits(tmp_path):
    for name in "README.txt", "classes.json", "train/Thumbs.db", "train/._1.png":
        (tmp_path / "crops" / name).write_text("[]")
    shutil.copytree("crops", "both/train")
    shutil.copytree("crops/train", "both/val/other")
    for folder in "crops", "both":
        boxes = [each.boxes for each in read_examples(folder).items]
        assert boxes == [[("sku-4471", None)], [("train", None)]]


def test_annotations_give_their_train_split(tmp_path):
    write_yolo(tmp_path / "set", NAMES, train=[1], valid=[2, 3])
    for data in "set", "set/data.yaml", "set/train", "set/train/images":
        [example] = read_examples(data).items
        assert [box for _, box in example.boxes] == [*map(pytest.approx, squares(1)[1].values())]


def test_the_photos_folder_of_other_data_is_only_a_second_choice(tmp_path):
    (tmp_path / "other").mkdir()
    shutil.copy("photo.png", "other")
    for folder in tmp_path, tmp_path / "other":
        examples = read_examples("boxes.csv", ReadOptions(tmp_path / "other"), shares_images=True)
        assert examples.photos == [str(folder / "photo.png")]
        (tmp_path / "photo.png").unlink(missing_ok=True)


def test_bad_examples_get_one_line(run, tmp_path, tiny_folder):
    shutil.copytree("crops", "gap")
    (tmp_path / "gap/nut").mkdir()
    shutil.copytree("crops", "torn")
    (tmp_path / "torn/train/2.png").write_text("no photo")
    (tmp_path / "flat.csv").write_text("image,class,box\nphoto.png,nut,4 4 4 60\n")
    (tmp_path / "none.csv").write_text("image,phrase,box,no_target\nphoto.png,nut,,true\n")
    write_yolo(tmp_path / "set", NAMES, valid=[1], test=[2])
    for flags, cause in [
        (["gap"], "gap/nut: this class has no photo"),
        (["torn"], "torn/train/2.png"),
        (["crops/sku-4471"], "neither annotations nor a class's folder"),
        (["photo.png"], "this is a photo. Put crops in a subfolder"),
        (["flat.csv"], "flat.csv, row 2"),
        (["none.csv"], "'nut' has no box"),
        (["set"], "it has val, test. Name the file or folder of one"),
        (["crops", "--model", tiny_folder], "cannot take examples. Use base"),
        (["crops", "--model", ROOT / "tests/stored/onnx-5"], "paml export DIR --examples"),
        (["crops", "--out", "crops/train/1.png"], "one of the inputs"),
        (["crops", "--out", "crops/../photo.png"], "one of the inputs"),
    ]:
        status, out, err = run("ground", "photo.png", "--examples", *flags)
        assert (status, out, err.count("error:")) == (1, "", 1), flags
        assert cause in err.splitlines()[-1]
    assert "show it with --examples" in run("ground", "photo.png", "crops/train/1.png")[2]
    assert "Add --examples" in run("ground", "photo.png", "dog", "--images", "crops")[2]
    with pytest.raises(PamlError, match="no such file"):
        Grounder.load(tiny_folder, examples="absent.json")


def test_ground_gives_their_classes_and_a_classes_file_may_rename_them(run, tiny_base_folder):
    ground = Grounder.load(tiny_base_folder, examples="crops")
    assert ground.classes == ["sku-4471", "train"]
    expected = ground("photo.png", threshold=0)
    out = run("ground", "photo.png", "--examples", "crops", "--threshold", 0, "--json")[1]
    assert expected and json.loads(out) == near(expected)

    named = Grounder.load(tiny_base_folder, examples="crops", classes={"can": "sku-4471"})
    assert named.classes == ["can", "train"]
    renamed = [row | {"phrase": row["phrase"].replace("sku-4471", "can")} for row in expected]
    assert named("photo.png", threshold=0) == near(renamed)
    more = Grounder.load(tiny_base_folder, examples="crops", classes={"train": "a tram"})
    assert more.named.prompts(more.classes) == ["train", "a tram", "sku-4471"]


def test_label_resumes_only_with_the_same_examples(run, tmp_path):
    (tmp_path / "photos").mkdir()
    shutil.copy("photo.png", "photos")
    command = "label", "photos", "--out", "labels.jsonl", "--examples"
    assert "\nsku-4471: " in run(*command, "crops")[1]
    (tmp_path / "crops").rename("moved")
    assert "1 of 1 photos are done already" in run(*command, "moved")[2]
    squares(2)[0].save("moved/train/1.png")
    assert "other examples" in run(*command, "moved")[2]


def test_evaluate_warns_of_its_examples_and_stores_nothing(run, tiny_base_folder):
    status, out, err = run("evaluate", "--all", "--data", "boxes.csv", "--examples", "boxes.csv")
    assert status == 0 and "trained on this data" in out
    assert "1 of the 1 photo of boxes.csv are among the examples" in err
    assert "not stored" in err and not (tiny_base_folder / "results.json").exists()


def test_an_export_has_the_classes_and_says_where_they_came_from(paml, tiny_base_folder, tmp_path):
    """It has the terms of the model's data, and none of the model's results."""
    start = shutil.copytree(tiny_base_folder, tmp_path / "start")
    shutil.copy(ROOT / "paml/weights/base/training.json", start)
    ground = Grounder.load(start, examples="crops")
    fields = {"corpus_key": "custom", "corpus_name": "old", "split": None, "is_subset": False}
    numbers = dict.fromkeys(["count", "photos", "accuracy", "accuracy_75", "mean_iou"], 1)
    result = AccuracyResult(**fields, **numbers, description="an old result", interval=None)
    store_result(start, weights_digest(Grounder.load(start).model), result, RESULT_TYPES)

    flags = "--model", start, "--examples", "crops"
    assert paml("export", "out", *flags, "--sample", "photo.png")[0] == 0
    assert Grounder.load("out")("photo.png", threshold=0) == near(ground("photo.png", threshold=0))
    card = (tmp_path / "out/README.md").read_text()
    assert "built-in `base` model, with classes that were fitted to examples from crops." in card
    assert "| crops: 2 crops of 2 classes |" in card and "no training run" in card
    assert "COCO Consortium" in card and "an old result" not in card and str(tmp_path) not in card
    assert [run.is_from_examples for run in Training.read(tmp_path / "out").runs] == [True, False]
    assert not (tmp_path / "out/results.json").exists()
    assert "already holds files" in paml("export", "out", *flags)[2]
