"""Makes Lightning resume a loader's epoch exactly. An entry point adds it to every `Trainer`.

Lightning keeps a count of batches beside the loader's position. It can skip restoring the one,
and the other goes wrong at the ends of epochs, within a step, and on another number of ranks.
"""

import importlib
import inspect
from dataclasses import asdict, dataclass, replace
from typing import Any

from torch.utils.data import DataLoader

from merlin_lite._epochs.checkpoint import save
from merlin_lite._epochs.passes import Pass
from merlin_lite.dataloader.loader_base import LoaderBase
from merlin_lite.plan.passes import Position

_KEY = "merlin_lite"
_STAGES = "ready", "started", "processed", "completed"


def for_lightning() -> Any:
    return _callback("lightning.pytorch")


def for_pytorch_lightning() -> Any:
    return _callback("pytorch_lightning")


def _callback(package: str) -> Any:
    callback = importlib.import_module(package).Callback
    return type("ExactResume", (_ExactResume, callback), {"_package": package})()


@dataclass
class _Count:
    """How far training has come in an epoch."""

    epoch: int = 0
    trained: int = 0  # batches whose gradients have been applied
    accumulated: int = 0  # batches since, whose gradients no checkpoint holds
    is_over: bool = False


class _ExactResume:
    _package: str

    def __init__(self) -> None:
        self._count = _Count()
        self._consumed = 0  # of the trained batches, those that came from `_passes`
        # Both by the loader's place. A start is a state, or the number of an epoch not yet begun.
        self._passes: dict[int, Pass] = {}
        self._starts: dict[int, Any] = {}
        self._is_resuming = False

    def __reduce__(self) -> tuple[Any, ...]:
        return _callback, (self._package,), vars(self)

    def setup(self, trainer: Any, module: Any, stage: str) -> None:
        # First, so that the count is up to date when another callback saves.
        trainer.callbacks = sorted(trainer.callbacks, key=lambda callback: callback is not self)

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        if self._enter_epoch(trainer):
            for place, loader in _loaders(trainer).items():
                # Lightning cannot reach a loader inside a DataLoader.
                if _wrapper(trainer, place) is not None and place in self._starts:
                    loader.set_epoch(self._starts[place])

    def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, index: int) -> None:
        self._enter_epoch(trainer)  # after some resumes, Lightning leaves out the hook above
        if not (self._consumed or self._count.accumulated):
            passes = {i: one._engine.progress.delivering() for i, one in _loaders(trainer).items()}
            self._passes = {place: pass_ for place, pass_ in passes.items() if pass_}

    def on_train_batch_end(
        self, trainer: Any, module: Any, outputs: Any, batch: Any, index: int
    ) -> None:
        count = self._count
        count.is_over = trainer.is_last_batch
        count.accumulated += 1
        if count.is_over or (index + 1) % trainer.accumulate_grad_batches == 0:
            self._consumed += count.accumulated
            count.trained, count.accumulated = index + 1, 0

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        # A module may end an epoch early. max_steps and max_time only interrupt one.
        self._count.is_over |= trainer.is_last_batch

    def on_save_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        starts = dict(self._starts)
        for place, loader in _loaders(trainer).items():
            if pass_ := self._passes.get(place):
                position, engine = pass_.position_after(self._consumed), loader._engine
                if self._count.is_over or position.remaining is None:
                    starts[place] = pass_.start.epoch + 1 if self._count.is_over else position.epoch
                else:
                    versions = loader._data.versions
                    starts[place] = save(position, engine.contents, engine.settings, versions)
        if starts:
            checkpoint[_KEY] = {"count": asdict(self._count), "starts": starts}

    def on_load_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn == "fit" and _KEY in checkpoint:
            count = _Count(**checkpoint[_KEY]["count"])
            _correct(checkpoint["loops"]["fit_loop"], count, trainer.max_steps != -1)
            self._count, self._consumed = replace(count, accumulated=0), 0
            self._passes, self._starts, self._is_resuming = {}, checkpoint[_KEY]["starts"], True

    def on_train_start(self, trainer: Any, module: Any) -> None:
        if not self._is_resuming:
            return
        self._is_resuming = False
        self._go_back(trainer)
        loaders = {i: one for i, one in _loaders(trainer).items() if i in self._starts}
        # Workers have started from the wrong position.
        if has_workers := any(_wrapper(trainer, place) is not None for place in loaders):
            trainer.fit_loop._combined_loader.reset()
        for place, loader in loaders.items():
            if isinstance(start := self._starts[place], int):
                loader._engine.progress.owner.restore(Position(start))
            else:
                loader.load_state_dict(start)
            self._recount(trainer, loader)
        if has_workers:
            iter(trainer.fit_loop._data_fetcher)

    def _go_back(self, trainer: Any) -> None:
        """To the saved versions of Delta and Iceberg tables, whose steps Lightning must count."""
        loop = trainer.fit_loop
        tables = {i: one for i, one in _loaders(trainer).items() if one._data.versions}
        if not tables:
            return
        loop._combined_loader.reset()
        loop._load_combined_loader_states()  # or it would do so after it has counted
        for place, loader in tables.items():
            if isinstance(start := self._starts.get(place), dict):
                loader.load_state_dict(start)
        # With these very loaders: train_dataloader() would make new ones.
        source = loop._data_source
        given, source.instance, loop._combined_loader = source.instance, loop._combined_loader, None
        try:
            loop.setup_data()
        finally:
            source.instance = given

    def _recount(self, trainer: Any, loader: LoaderBase) -> None:
        """With other ranks or batches, the rest of the epoch takes another number of steps."""
        count, steps = self._count, trainer.num_training_batches
        if not (count.is_over or steps == len(loader)):
            return
        trained = (
            steps if count.is_over else steps - len(loader._engine.progress.upcoming().batches)
        )
        current = trainer.fit_loop.epoch_loop.batch_progress.current
        if current.ready == count.trained:
            for stage in _STAGES:
                setattr(current, stage, getattr(current, stage) + trained - count.trained)
            count.trained = trained

    def _enter_epoch(self, trainer: Any) -> bool:
        epoch = trainer.fit_loop.epoch_progress.current.processed
        is_new = bool(epoch != self._count.epoch)
        if is_new:
            starts = {i: start for i, start in self._starts.items() if isinstance(start, int)}
            self._starts = starts | {i: one.start.epoch + 1 for i, one in self._passes.items()}
            self._count, self._consumed, self._passes = _Count(epoch), 0, {}
        return is_new


