"""One copy of some large arrays for all the ranks on a host.

The arrays lie in a temporary file that each rank maps. A mapping holds a shared lock on its file,
so a file that nobody has locked was left by a killed job.
"""

import mmap
import os
import tempfile
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
import numpy.typing as npt

from merlin_lite.backends.launchers import environment_number, tasks_on_host

Arrays = Sequence[npt.NDArray[Any]]


def has_other_ranks() -> bool:
    return (environment_number("LOCAL_WORLD_SIZE") or tasks_on_host() or 1) > 1


def shared_arrays(name: str, make: Callable[[], Arrays], dtypes: Sequence[npt.DTypeLike]) -> Arrays:
    """The flat arrays that `make` returns, which only the first rank to ask for `name` calls."""
    import fcntl

    folder = Path(tempfile.gettempdir(), f"merlin_lite-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    if (status := folder.lstat()).st_uid != os.getuid() or status.st_mode & 0o022:
        raise PermissionError(f"Others can write to {folder}. Remove it, or set TMPDIR.")
    with (folder / "lock").open("w") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        for path in folder.glob("*.arrays"):
            with suppress(BlockingIOError, FileNotFoundError), path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                path.unlink()
        path = folder / f"{name}.arrays"
        with path.open("a+b") as file:
            if not file.tell():
                _write(file, make())
            fcntl.flock(file, fcntl.LOCK_SH)
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    weakref.finalize(mapped, path.unlink, missing_ok=True)
    sizes = np.frombuffer(mapped, np.int64, len(dtypes)).tolist()
    arrays, start = [], 8 * len(dtypes)
    for size, dtype in zip(sizes, dtypes, strict=True):
        arrays.append(np.frombuffer(mapped, np.uint8)[start : start + size].view(dtype))
        start += size + -size % 8
    return arrays


def _write(file: IO[bytes], arrays: Arrays) -> None:
    try:
        file.write(np.array([array.nbytes for array in arrays], np.int64).data)
        for array in arrays:
            file.write(array.data)
            file.write(bytes(-array.nbytes % 8))
        file.flush()
    except OSError as error:
        error.add_note(f"Ranks share a vocabulary through {file.name}. TMPDIR chooses the place.")
        raise
