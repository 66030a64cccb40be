"""Faults that merged, converted and re-uploaded annotations have."""

import pickle

import pytest
from corpus_files import read, write
from exports import ROWS, coco_file, write_export, write_files

from paml.core.errors import PamlError
from paml.data import load_corpus

DOG = ("dog", [20, 10, 100, 60])


@pytest.mark.parametrize(("key", "noun"), [("images", "image"), ("categories", "category")])
def test_an_id_that_two_entries_share(folder, key, noun):
    document = coco_file()
    document[key][2]["id"] = "1"
    with pytest.raises(PamlError, match=f"more than one {noun} has the id 1,"):
        read(write(folder / "merged.json", document), skip_bad_rows=True)


def test_repeated_ids_in_the_other_formats_that_join_on_them(folder):
    images = [{"id": 1, "file_name": name} for name in ("a.jpg", "b.jpg")]
    captions = {"images": images, "annotations": [{"image_id": 1, "caption": "A dog"}]}
    with pytest.raises(PamlError, match="has the id 1,"):
        load_corpus(write(folder / "captions.json", captions), captions=True)
    mdetr = {"images": [image | {"caption": "A dog"} for image in images], "annotations": []}
    with pytest.raises(PamlError, match="has the id 1,"):
        read(write(folder / "mdetr.json", mdetr))
    instances = coco_file()
    instances["annotations"][2]["id"] = 1
    write(folder / "instances.json", instances)
    refs = [{"image_id": 0, "ann_id": 1, "split": "val", "sentences": [{"sent": "dog"}]}]
    with pytest.raises(PamlError, match="annotation has the id 1,"):
        read(write(folder / "refs(unc).p", pickle.dumps(refs)))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"bbox": []}, "4 numbers, but has 0"),
        ({"bbox": None}, "not a list of numbers"),
        ({"bbox": "1234"}, "not a list of numbers"),
        ({"image_id": 7}, "no image has the id 7"),
        ({"category_id": None}, "no category has the id None"),
    ],
)
def test_one_bad_annotation_is_a_bad_row(tmp_path, change, cause):
    document = coco_file()
    document["annotations"][0] |= {"image_id": "0", "category_id": 1.0, "iscrowd": None}
    document["annotations"][2] |= change
    write(write_export(tmp_path, "coco") / "_annotations.coco.json", document)
    with pytest.raises(PamlError, match=f"annotation 2: .*{cause}.*--skip-bad-rows"):
        read(tmp_path)
    assert read(tmp_path, skip_bad_rows=True) == ROWS[:2]


def test_a_rotated_box(folder):
    document = coco_file({"a.jpg": [("dog", [30, 40, 130, 60])]})
    document["annotations"][0]["attributes"] = {"rotation": 90.0}
    assert read(write(folder / "boxes.json", document))[0][2] == [70, 0, 90, 100]


@pytest.mark.parametrize(
    ("annotations", "photos", "splits"),
    [
        ("annotations/instances_{}.json", "images/{}", ["Train", "Validation"]),
        ("annotations/instances_{}.json", "images/{}", ["default"]),
        ("annotations/instances_{}.json", "{}", ["train2017", "val2017"]),
        ("{}.json", "{}", ["train", "valid"]),
        ("{}.csv", "{}", ["train", "valid"]),
    ],
)
def test_each_split_finds_its_own_photos(tmp_path, annotations, photos, splits):
    is_table = annotations.endswith("csv")
    content = "image,phrase,box\n1.png,dog,1 1 9 9" if is_table else coco_file({"1.png": [DOG]})
    for split in splits:
        files = {annotations.format(split): content, f"{photos.format(split)}/1.png": None}
        write_files(tmp_path, files)
    wanted = [str(tmp_path / photos.format(splits[-1]) / "1.png")]
    assert load_corpus(tmp_path, "val" if splits[1:] else None).photos == wanted
    assert load_corpus(tmp_path / annotations.format(splits[-1])).photos == wanted


