import pytest

from benchmarks import recommending


@pytest.mark.slow
@pytest.mark.parametrize("case", recommending.CASES)
def test_both_do_the_same_work_and_are_timed(case):
    assert recommending.measure(case, rows=4_000, epochs=1)["ratio"] > 0


def test_a_rival_that_does_other_work_fails_the_run(monkeypatch):
    wrong = recommending.CASES["next"]()._replace(before_torch=recommending.Truncate(5))
    monkeypatch.setitem(recommending.CASES, "next", lambda: wrong)
    with pytest.raises(SystemExit, match="differ in 'dwell'"):
        recommending.measure("next", rows=100, epochs=1)
