"""`LoaderBase`: all that a loader does, with batches of NumPy or CuPy arrays."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Literal, Self

import torch

from merlin_lite._arguments import byte_size, flag, whole_number
from merlin_lite._epochs import checkpoint, ranks
from merlin_lite._epochs.iterator import BatchIterator, Engine
from merlin_lite._epochs.progress import Progress
from merlin_lite._epochs.world import given_world
from merlin_lite._pipeline.budgets import pass_budget
from merlin_lite._pipeline.contents import Contents
from merlin_lite._pipeline.feed import Retained
from merlin_lite._pipeline.settings import USUAL_LIMIT, Settings
from merlin_lite._pipeline.stats import Stats
from merlin_lite._transforms.chain import Chain, Operator, as_chain
from merlin_lite.backends.devices import DeviceLike, common_device, parse_device, settle_device
from merlin_lite.dataloader._merlin import MerlinLoaderMembers
from merlin_lite.dataloader._versions import as_saved
from merlin_lite.io.dataset import Dataset
from merlin_lite.plan.passes import World
from merlin_lite.schema import Schema

__all__ = ["LoaderBase"]


class LoaderBase(MerlinLoaderMembers):
    """Yields this rank's share of a dataset as `(features, targets)`, on its device.

    `LoaderBase` gives NumPy or CuPy arrays, for any DLPack consumer; `Loader` gives tensors.

    Args:
        dataset: What to read.
        batch_size: Rows per batch, on each rank.
        shuffle: Whether each epoch has a new order.
        seed_fn: Called once per shuffled epoch, for a seed that must be equal on all ranks.
        parts_per_chunk: `shuffle_window`, as a number of the dataset's partitions.
        global_size: The number of ranks. By default, from `torch.distributed` or else
            `WORLD_SIZE`. Pass 1 to read everything.
        global_rank: This rank. By default, from `torch.distributed` or else `RANK`.
        drop_last: Whether to deliver only full batches.
        transforms: Row-wise operators for the features, applied to each window: a list or a chain.
        device: A GPU ordinal, `"cuda"`, `"cuda:N"`, a `torch.device` or `"cpu"`. By default the
            dataset's, or else this rank's GPU if there is one.
        targets: The target column or columns. By default, those tagged `TARGET`.
        seed: Decides the shuffled order, together with the epoch.
        shuffle_window: How many rows are mixed at a time, or `"all"`. By default as many as
            fit in a quarter of `memory_limit`.
        sweeps: How many times an epoch reads the table, to take a part of its rows each time.
            It spreads neighbouring rows over the epoch where the window is too small to.
        lanes: Into how many stretches the shuffle cuts the table. Given this, each step has the
            same rows on any number of ranks, and the window is that of all ranks together.
        global_batch_size: Rows per step on all ranks together, in place of `batch_size`.
        memory_limit: The most that the loader holds, in bytes or as in `"2GiB"`.
        cache: Whether to keep this rank's decoded share on the device, outside `memory_limit`.
        even_steps: Whether all ranks must take the same number of steps.
        threads: How many threads prepare batches. By default, this rank's share of the cores.
        check_ids: Whether a value outside its column's integer domain raises `DataError`.
    """

    _as_arrays = True

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int | None = None,
        shuffle: bool = False,
        seed_fn: Callable[[], Any] | None = None,
        parts_per_chunk: int | None = None,
        global_size: int | None = None,
        global_rank: int | None = None,
        drop_last: bool = False,
        transforms: Sequence[Operator] | Operator | Chain | None = None,
        device: DeviceLike | None = None,
        *,
        targets: str | Sequence[str] | None = None,
        seed: int = 0,
        shuffle_window: int | Literal["all"] | None = None,
        sweeps: int = 1,
        lanes: int | None = None,
        global_batch_size: int | None = None,
        memory_limit: int | str = USUAL_LIMIT,
        cache: bool = False,
        even_steps: bool = True,
        threads: int | None = None,
        check_ids: bool = True,
    ) -> None:
        if not isinstance(dataset, Dataset):
            raise TypeError(
                f"dataset must be a merlin_lite Dataset, not a {type(dataset).__name__}. "
                "Wrap it: Loader(Dataset(source), ...)."
            )
        if seed_fn is not None and not callable(seed_fn):
            raise TypeError(
                f"seed_fn must be a function, not {seed_fn!r}. For a number, use seed=."
            )
        if (batch_size is None) == (global_batch_size is None):
            raise TypeError("Give either batch_size, for each rank, or global_batch_size.")
        is_global = batch_size is None
        size = ("global_batch_size", global_batch_size) if is_global else ("batch_size", batch_size)
        settings = Settings(
            batch_size=whole_number(*size, least=1),
            is_global=is_global,
            lanes=None if lanes is None else whole_number("lanes", lanes, least=1),
            sweeps=whole_number("sweeps", sweeps, least=1),
            shuffle=flag("shuffle", shuffle),
            seed=whole_number("seed", seed),
            seed_fn=seed_fn,
            window=_window(shuffle_window, parts_per_chunk, dataset),
            world=given_world(global_rank, global_size),
            drop_last=flag("drop_last", drop_last),
            even_steps=flag("even_steps", even_steps),
            device=common_device(dataset.device, parse_device(device)),
            decoder=dataset._decoder,
            memory_limit=byte_size("memory_limit", memory_limit),
            cache=flag("cache", cache),
            threads=None if threads is None else whole_number("threads", threads, least=1),
            as_arrays=self._as_arrays,
        )
        if settings.cache and settings.sweeps > 1:
            raise ValueError(
                'A cache needs no sweeps, as it can mix all its rows. Pass shuffle_window="all".'
            )
        self._make_contents = partial(
            Contents,
            targets=targets,
            transforms=as_chain(transforms),
            check_ids=flag("check_ids", check_ids),
            # Ranks may be chosen later, but are rarely more than the lanes.
            batch_size=settings.rank_batch_size(settings.lanes or 1),
        )
        self._has_transforms = bool(transforms)
        self.dataset, self._data = dataset, dataset._data.snapshot()
        contents = self._make_contents(self._data)
        self._engine = Engine(contents, settings, Progress(contents, settings))
        self._own: BatchIterator | None = None
        self._fail_early(self._engine)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_own": None}

    def __repr__(self) -> str:
        engine = self._engine
        start, pass_ = engine.progress.owner.read()
        position = pass_.position_after(pass_.delivered) if pass_ else start
        batches = "shuffled batches" if engine.settings.shuffle else "batches"
        return (
            f"<{type(self).__name__} of {engine.contents.rows:,} rows in {batches} of "
            f"{self.batch_size:,}, at epoch {position.epoch}>"
        )

    def _repr_html_(self) -> str:
        from merlin_lite.explore.views import loader_html

        return loader_html(self._engine, type(self).__name__)

    def __len__(self) -> int:
        """This rank's steps in a whole epoch, even after a resume."""
        return self._engine.progress.steps()

    def __iter__(self) -> Iterator[Any]:
        """A fresh pass over the current epoch, which starts with its first `next`."""
        if type(self).__next__ is LoaderBase.__next__:
            return BatchIterator(self._engine)
        self.stop()  # a subclass's own `__next__` must see every batch, as it does in Merlin
        return self

    def __next__(self) -> Any:
        """The next batch of the pass that delivered last, or else of a new one."""
        return next(self._followed())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def device(self) -> torch.device:
        """Where a pass that started now would put its batches."""
        return settle_device(self._engine.settings.device)

    @property
    def output_schema(self) -> Schema:
        """What the transforms make, or with no transforms the features and then the targets."""
        contents = self._engine.contents
        nodes = contents.features if self._has_transforms else contents.outputs
        return Schema([node.column for node in nodes])

    @property
    def sampler(self) -> "_Sampler":
        """For code that calls `loader.sampler.set_epoch(n)`."""
        return _Sampler(self)

    def peek(self) -> Any:
        """The batch that `next(loader)` will give."""
        return self._followed().peek()

    def map(self, fn: Callable[..., Any]) -> Self:
        """Deliver `fn(features, targets)` in place of each batch. Returns this loader."""
        if not callable(fn):
            raise TypeError(f"map takes a function of (features, targets), not {fn!r}.")
        self._engine.hooks.append(fn)
        for iterator in self._engine.iterators:
            iterator.stop()  # a batch that has been peeked at must be made again
        return self

    def stop(self) -> None:
        """End the threads and free their memory. `next(loader)` then starts a new pass.

        The cache is kept, and `state_dict` still describes the batches that were delivered.
        """
        self._engine.stop()
        self._own = BatchIterator(self._engine, implicit=True)

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch. The current one keeps a position that was restored."""
        self._engine.progress.set_epoch(whole_number("epoch", epoch, least=0))
        self._own = self._last_copy = None

    def state_dict(self, consumed: int | None = None) -> dict[str, Any]:
        """The position after the batches delivered, or after the first `consumed` of this pass.

        It is small, fit for JSON and equal on all ranks.
        """
        engine = self._engine
        saving = engine.contents, engine.settings, self._data.versions
        # torchdata's StatefulDataLoader saves and restores each of its workers.
        own = engine.newest_in_worker and engine.newest_in_worker()
        if own and consumed is None:
            return checkpoint.save(own.position_in_worker(), *saving)
        steps = None if consumed is None else whole_number("consumed", consumed, least=0)
        return checkpoint.save(engine.progress.position(steps), *saving)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Have the next pass finish the saved epoch, on any number of ranks.

        A Delta or Iceberg table goes back to the saved version, unless `version=` chose one.
        """
        if earlier := as_saved(self.dataset, self._data, checkpoint.table_versions(state_dict)):
            contents, settings = self._contents_of(earlier._data), self._engine.settings
            checkpoint.load(state_dict, contents, settings)  # before anything changes
            self._refit(contents, settings, Retained())
            self.dataset, self._data = earlier, earlier._data.snapshot()
        engine = self._engine
        engine.progress.owner.restore(checkpoint.load(state_dict, engine.contents, engine.settings))
        self._own = self._last_copy = None

    def verify_ranks(self, group: Any = None) -> None:
        """Raise `DataError` on every rank if their loaders differ. All ranks must call this."""
        ranks.verify_ranks(self._engine, group)

    def stats(self) -> Stats:
        """Totals since the loader was made. It is the bottleneck if `wait_seconds` is large."""
        return self._engine.retained.meter.report()

    def _followed(self) -> BatchIterator:
        with self._engine.lock:
            engine, own = self._engine, self._own
            pass_ = engine.progress.followed
            if (
                own
                and not own.exhausted
                and (pass_ is own.supersedes or (pass_ and pass_ is own.pass_))
            ):
                return own
            live = [it for it in engine.iterators if pass_ and it.pass_ is pass_]
            if live and not live[0].exhausted:
                return live[0]
            unfinished = pass_ is not None and pass_.delivered < len(pass_.batches)
            self._own = BatchIterator(engine, pass_ if unfinished else None, implicit=True)
            return self._own

    @staticmethod
    def _fail_early(engine: Engine) -> None:
        """Raise now what the first batch would, as far as no launcher can still change it."""
        settings, world = engine.settings, engine.settings.world
        if world is None and (settings.window == "all" or settings.is_global or settings.lanes):
            return
        pass_ = engine.progress.whole_epoch(world or World())
        pass_budget(engine.contents, settings, pass_, settings.cache)


class _Sampler:
    def __init__(self, loader: LoaderBase) -> None:
        self.set_epoch = loader.set_epoch


def _window(
    shuffle_window: Any, parts_per_chunk: Any, dataset: Dataset
) -> int | Literal["all"] | None:
    if parts_per_chunk is not None:
        if shuffle_window is not None:
            raise ValueError("parts_per_chunk and shuffle_window both set the window. Give one.")
        parts = whole_number("parts_per_chunk", parts_per_chunk, least=1)
        return parts * max(1, -(-dataset.num_rows // max(1, dataset.npartitions)))
    if isinstance(shuffle_window, str):
        if shuffle_window != "all":
            raise ValueError(
                f'shuffle_window must be a number of rows or "all", not {shuffle_window!r}.'
            )
        return "all"
    return None if shuffle_window is None else whole_number("shuffle_window", shuffle_window, 1)
