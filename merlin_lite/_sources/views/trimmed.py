"""A source whose lists lack their last items."""

from collections.abc import Iterator, Sequence
from functools import partial

import pyarrow as pa

from merlin_lite._columns.fields import Field
from merlin_lite._columns.trim import Trim
from merlin_lite._sources.memory import MemorySource
from merlin_lite._sources.reading import Reader, ReadOptions
from merlin_lite._sources.source import Source, digest_of
from merlin_lite._sources.views.selected_reader import SelectedReader, UntilFaults
from merlin_lite._sources.views.view import View
from merlin_lite.backends.protocol import Backend
from merlin_lite.plan.selection import BitSelection, Kept


def trim_lists(source: Source, trim: Trim) -> Source:
    if isinstance(source, MemorySource):
        return source.changed(trim.table(source.table), ascii(trim).encode())
    return TrimmedSource(source, trim)


class TrimmedSource(View):
    """Its `value_counts` are those of `base`, as whole lists are decoded."""

    def __init__(self, base: Source, trim: Trim) -> None:
        super().__init__(base)
        self._trim, self.schema = trim, trim.schema(base.schema)

    def scan(self, piece: int, columns: Sequence[str], batch_rows: int) -> Iterator[pa.Table]:
        return map(self._trim.table, self.base.scan(piece, columns, batch_rows))

    def trickle(self, piece: int, columns: Sequence[str], size: int) -> Iterator[pa.Table]:
        return map(self._trim.table, self.base.trickle(piece, columns, size))

    def reader(self, fields: Sequence[Field], backend: Backend, options: ReadOptions) -> Reader:
        cut = [field.leaf for field in fields if self._trim.cuts(field.leaf)]
        if not cut:
            return self.base.reader(fields, backend, options)
        scanning = partial(super().reader, fields, backend, options)
        # A length that a schema declares holds only once the lists are cut.
        if any(leaf.lengths[0] is not None for leaf in cut):
            return scanning()
        everything = BitSelection(self.piece_rows, list(map(Kept, self.piece_rows.tolist())))
        reader = SelectedReader(self.base, everything, fields, backend, options, self._trim)
        return UntilFaults(reader, scanning)

    def fingerprint_of(self, pieces: Sequence[int]) -> str:
        trim = self._trim.count, sorted(self._trim.lists)
        return digest_of(self.base.fingerprint_of(pieces) + ascii(trim))
