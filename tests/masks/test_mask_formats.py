"""Masks as COCO's RLE, as polygons and as Label Studio's brushes, and true masks as data."""

import json

import cv2
import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco

from paml import PamlError, ReadOptions, load_corpus
from paml.data.brushes import read_brush, write_brush
from paml.data.masks import Patch, area, pixel_window
from paml.grounding.evaluation.detection import Detections, DetectionTruth
from paml.segmentation.polygons import to_polygon

SHAPE = 40, 50


def painted(*windows, shape=SHAPE):
    """Each window turns over what lies under it."""
    mask = np.zeros(shape, bool)
    for x0, y0, x1, y1 in windows:
        mask[y0:y1, x0:x1] ^= True
    return mask


def rle_of(mask):
    rle = coco.encode(np.asfortranarray(mask))
    return rle | {"counts": rle["counts"].decode()}


RING = painted((5, 5, 30, 30), (10, 10, 20, 25))
MASKS = {
    "ring": RING,
    "whole": painted((0, 0, 50, 40)),
    "first pixel": painted((0, 0, 1, 1)),
    "last pixel": painted((49, 39, 50, 40)),
    "whole columns": painted((3, 0, 9, 40)),
    "whole rows": painted((0, 3, 50, 9)),
    "corners that touch": painted((2, 2, 9, 9), (9, 9, 20, 20), (12, 12, 14, 14), (14, 14, 16, 16)),
    "long runs": painted((100, 200, 900, 700), shape=(1000, 1200)),
}
NOISE = np.random.default_rng(0).random(SHAPE) < 0.5
ALL = MASKS | {"noise": NOISE, "empty": painted()}


@pytest.mark.parametrize("name", ALL)
def test_rle_is_that_of_pycocotools(name):
    expected = rle_of(mask := ALL[name])
    assert Patch.of(mask).to_rle() == expected and area(expected) == mask.sum()
    assert np.array_equal(Patch.of(expected).to_array(), mask)
    assert Patch.of(expected).window == Patch.of(mask).window


def filled(polygon, shape, to_whole=np.floor):
    return cv2.fillPoly(np.zeros(shape, np.uint8), [to_whole(polygon).astype(np.int32)], 1) > 0


@pytest.mark.parametrize("to_whole", [np.floor, np.round], ids=["ultralytics", "supervision"])
@pytest.mark.parametrize("name", MASKS)
def test_a_polygon_fills_its_mask_again(name, to_whole):
    polygon = to_polygon(Patch.of(mask := MASKS[name]))
    assert np.array_equal(filled(polygon, mask.shape, to_whole), mask)
    assert (np.ptp(polygon, axis=0) > 0).all()


def test_a_polygon_joins_pieces_by_a_short_line():
    mask = RING | painted((35, 5, 45, 30), (13, 14, 17, 20))
    again = filled(to_polygon(Patch.of(mask)), SHAPE)
    assert again[mask].all() and again.sum() - mask.sum() < 12


@pytest.mark.parametrize("name", ALL)
def test_a_brush_reads_back(name):
    mask = ALL[name]
    assert np.array_equal(
        read_brush(write_brush(Patch.of(mask)), mask.shape[::-1]).to_array(), mask
    )


def test_a_brush_as_the_editor_packs_it_is_read_by_its_opacity():
    """Three pixels: one that is clear, one with a colour, and one rubbed out."""
    header = f"{12:032b}001110010001101111111"
    runs = f"100{3:03b}{0:08b}" + f"001{7:04b}" + "".join(f"{n:08b}" for n in [9, 8, 7, 99] * 2)
    bits = (header + runs)[:-8] + "0" * 8
    packed = np.packbits(list(map(int, bits))).tolist()
    assert read_brush(packed, (3, 1)).to_array().tolist() == [[False, True, False]]
    for bad, size, cause in (packed[:-3], (3, 1), "cut short"), (packed, (3, 2), "3 x 2"):
        with pytest.raises(ValueError, match=cause):
            read_brush(bad, size)


