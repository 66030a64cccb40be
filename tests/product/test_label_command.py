"""`paml label`: its formats, bad files, and a run that is killed."""

import json
import os
import shutil
import signal
import sys
from pathlib import Path
from urllib.parse import parse_qs, urlsplit
from xml.etree import ElementTree

import numpy as np
import pytest
import supervision
from labelling import KILLED, rows_of
from PIL import Image, ImageOps
from pycocotools.coco import COCO

from paml import Grounder, PamlError, load_corpus
from paml.apps.label.label_studio import certainty
from paml.core.files import write_json_lines
from paml.core.models import save_model
from support import ROOT, free_port, run_python, squares, tiny_model, tiny_processor

PHRASES = ["the red square", '<b>"dog"</b>: $x$ ../é']
NAMES = [" 0.png", "1.png", "1.jpg", "a/1.png", "a/b/<i>'$x$'.png", "a_1.png", "turned.jpg"]


@pytest.fixture
def photos(tmp_path):
    folder = tmp_path / "photos"
    for seed, name in enumerate(NAMES):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        exif = Image.Exif()
        exif[274] = 6 if name == "turned.jpg" else 1
        squares(seed, (96 + 20 * seed, 64))[0].save(folder / name, exif=exif)
    return folder


@pytest.fixture
def label(paml, photos, tiny_folder, tmp_path):
    def run(out, *flags, phrases=PHRASES, model=tiny_folder):
        return paml("label", photos, *phrases, "--model", model, "--out", tmp_path / out, *flags)

    return run


@pytest.fixture
def expected(photos, tiny_folder):
    ground = Grounder.load(tiny_folder)
    return {name: [row["box"] for row in ground(photos / name, PHRASES)] for name in NAMES}


def same(found, expected):
    return np.allclose(found, expected, atol=0.02) and np.shape(found) == np.shape(expected)


@pytest.mark.parametrize("out", ["out/labels.jsonl", "out/labels.json", "photos/labels.jsonl"])
def test_training_reads_back_the_boxes_that_ground_gives(label, expected, photos, tmp_path, out):
    assert label(out)[1].endswith(
        f"14 model-labelled boxes on 7 photos\n{PHRASES[0]}: 7 boxes\n{PHRASES[1]}: 7 boxes\n"
        "0 photos with no box\n"
    )
    corpus = load_corpus(tmp_path / out)
    assert "model-labelled" in corpus.describe() and corpus.column("phrase") == PHRASES * 7
    for name, boxes in expected.items():
        assert same(
            [row["box"] for row in corpus.rows if row["image"] == str(photos / name)], boxes
        )
    assert str(tmp_path.parent) not in (tmp_path / out).read_text("utf-8")


def test_coco_loads_in_pycocotools_and_supervision(label, expected, photos, tmp_path):
    label("labels.json")
    coco = COCO(tmp_path / "labels.json")
    assert [category["name"] for category in coco.cats.values()] == PHRASES
    for number, image in coco.imgs.items():
        boxes = [[x, y, x + w, y + h] for x, y, w, h in (a["bbox"] for a in coco.imgToAnns[number])]
        assert same(boxes, expected[image["file_name"]])
    dataset = supervision.DetectionDataset.from_coco(str(photos), str(tmp_path / "labels.json"))
    assert len(coco.imgs) == len(dataset) == 7
    for path, found in dataset.annotations.items():
        assert same(found.xyxy, expected[os.path.relpath(path, photos)])


