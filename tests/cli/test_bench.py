import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from merlin_lite import Dataset, Loader
from merlin_lite._parallel.clock import reading
from merlin_lite._storage.files import LocalFile
from tests.simulator import simulate
from tests.support import loader_threads, write_layout

BRIEFLY = "--seconds", 0.01


def test_the_figures_are_the_loaders(run, tmp_path, target):
    write_layout(tmp_path, [[30, 40], [30]])
    device = "cpu" if target.device.type == "cpu" else target.device.index
    flags = "--device", device, "--decoder", target.decoder, "--batch-size", 25
    report = run("bench", tmp_path, *flags, *BRIEFLY, "--json").report
    stats = report["stats"]
    assert report["device"] == str(target.device)
    assert report["decoder"] == target.decoder.replace("auto", "arrow")
    assert stats["rows"] == 25 * stats["batches"] == pytest.approx(100 * report["epochs"])
    assert report["rows_per_second"] == stats["rows"] / report["seconds"] > 0
    assert min(stats["decode_seconds"], stats["gather_seconds"], stats["peak_bytes"]) > 0
    assert not loader_threads()


def test_a_run_ends_with_a_burst_and_not_with_the_epoch(run, tmp_path):
    pq.write_table(pa.table({"id": range(200_000)}), tmp_path / "t.parquet", 10_000)
    flags = "--shuffle-window", 100_000, "--batch-size", 1000, "--seconds", 1e-9
    assert run("bench", tmp_path, *flags, "--json").report["stats"]["rows"] == 100_000


def test_slow_storage_is_named(run, tmp_path, monkeypatch):
    write_layout(tmp_path, [[10]])
    run("bench", tmp_path, *BRIEFLY)  # compiles the kernels
    read_ranges = LocalFile.read_ranges

    def slowly(file, ranges):
        if loader_threads():
            with reading():
                time.sleep(0.3)
        return read_ranges(file, ranges)

    monkeypatch.setattr(LocalFile, "read_ranges", slowly)
    assert "Reading takes longest" in run("bench", tmp_path, "--decoder", "arrow", *BRIEFLY).out


def test_the_page_decoders_own_reads_are_timed(tmp_path):
    write_layout(tmp_path, [[10]])
    with Loader(Dataset(tmp_path, decoder="pages"), 4) as loader:
        list(loader)
    assert loader.stats()["read_seconds"] > 0


def test_strings_and_nulls_are_timed_and_reported(run, tmp_path):
    table = pa.table(
        {
            "city": ["a", None, "b"],
            "tags": [["x"], None, []],
            "age": [1, None, 3],
            "liked": [True, None, False],
            "price": [1.0, None, 3.0],
            "items": [[1, None], [], [3]],
            "span": pa.array([(1, 2, 3)] * 3, pa.month_day_nano_interval()),
        }
    )
    with pa.ipc.new_file(tmp_path / "t.arrow", table.schema) as writer:
        writer.write_table(table)
    report = run("bench", tmp_path, *BRIEFLY, "--json").report
    assert [report[key] for key in ("hashed", "filled", "left_out")] == [
        ["city", "tags"],
        ["age", "liked"],
        ["span"],
    ]
    text = run("bench", tmp_path, *BRIEFLY).out
    assert all(name in text for name in ("'city', 'tags'", "'age', 'liked'", "'span'", "rows/s"))


def test_a_launchers_ranks_do_not_shrink_the_epoch(run, tmp_path, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "4")
    report = run("bench", write_layout(tmp_path, [[100]]), *BRIEFLY, "--json").report
    assert report["stats"]["rows"] == 100 * report["stats"]["batches"]


def test_a_gpu_is_used_where_there_is_one(run, tmp_path):
    with simulate(gpus=1):
        report = run("bench", write_layout(tmp_path, [[10]]), *BRIEFLY, "--json").report
    assert (report["device"], report["decoder"]) == ("cuda:0", "cudf")


@pytest.mark.parametrize(
    ("flags", "status", "expected"),
    [
        (["--device", "3"], 1, "no GPU is visible"),
        (["--decoder", "cudf"], 1, "decoder= is --decoder"),
        (["--memory-limit", "100"], 1, "too small"),
        (["--memory-limit", "lots"], 1, "a size like"),
        (["--shuffle-window", "most"], 1, 'a number of rows or "all"'),
        (["--batch-size", "0"], 2, "--batch-size"),
        (["--seconds", "nan"], 2, "--seconds"),
    ],
)
def test_bad_settings(refusal, tmp_path, flags, status, expected):
    assert expected in refusal("bench", write_layout(tmp_path, [[100]]), *flags, status=status)


def test_no_rows(refusal, tmp_path):
    assert "no rows" in refusal("bench", write_layout(tmp_path, [[]]))
