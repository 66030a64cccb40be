"""The one schema, as NumPy columns. Only their `datasets.Dataset` needs an extra."""

import uuid
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import datasets

Columns = dict[str, np.ndarray]  # `box` has the shape (rows, 4), and is NaN with no target

SCHEMA = {
    "image": "string",
    "phrase": "string",
    "box": "floats",
    "width": "int32",
    "height": "int32",
    "source": "string",
    "caption": "string",
    "members": "floats",
    "generated": "bool",
}


def objects(values: Sequence[Any]) -> np.ndarray:
    """One cell for each value, also where those are lists."""
    return np.fromiter(values, object, len(values))


def from_rows(rows: Sequence[Mapping[str, Any]]) -> Columns:
    boxes = np.array([row["box"] or [np.nan] * 4 for row in rows], float).reshape(-1, 4)
    return {name: objects([row.get(name) for row in rows]) for name in SCHEMA} | {"box": boxes}


def to_rows(columns: Columns) -> list[dict[str, Any]]:
    cells = zip(*(to_list(columns[name]) for name in SCHEMA), strict=True)
    return [dict(zip(SCHEMA, row, strict=True)) for row in cells]


def to_list(column: np.ndarray) -> list[Any]:
    if column.ndim == 1:
        return list(column.tolist())
    pairs = zip(column.tolist(), has_box(column).tolist(), strict=True)
    return [box if is_there else None for box, is_there in pairs]


def has_box(boxes: np.ndarray) -> np.ndarray:
    return np.asarray(~np.isnan(boxes[:, 0]))


def select(columns: Columns, rows: np.ndarray | list[int]) -> Columns:
    return {name: column[rows] for name, column in columns.items()}


def to_dataset(columns: Columns) -> "datasets.Dataset":
    import datasets
    import pyarrow as pa

    def array(column: np.ndarray, kind: str) -> pa.Array:
        if column.ndim == 1:
            return pa.array(column, pa.list_(pa.float64()) if kind == "floats" else kind)
        boxed = has_box(column)
        offsets = np.concatenate([[0], np.cumsum(4 * boxed)]).astype(np.int32)
        return pa.ListArray.from_arrays(offsets, column[boxed].ravel(), mask=pa.array(~boxed))

    table = pa.table({name: array(columns[name], kind) for name, kind in SCHEMA.items()})
    # Without a fingerprint, datasets would pickle and hash every row to make one.
    return datasets.Dataset(table, fingerprint=uuid.uuid4().hex)