def test_yolo_loads_in_supervision_and_is_not_labelled_in_turn(label, expected, photos):
    assert "14 model-labelled boxes" in label("photos/yolo", "--format", "yolo")[1]
    parts = (str(photos / "yolo" / name) for name in ("images", "labels", "data.yaml"))
    dataset = supervision.DetectionDataset.from_yolo(*parts)
    assert dataset.classes == PHRASES and len(dataset) == 7
    names = {(photos / name).read_bytes(): name for name in NAMES}
    for path, found in dataset.annotations.items():
        assert not os.path.islink(path) and os.stat(path).st_nlink == 1
        name = names.get(Path(path).read_bytes(), "turned.jpg")
        assert found.class_id.tolist() == [0, 1]
        assert np.allclose(found.xyxy, expected[name], atol=0.51)  # it may round to whole pixels
    assert Image.open(photos / "yolo/images/turned.jpg").size == (64, 216)
    assert "on 7 photos" in label("photos/yolo", "--format", "yolo", "--threshold", 1)[1]
    assert not (photos / "yolo/labels/turned.txt").read_text()
    assert "on 7 photos" in label("other.jsonl")[1]


def test_yolo_has_a_val_split_that_new_photos_and_copies_do_not_upset(label, photos, tmp_path):
    def splits(*flags):
        assert label("yolo", "--format", "yolo", *flags)[0] == 0
        corpora = (load_corpus(tmp_path / "yolo", split) for split in ("train", "val"))
        return [{Path(path).name for path in corpus.photos} for corpus in corpora]

    assert [len(each) for each in splits("--val-share", 1e-9)] == [6, 1]
    assert [len(each) for each in splits("--val-share", 1 - 1e-9)] == [1, 6]
    before = splits("--val-share", 0.5)
    for seed in range(10, 40):
        for name in f"{seed}.png", f"{seed}\ncopy.png":
            squares(seed)[0].save(photos / name)
    train, val = splits("--val-share", 0.5)
    assert before[0] < train and before[1] < val and len(train ^ val) == 67 and 20 < len(val) < 47
    assert all((f"{seed}.png" in val) == (f"{seed}_copy.png" in val) for seed in range(10, 40))
    assert splits()[1] < val
    assert label("yolo", "--format", "yolo", "--val-share", 0)[0] == 0
    assert len(load_corpus(tmp_path / "yolo").photos) == 67
    assert "is for --format yolo" in label("labels.json", "--val-share", 0.1)[2]


def test_each_photo_of_a_yolo_set_is_what_its_suffix_says(label, photos, tmp_path):
    photo = squares(0)[0]
    kinds = {"gif.jpg": "GIF", "webp.png": "WEBP", "tiff.jpeg": "TIFF", "bmp.jpg": "BMP"}
    for name, kind in (kinds | {"png.jpg": "PNG", "jpeg.png": "JPEG", "jpeg2.gif": "JPEG"}).items():
        photo.save(photos / name, kind)
    photo.convert("CMYK").save(photos / "cmyk.jpg")
    Image.new("RGBA", (9, 9)).save(photos / "clear.png")
    assert "on 16 photos" in label("yolo", "--format", "yolo")[1]
    for path in (copies := tmp_path / "yolo/images").iterdir():
        with Image.open(path) as copy:
            assert (copy.format, copy.mode) == (Image.registered_extensions()[path.suffix], "RGB")
    assert (copies / "png.png").read_bytes() == (photos / "png.jpg").read_bytes()
    assert Image.open(copies / "clear.jpg").getpixel((4, 4)) == (255, 255, 255)


def test_a_phrase_that_is_typed_twice_is_labelled_once(label, tmp_path):
    again = ["red café ", "RED  CAFÉ", "red cafe\u0301", "red\u00a0café.", "\ufeffred-café,"]
    again += ["ｒｅｄ\tcafé", "“red café”", "dog. red café."]
    status, _, err = label("labels.json", phrases=["red café", *again, "dog+", "dog-"])
    names = [each["name"] for each in COCO(tmp_path / "labels.json").cats.values()]
    assert status == 0 and names == ["red café", "dog", "dog+", "dog-"]
    assert "'RED  CAFÉ' is left out" in err


