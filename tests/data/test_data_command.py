"""`paml data check` and `paml data preview`."""

import json

import numpy as np
import pytest
from corpus_files import write, write_boxes
from PIL import Image, ImageColor

from paml.apps.drawing import GAP, colour_of
from paml.cli import main
from support import write_squares

BOX = [20, 40, 120, 90]


def test_check_of_a_clean_file(folder, capsys):
    (folder / "b.jpg").unlink()
    assert main(["data", "check", str(write_boxes(folder, [BOX, BOX]))]) == 0
    assert capsys.readouterr().out == "boxes.csv: 2 phrases on 1 photo\n  no problems\n"


def test_check_lists_every_bad_row_and_fails(folder, capsys):
    path = str(write_boxes(folder, [BOX, [5, 5, 5, 9], BOX, [300, 5, 320, 9]]))
    assert main(["data", "check", path]) == 1
    out, err = capsys.readouterr()
    assert out.splitlines() == [
        "boxes.csv, a subset: 2 of 4 phrases on 1 photo",
        "  bad rows: 2",
        "    boxes.csv, row 3: box [5, 5, 5, 9] has no area",
        "    boxes.csv, row 5: box [300, 5, 320, 9] lies outside the 200 x 100 photo",
        "also on disk:",
        f"  1 photo left out, with no usable annotation (first: {folder.name}/b.jpg)",
    ]
    assert err.startswith("error: boxes.csv, row 3") and err.count("\n") == 1
    assert main(["data", "check", path, "--skip-bad-rows"]) == 0


def test_check_covers_each_split_and_warns_of_shared_photos(folder, capsys):
    rows = ["a.jpg,dog,1 2 30 40,train", "a.jpg,cat,1 2 30 40,val", "gone.jpg,owl,1 2 30 40,val"]
    path = write(folder / "boxes.csv", "\n".join(["image,phrase,box,split", *rows]))
    assert main(["data", "check", str(path), "--json"]) == 0
    out, err = capsys.readouterr()
    report = json.loads(out)
    train, val = report["corpora"]
    assert report["ok"]
    assert (train["split"], train["count"], train["subset"]) == ("train", 1, False)
    assert (val["annotated"], val["subset"], val["missing_photos"]) == (2, True, ["gone.jpg"])
    assert "also in the training data" in err


def test_check_says_no_problems_only_with_no_warning(folder, capsys):
    rows = "image,class,box,split\na.jpg,café,1 2 30 40,train\nb.jpg,cat,1 2 30 40,val"
    assert main(["data", "check", str(write(folder / "boxes.csv", rows))]) == 0
    assert capsys.readouterr().out.endswith("  classes: cat\n  no problems\n")
    for content in (rows.encode("cp1252"), rows.replace("b.jpg", "a.jpg")):
        assert main(["data", "check", str(write(folder / "boxes.csv", content))]) == 0
        out = capsys.readouterr().out
        assert out.endswith("  1 warning, above\n") and "no problems" not in out


def test_the_columns_flag(folder, capsys):
    path = str(write(folder / "boxes.csv", "a.jpg,20,40,120,90,dog\n"))
    assert main(["data", "check", path]) == 1
    flag = capsys.readouterr().err.split("as in ")[1].rstrip(".\n")
    assert main(["data", "check", path, *flag.split()]) == 0


def test_the_encoding_holds_for_splits_and_rows(folder, capsys):
    content = "image,phrase,box,split\na.jpg,左の犬、,1 2 30 40,訓練\n"
    path = write(folder / "boxes.csv", content.encode("shift_jis"))
    assert main(["data", "check", str(path), "--encoding", "shift_jis"]) == 0
    out, err = capsys.readouterr()
    assert out.startswith("boxes.csv 訓練: 1 phrase") and "warning" not in err


@pytest.mark.parametrize("name", ["klingon", "base64", ""])
def test_an_unknown_encoding_gets_one_line(folder, capsys, name):
    assert main(["data", "check", str(write_boxes(folder, [BOX])), "--encoding", name]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert line.startswith(f"error: {name!r} is not a text encoding")


@pytest.mark.parametrize(("action", "name"), [("preview", "a.jpg"), ("generate", "boxes.csv")])
def test_an_input_is_never_written_over(folder, action, name):
    path = write_boxes(folder, [BOX])
    before = (folder / name).read_bytes()
    (link := folder / f"link-{name}").symlink_to(name)
    for out in (folder / name, folder / "new" / ".." / name, link):
        assert main(["data", action, str(path), "--out", str(out)]) == 1
        assert (folder / name).read_bytes() == before


def test_preview_draws_a_count_of_photos_that_the_seed_chooses(folder):
    path = write_squares(folder, range(9))

    def sheet(name, seed):
        flags = "--out", str(folder / name), "--count", "1", "--seed", seed
        assert main(["data", "preview", str(path), *flags]) == 0
        return Image.open(folder / name)

    assert sheet("a.png", "0").width == 400 + 2 * GAP
    assert sheet("b.png", "1").tobytes() == sheet("c.png", "1").tobytes()
    assert sheet("d.png", "1").tobytes() != sheet("e.png", "0").tobytes()


def test_preview_draws_the_box_where_it_is(folder):
    path, out = write_boxes(folder, [[20, 40, 100, 50]]), folder / "sheet.png"
    assert main(["data", "preview", str(path), "--box-format", "xywh", "--out", str(out)]) == 0
    colour = ImageColor.getrgb(colour_of("thing 0"))
    ys, xs = np.nonzero((np.asarray(Image.open(out)) == colour).all(axis=2))
    # The 200-pixel photo fills a 400-pixel tile, and the label stands above the box.
    assert (xs.min() - GAP, xs.max() - GAP, ys.max() - GAP) == (40, 240, 180)
