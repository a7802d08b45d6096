"""Sampled ids that a row did not choose, with what logQ correction needs."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import numpy.typing as npt

from merlin_lite._arguments import column_names, flag, whole_number
from merlin_lite._columns.fields import Field
from merlin_lite._errors import DataError
from merlin_lite._transforms.chain import Operator
from merlin_lite._transforms.embeddings import as_array
from merlin_lite._transforms.nodes import Node, Nodes, SlabContext
from merlin_lite._transforms.tables import LookedUp, Table, known_ids, looked_up_layout
from merlin_lite.backends.layout import Column, Gathered, Layout
from merlin_lite.backends.sampling import IdWeights
from merlin_lite.plan.keys import derive_key
from merlin_lite.plan.spans import Spans
from merlin_lite.schema import ColumnSchema, Tags

_INT64 = np.dtype(np.int64)


class Negatives(Operator):
    """Add `{column}_negatives`, drawn with replacement from the known ids, and never 0.

    `{column}_negatives_log_prob` and `{column}_log_prob` give the log-probability of drawing
    each negative and each positive, before any id is excluded.

    Args:
        column: The positives: an id, or a list of them, none of which is drawn for its row.
        count: Negatives for each row.
        counts: How often each id occurs, such as `encoders["item"].counts`. By default, all ids
            of the column's encoder, or else of its domain in the schema, are equally likely.
        power: An id is drawn in proportion to `counts[id] ** power`.
        exclude: A column of other ids that are not drawn for their row.
        shared: Whether a whole batch has one set, of shape `(count,)`. It may then hold a row's
            positives and excluded ids, which `{column}_negatives_hits` marks as True.
        fixed: Whether a row has the same negatives in every epoch, as for validation.
    """

    __module__ = "merlin_lite"

    def __init__(
        self,
        column: str,
        count: int = 100,
        counts: Any = None,
        power: float = 1.0,
        exclude: str | None = None,
        shared: bool = False,
        fixed: bool = False,
    ) -> None:
        self._columns = column_names(
            "Negatives", [column] if exclude is None else [column, exclude]
        )
        self._count = whole_number("count", count, least=1)
        self._counts = None if counts is None else _checked_counts(counts, column)
        if not isinstance(power, Real) or not math.isfinite(power):
            raise ValueError(f"power must be a finite number, not {power!r}.")
        if counts is None and power not in (0, 1):
            raise ValueError(f"power={power} needs counts, such as encoders[{column!r}].counts.")
        self._power: float = float(power)
        self._shared: bool = flag("shared", shared)
        self._fixed: bool = flag("fixed", fixed)

    def _apply(self, nodes: Nodes) -> Nodes:
        positives, *excluded = avoided = tuple(
            self._find_ids(nodes, name) for name in self._columns
        )
        for node in excluded:
            self._check_same_ids(positives, node)
        weights, log_probs = self._weights(positives)

        name, count = f"{positives.name}_negatives", self._count
        tags = positives.column.tags - [Tags.TARGET, Tags.LIST, Tags.SEQUENCE]
        shape, inputs = ((), ()) if self._shared else ((count,), avoided)
        column = ColumnSchema(name, tags, positives.column.properties, _INT64, dims=(None, *shape))
        column.properties.setdefault("domain", {"min": 0, "max": weights.stop - 1})
        drawn = _Drawn(column, Layout(_INT64, 0, shape), inputs, self, weights, positives.origin)
        made: list[Node] = [drawn, _log_probs(drawn, log_probs), _log_probs(positives, log_probs)]
        if self._counts is None and not self._shared:
            row = Column(np.full((1, count), log_probs.other.values[0]))
            made[1] = _Constant(made[1].column, made[1].layout, (), Table(row, row))
        if self._shared:
            column = ColumnSchema(f"{name}_hits", dtype=bool, dims=(None, count))
            made.append(_Hits(column, Layout(np.dtype(bool), 0, (count,)), (*avoided, drawn)))
        for node in made:
            self._check_new(nodes, node.name)
        return nodes | {node.name: node for node in made}

    def _weights(self, positives: Node) -> tuple[IdWeights, Table]:
        """What to draw from, and each id's log-probability. That of padding is 0."""
        first, stop = self._known_ids(positives)
        if self._counts is None:
            padding = np.zeros(1, np.float32)
            return IdWeights(first, stop), Table.flat(padding, -math.log(stop - first))
        counts = np.append(np.zeros(first), self._counts[first:stop])
        if not counts.any():
            raise DataError(
                f"counts is 0 for all known ids of column {positives.name!r}, which leaves nothing "
                "to draw. Count rows that have some, or leave counts out to draw uniformly."
            )
        logs = np.full(len(counts), -np.inf)
        logs[counts > 0] = self._power * np.log(counts[counts > 0])
        weights = IdWeights.of(first, np.exp(logs - logs.max()))
        shares = np.diff(weights.edges) / weights.edges[-1]
        # An id that is never drawn counts as the rarest that is, since infinity would ruin a loss.
        rarest = shares[shares > 0].min()
        log_probs = np.log(np.maximum(shares, rarest)).astype(np.float32)
        log_probs[0] = 0
        return weights, Table.flat(log_probs, math.log(rarest))

    def _known_ids(self, positives: Node) -> tuple[int, int]:
        name, counts, domain = positives.name, self._counts, positives.column.int_domain
        first, stop = 1, None if counts is None else len(counts)
        if encoder := positives.encoder:
            first, stop = known_ids(encoder).start, known_ids(encoder).stop
            if counts is not None and len(counts) != stop:
                raise DataError(
                    f"counts has {len(counts):,} numbers, but column {name!r} is encoded by "
                    f"{encoder!r}, with the ids 0 to {stop - 1:,}. Give a count for each id."
                )
        elif domain and domain.max is not None:
            first, stop = max(1, domain.min or 1), min(domain.max + 1, stop or domain.max + 1)
        if stop is None or (counts is None and not first < stop < 2**63):
            raise DataError(
                f"Negatives has no range of ids to draw for column {name!r}. Encode it with a "
                "Vocabulary, give it a domain in the schema, or pass counts, one for each id."
            )
        return first, stop

    def _check_same_ids(self, positives: Node, excluded: Node) -> None:
        if positives.encoder != excluded.encoder:
            raise DataError(
                f"Negatives cannot exclude {excluded.name!r} for {positives.name!r}, as their ids "
                f"differ: they are encoded by {excluded.encoder!r} and {positives.encoder!r}. "
                "Give both the same encoder."
            )


