"""Running the manual's samples, in a folder that has the files they speak of."""

import gzip
import json
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tests.support import ROOT

ROWS = 10_000
PAGES = ["README.md", *(f"docs/{page.name}" for page in sorted(ROOT.glob("docs/*.md")))]


def samples(page, section=None):
    text = (ROOT / page).read_text()
    if section:
        text = text.split(f"\n## {section}\n")[1].split("\n## ")[0]
    return re.findall(r"(?ms)^```python\n(.+?)^```", text)


def run(code, names):
    exec(compile(code, "<sample>", "exec"), names)
    return names


def clicks():
    rows = np.arange(ROWS)
    lists = pa.array([[row % 500] * (row % 8) for row in range(ROWS)], pa.list_(pa.int64()))
    ids = dict.fromkeys(["user", "item", "age"], rows % 100)
    labels = dict.fromkeys(["label", "click"], (rows % 2).astype(np.float32))
    return pa.table({**ids, **labels, "price": rows / 50, "history": lists, "items": lists})


def write_inputs(text_columns=False):
    table = clicks()
    if text_columns:
        for name in "city", "device", "country", "day":
            table = table.append_column(name, pa.array(["NZ", "phone"] * (ROWS // 2)))
    for name in "train", "valid":
        Path(name).mkdir()
        pq.write_table(table, f"{name}/0.parquet")

    np.save("vectors.npy", np.eye(100, 4, dtype=np.float32))
    Path("ratings.csv").write_text("user,item,rating\n1,2,4.5\n")
    Path("events.csv").write_text("user,item,time\n1,2,5\n1,3,4\n")
    Path("train.txt").write_text("\t".join(["1", *["7"] * 13, *["a9f0"] * 26]) + "\n0\t3\n")
    Path("visits").mkdir()
    visit = json.dumps({"events": [{"type": "carts"}]})
    Path("visits/0.jsonl.gz").write_bytes(gzip.compress(visit.encode()))
