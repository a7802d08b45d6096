import json

import pytest

from tests.support import run_python

pytest.importorskip("duckdb")
pytest.importorskip("polars")


@pytest.mark.slow
def test_the_peers_agree_with_us(tmp_path):
    """The command fails if they do not."""
    arguments = "--scale=0.001", "--turns=1", f"--data={tmp_path}", f"--json={tmp_path}/out.json"
    run_python("-m", "benchmarks.encoders", *arguments, timeout=240)
    results = json.loads((tmp_path / "out.json").read_text())["results"]
    assert [line["case"] for line in results if line["target"]] == ["fit", "stream", *["large"] * 2]
