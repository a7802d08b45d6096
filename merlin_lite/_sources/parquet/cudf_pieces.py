"""Queueing whole row groups for cuDF."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from merlin_lite._columns.fields import Field
from merlin_lite._parallel.task_pool import Task
from merlin_lite._sources.domains import needs_scan
from merlin_lite._sources.parquet.cudf import decode_with_cudf
from merlin_lite._sources.parquet.row_group import RowGroup
from merlin_lite._sources.reader import OnHost
from merlin_lite._sources.reading import Chunk, Submit
from merlin_lite._sources.source import Source, blaming


@dataclass(frozen=True)
class CudfPieces:
    source: Source
    row_group: Callable[[int], RowGroup]
    on_host: OnHost

    def queue(
        self, pieces: Sequence[int], fields: Sequence[Field], submit: Submit
    ) -> list[Task[Chunk]]:
        """A chunk for each of the row groups that one read is the first to need."""
        return [submit(partial(self._decode, piece, fields), ()) for piece in pieces]

    def _decode(self, piece: int, fields: Sequence[Field]) -> Chunk:
        # Ids that have to be scanned stay on the host until they have been.
        on_gpu = [field for field in fields if not needs_scan(field, self.source, piece)]
        with blaming(self.source.describe(piece)):
            decoded = decode_with_cudf(self.row_group(piece), on_gpu) if on_gpu else {}
        rest = [field for field in fields if not decoded.get(field)]
        others = iter(self.on_host(piece, rest) if rest else ())
        return [decoded.get(field) or next(others) for field in fields]
