"""The manual's evaluation, under torchrun."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.distributed.launching import Launch, read_records, torchrun
from tests.manual import samples

ROWS = 3 * 4096 + 1  # one rank has a row more than fills its steps
BEFORE = """
import os, sys, torch
from merlin_lite import Dataset, Loader
os.chdir(sys.argv[1])
torch.distributed.init_process_group("gloo")
model = lambda price: 2 * price
"""
AFTER = """
open(f"{rank}.json", "w").write(str(mean_squared_error))
dist.destroy_process_group()
"""


@pytest.mark.slow
def test_every_row_counts_once_and_is_written_beside_its_id(tmp_path):
    users = np.arange(ROWS)
    prices, labels = (users % 97).astype(np.float32), (users % 5).astype(np.float32)
    (tmp_path / "valid").mkdir()
    table = pa.table({"user": users, "price": prices, "label": labels})
    pq.write_table(table, tmp_path / "valid" / "0.parquet", row_group_size=5_000)
    (sample,) = samples("docs/sharding-and-resume.md", "Evaluating every row once")
    (tmp_path / "evaluate.py").write_text(BEFORE + sample + AFTER)
    with Launch(*torchrun(3), tmp_path / "evaluate.py", tmp_path) as job:
        job.finish()

    assert read_records(tmp_path) == [np.square(2 * prices - labels, dtype=float).mean()] * 3
    written = pq.read_table(sorted(tmp_path.glob("predictions_*")))
    assert written.to_pydict() == {"user": users.tolist(), "score": (2 * prices).tolist()}
