import itertools
import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch.distributed.checkpoint as dcp
from hypothesis import given, settings
from hypothesis import strategies as st

from merlin_lite import CheckpointError, Dataset, Hash, Loader, Vocabulary
from merlin_lite._pipeline.decoding import Decoding
from tests.support import batch_ids, flat, numbered_table, write_layout

LAYOUT = [[13, 20], [], [7, 9]]
ROWS = 49


@pytest.fixture
def folder(tmp_path):
    return write_layout(tmp_path / "data", LAYOUT)


def make(source, batch_size=4, world=1, rank=0, state=None, **options):
    dataset = source if isinstance(source, Dataset) else Dataset(source, device="cpu")
    options = {"shuffle": True, "shuffle_window": 10, "seed": 3} | options
    loader = Loader(dataset, batch_size, global_size=world, global_rank=rank, **options)
    if state is not None:
        loader.load_state_dict(json.loads(json.dumps(state)))
    return loader


def take(loader, steps):
    return batch_ids(itertools.islice(loader, steps))


@pytest.mark.parametrize("world", [1, 3])
@pytest.mark.parametrize(
    "options",
    [{}, {"shuffle": False}, {"cache": True}, {"drop_last": True}, {"shuffle_window": "all"}],
    ids=str,
)
def test_resuming_at_every_step_of_two_epochs(folder, world, options):
    dataset = Dataset(folder, device="cpu")
    states_by_rank = []
    for rank in range(world):
        loader = make(dataset, 4, world, rank, **options)
        batches, states = [], []
        for _ in range(2):
            for batch in loader:
                batches += batch_ids([batch])
                states.append(loader.state_dict())
        batches += batch_ids(loader)
        states_by_rank.append(states)

        steps = len(loader)
        for done, state in enumerate(states, start=1):
            resumed = make(dataset, 4, world, rank, state, **options)
            assert resumed.state_dict() == state
            assert len(resumed) == steps
            end = (done // steps + 1) * steps
            assert batch_ids(resumed) == batches[done:end]
            if end < len(batches):
                assert batch_ids(resumed) == batches[end : end + steps]
    assert all(states == states_by_rank[0] for states in states_by_rank)


legs = st.lists(
    st.tuples(st.integers(1, 4), st.integers(2, 6), st.integers(0, 3), st.booleans()), max_size=4
)


@given(legs, st.booleans(), st.booleans())
@settings(max_examples=60)
def test_each_row_comes_once_across_any_worlds(tmp_path_factory, legs, shuffle, in_memory):
    source = (
        numbered_table(ROWS) if in_memory else write_layout(tmp_path_factory.mktemp("d"), LAYOUT)
    )
    state, seen = None, []
    for world, batch_size, steps, cache in [*legs, (2, 3, ROWS, False), (1, 3, ROWS, False)]:
        left = ROWS - len(seen)
        loaders = [
            make(source, batch_size, world, rank, state, shuffle=shuffle, cache=cache)
            for rank in range(world)
        ]
        if left < world:
            with pytest.raises(CheckpointError, match=f"The {left} rows left"):
                next(loaders[0])
            continue
        ranks = [take(loader, steps) for loader in loaders]
        assert len(set(map(len, ranks))) == 1
        seen += flat(flat(ranks))
        state = loaders[0].state_dict()
        assert all(loader.state_dict() == state for loader in loaders)
        if state["epoch"]:
            break
    assert state["epoch"] == 1
    assert len(set(seen)) == len(seen) == ROWS


@pytest.mark.parametrize("cache", [False, True])
def test_a_state_moves_between_devices_and_decoders(gpu_target, folder, cache):
    whole = batch_ids(make(folder, cache=cache))
    on_host = make(folder, cache=cache)
    take(on_host, 3)
    on_gpu = make(gpu_target.dataset(folder), state=on_host.state_dict(), cache=cache)
    assert take(on_gpu, 4) == whole[3:7]
    assert batch_ids(make(folder, state=on_gpu.state_dict(), cache=cache)) == whole[7:]


def test_after_a_cached_resume_on_more_ranks_the_next_epoch_is_whole(folder):
    saver = make(folder, 4, 2, cache=True)
    take(saver, 2)
    for rank in range(3):
        resumed = make(folder, 4, 3, rank, saver.state_dict(), cache=True)
        list(resumed)
        fresh = make(folder, 4, 3, rank, cache=True)
        fresh.set_epoch(1)
        assert batch_ids(resumed) == batch_ids(fresh)


def test_a_remainder_smaller_than_the_world_is_given_up_only_on_request(folder):
    saver = make(folder, 47)
    next(saver)
    resumed = make(folder, 4, 3, 0, saver.state_dict())
    with pytest.raises(CheckpointError, match=r"The 2 rows left .* 3 ranks.*set_epoch\(1\)"):
        list(resumed)
    assert resumed.state_dict() == saver.state_dict()
    dropping = make(folder, 4, 3, 0, saver.state_dict(), drop_last=True)
    assert (list(dropping), dropping.state_dict()["epoch"]) == ([], 1)


def test_resuming_reads_only_what_is_left(tmp_path, monkeypatch):
    folder = write_layout(tmp_path, [[512]])
    saver = make(folder, 8, shuffle_window=16)
    take(saver, 61)
    asked, supply = [], Decoding.supply
    monkeypatch.setattr(Decoding, "supply", lambda *a: asked.append(a[1].rows.total) or supply(*a))
    assert len(batch_ids(make(folder, 8, state=saver.state_dict(), shuffle_window=16))) == 3
    assert sum(asked) == 2 * 16


def test_the_saved_window_and_drawn_seed_finish_the_epoch(folder):
    whole = batch_ids(make(folder, seed_fn=lambda: 11))
    saver = make(folder, seed_fn=lambda: 11)
    take(saver, 5)
    resumed = make(folder, state=saver.state_dict(), seed_fn=lambda: 12, shuffle_window=None)
    assert batch_ids(resumed) == whole[5:]


def test_consumed_describes_an_earlier_step_even_after_the_last_batch(folder):
    loader = make(folder)
    states = [loader.state_dict(), *(loader.state_dict() for _ in loader)]
    assert [loader.state_dict(consumed=n) for n in range(len(states))] == states
    with pytest.raises(CheckpointError, match="delivered only 13"):
        loader.state_dict(consumed=14)


def test_a_restored_position_survives_a_look_and_setting_the_same_epoch(folder):
    saver = make(folder)
    saver.set_epoch(4)
    take(saver, 5)
    expected = batch_ids(make(folder, state=saver.state_dict()))
    resumed = make(folder, state=saver.state_dict())
    iter(resumed), resumed.peek(), next(iter(resumed))
    resumed.sampler.set_epoch(4)
    assert batch_ids(resumed) == expected

    resumed.load_state_dict(saver.state_dict())
    resumed.set_epoch(5)
    assert len(batch_ids(resumed)) == len(resumed)


def test_the_fingerprint_survives_moving_the_folder(folder):
    saver = make(folder)
    whole = batch_ids(make(folder))
    take(saver, 2)
    moved = shutil.copytree(folder, folder.with_name("moved"), copy_function=shutil.copy)
    assert batch_ids(make(moved, state=saver.state_dict())) == whole[2:]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"seed": 4}, "seed: saved 3, current 4"), ({"shuffle": False}, "saved True, current False")],
)
def test_another_order_is_refused(folder, options, message):
    with pytest.raises(CheckpointError, match=message):
        make(folder, state=make(folder).state_dict(), **options)


