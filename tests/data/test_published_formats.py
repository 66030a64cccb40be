"""Each published format, on small files whose right rows are known."""

import os
import pickle
import shutil
import zipfile

import numpy as np
import pytest
import torch
from corpus_files import read, triples, write, write_lines, write_photo

from paml.core.errors import PamlError
from paml.data import list_splits, load_corpus

COCO_PHOTO = "COCO_train2014_000000000009.jpg"
FLICKR_XML = """<annotation><size><width>400</width><height>200</height></size>
<object><name>1</name><name>2</name>
  <bndbox><xmin>20</xmin><ymin>40</ymin><xmax>100</xmax><ymax>120</ymax></bndbox></object>
<object><name>2</name>
  <bndbox><xmin>200</xmin><ymin>10</ymin><xmax>300</xmax><ymax>80</ymax></bndbox></object>
<object><name>3</name><nobndbox>1</nobndbox></object>
</annotation>"""
FLICKR_CAPTIONS = """[/EN#1/people A boy] on [/EN#3/scene a beach] .
[/EN#2/people/other Two kids] wait for [/EN#0/notvisual someone] .
"""
FLICKR_ROWS = [("7.jpg", "A boy", [10, 20, 50, 60]), ("7.jpg", "Two kids", [10, 5, 150, 60])]
INSTANCES = {
    "images": [{"id": 9, "file_name": COCO_PHOTO, "width": 200, "height": 100}],
    "annotations": [
        {"id": 1, "image_id": 9, "category_id": 5, "iscrowd": 0, "bbox": [10, 20, 30, 40]},
        {"id": 2, "image_id": 9, "category_id": 6, "iscrowd": "0", "bbox": [100, 5, 50, 25]},
        {"id": 3, "image_id": 9, "category_id": 5, "iscrowd": 1, "bbox": [0, 0, 200, 100]},
    ],
    "categories": [{"id": 5, "name": "dog"}, {"id": 6, "name": "hot dog"}],
}
FIRST, SECOND = [10, 20, 40, 60], [100, 5, 150, 30]


def ref(target, split, *phrases, **more):
    sentences = [{"sent": phrase, "raw": phrase.upper() + "!"} for phrase in phrases]
    names = {"file_name": "COCO_train2014_000000000009_1.jpg", "ref_id": 4}
    return {"image_id": 9, "ann_id": target, "split": split, "sentences": sentences} | names | more


@pytest.fixture
def flickr(tmp_path):
    write_photo(tmp_path / "flickr30k-images/7.jpg")
    write(tmp_path / "Annotations/7.xml", FLICKR_XML)
    write(tmp_path / "Sentences/7.txt", FLICKR_CAPTIONS)
    write(tmp_path / "val.txt", "\ufeff7\r\n\r\n")
    return tmp_path


@pytest.fixture
def coco(tmp_path):
    write_photo(tmp_path / "images/mscoco/images/train2014" / COCO_PHOTO)
    return tmp_path


def test_flickr_merges_and_scales_boxes_and_drops_entities_without_one(flickr):
    assert read(flickr, "validation") == FLICKR_ROWS


@pytest.mark.parametrize("prefix", ["", "annotations/"])
def test_flickr_zipped(flickr, prefix):
    with zipfile.ZipFile(flickr / "annotations.zip", "w") as archive:
        for name in ("Annotations/7.xml", "Sentences/7.txt"):
            archive.write(flickr / name, prefix + name)
            shutil.rmtree((flickr / name).parent)
    assert read(flickr) == read(flickr / "annotations.zip") == FLICKR_ROWS


def test_flickr_without_split_lists(flickr):
    (flickr / "val.txt").unlink()
    assert (list_splits(flickr), read(flickr)) == ([], FLICKR_ROWS)


def test_flickr_names_absent_and_damaged_files(flickr):
    write(flickr / "Sentences/7.txt", "")
    with pytest.raises(PamlError, match=r"Sentences/7.txt: it has no captions"):
        read(flickr)
    write(flickr / "Sentences/7.txt", FLICKR_CAPTIONS)
    write(flickr / "val.txt", "7\n8\n")
    with pytest.raises(PamlError, match=r"val.txt, photo 8: there is no Sentences/8.txt"):
        read(flickr)
    write(flickr / "Annotations/7.xml", FLICKR_XML[:80])
    with pytest.raises(PamlError, match=r"Annotations/7.xml: malformed"):
        read(flickr)


