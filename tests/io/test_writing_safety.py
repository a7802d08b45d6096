"""`to_parquet` destroys nothing by mistake, and never leaves a part that looks whole."""

import errno
import multiprocessing
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from merlin_lite import DataError, Dataset
from merlin_lite._storage.local_tree import LocalTree
from merlin_lite._writing.output import Output
from merlin_lite._writing.piles import Dealer
from merlin_lite._writing.tasks import Job
from tests.io.writing import ids_of, left_by_failures, left_by_kills, log_table, snapshot, write_log
from tests.support import loader_threads

OLD, NEW = 2, 9


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)


def write(folder, rows=NEW, **options):
    return Dataset(log_table(rows)).to_parquet(folder, True, partition_on="day", **options)


def rows_seen(folder):
    """How many rows each kind of reader would find, of those that do not refuse."""
    readers = [
        lambda: len(ids_of(Dataset(folder))),
        lambda: len(ids_of(Dataset(folder / "*" / "*.parquet"))),
        lambda: len(ids_of(Dataset(folder / "*" / "part-0*.parquet"))),
        lambda: len(ids_of(Dataset([*folder.glob("*/part-0*.parquet")] or folder))),
        lambda: len(pq.read_table(folder)),
        lambda: sum(pq.read_metadata(path).num_rows for path in folder.rglob("part-*.parquet")),
    ]
    seen = set()
    for read in readers:
        try:
            seen.add(read())
        except (DataError, FileNotFoundError, pa.ArrowInvalid):
            continue
    return seen


def test_nothing_is_overwritten_unless_told(tmp_path):
    stale = write(tmp_path, OLD)
    before = snapshot(tmp_path)
    with pytest.raises(FileExistsError, match=r"already holds a dataset.*overwrite=True"):
        write(tmp_path)
    assert snapshot(tmp_path) == before
    written = Dataset(log_table(NEW)).to_parquet(tmp_path, overwrite=True)
    assert len(ids_of(written)) == NEW
    assert sorted(path.name[:10] for path in tmp_path.iterdir()) == [".merlin", "part-00000"]
    with pytest.raises(DataError, match="open the Dataset again"):
        stale.compute()


def test_other_writers_datasets_can_be_replaced(tmp_path):
    names = ["part-00000-ab12.c000.snappy.parquet", ".part-00000.parquet.crc", "_SUCCESS"]
    for name in [*names, "part.1.parquet", "part_2.parquet", "schema.pbtxt", ".gitkeep"]:
        (tmp_path / name).write_text("old")
    write(tmp_path, overwrite=True)
    assert [name for name, content in snapshot(tmp_path).items() if content == b"old"] == [
        ".gitkeep"
    ]


@pytest.mark.parametrize(
    "name", ["notes.txt", "users.parquet", "day=0/a.csv", "test/part-0.parquet", "_logs/0"]
)
def test_unrelated_files_are_never_overwritten(tmp_path, name):
    write(tmp_path, OLD)
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    before = snapshot(tmp_path)
    with pytest.raises(FileExistsError, match="not part of a dataset"):
        write(tmp_path, overwrite=True)
    with pytest.raises(FileExistsError, match="is a file"):
        write(tmp_path / name, overwrite=True)
    assert snapshot(tmp_path) == before


def test_links_are_not_followed_out_of_the_folder(tmp_path):
    elsewhere, out = write_log(tmp_path / "elsewhere", 3, 3), tmp_path / "out"
    before = snapshot(elsewhere)
    out.mkdir()
    for name in "day=0", ".merlin":
        (out / name).symlink_to(elsewhere)
        with pytest.raises(FileExistsError, match=name):
            write(out, overwrite=True)
        (out / name).unlink()
    (out / "part-0.parquet").symlink_to(elsewhere / "part-0.parquet")
    (tmp_path / "link").symlink_to(out)
    assert len(ids_of(write(tmp_path / "link", overwrite=True))) == NEW
    assert snapshot(elsewhere) == before
    assert (tmp_path / "link").is_symlink()