def test_other_data_is_refused(folder, tmp_path):
    state = make(folder).state_dict()
    with pytest.raises(CheckpointError, match="rows: saved 49, current 5"):
        make(write_layout(tmp_path / "fewer", [[5]]), state=state)
    with pytest.raises(CheckpointError, match=f"fingerprint: saved '{state['fingerprint'][0]}'"):
        make(write_layout(tmp_path / "regrouped", [[ROWS]]), state=state)
    with pytest.raises(CheckpointError, match="fingerprint"):
        make(numbered_table(ROWS, start=1), state=make(numbered_table(ROWS)).state_dict())


def test_a_damaged_or_newer_state_is_refused_and_changes_nothing(folder):
    loader = make(folder)
    take(loader, 2)
    state = loader.state_dict()
    for key in state:
        for damaged in (state | {key: [[0, 1]]}, {k: v for k, v in state.items() if k != key}):
            with pytest.raises(CheckpointError, match=r"damaged|not a loader's state"):
                loader.load_state_dict(damaged)
    with pytest.raises(CheckpointError, match=r"version 3.*up to 2"):
        loader.load_state_dict(state | {"version": 3})
    with pytest.raises(CheckpointError, match="not a loader's state"):
        loader.load_state_dict(None)
    assert loader.state_dict() == state


def test_the_same_rows_in_another_order_are_other_data(tmp_path):
    for name, values in {"one": [1.0, 2.0, 3.0], "other": [3.0, 1.0, 2.0]}.items():
        pq.write_table(pa.table({"x": values}), tmp_path / name, compression="none")
    with pytest.raises(CheckpointError, match="fingerprint"):
        make(tmp_path / "other", state=make(tmp_path / "one").state_dict())


@pytest.mark.parametrize(
    "other", [Vocabulary(["b", "ac"]), Vocabulary(["a", "cb"]), Hash(3)], ids=repr
)
def test_other_ids_for_the_same_rows_are_refused(other):
    def encoded(encoder):
        return Dataset({"word": ["ac", "b"] * 9}, encode={"word": encoder})

    state = make(encoded(Vocabulary(["ac", "b"]))).state_dict()
    make(encoded(Vocabulary(pa.array(["x", "ac", "b"])[1:])), state=state)
    with pytest.raises(CheckpointError, match=r"encode= .*Vocabulary"):
        make(encoded(other), state=state)


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize(("saved", "loaded"), [(3, 0), (0, 3), (13, 3)])
def test_torchs_distributed_checkpoint_at_any_step(folder, tmp_path, saved, loaded):
    saver, loader = make(folder), make(folder)
    take(saver, saved), take(loader, loaded)
    dcp.save({"loader": saver}, checkpoint_id=tmp_path / "saved")
    dcp.load({"loader": loader}, checkpoint_id=tmp_path / "saved")
    assert batch_ids(loader) == batch_ids(make(folder, state=saver.state_dict()))
