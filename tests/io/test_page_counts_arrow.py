"""Arrow and cuDF trust the count in a page's header, so they get no chunk with a wrong one."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from merlin_lite import DataError, Dataset, Loader
from merlin_lite._sources.parquet import page_counts, thrift, whole_groups
from merlin_lite._sources.parquet.footer import footer_bytes
from merlin_lite._sources.parquet.page_decoder.headers import first_header
from merlin_lite._storage.files import LocalFile
from tests.io.test_page_counts import KINDS, ROWS, data_pages, miscount, table_of, write
from tests.simulator import simulate
from tests.support import read_columns

MISCOUNTED = "in column 'x', its pages do not hold the rows"


def source_of(place):
    return Dataset(place, device="cpu", fill_null=1)._data.source


def scanned(place, batch_rows):
    source = source_of(place)
    return pa.concat_tables(source.scan(0, source.schema.names, batch_rows))


def with_number(data, start, number):
    """In place of the one that starts there, and in as many bytes."""
    size = 1 + next(i for i, byte in enumerate(data[start:]) if byte < 128)
    digits = [2 * number >> 7 * i & 127 | 128 * (i < size - 1) for i in range(size)]
    return data[:start] + bytes(digits) + data[start + size :]


def resize_chunk(path, change):
    """As the footer tells it."""
    data, footer = path.read_bytes(), footer_bytes(LocalFile(str(path)))[0]
    size = thrift.find(memoryview(footer), [thrift.path(4, 0, 1, 0, 3, 7)])
    start = len(data) - len(footer) + int(size.starts[0])
    path.write_bytes(with_number(data, start, int(size.numbers[0]) + change))


def append_to_chunk(path, more):
    data, end = path.read_bytes(), source_of(path).row_group(0).byte_ranges("x")[0][1]
    path.write_bytes(data[:end] + more + data[end:])
    resize_chunk(path, len(more))


@pytest.mark.parametrize("writer", ["v1", "v2 plain", "polars"])
@pytest.mark.parametrize("kind", KINDS)
def test_no_row_of_a_miscounted_chunk_is_scanned(tmp_path, upload, kind, writer):
    path, table = tmp_path / "a.parquet", table_of(kind)
    write(path, table, writer)
    assert scanned(path, 70).to_pydict() == table.to_pydict()
    data, starts = path.read_bytes(), data_pages(path)
    for at, change in (starts[1], -1), (starts[1], 1), (starts[-1], -1):
        path.write_bytes(miscount(data, at, change))
        for source in source_of(path), source_of(upload(path)):
            for batch_rows in ROWS, 10:
                with pytest.raises(DataError, match=MISCOUNTED):
                    next(source.scan(0, ["x"], batch_rows))


def test_counts_that_add_up_before_the_last_page(tmp_path):
    path = tmp_path / "a.parquet"
    write(path, pa.table({"x": np.arange(1001)}), "v1 plain")
    path.write_bytes(miscount(path.read_bytes(), 4, 1))
    for batch_rows in 1001, 10:
        with pytest.raises(DataError, match=MISCOUNTED):
            scanned(path, batch_rows)


def test_a_page_that_arrow_would_skip_as_an_index(tmp_path):
    path = tmp_path / "a.parquet"
    write(path, table_of("flat"), "v1")
    path.write_bytes(with_number(path.read_bytes(), data_pages(path)[2] + 1, 1))
    with pytest.raises(DataError, match=MISCOUNTED):
        next(source_of(path).scan(0, ["x"], 10))


def test_each_way_to_arrow_and_cudf(tmp_path):
    # The last list would lose its last item.
    path, table = tmp_path / "a.parquet", pa.table({"x": [[1, 2, 3]] * 200})
    write(path, table, "v1 plain")
    path.write_bytes(miscount(path.read_bytes(), data_pages(path)[-1], -1))
    for read in (
        lambda: next(iter(Loader(Dataset(path, device="cpu", decoder="arrow"), 10))),
        lambda: Dataset(path, device="cpu").to_parquet(tmp_path / "copy"),
        lambda: Dataset(path, device="cpu").head(),
    ):
        with pytest.raises(DataError, match=MISCOUNTED):
            read()
    with simulate(gpus=1, cudf=True) as machine:
        with pytest.raises(DataError, match=MISCOUNTED):
            next(iter(Loader(Dataset(path, device=0, decoder="cudf"), 10)))
        assert not machine.parquet_reads


@pytest.mark.parametrize("small_file", [0, 1 << 30])
def test_among_many_small_row_groups(tmp_path, monkeypatch, small_file):
    monkeypatch.setattr(whole_groups, "_SMALL_FILE", small_file)
    path, table = tmp_path / "a.parquet", pa.table({"id": range(400), "x": [[1, 2, 3]] * 400})
    pq.write_table(table, path, row_group_size=2, write_page_checksum=True)
    at = pq.read_metadata(path).row_group(150).column(1).data_page_offset
    path.write_bytes(miscount(path.read_bytes(), at, -1))
    with pytest.raises(DataError, match=f"row group 150 .*{MISCOUNTED}"):
        list(Loader(Dataset(path, device="cpu"), 100))
    others = Loader(Dataset(path, device="cpu", columns="id"), 100)
    assert read_columns(others) == {"id": list(range(400))}


@pytest.mark.parametrize("oddity", ["short size", "padding", "index page", "long headers"])
def test_odd_but_sound_chunks_are_read(tmp_path, upload, oddity):
    path, table = tmp_path / "a.parquet", table_of("list")
    if oddity == "long headers":
        table = pa.table({"x": [letter * 4000 for letter in "abc"]})
    write(path, table, "v1", 1 if oddity == "long headers" else 50)
    if oddity == "short size":
        data, writer = path.read_bytes(), pq.read_metadata(path).created_by.encode()
        path.write_bytes(data.replace(writer, b"parquet-mr version 1.2.8".ljust(len(writer))))
        resize_chunk(path, -first_header(data[4:])[0])
    elif oddity == "padding":
        append_to_chunk(path, bytes(9))
    elif oddity == "index page":
        fields = zip((1, 2, 3), (1, 3, 3), strict=True)
        header = b"".join(thrift.integer(*field, thrift.INT32) for field in fields)
        append_to_chunk(path, header + thrift.struct(6, b"") + b"\0abc")
    for place in path, upload(path):
        assert scanned(place, ROWS) == scanned(place, 2) == pq.read_table(path) == table


def test_the_chunks_of_public_files_add_up(shared_data):
    paths = [path for path in shared_data.rglob("*.parquet") if path.is_file()]
    assert len(paths) >= 16
    for path in paths:
        file, footer = LocalFile(str(path)), pq.read_metadata(path)
        leaves = list(range(footer.num_columns))
        page_counts.confirm_file(file.read(0, file.size), footer, slice(None), leaves)
        source = source_of(path)
        for piece in range(footer.num_row_groups):
            group = source.row_group(piece)
            group.stored(leaves).stream(1)
            assert group.cached.chunks.confirmed[piece].all()


@pytest.mark.parametrize(("page_rows", "share", "requests"), [(1000, 1, 5), (100_000, 0.01, 4)])
def test_what_a_remote_chunk_costs(tmp_path, upload, fetched, page_rows, share, requests):
    path, values = tmp_path / "a.parquet", np.random.default_rng(0).integers(2**62, size=400_000)
    polars = pytest.importorskip("polars")
    polars.DataFrame({"x": values}).write_parquet(
        path, data_page_size=8 * page_rows, row_group_size=len(values)
    )
    group = source_of(upload(path)).row_group(0)
    stored = group.stored([0])
    fetched.clear()
    stored.stream(0.1)
    assert 0 < sum(fetched) <= 1.01 * share * path.stat().st_size
    assert len(fetched) <= requests + 1
    fetched.clear()
    group.stored([0]).stream(0.1)
    assert not fetched
