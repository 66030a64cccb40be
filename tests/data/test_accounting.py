"""Every annotation, photo and split on disk is used, or `paml data check` counts it."""

import json
from itertools import combinations

import exports
import pytest
from corpus_files import read, write, write_lines
from exports import FORMATS, ROWS, coco_file, write_export, write_files

from paml.cli import main
from paml.core.errors import PamlError
from paml.data import list_splits, load_corpus

DOG, LABEL = [20, 10, 100, 60], "0 0.3 0.35 0.4 0.5"
TABLE = "image,phrase,box\na.jpg,dog,20 10 100 60\n"


@pytest.fixture
def check(capsys):
    def check(*arguments):
        main(["data", "check", *map(str, arguments), "--json"])
        return json.loads(capsys.readouterr().out)

    return check


def places(notes):
    return {place: note["noun"] for note in notes for place in note["places"]}


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_accounts_for_every_file(tmp_path, name, check):
    report = check(write_export(tmp_path, name))
    [corpus] = report["corpora"]
    assert (corpus["photos"], corpus["empty_photos"]) == (2, 1)
    assert (report["unused"], report["warnings"]) == ([], [])


@pytest.mark.parametrize("name", ["yolo", "coco", "cvat", "tensorflow_csv"])
def test_files_that_no_reader_used(tmp_path, name, check):
    write_export(tmp_path, name)
    stray = {"old/may/boxes.csv": TABLE, "old/may/c.jpg": None, "old/may/notes.json": {"a": 1}}
    report = check(write_files(tmp_path, stray))
    assert places(report["unused"]) == dict(
        zip(stray, ("annotation file", "photo", "file"), strict=True)
    )
    assert len(report["warnings"]) == 1


def test_check_shows_crowds_and_photos_with_no_object(tmp_path, capsys):
    document = coco_file()
    document["annotations"][1]["iscrowd"] = 1
    write(write_export(tmp_path / "pets", "coco") / "_annotations.coco.json", document)
    assert main(["data", "check", str(tmp_path / "pets")]) == 0
    assert capsys.readouterr().out.splitlines()[2:] == [
        "  photos in all: 3",
        "  1 crowd kept, but not as a target (first: _annotations.coco.json, annotation 1)",
        "  1 photo with no object (first: empty.jpg)",
        "  no problems",
    ]


def test_splits_that_are_not_read(tmp_path, check):
    files = {"data.yaml": "names: [dog]\ntrain: train\nval: train\ntest: test"}
    files |= {f"{folder}/a.jpg": None for folder in ("train", "test", "night")}
    write_files(tmp_path, files | {"train/a.txt": LABEL, "night/a.txt": LABEL})
    report = check(tmp_path / "data.yaml")
    assert places(report["corpora"][0]["notes"]) == {"val": "path", "test": "split"}
    found = {note["places"][0]: note for note in report["unused"]}
    assert found.keys() == {"night/a.jpg", "night/a.txt", "test/a.jpg"}
    assert found["night/a.txt"]["is_warning"] and "split test" in found["test/a.jpg"]["outcome"]
    assert check(tmp_path, "--split", "train")["unused"] == []


def voc(things):
    return {"a.xml": exports.voc_file("a.jpg", exports.voc_object("dog", DOG) + things)}


def lines(*records):
    return {"a.jsonl": exports.lines(map(json.dumps, records))}


