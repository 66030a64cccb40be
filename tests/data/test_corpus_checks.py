"""What is wrong with boxes and photos is found before training starts."""

import random

import numpy as np
import pytest
from corpus_files import read, write, write_boxes, write_lines, write_photo
from PIL import ExifTags, Image

from paml.core.errors import PamlError
from paml.data import ReadOptions, load_corpus

GOOD = [10, 20, 40, 60]


def random_boxes(layout, count=40):
    """Boxes inside a 200 x 100 photo."""
    chance = random.Random(0)
    for _ in range(count):
        x0, x1 = sorted(chance.sample(range(0, 200, 4), 2))
        y0, y1 = sorted(chance.sample(range(0, 100, 4), 2))
        box = {
            "xyxy": [x0, y0, x1, y1],
            "xywh": [x0, y0, x1 - x0, y1 - y0],
            "cxcywh": [(x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0],
        }[layout.removesuffix("-fraction")]
        yield np.divide(box, [200, 100, 200, 100]).tolist() if "fraction" in layout else box


@pytest.mark.parametrize(
    ("box", "cause"),
    [
        ([10, 20, 10, 60], "has no area"),
        ([50, 20, 40, 60], "has x1 < x0"),
        ([10, 60, 40, 20], "has y1 < y0"),
        ([10, "nan", 40, 60], "is not four finite numbers"),
        ([10, 20, "inf", 60], "is not four finite numbers"),
        ([200, 20, 240, 60], "lies outside the 200 x 100 photo"),
        ([10, -40, 40, 0], "lies outside the 200 x 100 photo"),
        ([0.1, 0.2, 0.4, 0.6], "covers about a pixel"),
    ],
)
def test_a_bad_box_is_named_and_skipped_only_on_request(folder, box, cause):
    path = write_boxes(folder, [GOOD, box, GOOD])
    with pytest.raises(PamlError, match=rf"^boxes.csv, row 3: box \[.*\] {cause}.*--skip-bad-rows"):
        load_corpus(path)
    corpus = load_corpus(path, options=ReadOptions(skip_bad_rows=True))
    assert corpus.describe() == "boxes.csv, a subset: 2 of 3 phrases on 1 photo"


def test_skipping_every_row_is_an_error(folder):
    with pytest.raises(PamlError, match=r"has no area. Mend the row.$"):
        read(write_boxes(folder, [[10, 20, 10, 60]]), skip_bad_rows=True)


def test_boxes_are_clamped_and_only_large_overhangs_are_reported(folder, caplog):
    assert read(write_boxes(folder, [[-1, -2, 201.5, 102]]))[0][2] == [0, 0, 200, 100]
    assert "WARNING" not in caplog.text
    assert read(write_boxes(folder, [GOOD, [150, 20, 260, 60]]))[1][2] == [150, 20, 200, 60]
    assert "1 row clamped by more than 2 pixels (first: boxes.csv, row 3)" in caplog.text


def test_one_swapped_box_names_the_flag(folder):
    message = "has x1 < x0. If these are x, y, width, height, pass --box-format xywh."
    with pytest.raises(PamlError, match=message):
        read(write_boxes(folder, [[110, 10, 60, 45]]))


@pytest.mark.parametrize(
    ("written", "read_as"),
    [
        ("xywh", None),
        ("cxcywh", None),
        ("xyxy", "xywh"),
        ("cxcywh", "xywh"),
        ("xywh", "cxcywh"),
        ("xyxy-fraction", None),
        ("cxcywh-fraction", None),
        ("xywh-fraction", "xywh"),
        ("xyxy", "xyxy-fraction"),
    ],
)
def test_a_wrong_box_format_is_noticed_across_the_file(folder, written, read_as):
    path = write_boxes(folder, random_boxes(written))
    with pytest.raises(PamlError, match=f"of 40 boxes.*pass --box-format {written}\\."):
        read(path, box_format=read_as)
    assert [box for _, _, box in read(path, box_format=written)] == list(random_boxes("xyxy"))


def test_skipping_rows_does_not_hide_a_wrong_box_format(folder):
    path = write_boxes(folder, [[10, 10, 150, 80]] * 50 + [[120, 10, 60, 80]] * 3)
    with pytest.raises(PamlError, match="--box-format xywh"):
        read(path, skip_bad_rows=True)
    assert len(read(path, skip_bad_rows=True, box_format="xyxy")) == 50


def test_boxes_drawn_on_larger_photos_are_noticed(folder):
    boxes = [[3 * value for value in box] for box in random_boxes("xyxy")]
    with pytest.raises(PamlError, match="If the photos were resized"):
        read(write_boxes(folder, boxes), skip_bad_rows=True)


@pytest.mark.parametrize("name", ["bbox", "BBox", "bboxes", "bounding_box"])
def test_a_bbox_that_fits_both_ways_needs_the_flag(folder, name):
    path = write_lines(folder / "boxes.jsonl", [{"image": "a.jpg", "phrase": "dog", name: GOOD}])
    with pytest.raises(PamlError, match=r"line 1: .*--box-format xyxy\..*--box-format xywh\."):
        read(path, skip_bad_rows=True)
    assert read(path, box_format="xyxy")[0][2] == GOOD
    assert read(path, box_format="xywh")[0][2] == [10, 20, 50, 80]


def test_a_bbox_needs_no_flag_where_its_sides_are_named_or_only_xyxy_fits(folder):
    def boxes(*values, **options):
        records = [{"image": "a.jpg", "phrase": "dog", "bbox": value} for value in values]
        return [row[2] for row in read(write_lines(folder / "boxes.jsonl", records), **options)]

    assert boxes(dict(zip(("x0", "y0", "x1", "y1"), GOOD, strict=True))) == [GOOD]
    assert boxes(GOOD, [150, 50, 190, 90]) == [GOOD, [150, 50, 190, 90]]
    with pytest.raises(PamlError, match="--box-format xywh"):  # the one row that shows it
        boxes(GOOD, [150, 50, 30, 30], skip_bad_rows=True)


def test_an_unknown_box_format_lists_the_known_ones():
    with pytest.raises(PamlError, match="xyxy, xywh, cxcywh"):
        ReadOptions(box_format="yolo")


def test_boxes_are_in_the_upright_photos_pixels(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    write_photo(tmp_path / "a.jpg", (200, 100), exif=exif)
    row = load_corpus(write_boxes(tmp_path, [[10, 120, 90, 190]])).rows[0]
    assert (row["width"], row["height"], row["box"]) == (100, 200, [10, 120, 90, 190])


def test_missing_and_unreadable_photos_are_counted(folder, caplog):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 255, (100, 200), np.uint8))
    for name in ("cut.jpg", "cut.png", "cut.webp"):
        noise.save(folder / name)
        write(folder / name, (folder / name).read_bytes()[:5000])
    write(folder / "empty.jpg", "")
    write(folder / "text.jpg", "<html>Not found</html>")
    write(folder / "trailer.jpg", (folder / "a.jpg").read_bytes() + b"a phone's motion clip")
    unreadable = ["cut.jpg", "cut.png", "cut.webp", "empty.jpg", "text.jpg"]
    names = ["a.jpg", "trailer.jpg", "gone.jpg", "gone.jpg", *unreadable]
    records = [{"image": name, "phrase": "dog", "box": GOOD} for name in names]

    corpus = load_corpus(write_lines(folder / "boxes.jsonl", records))
    assert corpus.describe() == "boxes.jsonl, a subset: 2 of 9 phrases on 2 photos"
    assert corpus.findings.missing_photos == ("gone.jpg",)
    assert [line.split(":")[0] for line in corpus.findings.unreadable_photos] == unreadable
    assert "1 missing photo left out" in caplog.text
    assert "5 unreadable photos left out" in caplog.text


def test_no_photos_at_all_names_the_flag(tmp_path):
    path = write_boxes(tmp_path, [GOOD])
    with pytest.raises(PamlError, match=r"such as a.jpg, but none was found.*--images"):
        read(path)
    with pytest.raises(PamlError, match="typo: no such folder"):
        read(path, images=tmp_path / "typo")
