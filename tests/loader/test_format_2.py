"""States of format 2, and the batches that they lead to.

Users' checkpoints point into these orders. If a test here fails, mend the code: never the file.
"""

import hashlib
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from merlin_lite import Dataset, Loader
from tests.loader.test_format_1 import source
from tests.support import batch_ids, numbered_table

SAVED = json.loads(Path(__file__).with_name("format_2.json").read_text())


def resume(dataset, case):
    """The rest of the epoch on each rank."""
    ranks = []
    for rank in range(case["loader"]["global_size"]):
        loader = Loader(dataset, global_rank=rank, **case["loader"])
        loader.load_state_dict(case["state"])
        assert loader.state_dict() == case["state"]
        ranks.append(batch_ids(loader))
    return ranks


def table(name):
    return numbered_table(600) if name == "long frame" else source(name)


@pytest.mark.parametrize("case", SAVED["resumes"], ids=lambda case: case["name"])
def test_a_saved_state_leads_to_the_same_batches(target, case):
    assert resume(target.dataset(table(case["source"])), case) == case["batches_by_rank"]


def long_order():
    """Of lanes that are long enough to be read in several runs."""
    dataset = Dataset(pa.table({"id": np.arange(8_500_001, dtype=np.int32)}), device="cpu")
    options = {"seed": 2**40, "lanes": 2, "shuffle_window": 600_000}
    loader = Loader(dataset, 65_536, True, global_size=2, global_rank=1, **options)
    ids = np.concatenate([features["id"] for features, _ in loader])
    return hashlib.sha256(ids.astype("<i4").tobytes()).hexdigest()


def test_a_long_order():
    assert long_order() == SAVED["long_order"]