def test_refer(coco):
    refs = [ref(1, "val", "left dog", "the pet"), ref(2, "testA", "lunch")]
    write(coco / "refcoco+/refs(unc).p", pickle.dumps(refs, protocol=0))
    write(coco / "refcoco+/instances.json", INSTANCES)
    corpus = load_corpus(coco / "refcoco+", "val")
    assert list_splits(coco / "refcoco+") == ["val", "testA"]
    assert triples(corpus) == [(COCO_PHOTO, "left dog", FIRST), (COCO_PHOTO, "the pet", FIRST)]
    assert corpus.describe() == "RefCOCO+ val, a subset: 2 of 10,758 phrases on 1 photo"
    assert read(coco / "refcoco+/refs(unc).p", "testa") == [(COCO_PHOTO, "lunch", SECOND)]


def test_refer_reads_python_2_strings_as_utf_8(coco):
    refs = (
        b"(lp0\n(dp1\nS'image_id'\nI9\nsS'ann_id'\nI1\nsS'split'\nS'val'\nsS'sentences'\n"
        b"(lp2\n(dp3\nS'sent'\nS'caf\\xc3\\xa9'\nsasa."
    )
    write(coco / "refcoco/refs(unc).p", refs)
    write(coco / "refcoco/instances.json", INSTANCES)
    assert read(coco / "refcoco") == [(COCO_PHOTO, "café", FIRST)]


@pytest.mark.parametrize(
    ("data", "schemes", "key"),
    [
        ("refcoco", ["google", "unc"], "refcoco"),
        ("refcoco", ["google"], "custom"),
        ("refcocog", ["google", "umd"], "refcocog-umd"),
        ("refcocog", ["google"], "refcocog"),
        ("refclef", ["unc", "berkeley"], "referit"),
        ("refclef", ["unc"], "custom"),
    ],
)
def test_only_the_papers_split_schemes_carry_a_corpus_key(coco, data, schemes, key):
    write(coco / data / "instances.json", INSTANCES)
    write_photo(coco / data / COCO_PHOTO)
    for scheme in schemes:
        write(coco / data / f"refs({scheme}).p", pickle.dumps([ref(1, "val", scheme)]))
    corpus = load_corpus(coco / data)
    assert (corpus.key, corpus.rows[0]["phrase"]) == (key, schemes[-1])


def test_refer_needs_its_instances(coco):
    write(coco / "refs(unc).p", pickle.dumps([ref(1, "val", "dog")]))
    with pytest.raises(PamlError, match=r"instances\.json"):
        read(coco)


