"""The columns of a batch as a graph: loaded ones, and those that transforms make from others."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeAlias

import numpy as np

from merlin_lite._columns.fields import Field
from merlin_lite._errors import DataError
from merlin_lite._sources.reader import decoded_bytes
from merlin_lite._sources.source import Source
from merlin_lite.backends.layout import WHOLE, Array, Column, Fit, Gathered, Layout, Take
from merlin_lite.backends.protocol import Backend
from merlin_lite.plan.gather import GatherPlan
from merlin_lite.plan.spans import Integers, Spans
from merlin_lite.schema import ColumnSchema

Nodes: TypeAlias = dict[str, "Node"]


class Tables:
    """What transforms keep on one device from pass to pass."""

    def __init__(self) -> None:
        self._arrays: dict[object, list[Array]] = {}
        self._lock = threading.Lock()
        self.are_borrowed = False  # whether one is the user's own array, which may yet change

    def get(self, owner: object, load: Callable[[], list[Array]]) -> list[Array]:
        with self._lock:
            if owner not in self._arrays:
                self._arrays[owner] = load()
            return self._arrays[owner]


@dataclass(frozen=True)
class SlabContext:
    """What nodes work with to finish one slab."""

    backend: Backend
    cuts: list[int]  # of the rows into batches
    tables: Tables
    seed: int
    epoch: int
    # Each row's number in the dataset. Unless asked for `fixed` ones, each pass of
    # `Loader.epochs` has numbers of its own.
    row_numbers: Callable[[bool], Array]

    def take(
        self,
        chunks: Sequence[Column],
        layout: Layout,
        rows: Spans,
        cuts: list[int],
        fit: Fit = WHOLE,
    ) -> Gathered:
        """Gather the rows at these addresses, in their order."""
        (picks,) = self.backend.pick(rows, GatherPlan.in_order(cuts))
        return self.backend.take([Take(chunks, layout, picks, cuts, fit)])[0]


@dataclass(frozen=True, eq=False)
class Alignment:
    """What lists share whose items belong together, place by place."""

    leads_to_target: bool  # whether a target follows the last item, which therefore must stay


@dataclass(frozen=True, eq=False)
class Node:
    column: ColumnSchema
    layout: Layout
    inputs: tuple["Node", ...]

    # Whether `run` needs its ragged inputs as one batch, whose offsets read as a column.
    reads_whole: ClassVar[bool] = False
    # Whether it never holds padding, or the id of a value that its encoder does not know.
    only_known_ids: ClassVar[bool] = False
    # Whether it has 0 for a row with no value, as a padded list does.
    pads_with_0: ClassVar[bool] = False

    @property
    def name(self) -> str:
        return self.column.name

    @property
    def origin(self) -> Field | None:
        """The field whose values this column holds, cut, padded or stacked as they may be."""
        return None

    @property
    def encoder(self) -> Any:
        return self.origin and self.origin.encoder

    @property
    def is_target(self) -> bool:
        """Whether this is one of the dataset's own targets."""
        return False

    @property
    def alignment(self) -> Alignment | None:
        return self.inputs[0].alignment if self.inputs and self.column.is_list else None

    @property
    def batch_rows(self) -> int | None:
        """How many rows each batch has, if they are not the dataset's."""
        return self.inputs[0].batch_rows if self.inputs else None

    def run(self, context: SlabContext, inputs: list[Gathered]) -> Gathered:
        """This column for one slab, in the batches of `context.cuts`."""
        raise NotImplementedError

    def take_all(self, context: SlabContext, own: Gathered, fit: Fit) -> Gathered:
        """Gather again what `run` gave as one batch."""
        rows = Spans.between(0, context.cuts[-1])
        return context.take([own.column], self.layout, rows, context.cuts, fit)

    def piece_rows(self, source: Source) -> Integers:
        return source.piece_rows * (self.batch_rows or 1)

    def piece_bytes(self, source: Source) -> Integers:
        """At most what the result takes, for each piece's rows, in batches of one."""
        if not self.layout.depth:
            return self.piece_rows(source) * self.layout.item_bytes
        origin = self.inputs[0]
        growth = -(-self.layout.item_bytes // max(1, origin.layout.item_bytes))
        return origin.piece_bytes(source) * growth

    def cast(self, dtype: np.dtype[Any]) -> "Node":
        """The same column in another dtype. Casts are made, and checked, while decoding."""
        if dtype == self.layout.dtype:
            return self
        layout = replace(self.layout, dtype=dtype)
        return replace(self._cast(dtype), column=self.column.with_dtype(dtype), layout=layout)

    def _cast(self, dtype: np.dtype[Any]) -> "Node":
        raise DataError(
            f"Column {self.name!r} is made by a transform, as {self.layout.dtype}, and cannot "
            f"become {dtype}. Combine it only with columns of its own dtype."
        )


@dataclass(frozen=True, eq=False)
class Loaded(Node):
    field: Field

    @property
    def origin(self) -> Field:
        return self.field

    @property
    def is_target(self) -> bool:
        return self.field.is_target

    def piece_bytes(self, source: Source) -> Integers:
        return decoded_bytes(source, self.field)

    def _cast(self, dtype: np.dtype[Any]) -> Node:
        return replace(self, field=self.field.cast(dtype))


@dataclass(frozen=True, eq=False)
class Fitted(Node):
    """A list column truncated, padded or counted. The gather does it, if the input is loaded."""

    fit: Fit

    reads_whole = True

    @classmethod
    def of(cls, node: Node, fit: Fit, column: ColumnSchema) -> "Fitted":
        if isinstance(node, Fitted) and node.fit == WHOLE:
            node = node.inputs[0]
        return cls(column, fit.result(node.layout), (node,), fit)

    @classmethod
    def lengths(cls, node: Node, limit: int) -> "Fitted":
        column = ColumnSchema(f"{node.name}__lengths", dtype=np.int64)
        if isinstance(node, Fitted):
            # Counting at the source lets the gather do it.
            limit, node = min(limit, node.fit.limit), node.inputs[0]
        return cls.of(node, Fit(limit, lengths_only=True), column)

    @property
    def origin(self) -> Field | None:
        return None if self.fit.lengths_only else self.inputs[0].origin

    @property
    def is_target(self) -> bool:
        return self.inputs[0].is_target and not self.fit.lengths_only

    def piece_bytes(self, source: Source) -> Integers:
        unlimited = super().piece_bytes(source)
        if self.layout.depth != 1:
            return unlimited
        longest = self.piece_rows(source) * float(self.fit.limit * self.layout.item_bytes + 8)
        return np.asarray(np.minimum(unlimited, longest), np.int64)

    def run(self, context: SlabContext, inputs: list[Gathered]) -> Gathered:
        return self.inputs[0].take_all(context, inputs[0], self.fit)

    def _cast(self, dtype: np.dtype[Any]) -> Node:
        if self.fit.lengths_only:
            return super()._cast(dtype)
        padding = None if self.fit.padding is None else dtype.type(self.fit.padding)
        fit = replace(self.fit, padding=padding)
        return replace(self, inputs=(self.inputs[0].cast(dtype),), fit=fit)
