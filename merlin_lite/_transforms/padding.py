"""Operators on list columns. With no `columns`, they apply to all but the dataset's targets."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, Literal

import numpy as np

from merlin_lite._arguments import column_names, flag, whole_number
from merlin_lite._columns.fields import exactly
from merlin_lite._errors import DataError
from merlin_lite._transforms.chain import Operator
from merlin_lite._transforms.nodes import Fitted, Node, Nodes
from merlin_lite.backends.layout import WHOLE, Fit


class _ListOperator(Operator):
    def __init__(self, limit: int, columns: str | Sequence[str] | None, keep: str) -> None:
        self._columns = None if columns is None else column_names("columns", columns)
        self._fit = Fit(min(limit, WHOLE.limit), keep_last=is_second("keep", keep, "first", "last"))

    def _lists(self, nodes: Nodes) -> list[Node]:
        if self._columns is None:
            return [node for node in nodes.values() if node.layout.depth and not node.is_target]
        chosen = [self._find(nodes, name, or_shared=True) for name in self._columns]
        for node in chosen:
            if not node.layout.depth:
                raise DataError(
                    f"{self._title} works on ragged lists, but column {node.name!r} has "
                    f"the shape {node.column.shape.as_tuple}. Leave it out of columns=."
                )
        return chosen

    def _fit_of(self, node: Node) -> Fit:
        leads_to_target = node.alignment and node.alignment.leads_to_target
        return replace(self._fit, keep_last=True) if leads_to_target else self._fit

    def _cut_alike(self, nodes: Nodes, chosen: Collection[Node]) -> Nodes:
        """Truncate the other lists that are aligned with the chosen ones."""
        partners: dict[object, Node] = {node.alignment: node for node in chosen if node.alignment}
        others = [n for n in nodes.values() if n.alignment in partners and n not in chosen]
        for node in others:
            if isinstance(node, Fitted) and not node.layout.depth and not self._suits(node.fit):
                raise DataError(
                    f"{self._title} would put {partners[node.alignment].name!r} out of line with "
                    f"{node.name!r}, which is padded already. Give both the same size and side."
                )
        return nodes | {node.name: self._truncated(node) for node in others if node.layout.depth}

    def _suits(self, padded: Fit) -> bool:
        return self._fit.limit >= padded.limit

    def _truncated(self, node: Node) -> Node:
        return truncated(node, self._fit_of(node))


class Truncate(_ListOperator):
    """Keep at most `max_length` items of each row: the `"last"` ones, or the `"first"`."""

    def __init__(
        self,
        max_length: int,
        *,
        columns: str | Sequence[str] | None = None,
        keep: Literal["first", "last"] = "last",
    ) -> None:
        super().__init__(whole_number("max_length", max_length, least=1), columns, keep)

    def _apply(self, nodes: Nodes) -> Nodes:
        chosen = self._lists(nodes)
        return self._cut_alike(nodes, chosen) | {n.name: self._truncated(n) for n in chosen}


class Padding(_ListOperator):
    """Make ragged lists into `(B, padding_size)` tensors of their own dtype and plain name.

    Args:
        padding_size: The length of every row.
        padding_value: What fills shorter rows.
        columns: The columns to pad.
        side: Where the padding goes.
        keep: Which items of longer rows stay.
        lengths: Whether to add `name__lengths`, the number of real items in each row.
    """

    def __init__(
        self,
        padding_size: int,
        padding_value: float = 0,
        *,
        columns: str | Sequence[str] | None = None,
        side: Literal["left", "right"] = "right",
        keep: Literal["first", "last"] = "first",
        lengths: bool = False,
    ) -> None:
        super().__init__(whole_number("padding_size", padding_size, least=1), columns, keep)
        if not isinstance(padding_value, Real | np.bool_):
            raise TypeError(f"padding_value must be a number, not {padding_value!r}.")
        self._fit = replace(self._fit, pad_left=is_second("side", side, "right", "left"))
        self._value: Any = padding_value
        self._lengths: bool = flag("lengths", lengths)

    def _apply(self, nodes: Nodes) -> Nodes:
        chosen = set(self._lists(nodes))
        result: Nodes = {}
        for name, node in self._cut_alike(nodes, chosen).items():
            result[name] = self._padded(node) if node in chosen else node
            if self._lengths and node in chosen:
                self._check_new(nodes, f"{name}__lengths")
                result[f"{name}__lengths"] = Fitted.lengths(node, self._fit.limit)
        return result

    def _suits(self, padded: Fit) -> bool:
        return (self._fit.limit, self._fit.pad_left) == (padded.limit, padded.pad_left)

    def _padded(self, node: Node) -> Node:
        if node.layout.depth > 1:
            raise DataError(
                f"Padding cannot make one tensor of column {node.name!r}, whose inner lists are "
                "ragged too. Name the others with columns=, or use Truncate."
            )
        value = exactly(self._value, node.layout.dtype)
        if value is None:
            raise DataError(
                f"Column {node.name!r} holds {node.layout.dtype}, which cannot store the "
                f"padding_value {self._value!r}. Give it a Padding of its own, with columns=."
            )
        column = node.column.with_shape(node.column.shape.with_dim(1, self._fit.limit))
        return Fitted.of(node, replace(self._fit_of(node), padding=value), column)


def truncated(node: Node, fit: Fit) -> Node:
    shape = node.column.shape
    lengths = shape.dims[1]
    longest = fit.limit if lengths.max is None else min(fit.limit, lengths.max)
    # Never down to a fixed length, which would describe a dense tensor.
    shape = shape.with_dim(1, (min(lengths.min, max(0, longest - 1)), longest))
    return Fitted.of(node, fit, node.column.with_shape(shape))


def is_second(name: str, value: object, first: str, second: str) -> bool:
    if value not in (first, second):
        raise ValueError(f'{name} must be "{first}" or "{second}", not {value!r}.')
    return value == second
