"""What passes between the pipeline and a source's reader."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np

from merlin_lite._columns.fields import Field
from merlin_lite._parallel.task_pool import Task
from merlin_lite._sources.kept import Memo
from merlin_lite.backends.layout import Column
from merlin_lite.plan.budget import Density
from merlin_lite.plan.spans import Integers, Spans

# Some fields of some rows, in the back end's memory.
Chunk: TypeAlias = list[Column]
# Given a piece, rows of it, fields and a memo: each field's column, or None if Arrow is to read it.
Decoder: TypeAlias = Callable[[int, range, Sequence[Field], Memo], Sequence[Column | None]]
# The addresses of some rows, and the tasks that make their chunks: by group, then by chunk.
Chunks: TypeAlias = tuple[Spans, list[list[Task[Chunk]]]]


class Submit(Protocol):
    def __call__(
        self, work: Callable[[], Chunk], after: Sequence[Task[Chunk]], /, urgent: bool = False
    ) -> Task[Chunk]:
        """Queue the making of a chunk. `urgent` work frees memory, and goes before decoding.

        Under a row selection, `work` runs even if one of `after` has raised `DataError`.
        """


@dataclass(frozen=True)
class ReadOptions:
    groups: Sequence[slice]  # of the fields; each is decoded by tasks of its own
    chunk_bytes: int  # for all groups together
    piece_bytes: Integers
    decoder: str  # as the user gave it
    use_cudf: bool
    # The pieces whose rows cannot be sized by their average, and where the bytes lie if any are.
    uneven: Collection[int] = ()
    density: Density | None = None
    # The most that cursors, dictionaries and whole pieces hold between reads, though one run may
    # always keep its cursors.
    cursor_bytes: int = 0
    epoch: int = 0
    decoder_bytes: int = 0  # for all the tasks that decode at one time
    allows_gaps: bool = False  # whether the caller takes addresses in thousands of spans cheaply
    ends: Sequence[int] = ()  # ascending rows that runs will stop at, and so need not fetch beyond

    def chunk_rows(self, piece_rows: Integers) -> Integers:
        """How many of each piece's average rows make a chunk."""
        fraction = np.minimum(1, self.chunk_bytes / np.maximum(1, self.piece_bytes))
        return np.asarray(np.maximum(1, piece_rows * fraction), np.int64)


class Reader(Protocol):
    """Serves one pass, and is called by one thread at a time."""

    def read(self, spans: Spans, submit: Submit) -> Chunks:
        """Queue the chunks that hold these rows of the source. Only the tasks read anything.

        They are queued group by group, so that one can be gathered before the next is decoded.
        """
