"""Views of a dataset's `Data`. A view of a mix is a mix of the same view of each source."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction

from merlin_lite._arguments import listing
from merlin_lite._columns.trim import Trim, outermost_list
from merlin_lite._errors import DataError
from merlin_lite._sources.catalog import Columns
from merlin_lite._sources.filters.predicate import Filters
from merlin_lite._sources.filters.source import apply_filters, passing
from merlin_lite._sources.identity import Data
from merlin_lite._sources.source import Source
from merlin_lite._sources.views.mixed import MixedSource
from merlin_lite._sources.views.sampling import split_by_row, split_by_value, thin_out
from merlin_lite._sources.views.selected import keep_rows
from merlin_lite._sources.views.trimmed import trim_lists
from merlin_lite._sources.views.weighted import Weight, add_weight
from merlin_lite.plan.keys import derive_key
from merlin_lite.plan.selection import Kept
from merlin_lite.schema import Schema


def filtered(data: Data, filters: Filters) -> Data:
    data.columns.check_opened(filters.columns, "filter")
    return _viewed(data, lambda source: [apply_filters(source, filters)])[0]


def split(data: Data, fractions: Sequence[Fraction], by: Sequence[str], seed: int) -> list[Data]:
    data.columns.check_opened(by, "by")
    leaves = [data.columns.leaves[name] for name in data.columns.expand(by, "by")]
    # With the key of an earlier split, all values of one of its parts would stay together.
    this = ascii([by, seed])
    key = derive_key("split by value", seed, data.splits.count(this))

    def parts(source: Source) -> list[Source]:
        if leaves:
            kept = split_by_value(source, fractions, leaves, key)
        else:
            kept = split_by_row(source, fractions, seed)
        return [keep_rows(source, own) for own in kept]

    return _viewed(replace(data, splits=(*data.splits, this)), parts)


def downsampled(
    data: Data, fraction: Fraction, where: Filters | None, weight: str | None, seed: int
) -> Data:
    data.columns.check_opened(where.columns if where else (), "where")
    taken = (origin.schema.names for origin in (data.source, *data.source.origins()))
    if weight in data.columns.leaves or any(weight in names for names in taken):
        raise ValueError(f"weight names {weight!r}, which is a column already. Choose a new name.")

    def sample(source: Source) -> list[Source]:
        rows = source.piece_rows
        matching = passing(source, where) if where else list(map(Kept, rows.tolist()))
        kept, marked = thin_out(rows, matching, fraction, seed)
        view = keep_rows(source, kept)
        return [add_weight(view, Weight(weight, marked, float(1 / fraction))) if weight else view]

    (view,) = _viewed(data, sample)
    if not weight:
        return view
    names = [leaf.name for leaf in data.leaves()]
    columns = Columns(view.source.schema, names, **data.columns.arguments(data.columns.leaves))
    return replace(view, columns=columns, schema=view.schema + columns.describe([weight], None))


def without_last(data: Data, count: int, names: Sequence[str]) -> Data:
    chosen = data.leaves(names)
    described = data.columns.describe([leaf.name for leaf in chosen], data.schema)
    for column in described:
        if not column.is_list or column.shape.dims[1].is_fixed:
            what = "lists of a fixed length" if column.is_list else "no lists"
            raise DataError(
                f"without_last cannot shorten {column.name!r}, which holds {what}. Name columns "
                "of lists whose lengths vary."
            )
    trim = Trim(count, tuple(dict.fromkeys(outermost_list(data.source.schema, c) for c in chosen)))
    loaded = data.leaves()
    if others := [leaf.name for leaf in loaded if trim.cuts(leaf) and leaf not in chosen]:
        raise DataError(
            f"without_last would also shorten {listing(others)}, which are fields of the same "
            "items. Name them too."
        )
    if not count:
        return data.snapshot()
    (view,) = _viewed(data, lambda source: [trim_lists(source, trim)])
    columns = []
    for column in data.columns.describe([leaf.name for leaf in loaded], data.schema):
        if column.name in described:
            lengths = column.shape.dims[1]
            shorter = max(0, lengths.min - count), lengths.max
            column = column.with_shape(column.shape.with_dim(1, shorter))
        columns.append(column)
    return replace(view, schema=Schema(columns))


def _viewed(data: Data, views_of: Callable[[Source], list[Source]]) -> list[Data]:
    """Other epochs of a mix have other rows, and a repeated row belongs on one side of a split."""
    if isinstance(source := data.source, MixedSource):
        by_view = zip(*map(views_of, source.sources), strict=True)
        return [replace(data.snapshot(), source=source.with_sources(own)) for own in by_view]
    return [replace(data.snapshot(), source=view) for view in views_of(source)]
