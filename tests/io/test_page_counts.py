"""No checksum covers the count in a page's header. A wrong one never gives a wrong row."""

from contextlib import nullcontext, suppress

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from merlin_lite import DataError, Dataset, Loader
from merlin_lite._sources.kept import Memo
from merlin_lite._sources.parquet import thrift
from merlin_lite._sources.parquet.page_decoder import counts
from merlin_lite._sources.parquet.page_decoder.headers import DICTIONARY, first_header
from tests.io.test_page_seeks import Pages

ROWS = 600


def table_of(kind, rows=ROWS):
    rng = np.random.default_rng(0)
    edges = np.append(0, rng.choice([0, 1, 3, 4], rows).cumsum())
    count = edges[-1] if "list" in kind else rows
    nulls = rng.random(count) < 0.5 * ("nulls" in kind)
    array = pa.array(rng.integers(2, 200, count), mask=nulls)
    array = pa.ListArray.from_arrays(edges, array) if "list" in kind else array
    return pa.table([array], pa.schema([pa.field("x", array.type, kind != "required")]))


def write(path, table, writer, page_rows=50):
    if writer == "polars":
        pytest.importorskip("polars").from_arrow(table).write_parquet(path, data_page_size=600)
        return
    pq.write_table(
        table,
        path,
        data_page_size=1,
        write_batch_size=page_rows,
        data_page_version="2.0" if "v2" in writer else "1.0",
        use_dictionary="plain" not in writer,
        write_page_index="index" in writer,
        write_statistics="bare" not in writer,
        write_page_checksum=True,
    )


def data_pages(path):
    """Where each one's header is."""
    chunk, data = pq.read_metadata(path).row_group(0).column(0), path.read_bytes()
    at, starts = 4, []
    while at < 4 + chunk.total_compressed_size:
        length, header = first_header(data[at:])
        starts += [at] * int(header["kind"] != DICTIONARY)
        at += length + int(header["stored"])
    return starts


def miscount(data, at, change):
    """With as many bytes for the count as before."""
    found = thrift.find(data[at:], [thrift.path(5, 1), thrift.path(8, 1)])
    start, stop = at + int(found.starts[0]), at + int(found.stops[0])
    number = 2 * max(0, int(found.numbers[0]) + change)
    digits = [number >> 7 * i & 127 | 128 for i in range(stop - start)]
    return data[:start] + bytes([*digits[:-1], digits[-1] & 127]) + data[stop:]


def read_all(pages, runs, room=0):
    """With one cursor. `Pages` compares each run with the table."""
    memo = Memo()
    memo.room = room
    for start, stop in runs:
        pages.read(start, stop, memo)


PARTS = [(0, 130), (130, 260), (260, 390), (390, 520), (520, ROWS)]
WRITERS = ["v1", "v1 plain", "v1 bare", "v1 index", "v2", "v2 index", "polars"]
KINDS = ["required", "flat", "nulls", "list", "list of nulls"]


@pytest.mark.parametrize(
    "is_thorough", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["some", "all"]
)
@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("kind", KINDS)
def test_a_wrong_count_gives_no_wrong_row(tmp_path, upload, kind, writer, is_thorough):
    path, table = tmp_path / "a.parquet", table_of(kind)
    write(path, table, writer)
    data, starts = path.read_bytes(), data_pages(path)
    assert len(starts) > 3
    for at in starts[:5] if is_thorough else starts[1:4]:
        for change in (-8, -1, 1, 2) if is_thorough else (-1, 1):
            path.write_bytes(miscount(data, at, change))
            for place in (upload(path), path)[: 1 + (is_thorough or at == starts[1])]:
                with pytest.raises(DataError, match="in column 'x'"):
                    read_all(Pages(place, table, fill_null=1), PARTS)
                # An index may lead past the damage.
                with suppress(DataError):
                    read_all(Pages(place, table, fill_null=1), PARTS[1:], (1 << 30) * (change > 0))


