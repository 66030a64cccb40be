"""--masks and --crops on `ground`, `label` and `evaluate`, with a tiny random SAM 2."""

import json
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
import supervision
from PIL import Image, ImageOps
from pycocotools import mask as coco
from pycocotools.coco import COCO

from paml import Grounder, load_corpus
from paml.core.ranks import Ranks
from paml.segmentation.segmenter import Segmenter
from support import squares

PHRASES = ["dog", "red/blue: a square"]
NAMES = ["0.png", "a/0.png", "turned.png"]


@pytest.fixture
def photos(tmp_path):
    for seed, name in enumerate(NAMES):
        (path := tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        exif = Image.Exif()
        exif[274] = 6 if name == "turned.png" else 1
        squares(seed, (200 + 20 * seed, 150))[0].save(path, exif=exif)
    return tmp_path / "photos"


@pytest.fixture
def masks(tiny_sam_folder):
    return "--masks", "--mask-model", tiny_sam_folder, "--mask-size", 64


@pytest.fixture
def expected(photos, tiny_folder, tiny_sam_folder):
    ground = Grounder.load(tiny_folder, mask_model=tiny_sam_folder, mask_size=64)
    return {name: ground(photos / name, PHRASES, masks=True) for name in NAMES}


@pytest.fixture
def label(paml, photos, tiny_folder, tmp_path):
    def run(out, *flags):
        return paml(
            "label", photos, *PHRASES, "--model", tiny_folder, "--out", tmp_path / out, *flags
        )

    return run


@pytest.fixture
def segmented(monkeypatch):
    """The number of boxes in each call."""
    counts, call = [], Segmenter.__call__
    monkeypatch.setattr(Segmenter, "__call__", lambda *a: counts.append(len(a[2])) or call(*a))
    return counts


def all_masks(expected):
    return [row["mask"] for rows in expected.values() for row in rows]


def assert_same(masks, others):
    assert all(np.array_equal(*pair) for pair in zip(masks, others, strict=True))


def test_ground_prints_draws_and_crops_them(paml, photos, expected, masks, tiny_folder, tmp_path):
    command = "ground", photos / "turned.png", *PHRASES, "--model", tiny_folder
    _, out, _ = paml(*command, *masks, "--json", "--crops", tmp_path / "crops")
    rows, upright = expected["turned.png"], ImageOps.exif_transpose(Image.open(command[1]))
    assert_same([coco.decode(row["mask"]) for row in json.loads(out)], [r["mask"] for r in rows])
    [crop] = map(np.array, map(Image.open, (tmp_path / "crops" / "dog").iterdir()))
    x0, y0, x1, y1 = map(round, rows[0]["box"])
    inside = rows[0]["mask"][y0:y1, x0:x1]
    assert np.array_equal(crop[..., 3], inside * 255) and not inside.all()
    assert np.array_equal(crop[inside, :3], np.array(upright)[rows[0]["mask"]])
    assert (crop[~inside, :3] == 255).all()

    _, out, _ = paml(*command, *masks, "--out", tmp_path / "masks.png")
    assert f"mask of {inside.sum():,} pixels" in out
    paml(*command, "--out", tmp_path / "boxes.png")
    tinted, plain = (np.array(Image.open(tmp_path / f"{name}.png")) for name in ("masks", "boxes"))
    changed = np.array(Image.fromarray((tinted != plain).any(2)).resize(upright.size))
    either = rows[0]["mask"] | rows[1]["mask"]
    assert (changed & either).sum() / (changed | either).sum() > 0.6  # labels lie on top


def test_json_lines_and_coco_hold_them_for_pycocotools(label, expected, masks, tmp_path):
    assert "6 model-labelled boxes, with masks, on 3 photos" in label("a.jsonl", *masks)[1]
    rows = map(json.loads, (tmp_path / "a.jsonl").read_text("utf-8").splitlines())
    assert_same([coco.decode(row["mask"]) for row in rows], all_masks(expected))
    label("a.json", *masks)
    things = (written := COCO(tmp_path / "a.json")).dataset["annotations"]
    assert_same(map(written.annToMask, things), all_masks(expected))
    assert [each["area"] for each in things] == [mask.sum() for mask in all_masks(expected)]


def test_supervision_reads_the_yolo_polygons(label, expected, masks, tmp_path):
    label("yolo", *masks, "--format", "yolo")
    parts = (str(tmp_path / "yolo" / name) for name in ("images", "labels", "data.yaml"))
    read = supervision.DetectionDataset.from_yolo(*parts, force_masks=True).annotations
    polygons = [mask for name in sorted(read) for mask in read[name].mask]
    for polygon, mask in zip(polygons, all_masks(expected), strict=True):
        assert (polygon & mask).sum() / (polygon | mask).sum() > 0.95


@pytest.mark.parametrize("layout", ["jsonl", "coco", "yolo", "label-studio"])
def test_data_reads_back_each_format(label, expected, masks, tmp_path, layout):
    out = {"yolo": "yolo", "jsonl": "a.jsonl"}.get(layout, "a.json")
    label(out, *masks, "--format", layout, *["--val-share", 0] * (layout == "yolo"))
    corpus = load_corpus(tmp_path / out, "train" if layout == "yolo" else None, masks=True)
    assert "model-labelled" in corpus.name and len(corpus.rows) == 6
    by_size = {(*r["mask"].shape, r["phrase"]): r for rows in expected.values() for r in rows}
    for row in corpus.rows:
        own = by_size[row["height"], row["width"], row["phrase"]]
        y, x = np.nonzero(own["mask"])
        around = [x.min(), y.min(), x.max() + 1, y.max() + 1]
        box = own["box"] if layout in ("jsonl", "coco") else around
        assert row["box"] == pytest.approx(box, abs=0.61)
        mask = corpus.masks[row["image"], row["phrase"], *row["box"]]
        if layout == "yolo":
            [mask] = coco.frPyObjects(mask, *own["mask"].shape)
        assert (coco.decode(mask) != own["mask"]).mean() <= (0.02 if layout == "yolo" else 0)
    if layout == "label-studio":
        control = ElementTree.parse(tmp_path / "a.label_config.xml").find("BrushLabels")
        region = json.loads((tmp_path / out).read_text())[0]["predictions"][0]["result"][0]
        assert (region["type"], region["from_name"]) == ("brushlabels", control.get("name"))


def test_only_written_boxes_are_segmented_and_none_twice(
    label, expected, masks, tmp_path, segmented
):
    scores = sorted(row["score"] for rows in expected.values() for row in rows)
    label("a.jsonl")
    label("a.jsonl", *masks, "--threshold", (scores[-1] + scores[-2]) / 2)
    assert segmented == [1]
    for _ in range(2):
        label("a.jsonl", *masks)
    assert segmented == [1, 2, 2, 2]
    whole = (tmp_path / "a.jsonl").read_bytes()

    part = max((tmp_path / ".a.jsonl.progress" / "masks").iterdir(), key=lambda p: p.stat().st_size)
    part.write_bytes(part.read_bytes()[:-9])  # as a kill leaves it
    label("a.jsonl", *masks)
    assert len(segmented) == 5 and (tmp_path / "a.jsonl").read_bytes() == whole
    label("a.jsonl", *masks, "--mask-size", 96)
    assert len(segmented) == 8 and (tmp_path / "a.jsonl").read_bytes() != whole


def test_processes_share_the_photos(label, masks, segmented, monkeypatch):
    label("a.jsonl")
    monkeypatch.setattr("paml.core.ranks.Ranks", lambda device: Ranks(device, 1, 2))
    monkeypatch.setattr(Ranks, "gather", lambda _, items: items)
    assert label("a.jsonl", *masks)[0] == 0 and segmented == [2]


def test_crops_replace_their_own_and_spare_all_else(label, paml, photos, tiny_folder, tmp_path):
    crops = photos / "crops"
    assert "6 crops" in label("a.jsonl", "--crops", crops)[1]
    names = sorted(path.relative_to(crops).parts for path in crops.rglob("*.png"))
    assert len(names) == 6 and {len(parts) for parts in names} == {2}
    assert Image.open(crops.joinpath(*names[0])).mode == "RGB"
    (crops / "dog" / "mine.png").touch()
    for seed in 7, 8:  # two photos of one name
        squares(seed)[0].save(tmp_path / "0.png")
        paml("ground", tmp_path / "0.png", "dog", "--model", tiny_folder, "--crops", crops)
    assert "on 3 photos" in label("a.jsonl", "--crops", crops, "--threshold", 1)[1]
    assert [path.parent.name for path in crops.rglob("*.png")] == ["dog"] * 3


def test_flags_that_cannot_work_are_refused(label, paml, photos, masks, tmp_path):
    label("boxes.json")
    evaluate = "evaluate", "--data", tmp_path / "boxes.json", "--masks"
    for (status, _, error), cause in [
        (label("a.jsonl", "--mask-size", 64), "Add --masks"),
        (label("a.jsonl", "--masks", "--mask-model", "sam"), "sam: no such folder"),
        (label("a.txt", *masks, "--track"), "holds no masks"),
        (label("a.jsonl", "--crops", photos), "already holds files"),
        (label("a.jsonl", "--crops", photos / "0.png"), "this is a file"),
        (label("yolo", "--format", "yolo", "--crops", tmp_path / "yolo" / "c"), "a folder apart"),
        (paml(*evaluate), "Pass --all"),
        (paml(*evaluate, "--all"), "it gives no masks"),
    ]:
        assert status == 1 and cause in error.splitlines()[-1]
    assert not (tmp_path / ".a.jsonl.progress").exists()


def test_a_model_scores_its_own_masks_as_right(paml, photos, masks, tiny_base_folder, tmp_path):
    model = "--model", shutil.copytree(tiny_base_folder, tmp_path / "model")
    paml("label", photos, "dog", *model, *masks, "--threshold", 0, "--out", tmp_path / "a.json")
    command = "evaluate", "--data", tmp_path / "a.json", "--all", "--json", *model
    saved = tmp_path / "saved.jsonl"
    result = json.loads(paml(*command, *masks, "--save-predictions", saved)[1])
    assert result["mask_ap"] == result["ap"] == result["per_class"]["dog"]["mask_ap50"] == 100
    assert "counts" in json.loads(saved.read_text().splitlines()[0])["mask"]
    assert json.loads(paml(*command, *masks, "--mask-size", 128)[1])["mask_ap"] < 100
    assert json.loads(paml(*command)[1])["mask_ap"] is None
    stored = json.loads((tmp_path / "model" / "results.json").read_text())["results"]
    assert len(stored) == 3 and stored[1]["description"].endswith("at 128 pixels")
