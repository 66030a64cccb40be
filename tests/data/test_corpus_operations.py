"""Mixing corpora, holding out photos, and noticing photos that two corpora share."""

import pytest
from corpus_files import triples, write, write_boxes, write_lines, write_photo
from exports import FORMATS, write_export

from paml.core.errors import PamlError
from paml.data import load_corpus, split_by_photo, warn_of_shared_photos
from support import run_python

BOX = [10, 20, 40, 60]


def corpus_of(folder, shades, absent=()):
    """Two phrases on each photo. Photos of the same shade are copies."""
    for name, shade in shades.items():
        write_photo(folder / name, colour=(shade, shade, shade))
    records = [{"image": name, "phrase": ["dog", "pet"], "box": BOX} for name in (*shades, *absent)]
    return load_corpus(write_lines(folder / "boxes.jsonl", records))


def test_several_sources_are_mixed_in_order(folder):
    first = write_boxes(folder, [BOX])
    content = "image,phrase,box,split\nb.jpg,cat,1 2 30 40,train\ngone.jpg,cat,1 2 30 40,train\n"
    second = write(folder / "more.csv", content + "b.jpg,owl,1 2 30 40,val\n")
    corpus = load_corpus([first, second], "train")
    assert triples(corpus) == [("a.jpg", "thing 0", BOX), ("b.jpg", "cat", [1, 2, 30, 40])]
    assert corpus.describe() == "boxes.csv and more.csv, a subset: 2 of 3 phrases on 2 photos"
    with pytest.raises(PamlError, match=r"boxes\.csv has no splits"):
        load_corpus([first, second], "val")


@pytest.mark.parametrize(("fraction", "photos"), [(0.001, 1), (0.3, 3), (0.999, 9)])
def test_split_by_photo(tmp_path, fraction, photos):
    corpus = corpus_of(tmp_path, {f"{n}.jpg": 20 * n for n in range(10)})
    train, val = split_by_photo(corpus, fraction, seed=1)
    assert len(val.photos) == photos
    assert set(train.photos).isdisjoint(val.photos)
    assert sorted(triples(train) + triples(val)) == sorted(triples(corpus))
    assert triples(split_by_photo(corpus, fraction, seed=1)[1]) == triples(val)
    assert not train.is_subset and not val.is_subset


def test_a_part_of_a_subset_is_a_subset(tmp_path):
    corpus = corpus_of(tmp_path, {"1.jpg": 0, "2.jpg": 99}, absent=["3.jpg"])
    _, val = split_by_photo(corpus, 0.5, seed=0)
    assert val.describe() == "boxes.jsonl (held-out part), a subset: 2 phrases on 1 photo"


def test_copies_of_one_photo_cannot_be_split(tmp_path):
    with pytest.raises(PamlError, match="one photo cannot be split"):
        split_by_photo(corpus_of(tmp_path, {"1.jpg": 0, "1 copy.jpg": 0}), 0.5, seed=0)


def test_shared_photos_are_told_by_content_not_name(tmp_path, caplog):
    train = corpus_of(tmp_path / "one", {"1.jpg": 0, "2.jpg": 50})
    assert warn_of_shared_photos(train, corpus_of(tmp_path / "two", {"1.jpg": 100})) == 0
    assert "WARNING" not in caplog.text
    other = corpus_of(tmp_path / "three", {"1.jpg": 100, "renamed.jpg": 50})
    assert warn_of_shared_photos(train, other) == 1
    assert "1 of the 2 photos of boxes.jsonl are also in the training data" in caplog.text


def test_a_coco_photo_is_told_by_its_number(tmp_path):
    train = corpus_of(tmp_path / "one", {"COCO_train2014_000000000009.jpg": 0})
    other = corpus_of(tmp_path / "two", {"train2017/000000000009.jpg": 3})
    assert warn_of_shared_photos(train, other) == 1


def test_the_plain_formats_need_neither_torch_nor_an_extra(folder):
    exports = [str(write_export(folder / name, name)) for name in FORMATS]
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["torch", "datasets", "pyarrow", "pandas", "pycocotools"]))
from paml.cli import main
assert main(["data", "check", *{exports}]) == 0
assert main(["data", "preview", {str(write_boxes(folder, [BOX]))!r}]) == 0
assert main(["data", "check", "mistyped/folder"]) == 1
"""
    errors = run_python("-c", script, cwd=folder).stderr
    assert "mistyped/folder: no such file or folder" in errors and ".[train]" in errors