def test_the_source_is_never_overwritten(tmp_path, monkeypatch):
    source = write_log(tmp_path / "source", 5, 5)
    (tmp_path / "link").symlink_to(source)
    (tmp_path / "links").mkdir()
    (tmp_path / "links" / "part-0.parquet").symlink_to(source / "part-0.parquet")
    monkeypatch.chdir(source)
    before = snapshot(tmp_path)
    for read, written in [
        *((source, path) for path in (source, ".", "../link/", source.as_uri(), tmp_path)),
        ("../link", source),
        ("../links", source),
        ("../links", "../links"),
    ]:
        with pytest.raises(ValueError, match="which this dataset is read from"):
            Dataset(read, filters=[("id", ">", 1)]).to_parquet(written, overwrite=True)
    assert snapshot(tmp_path) == before


def test_the_source_folder_never_gains_a_copy_of_its_rows(tmp_path):
    write_log(tmp_path, 5, 5)
    with pytest.raises(ValueError, match="each row twice"):
        Dataset(tmp_path, filters=[("id", ">", 1)]).to_parquet(tmp_path / "a" / "b")
    Dataset(tmp_path).to_parquet(tmp_path / "_hidden")
    assert Dataset(tmp_path).num_rows == 5
    assert Dataset(tmp_path / "*.parquet").to_parquet(tmp_path / "a").num_rows == 5


def test_the_working_directory_and_odd_names_can_be_written_to(tmp_path, monkeypatch):
    (folder := tmp_path / "run[1] *").mkdir()
    monkeypatch.chdir(folder)
    assert len(ids_of(write("."))) == len(ids_of(write(folder, overwrite=True))) == NEW
    assert "day=0" in os.listdir(".")


@pytest.mark.parametrize("had_data", [False, True])
@pytest.mark.slow
def test_at_no_moment_does_a_part_look_whole(tmp_path, monkeypatch, had_data):
    out = tmp_path / "out"
    if had_data:
        write(out, OLD)
    old_files = {path: path.read_bytes() for path in out.rglob("*.parquet")}
    copies = left_by_kills(monkeypatch, out, lambda: write(out, overwrite=True))
    new_files = {path: path.read_bytes() for path in out.rglob("*.parquet")}
    assert len(copies) > 12
    for left in copies:
        state = snapshot(left)
        assert rows_seen(left) <= {OLD if had_data else 0, NEW}
        survivors = [
            files for files in (old_files, new_files) if {*files.values()} <= {*state.values()}
        ]
        assert survivors
        assert len(ids_of(write(left, overwrite=True))) == NEW
        assert len(snapshot(left)) == len(snapshot(out))


@pytest.mark.parametrize("had_data", [False, True])
@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space")])
@pytest.mark.slow
def test_a_failure_at_any_step_leaves_the_old_or_the_new(tmp_path, monkeypatch, had_data, failure):
    whole = len(snapshot(write(tmp_path / "whole") and tmp_path / "whole"))
    old, outcomes = tmp_path / "old", []
    before = had_data and snapshot(write(old, OLD) and old)
    for out, error in left_by_failures(monkeypatch, old, failure, partial(write, overwrite=True)):
        assert isinstance(failure, KeyboardInterrupt) or "Make room" in str(error)
        outcomes.append((out.exists() and snapshot(out)) == before)
        assert outcomes[-1] or (rows_seen(out), len(snapshot(out))) == ({NEW}, whole)
    assert outcomes == sorted(outcomes, reverse=True)
    assert set(outcomes) == {True, False}
    assert not loader_threads()


