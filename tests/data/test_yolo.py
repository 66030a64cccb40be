"""YOLO's rows, class lists and manifests where they could be read in two ways, and its NDJSON."""

from pathlib import Path

import pytest
from corpus_files import read, triples, write_lines
from exports import write_files

from paml.core.errors import PamlError
from paml.data import list_splits, load_corpus

DOG, PLACE = [20, 10, 100, 60], "0.3 0.35 0.4 0.5"
TRIANGLE = "0.1 0.1 0.5 0.3 0.2 0.6"
TO_THE_EDGE = [60, 35, 180, 100]  # 0.3 0.35 0.4 0.5 0.9 1, as a triangle


@pytest.mark.parametrize(
    ("rows", "boxes"),
    [
        ([f"{PLACE} 0.9 1"], [DOG]),
        ([f"{PLACE} 0.9 2", f"{PLACE} 0.9 317", f"{PLACE} 0.9"], [DOG] * 3),
        ([f"{PLACE} 0.9 0.0", f"{PLACE} 0.9 2.0", f"{PLACE} 1 0.9"], [DOG] * 3),
        ([f"{TRIANGLE} 0.9 1", f"{TRIANGLE} 0.9 2"], [DOG] * 2),
        ([f"{PLACE} 0.9 1", TRIANGLE], [TO_THE_EDGE, DOG]),
        ([f"{PLACE} 0.9 1.000000"], [TO_THE_EDGE]),
        (["0.1 0.1 0.5 0.3 0.2 1"], [[20, 10, 100, 100]]),  # as a box, it would not fit
    ],
)
def test_a_confidence_and_a_track_id_are_no_corner(folder, rows, boxes):
    write_files(folder, {"classes.txt": "dog", "a.txt": "".join(f"0 {row}\n" for row in rows)})
    assert [box for _, _, box in read(folder)] == boxes


def test_a_label_file_with_no_photo_costs_no_other_photo(folder):
    files = dict.fromkeys(("a.txt", "deleted.txt", "RENAMED.txt"), f"0 {PLACE}")
    corpus = load_corpus(write_files(folder, files | {"classes.txt": "dog", "renamed.jpg": None}))
    assert sorted(triples(corpus)) == [("a.jpg", "dog", DOG), ("renamed.jpg", "dog", DOG)]
    assert [Path(row["image"]).name for row in corpus.background] == ["b.jpg"]
    assert corpus.findings.missing_photos == ("deleted",)


@pytest.mark.parametrize("photos", ["data/{}/images", "data/images/{}"])
@pytest.mark.parametrize("val", ["val: {}", "val: gone", ""])
def test_a_split_on_disk_under_another_machines_path(tmp_path, photos, val):
    train = photos.format("train").removeprefix("data/")
    manifest = f"path: E:/pets/data\ntrain: {train}\n{val.format(train)}\nnames: [dog]"
    for split in ("train", "val"):
        labels = photos.format(split).replace("images", "labels")
        files = {f"{photos.format(split)}/{split}.png": None, f"{labels}/{split}.txt": f"0 {PLACE}"}
        write_files(tmp_path, files | {"data.yaml": manifest})
    assert read(tmp_path, "val") == [("val.png", "dog", DOG)]


def test_a_listed_split_with_no_box_is_no_split(folder):
    files = {"data.yaml": "names: [dog]\ntrain: train.txt\nval: val.txt", "a.txt": f"0 {PLACE}"}
    write_files(folder, files | {"b.txt": "", "train.txt": "./a.jpg", "val.txt": "./b.jpg"})
    assert list_splits(folder) == ["train"]


def classes_of(folder, files, numbers=(0, 1), given=""):
    write_files(folder, files | {"a.txt": "".join(f"{number} {PLACE}\n" for number in numbers)})
    return [phrase for _, phrase, _ in read(folder / given)]


