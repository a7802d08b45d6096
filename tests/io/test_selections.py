import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from merlin_lite import DataError, Dataset, Loader
from merlin_lite.plan.selection import BitSelection, Composed, Kept
from merlin_lite.schema import ColumnSchema, Schema
from tests.support import read_columns

_PIECES = st.lists(
    st.tuples(st.sampled_from([0, 1, 7, 512, 513, 1500]), st.sampled_from([0, 0.002, 0.5, 1])),
    max_size=5,
)


def selection_of(masks):
    return BitSelection(np.array([len(m) for m in masks], np.int64), list(map(Kept.of, masks)))


@given(_PIECES, st.booleans(), st.integers(0, 9))
def test_a_selection_answers_as_its_mask_would(pieces, twice, seed):
    random = np.random.default_rng(seed)
    masks = [random.random(rows) < share for rows, share in pieces]
    selection, mask = selection_of(masks), np.concatenate([np.zeros(0, bool), *masks])
    if twice:
        second = random.random(mask.sum()) < 0.7
        selection = Composed(selection, selection_of(np.array_split(second, 3)))
        mask[mask.copy()] = second
    kept, rows = np.flatnonzero(mask), np.arange(len(mask) + 1)
    assert selection.count_before(rows).tolist() == kept.searchsorted(rows).tolist()
    assert selection.rows_at(np.arange(len(kept))).tolist() == kept.tolist()
    for start, stop in [(0, len(mask)), *np.sort(random.choice(rows, (5, 2))).tolist()]:
        assert selection.rows_in(start, stop).tolist() == [r for r in kept if start <= r < stop]


def write(folder, rows=200, **columns):
    table = pa.table({"id": np.arange(rows), **columns})
    pq.write_table(table, folder / "table.parquet", row_group_size=rows // 4)
    return folder / "table.parquet"


@pytest.mark.parametrize("shuffle", [False, True])
def test_whole_thinned_and_empty_row_groups(target, tmp_path, shuffle):
    items = [[[i] * (i % 3)] * (i % 2) for i in range(200)]
    kept = [3, 4, 49, *range(50, 100), *range(151, 199, 3)]
    dataset = target.dataset(write(tmp_path, items=items), filters=[("id", "in", kept)])
    read = read_columns(Loader(dataset, 7, shuffle, shuffle_window=20 if shuffle else None))
    assert sorted(zip(read["id"], read["items"], strict=True)) == [(i, items[i]) for i in kept]


@pytest.mark.parametrize(
    ("bad", "options", "message"),
    [
        ([None], {}, "nulls"),
        ([300], {"dtypes": {"x": "int8"}}, "300"),
        (
            [300],
            {"schema": Schema([ColumnSchema("x", properties={"domain": {"min": 0, "max": 9}})])},
            "row 77 of",
        ),
    ],
)
def test_only_kept_rows_can_be_at_fault(target, tmp_path, bad, options, message):
    path = write(tmp_path, x=[bad if i == 77 else [i % 9] for i in range(200)])
    good = target.dataset(path, filters=[("id", "!=", 77)], **options)
    assert read_columns(Loader(good, 64))["x"] == [[i % 9] for i in range(200) if i != 77]
    for other in 60, 10:  # in the same row group, and in another
        with pytest.raises(DataError, match=message):
            list(Loader(target.dataset(path, filters=[("id", "!=", other)], **options), 64))


@pytest.mark.parametrize(
    "options",
    [{}, {"memory_limit": "256KiB"}, {"shuffle": True}, {"shuffle": True, "sweeps": 2}],
    ids=str,
)
@pytest.mark.parametrize("worst", [1, 300])
def test_few_gaps_are_stepped_over(tmp_path, options, worst):
    rows, gone = np.arange(12_000), [0, 1, 7, 8, 2999, 3000, *range(4001, 9000, 97), 11_999]
    gone += range(9500, 10_500)  # too many, beside chunks that have few
    items = [[i] * (i % 3) for i in rows.tolist()]
    path = write(tmp_path, len(rows), items=items, x=np.where(rows == 4098, worst, 1))
    dataset = Dataset(path, filters=[("id", "not in", gone)], dtypes={"x": "int8"}, device="cpu")
    read = read_columns(Loader(dataset, 500, **options))
    found = list(zip(read["id"], read["items"], strict=True))
    expected = [(i, items[i]) for i in np.delete(rows, gone).tolist()]
    assert (sorted(found) if "shuffle" in options else found) == expected


def test_memory_follows_the_kept_rows(tmp_path):
    rows = 2_000_000
    table = pa.table({"id": np.arange(rows), "lot": np.arange(rows) % 100})
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=20_000, use_dictionary=False)
    dataset = Dataset(tmp_path, filters=[("lot", "==", 0)], device="cpu")
    loader = Loader(dataset, 1000, shuffle=True, threads=2)
    assert sorted(read_columns(loader)["id"]) == list(range(0, rows, 100))
    assert loader.stats()["peak_bytes"] < table.nbytes / 4


def test_a_filter_that_drops_the_nulls_keeps_the_page_decoder(tmp_path, scans):
    path = write(tmp_path, x=[i if i % 3 else None for i in range(200)])
    dataset = Dataset(path, filters=[("x", ">", 9)], decoder="pages", device="cpu").split([1])[0]
    scans.clear()
    assert read_columns(Loader(dataset, 64))["x"] == [i for i in range(10, 200) if i % 3]
    assert scans == []
    either = Dataset(path, filters=[[("x", ">", 9)], [("id", "==", 3)]], device="cpu")
    with pytest.raises(DataError, match="nulls in 'x'"):
        list(Loader(either, 64))


@pytest.mark.slow
def test_faults_in_every_chunk_do_not_cost_a_scan_each(tmp_path, scans):
    rows = np.arange(200_000)
    path = write(tmp_path, len(rows), x=np.where(rows % 10, 1, 300))
    dataset = Dataset(path, filters=[("x", "<", 9)], dtypes={"x": "int8"}, device="cpu")
    scans.clear()
    loader = Loader(dataset, 256, memory_limit="256KiB")
    assert read_columns(loader)["id"] == rows[rows % 10 > 0].tolist()
    assert sum(count for *_, count in scans) < 3 * len(rows)
