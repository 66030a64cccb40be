"""Caption files, precomputed regions, and the processor's text."""

import json
import pickle

import numpy as np
import pytest
import torch

from paml import PamlError, ReadOptions, load_corpus
from paml.captioning.noun_phrases import noun_phrases
from paml.captioning.regions.files import RegionFiles
from support import squares, tiny_captioner

PAIRS = [("a.png", "A dog, running."), ("a.png", "One brown dog"), ("b.png", "Café “Zoë”")]
ROWS = [{"image": "a.png", "captions": [PAIRS[0][1], PAIRS[1][1]]}]
ROWS += [{"image": "b.png", "captions": [PAIRS[2][1]]}]
COCO = {
    "images": [{"id": 7, "file_name": "a.png"}, {"id": 9, "file_name": "b.png"}],
    "annotations": [
        {"id": n, "image_id": 7 if name == "a.png" else 9, "caption": text}
        for n, (name, text) in enumerate(PAIRS)
    ],
}
FILES = {
    "own.jsonl": "\n".join(map(json.dumps, ROWS)),
    "own.json": json.dumps(ROWS, indent=2),
    "coco.json": json.dumps(COCO),
    "results.token": "".join(f"{name}#{n}\t{text}\n" for n, (name, text) in enumerate(PAIRS)),
    "results.csv": "image_name| comment_number| comment\n"
    + "".join(f"{name}| {n}| {text}\n" for n, (name, text) in enumerate(PAIRS)),
    "captions.txt": "image,caption\n" + "".join(f'{name},"{text}"\n' for name, text in PAIRS),
}
FILES["numbered.csv"] = (
    f'image,caption_1,Caption 2,comment\na.png,"{PAIRS[0][1]}",{PAIRS[1][1]},blurred\n'
    f"b.png,,{PAIRS[2][1]},\n"
)
FILES["sentences.jsonl"] = "\n".join(
    json.dumps({"image": row["image"], "sentences": [{"raw": text} for text in row["captions"]]})
    for row in ROWS
)


@pytest.fixture
def folder(tmp_path):
    for seed, name in enumerate("ab"):
        squares(seed)[0].save(tmp_path / f"{name}.png")
    return tmp_path


def read(path, split=None, **options):
    corpus = load_corpus(path, split, ReadOptions(**options), captions=True)
    assert corpus.column("phrase") == corpus.column("caption")
    return [(row["image"].rsplit("/", 1)[1], row["caption"]) for row in corpus.rows]


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_captions(folder, name):
    (folder / name).write_text(FILES[name], "utf-8")
    assert read(folder / name) == PAIRS


@pytest.mark.parametrize("name", FILES)
def test_data_check_sees_that_a_file_has_captions(paml, folder, name):
    (folder / name).write_text(FILES[name], "utf-8")
    status, out, _ = paml("data", "check", folder / name)
    assert (status, out) == (0, f"{name}: 3 captions on 2 photos\n  no problems\n")


def test_data_check_lists_bad_captions_and_missing_photos(paml, folder):
    notes = [{"id": 5, "image_id": 9, "caption": ""}, {"id": 6, "image_id": 1, "caption": "A"}]
    document = COCO | {"annotations": COCO["annotations"] + notes, "categories": []}
    (path := folder / "coco.json").write_text(json.dumps(document))
    (folder / "a.png").unlink()
    status, out, err = paml("data", "check", path, "--json")
    [found] = json.loads(out)["corpora"]
    assert (status, found["unit"], found["count"], found["no_target"]) == (1, "caption", 1, 0)
    assert (len(found["bad_rows"]), found["missing_photos"]) == (2, ["a.png"])
    assert "coco.json, annotation 5: the caption has no words" in err