@pytest.mark.parametrize("name", ["classes.txt", "labels.txt", "obj.names"])
@pytest.mark.parametrize(
    "names",
    [
        ["0 star", "1 star"],
        ["0 stars", "1 star"],
        ["cat", "# sign", "dog"],
        [".png icon", "dog"],
        ["a logo.png", "cat", "dog"],
    ],
)
def test_each_line_is_a_class(folder, name, names):
    assert classes_of(folder, {name: "\n".join(names) + "\n\n"}, range(len(names))) == names


def test_numbers_before_names_and_empty_lines(folder):
    assert classes_of(folder, {"classes.txt": "0: cat\n\n1: dog"}) == ["cat", "dog"]
    assert classes_of(folder, {"classes.txt": "cat\n\ndog"}, (0, 2)) == ["cat", "dog"]
    with pytest.raises(PamlError, match=r"classes.txt: class 1 is empty, but a.txt, line 2"):
        classes_of(folder, {})
    with pytest.raises(PamlError, match=r"data.yaml, line 3: .*repeated"):
        classes_of(folder, {"data.yaml": "names:\n  0: cat\n  0: dog"})


def test_lists_that_differ_are_not_chosen_between(folder):
    with pytest.raises(PamlError, match=r"coco.names and classes.txt list different classes"):
        classes_of(folder, {"classes.txt": "cat\ndog", "coco.names": "person\nbicycle"})
    assert classes_of(folder, {}, given="classes.txt") == ["cat", "dog"]
    assert classes_of(folder, {"obj.data": "names = data/coco.names"}) == ["person", "bicycle"]


@pytest.mark.parametrize("name", ["data.yaml", "pets.yaml"])
def test_a_manifest_that_only_counts_its_classes(folder, name, caplog):
    files = {name: "train: .\nnc: 2", "model.yaml": "nc: 80\nbackbone: []"}
    assert classes_of(folder, files) == ["class_0", "class_1"] and "classes.txt" in caplog.text
    with pytest.raises(PamlError, match="has no class 2"):
        classes_of(folder, {}, [2])
    assert classes_of(folder, {"classes.txt": "cat\ndog"}) == ["cat", "dog"]
    with pytest.raises(PamlError, match=r"nc: .*from 1 to 100,000"):
        classes_of(folder, {name: "train: .\nnc: 9999999999"})


HEADER = {"type": "dataset", "task": "detect", "class_names": {"0": "cat", "1": "dog"}}


def photo(kind, row, **more):
    annotations = {kind: [[1, *map(float, row.split())]]}
    return {"type": "image", "file": "a.jpg", "annotations": annotations} | more


def test_ndjson_splits_shapes_and_urls(tmp_path):
    records = [
        photo("segments", TRIANGLE, split="train"),
        photo("obb", f"{TRIANGLE} 0.2 0.2", split="val"),
        photo("pose", f"{PLACE} 0.9 0.9", split="val", file="b", url="https://example.org/7.jpg?k"),
    ]
    photos = ["images/train/a.jpg", "images/val/a.jpg", "images/val/7.jpg"]
    path = write_lines(
        write_files(tmp_path, dict.fromkeys(photos)) / "a.ndjson", [HEADER, *records]
    )
    assert list_splits(path) == ["train", "val"]
    assert read(path, "train") == [("a.jpg", "dog", DOG)]
    assert [row[1:] for row in read(path, "val")] == [("dog", DOG)] * 2
    assert load_corpus(tmp_path, "val").photos == [str(tmp_path / name) for name in photos[1:]]


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (photo("boxes", PLACE, file="gone.jpg"), "--images"),
        (photo("boxes", "60 35 80 50"), "line 2, object 1: .*fractions"),
        (photo("obb", f"{PLACE} 0.78"), "5 numbers are not the corners"),
        (photo("classification", ""), "`classification` annotations are left out"),
        (HEADER | {"class_names": {"0": "owl"}}, "line 2: a second dataset"),
    ],
)
def test_ndjson_faults(folder, record, message):
    with pytest.raises(PamlError, match=message):
        read(write_lines(folder / "a.ndjson", [HEADER, record]))