def test_a_window_has_a_pixel_and_stays_in_the_photo():
    assert pixel_window([1.4, 1.6, 7.6, 7.4], (9, 9)) == (1, 2, 8, 7)
    assert pixel_window([8.9, -3, 9, 0.1], (9, 9)) == (8, 0, 9, 1)


def write_coco(folder, *changes, size=(50, 40)):
    Image.new("RGB", (50, 40)).save(folder / "a.png")
    things = [
        {"id": number, "image_id": 1, "category_id": 1, "bbox": [5, 5, 25, 25]} | each
        for number, each in enumerate(changes, 1)
    ]
    images = [{"id": 1, "file_name": "a.png", "width": size[0], "height": size[1]}]
    document = {"images": images, "annotations": things, "categories": [{"id": 1, "name": "dog"}]}
    (folder / "a.json").write_text(json.dumps(document))
    return folder / "a.json"


SQUARE = {"segmentation": [[5, 5, 30, 5, 30, 30, 5, 30]]}


def test_true_masks_are_read_in_each_of_cocos_forms(tmp_path):
    listed = {"bbox": [0, 2, 1, 3], "segmentation": {"size": [40, 50], "counts": [2, 3, 1995]}}
    ring = {"bbox": [5, 5, 25, 24], "segmentation": rle_of(RING)}
    crowd = {"bbox": [40, 30, 10, 10], "iscrowd": 1}
    truth = DetectionTruth.of(
        load_corpus(write_coco(tmp_path, SQUARE, crowd, listed, ring), masks=True)
    )
    expected = painted((5, 5, 30, 30)), painted((0, 2, 1, 5)), RING, painted((40, 30, 50, 40))
    assert np.array_equal([coco.decode(mask) for mask in truth.masks], expected)

    halved = {"bbox": [10, 10, 50, 50], "segmentation": [[10, 10, 60, 10, 60, 60, 10, 60]]}
    corpus = load_corpus(write_coco(tmp_path, halved, size=(100, 80)), masks=True)
    assert [*corpus.masks.values()] == [SQUARE["segmentation"]]


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        ([], "it has no mask"),
        ([[1, 2, 3, 4]], "it has no mask"),
        ("mask.png", "neither COCO's RLE nor"),
        ([[1, 2, 3, 4, 1e9, 6]], "far outside"),
        ({"size": [50, 40], "counts": [2000]}, "not COCO's RLE of the 50 x 40"),
        ({"size": [40, 50], "counts": "123"}, "do not add up"),
        ({"size": [40, 50], "counts": [2001, -1]}, "do not add up"),
    ],
)
def test_a_bad_mask_is_a_bad_row_only_where_masks_are_wanted(tmp_path, mask, cause):
    path = write_coco(tmp_path, SQUARE, {"segmentation": mask, "bbox": [1, 1, 9, 9]})
    with pytest.raises(PamlError, match=f"annotation 2: .*{cause}"):
        load_corpus(path, masks=True)
    assert len(load_corpus(path).rows) == 2
    assert len(load_corpus(path, None, ReadOptions(skip_bad_rows=True), masks=True).rows) == 1


def test_mask_ap_is_of_masks_and_box_ap_of_boxes(tmp_path):
    """The ring covers 76% of the square, and so is a hit at six of COCO's ten IoUs."""
    truth = DetectionTruth.of(load_corpus(write_coco(tmp_path, SQUARE), masks=True))
    found = truth.photos[0], "dog", [5, 5, 30, 30], 0.9
    result = Detections(truth, [found], threshold=0.5, masked=[(*found, rle_of(RING))]).result
    assert (result.ap, result.mask_ap, result.mask_ap50) == (100, 60, 100)
    *_, heading, _, total, shares = result.report().splitlines()
    assert heading.endswith("Mask AP  Mask AP50") and total.split()[-2:] == ["60.00", "100.00"]
    assert shares.startswith("At a score of 0.5: F1 100.00")
