"""Many small files or row groups are read as one chunk, to the same effect."""

from datetime import datetime

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from merlin_lite import DataError, Dataset, Loader
from merlin_lite._sources import small_pieces
from merlin_lite.schema import ColumnSchema, Schema
from tests.support import batch_ids, flat, read_columns, write_layout


@pytest.fixture(autouse=True)
def chunks(monkeypatch):
    """The pieces of each joined chunk, where four are many and eight rows are few."""
    monkeypatch.setattr(small_pieces, "MANY_PIECES", 4)
    monkeypatch.setattr(small_pieces, "SMALL_ROWS", 8)
    monkeypatch.setattr("merlin_lite._epochs.progress.Progress.likely_after", lambda *_: None)
    seen, decode = [], small_pieces.Joining.decode
    monkeypatch.setattr(
        small_pieces.Joining, "decode", lambda *a: seen.append(a[2].tolist()) or decode(*a)
    )
    return seen


@pytest.fixture(params=[0, 1 << 20], ids=["by ranges", "whole files"])
def either_way(request, monkeypatch):
    monkeypatch.setattr("merlin_lite._sources.parquet.whole_groups._SMALL_FILE", request.param)


def test_small_pieces_share_chunks_across_files_and_around_large_ones(target, tmp_path, chunks):
    write_layout(tmp_path, [[1, 2, 3], [], [4, 20, 1], [2], [8, 9, 1]])
    assert flat(batch_ids(Loader(target.dataset(tmp_path), 7))) == list(range(51))
    assert sorted(chunks) == [[0, 1, 2, 3], [5, 6, 7, 9]]


@pytest.mark.parametrize("filters", [None, [("id", "not in", [3, 4, 30, 31, 77])]])
@pytest.mark.parametrize("options", [{}, {"shuffle": True, "shuffle_window": 16}, {"cache": True}])
def test_the_batches_are_those_of_pieces_read_apart(
    tmp_path, monkeypatch, chunks, either_way, filters, options
):
    write_layout(tmp_path, [[3] * 9, [1], [30, 5, 0, 5], [7, 7]])

    def shares():
        dataset = Dataset(tmp_path, filters=filters)
        ranks = ({"global_size": 3, "global_rank": rank} for rank in range(3))
        return [batch_ids(Loader(dataset, 5, **rank, **options)) for rank in ranks]

    joined, count = shares(), len(chunks)
    monkeypatch.setattr(small_pieces, "MANY_PIECES", 1000)
    assert joined == shares()
    assert len(chunks) == count > 0


def test_keys_indexes_and_wider_types_are_supplied(tmp_path, chunks, either_way):
    for day, dtype in (1, "int8"), (2, "int64"):
        (folder := tmp_path / f"day={day}").mkdir()
        index = pd.RangeIndex(10 * day, 10 * day + 4, name="row")
        frame = pd.DataFrame({"a": range(4), f"only_{day}": 1.0}, index).astype({"a": dtype})
        frame.to_parquet(folder / "a.parquet", row_group_size=1)
    expected = {
        "a": [2, 3, 0, 1, 2, 3],
        "row": [12, 13, 20, 21, 22, 23],
        "day": [1, 1, 2, 2, 2, 2],
        "only_1": [1, 1, 0, 0, 0, 0],
    }
    for columns in list(expected), ["day"]:
        dataset = Dataset(tmp_path, columns=columns, fill_null=0, filters=[("row", ">", 11)])
        assert read_columns(Loader(dataset, 4)) == {name: expected[name] for name in columns}
    assert chunks


@pytest.mark.parametrize(
    ("last", "options", "message"),
    [
        (300, {"dtypes": {"a": "int8"}}, r"row group 5 of .*a\.parquet: .* the value 300"),
        (
            300,
            {"schema": Schema([ColumnSchema("a", dtype=int, properties={"domain": {"max": 9}})])},
            r"row 5 of .*a\.parquet \(row group 5\): .* the value 300",
        ),
        (datetime(9999, 1, 1), {}, r"a\.parquet has an INT96 timestamp outside"),
    ],
)
def test_a_bad_value_is_traced_to_its_place(tmp_path, chunks, last, options, message):
    table = pa.table({"a": [datetime(2000, 1, 1) if not options else 1] * 5 + [last]})
    path = tmp_path / "a.parquet"
    pq.write_table(table, path, row_group_size=1, use_deprecated_int96_timestamps=True)
    with pytest.raises(DataError, match=message):
        list(Loader(Dataset(path, **options), 6))
    assert chunks


def test_a_damaged_page_is_traced_to_its_row_group(tmp_path, chunks, either_way):
    path = write_layout(tmp_path, [[2] * 6], write_page_checksum=True) / "part_0.parquet"
    chunk, content = pq.read_metadata(path).row_group(2).column(0), bytearray(path.read_bytes())
    content[chunk.dictionary_page_offset + chunk.total_compressed_size - 1] ^= 1
    path.write_bytes(content)
    with pytest.raises(DataError, match=r"row group 2 of .*part_0\.parquet.*checksum"):
        list(Loader(Dataset(path), 12))
    assert chunks
