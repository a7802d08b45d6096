"""Many scalar columns as one tensor."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from merlin_lite._arguments import column_names, listing
from merlin_lite._columns.fields import Field, number_dtype
from merlin_lite._errors import DataError
from merlin_lite._transforms.chain import Operator
from merlin_lite._transforms.nodes import Node, Nodes, SlabContext
from merlin_lite.backends.layout import Gathered, Layout
from merlin_lite.schema import ColumnSchema


class Stack(Operator):
    """Replace scalar columns by one `(B, len(columns))` tensor, in the order given.

    `dtype` is needed only to mix integers with floats. A cast that would change an integer's
    value raises `DataError`.
    """

    __module__ = "merlin_lite"

    def __init__(self, name: str, columns: Sequence[str], dtype: Any = None) -> None:
        if not isinstance(name, str):
            raise TypeError(f"Stack takes the new column's name first, not {name!r}.")
        self._name = name
        self._columns = column_names("columns", columns)
        if not self._columns:
            raise ValueError(f"Stack {name!r} has no columns. Name at least one.")
        self._dtype = None if dtype is None else number_dtype("Stack's dtype", name, dtype)

    def _apply(self, nodes: Nodes) -> Nodes:
        inputs = [self._find(nodes, name, or_shared=True) for name in self._columns]
        for node in inputs:
            if node.layout.depth or node.layout.item_shape:
                raise DataError(
                    f"Stack takes scalar columns, but {node.name!r} has the shape "
                    f"{node.column.shape.as_tuple}. Leave it out."
                )
            if node.is_target:
                raise DataError(
                    f"Stack would put the target {node.name!r} among the features. Leave it out."
                )
            if node.batch_rows != inputs[0].batch_rows:
                raise DataError(
                    f"Stack cannot put {inputs[0].name!r} beside {node.name!r}: shared negatives "
                    "have rows of their own. Give them a Stack of their own too."
                )
        dtype = _common_dtype(inputs) if self._dtype is None else self._dtype
        stacked = set(self._columns)
        others = {name: node for name, node in nodes.items() if name not in stacked}
        self._check_new(others, self._name)

        tags = [tag for tag in inputs[0].column.tags if all(tag in n.column.tags for n in inputs)]
        column = ColumnSchema(self._name, tags, dtype=dtype, dims=(None, len(inputs)))
        layout = Layout(dtype, 0, (len(inputs),))
        return others | {self._name: _Stacked(column, layout, tuple(n.cast(dtype) for n in inputs))}


def _common_dtype(nodes: list[Node]) -> np.dtype[Any]:
    dtypes = list(dict.fromkeys(node.layout.dtype for node in nodes))
    common = np.result_type(*dtypes)
    if common.kind == "f" and any(dtype.kind in "iu" for dtype in dtypes):
        raise DataError(
            f"{listing([node.name for node in nodes])} are to share a tensor, but hold "
            f"{' and '.join(map(str, dtypes))}. Choose one with Stack(..., dtype=)."
        )
    return common


class _Stacked(Node):
    @property
    def origin(self) -> Field | None:
        first, *others = (node.origin for node in self.inputs)
        return first if first and all(o and o.encoder == first.encoder for o in others) else None

    # Not fused with the gather, which is quick because it stays within one column at a time.
    def run(self, context: SlabContext, inputs: list[Gathered]) -> Gathered:
        return context.backend.stack([column.values.array for column in inputs], context.cuts)
