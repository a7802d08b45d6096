"""Running a source's reader on the pool."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from merlin_lite._parallel.task_pool import Task
from merlin_lite._pipeline.resources import PassResources, Supply
from merlin_lite._pipeline.settings import Settings
from merlin_lite._pipeline.setup import Setup
from merlin_lite._pipeline.stats import Metered
from merlin_lite._sources.reading import Chunk, Reader, ReadOptions
from merlin_lite._sources.views.selected_reader import SelectedReader
from merlin_lite.plan.loads import Load
from merlin_lite.plan.spans import Integers
from merlin_lite.plan.sweeps import Sweep


class Decoding:
    def __init__(self, resources: PassResources, setup: Setup, settings: Settings) -> None:
        self._resources, self._groups = resources, setup.decode_groups
        contents, budget = resources.contents, setup.decoding
        self._options = ReadOptions(
            self._groups,
            budget.chunk_bytes,
            contents.piece_bytes,
            settings.decoder,
            setup.use_cudf,
            cursor_bytes=budget.cursor_bytes,
            decoder_bytes=budget.decoder_bytes,
        )
        if long_rows := contents.long_rows(settings.memory_limit):
            self._options = replace(
                self._options, uneven=long_rows.pieces, density=long_rows.stored
            )
        self._current: tuple[Sweep, Reader] | None = None

    def supply(self, load: Load, room: Task[None]) -> Supply:
        """Decode the load's rows, starting once there is `room` for them."""
        if self._current is None or self._current[0] is not load.sweep:
            self._current = load.sweep, self._reader(load.sweep, load.ends)
        addresses, tasks = self._current[1].read(load.rows, partial(self._submit, room))
        return Supply(addresses, self._groups, tasks)

    def _reader(self, sweep: Sweep, ends: Integers) -> Reader:
        contents, backend = self._resources.contents, self._resources.backend
        options = replace(self._options, epoch=sweep.epoch, ends=ends.tolist())
        if sweep.selection is None:
            # A GPU would be sent all spans with every slab.
            options = replace(options, allows_gaps=not backend.gathers_together)
            return contents.source.reader(contents.fields, backend, options)
        return SelectedReader(contents.source, sweep.selection, contents.fields, backend, options)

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

        return self._resources.submit("mix" if urgent else "decode", work, [room, *after])
