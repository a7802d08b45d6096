"""Appending, and replacing only the partitions that get rows."""

import contextlib
import os
import shutil
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from merlin_lite import DataError, Dataset, Loader, Tags, Vocabulary
from merlin_lite._writing.output import Output
from tests.io.writing import left_by_failures, left_by_kills, snapshot, table_of
from tests.support import read_columns

OLD, NEW = [10, 20], [21, 30]
APPEND, PARTITIONS = {"append": True}, {"overwrite": "partitions"}
# What is there, how the new rows are written, and what that gives.
CASES = [(OLD, APPEND, [10, 20, 21, 30]), (OLD, PARTITIONS, [10, 21, 30]), ([], APPEND, NEW)]


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)


def rows(numbers, **options):
    """A row's day is the first digit of its id."""
    columns = {"id": numbers, "day": [number // 10 for number in numbers]}
    return Dataset(pa.table(columns, pa.schema(dict.fromkeys(columns, pa.int64()))), **options)


def write(folder, numbers, **options):
    return ids(rows(numbers).to_parquet(folder, partition_on="day", **options))


def ids(dataset):
    return table_of(dataset)["id"].to_pylist()


def seen(folder):
    """What each kind of reader would find, of those that do not refuse."""
    readers = [
        lambda: ids(Dataset(folder)),
        lambda: ids(Dataset(folder / "*" / "part-0*.parquet")),
        lambda: pq.read_table(folder).to_pydict().get("id", []),
    ]
    found = []
    for read in readers:
        with contextlib.suppress(DataError, FileNotFoundError, pa.ArrowInvalid):
            found.append(read())
    return found


def test_the_advice_names_the_safe_ways_and_what_would_go(tmp_path):
    write(tmp_path, OLD)
    advice = r"append=True.*overwrite=\"partitions\".*overwrite=True.*deletes 'day=1', 'day=2'"
    with pytest.raises(FileExistsError, match=advice):
        write(tmp_path, NEW)


@pytest.mark.parametrize(("old", "mode", "expected"), CASES)
@pytest.mark.slow
def test_at_no_moment_does_a_kill_lose_or_repeat_a_row(tmp_path, monkeypatch, old, mode, expected):
    """Each copy is what a kill would leave. The rerun is killed at each of its steps too."""

    def kills(folder):
        copies = left_by_kills(monkeypatch, folder, lambda: write(folder, NEW, **mode))
        assert ids(Dataset(folder)) == expected
        return {left: seen(left) for left in copies}

    if old:
        write(tmp_path / "out", old)
    first = kills(tmp_path / "out")
    assert len(first) > 8
    last_refused = [left for left, found in first.items() if not found][-1]
    for left, found in (first | kills(shutil.copytree(last_refused, tmp_path / "again"))).items():
        assert all(numbers in (old, expected) for numbers in found)
        if old:
            assert ids(Dataset(left, filters=[("day", "==", 1)])) == [10]
        if expected not in found or mode == PARTITIONS:
            assert write(left, NEW, **mode) == expected
        elif any(left.glob("_unfinished-*")):
            with pytest.raises(FileExistsError, match="had already added all its rows"):
                write(left, NEW, **mode)
            assert seen(left) == [expected] * 3
        assert len(snapshot(left)) == len(snapshot(tmp_path / "out"))


@pytest.mark.parametrize(("old", "mode", "expected"), CASES)
def test_a_failure_at_any_step_leaves_the_old_or_the_new(
    tmp_path, monkeypatch, old, mode, expected
):
    start, unchanged = tmp_path / "old", []
    before = bool(old) and snapshot(write(start, old) and start)
    change = partial(write, numbers=NEW, **mode)
    for out, error in left_by_failures(monkeypatch, start, KeyboardInterrupt(), change):
        notes = "".join(getattr(error, "__notes__", ()))
        unchanged.append((out.exists() and snapshot(out)) == before)
        assert unchanged[-1] or seen(out) == [expected] * 3
        assert ("do not append them again" in notes) == (mode == APPEND and not unchanged[-1])
    assert unchanged == sorted(unchanged, reverse=True)
    assert set(unchanged) == {True, False}


@pytest.mark.parametrize(("old", "mode", "expected"), CASES[:2])
@pytest.mark.slow
def test_a_store_that_stops_answering_midway(bucket, old, mode, expected):
    def fault(request):
        refused.append(any(refused) or request.method == "DELETE")
        return 403 if refused[-1] else None

    url, options, refused = f"{bucket.url}/data", {"storage_options": bucket.proxy.options}, []
    write(url, old, **options)
    bucket.proxy.fault = fault
    with pytest.raises(PermissionError, match="could not be cleared up"):
        write(url, NEW, **mode, **options)
    bucket.proxy.reset()
    with pytest.raises(DataError, match="not a whole dataset"):
        bucket.dataset("data/*/part-0*")
    assert write(url, NEW, **mode, **options) == expected


def killed_as_it_tidies(monkeypatch, *arguments, **options):
    with monkeypatch.context() as patch:
        patch.setattr(Output, "_tidy", lambda _: None)
        write(*arguments, **options)


@pytest.mark.parametrize("is_remote", [False, True])
def test_an_append_that_was_killed_at_its_end_is_not_repeated_unasked(
    tmp_path, monkeypatch, is_remote
):
    out = f"memory://{tmp_path}" if is_remote else tmp_path
    write(out, OLD)
    killed_as_it_tidies(monkeypatch, out, NEW, **APPEND)
    with pytest.raises(FileExistsError, match=r"earlier append.*would add the rows twice"):
        write(out, NEW, **APPEND)
    assert ids(Dataset(out)) == [10, 20, 21, 30]
    assert write(out, NEW, **APPEND) == [10, 20, 21, 21, 30, 30]


@pytest.mark.parametrize(
    ("killed", "mode"), [({}, APPEND), (PARTITIONS, APPEND), (APPEND, PARTITIONS)]
)
def test_other_writes_follow_one_that_was_killed_at_its_end(tmp_path, monkeypatch, killed, mode):
    killed_as_it_tidies(monkeypatch, tmp_path, OLD, **killed)
    assert write(tmp_path, [30], **mode) == [10, 20, 30]
    assert not any(tmp_path.glob("_unfinished-*"))


def test_nothing_is_added_to_a_killed_overwrite(tmp_path):
    write(tmp_path, OLD)
    (tmp_path / "part-UNFINISHED.parquet").touch()
    with pytest.raises(FileExistsError, match=r"cannot be added to.*overwrite=True"):
        write(tmp_path, NEW, **APPEND)


@pytest.mark.parametrize("mode", [APPEND, PARTITIONS])
@pytest.mark.parametrize("step", ["publish", "_refuse_merged_folders", "_commit"])
def test_a_write_that_is_taken_over_fails_and_leaves_no_row(tmp_path, monkeypatch, mode, step):
    def interrupted(output, *arguments, original=getattr(Output, step)):  # noqa: B008
        monkeypatch.undo()
        write(tmp_path, [40], **APPEND)
        original(output, *arguments)

    write(tmp_path, OLD)
    monkeypatch.setattr(Output, step, interrupted)
    with pytest.raises(OSError, match=r"taken over|No such file|ignores case"):
        write(tmp_path, NEW, **mode)
    assert write(tmp_path, [50], **APPEND) == [10, 20, 40, 50]


def test_appended_rows_come_last_and_stale_indexes_go(tmp_path):
    pq.write_table(table_of(rows([10])), tmp_path / "part_7.parquet")
    (tmp_path / "_metadata").write_text("one part")
    for number in 11, 12:
        written = rows([number]).to_parquet(tmp_path, append=True)
    assert ids(written) == [10, 11, 12]
    assert not (tmp_path / "_metadata").exists()


@pytest.mark.parametrize("mode", [APPEND, PARTITIONS])
def test_no_rows_before_or_after(tmp_path, mode):
    assert write(tmp_path, [], **mode) == []
    assert write(tmp_path, OLD, **mode) == write(tmp_path, [], **mode) == OLD
    assert seen(tmp_path) == [OLD] * 3


def test_appending_no_rows_to_plain_files_changes_nothing(tmp_path):
    rows(OLD).to_parquet(tmp_path)
    assert ids(rows([]).to_parquet(tmp_path, append=True)) == OLD


def test_a_folder_that_another_writer_spelled_is_the_one_replaced(tmp_path):
    (tmp_path / "city=New York").mkdir()
    pq.write_table(pa.table({"id": [1]}), tmp_path / "city=New York" / "part-0.parquet")
    new = Dataset({"id": [2], "city": ["New York"]})
    assert ids(new.to_parquet(tmp_path, partition_on="city", **PARTITIONS)) == [2]


def tagged():
    dataset = rows(NEW)
    dataset.schema["id"] = dataset.schema["id"].with_tags(Tags.TARGET)
    return dataset


@pytest.mark.parametrize(
    ("make", "keys", "message"),
    [
        (lambda: Dataset({"x": [1], "day": [3]}), "day", "they lack 'id'; it lacks 'x'"),
        (lambda: Dataset({"id": [0.5], "day": [3]}), "day", "'id' is int64 there and double here"),
        (lambda: Dataset({"id": [[1]], "day": [3]}), "day", "'id' is int64 there and list"),
        (lambda: Dataset({"id": [1], "day": ["3"]}), "day", "'day' is int64 there and string"),
        (lambda: rows(NEW), None, r"written with partition_on=\['day'\]"),
        (lambda: rows(NEW), "id", r"written with partition_on=\['day'\]"),
        (lambda: rows(NEW, dtypes={"id": "int8"}), "day", "dtypes= of 'id' is another"),
        (tagged, "day", "lacks the tags of 'id'"),
    ],
)
def test_rows_that_do_not_fit_are_refused(tmp_path, make, keys, message):
    write(tmp_path, OLD)
    before = snapshot(tmp_path)
    for mode in [APPEND, PARTITIONS] if keys else [APPEND]:
        with pytest.raises(DataError, match=message):
            make().to_parquet(tmp_path, partition_on=keys, **mode)
    assert snapshot(tmp_path) == before


def test_new_rows_take_the_dataset_s_encoding_and_no_other(tmp_path):
    encode = {"id": Vocabulary([30, 20, 10])}
    rows([10], encode=encode).to_parquet(tmp_path)
    rows([20], encode=encode).to_parquet(tmp_path, append=True)
    written = rows([30]).to_parquet(tmp_path, append=True)
    assert read_columns(Loader(written, 3))["id"] == [3, 2, 1]
    with pytest.raises(DataError, match="encode= of 'id' is another"):
        rows([10], encode={"id": Vocabulary([10])}).to_parquet(tmp_path, append=True)
