"""The page decoder starts at any row, goes on from there, and reads little else."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from merlin_lite import Dataset, Hash, Loader, Vocabulary
from merlin_lite._columns.flatten import flatten
from merlin_lite._sources.kept import Memo
from merlin_lite._sources.parquet import thrift
from merlin_lite._sources.parquet.page_decoder import requests
from merlin_lite._sources.parquet.page_decoder.cursor import PageCursor
from merlin_lite._sources.parquet.page_decoder.decoder import PageDecoder
from merlin_lite._sources.parquet.page_decoder.headers import verify_pages
from merlin_lite.backends.host.backend import HostBackend
from tests.io.random_pages import KINDS, random_column, random_conversions, random_options
from tests.io.test_page_decoder import by_duckdb, by_polars
from tests.support import read_columns


class Pages:
    """Reads a file of one row group, and compares with the table that it was made from."""

    def __init__(self, path, table, **options):
        data = Dataset(path, **options)._data
        self.table, self.fields = table, data.fields(table.column_names, ())
        self.decode = PageDecoder(data.source, data.source.row_group, HostBackend(), 1 << 20)

    def read(self, start, stop, memo=None):
        columns = self.decode(0, range(start, stop), self.fields, Memo() if memo is None else memo)
        for field, column in zip(self.fields, columns, strict=True):
            expected = flatten(self.table[field.name][start:stop], field)
            assert column, field.name
            assert column.values.dtype == expected.values.dtype
            assert column.values.tobytes() == expected.values.tobytes(), (field.name, start, stop)
            assert np.array_equal(column.offsets, expected.offsets), (field.name, start, stop)

    def read_at_random(self, rng):
        rows, lanes = len(self.table), [[0, Memo()] for _ in range(3)]
        for lane in rng.integers(0, 3, 14):
            start, memo = lanes[lane]
            if start == rows or rng.random() < 0.3:
                start, memo = int(rng.integers(rows)), Memo()
            elif rng.random() < 0.3:
                start = int(rng.integers(start, rows))
            stop = min(rows, start + int(rng.geometric(rng.choice([1, 0.1, min(1, 3 / rows)]))))
            memo.room = int(rng.choice([0, 5000, 1 << 30]))
            self.read(start, stop, memo)
            lanes[lane] = stop, memo


@pytest.fixture
def inflated(monkeypatch):
    sizes, inflate = [], requests.inflate
    monkeypatch.setattr(requests, "inflate", lambda *a: sizes.append(a[2]) or inflate(*a))
    return sizes


@pytest.mark.parametrize(
    "seed", [*range(24), *(pytest.param(i, marks=pytest.mark.slow) for i in range(24, 100))]
)
def test_any_rows_by_many_cursors(tmp_path, upload, seed):
    rng, path = np.random.default_rng(seed), tmp_path / "a.parquet"
    rows, names = int(rng.choice([2, 70, 500, 5000])), rng.choice(list(KINDS), 6, False).tolist()
    fields, arrays = zip(*(random_column(rng, name, rows) for name in names), strict=True)
    table = pa.Table.from_arrays(list(arrays), schema=pa.schema(fields))
    pq.write_table(table, path, **random_options(rng, table.schema))
    place = upload(path) if seed % 3 == 0 else path
    Pages(place, table, **random_conversions(rng, names)).read_at_random(rng)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("write", [by_polars, by_duckdb])
def test_any_rows_of_other_writers(tmp_path, upload, write, seed):
    rng, path = np.random.default_rng(seed), tmp_path / "a.parquet"
    names = ["bool", "int8", "int32", "int64", "float32", "string"]
    table = pa.table({name: random_column(rng, name, 5000)[1] for name in names})
    write(table, path)
    Pages(path if seed else upload(path), table, **random_conversions(rng, names)).read_at_random(
        rng
    )


@pytest.mark.parametrize("is_remote", [False, True])
def test_only_a_window_of_a_large_page_is_held(tmp_path, upload, is_remote):
    rng, rows, path = np.random.default_rng(0), 100_000, tmp_path / "a.parquet"
    edges = np.append(0, rng.poisson(6, rows).cumsum())
    ids = rng.integers(0, 2**24, edges[-1])
    items = {
        "ids": ids,
        "literals": rng.random(len(ids)),
        "nulls": pa.array(ids, mask=np.arange(len(ids)) % 999 < 3),
    }
    table = pa.table({name: pa.ListArray.from_arrays(edges, own) for name, own in items.items()})
    by_duckdb(table, path)
    pages, memo = Pages(upload(path) if is_remote else path, table, fill_null=1), Memo()
    pages.read(0, rows)
    for start in range(20_000, rows, 20_000):
        pages.read(start, start + 15_000, memo)
    assert is_remote or sum(memo[PageCursor].held().values()) < table.nbytes / 5


@pytest.mark.parametrize("codec", ["none", "snappy"])
@pytest.mark.parametrize("rows", [100, 8192, 8193, 8192 + 33, 20_000])
def test_pages_that_did_not_shrink_are_read_in_place(tmp_path, monkeypatch, rows, codec):
    path, schema = tmp_path / "a.parquet", pa.schema([pa.field("x", pa.int64(), False)])
    table = pa.table([np.random.default_rng(0).integers(-(2**63), 2**63, 3 * rows)], schema)
    options = {"use_dictionary": False, "data_page_size": 8 * rows, "write_batch_size": rows}
    pq.write_table(table, path, compression=codec, data_page_version="1.0", **options)
    sizes, make_room = [], requests.Job.make_room
    monkeypatch.setattr(requests.Job, "make_room", lambda *a: sizes.append(a[1]) or make_room(*a))
    pages = Pages(path, table)
    pages.read_at_random(np.random.default_rng(rows))
    # The tag of a last literal of eight bytes is shorter, so that page goes through the buffer.
    assert (max(sizes) > 800) == (codec == "snappy" and rows == 8193)


def test_a_cursor_counts_all_the_memory_that_it_keeps(tmp_path):
    rng, rows = np.random.default_rng(0), 60_000
    late = np.arange(rows) * (np.arange(rows) > rows // 2)  # whose pages outgrow their buffer
    words = [f"word {i}" for i in rng.integers(0, 2**40, rows)]  # whose dictionary fills up
    table = pa.table({"late": late, "even": rng.integers(0, 99, rows), "words": words})
    table = table.append_column("few", pa.array(["a", "b"] * (rows // 2)))
    pq.write_table(table, tmp_path / "a.parquet", dictionary_pagesize_limit=300_000)
    pages, memo = Pages(tmp_path, table, encode=dict.fromkeys(["words", "few"], Hash(99))), Memo()
    for start in range(0, rows - 10_000, 10_000):
        pages.read(start, start + 10_000, memo)
    counted, before = sum(memo[PageCursor].held().values()), pa.total_allocated_bytes()
    memo.clear()
    assert before - pa.total_allocated_bytes() == pytest.approx(counted, rel=0.02)


def page(levels, values):
    """Of required int32 in required lists, with a run for each repetition level."""
    streams = [b"".join(bytes([2, level]) for level in levels), bytes([2 * len(levels), 1])]
    body = b"".join(len(own).to_bytes(4, "little") + own for own in streams)
    body += np.int32(values).tobytes()

    def fields(*numbers):
        return b"".join(thrift.integer(i + 1, n, thrift.INT32) for i, n in enumerate(numbers))

    return (
        fields(0, len(body), len(body))
        + thrift.struct(5, fields(len(levels), 0, 3, 3))
        + b"\0"
        + body
    )


def test_a_row_may_span_pages(tmp_path):
    path, kind = tmp_path / "a.parquet", pa.list_(pa.field("element", pa.int32(), False))
    table = pa.table([[[1], [2, 3, 4, 5, 6], [7], [8, 9]]], pa.schema([pa.field("x", kind, False)]))
    pages = (
        page([0, 0, 1], [1, 2, 3])
        + page([1, 1], [4, 5])
        + page([1, 0, 0], [6, 7, 8])
        + page([1], [9])
    )
    pq.write_table(table, path, compression="none", use_dictionary=False)
    footer = path.read_bytes()[-8 - pq.read_metadata(path).serialized_size : -8]
    size = thrift.find(footer, [thrift.path(4, 0, 1, 0, 3, 7)])
    footer = footer[: size.starts[0]] + thrift.integer(1, len(pages))[2:] + footer[size.stops[0] :]
    path.write_bytes(b"PAR1" + pages + footer + len(footer).to_bytes(4, "little") + b"PAR1")
    assert pq.read_table(path) == table
    for start in range(4):
        pages, memo = Pages(path, table), Memo()
        for row in range(start, 4):
            pages.read(row, row + 1, memo)
        pages.read(start, 4)


ROWS = 60_000


def written(folder, **options):
    rng = np.random.default_rng(0)
    items = pa.ListArray.from_arrays(np.arange(ROWS + 1) * 2, rng.integers(0, 2**40, 2 * ROWS))
    table = pa.table({"flat": rng.random(ROWS), "list": items})
    options = {"compression": "zstd", "use_dictionary": False, "data_page_size": 8000} | options
    pq.write_table(table, folder / "a.parquet", write_batch_size=100, **options)
    return folder / "a.parquet", table


@pytest.mark.parametrize(("column", "has_index"), [("flat", False), ("list", True)])
def test_pages_before_the_first_row_are_not_decompressed(tmp_path, inflated, column, has_index):
    path, table = written(tmp_path, write_page_index=has_index, data_page_version="1.0")
    Pages(path, table.select([column])).read(ROWS - 10, ROWS)
    assert len(inflated) == 1


def test_a_resume_and_the_last_rank_start_where_their_rows_do(tmp_path, inflated):
    path, table = written(tmp_path, write_page_index=True)
    whole, dataset = (
        pq.read_metadata(path).row_group(0).total_byte_size,
        Dataset(path, device="cpu"),
    )
    with Loader(dataset, 6000, shuffle=False) as loader:
        for _ in range(9):
            next(loader)
        state = loader.state_dict()
    resumed = Loader(dataset, 6000, shuffle=False)
    resumed.load_state_dict(state)
    for loader in resumed, Loader(dataset, 6000, shuffle=False, global_size=10, global_rank=9):
        inflated.clear()
        with loader:
            assert next(loader)[0]["flat"].tolist() == table["flat"][-6000:].to_pylist()
            assert whole / 11 < sum(inflated) < whole / 4


def test_pages_of_lists_are_counted_once(tmp_path, inflated):
    path, table = written(tmp_path, data_page_version="1.0")
    pages = Pages(path, table.select(["list"]))
    pages.read(ROWS - 10, ROWS)
    counted = len(inflated)
    pages.read(ROWS // 2 + 3000, ROWS // 2 + 3010)
    assert 0 < len(inflated) - counted < counted / 12


@pytest.mark.parametrize("room", [0, 1 << 30])
def test_lanes_fetch_and_decompress_each_page_about_once(tmp_path, upload, fetched, inflated, room):
    path, table = written(tmp_path, write_page_index=True)
    pages, memos, share = Pages(upload(path), table), [Memo() for _ in range(4)], ROWS // 4
    fetched.clear()
    for step in range(0, share, 500):
        for lane in 3, 2, 1, 0:
            memos[lane].room = room
            pages.read(lane * share + step, lane * share + step + 500, memos[lane])
    assert sum(inflated) < 1.1 * pq.read_metadata(path).row_group(0).total_byte_size
    assert sum(fetched) < 1.15 * path.stat().st_size
    assert not room or len(fetched) <= 4 * 5  # for each lane: two indexes, two columns and a rest


@pytest.mark.parametrize("is_split", [False, True])
@pytest.mark.parametrize(("shuffle", "most"), [(False, 0.3), (True, 0.5)])
def test_a_rank_fetches_little_beyond_its_rows(tmp_path, upload, fetched, shuffle, most, is_split):
    path, _ = written(tmp_path, write_page_index=True, data_page_size=1000)
    loaders = []
    for place in path, upload(path):
        dataset = Dataset(place, device="cpu")
        dataset = dataset.split([0.5, 0.5], seed=0)[0] if is_split else dataset
        loaders.append(Loader(dataset, 500, shuffle, seed=0, global_size=4, global_rank=1))
    fetched.clear()
    local, remote = map(read_columns, loaders)
    assert remote == local
    assert sum(fetched) < most * path.stat().st_size


def test_without_an_index_lanes_share_the_bytes_before_them(tmp_path, upload, fetched):
    path, table = written(tmp_path, write_page_index=False, data_page_version="1.0")
    pages, memos = Pages(upload(path), table), [Memo() for _ in range(4)]
    fetched.clear()
    for lane in 3, 1, 2, 0:
        memos[lane].room = 1 << 30
        pages.read(lane * ROWS // 4, lane * ROWS // 4 + 500, memos[lane])
    assert sum(fetched) < 1.1 * path.stat().st_size


def test_lanes_share_a_dictionary(tmp_path, monkeypatch):
    table = pa.table({"x": ["b", "a", "c"] * 500})
    pq.write_table(table, tmp_path / "a.parquet")
    pages = Pages(tmp_path, table, encode={"x": Vocabulary(["a", "b"])})
    seen, encode, memos = [], Vocabulary._encode, [Memo(), Memo()]
    monkeypatch.setattr(Vocabulary, "_encode", lambda *a: seen.append(len(a[1])) or encode(*a))
    for start, memo in zip([0, 700], memos, strict=True):
        pages.read(start, start + 100, memo)
    assert seen == [3, 100, 100]  # the last two are for the comparison


def test_a_wrong_offset_index_leaves_the_column_to_arrow(tmp_path):
    path, table = written(tmp_path, write_page_index=True)
    data = bytearray(path.read_bytes())
    index = int(Dataset(path)._data.source.row_group(0).cached.chunks.table["index"][0, 0])
    rows = thrift.find(bytes(data[index:]), [thrift.path(1, 0, 3)])
    data[index + rows.starts[5]] ^= 2
    path.write_bytes(data)
    pages, row = Pages(path, table), int(rows.numbers[5]) + 50
    flat, lists = pages.decode(0, range(row, row + 9), pages.fields, Memo())
    assert flat is None
    assert lists is not None


def test_a_remote_chunk_is_walked_once(tmp_path, upload, fetched):
    path, table = written(tmp_path, write_page_index=False)
    pages = Pages(upload(path), table)
    fetched.clear()
    pages.read(5000, 6000)
    assert sum(fetched) < 1.15 * path.stat().st_size
    fetched.clear()
    pages.read(50_000, 51_000)
    assert sum(fetched) < 0.15 * path.stat().st_size


def test_pages_after_a_dictionary_without_a_checksum_are_verified(tmp_path):
    chunks, path = [], tmp_path / "a.parquet"
    for is_checked in False, True:
        pq.write_table(pa.table({"x": [1, 2, 3] * 9}), path, write_page_checksum=is_checked)
        chunk, data = pq.read_metadata(path).row_group(0).column(0), path.read_bytes()
        split = chunk.data_page_offset
        chunks.append((data[4:split], data[split : 4 + chunk.total_compressed_size]))
    mixed = bytearray(chunks[0][0] + chunks[1][1])
    verify_pages(memoryview(mixed))
    mixed[-1] ^= 1
    with pytest.raises(OSError, match="checksum"):
        verify_pages(memoryview(mixed))
