"""MovieLens at a real table's size: many copies, which share no user and no item."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import numpy.typing as npt
import pandas as pd

SORTS = ("user", "time")
HELD_OUT = 0.1

Integers = npt.NDArray[np.int64]


@dataclass(frozen=True)
class Ratings:
    """One copy. Users and items count from 0."""

    users: int
    items: int
    training: pd.DataFrame
    held_out: pd.DataFrame

    def positions(self, sort: str, copy: int, copies: int) -> Integers:
        """Where one copy's training rows lie in the sorted table of all copies."""
        keys = ["user", "time"] if sort == "user" else ["time"]
        rows = self.training.sort_values(keys, kind="stable")
        place = np.arange(len(rows))
        if sort == "user":
            # Each user is followed by their like in the other copies, as ids at random would be.
            by_user = rows.groupby("user")
            own, size = by_user.cumcount(), by_user["user"].transform("size")
            positions = (place - own) * copies + size * copy + own
        else:
            positions = pd.Series(place * copies + copy, rows.index)
        return np.asarray(positions.loc[self.training.index], np.int64)


def read_ratings(folder: Path) -> Ratings:
    names = {"userId": "user", "movieId": "item", "timestamp": "time"}
    rows = pd.read_csv(folder / "ratings.csv", dtype={"rating": "float32"}).rename(columns=names)
    rows["user"], users = pd.factorize(rows["user"])
    rows["item"], items = pd.factorize(rows["item"])
    held_out = np.random.default_rng(0).random(len(rows)) < HELD_OUT
    return Ratings(len(users), len(items), rows[~held_out], rows[held_out])
