import numpy as np
import pytest
from PIL import Image, ImageColor, ImageDraw

from paml.apps import drawing, fonts
from support import run_python

PHOTO = Image.new("RGB", (400, 300))
BOX = [100, 100, 200, 200]


@pytest.fixture
def written(monkeypatch):
    """Each text that is drawn, with the bounds of its ink."""
    texts, text = [], ImageDraw.ImageDraw.text

    def note(draw, place, words, fill, font, anchor):
        texts.append((words, draw.textbbox(place, words, font, anchor)))
        text(draw, place, words, fill, font, anchor)

    monkeypatch.setattr(ImageDraw.ImageDraw, "text", note)
    return texts


def row(phrase, box=BOX):
    return {"phrase": phrase, "box": box, "score": 0.87}


def is_inside(bounds, picture):
    return min(bounds) >= 0 and bounds[2] <= picture.width and bounds[3] <= picture.height


def test_labels_on_one_spot_are_stacked_and_do_not_cover_each_other():
    picture = drawing.draw_boxes(PHOTO, [BOX] * 3, ["a dog"] * 3, ["red", "lime", "blue"])
    column = np.asarray(picture)[:, 102]  # between the outline and the text
    for colour, top in ("red", 81), ("lime", 100), ("blue", 119):
        assert (column[top : top + 19] == ImageColor.getrgb(colour)).all(), colour


def test_work_grows_linearly_with_the_labels_on_one_spot(monkeypatch):
    overlap, checks = drawing._overlap, []
    monkeypatch.setattr(drawing, "_overlap", lambda *pair: checks.append(pair) or overlap(*pair))
    drawing.draw_boxes(PHOTO, [BOX] * 300, ["a dog"] * 300)
    assert 300 < len(checks) <= 300 * 15 * 2  # 15 labels fit, and are passed down and then up


@pytest.mark.parametrize("size", [(400, 300), (30, 900), (9000, 200)])
@pytest.mark.parametrize("phrase", ["a very long label " * 999, "i" * 201], ids=["wide", "thin"])
def test_a_long_label_is_cut_and_keeps_its_score(written, size, phrase):
    picture = drawing.draw_found(Image.new("RGB", size), [row(phrase, [5, 5, 20, 20])])
    [(text, bounds)] = written
    assert text.startswith(phrase[:3]) and text.endswith("… 0.87") and is_inside(bounds, picture)


@pytest.mark.parametrize("size", [(400, 300), (16, 16), (1200, 60), (30, 300)])
def test_labels_in_the_corners_and_the_caption_stay_inside(written, size):
    corners = [[x, y, x + 2, y + 2] for x in (0, size[0] - 2) for y in (0, size[1] - 2)]
    found = [row("Ájpg", box) for box in corners]
    picture = drawing.draw_found(Image.new("RGB", size), found, "ЖШ" * 40)
    assert "".join(text for text, _ in written) == "Ájpg 0.87" * 4 + "ЖШ" * 40
    assert all(is_inside(bounds, picture) for _, bounds in written)


def test_labels_at_the_bottom_are_stacked_upwards(written):
    drawing.draw_found(PHOTO, [row("dog", [10, 290, 60, 300])] * 5)
    assert len({bounds for _, bounds in written if is_inside(bounds, PHOTO)}) == 5


def test_a_phrase_keeps_its_colour_without_the_others_and_in_another_process():
    rows = [row("cat", [10, 30, 60, 80]), row("dog")]
    both, alone = (drawing.draw_found(PHOTO, found) for found in (rows, rows[1:]))
    assert both.getpixel((30, 80)) != both.getpixel((150, 200)) == alone.getpixel((150, 200))
    script = "from paml.apps.drawing import colour_of; print(colour_of('dog'), end='')"
    assert ImageColor.getrgb(run_python("-c", script).stdout) == alone.getpixel((150, 200))


def test_a_small_photo_is_enlarged_with_its_boxes():
    picture = drawing.draw_found(Image.new("RGB", (40, 30)), [row("dog", [10, 10, 30, 20])])
    assert picture.size == (400, 300) and picture.getbbox() == (100, 81, 301, 201)


def test_only_a_script_that_the_font_lacks_gets_a_warning_and_only_one(caplog, monkeypatch):
    monkeypatch.setattr(fonts, "_warned_scripts", set())
    drawing.draw_found(PHOTO, [row("café cafe\u0301 Łódź phở"), row("рыжая кошка")], "ο σκύλος")
    assert not caplog.records
    for phrase in "a 犬", "a 猫", "a 犬":
        drawing.draw_found(PHOTO, [row(phrase)] * 2)
    assert len(caplog.records) == 1 and "'犬' cannot be drawn" in caplog.text
    drawing.draw_found(PHOTO, [], "كلب \udcff")
    assert len(caplog.records) == 2
