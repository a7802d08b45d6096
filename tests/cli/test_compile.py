import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import run_python

LOAD = """
import sys
from numba.core import event
from merlin_lite import Dataset, Hash, Loader, Padding, Stack

encode = {"user": Hash(1000), "words": Hash(50), "large": Hash(7), "kind": Hash(3)}
layouts = [], [Padding(5, columns="items", side="left"), Stack("dense", ["price", "score"])]
orders = [
    {},
    {"shuffle": True},
    {"shuffle": True, "shuffle_window": 100},
    {"shuffle": True, "shuffle_window": 20_000, "global_size": 3, "global_rank": 2},
    {"shuffle": True, "cache": True},
    {"shuffle": True, "memory_limit": "16MiB"},
]
with event.install_recorder("numba:compile") as compiled:
    for path in sys.argv[1:]:
        dataset = Dataset(path, device="cpu", encode=encode, fill_null=0)
        for transforms in layouts:
            for order in orders:
                with Loader(dataset, 1000, transforms=transforms, **order) as loader:
                    assert sum(1 for _ in loader) >= 20
print(*{own.data["dispatcher"].__name__ for _, own in compiled.buffer})
"""


def table(rows=60_000):
    rng = np.random.default_rng(0)
    offsets = np.append(0, rng.integers(0, 6, rows).cumsum())

    def numbers(dtype, count=rows):
        return pa.array(rng.integers(0, 100, count).astype(dtype), mask=rng.random(count) < 0.1)

    def lists(items):
        return pa.ListArray.from_arrays(offsets, items, mask=pa.array(rng.random(rows) < 0.1))

    return pa.table(
        {
            "flag": numbers(bool),
            "day": numbers(np.int16),
            "price": numbers(np.float32),
            "score": numbers(np.float32),
            "time": numbers(np.int64),
            "large": numbers(np.int32),
            "user": pa.array(np.arange(rows)).cast(pa.string()),
            "kind": numbers(np.int8).cast(pa.string()).dictionary_encode(),
            "items": lists(numbers(np.int32, offsets[-1])),
            "words": lists(numbers(np.int8, offsets[-1]).cast(pa.large_string())),
        }
    )


@pytest.mark.slow
def test_it_leaves_nothing_to_compile(tmp_path):
    kernels = {"NUMBA_CACHE_DIR": str(tmp_path / "kernels")}
    report = run_python("-m", "merlin_lite", "compile", "--json", **kernels).stdout
    assert list(json.loads(report)) == ["seconds"]

    styles = [
        {"row_group_size": 7000},
        {"compression": "zstd", "use_dictionary": False, "data_page_version": "2.0"},
        {"use_dictionary": False, "column_encoding": {"user": "DELTA_BYTE_ARRAY"}},
    ]
    paths = [tmp_path / f"{number}.parquet" for number in range(len(styles))]
    for path, style in zip(paths, styles, strict=True):
        pq.write_table(table(), path, **style)
    assert run_python("-c", LOAD, *paths, **kernels).stdout.split() == []
