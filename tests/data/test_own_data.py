"""Own data, as people type it and as spreadsheets and libraries save it."""

import csv
import json
import zipfile

import pyarrow as pa
import pytest
from corpus_files import read, write, write_lines, write_photo
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from paml.core.errors import PamlError
from paml.data import list_splits, load_corpus
from paml.data.filetypes.text import TextFile

ROWS = [("a.jpg", "the café, left", [10.5, 20, 110, 95]), ("b.jpg", "007", [1200, 40, 1320, 95])]
RECORDS = [{"image": image, "phrase": phrase, "box": box} for image, phrase, box in ROWS]
HEADER = "image,phrase,x0,y0,x1,y1\n"
FIRST, SECOND = 'a.jpg,"the café, left",10.5,20,110,95\n', "b.jpg,007,1200,40,1320,95\n"
CLEAN = HEADER + FIRST + SECOND
SEMICOLONS = "image;phrase;x0;y0;x1;y1\na.jpg;the café, left;10,5;20;110;95\n"
SEMICOLONS += "b.jpg;007;1200;40;1320;95\n"
LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)

SAME_ROWS = {
    "clean": CLEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "unicode text": SEMICOLONS.replace(";", "\t").encode("utf-16"),
    "utf-16 unmarked": CLEAN.encode("utf-16-le"),
    "utf-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "utf-16 big-endian unmarked": CLEAN.encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "windows-1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "separate accents": CLEAN.replace("é", "e\u0301"),
    "no-break space": CLEAN.replace("the ", "the\xa0"),
    "decimal comma": SEMICOLONS,
    "separator line": "sep=;\n" + SEMICOLONS,
    "thousands points": SEMICOLONS.replace("1200", "1.200").replace("1320", "1.320,0"),
    "thousands spaces": SEMICOLONS.replace("1200", "1\u202f200"),
    "thousands commas": CLEAN.replace("1200", '"1,200"').replace("1320", '"1,320.00"'),
    "exponent and unit": CLEAN.replace("1200", "1.2E+03").replace("110", "110 px"),
    "title": "My boxes,,,,,\n\nExported,today\n" + CLEAN,
    "empty rows": HEADER + FIRST + ",,,,,\n  \n" + SECOND + ",,,,,\n\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "spaces": HEADER.replace(",", " , ") + FIRST.replace(',"', ', "') + SECOND.replace(",", ", "),
    "joined files": HEADER + FIRST + "\ufeff" + HEADER + SECOND,
    "other names": "File Name,Text,X Min (px),Y Min,X Max,Y Max\n" + FIRST + SECOND,
    "counted from 1": "image,phrase,x1,y1,x2,y2\n" + FIRST + SECOND,
    "pandas index": "," + HEADER + "0," + FIRST + "1," + SECOND,
    "widths": (
        'image,phrase,x,y,width,height\na.jpg,"the café, left",10.5,20,99.5,75\n'
        "b.jpg,007,1200,40,120,55\n"
    ),
    "json lines": LINES,
    "json lines from PowerShell": LINES.replace("\n", "\r\n").encode("utf-16"),
    "json lines, joined": LINES.replace("\n", "\n\n\ufeff", 1),
    "json array": json.dumps(RECORDS),
    "indented json array": json.dumps(RECORDS, indent=2),
}


@pytest.mark.parametrize("content", SAME_ROWS.values(), ids=SAME_ROWS)
def test_the_same_rows_as_the_clean_file(folder, content):
    assert read(write(folder / "boxes.txt", content)) == ROWS


@pytest.mark.parametrize(
    "cell",
    [
        '"[10.5, 20, 110, 95]"',
        "[10.5,20,110,95]",
        '"(10.5, 20), (110, 95)"',
        "10.5 20 110 95",
        "[ 10.5  20.  110.   95. ]",
        '"10,5; 20; 110; 95"',
    ],
)
def test_a_box_in_one_cell(folder, cell):
    path = write(folder / "boxes.csv", f"image,box,phrase\na.jpg,{cell},dog\n")
    assert read(path) == [("a.jpg", "dog", [10.5, 20, 110, 95])]


