"""A table in several Parquet files."""

import pyarrow as pa
import pytest
from pyarrow import parquet

from paml.core.errors import PamlError
from paml.data import list_splits, load_corpus


def write_shards(folder, names, **columns):
    """Each has one row, whose text is the file's place in `names`."""
    photo = {"bytes": (folder / "a.jpg").read_bytes(), "path": None}
    for number, name in enumerate(names.split()):
        row = {"image": photo, "caption": str(number), "box": [1, 2, 30, 40]}
        row |= {column: values[number] for column, values in columns.items()}
        (path := folder / "shards" / f"{name}.parquet").parent.mkdir(parents=True, exist_ok=True)
        parquet.write_table(pa.Table.from_pylist([row]), path)
    return folder / "shards"


def by_split(data, captions=True):
    splits = list_splits(data, captions=captions) or [None]
    return {s: "".join(load_corpus(data, s, captions=captions).column("phrase")) for s in splits}


TWO_SPLITS = {"train": "01", "test": "2"}


@pytest.mark.parametrize("captions", [True, False])
@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (
            "data/train-00000-of-00002 data/train-00001-of-00002 data/test-00000-of-00001",
            TWO_SPLITS,
        ),
        ("train/x-00000-of-00002 train/x-00001-of-00002 test/x-00000-of-00001", TWO_SPLITS),
        ("default/train/0000 default/train/0001 default/test/0000", TWO_SPLITS),
        ("train_0 train_1 test_0", TWO_SPLITS),
        ("train-00001-of-00002-ab12 train-00002-of-00002-cd34", {"train": "01"}),
        ("test-00000-of-00001", {"test": "0"}),
        ("part-00000-9f3e-c000.snappy part-00002-9f3e-c000.snappy", {None: "01"}),
        ("part.0 part.1", {None: "01"}),
    ],
)
def test_shards_are_one_table_for_each_split(folder, caplog, names, expected, captions):
    assert by_split(write_shards(folder, names), captions) == expected
    assert "missing" not in caplog.text


def test_a_missing_shard_makes_a_subset(folder, caplog):
    data = write_shards(folder, "train-00000-of-00003 train-00002-of-00003")
    assert "a subset: 2 captions" in load_corpus(data, captions=True).describe()
    assert "1 shard missing (first: train-00001-of-00003)" in caplog.text


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ("train-00000-of-00001 train-00000-of-00002 train-00001-of-00002", "two exports"),
        ("train-00000-of-00001-ab train-00000-of-00001-cd", "two exports"),
        ("labels_1 labels_2", "several annotation files"),
        ("train_2014 train_2017", "several annotation files"),
    ],
)
def test_versions_of_a_table_are_not_joined(folder, names, cause):
    with pytest.raises(PamlError, match=cause):
        load_corpus(write_shards(folder, names), captions=True)


def test_a_bad_row_is_named_with_its_shard(folder):
    data = write_shards(folder, "0000 0001", caption=["a dog", ""])
    with pytest.raises(PamlError, match=r"^0001\.parquet, row 1: the caption has no words"):
        load_corpus(data, captions=True)


def test_a_corpus_filed_under_one_split_has_the_splits_of_its_column(folder):
    names = "test-00000-of-00003 test-00001-of-00003 test-00002-of-00003"
    assert by_split(write_shards(folder, names, split=["train", "restval", "test"])) == TWO_SPLITS