PART = exports.voc_object("head", DOG).replace("object", "part")
GROUNDED = {"filename": "a.jpg", "grounding": {"regions": [{"phrase": "dog", "bbox": DOG}]}}
TASK = {"data": {"image": "a.jpg"}, "annotations": [exports.studio_answer([("dog", DOG)])]}
CAPTIONS = [{"id": number, "file_name": "a.jpg", "caption": "dog"} for number in (1, 2)]
SPAN = {"image_id": 1, "bbox": DOG, "tokens_positive": [[0, 3]]}
NOTED = {
    "1 object left out, as deleted": voc(exports.voc_object("dog", DOG, "<deleted>1</deleted>")),
    "1 part of an object": voc(exports.voc_object("dog", DOG, PART)),
    "1 line left out, with no region": lines(GROUNDED, GROUNDED | {"grounding": {"regions": []}}),
    "1 caption left out, with no box": {"a.json": {"images": CAPTIONS, "annotations": [SPAN]}},
    "1 photo listed again": {"a.json": [TASK, TASK]},
    "1 photo listed again, with": {"a.csv": TABLE.replace("phrase", "class") + "./a.jpg,b,1 1 9 9"},
    "1 column left out": {"a.csv": "image,text,label,box\na.jpg,blurred,dog,20 10 100 60"},
    "1 row marked no_target": {"a.csv": "image,text,box,no_target\na.jpg,dog,20 10 100 60,true"},
    "1 row read as a polygon": {"classes.txt": "dog", "a.txt": "0 0.1 0.1 0.5 0.3 0.2 0.6"},
    "1 class name with several ids": {"classes.txt": "dog\ndog", "a.txt": LABEL},
    "1 line read as a class": {"classes.txt": "# pets\ndog", "a.txt": LABEL},
    "1 label file used for several": {"classes.txt": "dog", "a.txt": LABEL, "a.png": None},
    "1 class list left out": {"data.yaml": "names: [dog]", "classes.txt": "cat", "a.txt": LABEL},
    "1 row of another split": {
        "train.csv": "image,text,box,split\na.jpg,dog,20 10 100 60,val",
        "test.csv": TABLE,
    },
}


@pytest.mark.parametrize("note", NOTED)
def test_what_a_reader_leaves_out_or_reinterprets_is_counted(folder, note):
    splits = list_splits(write_files(folder, NOTED[note]))
    notes = load_corpus(folder, splits[0] if splits else None).findings.notes
    assert any(str(each).startswith(note) for each in notes)


def test_a_file_named_for_one_split_may_hold_several(folder):
    rows = "image,phrase,box,split\na.jpg,dog,1 1 9 9,train\nb.jpg,cat,1 1 9 9,val"
    write(folder / "train.csv", rows)
    assert [read(folder, split)[0][1] for split in list_splits(folder)] == ["dog", "cat"]


def test_rows_above_the_header_are_read(folder):
    path = write(folder / "boxes.csv", "Boxes for a.jpg\nb.jpg,cat,1 1 9 9\n" + TABLE)
    assert [phrase for _, phrase, _ in read(path)] == ["cat", "dog"]


def test_joined_documents_are_refused(folder):
    with pytest.raises(PamlError, match="line 2: a second document"):
        read(write_lines(folder / "boxes.json", [coco_file()] * 2))


MARKS = {"darknet": "obj.names", "voc": "a.xml", "labelme": "a.json", "cvat": "annotations.xml"}
MARKS |= {"coco": "_annotations.coco.json", "label_studio": "project-3.json"}


@pytest.mark.parametrize("names", list(combinations(MARKS, 2)), ids="+".join)
def test_two_exports_in_one_folder_are_both_named(tmp_path, names):
    for name in names:
        write_export(tmp_path, name)
    with pytest.raises(PamlError) as caught:
        read(tmp_path)
    assert all(MARKS[name] in str(caught.value) for name in names)
    for name in set(names) - {"voc", "labelme"}:
        assert sorted(read(tmp_path / MARKS[name])) == sorted(ROWS)


@pytest.mark.parametrize(("name", "inner"), [("coco", "annotations"), ("voc", "xml")])
def test_two_exports_in_folders_of_their_own(tmp_path, name, inner):
    write_files(tmp_path, dict.fromkeys(exports.OBJECTS))
    write_files(tmp_path / "labels", FORMATS["voc"]())
    write_files(tmp_path / inner, FORMATS[name]())
    with pytest.raises(PamlError, match=f"(?=.*labels/a.xml)(?=.*{inner}/{MARKS[name]})"):
        read(tmp_path)
    assert sorted(read(tmp_path / "labels")) == sorted(ROWS)


BACKUP = exports.labelme_file("../a.jpg", [{"label": "dog", "points": [DOG[:2], DOG[2:]]}])


@pytest.mark.parametrize(
    ("name", "first", "second", "content"),
    [
        ("yolo", "labels/a.txt", "images/a.txt", LABEL),
        ("voc", "a.xml", "Annotations/a.xml", voc("")["a.xml"]),
        ("labelme", "a.json", "backup/a.json", BACKUP),
    ],
)
def test_two_files_for_one_photo_are_both_named(tmp_path, name, first, second, content):
    write(write_export(tmp_path, name) / second, content)
    with pytest.raises(PamlError, match=f"(?=.* {first})(?=.*{second})"):
        read(tmp_path)
