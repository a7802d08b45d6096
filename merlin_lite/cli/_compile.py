"""`merlin-lite compile`: the host's kernels for Parquet, ahead of the first batch."""

import tempfile
import time
from itertools import product
from pathlib import Path
from typing import Any

import click
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from merlin_lite._columns.encoders import Hash
from merlin_lite._sources.parquet.page_decoder.headers import verify_pages
from merlin_lite._transforms.padding import Padding
from merlin_lite._transforms.stack import Stack
from merlin_lite.backends.host.narrow_columns import WIDTHS
from merlin_lite.cli._terminal import json_option, show, stopwatch
from merlin_lite.dataloader.torch import Loader
from merlin_lite.io.dataset import Dataset

_ROWS, _ROW_GROUP = 1 << 15, 1 << 13
# Each of these gathers in another way.
_ORDERS: list[dict[str, Any]] = [
    {"shuffle": False},
    {"shuffle": True, "shuffle_window": 1024},
    {"shuffle": True, "shuffle_window": _ROWS // 2, "lanes": 4},
]


@click.command("compile")
@json_option
def compile_kernels(as_json: bool) -> None:
    """Compile now what the first batch would wait for.

    This covers Parquet with scalars, lists and nulls, Hash, Padding and Stack, shuffled or not.
    The kernels are kept beside the package, or in NUMBA_CACHE_DIR.
    """
    started = time.perf_counter()
    with stopwatch("Compiling"), tempfile.TemporaryDirectory() as folder:
        _load_in_every_way(Path(folder, "sample.parquet"))
    report = {"seconds": time.perf_counter() - started}
    show(report, as_json, lambda _: [f"The kernels are ready, after {report['seconds']:.1f} s."])


def _load_in_every_way(path: Path) -> None:
    table = _sample()
    pq.write_table(table, path, _ROW_GROUP, compression="lz4", write_page_checksum=True)
    encode = {name: Hash(100) for name in table.column_names if name.startswith("hashed")}
    conversions: Any = {"encode": encode, "fill_null": 0, "dtypes": {"hashed_and_cast": "float32"}}
    transforms = [
        Padding(2, columns="padded", lengths=True),
        *(Stack(f"stack_{size}", [f"stacked_{size}"]) for size in WIDTHS),
    ]
    for decoder, order in product(("pages", "arrow"), _ORDERS):
        dataset = Dataset(path, device="cpu", decoder=decoder, **conversions)
        with Loader(dataset, 512, global_size=1, transforms=transforms, **order) as loader:
            next(loader)
    # As is done for cuDF.
    chunk = pq.read_metadata(path).row_group(0).column(0)
    pages = memoryview(path.read_bytes())[chunk.dictionary_page_offset :]
    verify_pages(pages[: chunk.total_compressed_size])


def _sample() -> pa.Table:
    numbers = np.arange(_ROWS)
    with_nulls, offsets = pa.array(numbers, mask=numbers == 1), np.arange(_ROWS + 1)
    lists, text = pa.ListArray.from_arrays(offsets, with_nulls), with_nulls.cast(pa.string())
    return pa.table(
        {
            **{f"plain_{size}": numbers.astype(f"i{size}") for size in WIDTHS},
            **{f"stacked_{size}": numbers.astype(f"i{size}") for size in WIDTHS},
            "wide": pa.FixedSizeListArray.from_arrays(numbers.repeat(3), 3),
            "lists": lists,
            "padded": lists,
            "long_lists": lists.cast(pa.large_list(pa.int64())),
            "null_lists": pa.ListArray.from_arrays(offsets, numbers, mask=with_nulls.is_null()),
            "nested": pa.ListArray.from_arrays(offsets, lists),
            "hashed_numbers": with_nulls,
            "hashed_text": text,
            "hashed_and_cast": text,
        }
    )
