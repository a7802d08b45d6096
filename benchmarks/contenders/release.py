"""merlin_lite as it was released, from this repository's history."""

import importlib
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import ZipFile

from benchmarks.contenders import RELEASE, Epochs
from benchmarks.job import Job


@contextmanager
def serving() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder:
        archive = Path(folder, "release.zip")
        subprocess.run(["git", "archive", "-o", archive, RELEASE, "merlin_lite"], check=True)
        with ZipFile(archive) as files:
            files.extractall(folder)
        sys.path.insert(0, folder)
        if not Path(*importlib.import_module("merlin_lite").__path__).is_relative_to(folder):
            raise SystemExit("Today's merlin_lite was imported in place of the release.")
        importlib.import_module("benchmarks.contenders.loader")
        yield


def prepare(job: Job) -> Epochs:
    from benchmarks.contenders import loader

    return loader.prepare(job)
