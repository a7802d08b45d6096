import re

import pytest
import torch

from tests.distributed.launching import Launch, torchrun
from tests.support import ROOT

pytestmark = pytest.mark.slow


def example(name, *arguments):
    return Launch(*torchrun(2), ROOT / "examples" / f"{name}.py", *arguments)


def recalls(output):
    """The model's, and the baseline's."""
    return [float(found) for found in re.findall(r"recall at \d+ is ([\d.]+)", output)]


def test_sasrec_beats_popularity_and_ends_the_same_if_killed(tmp_path):
    whole, killed = tmp_path / "whole.pt", tmp_path / "killed.pt"
    arguments = "next_item", f"--data={tmp_path}", "--save-every=10"
    with example(*arguments, "--epochs=10", f"--checkpoint={whole}") as job:
        output = job.finish()
    model, baseline = recalls(output)
    assert model > 2 * baseline > 0
    # The generated films' ids are all one more than a multiple of 7.
    films = re.search(r"SASRec gives user \d+ the films \[(.*)\]", output)[1].split(",")
    assert [int(film) % 7 for film in films] == [1] * 10

    with example(*arguments, "--epochs=10", f"--checkpoint={killed}") as job:
        job.wait_until(killed.exists)
        job.kill()
    assert torch.load(killed)["loader"]["epoch"] < 10
    with example(*arguments, "--epochs=10", f"--checkpoint={killed}") as job:
        assert recalls(job.finish()) == [model, baseline]
    weights = (torch.load(path)["model"] for path in (whole, killed))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_two_towers_beat_popularity_on_movielens(shared_data):
    with example("two_towers", f"--movielens={shared_data / 'movielens'}") as job:
        model, baseline = recalls(job.finish())
    assert model > 1.2 * baseline > 0
