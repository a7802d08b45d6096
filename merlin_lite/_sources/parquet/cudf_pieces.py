"""Queueing whole row groups for cuDF, many to a call."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from merlin_lite._columns.fields import Field
from merlin_lite._parallel.task_pool import Task
from merlin_lite._sources.parquet.cudf import decode_with_cudf
from merlin_lite._sources.parquet.row_group import RowGroup
from merlin_lite._sources.reader import OnHost
from merlin_lite._sources.reading import Chunk, ReadOptions, Submit
from merlin_lite.backends.layout import Column

# A few, so that files are read while the GPU decodes. More would only make each call smaller.
_CALLS_AT_ONCE = 4
# libcudf's peak is twice its result, and the copy in torch's memory is a third.
_COPIES = 3
# Enough to fill a GPU.
_MOST_CALL_BYTES = 512 << 20


class CudfPieces:
    def __init__(
        self,
        row_group: Callable[[int], RowGroup],
        options: ReadOptions,
        on_host: OnHost,
    ) -> None:
        self._new_call = partial(_Call, row_group, on_host)
        self._piece_bytes = options.piece_bytes
        self._call_bytes = min(options.decoder_bytes // _COPIES // _CALLS_AT_ONCE, _MOST_CALL_BYTES)
        self._calls: deque[Task[Chunk]] = deque(maxlen=_CALLS_AT_ONCE)

    def queue(
        self, pieces: Sequence[int], fields: Sequence[Field], submit: Submit
    ) -> list[Task[Chunk]]:
        """A chunk for each of the row groups that one read is the first to need."""
        tasks = []
        for some in self._in_calls(pieces):
            call, calls = self._new_call(fields, {}), self._calls
            turn = [calls[0]] if len(calls) == _CALLS_AT_ONCE else []
            calls.append(submit(partial(call.decode, some), turn))
            tasks += [submit(partial(call.finish, piece), [calls[-1]]) for piece in some]
        return tasks

    def _in_calls(self, pieces: Sequence[int]) -> Iterator[list[int]]:
        some, size = list[int](), 0
        for piece in pieces:
            size += self._piece_bytes[piece]
            if some and size > self._call_bytes:
                yield some
                some, size = [], self._piece_bytes[piece]
            some.append(piece)
        if some:
            yield some


@dataclass(frozen=True)
class _Call:
    """One task decodes, and then a task for each row group takes its columns away."""

    row_group: Callable[[int], RowGroup]
    on_host: OnHost
    fields: Sequence[Field]
    decoded: dict[int, list[Column | None]]

    def decode(self, pieces: Sequence[int]) -> Chunk:
        groups = list(map(self.row_group, pieces))
        self.decoded.update(zip(pieces, decode_with_cudf(groups, self.fields), strict=True))
        return []

    def finish(self, piece: int) -> Chunk:
        # Under a row selection this runs even if `decode` has failed.
        columns = self.decoded.pop(piece, None) or [None] * len(self.fields)
        rest = [field for field, column in zip(self.fields, columns, strict=True) if not column]
        others = iter(self.on_host(piece, rest) if rest else ())
        return [column or next(others) for column in columns]
