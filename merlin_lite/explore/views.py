"""What a notebook shows for a dataset and a loader. Nothing here reads or starts."""

from collections.abc import Callable, Iterator

import torch

from merlin_lite._columns.arrow_types import is_bytes
from merlin_lite._display.card import Card, Table
from merlin_lite._display.spelling import spell_bytes
from merlin_lite._epochs.iterator import Engine
from merlin_lite._errors import DeviceError
from merlin_lite._pipeline.contents import batch_keys
from merlin_lite._sources.identity import Data
from merlin_lite._sources.ipc import IpcSource
from merlin_lite._sources.memory import MemorySource
from merlin_lite._sources.nulls import missing_values
from merlin_lite._sources.parquet.source import ParquetSource
from merlin_lite._sources.reader import decoded_bytes
from merlin_lite._sources.source import Source
from merlin_lite._storage.files import File
from merlin_lite._transforms.nodes import Node
from merlin_lite.backends.devices import settle_device
from merlin_lite.explore._values import ColumnReader, column_readers
from merlin_lite.schema._spelling import annotations, spell_type


def dataset_html(data: Data, device: torch.device | None) -> str:
    source, readers = data.source, column_readers(data, None)
    sizes = [_decoded_size(source, reader) for reader in readers]
    rows = [
        {
            "column": reader.column.name,
            "type": spell_type(reader.column, None if reader.field else reader.stored_type),
            "made from": _origin(reader),
            "decoded": spell_bytes(size),
        }
        | annotations(reader.column)
        | {"to load it": _remedy(source, reader)}
        for reader, size in zip(readers, sizes, strict=True)
    ]
    facts = {"rows": f"{data.rows:,}", "columns": f"{len(readers):,}"}
    origins = source.origins()
    if (stored := sum(int(own.piece_rows.sum()) for own in origins)) != data.rows:
        facts["rows"] += f" of {stored:,}"
    files = [file for own in origins for file, _ in own.pieces_by_file()]
    facts |= _storage(origins[0], files) if len(origins) == 1 else {"mix of": f"{len(origins):,}"}
    facts["decoded"] = f"≈ {spell_bytes(sum(sizes))}"
    facts["device"] = "automatic" if device is None else str(device)
    notes = [file.name + (" …" if len(files) > 1 else "") for file in files[:1]]
    return Card("Dataset", facts, [Table(rows, ["decoded"])], notes).html()


def loader_html(engine: Engine, title: str) -> str:
    contents, settings, progress = engine.contents, engine.settings, engine.progress
    notes = ["map() changes these batches before you get them."] if engine.hooks else []

    def settled(fact: Callable[[], str]) -> str:
        """A launcher may yet put the environment right, so a fault in it is only noted."""
        try:
            return fact()
        except (DeviceError, ValueError) as error:
            notes.append(str(error))
            return "unknown"

    facts = {
        "rows": f"{contents.rows:,}",
        "batch size": f"{settings.batch_size:,}",
        "rank": settled(lambda: "{} of {}".format(*progress.world())),
        "steps": settled(lambda: f"{progress.steps():,}"),
        "order": settled(lambda: _order(engine)),
        "device": settled(lambda: str(settle_device(settings.device))),
        "memory limit": spell_bytes(settings.memory_limit) + (", and a cache" * settings.cache),
        "position": _position(engine),
    }
    if (stats := engine.retained.meter.report())["batches"]:
        facts["batches given"] = f"{stats['batches']:,}"
        facts["waited for"] = f"{stats['wait_seconds']:,.2f} s"
    rows = [
        row | {"part of": "features" if place < len(contents.features) else "targets"}
        for place, node in enumerate(contents.outputs)
        for row in _outputs(node, settings.batch_size)
    ]
    return Card(title, facts, [Table(rows)], list(dict.fromkeys(notes))).html()


def _decoded_size(source: Source, reader: ColumnReader) -> int:
    if reader.field is not None:
        return int(decoded_bytes(source, reader.field).sum())
    return int((0 * source.piece_rows + source.text_bytes(reader.leaf)).sum())


def _origin(reader: ColumnReader) -> str:
    """The stored type and what is done to it, where the delivered type does not say it all."""
    if (field := reader.field) is None:
        return ""
    steps = [reader.stored_type]
    if field.encoder is not None:
        steps.append(repr(field.encoder))
    elif field.fill is not None:
        steps.append(f"nulls as {field.fill}")
    return "" if steps == [field.layout.dtype.name] else ", ".join(steps)


def _remedy(source: Source, reader: ColumnReader) -> str:
    field = reader.field
    if field is None:
        return "needs encode=" if is_bytes(reader.leaf.type) else "leave out with columns="
    if field.leaf.mixed_units and field.time_type is None:
        return "needs a unit in dtypes="
    return "needs fill_null=" if missing_values(source, [field]) else ""


def _storage(source: Source, files: list[File]) -> dict[str, str]:
    pieces = f"{len(source.piece_rows):,}"
    if isinstance(source, MemorySource):
        return {"source": "memory"}
    if not files:
        return {"Dask partitions": pieces}
    count, size = f"{len(files):,}", spell_bytes(sum(file.size for file in files))
    if isinstance(source, ParquetSource):
        return {"Parquet files": count, "row groups": pieces, "stored": size}
    return {"Arrow files" if isinstance(source, IpcSource) else "text files": count, "stored": size}


def _order(engine: Engine) -> str:
    settings, window = engine.settings, engine.progress.window()
    if not settings.shuffle:
        return "as stored"
    extent = "whole" if window >= engine.contents.rows else f"in windows of {window:,}"
    return f"shuffled {extent}, " + ("by seed_fn" if settings.seed_fn else f"seed {settings.seed}")


def _position(engine: Engine) -> str:
    progress = engine.progress
    start, pass_, steps = progress.start, progress.followed, ""
    if pass_ and pass_.delivered < len(pass_.batches):
        start, steps = pass_.start, f", after step {pass_.delivered:,}"
    resumed = ""
    if start.remaining is not None:
        left = (pass_ if pass_ and steps else progress.upcoming()).schedule.rows
        resumed = f", resumed with {left:,} rows left"
    return f"epoch {start.epoch}{resumed}{steps}"


def _outputs(node: Node, batch_size: int) -> Iterator[dict[str, str]]:
    layout = node.layout
    values, *offsets = batch_keys(node)
    axes = ["values" if layout.depth else batch_size, *layout.item_shape]
    shape = ", ".join(map(str, axes)) + ("," if len(axes) == 1 else "")
    yield {"key": values, "dtype": layout.dtype.name, "shape": f"({shape})"}
    for level, key in enumerate(offsets):
        length = "inner lists + 1" if level else batch_size + 1
        yield {"key": key, "dtype": "int64", "shape": f"({length},)"}
