"""With thousands of columns, what each one costs beside its values is what fills memory."""

import gc

import pyarrow as pa
import pyarrow.parquet as pq

from merlin_lite import Dataset, Loader


def write(path, columns, rows):
    pq.write_table(pa.table({f"x{i}": range(i, i + rows) for i in range(columns)}), path)
    return path


def test_columns_leave_nothing_for_the_garbage_collector(tmp_path):
    def garbage(columns):
        path = write(tmp_path / f"{columns}.parquet", columns, 4)
        gc.collect()
        with Loader(Dataset(path), 2, shuffle=True) as loader:
            assert len(list(loader)) == 2
        return gc.collect()

    gc.disable()
    try:
        garbage(1)  # which imports and compiles
        assert garbage(500) < 500
    finally:
        gc.enable()
