import itertools
import math
import re
import tracemalloc

import numpy as np
import pytest
from PIL import Image, ImageColor, ImageDraw

from paml.apps import drawing, fonts, label_placement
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


def row(phrase, box=BOX, **extras):
    return {"phrase": phrase, "box": box, "score": 0.87, **extras}


def gap(box, other):
    """Negative where they overlap."""
    return max(box[0] - other[2], other[0] - box[2], box[1] - other[3], other[1] - box[3])


def is_inside(bounds, picture):
    return min(bounds) >= 0 and bounds[2] <= picture.width and bounds[3] <= picture.height


@pytest.mark.parametrize("box", [BOX, [10, 290, 60, 300], [0, 0, 8, 8], [0, 0, 400, 300]])
def test_phrases_on_one_spot_are_all_named_beside_it(written, box):
    drawing.draw_found(PHOTO, [row(name, box) for name in ("dog", "pet", "puppy")])
    assert [text for text, _ in written] == ["dog 0.87", "pet 0.87", "puppy 0.87"]
    inks = [bounds for _, bounds in written]
    assert all(is_inside(ink, PHOTO) and gap(ink, box) < 3 * 19 for ink in inks)
    assert all(gap(*pair) >= 0 for pair in itertools.combinations(inks, 2))


@pytest.mark.parametrize(("side", "step"), [(12, 14), (24, 30), (40, 44)])
def test_a_crowds_labels_touch_their_boxes_and_hide_none(written, side, step):
    corners = itertools.product(range(40, 360 - side, step), range(40, 260 - side, step))
    boxes = [[x, y, x + side, y + side] for x, y in corners]
    found = [row("a person", box) for box in boxes]
    pixels = np.asarray(drawing.draw_found(PHOTO, [*found[1:], row("a dog", boxes[0])]))
    assert {"a person 0.87", "a dog 0.87"} <= {text for text, _ in written}
    assert all(min(gap(ink, box) for box in boxes) < 8 for _, ink in written)
    for x0, y0, x1, y1 in boxes:
        assert pixels[y0 + 2 : y1 - 1, x0 + 2 : x1 - 1].any(-1).mean() < 0.15


def test_labels_on_one_spot_stay_there_and_cost_a_bounded_number_of_tries(written, monkeypatch):
    place, tries = label_placement.LabelPlacer.place, []
    monkeypatch.setattr(drawing, "MAX_LABELS", 20)
    monkeypatch.setattr(
        label_placement.LabelPlacer, "place", lambda *given: tries.append(1) or place(*given)
    )
    drawing.draw_found(PHOTO, [row(f"dog {number % 50}") for number in range(3000)])
    assert len(tries) <= 4 * 20 and all(gap(ink, BOX) < 3 * 19 for _, ink in written)


def test_phrases_in_one_picture_differ_in_colour():
    names = ["a dog", "a person", *(f"thing {number}" for number in range(18))]
    boxes = [[20 * number, 200, 20 * number + 15, 210] for number in range(20)]
    picture = drawing.draw_boxes(PHOTO, boxes, [" " * number for number in range(20)])
    assert len({picture.getpixel((x0, 205)) for x0, *_ in boxes}) == 20
    for some in itertools.combinations(names[:9], 4):
        colours = map(ImageColor.getrgb, drawing.colours_of(some).values())
        assert min(math.dist(*pair) for pair in itertools.combinations(colours, 2)) >= 100


def test_a_phrase_keeps_its_colour_in_a_frame_that_lacks_its_rival():
    rows, asked = [row("a dog", [10, 30, 60, 80]), row("a person")], ["a dog", "a person"]
    both, alone = (drawing.draw_found(PHOTO, found, phrases=asked) for found in (rows, rows[1:]))
    assert both.getpixel((10, 50)) != both.getpixel((150, 200)) == alone.getpixel((150, 200))


def test_a_track_keeps_its_colour_and_shows_its_id(written):
    left = [10, 30, 60, 80]
    first = drawing.draw_found(PHOTO, [row("dog", left, track_id=0), row("dog", track_id=1)])
    later = drawing.draw_found(PHOTO, [row("cat", left, track_id=1)])
    assert first.getpixel((10, 50)) != first.getpixel((100, 150)) == later.getpixel((10, 50))
    assert [text for text, _ in written] == ["dog #0 0.87", "dog #1 0.87", "cat #1 0.87"]


@pytest.mark.parametrize(("scale", "as_tile"), [(1, False), (0.1, False), (3, True)])
def test_a_mask_is_a_translucent_fill_at_any_scale(scale, as_tile):
    mask = np.zeros((round(300 * scale), round(400 * scale)), bool)
    ten = round(10 * scale)
    mask[12 * ten : 18 * ten, 12 * ten : 25 * ten] = True  # past its box
    mask[14 * ten : 16 * ten, 14 * ten : 16 * ten] = False
    found = [row("dog", [v * scale for v in BOX], mask=m) for m in (mask, np.zeros_like(mask))]
    photo = Image.new("L", mask.shape[::-1], 100)
    picture = drawing.draw_found(photo, found, as_tile=as_tile)
    tint = 0.6 * 100 + 0.4 * np.array(picture.getpixel((100, 150)))
    for inside in (120, 120), (249, 179):
        assert picture.getpixel(inside) == pytest.approx(tint, abs=1)
    for outside in (119, 120), (120, 119), (250, 179), (249, 180), (150, 150):
        assert picture.getpixel(outside) == (100, 100, 100)


def test_a_mask_costs_only_its_window():
    (mask := np.zeros((1500, 2000), bool))[700:750, 900:950] = True
    photo, found = Image.new("RGB", (2000, 1500)), [row("dog", [900, 700, 950, 750], mask=mask)]
    drawing.draw_found(photo, found)
    tracemalloc.start()
    drawing.draw_found(photo, found)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < mask.size / 10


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
    assert re.fullmatch(r"(Ájpg 0.87){2}((Ájpg )?0.87){2}(ЖШ){40}", "".join(t for t, _ in written))
    assert all(is_inside(bounds, picture) for _, bounds in written)


def test_a_phrase_keeps_its_colour_without_the_others_and_in_another_process():
    rows = [row("cat", [10, 30, 60, 80]), row("dog")]
    both, alone = (drawing.draw_found(PHOTO, found) for found in (rows, rows[1:]))
    assert both.getpixel((30, 80)) != both.getpixel((150, 200)) == alone.getpixel((150, 200))
    script = "from paml.apps.drawing import colour_of; print(colour_of('dog'), end='')"
    assert ImageColor.getrgb(run_python("-c", script).stdout) == alone.getpixel((150, 200))


@pytest.mark.parametrize("size", [(1000, 750), (500, 1000), (40, 30)])
def test_labels_are_legible_in_the_frame_that_shows_them(written, size):
    picture = drawing.draw_found(Image.new("RGB", size), [row("dog", [9] * 4)], frame=(360, 300))
    [(_, (_, top, _, bottom))] = written
    assert 12 <= (bottom - top) * min(360 / picture.width, 300 / picture.height) <= 15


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
