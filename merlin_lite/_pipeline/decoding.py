"""Running a source's reader on the pool."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from merlin_lite._parallel.task_pool import Task
from merlin_lite._pipeline.resources import PassResources, Supply
from merlin_lite._pipeline.settings import Settings
from merlin_lite._pipeline.setup import Setup
from merlin_lite._pipeline.stats import Metered
from merlin_lite._sources.reading import Chunk, ReadOptions
from merlin_lite.plan.spans import Spans


class Decoding:
    def __init__(
        self, resources: PassResources, deal: Spans, setup: Setup, settings: Settings
    ) -> None:
        self._resources, self._deal, self._groups = resources, deal, setup.decode_groups
        contents, size = resources.contents, setup.decoding.chunk_bytes
        long_rows = contents.long_rows(settings.memory_limit)
        uneven = (long_rows.pieces, long_rows.stored) if long_rows else ((), None)
        options = ReadOptions(
            self._groups, size, contents.piece_bytes, settings.decoder, setup.use_cudf, *uneven
        )
        options = replace(options, decoder_bytes=setup.decoding.decoder_bytes)
        self._reader = contents.source.reader(contents.fields, resources.backend, options)

    def supply(self, places: Spans, room: Task[None]) -> Supply:
        """Decode the rows at `places`, starting once there is `room` for them."""
        addresses, tasks = self._reader.read(self._deal.at(places), partial(self._submit, room))
        return Supply(addresses, self._groups, tasks)

    def _submit(
        self,
        room: Task[None],
        decode: Callable[[], Chunk],
        after: Sequence[Task[Chunk]],
        urgent: bool = False,
    ) -> Task[Chunk]:
        meter = self._resources.meter

        def work() -> Chunk:
            columns = decode()
            return Metered(columns, sum(column.nbytes for column in columns), meter)

        return self._resources.submit("gather" if urgent else "decode", work, [room, *after])
