"""Criteo's click log: no header, and tabs between a label, 13 counts and 26 ids, or empty cells."""

from pathlib import Path

import numpy as np
import pandas as pd
from filelock import FileLock

COUNTS = [f"I{i}" for i in range(1, 14)]
IDS = [f"C{i}" for i in range(1, 27)]
NAMES = ["label", *COUNTS, *IDS]


def generated(folder: Path, rows: int) -> Path:
    """A stand-in, written once. Three counts and six ids make a click more or less likely."""
    path = folder / f"clicks-{rows}.txt"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):  # the first rank writes while the others wait
        if not path.exists():
            unfinished = path.with_suffix(".unfinished")
            _clicks(rows).to_csv(unfinished, sep="\t", header=False, index=False)
            unfinished.replace(path)
    return path


def _clicks(rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    sizes = rng.normal(size=(rows, len(COUNTS)))
    ids = rng.zipf(np.linspace(2, 1.2, len(IDS)), size=(rows, len(IDS))) % 100_000
    logits = 0.5 * sizes[:, :3].sum(axis=1) + 0.5 * np.sin(ids[:, :24:4] * 9.0).sum(axis=1) - 1.8

    counts = pd.DataFrame(np.exp(2 + 1.5 * sizes).astype(int), columns=COUNTS, dtype="Int64")
    hashes = pd.DataFrame(ids * 0x9E3779B1 % 2**32, columns=IDS).map("{:08x}".format)
    log = counts.join(hashes)
    log = log.mask(rng.random(log.shape) < 0.1)
    log.insert(0, "label", (logits + rng.logistic(size=rows) > 0).astype(int))
    return log
