"""Work that is larger than a kernel's grid."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from merlin_lite import (
    Dataset,
    EmbeddingOperator,
    Hash,
    Loader,
    Negatives,
    NextItem,
    Padding,
    Stack,
)
from tests.simulator import Machine

CONVERSIONS = {"fill_null": -1, "encode": {"text": Hash(99)}, "dtypes": {"holes": "float16"}}
TRANSFORMS = [
    EmbeddingOperator(np.arange(400, dtype=np.float32).reshape(-1, 4), "id"),
    Padding(3, columns=["padded"]),
    Stack("stacked", ["id", "twice"]),
    NextItem("ragged", max_length=3, crop="random"),
    Negatives("next", 2, counts=np.arange(99), exclude="ragged"),
    Negatives("text", 2, shared=True),
]


def write_table(path, rows):
    ids = np.arange(rows)
    offsets = np.append(0, np.cumsum(ids % 7))
    lists = pa.ListArray.from_arrays(offsets, np.arange(offsets[-1], dtype=np.int32))
    table = pa.table(
        {
            "id": ids,
            "twice": 2 * ids,
            "ragged": lists,
            "padded": lists,
            "nested": pa.ListArray.from_arrays(np.arange(rows + 1) // 2 * 2, lists),
            "holes": pa.array(ids.astype(np.int8), mask=ids % 3 == 0),
            "text": pa.array(ids - 9, mask=ids % 5 == 0).cast(pa.string()),
        }
    )
    pq.write_table(table, path, row_group_size=rows // 8)


def check_against_the_host(target, path, rows):
    def one_batch(dataset):
        options = {"shuffle_window": "all", "memory_limit": "16GiB", "transforms": TRANSFORMS}
        ((features, _),) = Loader(dataset, rows, shuffle=True, **options)
        return {name: tensor.cpu() for name, tensor in features.items()}

    write_table(path, rows)
    found = one_batch(target.dataset(path, **CONVERSIONS))
    expected = one_batch(Dataset(path, device="cpu", **CONVERSIONS))
    assert list(found) == list(expected)
    assert [name for name in found if not torch.equal(found[name], expected[name])] == []


def test_kernels_loop_over_what_lies_beyond_a_small_grid(gpu_target, tmp_path, monkeypatch):
    monkeypatch.setattr("merlin_lite.backends.cuda.launch._MOST_BLOCKS", 2)
    check_against_the_host(gpu_target, tmp_path / "a.parquet", rows=4_001)
    if Machine.active and gpu_target.decoder == "cudf":
        # This is the test that runs under compute-sanitizer, so it must leave no kernel out.
        from merlin_lite.backends.cuda.gpu import kernel_source

        kernels = re.findall(r"(?m)^KERNEL\((\w+)", kernel_source())
        assert set(Machine.active.kernels) == set(kernels)


@pytest.mark.gpu
@pytest.mark.parametrize("target", ["hardware-arrow", "hardware-cudf"], indirect=True)
def test_a_batch_that_outgrows_the_full_grid(target, tmp_path):
    check_against_the_host(target, tmp_path / "a.parquet", rows=12_000_001)
