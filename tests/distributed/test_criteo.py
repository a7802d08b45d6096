import re
import runpy

import pytest
import torch

from tests.distributed.launching import Launch, torchrun
from tests.support import ROOT

EXAMPLE = ROOT / "examples" / "criteo.py"


def scores(output):
    """The baseline's AUC and log loss, and the model's."""
    found = re.findall(r"(click rate|DLRM): AUC (\S+), log loss (\S+)", output)
    assert [name for name, _, _ in found] == ["click rate", "DLRM"]
    return [(float(auc), float(loss)) for _, auc, loss in found]


def test_auc_counts_pairs():
    auc = runpy.run_path(str(EXAMPLE.with_name("dlrm.py")))["auc"]
    assert auc(torch.tensor([1.0, 2, 2, 3, 0]), torch.tensor([0, 0, 1, 1, 1])) == 3.5 / 6


@pytest.mark.slow
def test_two_ranks_beat_the_baseline_with_no_copy_of_the_log(tmp_path):
    with Launch(*torchrun(2), EXAMPLE, f"--data={tmp_path}", "--rows=20000") as job:
        output = job.finish()
    (chance, guessing), (auc, loss) = scores(output)
    assert (chance, auc > 0.7, loss < 0.95 * guessing) == (0.5, True, True)
    assert "4,000 held-out rows" in output
    assert {path.suffix for path in tmp_path.iterdir()} <= {".txt", ".lock"}


@pytest.mark.slow
def test_it_learns_from_criteo_s_own_rows(shared_data):
    log = shared_data / "criteo" / "train.txt"
    with Launch(EXAMPLE, f"--criteo={log}", "--batch-size=32", "--epochs=3") as job:
        (chance, _), (auc, _) = scores(job.finish())
    assert auc > chance + 0.1
