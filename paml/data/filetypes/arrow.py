"""Parquet files and `datasets` tables, and the photos that they embed."""

import json
from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...core.errors import PamlError
from ...core.files import atomic_write, cache_dir
from .records import Record, Records

if TYPE_CHECKING:
    import pyarrow as pa

BATCH_SIZE = 256  # rows: few enough to hold when each has a photo


def read_parquet(shards: Sequence[Path]) -> Records:
    import pyarrow as pa  # late, since the other formats need no extra
    from pyarrow import parquet

    def read() -> Iterator[Record]:
        for path in shards:
            try:
                with parquet.ParquetFile(path) as file:
                    yield from batch_records(file.iter_batches(BATCH_SIZE), path.name)
            except (pa.ArrowException, OSError) as error:
                raise PamlError(
                    f"{path.name}: a damaged Parquet file ({error}). Write or download it again."
                ) from None

    return Records.of_file(shards[0], read)


def batch_records(batches: Iterable["pa.Table"], name: str) -> Iterator[Record]:
    rows = (fields for batch in batches for fields in _with_label_names(batch))
    for number, fields in enumerate(rows, 1):
        yield Record(f"{name}, row {number}", fields)


def photo_path(value: Any) -> str:
    """The path in a table's photo cell. A photo that is embedded is written to the cache, once."""
    if isinstance(value, dict):
        value = value.get("bytes") or value.get("path")
    if not isinstance(value, bytes):
        return "" if value is None else str(value).strip()
    digest = sha256(value).hexdigest()
    path = cache_dir().absolute() / "photos" / digest[:2] / digest
    if not path.is_file():
        with atomic_write(path) as partial:
            partial.write_bytes(value)
    return str(path)


def _with_label_names(batch: "pa.Table") -> list[dict[str, Any]]:
    """A ClassLabel column holds numbers, and `datasets` keeps their names in the schema."""
    rows: list[dict[str, Any]] = batch.to_pylist()
    notes = json.loads((batch.schema.metadata or {}).get(b"huggingface", "{}"))
    for column, kind in notes.get("info", {}).get("features", {}).items():
        if "ClassLabel" in str(kind) and column in batch.schema.names:
            for fields in rows:
                fields[column] = _named(fields[column], kind)
    return rows


def _named(value: Any, kind: Any) -> Any:
    """The labels may lie at any depth of lists and dictionaries."""
    if isinstance(kind, list):
        return _named(value, kind[0])
    if not isinstance(kind, dict):
        return value
    if "feature" in kind and "_type" in kind:
        return _named(value, kind["feature"])
    if isinstance(value, list):
        return [_named(each, kind) for each in value]
    if isinstance(value, dict):
        return {key: _named(each, kind.get(key)) for key, each in value.items()}
    if kind.get("_type") == "ClassLabel" and isinstance(value, int):
        return kind["names"][value] if 0 <= value < len(kind["names"]) else None
    return value
