"""`Dataset`: data where it lies, and how its columns become tensors."""

import copy
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, Self, cast

import torch

from merlin_lite._arguments import byte_size, column_names, unknown_column, whole_number
from merlin_lite._columns.arrow_types import leaves
from merlin_lite._columns.encoders import Encoder
from merlin_lite._columns.wanted import NoSuchColumn, Uses
from merlin_lite._errors import DataError
from merlin_lite._fitting.encoders import Encoders
from merlin_lite._fitting.fit import fit
from merlin_lite._parallel.dask_client import ClientRef
from merlin_lite._sources.catalog import Columns
from merlin_lite._sources.filters.predicate import Filters
from merlin_lite._sources.filters.source import apply_filters
from merlin_lite._sources.identity import Data
from merlin_lite._sources.opening import Opener
from merlin_lite._sources.partitions import read_frames
from merlin_lite._sources.schema_lookup import open_schema
from merlin_lite._storage.paths import as_paths
from merlin_lite.backends.devices import DECODERS, DeviceLike, parse_device
from merlin_lite.io._merlin import MerlinDatasetMembers, MerlinKeywords
from merlin_lite.io._replay import Replay, replayed
from merlin_lite.io._views import DatasetViews
from merlin_lite.plan.schedule import share_edges
from merlin_lite.schema import Schema

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from merlin_lite._map_style import Rows
    from merlin_lite.explore.description import Description

__all__ = ["Dataset"]


