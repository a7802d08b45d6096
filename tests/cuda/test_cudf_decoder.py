"""What cuDF is asked to decode, with which memory, and what becomes of its failures."""

import itertools
import threading
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from merlin_lite import DataError, Dataset, DeviceError, Loader
from merlin_lite._storage.files import LocalFile
from tests.simulator import simulate
from tests.support import batch_ids, flat, numbered_table, read_columns, write_layout


def mixed_table(rows):
    """Columns that cuDF decodes, between some with several leaves."""
    ids = range(rows)
    return pa.table(
        {
            "id": pa.array(ids, pa.uint16()),
            "pair": [{"a": i, "b": [str(i)]} for i in ids],
            "nested": [[[i] * (i % 3), []] for i in ids],
            "text": list(map(str, ids)),
            "flag": [i % 2 == 0 for i in ids],
        }
    )


@pytest.fixture
def a_call_for_each_row_group(monkeypatch):
    monkeypatch.setattr("merlin_lite._sources.parquet.cudf_pieces._MOST_CALL_BYTES", 1)


@pytest.fixture
def folder(tmp_path):
    return write_layout(tmp_path, [[100] * 6])


def test_cudf_decodes_off_the_default_stream_from_a_pool(folder):
    with simulate(gpus=2) as machine:
        import rmm

        assert flat(batch_ids(Loader(Dataset(folder, device=1), 64))) == list(range(600))
        assert [read.rows for read in machine.parquet_reads] == [600]
        for read in machine.parquet_reads:
            assert read.stream != machine.default_streams[1].handle
            assert isinstance(read.resource, rmm.mr.CudaAsyncMemoryResource)
            assert read.scratch_resource is read.resource
        assert set(machine.ranges) == {"merlin_lite decode", "merlin_lite gather"}


@pytest.mark.usefixtures("a_call_for_each_row_group")
def test_reads_at_the_same_time_have_streams_of_their_own_which_are_reused(folder):
    with simulate(gpus=1) as machine:
        import pylibcudf

        read, together = pylibcudf.io.parquet.read_parquet, threading.Barrier(2, timeout=60)
        calls = itertools.count()

        def read_the_first_two_together(*arguments, **options):
            if next(calls) < 2:
                together.wait()
            return read(*arguments, **options)

        pylibcudf.io.parquet.read_parquet = read_the_first_two_together
        loader = Loader(Dataset(folder, device=0), 64, threads=2)
        assert batch_ids(loader) == batch_ids(loader)
        assert len({read.stream for read in machine.parquet_reads}) == 2
        assert len(machine.streams) == 3


def test_cudf_gets_the_memory_that_torch_has_cached(folder):
    with simulate(gpus=1, memory=1 << 20) as machine:
        machine.memory.cached_bytes = 1 << 20
        assert flat(batch_ids(Loader(Dataset(folder, device=0), 64))) == list(range(600))
        assert machine.parquet_reads


@pytest.mark.usefixtures("a_call_for_each_row_group")
def test_threads_that_start_together_share_one_pool(folder, monkeypatch):
    with simulate(gpus=1) as machine:
        import rmm

        pool = rmm.mr.CudaAsyncMemoryResource
        monkeypatch.setattr(pool, "__init__", lambda *_, **__: time.sleep(0.2))
        list(Loader(Dataset(folder, device=0), 64, threads=4))
        reads = machine.parquet_reads
        assert len({pool for read in reads for pool in (read.resource, read.scratch_resource)}) == 1


def test_columns_that_cudf_cannot_decode_go_through_arrow(tmp_path):
    table = pa.table({"a": [1, 2], "half": np.float16([0.5, 1.5]), "old": [3, 4]})
    pq.write_table(
        table, tmp_path / "a.parquet", compression={"a": "zstd", "half": "zstd", "old": "lz4"}
    )
    with simulate(gpus=1) as machine:
        features, _ = next(Loader(Dataset(tmp_path, device=0, decoder="cudf"), 2))
        assert {name: tensor.tolist() for name, tensor in features.items()} == table.to_pydict()
        assert [list(read.columns) for read in machine.parquet_reads] == [["a"]]


def test_nested_lists_go_through_arrow_only_in_their_legacy_form(shared_data, tmp_path):
    legacy = shared_data / "parquet-testing" / "old_list_structure.parquet"
    table = pq.read_table(legacy)
    pq.write_table(table, modern := tmp_path / "modern.parquet")
    with simulate(gpus=1) as machine:
        for path, reads in (legacy, 0), (modern, 1):
            assert read_columns(Loader(Dataset(path, device=0), 2)) == table.to_pydict()
            assert len(machine.parquet_reads) == reads


def test_cudf_is_given_only_the_columns_that_it_decodes(tmp_path, monkeypatch):
    table = mixed_table(300)
    pq.write_table(table, tmp_path / "a", row_group_size=100, write_page_index=True)
    with simulate(gpus=1):
        import pylibcudf

        dataset, given = Dataset(tmp_path, device=0, columns=["nested", "flag", "id"]), []
        source = pylibcudf.io.SourceInfo
        monkeypatch.setattr(pylibcudf.io, "SourceInfo", lambda s: given.extend(s) or source(s))
        list(Loader(dataset, 100, threads=1))
    excerpts = [pq.ParquetFile(pa.BufferReader(data.getbuffer())) for data in given]
    assert [excerpt.num_row_groups for excerpt in excerpts] == [3]
    assert not any(e.metadata.row_group(0).column(0).has_offset_index for e in excerpts)
    found = pa.concat_tables(excerpt.read() for excerpt in excerpts)
    assert found.to_pydict() == table.select(["nested", "flag", "id"]).to_pydict()