@pytest.mark.parametrize(
    "box",
    [
        ["10", "20", "40", "60"],
        [[10, 20], [40, 60]],
        {"ymin": 20, "xmin": 10, "ymax": 60, "xmax": 40},
        {"x": 10, "y": 20, "width": 30, "height": 40},
        {"cx": 25, "cy": 40, "w": 30, "h": 40},
    ],
)
@pytest.mark.parametrize("name", ["boxes.jsonl", "boxes.parquet"])
def test_structured_boxes(folder, box, name):
    records = [{"image": "a.jpg", "phrase": ["dog", "pet"], "box": box}]
    if name.endswith("parquet"):
        parquet.write_table(pa.Table.from_pylist(records), folder / name)
    else:
        write_lines(folder / name, records)
    assert read(folder / name) == [("a.jpg", each, [10, 20, 40, 60]) for each in ("dog", "pet")]


@pytest.mark.parametrize(
    ("box_format", "box"),
    [
        ("xywh", [20, 10, 80, 50]),
        ("cxcywh", [60, 35, 80, 50]),
        ("xyxy-fraction", [0.1, 0.1, 0.5, 0.6]),
        ("xywh-fraction", [0.1, 0.1, 0.4, 0.5]),
        ("cxcywh-fraction", [0.3, 0.35, 0.4, 0.5]),
    ],
)
def test_box_formats(folder, box_format, box):
    path = write_lines(folder / "boxes.jsonl", [{"image": "a.jpg", "phrase": "dog", "box": box}])
    assert read(path, box_format=box_format) == [("a.jpg", "dog", [20, 10, 100, 60])]


def test_a_stated_size_scales_the_box_and_no_target_needs_none(folder):
    content = "image,phrase,box,image_width,image_height,no_target\n"
    content += "a.jpg,dog,20 40 80 120,400,200,FALSE\na.jpg,cat,,,,TRUE\n"
    rows = read(write(folder / "boxes.csv", content))
    assert rows == [("a.jpg", "dog", [10, 20, 40, 60]), ("a.jpg", "cat", None)]


