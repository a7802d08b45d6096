"""The benchmarks run, at a tiny scale, and notice wrong rows. Ray is never started."""

import json
import re
import runpy
import shutil
import sys
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from benchmarks.cases import BY_WRITER, CPU_CASES, GPU_CASES, Target
from benchmarks.contenders import CONTENDERS, US, pages_ceiling, ray_data
from benchmarks.digest import digest, digest_of_files, hashed_in
from benchmarks.gil import gil_share
from benchmarks.job import Job
from benchmarks.measure import Contest
from benchmarks.tables import MORE_TABLES, TABLES
from benchmarks.turns import Failure
from benchmarks.verdicts import judge, target_lines
from tests.simulator import simulate
from tests.support import run_python

SCALE = 0.002
EVERY_TABLE = TABLES | MORE_TABLES
# RePlay and TorchRec are not in this environment, and the others need a process of their own.
ELSEWHERE = ("replay", "merlin_lite_torchrec", "ray", "datasets", "release")
IN_PROCESS = {
    (name, table)
    for case in CPU_CASES.values()
    for table in (*TABLES, "raw_clicks")
    for name in case.contenders_on(table)
    if name not in ELSEWHERE and CONTENDERS[name].gives_rows and "thread" not in name
}

ON_A_GPU = {
    (name, table, "cache" in case.job)
    for case in GPU_CASES.values()
    for table in ("clicks", "histories")
    for name in case.contenders_on(table)
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tmp_path_factory.mktemp("tables")


def run(module, *arguments, into):
    done = run_python("-m", module, *arguments, "--json", into / "out.json", timeout=240)
    return json.loads((into / "out.json").read_text())["results"], done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(("name", "table"), sorted(IN_PROCESS))
@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
def test_every_contender_gives_every_row(data, name, table, monkeypatch):
    monkeypatch.setattr("torch.set_num_threads", lambda _: None)  # it would outlast the test
    contender = CONTENDERS[name]
    module = pytest.importorskip(f"benchmarks.contenders.{contender.module}")
    folder = EVERY_TABLE[table].write(data, SCALE)
    job = Job(folder, batch_size=300, window=1_024, **contender.job)
    batches_of, expected = module.prepare(job), digest_of_files(folder, job.layout == "padded")
    for epoch in 0, 1:
        assert digest(batches_of(epoch), hashed_in(folder)) == expected


@pytest.mark.parametrize("name", [US, "pyarrow", "polars", "duckdb"])
@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
def test_equal_strings_get_equal_ids(data, name):
    module = pytest.importorskip(f"benchmarks.contenders.{CONTENDERS[name].module}")
    folder = MORE_TABLES["raw_clicks"].write(data, SCALE)
    ids = torch.cat([batch["id_4"] for batch in module.prepare(Job(folder))(0)])
    counts = pq.read_table(folder)["id_4"].value_counts().field("counts")
    assert sorted(ids.unique(return_counts=True)[1].tolist()) == sorted(counts.to_pylist())


@pytest.mark.parametrize("table", ["histories", "raw_clicks", *BY_WRITER[2:]])
def test_the_ceiling_decompresses_the_pages_of_every_writer(data, table):
    folder = EVERY_TABLE[table].write(data, SCALE)
    assert sum(map(len, pages_ceiling.prepare(Job(folder))(0))) == digest_of_files(folder).rows


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it counts a thread's context switches")
def test_the_gil_is_seen_to_be_held_or_free():
    # Long enough for many samples, also on a busy machine.
    assert gil_share(lambda: sum(n for n in range(40_000_000))) > 0.5
    assert gil_share(lambda: time.sleep(1)) < 0.5


@pytest.mark.slow
@pytest.mark.parametrize(("name", "table", "cache"), sorted(ON_A_GPU))
@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
def test_so_does_every_contender_on_a_simulated_gpu(data, name, table, cache):
    contender, folder = CONTENDERS[name], TABLES[table].write(data, SCALE / 10)
    job = Job(folder, "cuda:0", batch_size=100, window=256, cache=cache, **contender.job)
    with simulate(gpus=1):
        module = runpy.run_module(f"benchmarks.contenders.{contender.module}")
        assert digest(module["prepare"](job)(0)) == digest_of_files(folder)


@pytest.mark.slow
def test_cases_are_measured_judged_and_drawn(data, tmp_path):
    pytest.importorskip("datasets")
    pytest.importorskip("matplotlib")
    results, printed = run(
        "benchmarks",
        *("--cases", "streaming", "first_batch", "slow_step", "--tables=histories"),
        *("--without", "ray", "polars", "pyarrow", "duckdb", "--windows=524288"),
        *(f"--scale={SCALE}", f"--data={data}", "--turns=1", "--turn-seconds=0"),
        into=tmp_path,
    )
    streaming, first_batch, slow_step = results
    rates = {name: record["rows_per_s"] for name, record in streaming["contenders"].items()}
    (ahead,) = streaming["targets"]
    assert (ahead["rival"], ahead["value"]) == ("datasets", rates[US] / rates["datasets"])
    assert list(rates) == [US, "datasets", "pages_only"]
    assert list(first_batch["contenders"]) == [US, "pyarrow_plain"]
    assert 0 < slow_step["contenders"][US]["waiting"] < 1
    assert all(line in printed for result in results for line in target_lines(result))
    assert f"peak +{streaming['contenders'][US]['peak_MiB']:,.0f} MiB" in printed

    run_python("-m", "benchmarks.chart", tmp_path / "out.json", tmp_path / "chart.svg")
    assert "Hugging Face datasets" in (tmp_path / "chart.svg").read_text()


def test_a_contender_that_gives_other_rows_fails_the_run(data, tmp_path):
    folder = Path(shutil.copytree(TABLES["histories"].write(data, SCALE), tmp_path / "table"))
    contest = Contest(
        {"decode_only": CONTENDERS["decode_only"]}, Job(folder), turns=1, turn_seconds=0
    )
    contest._digest("decode_only")
    shutil.copy(folder / "part_0.parquet", folder / "part_1.parquet")
    with pytest.raises(Failure, match="decode_only lost, repeated or changed rows"):
        contest.measure("rows_per_s")


@pytest.mark.parametrize(
    ("target", "figure", "line"),
    [
        (Target("a", ("b", "c"), 2), "rows_per_s", "a / c: 1.50x; .* 2.00x: MISSED by 25%"),
        (Target("a", ("b", "x"), 2), "rows_per_s", r"a / b: 3.00x; .*: met by 50% \(without x\)"),
        (Target("c", ("a", "b"), most=1), "first_batch_s", "c / b: 2.00x; .*: MISSED by 100%"),
        (Target("a", ("c",), 0.85, 1.15), "rows_per_s", ".* and at most 1.15x: MISSED by 30%"),
        (Target("a", least=5), "rows_per_s", "a: 6 rows/s; .* at least 5 rows/s: met by 20%"),
        (Target("a", ("b",), 2, aim=4), "bytes_per_s", ".*; the aim is 4.00x: missed by 25%"),
        (Target("a", ("x",), 2), "rows_per_s", "a / x: not measured; .*"),
    ],
)
def test_a_target_is_judged_against_the_best_rival(target, figure, line):
    records = {"a": {figure: 6}, "b": {figure: 2}, "c": {figure: 4}}
    (text,) = target_lines({"figure": figure, "targets": [judge(target, figure, records)]})
    assert re.fullmatch(line, text)


def test_every_case_names_known_contenders():
    for case in (*CPU_CASES.values(), *GPU_CASES.values()):
        assert {name for table in EVERY_TABLE for name in case.contenders_on(table)} <= set(
            CONTENDERS
        )


@pytest.mark.skipif(sys.platform != "linux", reason="network namespaces are Linux's")
def test_ray_is_refused_outside_a_new_network_namespace(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)  # so that even a broken guard starts nothing
    with pytest.raises(RuntimeError, match="unshare --net"), ray_data.serving():
        pass


@pytest.mark.slow
def test_the_other_commands_run(data, tmp_path):
    tiny = "--tables=clicks", f"--scale={SCALE}", f"--data={data}"
    (memory,), _ = run("benchmarks.memory", *tiny, "--times=2", into=tmp_path)
    assert memory["rows"] == 2 * 8_384
    assert memory["growth_MiB"] > memory["counted_MiB"] > 0

    (planning,), _ = run("benchmarks.planning", "--row-groups=1000", "--ranks=8", into=tmp_path)
    assert planning["beyond_share"] < planning["share"]

    (opening,), _ = run("benchmarks.opening", "--files=3", "--groups", into=tmp_path)
    assert opening["epoch_s"] >= opening["first_batch_s"] > opening["open_s"] > 0

    parts, _ = run("benchmarks.views", *tiny, "--epochs=1", into=tmp_path)
    assert [round(part["kept"], 1) for part in parts[:2]] == [0.9, 0.1]

    lakes, _ = run("benchmarks.lakes", *tiny, "--epochs=1", into=tmp_path)
    assert [lake["of_plain"] > 0 for lake in lakes] == [True] * 4


def test_the_digest_ignores_order_and_nothing_else():
    def of(labels, items):
        return digest([pa.table({"label": labels, "items": items})])

    original = of([0.0, 1.0, 2.0], [[5], [], [6, 0]])
    assert of([2.0, 0.0, 1.0], [[6, 0], [5], []]) == original
    assert of([0.0, 0.0, 2.0], [[5], [5], [6, 0]]) != original
    assert of([1.0, 0.0, 2.0], [[5], [], [6, 0]]) != original
    assert of([0.0, 1.0, 2.0], [[5], [0], [6]]) != original
