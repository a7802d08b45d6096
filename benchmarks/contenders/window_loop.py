"""What a well-written loop does around its library.

It shuffles the row groups, then the rows of each window of them. Windows are prepared ahead, with
all cores, and all that can be is done once per window.
"""

from collections.abc import Callable, Iterator
from itertools import compress
from typing import TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from benchmarks.contenders import Batch
from benchmarks.contenders.read_ahead import WINDOWS_AHEAD, read_ahead
from benchmarks.contenders.row_groups import RowGroup, row_groups
from benchmarks.contenders.views import Cutter, Views, batches_of
from benchmarks.job import Job

Order: TypeAlias = npt.NDArray[np.uint32]
# The library's part: the columns of some row groups, with their rows in the order given.
Shuffle: TypeAlias = Callable[[list[RowGroup], Order], dict[str, pa.Array]]


class WindowLoop:
    def __init__(self, job: Job, shuffle: Shuffle) -> None:
        self._job, self._shuffle = job, shuffle
        self._groups = row_groups(job.folder)
        self._cut = Cutter(job)

    def __call__(self, epoch: int) -> Iterator[Batch]:
        return batches_of(read_ahead(self._prepare, self._windows(epoch), WINDOWS_AHEAD))

    def _windows(self, epoch: int) -> Iterator[tuple[list[RowGroup], np.random.Generator]]:
        rng = np.random.default_rng(epoch)
        groups = [self._groups[index] for index in rng.permutation(len(self._groups))]
        rows = np.array([group.rows for group in groups])
        # A group joins the window that its middle falls in, so windows have the size on average.
        windows = (rows.cumsum() - rows // 2) // self._job.window
        for window in np.unique(windows):
            yield list(compress(groups, windows == window)), rng.spawn(1)[0]

    def _prepare(self, window: tuple[list[RowGroup], np.random.Generator]) -> Views:
        groups, rng = window
        order = rng.permutation(sum(group.rows for group in groups)).astype(np.uint32)
        return self._cut(self._shuffle(groups, order))