REFUSED = {
    "row 3: in the box, '#REF!' is not a number": CLEAN.replace("1200", "#REF!"),
    "row 3: in the box, a value is empty": CLEAN.replace("1200", ""),
    "row 4: the phrase is empty": CLEAN + "Total,,1210.5,60,1430,190\n",
    "row 2: it has 7 cells": CLEAN.replace('"', ""),
    "row 2: it has 8 cells": CLEAN.replace('"', "").replace("\n", ",\n"),
    "row 2: a quote opens here": CLEAN.replace('left"', "left"),
    "row 3: in the box, 1.200 could be 1200 or 1.200": (
        SEMICOLONS.replace("10,5", "10").replace("1200", "1.200")
    ),
    "row 2: the box should have 4 numbers, but has 3": "image,phrase,box\na.jpg,dog,1 2 30\n",
    "row 2: the box is empty": "image,phrase,box\na.jpg,dog,\n",
    "no phrase column .its columns: image, what.*--columns phrase=NAME": CLEAN.replace(
        "phrase", "what"
    ),
    "no header.*--columns": FIRST + SECOND,
    "two columns are called phrase": "image,phrase,phrase,box\na.jpg,dog,cat,1 2 30 40\n",
    "it has no rows": HEADER,
    "the file is empty": "",
    "line 2: the text is neither UTF-8 .* --encoding": (
        CLEAN.replace("café", "左の犬、").encode("shift-jis")
    ),
    "not a text file": CLEAN.encode("utf-16")[:-1],
    "line 1: not valid JSON at column 1": "```json\n" + LINES + "```\n",
    "line 1: not valid JSON": "// boxes\n" + json.dumps(RECORDS, indent=2),
    "line 3: not valid JSON": LINES + "# the end\n",
    "line 2: not valid JSON .*Extra data": LINES[:-1] + ",\n",
    "row 5: it has only '```'": "```csv\n" + CLEAN + "```\n",
    r"row 2: in the box, 'np.float64\(1.5\)' is not a number": (
        'image,phrase,box\na.jpg,dog,"[np.float64(1.5), 2, 30, 40]"\n'
    ),
    "line 2: not valid JSON": LINES[:-9],
    "line 1: it has no phrase column": LINES.replace('"phrase"', '"what"', 1),
    "line 2: its text is not valid Unicode": LINES.replace("007", "\\ud83d"),
    "line 2: in the box, True is not a number": LINES.replace("1200", "true"),
    "line 2: it has a split, but the first row": LINES.replace('"007"', '"007", "split": "val"'),
    "a damaged Parquet file": b"PAR1 and no more",
    "a Git LFS pointer": "version https://git-lfs.github.com/spec/v1\n",
    "a truncated or damaged archive": b"PK\x03\x04 and no more",
    "a compressed file": b"\x1f\x8b\x08",
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_read_for_certain_is_named(folder, message):
    with pytest.raises(PamlError, match=f"^boxes.txt.*{message}"):
        read(write(folder / "boxes.txt", REFUSED[message]))


def test_a_damaged_workbook_says_how_to_save_it(folder):
    with zipfile.ZipFile(folder / "boxes.xlsx", "w") as workbook:
        workbook.writestr("xl/workbook.xml", "<workbook/>")
    with pytest.raises(PamlError, match="CSV UTF-8"):
        read(folder / "boxes.xlsx")


def test_a_guessed_encoding_is_reported(folder, caplog):
    read(write(folder / "boxes.csv", CLEAN.encode("cp1252")))
    assert "Windows-1252 (line 2 has 'café')" in caplog.text


LEGACY = {"cp1251": "кот и пёс", "cp1254": "kırmızı ağaç", "gbk": "左边的狗", "mac_roman": "café"}


def with_phrase(phrase):
    return f"{HEADER}a.jpg,{phrase},1,2,30,40\n"


@pytest.mark.parametrize(("encoding", "phrase"), LEGACY.items(), ids=LEGACY)
def test_a_legacy_encoding_is_read_when_named_and_asked_for_when_not(
    folder, caplog, encoding, phrase
):
    path = write(folder / "boxes.csv", with_phrase(phrase).encode(encoding))
    assert read(path, encoding=encoding) == [("a.jpg", phrase, [1, 2, 30, 40])]
    assert "boxes.csv is not UTF-8" not in caplog.text
    read(path)
    assert "boxes.csv is not UTF-8" in caplog.text and "--encoding" in caplog.text


@pytest.mark.parametrize("phrase", ["éèàùéèàù", "ÀÉ", "$$$ ### é", "69 ℃ ㎡ №", "亮楷敖卷", "a\0b"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le"])
def test_unicode_is_read_however_odd_it_looks(folder, phrase, encoding):
    path = write(folder / "boxes.csv", with_phrase(phrase).encode(encoding))
    assert read(path) == [("a.jpg", phrase, [1, 2, 30, 40])]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["", "×\n", "ÀÉ\ncat\ndog", "µm ±2°\ncat\ndog"])
def test_a_short_class_list_is_not_taken_for_another_encoding(folder, text, encoding):
    assert TextFile(write(folder / "classes.txt", text.encode(encoding)), None).read() == text


def test_marked_utf_16_needs_no_zero_bytes(folder):
    path = write(folder / "classes.txt", "кот\nпёс".encode("utf-16"))
    assert TextFile(path, None).read() == "кот\nпёс"


def test_a_named_encoding_leaves_the_unicode_files_of_a_mix_alone(folder, caplog):
    paths = [
        write(folder / f"{name}.csv", with_phrase("пёс").encode(name))
        for name in ("cp1251", "utf-8")
    ]
    assert [phrase for _, phrase, _ in read(paths, encoding="cp1251")] == ["пёс", "пёс"]
    assert "utf-8.csv was read as Unicode, not as cp1251" in caplog.text


def test_text_that_is_not_in_the_named_encoding_is_refused(folder):
    path = write(folder / "boxes.csv", CLEAN.encode("cp1252"))
    with pytest.raises(PamlError, match=r"boxes.csv, line 2: the text is neither UTF-8 nor gbk"):
        read(path, encoding="gbk")


def test_paths_are_relative_to_the_file(tmp_path):
    photo = write_photo(tmp_path / "set/my photos/é.jpg")
    content = HEADER + "my photos\\e\u0301.jpg,dog,1,2,30,40\n" + f"{photo},dog,1,2,30,40\n"
    corpus = load_corpus(write(tmp_path / "set/boxes.csv", content))
    assert corpus.column("image") == [str(photo)] * 2
    assert corpus.column("source") == ["boxes.csv, row 2", "boxes.csv, row 3"]


def test_moved_photos_are_found_by_name_unless_the_name_is_shared(tmp_path):
    for name in ("1.jpg", "2.jpg"):
        write_photo(tmp_path / "moved" / name)
    rows = [f"{name},dog,1,2,30,40\n" for name in (r"C:\old\1.jpg", "cats/2.jpg", "dogs/2.jpg")]
    path = write(tmp_path / "boxes.csv", HEADER + "".join(rows))
    assert read(path, images=tmp_path / "moved") == [("1.jpg", "dog", [1, 2, 30, 40])]


def test_a_split_column(folder):
    content = "split," + HEADER + "Train," + FIRST + "validation," + SECOND
    path = write(folder / "boxes.csv", content)
    assert list_splits(path) == list_splits(folder) == ["train", "val"]
    assert (read(path, "train"), read(folder, "valid")) == (ROWS[:1], ROWS[1:])
    with pytest.raises(PamlError, match="has the splits train, val"):
        read(path)
    with pytest.raises(PamlError, match=r"no split 'test'. Choose from train, val"):
        read(path, "test")
    with pytest.raises(PamlError, match="row 4: its split is empty"):
        read(write(path, content + "," + SECOND), "train")


@pytest.mark.parametrize("name", ["{}.csv", "{}/metadata.csv"])
def test_a_file_for_each_split(tmp_path, name):
    for split in ("train", "valid"):
        path = write(tmp_path / name.format(split), HEADER + f"a.jpg,{split},1,2,30,40\n")
        write_photo(path.parent / "a.jpg")
    assert read(tmp_path, "val") == [("a.jpg", "valid", [1, 2, 30, 40])]


def test_a_folder_of_several_files_is_not_guessed_at(folder):
    for name in ("boxes.csv", "test.csv"):
        write(folder / name, CLEAN)
    with pytest.raises(PamlError, match=r"several annotation files \(boxes.csv, test.csv\)"):
        read(folder)


PROPERTY = settings(
    max_examples=60,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
PHRASES = st.sampled_from(["NA", "null", "1e5", "TRUE", "#1", "=A1"]) | st.text(
    'ab ,;|\t\n"[]\\é犬', min_size=1
).filter(lambda text: text == text.strip())


@PROPERTY
@given(
    rows=st.lists(st.tuples(PHRASES, st.integers(0, 190_000)), min_size=1, max_size=5),
    separator=st.sampled_from(",;\t|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    mark=st.sampled_from(".,"),
)
def test_whatever_a_csv_writer_saves_is_read_back(folder, rows, separator, encoding, mark):
    with (folder / "boxes.csv").open("w", encoding=encoding, newline="") as file:
        writer = csv.writer(file, delimiter=separator)
        writer.writerow(HEADER.strip().split(","))
        for phrase, x0 in rows:
            writer.writerow(["b.jpg", phrase, f"{x0 / 100:.2f}".replace(".", mark), 5, 1950, 50])
    expected = [("b.jpg", phrase, [x0 / 100, 5, 1950, 50]) for phrase, x0 in rows]
    assert read(folder / "boxes.csv") == expected


@settings(PROPERTY, max_examples=200)
@given(
    content=st.sampled_from([CLEAN.encode(), LINES.encode()]),
    start=st.integers(0, 150),
    length=st.integers(0, 150),
    noise=st.binary(max_size=4) | st.sampled_from([b'"', b"\n", b",", b"[", b"{}", b"1e999"]),
)
def test_a_damaged_file_is_read_or_named_but_never_crashes(folder, content, start, length, noise):
    path = write(folder / "boxes.txt", content[:start] + noise + content[start + length :])
    try:
        read(path)
    except PamlError as error:
        assert str(error).startswith("boxes.txt")