@pytest.mark.parametrize(
    ("name", "photo"),
    [
        ("my%20dog.jpg", "my dog.jpg"),
        ("100%25.jpg", "100%25.jpg"),
        ("/data/local-files/?d=shoot/may/my%20dog.jpg", "may/my dog.jpg"),
        ("https://example.org/bucket/dog.jpg?signature=1", "dog.jpg"),
        ("images/ab12cd34-dog.jpg", "photos/dog.jpg"),
        ("/data/upload/2/ab12cd34-my_dog_1.jpg", "my dog (1).jpg"),
        ("Dog.JPG", "dog.jpg"),
    ],
)
def test_a_renamed_photo_is_found(tmp_path, name, photo):
    write_files(tmp_path, {"boxes.json": coco_file({name: [DOG]}), photo: None})
    assert load_corpus(tmp_path).photos == [str(tmp_path / photo)]


def test_a_renamed_photo_is_not_guessed_at(folder):
    names = ["ab12cd34-a.jpg", "ef56ab78-a.jpg", "20240101-b.jpg", "c.jpg"]
    write_files(folder, {"boxes.json": coco_file(dict.fromkeys(names, (DOG,))), "c.jpg": None})
    first, second, dated = load_corpus(folder).findings.missing_photos
    assert "another name means it too" in first and "a.jpg" in second and dated == names[2]


OURS = {"info": {"model_labelled": True, "photo_folder": "."}}


@pytest.mark.parametrize("info", [OURS, {}])
def test_names_that_lead_into_a_splits_folder_start_above_it(tmp_path, info):
    names = ["1.jpg", "val/1.jpg"]
    write_files(tmp_path, dict.fromkeys([*names, "2.jpg", "val/2.jpg"]))
    document = coco_file(dict.fromkeys([*names, "2.jpg"], (DOG,))) | info
    path = write(tmp_path / "val.json", document)
    assert load_corpus(path).photos == [str(tmp_path / name) for name in [*names, "2.jpg"]]
    table = write(tmp_path / "val.csv", "image,phrase,box\n1.jpg,a,1 1 9 9\nval/1.jpg,b,1 1 9 9")
    (tmp_path / "1.jpg").unlink()
    assert [len(load_corpus(each).findings.missing_photos) for each in (path, table)] == [1, 1]


def test_our_labels_name_each_photo_by_its_whole_path(tmp_path):
    write_files(tmp_path, dict.fromkeys(["1.jpg", "val/1.jpg", "val/2.jpg"]))
    path = write(tmp_path / "val.json", coco_file({"1.jpg": [DOG], "2.jpg": [DOG]}) | OURS)
    assert load_corpus(path).photos == [str(tmp_path / "1.jpg")]


def test_an_export_with_photos_does_not_borrow_its_neighbours(tmp_path):
    (write_export(tmp_path / "pets", "yolo") / "images/b.jpg").unlink()
    write_files(tmp_path, {"images/b.jpg": None})
    assert read(tmp_path / "pets") == ROWS[:2]


def test_grefcoco_in_mdetrs_shape_has_phrases_with_no_target(folder):
    image = {"id": 1, "file_name": "a.jpg", "caption": "a cat", "dataset_name": "grefcoco"}
    thing = {"image_id": 1, "bbox": [0, 0, 0, 0], "empty": True, "tokens_positive": [[2, 5]]}
    path = write(folder / "grefcoco.json", {"images": [image], "annotations": [thing]})
    assert read(path) == [("a.jpg", "a cat", None)]


def test_a_split_larger_than_the_published_one_is_not_that_split(folder, caplog):
    entries = [("a.jpg", "", [20, 10, 80, 50], "dog", [])] * 4_890
    corpus = load_corpus(write(folder / "unc+_testB.pth", pickle.dumps(entries)))
    assert (corpus.key, corpus.name) == ("custom", "RefCOCO+ (not the published split)")
    assert "4,890 phrases here, but 4,889 as published" in caplog.text