class Dataset(DatasetViews, MerlinDatasetMembers):
    """A table to load batches from. Opening Parquet reads only its footers, unless filtered.

    Args:
        source: A file, folder, glob or list of them (Parquet, CSV, JSON Lines or Arrow IPC); a
            Delta table or its folder; a pyiceberg table or scan; a dict of arrays; a pandas,
            Polars, Arrow, cuDF or Dask frame; or a Hugging Face dataset.
        engine: The files' format, where their names do not show it. Giving it also reads the
            files of an Iceberg or Hudi table as they are, deleted rows included.
        device: Where partitions and batches are made: a GPU ordinal, `"cuda"`, `"cuda:N"`,
            a `torch.device` or `"cpu"`. By default the loader chooses.
        columns: The columns to load, in this order.
        filters: Which rows to keep: Arrow-style tuples or a pyarrow expression. They may name
            columns that are not loaded.
        schema: A `Schema` or the path of a schema file. It selects columns, and gives their
            tags and fixed lengths. By default, a schema file beside the data is used.
        dtypes: Casts by column. One that would change a value raises `DataError`.
        fill_null: What nulls become: one value for all but the targets, or a dict by column.
        encode: A `Hash` or `Vocabulary` by column, to make ids, or what `fit` returns. These
            last three overrule, column by column, what `to_parquet` saved with the data.
        decoder: `"cudf"` decodes Parquet on the GPU, `"pages"` with our own kernels on the host,
            and `"arrow"` with Arrow alone. `"auto"` gives each column to the first that serves it.
        storage_options: Passed to fsspec, for object stores.
        version: A Delta table's version or a time, or an Iceberg snapshot's id, tag or branch.
        **format_options: For CSV and JSON Lines, such as `sep` and `names`. Merlin's keywords
            are taken too, of which `part_mem_fraction` and `base_dataset` are ignored. `client`
            names the Dask client that does this dataset's work, and may be sent its credentials.
    """

    _replay = Replay()

    def __init__(
        self,
        source: Any = None,
        engine: str | None = None,
        *,
        device: DeviceLike | None = None,
        columns: str | Sequence[str] | None = None,
        filters: Any = None,
        schema: Schema | str | os.PathLike[str] | None = None,
        dtypes: Mapping[str, Any] | None = None,
        fill_null: float | Mapping[str, float] | None = None,
        encode: Mapping[str, Encoder] | None = None,
        decoder: str = "auto",
        storage_options: Mapping[str, Any] | None = None,
        version: int | str | datetime | None = None,
        **format_options: Any,
    ) -> None:
        arguments = {k: v for k, v in locals().items() if k not in ("self", "version")}
        arguments |= arguments.pop("format_options")
        if decoder not in DECODERS:
            raise ValueError(
                f'decoder must be "auto", "cudf", "pages" or "arrow", not {decoder!r}.'
            )
        self._decoder = decoder
        merlin = MerlinKeywords.take_from(format_options)
        source, self._device = merlin.source(source), merlin.device(parse_device(device))
        self._client = ClientRef(merlin.client)
        names = None if columns is None else column_names("columns", columns)
        row_filter = Filters.parse(filters)
        uses = Uses.of(encode, dtypes)
        opener = Opener(source, engine, storage_options, format_options, uses, version)
        if (table := opener.table) and names is None:
            names = table.columns
        declared = open_schema(schema, opener.paths, opener.found, storage_options)
        selector = declared if names is None else None
        if selector:
            names = selector.names

        # Each column that the source has to offer, and the argument that asks for it.
        needs = dict.fromkeys(row_filter.columns if row_filter else (), "filters")
        given = {"dtypes": dtypes, "fill_null": fill_null, "encode": encode}
        for keyword, by_column in given.items():
            if isinstance(by_column, Mapping) and not isinstance(by_column, Encoders):
                needs |= dict.fromkeys(map(str, by_column), keyword)
        needs |= dict.fromkeys(names or (), selector.title if selector else "columns")
        wanted = None if names is None else list(needs)
        try:
            opened = opener.open(wanted, row_filter, self._client)
        except NoSuchColumn as error:
            raise DataError(unknown_column(needs[error.name], error.name, error.known)) from None

        if isinstance(encode, Encoders):
            own = encode._among(leaf for field in opened.schema for leaf in leaves(field))
            # If none fits the whole table, it is the wrong table, and `Columns` says so.
            given["encode"] = own if own or names is not None else encode
        known = Columns(opened.schema, wanted, saved=opener.found, **given)
        if selector:
            chosen = selector.select(known)
        else:
            chosen = known.expand(known.leaves if names is None else names, "columns")
        described = known.describe(chosen, declared.schema if declared else None)
        kept = apply_filters(opened, row_filter) if row_filter else opened
        versions = (table.version,) if table and table.version else ()
        self._data = Data(kept, known, described, versions)
        if table and not table.is_chosen:
            if as_paths(source):  # the working directory may change
                arguments["source"] = table.location
            self._replay = Replay(lambda saved: Dataset(**arguments, version=cast(Any, saved[0])))
        self._partition_edges = merlin.partition_edges(self._data)

    def __repr__(self) -> str:
        device = "" if self._device is None else f", on {self._device}"
        return f"<Dataset of {self.num_rows:,} rows and {len(self.schema):,} columns{device}>"

    def _repr_html_(self) -> str:
        from merlin_lite.explore.views import dataset_html

        return dataset_html(self._data, self._device)

    @property
    def schema(self) -> Schema:
        """The columns that loaders deliver. Edit or assign it to tag or select columns."""
        return self._data.schema

    @schema.setter
    def schema(self, schema: Schema) -> None:
        self._data = self._data.with_schema(schema)

    @property
    def num_rows(self) -> int:
        """How many rows there are, of those that pass the filters."""
        return int(self._partition_edges[-1])

    @property
    def npartitions(self) -> int:
        """How many frames `to_iter` yields: at first, one per row group."""
        return len(self._partition_edges) - 1

    @property
    def device(self) -> torch.device | None:
        """The device that was asked for, or None where the choice is the loader's."""
        return self._device

    def to(self, device: DeviceLike | None) -> Self:
        """A copy for another device. No data is read."""
        dataset = self._copy()
        dataset._device = parse_device(device)
        return dataset

    def fit(
        self,
        spec: Mapping[Any, Any],
        *,
        extend: Mapping[str, Encoder] | None = None,
        memory_limit: int | str | None = None,
        progress: bool = True,
    ) -> Encoders:
        """Encoders for `encode=`, from one pass over the stored values of this dataset's rows.

        The pass runs on the Dask client if there is one.

        Args:
            spec: A `Categorify`, `Normalize` or `Bucketize` by column, or by a tuple of columns
                that share it. An encoder that needs no fitting is passed on.
            extend: Earlier encoders, whose results stay. Their vocabularies get the new values.
            memory_limit: Beyond about this much, counts spill to disk. By default 2 GiB.
            progress: Whether to draw a progress bar in a terminal or a notebook.
        """
        return fit(self._data, spec, extend, memory_limit, progress, self._client)

    @replayed
    def encode(self, encoders: Mapping[str, Encoder]) -> Self:
        """A copy with these encoders, as from `encode=`. Other columns keep theirs."""
        if isinstance(encoders, Encoders):
            encoders = encoders._among(self._data.columns.leaves.values()) or encoders
        dataset, columns = self._copy(), self._data.columns.encoded(Encoders(encoders))
        dataset._data = replace(dataset._data, columns=columns).with_schema(self.schema)
        return dataset

    def repartition(
        self, npartitions: int | None = None, partition_size: int | str | None = None
    ) -> Self:
        """A copy with even partitions, given their number or their decoded size.

        Partitions are what `to_iter` yields. Loaders shard and shuffle rows regardless of them.
        """
        if (npartitions is None) == (partition_size is None):
            raise ValueError("Give either npartitions or partition_size.")
        if npartitions is None:
            size = byte_size("partition_size", partition_size)
            npartitions = max(1, -(-self._data.total_bytes() // size))
        dataset = self._copy()
        count = whole_number("npartitions", npartitions, least=1)
        dataset._partition_edges = share_edges(self.num_rows, count)
        return dataset

    def to_iter(
        self, columns: str | Sequence[str] | None = None, indices: Sequence[int] | None = None
    ) -> Iterator[Any]:
        """The partitions as frames, with their values as they are stored.

        With the cuDF decoder they are cuDF frames on the dataset's GPU, which must be the
        current device; otherwise they are pandas frames.
        """
        indices = range(self.npartitions) if indices is None else list(indices)
        for index in indices:
            if whole_number("A partition's index", index, least=0) >= self.npartitions:
                raise IndexError(f"There is no partition {index}: there are {self.npartitions}.")
        edges = self._partition_edges.tolist()
        return self._frames(columns, ((edges[index], edges[index + 1]) for index in indices))

    def head(self, n: int = 5) -> Any:
        """The first `n` rows as a frame like those of `to_iter`. Reading stops there."""
        rows = min(whole_number("n", n, least=0), self.num_rows)
        return next(self._frames(None, [(0, rows)]))

    def describe(
        self, columns: str | Sequence[str] | None = None, *, progress: bool = True
    ) -> "Description":
        """Nulls, ranges, distinct counts and list lengths, from one pass in bounded memory.

        The pass runs on the Dask client if there is one. The result's `schema` has the integer
        columns' domains, for sizing embedding tables.
        """
        from merlin_lite.explore.description import describe

        return describe(self._data, columns, progress, self._client)

    def plot(
        self, columns: str | Sequence[str] | None = None, *, progress: bool = True
    ) -> "Figure":
        """The distributions of values and of list lengths. It needs matplotlib."""
        from merlin_lite.explore.plots import plot

        return plot(self._data, columns, progress, self._client)

    def rows(self, targets: str | Sequence[str] | None = None) -> "Rows":
        """A map-style view of all rows, on the CPU, for code that insists on its own sampler.

        The whole dataset is decoded now and held in host memory, where workers share it.
        Indexing gives `(features, targets)` as a `Loader` does, and `collate_fn` joins batches.
        """
        from merlin_lite._map_style import Rows

        return Rows(self._data, targets)

    def to_ddf(self, columns: str | Sequence[str] | None = None) -> Any:
        """The partitions as a lazy Dask frame, with their values as they are stored.

        Its columns are Arrow-backed, so lists stay lists. Where `to_iter` yields cuDF frames, it
        is a dask-cuDF frame.
        """
        from merlin_lite._sources.to_dask import to_dask_frame

        schema, edges = self._data.stored(columns), self._partition_edges.tolist()
        return to_dask_frame(self._data.source, schema, edges, self._decoder, self._device)

    def to_parquet(
        self,
        output_path: str | os.PathLike[str],
        shuffle: bool | None = None,
        *,
        seed: int | None = None,
        row_group_size: int | None = None,
        partition_on: str | Sequence[str] | None = None,
        append: bool = False,
        overwrite: bool | Literal["partitions"] = False,
        memory_limit: int | str | None = None,
        storage_options: Mapping[str, Any] | None = None,
        progress: bool = True,
    ) -> "Dataset":
        """Write the rows as a folder of Parquet files with a schema file, and open that.

        Files are rewritten on the Dask client if there is one; all else runs on local threads.
        Values are written as they are stored. `encode`, `fill_null` and `dtypes` are saved beside
        them, and apply again whenever the folder is opened.

        Args:
            output_path: A folder, on a file system or in an object store.
            shuffle: Whether to shuffle all rows uniformly. By default, only if given a seed.
            seed: With the number of rows, all that the shuffled order depends on. By default 0.
            row_group_size: The most rows in a row group. By default 131,072, or fewer if they
                are wide.
            partition_on: Columns whose values each get a `name=value` folder, as in Hive.
            append: Whether to add the rows to a dataset that is there.
            overwrite: True deletes all of a dataset that is there, once the new one is whole.
                `"partitions"` replaces only the `partition_on` folders that get rows.
            memory_limit: About the most memory that rows take, in this process or in each
                worker. By default 2 GiB, or a quarter of a worker's own limit if that is less.
            storage_options: Passed to fsspec, for an `output_path` in an object store.
            progress: Whether to draw progress bars in a terminal or a notebook.
        """
        from merlin_lite._writing.settings import WriteSettings
        from merlin_lite._writing.write import write_dataset

        settings = WriteSettings.parse(
            shuffle, seed, row_group_size, partition_on, append, overwrite, memory_limit, progress
        )
        write_dataset(self._data, output_path, storage_options, settings, self._client)
        return Dataset(
            output_path,
            "parquet",
            device=self._device,
            decoder=self._decoder,
            storage_options=storage_options,
            client=self._client.usable(),
        )

    def _copy(self) -> Self:
        dataset = copy.copy(self)
        dataset._data = self._data.snapshot()
        return dataset

    def _frames(
        self, columns: str | Sequence[str] | None, ranges: Iterable[tuple[int, int]]
    ) -> Iterator[Any]:
        schema = self._data.stored(columns)
        return read_frames(self._data.source, schema, ranges, self._decoder, self._device)