def test_data_check_does_not_take_faulty_boxes_for_captions(paml, folder):
    path = folder / "rows.csv"
    for column, cell, cause in ("rect", "1 2 30 40", "no box column"), ("box", "", "box is empty"):
        path.write_text(f"image,caption,{column}\na.png,a dog,{cell}")
        status, _, err = paml("data", "check", path)
        assert status == 1 and cause in err
        assert "1 caption on" in paml("data", "check", path, "--captions")[1]
    path.write_text("image,caption\na.png,a dog")
    assert "no box column" in paml("data", "check", path, "--no-captions")[2]


def test_a_chosen_column_of_captions_is_the_only_one(folder):
    (path := folder / "numbered.csv").write_text(FILES["numbered.csv"], "utf-8")
    assert read(path, columns="caption=Caption 2") == PAIRS[1:]


@pytest.mark.parametrize("name", ["results.token", "captions.txt"])
def test_captions_in_a_legacy_encoding(folder, name):
    (folder / name).write_text(FILES[name].replace("Café “Zoë”", "Пёс"), "cp1251")
    assert read(folder / name, encoding="cp1251") == [*PAIRS[:2], ("b.png", "Пёс")]


def test_a_folder_gives_its_table_or_else_its_token_file(folder):
    (folder / "results.token").write_text(FILES["results.token"], "utf-8")
    assert read(folder) == PAIRS
    (folder / "own.jsonl").write_text(json.dumps(ROWS[1]))
    assert read(folder) == PAIRS[2:]


def test_karpathys_restval_is_for_training(folder):
    (folder / "val2014").mkdir()
    (folder / "b.png").rename(folder / "val2014" / "b.png")
    images = [
        {"filename": "a.png", "split": "test", "sentences": [{"raw": "A dog"}]},
        {
            "filepath": "val2014",
            "filename": "b.png",
            "split": "restval",
            "sentences": [{"raw": "B"}],
        },
    ]
    (path := folder / "dataset_coco.json").write_text(
        json.dumps({"images": images, "dataset": "coco"})
    )
    assert (read(path, "train"), read(path, "test")) == ([("b.png", "B")], [("a.png", "A dog")])
    assert "COCO" in load_corpus(path, "test", captions=True).terms


def test_cocos_folder_gives_its_captions_and_not_its_instances(folder):
    (folder / "annotations").mkdir()
    for name in ("captions_train2017", "captions_val2017", "instances_val2017"):
        (folder / "annotations" / f"{name}.json").write_text(json.dumps(COCO))
    assert read(folder, "val", images=folder) == PAIRS


def test_flickrs_captions_lose_their_markup(shared_data):
    corpus = load_corpus(shared_data / "flickr30k_entities", "test", captions=True)
    assert (
        corpus.describe()
        == "Flickr30K captions test, a subset: 1,245 of 5,000 captions on 249 photos"
    )
    assert not any("[" in caption or "EN#" in caption for caption in corpus.column("caption"))


