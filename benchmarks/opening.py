"""The first batch from many small files or row groups, beside pyarrow's read_table of them all.

Each runs in a fresh process, with the files in the page cache. The times of the first batch and
of the whole shuffled epoch include the opening. The target for the ratio is at most 2.
"""

import argparse
import io
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.dataset  # or read_table would import it while it is timed
import pyarrow.parquet as pq

from benchmarks.command import Record, new_parser, outcome, report
from benchmarks.isolation import ResidentMemory, in_fresh_process
from benchmarks.tables import TABLES
from merlin_lite import Dataset, Loader

ROWS_PER_FILE = 100
# With all 39 columns, the footer of 50,000 row groups alone takes gigabytes to parse.
GROUP_COLUMNS = ["dense_0", "id_0", "id_12", "id_25"]
MOST_RATIO = 2
FORMATS = {
    "files": ",",
    "row_groups": ",",
    "open_s": ".3f",
    "first_batch_s": ".3f",
    "pyarrow_s": ".3f",
    "ratio": ".2f",
    "target": "",
    "epoch_s": ".3f",
    "peak_MiB": ",.0f",
}


def measure(folder: str, expected_rows: int) -> Record:
    memory, started = ResidentMemory(), time.perf_counter()
    dataset = Dataset(folder, device="cpu")
    opening = time.perf_counter() - started

    loader = Loader(dataset, 8_192, shuffle=True, targets="id_0")
    batches = iter(loader)
    rows = len(next(batches)[1])
    first_batch = time.perf_counter() - started
    rows += sum(len(target) for _, target in batches)
    if rows != expected_rows:
        raise SystemExit(f"The loader gave {rows:,} of {expected_rows:,} rows.")
    return {
        "open_s": opening,
        "first_batch_s": first_batch,
        "epoch_s": time.perf_counter() - started,
        "peak_MiB": memory.growth_mib(),
    }


def time_pyarrow(folder: str) -> float:
    started = time.perf_counter()
    pq.read_table(folder)
    return time.perf_counter() - started


def compare(table: pa.Table, files: int, groups: int) -> Record:
    """Each file holds `table`, in so many row groups."""
    content = io.BytesIO()
    pq.write_table(table, content, row_group_size=len(table) // groups)
    with tempfile.TemporaryDirectory() as folder:
        for number in range(files):
            Path(folder, f"part_{number}.parquet").write_bytes(content.getbuffer())
        ours = in_fresh_process(measure, folder, files * len(table))
        theirs = in_fresh_process(time_pyarrow, folder)
    ratio = ours["first_batch_s"] / theirs
    verdict = {"ratio": ratio, "target": outcome(ratio, most=MOST_RATIO)}
    return {"files": files, "row_groups": files * groups, "pyarrow_s": theirs} | ours | verdict


def run(args: argparse.Namespace) -> Iterator[Record]:
    def clicks(rows: int) -> pa.Table:
        return pa.table(TABLES["clicks"].features(np.random.default_rng(0), rows))

    for files in args.files:
        yield compare(clicks(ROWS_PER_FILE), files, 1)
    for groups in args.groups:
        yield compare(clicks(groups).select(GROUP_COLUMNS), 1, groups)


def main() -> None:
    parser = new_parser(__doc__)
    add = parser.add_argument
    add("--files", nargs="*", type=int, default=[10_000], help="of 100 rows and 39 columns")
    add("--groups", nargs="*", type=int, default=[50_000], help="of 1 row and 4 columns, in a file")
    args = parser.parse_args()
    report(run(args), FORMATS, args)


if __name__ == "__main__":
    main()
