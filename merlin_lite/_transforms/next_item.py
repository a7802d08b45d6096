"""Inputs and targets for predicting the next item of a list."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from merlin_lite._arguments import column_names, whole_number
from merlin_lite._columns.fields import Field
from merlin_lite._errors import DataError
from merlin_lite._transforms.chain import Operator
from merlin_lite._transforms.nodes import Alignment, Fitted, Node, Nodes, SlabContext
from merlin_lite._transforms.padding import is_second, truncated
from merlin_lite.backends.layout import WHOLE, Column, Crop, Fit, Gathered, Layout, Take
from merlin_lite.plan.keys import derive_key


class NextItem(Operator):
    """Cut a list into inputs, `items[:-1]` under its own name, and targets, `items[1:]`.

    Args:
        column: The list.
        target: The new column, which `Loader(targets=)` may name.
        along: Lists that have a value for each item, and are cut as the inputs are.
        max_length: The most inputs in a row.
        crop: Which stretch of a longer list is used: the `"last"`, or a `"random"` one that
            follows from the loader's seed, the epoch and the row.
        predict: `"last"` makes the target a scalar: the last item, or 0 if the list is empty.
    """

    __module__ = "merlin_lite"

    def __init__(
        self,
        column: str,
        target: str = "next",
        along: str | Sequence[str] = (),
        max_length: int | None = None,
        crop: Literal["last", "random"] = "last",
        predict: Literal["each", "last"] = "each",
    ) -> None:
        *self._columns, self._target = column_names(
            "NextItem", [column, *column_names("along", along), target]
        )
        self._is_random = is_second("crop", crop, "last", "random")
        self._only_last = is_second("predict", predict, "each", "last")
        self._limit = WHOLE.limit  # inputs and the last target
        if max_length is not None:
            self._limit = min(whole_number("max_length", max_length, least=1) + 1, WHOLE.limit)
        elif self._is_random:
            raise ValueError('crop="random" needs a max_length, the length of the stretch.')

    def _apply(self, nodes: Nodes) -> Nodes:
        items, *along = [self._list(nodes, name) for name in self._columns]
        self._check_new(nodes, self._target)
        alignment = Alignment(leads_to_target=self._only_last)
        lengths = Fitted.lengths(items, WHOLE.limit)
        if not self._is_random and self._limit < WHOLE.limit:
            # So that the gather copies no more than is needed.
            kept = {n: truncated(n, Fit(self._limit, keep_last=True)) for n in (items, *along)}
        else:
            kept = {node: node for node in (items, *along)}

        def stretch(node: Node, drop_first: int, drop_last: int) -> Node:
            longest = min(self._limit, node.column.shape.dims[1].max or WHOLE.limit)
            bounds = 0, None if longest == WHOLE.limit else max(1, longest - 1)
            column = node.column.with_shape(node.column.shape.with_dim(1, bounds))
            compared = () if node is items else (Fitted.lengths(node, WHOLE.limit), lengths)
            crop = Crop(self._limit, drop_first, drop_last)
            inputs, name = (kept[node], *compared), items.name
            return _Stretch(column, node.layout, inputs, crop, self._is_random, name, alignment)

        cut = {node.name: stretch(node, 0, 1) for node in (items, *along)}
        cut[self._target] = stretch(items, 1, 0)
        made: Nodes = {
            n: Fitted.of(node, WHOLE, node.column.with_name(n)) for n, node in cut.items()
        }
        if self._only_last:
            made[self._target] = self._last_item(stretch(items, 0, 0))
        return nodes | made

    def _list(self, nodes: Nodes, name: str) -> Node:
        node = self._find(nodes, name)
        if not node.layout.depth:
            raise DataError(
                f"NextItem works on ragged lists, but column {name!r} has the shape "
                f"{node.column.shape.as_tuple}. Name a list, and put any Padding after NextItem."
            )
        return node

    def _last_item(self, items: Node) -> Node:
        layout = items.layout
        if layout.depth > 1:
            raise DataError(
                f'predict="last" makes one tensor of the last items, but those of {items.name!r} '
                'are ragged lists. Pass predict="each".'
            )
        last = Fitted.of(items, Fit(1, keep_last=True, padding=layout.dtype.type(0)), items.column)
        column = items.column.with_name(self._target).with_shape((None, *layout.item_shape))
        return _OnlyItem(column, Layout(layout.dtype, 0, layout.item_shape), (last,))


class _Part(Node):
    """Some of the first input's values."""

    @property
    def origin(self) -> Field | None:
        return self.inputs[0].origin

    def _cast(self, dtype: np.dtype[Any]) -> Node:
        return replace(self, inputs=(self.inputs[0].cast(dtype), *self.inputs[1:]))


@dataclass(frozen=True, eq=False)
class _Stretch(_Part):
    """A part of each list, which a `Fitted` then copies, padding it in the same pass.

    It is the input's own memory with twice the lists: each part, and the gap up to the next.
    Further inputs are lengths that must be equal.
    """

    crop: Crop
    is_random: bool
    items_name: str
    own_alignment: Alignment

    @property
    def alignment(self) -> Alignment:
        return self.own_alignment

    def run(self, context: SlabContext, inputs: list[Gathered]) -> Gathered:
        (values, (outer, *inner)), *lengths = inputs
        if lengths:
            self._compare(*map(context.backend.fetch, lengths))
        numbers = context.row_numbers(False) if self.is_random else None
        key = derive_key(f"crop {self.items_name}", context.seed, context.epoch)
        return Gathered(
            values, [context.backend.crop(outer.array, self.crop, numbers, key), *inner]
        )

    def take_all(self, context: SlabContext, own: Gathered, fit: Fit) -> Gathered:
        backend, lists = context.backend, 2 * context.cuts[-1]
        (parts,) = backend.adopt([Column(np.arange(0, lists, 2))])
        picks = backend.look_up(parts.values, lists, None)
        return backend.take([Take([own.column], self.layout, picks, context.cuts, fit)])[0]

    def _compare(self, own: Any, items: Any) -> None:
        if (differ := own != items).any():
            raise DataError(
                f"NextItem cuts {self.name!r} along {self.items_name!r}, but a row has "
                f"{own[differ][0]} values for {items[differ][0]} items. Give it a value for each "
                "item, or leave it out of along=."
            )


class _OnlyItem(_Part):
    """Lists of one item, as scalars."""

    pads_with_0 = True

    @property
    def alignment(self) -> None:
        return None

    def run(self, context: SlabContext, inputs: list[Gathered]) -> Gathered:
        shape = context.cuts[-1], *self.layout.item_shape
        return Gathered(inputs[0].values.reshaped(shape, context.cuts))
