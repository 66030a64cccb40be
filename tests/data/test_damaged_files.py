"""A damaged file of any format gives sound rows or a PamlError, and never another exception."""

import io
import json
import pickle
import zipfile

import openpyxl
import pyarrow as pa
import pytest
from corpus_files import triples, write
from exports import FORMATS, ROWS, coco_file, write_export, write_files
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from paml.core.errors import PamlError
from paml.data import ReadOptions, load_corpus

SEEDED = settings(
    max_examples=15,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
NOISE = st.binary(max_size=3) | st.sampled_from(
    [b'"', b"\n", b",", b"-", b"<", b"]", b"{}", b"null", b"1e999", b"nan", b"\\ud83d", b"/"]
)
VALUES = st.sampled_from([None, True, -1, 1e308, 10**400, "", "\0", "\ud83d", [], {}, [[]], [None]])
RECORDS = [{"image": photo, "phrase": name, "box": box} for photo, name, box in ROWS]


def saved(save):
    save(file := io.BytesIO())
    return file.getvalue()


def workbook(file):
    book = openpyxl.Workbook()
    for row in [("image", "phrase", "box"), *ROWS]:
        book.active.append(list(map(str, row)))
    book.save(file)


def flickr(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("Sentences/a.txt", "[/EN#1/animals A dog] .")
        archive.writestr("Annotations/a.xml", FORMATS["voc"]()["a.xml"].replace("dog", "1"))


REF = {"image_id": 0, "ann_id": 0, "split": "val", "sentences": [{"sent": "dog"}]}
MDETR = {
    "images": [{"id": 1, "file_name": "a.jpg", "caption": "dog", "width": "200", "height": "100"}],
    "annotations": [{"image_id": 1, "bbox": [20, 10, 80, 50], "tokens_positive": [[0, 3]]}],
}
OTHERS = {
    "json": {"boxes.json": RECORDS},
    "mdetr": {"boxes.json": MDETR},
    "refer": {"grefs(unc).json": [REF], "instances.json": coco_file()},
    "transvg": {"a.pth": pickle.dumps([(photo, box, name) for photo, name, box in ROWS])},
    "parquet": {
        "a.parquet": saved(lambda f: parquet.write_table(pa.Table.from_pylist(RECORDS), f))
    },
    "xlsx": {"boxes.xlsx": saved(workbook)},
    "flickr": {"annotations.zip": saved(flickr)},
}
ALL = {name: make() for name, make in FORMATS.items()} | OTHERS
DOCUMENTS = [name for name, files in ALL.items() if next(iter(files)).endswith(".json")]


@pytest.fixture
def export(tmp_path, name):
    if name in FORMATS:
        return write_export(tmp_path, name)
    return write_files(tmp_path, OTHERS[name] | {"a.jpg": None, "b.jpg": None})


def rows_with(path, content):
    """The rows of the export that holds `path`, while it has this content."""
    original, options = path.read_bytes(), ReadOptions(skip_bad_rows=True)
    folder = write(path, content).parents[path.parent.name == "labels"]
    try:
        rows = triples(load_corpus(folder, options=options))
    except PamlError:
        return []
    finally:
        write(path, original)
    for _, phrase, box in rows:
        assert phrase and (not box or (0 <= box[0] < box[2] <= 200 and 0 <= box[1] < box[3] <= 100))
    return rows


@pytest.mark.parametrize("name", ALL)
@SEEDED
@given(data=st.data(), length=st.integers(0, 40), noise=NOISE)
def test_damaged_bytes(export, name, data, length, noise):
    path = export / data.draw(st.sampled_from(list(ALL[name])))
    content = path.read_bytes()
    start = data.draw(st.integers(0, len(content)))
    rows = rows_with(path, content[:start] + noise + content[start + length :])
    if name in ("xlsx", "flickr"):  # an archive has checksums
        assert all(row in [*ROWS, ("a.jpg", "A dog", ROWS[0][2])] for row in rows)


def places(value):
    items = value.items() if isinstance(value, dict) else enumerate(value)
    for key, inner in items:
        yield value, key
        if isinstance(inner, dict | list):
            yield from places(inner)


@pytest.mark.parametrize("name", DOCUMENTS)
@SEEDED
@given(data=st.data(), value=VALUES)
def test_a_value_of_the_wrong_kind(export, name, data, value):
    path = export / next(iter(ALL[name]))
    document = json.loads(path.read_text())
    found = list(places(document))
    holder, key = found[data.draw(st.integers(0, len(found) - 1))]
    holder[key] = value
    rows = rows_with(path, document)
    if not isinstance(value, int | float):  # another number is another box
        assert all(box in [None, *(each[2] for each in ROWS)] for _, _, box in rows)