def test_a_yolo_folder_with_links_gets_copies_when_it_is_run_again(label, tmp_path, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(shutil, "copyfile", os.symlink)
        label("yolo", "--format", "yolo")
    before = (tmp_path / "yolo/images/ 0.png").readlink().read_bytes()
    assert label("yolo", "--format", "yolo")[0] == 0
    assert not any(path.is_symlink() for path in (tmp_path / "yolo").rglob("*"))
    for folder in ("photos", "yolo/images"):
        assert (tmp_path / folder / " 0.png").read_bytes() == before


@pytest.mark.parametrize("out", ["tasks.json", "photos/tasks.json", "new/deep/tasks.json"])
def test_label_studio_gets_each_box_and_the_least_certain_first(label, expected, tmp_path, out):
    status, printed, err = label(out, "--format", "label-studio")
    assert status == 0 and "14 model-labelled boxes" in printed
    assert f"DOCUMENT_ROOT={tmp_path}\n" in err
    config = ElementTree.parse((tmp_path / out).with_name("tasks.label_config.xml"))
    image, control = config.getroot()
    assert [each.get("value") for each in control] == PHRASES
    scores = []
    for task in json.loads((tmp_path / out).read_text()):
        address = urlsplit(task["data"][image.get("value")[1:]])
        [name], [prediction] = parse_qs(address.query)["d"], task["predictions"]
        assert address.path == "/data/local-files/" and (tmp_path / name).is_file()
        boxes = []
        for region, phrase in zip(prediction["result"], PHRASES, strict=True):
            assert (region["from_name"], region["to_name"]) == (control.get("name"), "image")
            value, size = region["value"], [region["original_width"], region["original_height"]]
            assert value["rectanglelabels"] == [phrase]
            x, y = value["x"], value["y"]
            boxes.append(np.multiply([x, y, x + value["width"], y + value["height"]], size * 2))
        assert same(np.divide(boxes, 100), expected.pop(name.removeprefix("photos/")))
        assert prediction["score"] == min(region["score"] for region in prediction["result"])
        scores.append(prediction["score"])
    assert not expected and scores == sorted(scores)


def test_an_edited_labelling_config_is_kept(label, tmp_path):
    (tmp_path / "tasks.label_config.xml").write_text("with my colours")
    assert "was kept" in label("tasks.json", "--format", "label-studio")[2]
    assert (tmp_path / "tasks.label_config.xml").read_text() == "with my colours"


@pytest.mark.parametrize(
    ("scores", "threshold", "margin"),
    [([0.9, 0.15], 0.2, 0.25), ([0.4, 0.01], 0.2, 0.25), ([], 0.2, 1), ([1.0], 1, 0)],
)
def test_a_photo_is_as_certain_as_its_closest_call(scores, threshold, margin):
    assert certainty((0, [0, 0, 1, 1], score, threshold) for score in scores) == margin


def test_label_studio_tasks_keep_their_stored_format(paml, tmp_path):
    """Every release must pass this. Never write the stored files again."""
    stored = ROOT / "tests" / "stored"
    photos = shutil.copytree(stored / "label-studio-1" / "photos", tmp_path / "photos")
    flags = "--all", "--format", "label-studio", "--model", stored / "base-2"
    paml("label", photos, "the red square", "dog", *flags, "--out", tmp_path / "tasks.json")
    new, old = (
        json.loads((folder / "tasks.json").read_text(), parse_float=number)
        for folder, number in [
            (tmp_path, float),
            (stored / "label-studio-1", lambda text: pytest.approx(float(text), abs=0.05)),
        ]
    )
    for task in new:  # a project pre-labels only with the version of its first import
        assert task["predictions"][0]["model_version"] == "PAML"
        task["predictions"][0]["model_version"] = task["meta"].pop("prelabelled_by")
    assert new == old and old[0]["predictions"][0]["result"]


def test_unreadable_files_are_listed_and_tried_again(label, photos, tmp_path):
    whole = (photos / "1.jpg").read_bytes()
    for name, content in {"empty.png": b"", "cut.jpg": whole[:700], "text.jpg": b"no"}.items():
        (photos / name).write_bytes(content)
    (photos / "gone.jpg").symlink_to("later")
    (photos / "loop").symlink_to(photos)
    os.mkfifo(photos / "pipe.jpg")
    (photos / "notes.txt").symlink_to("notes.txt")
    (photos / os.fsdecode(b"\xff.jpg")).write_bytes(whole)
    status, out, err = label("labels.jsonl")
    assert status == 0 and "on 7 photos, 5 unreadable\n" in out
    assert err.count("unreadable: ") == 5 and "empty.png: the file is empty" in err
    (photos / "later").write_bytes(whole)
    assert "on 8 photos, 4 unreadable\n" in label("labels.jsonl")[1]


def test_a_killed_run_resumes_with_every_photo_once(label, photos, tiny_folder, tmp_path, encoded):
    label("unbroken.jsonl", "--batch-size", 2)
    flags = "--model", tiny_folder, "--batch-size", 2, "--out", tmp_path / "labels.jsonl"
    killed = run_python("-c", KILLED, "label", photos, *PHRASES, *flags, check=False)
    assert killed.returncode == -signal.SIGKILL and not (tmp_path / "labels.jsonl").exists()

    save_model(tiny_model(1), tiny_processor(), tmp_path / "other")
    for (status, _, err), cause in [
        (label("labels.jsonl", phrases=PHRASES[::-1]), "begun with other phrases"),
        (label("labels.jsonl", model=tmp_path / "other"), "begun with another model"),
    ]:
        assert status == 1 and cause in err
    encoded.clear()
    assert label("labels.jsonl", "--batch-size", 2)[0] == 0 and len(encoded) == 4
    assert not list(tmp_path.glob(".lock*"))
    resumed, unbroken = rows_of(tmp_path / "labels.jsonl"), rows_of(tmp_path / "unbroken.jsonl")
    assert resumed == [row | {"score": pytest.approx(row["score"], abs=2e-6)} for row in unbroken]


def test_running_again_does_only_what_is_new(label, photos, tmp_path, encoded):
    label("labels.jsonl")
    scores = sorted(row["score"] for row in rows_of(tmp_path / "labels.jsonl"))
    assert "6 model-labelled boxes" in label("labels.jsonl", "--threshold", scores[8])[1]
    assert len(encoded) == 7
    squares(50)[0].save(photos / "new.png")
    squares(51)[0].save(photos / "1.png")
    (photos / "1.jpg").unlink()
    assert "on 7 photos" in label("labels.jsonl")[1] and len(encoded) == 9
    label("fresh.jsonl")
    boxes = ([row["box"] for row in rows_of(tmp_path / f"{n}.jsonl")] for n in ("labels", "fresh"))
    assert same(*boxes)


def test_photos_that_swap_names_are_labelled_again_and_a_touched_one_is_not(
    label, photos, tmp_path, encoded
):
    def save(seeds):
        for name, seed in zip(("x.bmp", "y.bmp"), seeds, strict=True):
            squares(seed)[0].save(photos / name)
            os.utime(photos / name, (1e9, 1e9))
        label("labels.jsonl")
        return np.reshape([row["box"] for row in rows_of(tmp_path / "labels.jsonl")[-4:]], (2, 8))

    before = save([1, 2])
    os.utime(photos / "1.png", (0, 0))
    assert same(save([2, 1]), before[::-1]) and not same(*before) and len(encoded) == 9 + 2


def test_a_run_of_format_3_is_trusted_by_size_and_time_only_once(label, photos, tmp_path, encoded):
    squares(1)[0].save(photo := photos / "x.bmp")
    label("labels.jsonl")
    job = tmp_path / ".labels.jsonl.progress" / "job.json"
    job.write_text(json.dumps(json.loads(job.read_text()) | {"format_version": 3}))
    [part] = job.parent.glob("*.jsonl")
    entries = [(name, (photos / name).stat(), rest) for name, _, *rest in rows_of(part)]
    write_json_lines(part, [[n, [s.st_size, s.st_mtime_ns], *rest] for n, s, rest in entries])
    assert "8 of 8 photos are done already" in label("labels.jsonl")[2]
    time = photo.stat().st_mtime_ns
    squares(2)[0].save(photo)
    os.utime(photo, ns=(time, time))
    assert "7 of 8 photos are done already" in label("labels.jsonl")[2]


def test_corrections_and_other_files_are_never_overwritten(label, tmp_path):
    label("labels.jsonl")
    for name, cause in [("labels.jsonl", "was changed since"), ("mine.jsonl", "already exists")]:
        (tmp_path / name).write_text("corrected")
        status, _, err = label(name, phrases=["dog"])
        assert status == 1 and cause in err and (tmp_path / name).read_text() == "corrected"
    assert label("photos/a", "--format", "yolo")[0] == 1
    (tmp_path / "labels.jsonl").unlink()
    assert label("labels.jsonl", phrases=["dog"])[0] == 0


def test_two_processes_share_the_folder(label, photos, tiny_folder, tmp_path):
    label("one.jsonl", "--batch-size", 2)
    launcher = ["-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", 2]
    launcher += ["--main_process_port", free_port(), "-m", "paml", "label", photos, *PHRASES]
    flags = "--model", tiny_folder, "--batch-size", 2, "--out", tmp_path / "two.jsonl"
    done = run_python(*launcher, *flags, "--device", "cpu")
    assert done.stdout.count("on 7 photos") == 1
    parts = (tmp_path / ".two.jsonl.progress").glob("*.jsonl")
    assert sorted(len(rows_of(part)) for part in parts) == [3, 4]
    assert rows_of(tmp_path / "two.jsonl") == rows_of(tmp_path / "one.jsonl")


def test_what_cannot_run_is_refused_before_anything_is_written(label, photos, tmp_path):
    outcomes = [
        (label("labels.txt"), "pass --format"),
        (label("labels.jsonl", phrases=["dog", " "]), "phrase 2 is empty"),
        (label("photos", "--format", "coco"), "this is a folder"),
    ]
    shutil.rmtree(photos)
    outcomes.append((label("labels.jsonl"), "no such folder"))
    for (status, _, err), cause in outcomes:
        assert status == 1 and cause in err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["labels.jsonl", "labels.json"])
