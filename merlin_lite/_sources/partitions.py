"""Spans of a source's rows, as frames."""

import importlib.util
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, tee
from typing import Any

import pyarrow as pa
import torch

from merlin_lite._columns.arrow_types import is_bytes, is_list, is_text, item_type, leaves
from merlin_lite._columns.retype import conform_table, decoded, retyped_schema, selectable
from merlin_lite._errors import DataError, DeviceError
from merlin_lite._sources.cursor import Cursor
from merlin_lite._sources.parquet.frames import plan_read
from merlin_lite._sources.parquet.source import ParquetSource
from merlin_lite._sources.source import Source
from merlin_lite.backends.devices import CPU, ON_HOST, settle_device, uses_cudf
from merlin_lite.plan.spans import Spans, running_total


def read_ranges(
    source: Source, columns: Sequence[str], spans: Iterable[tuple[int, int]]
) -> Iterator[pa.Table]:
    """The rows of each `(start, stop)`. Spans that ascend through a piece share one scan."""
    edges = running_total(source.piece_rows)
    cursor, reached = None, (-1, 0)
    for start, stop in spans:
        rows, pieces = Spans.between(start, stop).split(edges)
        tables = []
        for (low, high), piece in zip(rows, pieces.tolist(), strict=True):
            if cursor is None or reached[0] != piece or reached[1] > low:
                cursor = Cursor(source, piece, source.scan(piece, columns, stop - start))
            first, reached = int(edges[piece]), (piece, high)
            tables.append(cursor.read(low - first, high - first))
        yield pa.concat_tables(tables) if tables else _no_rows(source.schema, columns)


def _no_rows(schema: pa.Schema, columns: Sequence[str]) -> pa.Table:
    # `Schema.empty_table` fails on some extension types.
    fields = [schema.field(name) for name in columns]
    return pa.table([pa.nulls(0, field.type) for field in fields], schema=pa.schema(fields))


def read_frames(
    source: Source,
    schema: pa.Schema,
    spans: Iterable[tuple[int, int]],
    decoder: str,
    device: torch.device | None,
) -> Iterator[Any]:
    """The rows of each `(start, stop)`. What cannot be a frame at all is refused at once."""
    make_frame, gpu = frame_maker(schema, decoder, device), frames_gpu(decoder, device)
    if gpu is None or not isinstance(source, ParquetSource):
        return map(make_frame, read_ranges(source, schema.names, spans))
    return _decoded_on_gpu(source, schema, spans, make_frame, gpu.index)


def _decoded_on_gpu(
    source: ParquetSource,
    schema: pa.Schema,
    spans: Iterable[tuple[int, int]],
    make_frame: Callable[[pa.Table], Any],
    ordinal: int,
) -> Iterator[Any]:
    from merlin_lite.backends.cuda.cudf_frames import series_to_frame

    edges = running_total(source.piece_rows)
    reads = ((span, plan_read(source, edges, schema, *span)) for span in spans)
    for served, alike in groupby(reads, lambda pair: pair[1].columns.keys()):
        left = [name for name in schema.names if name not in served]
        ours, arrows = tee(alike)
        tables = read_ranges(source, left, (span for span, _ in arrows))
        for _, read in ours:
            series = read.series(ordinal)
            if left:
                frame = make_frame(next(tables))
                series |= {name: frame[name] for name in left}
            else:
                next(arrows)
            yield series_to_frame({name: series[name] for name in schema.names})


def frame_maker(
    schema: pa.Schema, decoder: str, device: torch.device | None
) -> Callable[[pa.Table], Any]:
    """What makes frames of tables that have this schema, or an error if nothing can."""
    if (gpu := frames_gpu(decoder, device)) is None:
        for_pandas = retyped_schema(schema, selectable)
        return lambda table: _to_pandas(conform_table(table, for_pandas))
    from merlin_lite.backends.cuda.cudf_frames import arrow_to_frame

    _check_fit_for_cudf(schema)
    for_cudf = retyped_schema(schema, _cudf_type)
    return lambda table: arrow_to_frame(conform_table(table, for_cudf), gpu.index)


def frames_gpu(decoder: str, device: torch.device | None) -> torch.device | None:
    """The GPU on which cuDF makes the frames, or None where pandas does."""
    gpu = CPU if decoder in ON_HOST else settle_device(device)
    if gpu != CPU and importlib.util.find_spec("cudf") is not None:
        from merlin_lite.backends.cuda.cudf_frames import require_current

        # Before cuDF is bound to a GPU.
        require_current(gpu.index, "This dataset's frames are made")
        return gpu if uses_cudf(decoder, gpu) else None
    if decoder == "cudf" and uses_cudf(decoder, gpu):
        raise DeviceError(
            'to_iter and to_ddf make cuDF frames with decoder="cudf", but only pylibcudf is '
            'installed. Install cuDF, or pass decoder="arrow" for pandas frames.'
        )
    return None


def _to_pandas(table: pa.Table) -> Any:
    import pandas as pd

    # Polars' categories have unsigned indices, which older versions of pyarrow do not convert.
    for i, (name, kind) in enumerate(zip(table.column_names, table.schema.types, strict=True)):
        if pa.types.is_dictionary(kind) and pa.types.is_unsigned_integer(kind.index_type):
            signed = pa.dictionary(pa.int64(), kind.value_type, kind.ordered)
            table = table.set_column(i, name, table.column(i).cast(signed))
    # By default, integers beside a null become floats, and Python's times have no nanoseconds.
    kept = {pa.time64("ns"): pd.ArrowDtype(pa.time64("ns"))}
    return table.to_pandas(integer_object_nulls=True, types_mapper=kept.get)


def _cudf_type(kind: pa.DataType) -> pa.DataType:
    # cuDF would read all chunks of a dictionary as if they had the same one.
    kind = decoded(kind)
    if is_list(kind):
        return pa.list_(item_type(kind))
    return pa.float32() if pa.types.is_float16(kind) else kind


def _check_fit_for_cudf(schema: pa.Schema) -> None:
    for leaf in (leaf for field in schema for leaf in leaves(field)):
        kind = leaf.type
        is_binary = is_bytes(kind) and not is_text(kind)
        if is_binary or pa.types.is_time(kind) or pa.types.is_decimal256(kind):
            raise DataError(
                f"A cuDF frame cannot hold column {leaf.name!r}, which is {kind}. Leave it out "
                'with to_iter(columns=), or pass decoder="arrow" for pandas frames.'
            )
