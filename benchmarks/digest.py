"""A checksum of rows that ignores their order, but not a row that is lost, doubled or torn.

Contenders hash strings each in its own way, so of those it sees only which are null.
"""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.contenders import Batch
from benchmarks.contenders.row_groups import files_in
from benchmarks.job import PADDED_LENGTH
from benchmarks.raw import BUCKETS, strings_in

Arrays: TypeAlias = dict[str, npt.NDArray[Any]]
Words: TypeAlias = npt.NDArray[np.uint64]

_ROWS_IN_CACHE = 8_192
_ODD = np.uint64(0x9E3779B97F4A7C15)
_UNSIGNED: dict[int, np.dtype[Any]] = {4: np.dtype(np.uint32), 8: np.dtype(np.uint64)}


class Digest(NamedTuple):
    rows: int
    checksum: int

    def repeated(self, times: int) -> "Digest":
        return Digest(self.rows * times, self.checksum * times % 2**64)


def digest(batches: Iterable[Batch], hashed: Collection[str] = ()) -> Digest:
    rows = checksum = 0
    for batch in batches:
        arrays = _arrays(batch)
        # 0 for a null, and 1 for an id that is in range.
        ids = {name: (arrays[name] + BUCKETS - 2) // (BUCKETS - 1) for name in hashed}
        hashes = _row_hashes(arrays | ids)
        rows += len(hashes)
        checksum += int(hashes.sum())
    return Digest(rows, checksum % 2**64)


def digest_of_files(folder: Path, padded: bool = False) -> Digest:
    files = map(pq.ParquetFile, files_in(folder))
    batches = (batch for file in files for batch in file.iter_batches(_ROWS_IN_CACHE))
    return digest(_as_delivered(batch, padded) for batch in batches)


def hashed_in(folder: Path) -> list[str]:
    return strings_in(pq.read_schema(files_in(folder)[0]))


def _as_delivered(batch: pa.RecordBatch, padded: bool) -> pa.Table:
    columns = {}
    for name, column in zip(batch.column_names, batch.columns, strict=True):
        if column.type == pa.string():
            columns[name] = column.is_valid().cast(pa.int64())
        elif padded and not pa.types.is_primitive(column.type):
            offsets, values = column.offsets.to_numpy(), column.values.to_numpy()
            for place in range(PADDED_LENGTH):
                items = offsets[1:] - PADDED_LENGTH + place
                chosen = values.take(items, mode="clip")
                columns[f"{name}_{place}"] = np.where(items < offsets[:-1], 0, chosen)
        else:
            columns[name] = column.fill_null(0) if column.null_count else column
    return pa.table(columns)


def _by_key(values: npt.NDArray[Any], lengths: npt.NDArray[Any], rows: int) -> Arrays:
    """TorchRec's layout, as the list columns that it was made of."""
    arrays = {}
    for key, own in enumerate(lengths.reshape(-1, rows)):
        offsets = arrays[f"ids_{key}__offsets"] = np.append(0, own.cumsum())
        arrays[f"ids_{key}__values"], values = np.split(values, offsets[-1:])
    return arrays


def _arrays(batch: Batch) -> Arrays:
    arrays = {}
    if isinstance(batch, dict):
        for key, tensor in batch.items():
            array = tensor.cpu().numpy()
            if array.ndim == 1:
                arrays[key] = array
            else:
                arrays |= {f"{key}_{i}": column for i, column in enumerate(array.T)}
        if "ids__keyed" in arrays:
            keyed = arrays.pop("ids__keyed"), arrays.pop("ids__lengths")
            arrays |= _by_key(*keyed, len(arrays["label"]))
        return arrays
    for name in batch.column_names:
        column = batch[name]
        if isinstance(column, pa.ChunkedArray):
            column = column.combine_chunks()
        if pa.types.is_primitive(column.type):
            arrays[name] = column.to_numpy()
        else:
            arrays[f"{name}__values"] = column.values.to_numpy()
            arrays[f"{name}__offsets"] = column.offsets.to_numpy()
    return arrays


def _row_hashes(arrays: Arrays) -> Words:
    hashes = np.zeros(len(arrays["label"]), np.uint64)
    for key, array in sorted(arrays.items()):
        if key.endswith("__offsets"):
            continue
        words = array.view(_UNSIGNED[array.itemsize])
        if key.endswith("__values"):
            running = np.zeros(len(words) + 1, np.uint64)
            _mixed(words).cumsum(out=running[1:])
            words = np.diff(running[arrays[key.removesuffix("values") + "offsets"]])
        hashes *= _ODD
        hashes += words
    return _mixed(_mixed(hashes))


def _mixed(words: npt.NDArray[Any]) -> Words:
    mixed: Words = np.add(words, 1, dtype=np.uint64)
    mixed *= _ODD
    mixed ^= mixed >> np.uint64(32)
    return mixed