@pytest.mark.parametrize(
    ("captions", "cause"),
    [
        ([], "not text"),
        (["..."], "no words"),
        (None, "no words"),
        ([3], "not text"),
        ('["a"]', "a list"),
    ],
)
def test_a_bad_caption_is_named_with_its_line(folder, captions, cause):
    rows = [*ROWS, {"image": "b.png", "captions": captions}]
    (path := folder / "own.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with pytest.raises(PamlError, match=rf"own\.jsonl, line 3: .*{cause}"):
        read(path)
    assert read(path, skip_bad_rows=True) == PAIRS


GOOD = {
    "features": np.ones((2, 16)),
    "boxes": [[0, 0, 48, 64], [48, 16, 96, 48]],
    "tags": ["red", "dog"],
}


def test_regions_become_the_models_inputs(folder):
    masks = np.zeros((2, 1, 64, 96), bool)
    masks[0, 0, :32, :24] = True
    np.savez(folder / "a", **GOOD, masks=masks)
    regions = RegionFiles(folder, [folder / "a.png"]).read(folder / "a.png")
    _, processor = tiny_captioner(has_detector=False)
    inputs = processor(folder / "a.png", regions=regions)
    assert inputs["region_boxes"].tolist() == [[[0.25, 0.5, 0.5, 1], [0.75, 0.5, 0.5, 0.5]]]
    assert processor.decode(inputs["tag_ids"][0], False) == "red dog [SEP]"
    expected = torch.zeros(32, 32)
    expected[:16, :8] = 1
    assert torch.equal(inputs["region_shapes"][0, 0], expected)
    again = processor(folder / "a.png", regions=RegionFiles(folder, []).read_again("a.png"))
    assert all(torch.equal(again[name], inputs[name]) for name in inputs)


class Loud:
    def __reduce__(self):
        return print, ("unpickled",)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"boxes": [[0, 0, 48, 64]]}, "features must be"),
        ({"boxes": [[0, 0, 48, 64], [48, 16, 40, 32]]}, "region 2: .* is no x0"),
        ({"boxes": [[0, 0, 480, 640], [48, 16, 96, 48]]}, "region 1: .* 96 x 64 pixels"),
        ({"boxes": [[0, 0, 0.5, 1], [0.5, 0, 1, 1]]}, "fractions"),
        ({"features": np.full((2, 16), np.nan)}, "not finite"),
        ({"tags": [3, 18]}, "not class numbers"),
        ({"masks": np.ones((2, 28, 28))}, "not only its box"),
        ({"boxes": [[0, 0, 48, 64], [0, 0, 0, 0]]}, "region 2"),
        ({"masks": np.ones((2, 28, 42))}, "region 2: .* not only its box"),
        ({"tags": np.array([Loud(), Loud()])}, "Python objects"),
    ],
)
def test_regions_that_do_not_fit_their_photo_are_refused(folder, capsys, change, cause):
    np.savez(folder / "a", **GOOD | change)
    with pytest.raises(PamlError, match=rf"a\.npz: .*{cause}"):
        RegionFiles(folder, []).read(folder / "a.png")
    assert not capsys.readouterr().out


def test_missing_pickled_and_shared_files_of_regions_are_refused(folder):
    with pytest.raises(PamlError, match=r"a\.npz: no such file"):
        RegionFiles(folder, []).read(folder / "a.png")
    (folder / "a.npz").write_bytes(pickle.dumps(Loud()))
    with pytest.raises(PamlError, match=r"not a whole \.npz"):
        RegionFiles(folder, []).read(folder / "a.png")
    with pytest.raises(PamlError, match="would share"):
        RegionFiles(folder, ["x/a.png", "y/a.jpg"])


def test_a_photo_with_no_regions_and_arrays_under_other_names(folder, caplog):
    np.savez(folder / "a", features=[], boxes=[], labels=[])
    regions = RegionFiles(folder, []).read(folder / "a.png", 16)
    model, processor = tiny_captioner(has_detector=False)
    assert processor.decode(model.generate(**processor(folder / "a.png", regions=regions))[0])
    assert "its labels is not read" in caplog.text


def test_a_long_caption_is_cut_and_has_no_end():
    _, processor = tiny_captioner()
    with pytest.warns(UserWarning, match="1 of 3 captions are cut to 12 tokens"):
        short, long, typed = processor.tokenize(["A Dog.", "dog " * 30, "[SEP] dog"])
    assert processor.decode(short, False) == "[CLS] a dog [SEP]"
    assert len(long) == 12 and 3 not in long and typed.count(3) == 1


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        (
            "a man in a red t-shirt is riding a bike down the street",
            "a man|a red t-shirt|a bike|the street",
        ),
        ("two black and white dogs play in the snow", "two black and white dogs|the snow"),
        ("a group of people stand in front of a building", "a group of people|a building"),
        (
            "A smiling girl sits on the swings, holding her doll.",
            "a smiling girl|the swings|her doll",
        ),
        ("a dog and a dog", "a dog"),
        ("a girl in a pink bathing suit chases a ball", "a girl|a pink bathing suit|a ball"),
        ("a man in black riding a horse", "a man|black|a horse"),
        ("running", ""),
    ],
)
def test_noun_phrases(caption, expected):
    assert "|".join(noun_phrases(caption)) == expected
