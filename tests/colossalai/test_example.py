import pytest

from tests.frameworks.running import TORCHRUN, ratings_in, run_example


@pytest.mark.parametrize("options", ["", "--workers=2", "--workers=2 --sampler"])
def test_the_booster_trains_on_each_row_once(options, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    run = run_example("with_colossalai", TORCHRUN, tmp_path, *options.split(), rows=5000)
    run.assert_trained_on(ratings_in(tmp_path))
