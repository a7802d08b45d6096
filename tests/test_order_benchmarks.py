"""The measures of an order give known values, and their commands run at a tiny scale."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.order.accuracy import spread
from benchmarks.order.drift import drift
from benchmarks.order.movielens import Ratings
from benchmarks.order.orders import order
from tests.test_benchmarks import run


@pytest.fixture
def ratings():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"user": rng.integers(20, size=4_000), "time": rng.permutation(4_000)})
    return Ratings(20, 0, rows[rows.time % 10 > 0], rows[rows.time % 10 == 0])


def test_drift_runs_from_one_to_the_batch_size():
    def of(positions):
        return drift(positions.reshape(-1, 50).mean(1), np.full(2_000, 50))

    assert of(np.arange(100_000)) == pytest.approx(50, rel=0.001)
    assert of(np.random.default_rng(0).permutation(100_000)) == pytest.approx(1, rel=0.1)


def test_spread_runs_from_zero_to_one(ratings):
    users = ratings.training["user"].to_numpy()
    assert spread(ratings, 50 * users, 1_000) == 0
    anywhere = np.random.default_rng(0).integers(1_000, size=len(users))
    assert spread(ratings, anywhere, 1_000) == pytest.approx(1, rel=0.05)


@pytest.mark.parametrize("sort", ["user", "time"])
def test_the_copies_make_one_sorted_table(ratings, sort):
    copies = [
        ratings.training.assign(position=ratings.positions(sort, copy, 3), copy=copy)
        for copy in range(3)
    ]
    table = pd.concat(copies).sort_values("position")
    assert table["position"].tolist() == list(range(len(table)))
    assert (table[sort] * 3 + table["copy"]).is_monotonic_increasing


def test_a_window_in_percent_is_of_the_rows_that_it_is_drawn_from():
    assert order("window=10%").options(800, ranks=8)["shuffle_window"] == 10
    assert order("window=10%,lanes=64").options(800, ranks=8)["shuffle_window"] == 80


@pytest.mark.slow
def test_a_narrow_window_is_seen_to_harm_a_model(shared_data, tmp_path):
    (narrow, whole), _ = run(
        "benchmarks.order.accuracy",
        shared_data / "movielens",
        *("--orders", "window=0.1%", "window=100%", "--ranks=1", "--sorts=user"),
        *("--models=factorisation", "--copies=3", "--trained=1", "--batch-size=1024"),
        into=tmp_path,
    )
    assert narrow["excess"] > 0.02 > 0.01 > abs(whole["excess"])
    assert narrow["spread"] < 0.1 < 0.9 < whole["spread"]


@pytest.mark.slow
def test_drift_and_cost_run(tmp_path):
    pytest.importorskip("moto.server")
    data = f"--data={tmp_path}"
    (log,), _ = run("benchmarks.order.drift", data, "--scale=0.002", into=tmp_path)
    assert (log["rows"], log["all_eighths"]) == (32_000, 1)

    options = "--tables=histories", "--scale=0.01", "--times=2", "--turns=1", "--stores=s3"
    results, _ = run("benchmarks.order.cost", data, *options, "--orders=default", into=tmp_path)
    figures = {result["figure"]: result["value"] for result in results}
    assert figures["bytes from s3"] >= 1
    assert figures["memory, MiB"] > 0
