"""What needs no server: `memory://`, URLs, ranges, and the excerpts that cuDF reads."""

import sys
import uuid
from itertools import pairwise

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from merlin_lite import DataError, Dataset, Loader
from merlin_lite._storage.paths import find_files
from merlin_lite._storage.remote_file import coalesce
from merlin_lite._storage.remote_tree import RemoteTree
from merlin_lite._urls import Url, redact, shown
from tests.simulator import simulate
from tests.support import batch_ids, flat, numbered_table, read_columns

memory = fsspec.filesystem("memory")


@pytest.fixture
def folder():
    url = f"memory://{uuid.uuid4().hex}"
    memory.mkdir(url)
    yield url
    memory.rm(url, recursive=True)


@pytest.fixture
def reads(monkeypatch):
    """The ranges that are asked of any store."""
    asked, read = [], RemoteTree.fetch

    def recording(store, name, start, stop):
        asked.append((start, stop))
        return read(store, name, start, stop)

    monkeypatch.setattr(RemoteTree, "fetch", recording)
    return asked


def write(url, table, **options):
    with memory.open(url, "wb") as file:
        pq.write_table(table, file, **options)


def random_table(rows, columns=8):
    values = np.random.default_rng(0).integers(2**62, size=(columns, rows))
    return pa.table({f"c{i}": column for i, column in enumerate(values)})


def test_a_folder_in_memory(folder, target):
    write(f"{folder}/part_10.parquet", numbered_table(20, 30))
    write(f"{folder}/part_2.parquet", numbered_table(30), row_group_size=7)
    assert flat(batch_ids(Loader(target.dataset(folder), 8))) == list(range(50))


def test_the_root_of_a_store_can_be_globbed(folder):
    write(f"{folder}/a.parquet", numbered_table(3))
    assert Dataset(f"{folder[:-1]}?/*.parquet").num_rows == 3


def test_a_file_rewritten_at_the_same_size(folder, target):
    write(f"{folder}/a.parquet", pa.table({"id": [1, 2]}))
    dataset = target.dataset(folder)
    write(f"{folder}/a.parquet", pa.table({"id": [3, 4]}))
    with pytest.raises(DataError, match=r"a\.parquet: it has been changed"):
        list(Loader(dataset, 2))


class TestDrivers:
    def test_a_missing_one_gives_its_install_command(self, monkeypatch):
        monkeypatch.setitem(sys.modules, "gcsfs", None)
        monkeypatch.delitem(sys.modules["fsspec.registry"]._registry, "gs", raising=False)
        with pytest.raises(ImportError, match=r"gs://bucket/data needs.*pip install gcsfs"):
            Dataset("gs://user:password@bucket/data")

    def test_an_unknown_one(self):
        with pytest.raises(ValueError, match="no driver for s4://, in s4://bucket/data"):
            Dataset("s4://user:password@bucket/data")

    def test_a_chain(self):
        with pytest.raises(ValueError, match=r"zip://a::memory://b\.zip is a chain"):
            Dataset("zip://a::memory://user:password@b.zip")

    def test_options_that_are_no_dict(self, folder):
        with pytest.raises(TypeError, match=r"must be a dict, not a str\.$"):
            Dataset(folder, storage_options="password")

    def test_options_by_protocol(self, folder):
        write(f"{folder}/a.parquet", numbered_table(3))
        options = {"s3": {"anon": True}, "memory": {"colour": "red"}, "size": 1}
        (found,) = find_files([folder], options)
        assert found.file._tree._client().storage_options == {"colour": "red", "size": 1}


@pytest.mark.parametrize(
    ("url", "safe"),
    [
        ("s3://key:se/cr+et@bucket/a", "s3://bucket/a"),
        ("s3://key:12/secret@bucket/a", "s3://bucket/a"),
        ("s3://arn:aws:s3:r:1:accesspoint/a@b", "s3://arn:aws:s3:r:1:accesspoint/a@b"),
        ("ftp://me:p@ss@host:21/a@b", "ftp://host:21/a@b"),
        ("https://token@host/a?signature", "https://host/a"),
        ("https://host:8080/a@b#part", "https://host:8080/a@b"),
        ("https://[::1]:8080/a@b", "https://[::1]:8080/a@b"),
        ("az://container/a?sv=1&sig=2", "az://container/a"),
        ("s3://bucket/day=?/hour=1/part-?.parquet", "s3://bucket/day=?/hour=1/part-?.parquet"),
        ("simplecache::s3://key:secret@bucket/a", "simplecache::s3://bucket/a"),
        ("/data/me:you@home/a?b=c", "/data/me:you@home/a?b=c"),
    ],
)
def test_what_is_shown_of_a_url(url, safe):
    assert shown(url) == safe