@pytest.mark.parametrize(
    ("code", "remedy"),
    [
        (errno.ENOSPC, "Make room"),
        (errno.EDQUOT, "Make room"),
        (errno.EFBIG, "ulimit -f"),
        (errno.EIO, "Check the disk"),
        (errno.EACCES, "permissions"),
    ],
)
def test_a_failure_keeps_its_errno_and_gets_its_own_remedy(tmp_path, monkeypatch, code, remedy):
    def move(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(LocalTree, "move", move)
    with pytest.raises(OSError, match=remedy) as caught:
        write(tmp_path)
    assert caught.value.errno == code
    assert ("the permissions" in str(caught.value)) == (code == errno.EACCES)


def test_a_process_that_is_killed(tmp_path, monkeypatch):
    def move(*arguments, original=LocalTree.move):
        original(*arguments)
        os.kill(os.getpid(), signal.SIGKILL)

    def child():
        monkeypatch.setattr(LocalTree, "move", move)
        write(tmp_path)

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(90)
    assert process.exitcode == -signal.SIGKILL
    assert list(tmp_path.glob("day=0/part-00000-*.parquet"))
    assert rows_seen(tmp_path) == set()
    for path in tmp_path, tmp_path / "day=0":
        with pytest.raises(DataError, match=r"not a whole dataset.*overwrite=True"):
            Dataset(path)
    with pytest.raises(FileExistsError, match="under way or was interrupted"):
        write(tmp_path)
    assert len(ids_of(write(tmp_path, overwrite=True))) == NEW


def test_ctrl_c_stops_a_long_task(tmp_path, monkeypatch, press_ctrl_c):
    def spill(dealer, *arguments, original=Dealer._spill):
        if not spills:
            press_ctrl_c()
        spills.append(1)
        return original(dealer, *arguments)

    spills = []
    source = Dataset(write_log(tmp_path / "source", 1_000_000, 1_000_000))
    monkeypatch.setattr(Dealer, "_spill", spill)
    with pytest.raises(KeyboardInterrupt):
        source.to_parquet(tmp_path / "out", True, memory_limit="1MiB")
    assert len(spills) < 100  # of more than 150
    assert not (tmp_path / "out").exists()
    assert not loader_threads()


def test_a_source_that_fails_leaves_the_old_data(tmp_path):
    source = Dataset(write_log(tmp_path / "source", 100, 10))
    write(tmp_path / "out", OLD)
    before = snapshot(tmp_path / "out")
    write_log(tmp_path / "source", 50, 10)
    with pytest.raises(DataError, match="has been changed"):
        source.to_parquet(tmp_path / "out", overwrite=True)
    assert snapshot(tmp_path / "out") == before


def test_tasks_may_run_twice_at_once(tmp_path, monkeypatch):
    source = Dataset(write_log(tmp_path / "source", 20_000, 3000))
    options = {"shuffle": True, "partition_on": "day", "memory_limit": "1MiB"}
    expected = ids_of(source.to_parquet(tmp_path / "once", **options))
    for method in Job.count, Job.deal_source, Job.write:

        def twice(job, task, original=method):
            with ThreadPoolExecutor(2) as pool:
                first, _ = pool.map(original, [job] * 2, [task] * 2)
            return first

        monkeypatch.setattr(Job, method.__name__, twice)
    assert ids_of(source.to_parquet(tmp_path / "twice", **options)) == expected
    assert len(snapshot(tmp_path / "twice")) == len(snapshot(tmp_path / "once"))


def test_two_writes_that_start_together_do_not_mix(tmp_path, monkeypatch):
    def claim(output, original=Output.claim):
        monkeypatch.undo()
        write(tmp_path, OLD)
        original(output)

    monkeypatch.setattr(Output, "claim", claim)
    with pytest.raises(FileExistsError, match="Another write"):
        write(tmp_path)
    assert rows_seen(tmp_path) == {OLD}


def test_a_write_that_is_taken_over_stops(tmp_path, monkeypatch):
    def publish(output, *arguments, original=Output.publish):
        monkeypatch.undo()
        write(tmp_path, OLD, overwrite=True)
        original(output, *arguments)

    monkeypatch.setattr(Output, "publish", publish)
    with pytest.raises(OSError, match="Another write has taken over"):
        write(tmp_path)
    assert rows_seen(tmp_path) == {OLD}


def test_folders_that_differ_only_in_case_are_not_merged(tmp_path, monkeypatch):
    monkeypatch.setattr(Output, "_path", lambda output, name: f"{tmp_path}/{name.lower()}")
    with pytest.raises(OSError, match="ignores case, and takes c=A for another"):
        Dataset({"c": ["a", "A"], "id": [0, 1]}).to_parquet(tmp_path, partition_on="c")
    assert not snapshot(tmp_path)
