"""How to get from decoded fields to a slab's columns: what to gather, and what to do then."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from merlin_lite._sources.source import Source
from merlin_lite._transforms.nodes import Fitted, Loaded, Node, SlabContext
from merlin_lite.backends.layout import WHOLE, Column, Fit, Gathered, Picks, Take
from merlin_lite.plan.budget import SLABS_ALIVE, SLABS_QUEUED
from merlin_lite.plan.spans import Integers


class _Use(NamedTuple):
    """A node's column, in the slab's batches or else `whole`, as one batch."""

    node: Node
    whole: bool = False

    @property
    def inputs(self) -> list["_Use"]:
        whole = self.whole or self.node.reads_whole
        return [_Use(node, whole and node.layout.depth > 0) for node in self.node.inputs]

    def cuts(self, of_slab: list[int]) -> list[int]:
        """Those of the rows that the node works on."""
        rows = self.node.inputs[0].batch_rows if self.node.inputs else None
        cuts = of_slab if rows is None else [batch * rows for batch in range(len(of_slab))]
        return [0, cuts[-1]] if self.whole else cuts


class Recipe:
    def __init__(self, outputs: Sequence[Node], batch_size: int = 1) -> None:
        self._batch_size = batch_size
        self._outputs = list(map(_Use, outputs))
        # Each after its inputs.
        self._uses = list(dict.fromkeys(use for out in self._outputs for use in _needed(out)))
        self._derived = [use for use in self._uses if not _is_taken(use.node)]
        by_field: dict[Loaded, list[_Use]] = {}
        for use in self._uses:
            if _is_taken(use.node):
                by_field.setdefault(_loaded(use.node), []).append(use)
        self.loaded, self._taken = list(by_field), list(by_field.values())

    def takes(
        self, fields: slice, chunks: Sequence[Sequence[Column]], picks: Picks, cuts: list[int]
    ) -> list[Take]:
        """What to gather from `chunks[chunk][field]`, which have these of the fields."""
        by_field = zip(self.loaded[fields], self._taken[fields], *chunks, strict=True)
        return [
            Take(own, loaded.layout, picks, use.cuts(cuts), _fit(use.node))
            for loaded, uses, *own in by_field
            for use in uses
        ]

    def finish(self, context: SlabContext, taken: list[Gathered]) -> list[Gathered]:
        """The outputs, given the results of all fields' `takes`."""
        made = dict(zip((use for uses in self._taken for use in uses), taken, strict=True))
        for use in self._derived:
            own = replace(context, cuts=use.cuts(context.cuts))
            made[use] = use.node.run(own, [made[origin] for origin in use.inputs])
        return [made[use] for use in self._outputs]

    def piece_bytes(self, source: Source) -> Integers:
        """What each piece's rows take on their way through, on average over the slabs alive."""
        total, outputs = np.zeros_like(source.piece_rows), set(self._outputs)
        for use in self._uses:
            sharing = 1 if use.node.batch_rows is None else self._batch_size
            # The steps before the last are freed when a slab is finished.
            slabs = SLABS_ALIVE if use in outputs else SLABS_QUEUED
            total += -(-use.node.piece_bytes(source) * slabs // (sharing * SLABS_ALIVE))
        return total


def _is_taken(node: Node) -> bool:
    """Whether the gather itself makes this."""
    return isinstance(node.inputs[0] if isinstance(node, Fitted) else node, Loaded)


def _loaded(taken: Node) -> Loaded:
    return cast(Loaded, taken.inputs[0] if taken.inputs else taken)


def _fit(taken: Node) -> Fit:
    return taken.fit if isinstance(taken, Fitted) else WHOLE


def _needed(use: _Use) -> Iterator[_Use]:
    if not _is_taken(use.node):
        for origin in use.inputs:
            yield from _needed(origin)
    yield use