def test_what_is_shown_of_a_message():
    options = {
        "headers": {"Authorization": "Bearer abc/def"},
        "client_kwargs": {"region_name": "north", "endpoint_url": "http://me:pw@host"},
        "auth": ("user", b"long-password"),
    }
    message = "abc%2Fdef, pw, (xlong-password) in north at 'http://host/a?redirected=secret' upward"
    assert redact(message, Url.parse("s3://bucket"), options) == (
        "***, ***, (x***) in north at 'http://host/a' upward"
    )


_ranges = st.lists(st.tuples(st.integers(0, 2000), st.integers(0, 300)), max_size=12).map(
    lambda pairs: [(start, start + length) for start, length in pairs]
)


class TestRanges:
    @given(_ranges)
    def test_runs_cover_them_with_little_waste(self, ranges):
        runs = coalesce(ranges)
        wanted = {byte for pair in ranges for byte in range(*pair)}
        fetched = {byte for pair in runs for byte in range(*pair)}
        assert wanted <= fetched
        assert len(fetched) <= 1.25 * len(wanted)
        assert all(before[1] < after[0] for before, after in pairwise(runs))

    def test_the_narrowest_gaps_are_closed(self):
        assert coalesce([(900, 1000), (0, 100), (170, 270), (280, 380)]) == [(0, 380), (900, 1000)]
        assert coalesce([(0, 100), (170, 270), (280, 380)]) == [(0, 100), (170, 380)]

    @given(_ranges)
    def test_any_are_read_exactly(self, folder, ranges):
        content = np.random.default_rng(0).bytes(2300)
        memory.pipe(f"{folder}/blob", content)
        (found,) = find_files([f"{folder}/blob"], None)
        read = [buffer.to_pybytes() for buffer in found.file.read_ranges(ranges)]
        assert read == [content[start:stop] for start, stop in ranges]

    def test_a_row_group_read_in_parts_takes_few_requests(self, folder, reads):
        table = random_table(40_000)
        write(f"{folder}/a.parquet", table, data_page_size=4096, use_dictionary=False)
        group = Dataset(folder)._data.source.row_group(0)
        ranges = group.byte_ranges("c1") + group.byte_ranges("c5")
        reads.clear()
        stream = group.file.open_ranges(ranges, share=0.25)
        reader = pq.ParquetFile(stream, metadata=group.footer, buffer_size=4096, pre_buffer=False)
        parts = reader.iter_batches(10_000, columns=["c1", "c5"], use_threads=False)
        assert pa.Table.from_batches(parts) == table.select(["c1", "c5"])
        total = sum(stop - start for start, stop in ranges)
        assert sum(stop - start for start, stop in reads) == total
        assert max(stop - start for start, stop in reads) < total / 7
        assert len(reads) <= 20  # for 80 pages


class TestCudf:
    @pytest.fixture
    def machine(self):
        with simulate(gpus=1, cudf=True) as machine:
            yield machine

    def test_it_decodes_remote_files(self, folder, machine):
        write(f"{folder}/a.parquet", numbered_table(30), row_group_size=10)
        loader = Loader(Dataset(folder, device=0, decoder="cudf"), 8)
        assert flat(batch_ids(loader)) == list(range(30))
        assert [read.columns for read in machine.parquet_reads] == [["id", "half", "items"]]

    def test_a_damaged_page_is_caught(self, folder, machine):
        write(f"{folder}/a.parquet", random_table(100), write_page_checksum=True)
        content = bytearray(memory.cat(f"{folder}/a.parquet"))
        content[300] ^= 1
        memory.pipe(f"{folder}/a.parquet", bytes(content))
        with pytest.raises(DataError, match=rf"{folder}/a\.parquet.*checksum"):
            list(Loader(Dataset(folder, device=0, decoder="cudf"), 8))

    def test_page_indexes_are_left_unread(self, folder, machine, reads):
        table = random_table(10)
        write(f"{folder}/a.parquet", table, write_page_index=True)
        dataset = Dataset(folder, device=0, decoder="cudf", columns="c0")
        ranges = dataset._data.source.row_group(0).byte_ranges("c0")
        reads.clear()
        assert read_columns(Loader(dataset, 8)) == table.select(["c0"]).to_pydict()
        assert (len(machine.parquet_reads), reads) == (1, ranges)
