"""Buffers are used again once nothing refers to them, and never before."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from merlin_lite import Dataset, Loader
from merlin_lite.backends.host.backend import HostBackend
from merlin_lite.backends.host.blocks import Blocks
from merlin_lite.backends.host.memory import empty
from merlin_lite.plan.budget import MIB

HOLDERS = {
    "slice": lambda array: array[5:6].reshape(1, 1),
    "tensor": lambda array: torch.from_numpy(array[5:])[:1],
    "memoryview": lambda array: np.ndarray(1, np.int64, array.data, 8),
    "arrow": pa.py_buffer,
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_buffer_comes_back_with_its_last_view(holder):
    with HostBackend(reused=64 * MIB).working("gather"):
        array = empty(MIB)
        address, view = array.ctypes.data, HOLDERS[holder](array)
        del array
        other = empty(MIB)
        assert other.ctypes.data != address
        before = pa.total_allocated_bytes()
        del view
        assert pa.total_allocated_bytes() == before
        assert empty(MIB - 100).ctypes.data == address


def test_no_more_than_the_limit_is_kept():
    before, blocks = pa.total_allocated_bytes(), Blocks(8 * MIB)
    arrays = [blocks.lend(size * MIB) for size in (1, 1, 20, *[1] * 30)]
    assert len({array.ctypes.data for array in arrays}) == len(arrays)
    del arrays
    assert pa.total_allocated_bytes() - before == 8 * MIB
    del blocks
    assert pa.total_allocated_bytes() == before


def test_sizes_that_are_no_longer_asked_for_do_not_pile_up():
    before, blocks = pa.total_allocated_bytes(), Blocks(1024 * MIB)
    for size in range(MIB, 4 * MIB, MIB // 8):
        assert len(blocks.lend(size)) == size
    assert pa.total_allocated_bytes() - before <= 6 * MIB


def test_batches_that_are_kept_stay_as_they_were(tmp_path):
    rows = 600_000
    pq.write_table(pa.table({"id": np.arange(rows)}), tmp_path / "a.parquet")
    with Loader(Dataset(tmp_path), 10_000, True, shuffle_window=65_536) as loader:
        kept = [
            (features["id"], features["id"].clone())
            for _ in range(2)
            for step, (features, _) in enumerate(loader)
            if step % 20 == 0
        ]
    assert len(kept) == 6
    assert all(batch.equal(copy) for batch, copy in kept)
