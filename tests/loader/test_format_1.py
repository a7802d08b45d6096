"""States of format 1, and the rows that they have left.

Users' checkpoints point into these orders. If a test here fails, mend the code: never the files.
"""

import hashlib
import itertools
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch.distributed.checkpoint as dcp

from merlin_lite import Dataset, Loader
from merlin_lite._epochs.checkpoint import _checksum
from merlin_lite._epochs.format_1 import _Order
from merlin_lite._sources.memory import MemorySource
from merlin_lite.plan.spans import Spans
from tests.support import batch_ids, flat, numbered_table

FOLDER = Path(__file__).parent / "format_1"
SAVED = json.loads((FOLDER / "states.json").read_text())


def source(name):
    return FOLDER / "data" if name == "parquet" else numbered_table(60)


def resumed(dataset, state, **options):
    loaders = [Loader(dataset, global_rank=n, **options) for n in range(options["global_size"])]
    for loader in loaders:
        loader.load_state_dict(json.loads(json.dumps(state)))
    return loaders


def rows_left(case):
    return sorted(row for epochs in case["epochs_by_rank"] for row in flat(epochs[0]))


@pytest.mark.parametrize("case", SAVED["resumes"], ids=lambda case: case["name"])
def test_a_saved_state_gives_each_row_that_it_has_left(target, case):
    dataset, options = target.dataset(source(case["source"])), case["loader"]
    migrated = resumed(dataset, case["state"], **options)[0].state_dict()
    assert (migrated["version"], migrated["epoch"]) == (2, case["state"]["epoch"])
    loaders = resumed(dataset, migrated, **options)
    ranks = [batch_ids(loader) for loader in loaders]
    assert sorted(flat(flat(ranks))) == rows_left(case)
    assert len(set(map(len, ranks))) == 1
    assert options["shuffle"] or ranks == [epochs[0] for epochs in case["epochs_by_rank"]]
    assert sorted(flat(flat(map(batch_ids, loaders)))) == list(range(60))


@pytest.mark.parametrize("case", SAVED["resumes"], ids=lambda case: case["name"])
@pytest.mark.parametrize("more", [{}, {"lanes": 4}, {"sweeps": 2, "cache": False}], ids=str)
def test_a_state_from_the_rest_of_that_epoch_resumes_too(case, more):
    dataset, options = Dataset(source(case["source"]), device="cpu"), case["loader"] | more
    loaders = resumed(dataset, case["state"], **options)
    seen = flat(flat(batch_ids(itertools.islice(loader, 2)) for loader in loaders))
    (alone,) = resumed(dataset, loaders[0].state_dict(), **options | {"global_size": 1})
    assert sorted(seen + flat(batch_ids(alone))) == rows_left(case)


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_state_that_torchs_distributed_checkpoint_stored(tmp_path):
    (case,) = (case for case in SAVED["resumes"] if case["name"] == "end of an epoch")
    dcp.save({"loader": case["state"]}, checkpoint_id=tmp_path)
    loader = Loader(Dataset(source(case["source"]), device="cpu"), **case["loader"])
    dcp.load({"loader": loader}, checkpoint_id=tmp_path)
    assert loader.state_dict()["epoch"] == case["state"]["epoch"]
    assert sorted(flat(batch_ids(loader))) == rows_left(case)


@pytest.mark.parametrize("window", [None, "all"])
def test_a_cached_epoch_whose_window_is_beyond_the_memory_limit(window):
    dataset = Dataset({"id": np.arange(200_000)}, device="cpu")
    loader = Loader(dataset, 1000, True, cache=True, shuffle_window=window, memory_limit="1MiB")
    order = {"seed": 0, "window": 200_000, "world": 1, "share_seed": 0}
    state = loader.state_dict() | {"version": 1, "order": order, "remaining": [[3000, 200_000]]}
    state["fingerprint"] = state["fingerprint"][0]
    state["checksum"] = _checksum({key: state[key] for key in state if key != "checksum"})
    loader.load_state_dict(state)
    ids = flat(features["id"].tolist() for features, _ in loader)
    assert len(ids) == len(set(ids)) == 197_000


def long_order(cache):
    """Of the second of two ranks. Parts of windows are given in their order."""
    rows, seed = 1_500_001, 2**40
    frame = MemorySource(pa.table({"id": np.arange(rows)}))
    order = _Order(frame, rows, 0, seed, 524_288, 2, seed if cache else None)
    cuts = np.array([750_001, 750_002, 750_001 + 524_288, rows])
    ids = np.concatenate([part.starts for part in order.rows_at(Spans(cuts[:-1], np.diff(cuts)))])
    return hashlib.sha256(ids.astype("<i8").tobytes()).hexdigest()


def test_the_order_with_the_default_window():
    assert [long_order(cache=False), long_order(cache=True)] == SAVED["long_orders"]


def test_the_rows_left_of_several_passes():
    (case,) = (case for case in SAVED["resumes"] if case["name"] == "same world")
    # Epoch 2 of a plain loader had the order of the first pass of epoch 1 of `epochs(2)`.
    state = case["state"] | {"epoch": 1, "remaining": [[12, 30], [60, 90], [42, 60], [90, 120]]}
    state["fingerprint"] += ", 2 times over"
    state["checksum"] = _checksum({key: state[key] for key in state if key != "checksum"})
    loader = Loader(Dataset(source("parquet")), **case["loader"] | {"global_size": 1}).epochs(2)
    loader.load_state_dict(state)
    assert sorted(flat(batch_ids(loader))) == sorted([*rows_left(case), *range(60)])