def test_a_loader_stops_before_the_first_shifted_row(tmp_path, upload):
    path, table = tmp_path / "a.parquet", pa.table({"x": np.arange(200_000)})
    write(path, table, "v1 plain", 1000)
    path.write_bytes(miscount(path.read_bytes(), data_pages(path)[100], -1))
    loader, rows = Loader(Dataset(upload(path), device="cpu"), 1000, memory_limit="512KiB"), []
    with pytest.raises(DataError, match="do not hold the rows"):
        rows.extend(row for batch, _ in loader for row in batch["x"].tolist())
    assert 0 < len(rows) <= 100_000
    assert rows == list(range(len(rows)))


@pytest.mark.parametrize("writer", ["v1 plain", "v1 plain index"])
def test_a_first_page_is_not_taken_for_a_dictionary(tmp_path, upload, writer):
    path, table = tmp_path / "a.parquet", table_of("flat")
    write(path, table, writer)
    data = bytearray(path.read_bytes())
    data[5] = 2 * DICTIONARY
    path.write_bytes(data)
    with pytest.raises(DataError, match="header is damaged"):
        Pages(upload(path), table).read(0, 100)


@pytest.mark.parametrize("writer", ["v1 plain", "v2 plain", "v1 plain index"])
@pytest.mark.parametrize("kind", KINDS)
def test_sound_pages_vouch_for_themselves(tmp_path, upload, fetched, kind, writer):
    path, table = tmp_path / "a.parquet", table_of(kind, 20_000)
    write(path, table, writer, 333)
    pages = Pages(upload(path), table, fill_null=1)
    pages.read(0, 1)
    fetched.clear()
    pages.read(0, 4000)
    assert sum(fetched) < 0.5 * path.stat().st_size


def test_large_pages_in_doubt_are_walked_by_headers(tmp_path, upload, fetched, monkeypatch):
    monkeypatch.setattr(counts, "_LARGE_PAGE", 1000)
    path, table = tmp_path / "a.parquet", table_of("list of nulls", 100_000)
    pytest.importorskip("polars").from_arrow(table).write_parquet(path, data_page_size=100_000)
    path.write_bytes(miscount(path.read_bytes(), data_pages(path)[-1], -1))
    pages = Pages(upload(path), table, fill_null=1)
    fetched.clear()
    with pytest.raises(DataError, match="do not hold the rows"):
        pages.read(0, 100)
    assert sum(fetched) < 0.3 * path.stat().st_size


@pytest.mark.parametrize("is_remote", [False, True])
@pytest.mark.parametrize("writer", ["v1 plain", "v2 plain", "v1 plain index", "v2 plain index"])
@pytest.mark.parametrize("kind", ["flat", "list"])
def test_seeks_around_a_wrong_count(tmp_path, upload, kind, writer, is_remote):
    path, table = tmp_path / "a.parquet", table_of(kind)
    for change, room in (-1, 0), (1, 0), (-1, 1 << 30):
        write(path, table, writer)
        starts = data_pages(path)
        path.write_bytes(miscount(path.read_bytes(), starts[len(starts) // 2], change))
        pages = Pages(upload(path) if is_remote else path, table)
        # A seek past the page, one before it, and a cursor's second seek.
        for runs in [(400, 450)], [(120, 450)], [(10, 20), (400, 450)], [(0, 20), (400, 450)]:
            # Only its index is asked about a remote page that is jumped over.
            is_unseen = "index" in writer and is_remote and runs[-1][0] == 400
            with nullcontext() if is_unseen else pytest.raises(DataError, match="in column 'x'"):
                read_all(pages, runs, room)


def test_counts_that_add_up_before_the_last_page_are_refused(tmp_path):
    path, table = tmp_path / "a.parquet", pa.table({"x": np.arange(1001)})
    pq.write_table(table, path, use_dictionary=False, data_page_size=1, write_batch_size=50)
    data = bytearray(path.read_bytes())
    count = thrift.find(bytes(data[4:]), [thrift.path(5, 1), thrift.path(8, 1)])
    data[4 + count.starts[0]] += 2
    path.write_bytes(data)
    with pytest.raises(DataError, match="do not hold the rows"):
        Pages(path, table).read(400, 450)
