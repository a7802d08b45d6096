"""Running the manual's samples, in a folder that has the files they speak of."""

import gzip
import json
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from tests.support import ROOT

ROWS = 10_000
PAGES = ["README.md", *(f"docs/{page.name}" for page in sorted(ROOT.glob("docs/*.md")))]


def samples(page, section=None, language="python"):
    """Those marked `py` are not run with the rest, as they need a job or a cluster."""
    text = (ROOT / page).read_text()
    if section:
        text = text.split(f"\n## {section}\n")[1].split("\n## ")[0]
    return re.findall(rf"(?ms)^```{language}\n(.+?)^```", text)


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
    for name in "logs", "train", "valid":
        Path(name).mkdir()
        pq.write_table(table, f"{name}/0.parquet")

    np.save("vectors.npy", np.eye(100, 4, dtype=np.float32))
    Path("ratings.csv").write_text("user,item,rating\n1,2,4.5\n")
    Path("events.csv").write_text("user,item,time\n1,2,5\n1,3,4\n")
    Path("train.txt").write_text("\t".join(["1", *["7"] * 13, *["a9f0"] * 26]) + "\n0\t3\n")
    Path("visits").mkdir()
    visit = json.dumps({"events": [{"type": "carts"}]})
    Path("visits/0.jsonl.gz").write_bytes(gzip.compress(visit.encode()))


def write_movielens():
    """A film's genres decide its ratings. Guessing their mean gives an RMSE of 1."""
    rng, films = np.random.default_rng(0), np.arange(200)
    users, rated = rng.integers(50, size=24_000), rng.choice(films, 24_000)
    genres = np.where(films % 2, "Comedy|Drama", "Horror")
    tables = {
        "ratings": {"userId": users, "movieId": rated, "rating": 2.5 + 2 * (rated % 2)},
        "movies": {"movieId": films, "genres": genres},
    }
    Path("ml-latest-small").mkdir()
    for name, columns in tables.items():
        pyarrow.csv.write_csv(pa.table(columns), f"ml-latest-small/{name}.csv")