def _correct(loop: dict[str, Any], count: _Count, counts_steps: bool) -> None:
    """Rewrite a checkpoint's counters into a form from which Lightning goes on at `count`."""
    epochs, batches = loop["epoch_progress"], loop["epoch_loop.batch_progress"]
    epoch, trained = count.epoch, count.trained
    has_ended = epochs["current"]["processed"] > epoch
    if count.is_over and has_ended and not counts_steps:
        stages = epoch + 1, epoch + 1, epoch + 1, epoch
    else:
        if count.is_over and has_ended:
            epoch, trained = epoch + 1, 0
        stages = epoch + 1, epoch + bool(trained), epoch, epoch
        if has_ended or not trained or batches["current"]["ready"] != trained:
            total = batches["total"]["processed"] - count.accumulated
            batches["total"] = dict.fromkeys(_STAGES, total)
            batches["current"] = dict.fromkeys(_STAGES, trained)
            batches["is_last_batch"] = False
    for counters in epochs.values():
        counters.update(zip(_STAGES, stages, strict=True))


def _loaders(trainer: Any) -> dict[int, LoaderBase]:
    """Ours among the training loaders, by place, if each step takes the next batch of one pass."""
    combined = getattr(trainer.fit_loop, "_combined_loader", None)  # new in Lightning 2
    step = trainer.lightning_module.training_step
    if combined is None or "dataloader_iter" in inspect.signature(step).parameters:
        return {}
    return {
        place: loader
        for place, given in enumerate(combined.flattened)
        if isinstance(loader := getattr(_wrapper(trainer, place), "dataset", given), LoaderBase)
        and len(loader) >= trainer.num_training_batches
    }


def _wrapper(trainer: Any, place: int) -> Any:
    """The DataLoader at this place, if it only passes batches on and keeps no state."""
    given = trainer.fit_loop._combined_loader.flattened[place]
    is_plain = isinstance(given, DataLoader) and not hasattr(given, "state_dict")
    return given if is_plain and given.batch_size in (None, 1) else None