def test_label_files_of_format_1_are_read(name):
    """Every release must pass this. Never write the stored files again."""
    corpus = load_corpus(ROOT / "tests" / "stored" / "labels-1" / name)
    assert corpus.describe() == f"{name} (model-labelled): 6 phrases on 6 photos"


@pytest.mark.parametrize("name", ["labels.jsonl", "labels.json"])
def test_label_files_of_a_newer_format_are_refused(label, tmp_path, name):
    label(name)
    text = (
        (tmp_path / name).read_text("utf-8").replace('"format_version": 1', '"format_version": 2')
    )
    (tmp_path / name).write_text(text, "utf-8")
    with pytest.raises(PamlError, match="format version 2 is newer"):
        load_corpus(tmp_path / name)


def test_a_photo_that_trips_its_decoder_is_only_unreadable(label, monkeypatch):
    def turn(image):
        if image.format == "JPEG":
            raise TypeError("a mistyped tag")
        return image.copy()

    monkeypatch.setattr(ImageOps, "exif_transpose", turn)
    _, out, err = label("labels.jsonl")
    assert "2 unreadable" in out and "turned.jpg: damaged (a mistyped tag)" in err


def test_a_closed_pipe_on_both_streams_costs_no_labels(label, tmp_path, monkeypatch):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w") as out, open(os.dup(writing), "w") as err, monkeypatch.context() as own:
        own.setattr(sys, "stdout", out)
        own.setattr(sys, "stderr", err)
        assert label("boxes.jsonl")[0] == 0
    assert len(rows_of(tmp_path / "boxes.jsonl")) == len(NAMES) * len(PHRASES)
