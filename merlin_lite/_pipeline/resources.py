"""The threads and the back end that one pass works with."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from merlin_lite._parallel.task_pool import Pool, Task
from merlin_lite._parallel.threads import Result
from merlin_lite._pipeline.contents import Contents
from merlin_lite._pipeline.stats import Meter
from merlin_lite._transforms.nodes import Tables
from merlin_lite.backends.layout import Column
from merlin_lite.backends.protocol import Backend
from merlin_lite.plan.spans import Spans


class Supply(NamedTuple):
    """Decoded chunks that hold some rows, or will."""

    addresses: Spans  # of the rows
    groups: list[slice]  # of the fields
    chunks: list[list[Task[list[Column]]]]  # by group, then by chunk
    is_mixed: bool = False  # whether the rows have been permuted within their windows


# Later stages go first: they free what was decoded, while it is still in cache.
_PRIORITIES = {"gather": 0, "mix": 1, "decode": 2}


@dataclass
class PassResources:
    contents: Contents
    backend: Backend
    pool: Pool
    meter: Meter
    tables: Tables

    def submit(
        self, stage: str, work: Callable[[], Result], needs: Iterable[Task[Any]] = ()
    ) -> Task[Result]:
        backend, meter = self.backend, self.meter

        def run() -> Result:
            with backend.working(stage), meter.timing("decode" if stage == "decode" else "gather"):
                return work()

        return self.pool.submit(run, needs, _PRIORITIES[stage])

    def barrier(self, needs: Iterable[Task[Any]]) -> Task[None]:
        """A task to wait on in place of `needs`, which keeps none of their results alive."""
        return self.pool.submit(lambda: None, needs, 0)
