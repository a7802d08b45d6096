"""Each rank makes the same views, and some of its own, and writes down what it read and got."""

import json
import os
import sys
from collections import Counter
from pathlib import Path

import dask.dataframe as dd
import pandas as pd
import torch.distributed as dist

from merlin_lite import Dataset, Loader
from merlin_lite._parallel import once
from merlin_lite._sources import dask_frame
from merlin_lite._sources.parquet.row_group import RowGroup
from merlin_lite._sources.text.csv import Csv
from tests.support import read_columns

work, record = Counter(), {}


def count_calls(owner, name):
    method = getattr(owner, name)
    setattr(owner, name, lambda *arguments: work.update([name]) or method(*arguments))


def views(folder):
    train, _ = Dataset(folder / "parquet").split([0.75, 0.25], by="user")
    fewer = Dataset(folder / "csv").downsample(0.5, where=[("user", "<", 20)])
    return Dataset.mix([train.filter([("id", "!=", 4)]), fewer], [3, 1], rows=240)


def partition(number, step):
    return pd.DataFrame({"id": range(0, 12, step or 1 + int(os.environ["RANK"]))}) + 12 * number


def lazy_frame(step):
    return dd.from_map(partition, range(10), step=step, meta={"id": "int64"})


def main(folder):
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    count_calls(RowGroup, "scan")
    count_calls(Csv, "survey")
    count_calls(dask_frame, "_summarise")
    once._VALUE_BYTES = 100
    once.PATIENCE_SECONDS = 60  # a busy machine must not pass for a dead rank
    mixed = views(folder)
    record["dask rows"] = Dataset(lazy_frame(1)).num_rows
    record["work"] = dict(work)

    loader = Loader(mixed, 16, shuffle=True)
    first, state = next(loader)[0]["id"].tolist(), loader.state_dict()
    loader.stop()
    resumed = Loader(views(folder), 16, shuffle=True)
    resumed.load_state_dict(state)
    record["ids"] = first + read_columns(resumed)["id"]

    record["own rows"] = [
        Dataset(folder / "parquet", filters=[("id", "!=", 5), ("user", "!=", rank * 999)]).num_rows,
        Dataset(folder / "csv", skiprows=1 + rank, names=["id", "user"]).num_rows,
        Dataset(lazy_frame(0)).num_rows,
    ]
    if rank == 1:
        record["alone"] = Dataset(folder / "parquet", filters=[("user", "==", 7)]).num_rows

    # Rank 0 draws a ticket and fails. Rank 1 must not wait for it for ever.
    once.PATIENCE_SECONDS = 0.2
    if rank == 0:
        try:
            once.map_once(lambda: "dropped", lambda _: 1 / 0, range(3), 1, [])
        except ZeroDivisionError:
            record["failed"] = True
    dist.barrier()
    record["taken over"] = list(once.map_once(lambda: "dropped", str, range(3), 1, []))

    (folder / f"{rank}.json").write_text(json.dumps(record))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
