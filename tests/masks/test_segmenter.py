"""Where masks lie and how often a photo is encoded, with a SAM 2 that is scripted to find red."""

import io
import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from safetensors.torch import load_file, save_file
from transformers import Sam2Model

from paml import Grounder, PamlError, to_supervision
from paml.data.masks import Patch
from paml.segmentation.segmenter import MASK_LOGIT, Segmenter
from paml.segmentation.views import MOST_VIEWS, plan_views
from support import ROOT, squares


@pytest.fixture
def ground(tiny_folder, tiny_sam_folder):
    return Grounder.load(tiny_folder, mask_model=tiny_sam_folder, mask_size=256)


@pytest.fixture
def looks(monkeypatch):
    """For each view that is encoded, the boxes that it was prompted with."""
    views = []

    def encode(_, pixels):
        views.append([])
        return [torch.nn.functional.avg_pool2d((pixels[:, :1] > 1).float(), 4), views[-1]]

    def decode(_, image_embeddings, input_boxes, multimask_output):
        redness, prompts = image_embeddings
        prompts += input_boxes[0].tolist()
        logits = redness - 0.5 + MASK_LOGIT
        return SimpleNamespace(pred_masks=logits.expand(1, input_boxes.shape[1], 1, -1, -1))

    monkeypatch.setattr(Sam2Model, "get_image_embeddings", encode)
    monkeypatch.setattr(Sam2Model, "forward", decode)
    return views


def rings(size, boxes):
    photo = Image.new("RGB", size)
    for x0, y0, x1, y1 in boxes:
        ImageDraw.Draw(photo).ellipse((x0, y0, x1 - 1, y1 - 1), None, "red", (x1 - x0) // 4)
    return photo


def assert_on_rings(rows, photo):
    for row in rows:
        x0, y0, x1, y1 = row["box"]
        red, own = np.array(photo.crop(row["box"]))[..., 0] > 128, row["mask"][y0:y1, x0:x1]
        assert row["mask"].shape == photo.size[::-1] and row["mask"].sum() == own.sum()
        assert (red & own).sum() / (red | own).sum() > 0.9


def test_masks_are_of_the_upright_photo_from_one_encoding(ground, looks, tmp_path):
    boxes = [[30 * n, 20, 30 * n + 120, 140] for n in range(5)] + [[150, 100, 300, 200]]
    photo, exif = rings((320, 200), boxes[::5]), Image.Exif()
    exif[274] = 6
    photo.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=exif)
    assert ground.add_masks(tmp_path / "turned.png", []) == [] and not looks

    rows = ground.add_masks(tmp_path / "turned.png", [{"box": box} for box in boxes + boxes[:1]])
    assert_on_rings([rows[0], *rows[5:]], photo)
    [prompts] = looks
    assert len(prompts) == 6 and prompts[-1] == pytest.approx([120, 128, 240, 256])


def test_small_objects_of_a_large_photo_share_a_closer_look(ground, looks):
    boxes = [[100, 100, 900, 900], [1500, 100, 1580, 180], [1600, 150, 1680, 230]]
    boxes.append([1900, 1400, 2000, 1500])
    photo = rings((2000, 1500), boxes)
    assert_on_rings(ground.add_masks(photo, [{"box": box} for box in boxes]), photo)
    assert list(map(len, looks)) == [1, 2, 1]


@pytest.mark.parametrize(("size", "most"), [((640, 480), 1), ((9000, 6000), MOST_VIEWS)])
def test_each_box_has_one_view_of_a_bounded_number(size, most):
    starts = np.random.default_rng(0).integers(0, np.subtract(size, 9), (500, 2))
    views = plan_views(boxes := np.hstack([starts, starts + 9]), size, 448)
    assert len(views) == most
    assert sorted(place for view in views for place in view.members) == list(range(500))
    for (x0, y0, x1, y1), members in views:
        assert (boxes[members, :2] >= (x0, y0)).all() and (boxes[members, 2:] <= (x1, y1)).all()
        assert min(x0, y0, size[0] - x1, size[1] - y1) >= 0


def test_a_box_in_which_nothing_is_found_is_filled(ground, looks):
    [row] = ground.add_masks(Image.new("RGB", (50, 40)), [{"box": [3, 4, 13, 9]}])
    assert Patch.of(row["mask"]).window == (3, 4, 13, 9) and row["mask"].sum() == 50


def test_an_encoded_photo_outlives_its_file_and_is_encoded_once(ground, looks, tmp_path):
    (photo := rings((96, 64), [[10, 5, 70, 60]])).save(path := tmp_path / "photo.png")
    encoded, [expected] = ground.encode(path), ground(photo, ["dog"], masks=True)
    path.unlink()
    for phrases in ["dog"], ["dog", "red"]:
        assert np.array_equal(ground(encoded, phrases, masks=True)[0]["mask"], expected["mask"])
    assert len(looks) == 2


def test_any_source_and_any_backend_gets_masks(ground, tiny_sam_folder):
    (photo := squares(1)[0]).save(file := io.BytesIO(), "PNG")
    asked = [(each, ["dog", "red"]) for each in (photo, np.array(photo), file, file.getvalue())]
    first, *others = (to_supervision(f, ["dog", "red"]) for f in ground.each(asked, masks=True))
    assert first.mask.shape == (2, 64, 96) and 0 < first.area[0] < first.box_area[0] * 0.95
    assert all(np.array_equal(each.mask, first.mask) for each in others)
    as_json = json.loads(json.dumps(ground.add_masks(photo, ground(*asked[0]), as_rle=True)))
    assert np.array_equal(to_supervision(as_json, ["dog", "red"]).mask, first.mask)
    assert to_supervision(ground(*asked[0]), ["dog", "red"]).mask is None

    masks = {"mask_model": tiny_sam_folder, "mask_size": 64}
    for name, tiles in ("onnx-1", None), ("base-2", True):
        other = Grounder.load(ROOT / "tests" / "stored" / name, tiles=tiles, **masks)
        [row] = other(photo, ["dog"], 0, masks=True)
        assert row["mask"].dtype == bool and row["mask"].shape == (64, 96) and row["mask"].any()


def test_all_four_guesses_reach_the_mean(ground):
    """This rests on a private method of transformers."""
    sam = ground.segmenter.model
    box = torch.tensor([[[1.0, 2, 90, 99]]])
    outputs = sam(torch.zeros(1, 3, 256, 256), input_boxes=box, multimask_output=False)
    assert outputs.pred_masks.shape == (1, 1, 4, 64, 64)


def test_what_is_no_sam_2_is_named(tiny_folder, tiny_sam_folder, tmp_path):
    cut, partial = (shutil.copytree(tiny_sam_folder, tmp_path / name) for name in "ab")
    (cut / "model.safetensors").write_bytes(b"cut")
    weights = load_file(tiny_sam_folder / "model.safetensors")
    del weights["no_memory_embedding"]
    save_file(weights, partial / "model.safetensors")
    for model, size, cause in [
        ("sam", None, "sam: no such folder"),
        (tiny_folder, None, "its type is 'paml'"),
        (cut, None, "model.safetensors is damaged"),
        (partial, None, "such as no_memory_embedding"),
        (tiny_sam_folder, 500, "steps of 32, not 500"),
    ]:
        with pytest.raises(PamlError, match=cause):
            Segmenter.load(model, size)
