"""Plans for slabs, followed row by row in plain Python."""

import itertools
import random

import numpy as np
import pytest

from merlin_lite._pipeline.row_numbers import row_numbers
from merlin_lite.plan.global_steps import GlobalSchedule
from merlin_lite.plan.order import Order
from merlin_lite.plan.passes import PassPlan, Position
from merlin_lite.plan.schedule import Schedule
from merlin_lite.plan.shuffle import Shuffle
from merlin_lite.plan.slabs import plan_steps
from merlin_lite.plan.sweeps import plan_sweeps
from tests import reference
from tests.support import flat

LEAST_RUN = 6


@pytest.fixture(autouse=True)
def short_runs(monkeypatch):
    monkeypatch.setattr("merlin_lite.plan.shuffle._LEAST_RUN_ROWS", LEAST_RUN)


def follow(rng, order, schedule, rank, done):
    """The batches after `done`, from loads and slabs of any size."""
    own = schedule.batches(rank)
    work = PassPlan(Position(0), order, schedule, rank, own).work(done)
    slab_rows, load_rows = own.size * rng.randint(1, 3), rng.randint(1, 60)
    loads = ((part, slab_rows) for load in work.loads for part in load.split(load_rows))
    batches, carry = [], []
    for step in plan_steps(loads, work.batches):
        if step.load is not None:
            load = [row for start, stop in step.load.rows for row in range(start, stop)]
            if selection := step.load.sweep.selection:
                load = selection.rows_at(np.array(load)).tolist()
        assert step.carried == len(carry)
        at_hand = load + carry
        if step.slab:
            rows = reference.gathered(at_hand, step.slab)
            assert row_numbers(step.origins, 0).tolist() == rows
            batches += [rows[a:b] for a, b in itertools.pairwise(step.slab.cuts)]
        carry = reference.gathered(at_hand, step.carry) if step.carry else []
        if step.ends_load:
            del load
    assert not carry
    return batches


def random_order(rng, lanes, world):
    rows, seed, window = rng.randint(30, 150), rng.randrange(99), rng.randint(1, 9)
    sweeps, moves = rng.choice([1, 1, 3]), world is not None and rng.random() < 0.5
    shuffle = Shuffle(seed, lanes, window, world, sweeps, moves)
    options = {"sweeps": sweeps, "moves": moves, "least_run": LEAST_RUN}
    pieces = np.diff([0, *sorted(rng.sample(range(rows), 6)), rows])
    options["pieces"] = pieces.tolist() if world else ()
    assert 2 * pieces.max() >= LEAST_RUN
    expected = reference.shuffled(rows, seed, 2, lanes, window, **options)
    assert sorted(expected) == list(range(rows))
    return Order(plan_sweeps(rows, sweeps, 1, seed, 2), shuffle, pieces), expected


def test_the_steps_from_any_position_give_the_remaining_batches():
    for rng in map(random.Random, range(80)):
        world, size, drop_last = rng.randint(1, 3), rng.randint(2, 12), rng.random() < 0.3
        order, rows = random_order(rng, world * rng.randint(1, 5), world)
        rank = rng.randrange(world)
        expected = reference.batches([rows[n::world] for n in range(world)], size, drop_last)[rank]
        schedule = Schedule(order.positions(world), world, size, drop_last, even_steps=True)
        done = rng.randint(0, len(expected) // 2)
        assert follow(rng, order, schedule, rank, done) == expected[done:]


def test_fixed_lanes_give_the_same_steps_on_any_number_of_ranks():
    kinds = set()
    for rng in map(random.Random, range(60)):
        world, lanes, drop_last = rng.randint(1, 5), rng.choice([1, 3, 4, 12]), rng.random() < 0.3
        size = world * rng.randint(2, 5) + rng.choice([0, 0, 1])
        order, rows = random_order(rng, lanes, None)
        expected = reference.global_steps(rows, size, drop_last)
        done = rng.randint(0, len(expected) - 1)
        # As after a resume, and as after a pause.
        first = rng.randint(0, done)
        positions = range(len(flat(expected[:first])), len(rows))
        schedule = GlobalSchedule(positions, lanes, world, size, drop_last, even_steps=True)
        ranks = [follow(rng, order, schedule, rank, done - first) for rank in range(world)]
        steps = list(zip(*ranks, strict=True))
        assert [sorted(flat(step)) for step in steps] == list(map(sorted, expected[done:]))
        assert all(0 < max(map(len, step)) <= min(map(len, step)) + 1 for step in steps)
        kinds.add(schedule.is_shared)
    assert kinds == {False, True}


@pytest.mark.parametrize("world", [3, 24, 33, 65, 96])
@pytest.mark.parametrize("size", [8192, 1000])
def test_ranks_that_share_lanes_read_few_of_them(world, size):
    order = Order(plan_sweeps(10**6, 1, 1, 0, 0), Shuffle(0, 64, 4096, None, moves=False), [10**6])
    schedule = GlobalSchedule(range(10**6), 64, world, size, drop_last=False, even_steps=True)
    for rank in 0, world // 2, world - 1:
        (load,) = order.of_steps(schedule, rank, 0)
        assert len(load.own_lanes) <= schedule.lanes_per_rank <= 64 // world + 3
