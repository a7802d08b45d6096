"""The vocabularies that NVTabular's `Categorify` writes, whose ids are a stored pandas index."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from merlin_lite._columns.arrow_types import plain
from merlin_lite._columns.keys import key_type
from merlin_lite._errors import DataError
from merlin_lite._storage.files import File
from merlin_lite._storage.paths import natural_key
from merlin_lite._storage.trees import Tree, join, open_tree
from merlin_lite.plan.spans import Integers

# Padding is 0, and the ids for unknown values follow that for null.
_NULL, _FIRST_UNKNOWN = 1, 2


def read_uniques(
    path: str, storage_options: Mapping[str, Any] | None
) -> tuple[pa.Array, Integers | None, int, int]:
    """The values in order, the counts by id, how many unknown ids there are, and null's id."""
    tree, path = open_tree(path, storage_options)
    try:
        return _uniques(tree, path)
    except (OSError, ValueError, LookupError, pa.ArrowException) as error:
        raise DataError(
            f"Cannot read {path} as a vocabulary of NVTabular: {error}. Give one of the "
            "unique.*.parquet in its categories folder, or list the values in Vocabulary()."
        ) from error


def _uniques(tree: Tree, path: str) -> tuple[pa.Array, Integers | None, int, int]:
    parts = _tables(tree, path)
    if not parts:
        raise FileNotFoundError("there is no such file")
    table, ids = pa.concat_tables(parts), np.concatenate(list(map(_index, parts)))
    names = [name for name in table.column_names if not name.startswith("__index_level_")]
    name = names[0]
    sizes = [other for other in names if other in (f"{name}_size", f"{name}_count")]
    if len(names) > 1 + len(sizes):
        raise ValueError("it combines several columns")
    values = plain(table[name].combine_chunks())
    if pa.types.is_floating(values.type):  # as pandas makes integers that have nulls
        values = values.cast(pa.int64())
    if key_type(values.type) is None:
        raise ValueError(f"its values are {values.type}")
    if not np.array_equal(ids, ids[0] + np.arange(len(ids))):
        raise ValueError("its index does not count up in steps of one")
    counts = table[sizes[0]].fill_null(0).to_numpy().astype(np.int64) if sizes else None

    first, null = int(ids[0]), _NULL
    if not values[0].is_valid:
        values, counts = values[1:], None if counts is None else counts[1:]
        # Early releases list null first, and give unknown values its id, 0.
        first, null = (first, null) if first else (1, 0)
    folder, _, file = path.rpartition("/")
    meta = _tables(tree, join(folder, file.replace("unique.", "meta.", 1))) if null else []
    stated = meta[0]["offset"][-1].as_py() if meta and "offset" in meta[0].column_names else first
    if values.null_count or first != stated or (null and first <= _FIRST_UNKNOWN):
        raise ValueError(f"its ids start at {first}: they were lost, or moved by single_table=")
    by_id = None if counts is None else np.concatenate([np.zeros(first, np.int64), counts])
    return values, by_id, first - null - 1, null


def _tables(tree: Tree, path: str) -> list[pa.Table]:
    """A large vocabulary is a folder of parts."""
    if (entry := tree.look(path)) is None:
        return []
    found = [("", entry)]
    if not isinstance(entry, File):
        found = tree.children(path, lambda name: name.startswith("part."))
    files = [file for _, file in sorted(found, key=lambda pair: natural_key(pair[0]))]
    buffers = (file.read(0, file.size) for file in files if isinstance(file, File))
    return [pq.ParquetFile(pa.BufferReader(buffer)).read() for buffer in buffers]


def _index(table: pa.Table) -> Integers:
    match (table.schema.pandas_metadata or {}).get("index_columns"):
        case [str(name)]:
            return np.asarray(table[name].to_numpy())
        case [{"start": start, "step": step}]:
            return np.asarray(start + step * np.arange(len(table)))
    return np.arange(len(table))
