"""The back ends' primitives against their plain definitions, beyond what loaders ask of them."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from merlin_lite.backends.devices import open_backend
from merlin_lite.backends.layout import Column, Layout, Take
from merlin_lite.plan.gather import ROW_BITS, GatherPlan, Lanes
from merlin_lite.plan.spans import Spans
from tests import reference

pytestmark = pytest.mark.parametrize(
    "target",
    ["host", "simulated-arrow", pytest.param("hardware-arrow", marks=pytest.mark.gpu)],
    indirect=True,
)


def on_a_loaders_thread(target, work):
    def run():
        backend = open_backend(target.device, trim=False, release=False, room=2**20)
        with backend.working("gather"):
            return work(backend)

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(run).result()


def test_lanes_are_permuted_apart_and_interleaved(target):
    chunks = np.arange(900), np.arange(900, 1000)
    addresses = Spans([500, 1 << ROW_BITS, 7], [300, 100, 200])
    at_hand = [*range(500, 800), *range(900, 1000), *range(7, 207)]
    lanes = [
        Lanes(0, 250, 20, 200, into=0, step=2, window=90, origin=5),
        Lanes(250, 340, 140, 200, into=1, step=2, window=300),
        Lanes(590, 10, 2, 7, into=400),
    ]
    turns = np.arange(5)
    woven = Lanes(turns * 50, 50, 3, 40 + (turns < 2), into=7 + turns, step=5).table()
    plans = (
        GatherPlan(np.array(lanes), [0, 100, 407], key=2**64 - 1),
        GatherPlan(np.vstack([Lanes(297, 7, 0, 7, into=0), woven]), [0, 209]),
        GatherPlan.in_order([0, 600]),
    )

    def work(backend):
        adopted, layout = backend.adopt(list(map(Column, chunks))), Layout(np.dtype(np.int64))
        picked = zip(backend.pick(addresses, *plans), plans, strict=True)
        taken = backend.take([Take(adopted, layout, picks, plan.cuts) for picks, plan in picked])
        return [backend.fetch(column).tolist() for column in taken]

    assert on_a_loaders_thread(target, work) == [
        reference.gathered(at_hand, plan) for plan in plans
    ]


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64"])
def test_stacks_of_any_width(target, dtype):
    values = np.random.default_rng(0).integers(np.iinfo(dtype).max, size=(33, 1_031), dtype=dtype)
    counts = 1, 3, 4, 9, 33

    def work(backend):
        columns = [column.values for column in backend.adopt(list(map(Column, values)))]
        return [backend.fetch(backend.stack(columns[:count], [0, 1_031])) for count in counts]

    for count, stacked in zip(counts, on_a_loaders_thread(target, work), strict=True):
        assert np.array_equal(stacked, values[:count].T)
