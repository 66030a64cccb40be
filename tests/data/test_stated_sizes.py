"""Annotations that state another size than their upright photo has."""

import numpy as np
import pytest
from corpus_files import read, write, write_lines, write_photo
from exports import STUDIO_SIZE, coco_file, studio_value, voc_file, voc_object
from PIL import ExifTags, Image, ImageOps

from paml.cli import main
from paml.core.errors import PamlError
from paml.data import load_corpus

STORED = [120, 40, 190, 90]  # on 200 x 100 pixels


def phone_photo(path, orientation):
    """Black, but for a white box. Returns where Pillow shows that."""
    photo, exif = Image.new("L", (200, 100)), Image.Exif()
    photo.paste(255, STORED)
    exif[ExifTags.Base.Orientation] = orientation
    photo.save(path, exif=exif)
    with Image.open(path) as saved:
        return list(ImageOps.exif_transpose(saved).getbbox())


def table(folder, *rows):
    keys = "image", "box", "image_width", "image_height"
    records = [dict(zip(keys, row, strict=True)) | {"phrase": "dog"} for row in rows]
    return write_lines(folder / "boxes.jsonl", records)


def test_another_shape_names_both_sizes_and_the_flag_decides(tmp_path, capsys):
    write_photo(tmp_path / "a.jpg", (400, 400))
    write(tmp_path / "a.xml", voc_file("a.jpg", voc_object("dog", [20, 10, 300, 360]) * 3))
    assert main(["data", "check", str(tmp_path)]) == 1
    message = capsys.readouterr().err
    assert all(part in message for part in ("200 x 100", "400 x 400", "--stated-size scale"))
    assert main(["data", "check", str(tmp_path), "--stated-size", "ignore"]) == 0

    write(tmp_path / "a.xml", voc_file("a.jpg", voc_object("dog", [20, 10, 100, 60])))
    assert read(tmp_path, stated_size="ignore")[0][2] == [20, 10, 100, 60]
    assert read(tmp_path, stated_size="scale")[0][2] == [40, 40, 200, 240]
    with pytest.raises(PamlError, match="scale or ignore"):
        read(tmp_path, stated_size="stretch")


def test_rounding_and_fractions_need_no_flag(folder):
    write_photo(folder / "small.jpg", (33, 16))
    assert read(table(folder, ("small.jpg", [0, 0, 200, 50], 200, 100)))[0][2] == [0, 0, 33, 8]
    path = table(folder, ("a.jpg", [0.1, 0.1, 0.5, 0.6], 640, 640))
    assert read(path, box_format="xyxy-fraction")[0][2] == [20, 10, 100, 60]


def test_boxes_on_stored_pixels_are_turned_upright(tmp_path):
    shown = {f"{turn}.png": phone_photo(tmp_path / f"{turn}.png", turn) for turn in range(1, 9)}
    assert shown["6.png"] == [10, 120, 60, 190]
    path = write(tmp_path / "boxes.json", coco_file({name: [("dog", STORED)] for name in shown}))
    assert {name: box for name, _, box in read(path)} == shown

    task = {"image": "6.png", "annotation_id": 1, "at": [STUDIO_SIZE | studio_value("a", STORED)]}
    assert read(write(path, [task]))[0][2] == shown["6.png"]
    halved = table(tmp_path, ("6.png", [value / 2 for value in STORED], 100, 50))
    assert read(halved)[0][2] == shown["6.png"]


def test_a_tool_that_turns_photos_turned_the_upside_down_ones_too(tmp_path):
    quarter, half = phone_photo(tmp_path / "6.png", 6), phone_photo(tmp_path / "3.png", 3)
    path = table(tmp_path, ("6.png", quarter, 100, 200), ("3.png", half, 200, 100))
    assert [box for _, _, box in read(path)] == [quarter, half]


def test_merged_boxes_turn_with_their_members(tmp_path):
    phone_photo(tmp_path / "a.png", 6)
    image = {"id": 1, "file_name": "a.png", "width": 200, "height": 100, "caption": "dogs"}
    boxes = [0, 0, 50, 50], [100, 50, 100, 50]
    things = [{"image_id": 1, "bbox": box, "tokens_positive": [[0, 4]]} for box in boxes]
    path = write(tmp_path / "a.json", {"images": [image], "annotations": things})
    members = np.reshape(load_corpus(path).rows[0]["members"], (2, 4))
    assert members.tolist() == [[0.5, 0, 1, 0.25], [0, 0.5, 0.5, 1]]


@pytest.mark.parametrize("has_exif", [True, False])
def test_a_sideways_size_that_no_turn_explains(tmp_path, has_exif):
    phone_photo(tmp_path / "a.png", 6) if has_exif else write_photo(tmp_path / "a.png", (100, 200))
    boxes = [[10, 10, 60, 60], [10, 120, 60, 190]]  # the second does not fit the stored pixels
    path = table(tmp_path, *(("a.png", box, 200, 100) for box in boxes))
    with pytest.raises(PamlError, match=r"line 1: .*200 x 100.*100 x 200.*--stated-size"):
        read(path)
    assert [box for _, _, box in read(path, stated_size="ignore")] == boxes
