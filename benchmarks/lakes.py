"""Shuffled epochs of Delta and Iceberg tables, beside the very same files as plain Parquet.

The two take turns, and a rate is the median of the epochs after the first. It counts the rows
that are delivered, so deleted ones are work that earns nothing.
"""

import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import write_deltalake
from pyiceberg.catalog.sql import SqlCatalog

from benchmarks.command import Record, add_table_options, count, new_parser, outcome, report
from benchmarks.delta_log import delete_by_vectors
from benchmarks.tables import TABLES
from merlin_lite import Dataset, Loader

TARGET = 0.9
FORMATS = {
    "table": "",
    "form": "",
    "open_s": ".3f",
    "rows_per_s": ",.0f",
    "of_plain": ".0%",
    "target": "",
}


def _delta(rows: pa.Table, folder: Path, settings: dict[str, str] | None = None) -> Path:
    write_deltalake(folder, rows, configuration=settings)
    return folder


def _thinned_delta(rows: pa.Table, folder: Path) -> Path:
    _delta(rows, folder, {"delta.enableDeletionVectors": "true"})
    delete_by_vectors(folder, lambda file: range(0, pq.read_metadata(file).num_rows, 100))
    return folder


def _renamed_iceberg(rows: pa.Table, folder: Path) -> Any:
    catalog = SqlCatalog("benchmark", uri="sqlite:///:memory:", warehouse=folder.as_uri())
    catalog.create_namespace("db")
    table = catalog.create_table("db.t", rows.schema)
    table.append(rows)
    with table.update_schema() as schema:
        for name in rows.column_names:
            schema.rename_column(name, f"new_{name}")
    return table


FORMS: dict[str, Callable[[pa.Table, Path], Any]] = {
    "delta": _delta,
    "mapped": partial(_delta, settings={"delta.columnMapping.mode": "name"}),
    "1% deleted": _thinned_delta,
    "iceberg": _renamed_iceberg,
}


def _rate(loader: Loader) -> float:
    started = time.perf_counter()
    for _ in loader:
        pass
    rate = loader.dataset.num_rows / (time.perf_counter() - started)
    loader.stop()  # or it would read ahead during the other's turn
    return rate


def measure(rows: pa.Table, form: str, root: Path, epochs: int) -> Record:
    table, plain = FORMS[form](rows, root / "table"), root / "plain"
    started = time.perf_counter()
    dataset = Dataset(table, device="cpu")
    open_s = time.perf_counter() - started
    plain.mkdir()
    for file in (root / "table").rglob("*.parquet"):
        (plain / file.name).hardlink_to(file)
    loaders = [Loader(own, 8_192, shuffle=True) for own in (dataset, Dataset(plain, device="cpu"))]
    turns = [list(map(_rate, loaders)) for _ in range(1 + epochs)][1:]
    ratio = statistics.median(ours / theirs for ours, theirs in turns)
    return {
        "form": form,
        "open_s": open_s,
        "rows_per_s": statistics.median(ours for ours, _ in turns),
        "of_plain": ratio,
        "target": outcome(ratio, least=TARGET),
    }


def run(args: Any) -> Iterator[Record]:
    for name in args.tables:
        rows = pq.read_table(TABLES[name].write(args.data, args.scale))
        for form in args.forms:
            with tempfile.TemporaryDirectory(dir=args.data) as root:
                yield {"table": name} | measure(rows, form, Path(root).resolve(), args.epochs)


def main() -> None:
    parser = new_parser(__doc__)
    add_table_options(parser, TABLES)
    parser.set_defaults(tables=["clicks", "histories"], scale=0.25)
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=list(FORMS))
    parser.add_argument("--epochs", type=count, default=5)
    args = parser.parse_args()
    report(run(args), FORMATS, args)


if __name__ == "__main__":
    main()
