"""The command line of the MovieLens examples, and made-up files for when MovieLens is absent."""

import argparse
import os
from pathlib import Path

import numpy as np
import pandas as pd

USERS, FILMS, GENRES, RATINGS_PER_USER = 400, 1000, 20, 25


def parse_arguments(description: str | None, epochs: int, batch_size: int) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--movielens", type=Path, help="an unzipped MovieLens folder; by default, one is generated")
    add("--data", type=Path, default="build/example", help="where to keep what is generated")
    add("--epochs", type=int, default=epochs, help="in all, counting those in the checkpoint")
    add("--batch-size", type=int, default=batch_size, help="rows per step, on each rank")
    add("--checkpoint", type=Path, help="a file to save to, and to resume from if it exists")
    add("--save-every", type=int, default=100, help="steps between checkpoints")
    arguments = parser.parse_args()
    arguments.movielens = arguments.movielens or generate(arguments.data / "made-up-movielens")
    return arguments


def generate(folder: Path) -> Path:
    """Each user mostly watches one genre, and never the same film twice."""
    rng, films, users = np.random.default_rng(0), np.arange(FILMS), np.arange(USERS)
    appeal = 5.0 * (films % GENRES == users[:, None] % GENRES) + rng.normal(0, 0.5, FILMS)
    watched = np.argsort(-appeal - rng.gumbel(size=appeal.shape))[:, :RATINGS_PER_USER]
    tables = {
        "ratings.csv": {
            "userId": users.repeat(RATINGS_PER_USER) + 1,
            "movieId": watched.ravel() * 7 + 1,
            "rating": rng.integers(1, 11, watched.size) / 2,
            "timestamp": rng.integers(10**9, size=watched.size),
        },
        "movies.csv": {
            "movieId": films * 7 + 1,
            "title": [f"Film {film} ({1950 + film % 71})" for film in films],
            "genres": [f"Genre {film % GENRES}|Mood {film % 3}" for film in films],
        },
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, columns in tables.items():
        unfinished = folder / f"{name}.{os.getpid()}"  # all ranks write the same, each by itself
        pd.DataFrame(columns).to_csv(unfinished, index=False)
        unfinished.replace(folder / name)
    return folder