def _checked_counts(counts: Any, column: str) -> npt.NDArray[np.float64]:
    array = as_array("counts", counts)
    if array.ndim != 1 or array.dtype.kind not in "biuf" or hasattr(counts, "keys"):
        raise TypeError(
            f"counts for column {column!r} must be an array with a number for each id from 0 on, "
            f"not a {type(counts).__name__} of {array.dtype} in the shape {array.shape}."
        )
    if not np.all(np.isfinite(array) & (array >= 0)):
        raise ValueError(f"counts for column {column!r} must be finite, and 0 or more.")
    return array.astype(np.float64)


def _log_probs(ids: Node, table: Table) -> Node:
    column = ColumnSchema(f"{ids.name}_log_prob", dtype=np.float32, dims=ids.column.shape)
    return LookedUp(column, looked_up_layout(ids.layout, table.layout), (ids,), table)


def _as_lists(context: SlabContext, columns: list[Gathered]) -> list[Column]:
    lists = []
    for values, offsets in (gathered.column for gathered in columns):
        if not offsets:
            even = np.arange(len(values) + 1) * math.prod(values.shape[1:])
            offsets = (context.backend.adopt([Column(even)])[0].values,)
        lists.append(Column(values.reshape(-1), offsets))
    return lists


@dataclass(frozen=True, eq=False)
class _Drawn(Node):
    """Its inputs are the ids to avoid."""

    settings: Negatives
    weights: IdWeights
    positives_origin: Field | None

    reads_whole = True
    only_known_ids = True

    @property
    def origin(self) -> Field | None:
        return self.positives_origin

    @property
    def alignment(self) -> None:
        return None

    @property
    def batch_rows(self) -> int | None:
        return self.settings._count if self.settings._shared else None

    def run(self, context: SlabContext, inputs: list[Gathered]) -> Gathered:
        backend, settings, weights = context.backend, self.settings, self.weights
        numbers, cuts, count = context.row_numbers(settings._fixed), context.cuts, settings._count
        if weights.edges is not None:
            edges, guide = context.tables.get(self, lambda: backend.keep(weights[2:]))
            weights = weights._replace(edges=edges, guide=guide)
        if settings._shared:
            firsts = Spans(cuts[:-1], np.ones(len(cuts) - 1))
            taken = context.take([Column(numbers)], self.layout, firsts, [0, firsts.total])
            numbers, cuts = taken.values.array, [batch * count for batch in range(len(cuts))]

        key = derive_key(self.name, context.seed, -1 if settings._fixed else context.epoch)
        ids, stuck = backend.draw(weights, count, _as_lists(context, inputs), numbers, key)
        if stuck is not None:
            raise DataError(
                f"There is nothing to draw for {self.name!r} in row {stuck:,}, as every id that "
                f"can be drawn is in its {' or '.join(map(repr, settings._columns))}. Exclude "
                "less, leave such rows out with filters=, or pass shared=True for a mask."
            )
        return Gathered(ids.reshaped((cuts[-1], *self.layout.item_shape), cuts))


@dataclass(frozen=True, eq=False)
class _Constant(Node):
    """The same for every row, which is quicker to copy whole than to look up id by id."""

    table: Table

    def run(self, context: SlabContext, inputs: list[Gathered]) -> Gathered:
        (zeros,) = context.backend.adopt([Column(np.zeros(context.cuts[-1], np.int8))])
        return self.table.look_up(context, zeros.values, context.cuts)


class _Hits(Node):
    """Its inputs are the ids to avoid, and then the shared negatives."""

    reads_whole = True

    @property
    def alignment(self) -> None:
        return None

    def run(self, context: SlabContext, inputs: list[Gathered]) -> Gathered:
        *avoided, drawn = inputs
        ids = drawn.values.array.reshape(-1, *self.layout.item_shape)
        return Gathered(context.backend.contains(_as_lists(context, avoided), ids, context.cuts))
