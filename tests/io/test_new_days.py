"""Files that the filters exclude may arrive, whole or not, while a job runs.

Release 2b2ceaf saved the states in `filtered_format_1`. If a test of them fails, mend the code:
never the files.
"""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from merlin_lite import CheckpointError, DataError, Dataset, Loader
from tests.support import read_columns

FROZEN = Path(__file__).parent / "filtered_format_1"
WRITERS = {"parquet": lambda *both: pq.write_table(*both, 4), "csv": pyarrow.csv.write_csv}
UNTIL_2 = [("day", "<=", 2)]


def write_day(root, day, kind="parquet", rows=12):
    path = root / f"day={day}" / f"part-{rows}.{kind}"
    path.parent.mkdir(exist_ok=True)
    ids = pa.array(range(day * 100, day * 100 + rows), pa.int64())
    WRITERS[kind](pa.table({"id": ids}), path)
    return path


def loader(source, filters):
    dataset = Dataset(source, filters=filters, device="cpu")
    return Loader(dataset, 5, shuffle=True, shuffle_window=8, seed=3)


def ids(batches):
    return read_columns(batches)["id"]


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize(
    "filters",
    [
        [("day", "in", [1, 2])],
        [("id", ">=", 100), ("id", "<", 300)],
        [("id", ">=", 104), ("id", "<", 300)],
        [("day", "in", [1, 2]), ("id", "!=", 205)],
    ],
)
def test_a_resume_outlives_days_before_and_after(tmp_path, kind, filters):
    write_day(tmp_path, 1, kind)
    write_day(tmp_path, 2, kind)
    write_day(tmp_path, 2, kind, rows=0)
    first = loader(tmp_path, filters)
    batches = iter(first)
    next(batches)
    state, expected = first.state_dict(), [ids(batches), ids(first)]
    for day, rows in (0, 12), (3, 12), (3, 0):
        write_day(tmp_path, day, kind, rows)
    resumed = loader(tmp_path, filters)
    resumed.load_state_dict(state)
    assert [ids(resumed), ids(resumed)] == expected


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize(
    ("saved", "other"),
    [
        (("day", "==", 1), ("day", "==", 2)),
        (("id", "in", [100, 101, 102, 103]), ("id", "in", [104, 105, 106, 107])),
        (("id", "in", [100]), ("id", "in", [104])),
    ],
)
def test_as_many_other_rows_are_told_apart(tmp_path, kind, saved, other):
    write_day(tmp_path, 1, kind)
    write_day(tmp_path, 2, kind)
    with pytest.raises(CheckpointError, match="fingerprint"):
        loader(tmp_path, [other]).load_state_dict(loader(tmp_path, [saved]).state_dict())


@pytest.mark.parametrize("case", json.loads((FROZEN / "states.json").read_text()))
def test_states_of_format_1_still_fit_their_data(case):
    resumed = loader(FROZEN / case["source"], case["filters"])
    resumed.load_state_dict(case["state"])
    assert [sorted(ids(resumed)), sorted(ids(resumed))] == list(map(sorted, case["epochs"]))


@pytest.mark.parametrize(
    ("kind", "name", "content"),
    [
        ("parquet", "part-1.parquet", b"PAR1 and no more"),
        ("parquet", "part-1.parquet", b""),
        ("parquet", "part-UNFINISHED.parquet", b"."),
        ("csv", "part-1.csv", b'id\n1\n"2'),
        ("csv", "part-1.csv.tmp", b'"id"\n1\n'),
    ],
)
def test_a_broken_file_matters_only_if_its_folder_may_pass(tmp_path, kind, name, content):
    for day in 1, 2, 3:
        write_day(tmp_path, day, kind)
    (tmp_path / "day=3" / name).write_bytes(content)
    assert sorted(ids(loader(tmp_path, UNTIL_2))) == [*range(100, 112), *range(200, 212)]
    for filters in [("day", ">=", 2)], [("id", "<", 300)], [UNTIL_2, [("id", "==", 1)]], None:
        with pytest.raises(DataError, match="day=3"):
            Dataset(tmp_path, filters=filters)


def test_files_may_repeat_their_key_but_not_refine_it(tmp_path):
    write_day(tmp_path, 3).write_bytes(b"")
    path = write_day(tmp_path, 1)
    pq.write_table(pa.table({"day": [1, 1]}), path)
    assert Dataset(tmp_path, filters=UNTIL_2).num_rows == 2
    pq.write_table(pa.table({"day": [0, 1]}), path)
    with pytest.raises(DataError, match="has no bytes"):
        Dataset(tmp_path, filters=UNTIL_2)


def test_a_key_is_judged_in_the_type_that_it_was_written_with(tmp_path):
    Dataset({"id": [0, 1], "shop": ["10", "9"]}).to_parquet(tmp_path, partition_on="shop")
    next(tmp_path.glob("shop=9/*")).write_bytes(b"")
    assert Dataset(tmp_path, filters=[("shop", "<", "2")]).num_rows == 1
    with pytest.raises(DataError, match="has no bytes"):
        Dataset(tmp_path, filters=[("shop", ">", "2")])
