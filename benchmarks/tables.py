"""The benchmark's tables, generated from a seed."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, cycle, product
from pathlib import Path

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

FILES = 8
ROW_GROUP = 131_072
WIDTH = 20_000
CARDINALITIES = np.geomspace(4, 40_000_000, 26).round().astype(np.int64)
NULL_SHARES = (0.0, 0.03, 0.0, 0.2, 0.0, 0.03, 0.45)  # of a raw log's columns, in turn

Columns = dict[str, pa.Array]


def _ids(rng: np.random.Generator, count: int, cardinality: int, dtype: npt.DTypeLike) -> pa.Array:
    """Log-uniform ids below `cardinality`: a few are hot and most are rare."""
    return pa.array((np.exp(rng.random(count) * np.log(cardinality + 1)) - 1).astype(dtype))


def _lists(lengths: npt.NDArray[np.int64], values: pa.Array) -> pa.Array:
    return pa.ListArray.from_arrays(np.append(0, lengths.cumsum()).astype(np.int32), values)


def _dense(rng: np.random.Generator, rows: int) -> Columns:
    return {f"dense_{i}": pa.array(rng.standard_normal(rows, np.float32)) for i in range(13)}


def _clicks(rng: np.random.Generator, rows: int) -> Columns:
    ids = {f"id_{i}": _ids(rng, rows, size, np.int32) for i, size in enumerate(CARDINALITIES)}
    return _dense(rng, rows) | ids


def _raw_clicks(rng: np.random.Generator, rows: int) -> Columns:
    """Criteo's log as it is published: counts, and ids as eight hexadecimal digits."""
    counts = {f"count_{i}": _ids(rng, rows, 4 ** (1 + i % 8), np.int32) for i in range(13)}
    ids = {
        f"id_{i}": hexadecimal(_ids(rng, rows, size, np.uint32))
        for i, size in enumerate(CARDINALITIES)
    }
    return {
        name: pc.if_else(rng.random(rows) < share, None, column)
        for (name, column), share in zip((counts | ids).items(), cycle(NULL_SHARES))
    }


def hexadecimal(ids: pa.Array) -> pa.Array:
    scrambled = (ids.to_numpy() + np.uint32(1)) * np.uint32(0x9E3779B1)
    return pa.array(np.frombuffer(scrambled.tobytes().hex().encode(), "S8")).cast(pa.string())


def _histories(rng: np.random.Generator, rows: int) -> Columns:
    sigma = 0.8
    lengths = rng.lognormal(np.log(20) - sigma**2 / 2, sigma, rows).round().clip(1, 200)
    lengths = lengths.astype(np.int64)
    total = int(lengths.sum())
    return {
        "user": _ids(rng, rows, 10_000_000, np.int64),
        "items": _lists(lengths, _ids(rng, total, 2_000_000, np.int64)),
        "categories": _lists(lengths, _ids(rng, total, 1_000, np.int32)),
        "dwell": _lists(lengths, pa.array(rng.standard_exponential(total, np.float32))),
    }


def _multihot(rng: np.random.Generator, rows: int) -> Columns:
    columns = _dense(rng, rows)
    for i, (mean, size) in enumerate(zip(np.linspace(1, 5, 26), CARDINALITIES, strict=True)):
        lengths = rng.poisson(mean, rows)
        columns[f"ids_{i}"] = _lists(lengths, _ids(rng, int(lengths.sum()), size, np.int32))
    return columns


def _wide_list(rng: np.random.Generator, rows: int) -> Columns:
    return {"vector": _lists(np.full(rows, WIDTH), pa.array(rng.random(rows * WIDTH, np.float32)))}


def _wide_columns(rng: np.random.Generator, rows: int) -> Columns:
    return {f"x_{i}": pa.array(rng.random(rows, np.float32)) for i in range(WIDTH)}


def _in_row_groups(parts: Iterator[pa.Table], path: Path) -> None:
    first = next(parts)
    with pq.ParquetWriter(path, first.schema, compression="snappy") as writer:
        for part in chain([first], parts):
            writer.write_table(part)


def _by_pyarrow(parts: Iterator[pa.Table], path: Path) -> None:
    pq.write_table(pa.concat_tables(parts), path)


def _by_polars(parts: Iterator[pa.Table], path: Path) -> None:
    import polars as pl

    pl.DataFrame(pa.concat_tables(parts)).rechunk().write_parquet(path)


def _by_duckdb(parts: Iterator[pa.Table], path: Path) -> None:
    import duckdb

    duckdb.from_arrow(pa.concat_tables(parts)).write_parquet(str(path))


@dataclass(frozen=True)
class Table:
    name: str
    rows: int
    features: Callable[[np.random.Generator, int], Columns]
    writer: Callable[[Iterator[pa.Table], Path], None] = _in_row_groups
    has_time: bool = False  # a column that rises: the row's position

    def write(self, root: Path, scale: float = 1.0) -> Path:
        """Return the table's folder under `root`, writing it unless it is there."""
        rows_per_file = max(1, round(self.rows * scale) // FILES)
        folder = root / f"{self.name}-{rows_per_file * FILES}"
        if folder.exists():
            return folder
        unfinished = folder.with_suffix(".unfinished")
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir(parents=True)
        for file in range(FILES):
            self.writer(self._parts(file, rows_per_file), unfinished / f"part_{file}.parquet")
        return unfinished.rename(folder)

    def _parts(self, file: int, rows: int) -> Iterator[pa.Table]:
        rng = np.random.default_rng(file)
        for start in range(0, rows, ROW_GROUP):
            size = min(ROW_GROUP, rows - start)
            columns = self.features(rng, size)
            if self.has_time:
                columns["time"] = pa.array(file * rows + start + np.arange(size))
            yield pa.table(columns | {"label": (rng.random(size) < 0.25).astype(np.float32)})


@contextmanager
def lengthened(folder: Path, times: int) -> Iterator[Path]:
    """A folder that holds the table so many times over, as hard links."""
    with tempfile.TemporaryDirectory(dir=folder.parent) as links:
        for copy, file in product(range(times), folder.glob("*.parquet")):
            Path(links, f"{copy}-{file.name}").hardlink_to(file)
        yield Path(links)


TABLES = {
    table.name: table
    for table in (
        Table("clicks", 4_194_304, _clicks),
        Table("histories", 2_097_152, _histories),
        Table("multihot", 1_048_576, _multihot),
    )
}
MORE_TABLES = {
    table.name: table
    for table in (
        Table("raw_clicks", 2_097_152, _raw_clicks),
        Table("clicks_polars", 4_194_304, _clicks, _by_polars),
        Table("clicks_duckdb", 4_194_304, _clicks, _by_duckdb),
        Table("histories_polars", 2_097_152, _histories, _by_polars),
        Table("histories_duckdb", 2_097_152, _histories, _by_duckdb),
        Table("sorted_log", 16_000_000, _clicks, _by_pyarrow, has_time=True),
    )
}
WIDE_TABLES = {
    table.name: table
    for table in (
        Table("wide_list", 16_384, _wide_list),
        Table("wide_columns", 16_384, _wide_columns),
    )
}
