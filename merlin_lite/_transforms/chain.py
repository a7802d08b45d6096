"""Operators, and the chains that `>>` and `+` make of them."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from merlin_lite._arguments import column_names, unknown_column
from merlin_lite._errors import DataError
from merlin_lite._transforms.nodes import Node, Nodes


class Chain(ABC):
    """Turns columns into others."""

    @abstractmethod
    def _run(self, nodes: Nodes, targets: Collection[str]) -> Nodes:
        """No step drops one of the `targets`."""

    def _needs(self, names: list[str]) -> list[str]:
        """Which of the dataset's features have to be read."""
        return names

    def __rshift__(self, other: "Chain | str | Sequence[str]") -> "Chain":
        return _Series((self, _as_step(other)))

    def __rrshift__(self, names: str | Sequence[str]) -> "Chain":
        return _as_step(names) >> self

    def __add__(self, other: "Chain | str | Sequence[str]") -> "Chain":
        return _Union(self, _as_step(other))

    def __radd__(self, names: str | Sequence[str]) -> "Chain":
        return _as_step(names) + self


class Operator(Chain):
    """A single step, which passes on the columns that it does not work on."""

    @abstractmethod
    def _apply(self, nodes: Nodes) -> Nodes: ...

    def _run(self, nodes: Nodes, targets: Collection[str]) -> Nodes:
        return {name: nodes[name] for name in targets if name in nodes} | self._apply(nodes)

    @property
    def _title(self) -> str:
        return type(self).__name__

    def _find(self, nodes: Nodes, name: str, or_shared: bool = False) -> Node:
        if name not in nodes:
            raise DataError(unknown_column(self._title, name, list(nodes)))
        if nodes[name].batch_rows is not None and not or_shared:
            raise DataError(
                f"{self._title} works on the batch's rows, but column {name!r} has a row for each "
                "shared negative. Name another column, or draw with shared=False."
            )
        return nodes[name]

    def _find_ids(self, nodes: Nodes, name: str) -> Node:
        node = self._find(nodes, name)
        layout = node.layout
        if layout.dtype.kind not in "biu" or layout.depth + len(layout.item_shape) > 1:
            raise DataError(
                f"{self._title} takes integers or lists of them, but column {name!r} holds "
                f"{layout.dtype} in the shape {node.column.shape.as_tuple}. Leave it out."
            )
        return node

    def _check_new(self, nodes: Nodes, name: str) -> None:
        if name in nodes:
            raise DataError(
                f"{self._title} would make the column {name!r}, which is already there. "
                "Choose another name, or leave that column out."
            )


def as_chain(transforms: Any) -> Chain:
    steps = [] if transforms is None else transforms
    steps = steps if isinstance(steps, list | tuple) else [steps]
    for step in steps:
        if not isinstance(step, Chain):
            raise TypeError(
                f"transforms has {step!r}, which is not one of merlin_lite's operators, such as "
                "Padding. For a function of each batch, use loader.map(fn)."
            )
    return _Series(tuple(steps))


def _as_step(step: Any) -> Chain:
    return step if isinstance(step, Chain) else _Select(column_names("A chain's selection", step))


@dataclass(frozen=True)
class _Select(Operator):
    names: list[str]

    def _apply(self, nodes: Nodes) -> Nodes:
        return {name: nodes[name] for name in self._needs(list(nodes))}

    def _needs(self, names: list[str]) -> list[str]:
        known = set(names)
        for name in self.names:
            if name not in known:
                message = unknown_column("The chain", name, names)
                raise DataError(f"{message} Targets are delivered without being selected.")
        return self.names


@dataclass(frozen=True)
class _Series(Chain):
    steps: tuple[Chain, ...]

    def _run(self, nodes: Nodes, targets: Collection[str]) -> Nodes:
        for step in self.steps:
            nodes = step._run(nodes, targets)
        return nodes

    def _needs(self, names: list[str]) -> list[str]:
        return self.steps[0]._needs(names) if self.steps else names


@dataclass(frozen=True)
class _Union(Chain):
    left: Chain
    right: Chain

    def _run(self, nodes: Nodes, targets: Collection[str]) -> Nodes:
        left, right = self.left._run(nodes, targets), self.right._run(nodes, targets)
        for name in left.keys() & right.keys():
            # Both sides pass a target on, and one may have worked on it.
            if name in targets and nodes.get(name) in (left[name], right[name]):
                right[name] = left[name] if right[name] is nodes[name] else right[name]
            elif left[name] is not right[name]:
                raise DataError(f"Both sides of a + make a column {name!r}. Select it on one side.")
        return left | right

    def _needs(self, names: list[str]) -> list[str]:
        return list(dict.fromkeys([*self.left._needs(names), *self.right._needs(names)]))