def test_each_byte_that_cudf_decodes_is_read_once(tmp_path, monkeypatch):
    pq.write_table(numbered_table(5000), tmp_path / "a", write_page_checksum=True)
    dataset, asked, read = Dataset(tmp_path), [], LocalFile.read_ranges
    ((_, end),) = dataset._data.source.row_group(0).byte_ranges("items")
    monkeypatch.setattr(LocalFile, "read_ranges", lambda *a: asked.extend(a[1]) or read(*a))
    with simulate(gpus=1) as machine:
        list(Loader(dataset.to(0), 5000))
        assert len(machine.parquet_reads) == 1
    assert asked == [(4, end)]


def test_one_call_takes_the_row_groups_of_all_files_that_store_them_alike(tmp_path):
    write_layout(tmp_path, [[10, 20], [30], [5]])
    narrow = numbered_table(30, 30)
    narrow = narrow.set_column(0, "id", narrow["id"].cast(pa.int8()))
    pq.write_table(narrow, tmp_path / "part_1.parquet")
    with simulate(gpus=1) as machine:
        assert flat(batch_ids(Loader(Dataset(tmp_path, device=0), 8))) == list(range(65))
        assert [read.rows for read in machine.parquet_reads] == [35, 30]


def test_a_call_is_split_before_a_column_has_more_values_than_cudf_counts(folder, monkeypatch):
    monkeypatch.setattr("merlin_lite._sources.parquet.cudf._MOST_VALUES", 600)
    with simulate(gpus=1) as machine:
        assert flat(batch_ids(Loader(Dataset(folder, device=0), 64))) == list(range(600))
        assert [read.rows for read in machine.parquet_reads] == [300, 300]


def test_a_row_group_with_fewer_values_than_rows_is_left_to_the_host(tmp_path):
    path = tmp_path / "a.parquet"
    with pq.ParquetWriter(path, pa.schema({"x": pa.int8()})) as writer:
        for rows in 20, 37, 20:
            writer.write_table(pa.table({"x": np.ones(rows, np.int8)}))
    # The row group's own count is the footer's last 37: an i64 field, stored doubled.
    before, _, after = path.read_bytes().rpartition(bytes([0x16, 2 * 37]))
    path.write_bytes(before + bytes([0x16, 2 * 38]) + after)
    assert pq.read_metadata(path).row_group(1).num_rows == 38
    with simulate(gpus=1) as machine:
        with pytest.raises(DataError, match=r"row group 1 .* should have 38 rows"):
            list(Loader(Dataset(tmp_path, device=0), 100))
        assert {read.rows for read in machine.parquet_reads} == {40}


def test_a_failed_call_is_traced_to_its_row_group(folder):
    path = folder / "part_0.parquet"
    start = pq.read_metadata(path).row_group(4).column(0).data_page_offset
    with path.open("r+b") as file:
        file.seek(start + 40)
        file.write(b"\xff" * 150)
    with simulate(gpus=1), pytest.raises(DataError, match=r"read row group 4 of \S*parquet: "):
        list(Loader(Dataset(folder, device=0), 600))


@pytest.mark.parametrize("partitions", [None, 2, 40])
def test_frames_are_those_that_arrow_would_make(gpu_target, tmp_path, partitions):
    table = mixed_table(120).append_column("when", pa.array(range(120), pa.timestamp("ms")))
    table = table.append_column("gaps", pa.array([None, 1.5] * 60))
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=50)
    torch.cuda.set_device(gpu_target.device)
    frames = []
    for source in tmp_path, table:
        dataset = gpu_target.dataset(source).repartition(partitions or 3)
        frames.append(list(dataset.to_iter()) if partitions else [dataset.head(110)])
    for ours, arrows in zip(*frames, strict=True):
        if gpu_target.decoder == "cudf":
            ours, arrows = ours.to_arrow(), arrows.to_arrow()
        assert ours.equals(arrows)


def test_cudf_decodes_frames_unless_they_are_a_small_part_of_a_row_group(tmp_path):
    pq.write_table(mixed_table(120), tmp_path / "a.parquet", row_group_size=50)
    with simulate(gpus=1) as machine:
        dataset = Dataset(tmp_path, device=0)
        assert len(dataset.head()) == 5
        assert not machine.parquet_reads
        assert [len(frame) for frame in dataset.to_iter()] == [50, 50, 20]
        served = ["id", "nested", "text", "flag"]
        assert [read[:2] for read in machine.parquet_reads] == [(served, n) for n in (50, 50, 20)]
        assert [len(frame) for frame in dataset.to_iter("id", [2, 0])] == [20, 50]


def test_the_simulator_refuses_a_path_from_a_loader(folder, monkeypatch):
    monkeypatch.setattr(threading.current_thread(), "name", "merlin_lite")
    with simulate(gpus=1):
        import pylibcudf

        with pytest.raises(AssertionError, match="bytes, not a path"):
            pylibcudf.io.SourceInfo([str(folder / "part_0.parquet")])


@pytest.mark.parametrize(
    ("thrown", "raised", "message"),
    [
        *(
            (kind, DataError, r'part_0\.parquet.*cuDF failed \(broken\); decoder="arrow"')
            for kind in (IndexError, OverflowError, RuntimeError, TypeError, ValueError)
        ),
        (MemoryError, DeviceError, "GPU 0 ran out of memory in the loader's decode stage"),
    ],
)
def test_whatever_libcudf_throws_is_explained(folder, monkeypatch, thrown, raised, message):
    def fail(*_, **__):
        raise thrown("broken")

    with simulate(gpus=1):
        monkeypatch.setattr("pylibcudf.io.parquet.read_parquet", fail)
        with pytest.raises(raised, match=message):
            next(Loader(Dataset(folder, device=0), 64))