def test_grefcoco_has_several_targets_or_none(coco):
    refs = [
        ref([1, 2], "val", "both dogs", no_target=False),
        ref([-1], "val", "a cat", no_target=True),
        ref([2], "val", "lunch", no_target=False),
    ]
    write(coco / "grefcoco/grefs(unc).json", refs)
    write(coco / "grefcoco/instances.json", INSTANCES)
    corpus = load_corpus(coco / "grefcoco")
    assert [box for _, _, box in triples(corpus)] == [[10, 5, 150, 60], None, SECOND]
    assert (corpus.name, corpus.no_targets) == ("gRefCOCO", 1)
    assert [len(own or ()) // 4 for own in corpus.column("members")] == [2, 0, 0]


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize(
    ("name", "entry", "key"),
    [
        ("unc+_val.pth", (COCO_PHOTO, "1.pth", [10, 20, 30, 40], "dog", []), "refcoco+"),
        ("gref_val.pth", (COCO_PHOTO, "1.pth", [10, 20, 30, 40], "dog", []), "refcocog"),
        ("renamed.pth", (COCO_PHOTO, "1.pth", [10, 20, 30, np.float64(40)], "dog", []), "custom"),
        ("renamed.pth", ("7.jpg", "7_1.pth", FIRST, "dog", []), "referit"),
        ("renamed.pth", ("7.jpg", np.array(FIRST, ">f4"), "dog"), "flickr30k"),
    ],
)
def test_transvg_box_format_follows_the_corpus(tmp_path, name, entry, key, zipped):
    write_photo(tmp_path / entry[0])
    torch.save([entry], tmp_path / name, _use_new_zipfile_serialization=zipped)
    corpus = load_corpus(tmp_path / name)
    assert (triples(corpus), corpus.key) == ([(entry[0], "dog", FIRST)], key)


def test_transvg_folder(coco):
    (coco / "unc").mkdir()
    write(coco / "unc/corpus.pth", b"a vocabulary, never opened")
    for split in ("train", "trainval", "val", "testA", "testB"):
        torch.save([(COCO_PHOTO, "", [10, 20, 30, 40], split, [])], coco / f"unc/unc_{split}.pth")
    assert list_splits(coco / "unc") == ["train", "val", "trainval", "testA", "testB"]
    assert read(coco / "unc", "testB") == [(COCO_PHOTO, "testB", FIRST)]


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("name", ["refs(unc).p", "unc_val.pth", "misnamed.csv"])
def test_a_pickle_that_calls_anything_is_refused_unexecuted(tmp_path, name):
    entries = [MakesAFolder(tmp_path / "ran")]
    if name.endswith(".pth"):
        torch.save(entries, tmp_path / name)
    else:
        write(tmp_path / name, pickle.dumps(entries))
    with pytest.raises(PamlError, match=r"refused.*mkdir"):
        read(tmp_path / name)
    assert not (tmp_path / "ran").exists()


def test_an_array_of_objects_is_refused(tmp_path):
    entries = [("7.jpg", np.array(FIRST, dtype=object), "dog")]
    with pytest.raises(PamlError, match=r"refused.*array of object"):
        read(write(tmp_path / "flickr_val.pth", pickle.dumps(entries)))


def test_a_truncated_pickle_is_named(tmp_path):
    whole = pickle.dumps([("7.jpg", FIRST, "dog")])
    with pytest.raises(PamlError, match=r"flickr_val.pth: a truncated or damaged pickle"):
        read(write(tmp_path / "flickr_val.pth", whole[:-9]))


def mdetr(dataset_name):
    image = {"id": 1, "file_name": "a.jpg", "width": "400", "height": "200"}
    image |= {"caption": "Two dogs by a big red ball", "dataset_name": dataset_name}
    return {
        "images": [image],
        "annotations": [
            {"image_id": 1, "bbox": [0, 0, 20, 20], "tokens_positive": [[22, 26], [14.0, 17.0]]},
            {"image_id": 1, "bbox": [20, 40, 60, 80], "tokens_positive": [[0, 8]]},
            {"image_id": 1, "bbox": [200, 10, 100, 50], "tokens_positive": [[0, 8]]},
        ],
    }


def test_mdetr_phrases_are_spans(folder):
    assert read(write(folder / "mixed.json", mdetr("gqa"))) == [
        ("a.jpg", "Two dogs", [10, 5, 150, 60]),
        ("a.jpg", "big ball", [0, 0, 10, 10]),
    ]


def test_mdetr_referring_expressions_are_whole_captions(folder):
    document = mdetr("refcoco+")
    document["annotations"] = document["annotations"][1:2]
    corpus = load_corpus(write(folder / "finetune_refcoco+_testA.json", document))
    assert triples(corpus) == [("a.jpg", "Two dogs by a big red ball", FIRST)]
    assert (corpus.key, corpus.split) == ("refcoco+", "testA")


def test_odvg(folder):
    regions = [{"phrase": "a dog", "bbox": FIRST}, {"phrase": "dogs", "bbox": [FIRST, SECOND]}]
    photo = {"filename": "a.jpg", "width": 200, "height": 100}
    lines = [
        photo | {"grounding": {"caption": "a dog among dogs", "regions": regions}},
        photo | {"detection": {"instances": [{"category": "cat", "label": 3, "bbox": SECOND}]}},
    ]
    assert read(write_lines(folder / "odvg.jsonl", lines)) == [
        ("a.jpg", "a dog", FIRST),
        ("a.jpg", "dogs", [10, 5, 150, 60]),
        ("a.jpg", "cat", SECOND),
    ]


def test_merging_does_not_hide_a_bad_box(folder):
    regions = [{"phrase": "dogs", "bbox": [FIRST, [90, 30, 80, 50]]}]
    lines = [{"filename": "a.jpg", "grounding": {"regions": regions}}]
    with pytest.raises(PamlError, match=r"line 1, region 1: box \[90, 30, 80, 50\] has x1 < x0"):
        read(write_lines(folder / "odvg.jsonl", lines))


def test_coco_categories_are_phrases_and_crowds_are_left_out(tmp_path):
    write_photo(tmp_path / "train2014" / COCO_PHOTO)
    write(tmp_path / "annotations/instances_train2014.json", INSTANCES)
    assert read(tmp_path, "train") == [(COCO_PHOTO, "dog", FIRST), (COCO_PHOTO, "hot dog", SECOND)]


def test_coco_objects_of_one_name_are_one_phrases_targets(coco):
    document = INSTANCES | {"categories": [{"id": 5, "name": "dog"}, {"id": 6, "name": "dog"}]}
    corpus = load_corpus(write(coco / "things.json", document))
    assert (len(corpus.rows), corpus.several_targets, corpus.classes) == (2, 1, ("dog",))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"annotations": [{"id": 1, "image_id": 9, "category_id": 5}]}, "1: it has no 'bbox'"),
        ({"categories": [{"id": 5, "name": None}, {"id": 6, "name": "a"}]}, "phrase is empty"),
        ({"annotations": []}, "no phrases with boxes"),
    ],
)
def test_a_malformed_entry_is_named(coco, change, message):
    with pytest.raises(PamlError, match=message):
        read(write(coco / "things.json", INSTANCES | change))
