"""The members that loaders have only for scripts written for Merlin."""

import copy
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Self

from merlin_lite._arguments import whole_number
from merlin_lite._epochs.iterator import BatchIterator, Engine
from merlin_lite._epochs.progress import Progress
from merlin_lite._pipeline.contents import Contents
from merlin_lite._pipeline.feed import Retained
from merlin_lite._pipeline.settings import Settings
from merlin_lite._sources.identity import Data
from merlin_lite.io.dataset import Dataset
from merlin_lite.plan.passes import Position
from merlin_lite.schema import Schema, Tags


class MerlinLoaderMembers(ABC):
    dataset: Dataset
    _engine: Engine
    _own: BatchIterator | None
    _make_contents: Callable[[Data], Contents]
    _data: Data
    _repeats = 1
    _last_copy: Progress | None = None  # of `epochs`, unless the epoch has been set since

    @abstractmethod
    def stop(self) -> None: ...

    @staticmethod
    @abstractmethod
    def _fail_early(engine: Engine) -> None: ...

    @property
    def batch_size(self) -> int:
        """Rows per batch, on each rank. An assignment holds from the next pass on."""
        settings = self._engine.settings
        return settings.rank_batch_size(
            self._engine.progress.world().size if settings.is_global else 1
        )

    @batch_size.setter
    def batch_size(self, batch_size: int) -> None:
        engine, size = self._engine, whole_number("batch_size", batch_size, least=1)
        settings = replace(engine.settings, batch_size=size, is_global=False)
        self._refit(engine.contents, settings, engine.retained)

    @property
    def input_schema(self) -> Schema:
        """A copy of the schema being loaded. An assignment holds from the next pass on."""
        return self._data.schema.copy()

    @input_schema.setter
    def input_schema(self, schema: Schema) -> None:
        data, engine = self._data.with_schema(schema), self._engine
        self._refit(self._contents_of(data), engine.settings, Retained(engine.retained.meter))
        engine.retained.meter.cache_bytes = 0
        self._data = data

    @property
    def schema(self) -> Schema:
        """Deprecated: `input_schema`."""
        message = "loader.schema is deprecated. Use input_schema or output_schema."
        warnings.warn(message, DeprecationWarning, stacklevel=2)
        return self.input_schema

    @property
    def label_names(self) -> list[str]:
        """The targets."""
        return list(self._engine.contents.target_names)

    @property
    def cat_names(self) -> list[str]:
        """The features of `input_schema` that are tagged `CATEGORICAL`."""
        return self._features_tagged(Tags.CATEGORICAL)

    @property
    def cont_names(self) -> list[str]:
        """The features of `input_schema` that are tagged `CONTINUOUS`."""
        return self._features_tagged(Tags.CONTINUOUS)

    @property
    def num_rows_processed(self) -> int:
        """The rows that this process has delivered in its latest pass, or 0 after `stop()`."""
        pass_, own = self._engine.progress.followed, self._own
        if pass_ is None or (own and own.supersedes is pass_ and own.pass_ is not pass_):
            return 0
        return pass_.batches.rows_before(pass_.delivered)

    def epochs(self, n: int = 1) -> Self:
        """A loader whose every epoch is `n` passes over the data, with batches that span them.

        Unless this one is such a loader already, it is a copy with a position of its own, which
        starts after the epochs that the last such copy has read.
        """
        repeats, engine = whole_number("n", n, least=1), self._engine
        if repeats == self._repeats:
            return self
        if engine.settings.cache:
            raise ValueError(
                "epochs() cannot be used with cache=True. Loop over the loader once per epoch."
            )
        loader = copy.copy(self)
        loader._repeats, loader._last_copy = repeats, None
        contents = loader._contents_of(self._data)
        progress = Progress(contents, engine.settings)
        epoch = max(known.start.epoch for known in (engine.progress, self._last_copy) if known)
        progress.owner.restore(Position(epoch))
        self._last_copy = progress
        loader._engine = Engine(contents, engine.settings, progress, hooks=list(engine.hooks))
        return loader

    def _features_tagged(self, tag: Tags) -> list[str]:
        return self._data.schema.excluding_by_name(self.label_names).select_by_tag(tag).column_names

    def _contents_of(self, data: Data) -> Contents:
        contents = self._make_contents(data)
        # Positions in a longer epoch mean nothing to another loader.
        contents.repeats = self._repeats
        return contents

    def _refit(self, contents: Contents, settings: Settings, retained: Retained) -> None:
        """Change what later passes deliver. One that is under way keeps its own engine."""
        self._fail_early(Engine(contents, settings, Progress(contents, settings)))
        self.stop()
        progress = self._engine.progress
        progress._contents, progress._settings = contents, settings
        self._engine = Engine(contents, settings, progress, retained, self._engine.hooks)
        self._own = BatchIterator(self._engine, implicit=True)
