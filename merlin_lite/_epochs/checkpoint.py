"""Saved positions. docs/sharding-and-resume.md describes the format, which must stay readable."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from merlin_lite._epochs.workers import WorkerShare
from merlin_lite._errors import CheckpointError
from merlin_lite._pipeline.contents import Contents
from merlin_lite._pipeline.settings import Settings
from merlin_lite._sources.identity import Version
from merlin_lite.plan.passes import Format1, Position, Remaining
from merlin_lite.plan.schedule import Leg
from merlin_lite.plan.shuffle import Shuffle

_FORMAT = "merlin_lite.Loader"
_VERSION = 2
_ORDER = "seed", "lanes", "window", "world", "sweeps", "moves"
_FORMAT_1_ORDER = "seed", "window", "world", "share_seed"


def save(
    position: Position, contents: Contents, settings: Settings, tables: Sequence[Version]
) -> dict[str, Any]:
    """torch.distributed.checkpoint loads by a new loader's keys, nested ones too. So there are
    none of those, and a key must never be added."""
    shuffle, remaining = position.shuffle, position.remaining
    state = {
        "format": _FORMAT,
        "version": _VERSION,
        "fingerprint": [contents.fingerprint, contents.encoding, _worker(), *map(list, tables)],
        "rows": contents.rows,
        "shuffle": settings.shuffle,
        "seed": settings.seed,
        "epoch": position.epoch,
        "order": shuffle and [getattr(shuffle, name) for name in _ORDER],
        "remaining": remaining and json.loads(json.dumps([remaining.format_1, *remaining.legs])),
    }
    return state | {"checksum": _checksum(state)}


def table_versions(state: Any) -> list[Version]:
    """Those of the Delta and Iceberg tables that it was saved on."""
    _check_intact(state)
    return [] if state["version"] == 1 else [Version(*own) for own in state["fingerprint"][3:]]


def load(state: Any, contents: Contents, settings: Settings) -> Position:
    _check_intact(state)
    if state["version"] == 1:
        state = _migrated(state, contents)
    fingerprint, encoding, worker, *tables = state["fingerprint"]
    is_shuffled = settings.shuffle or state["shuffle"]
    saved_and_current = {
        "fingerprint": (fingerprint, contents.fingerprint),
        "rows": (state["rows"], contents.rows),
        "encode= (each Hash and Vocabulary)": (encoding, contents.encoding),
        "DataLoader worker": (worker, worker and _worker()),
        "shuffle": (state["shuffle"], settings.shuffle),
        "seed": (state["seed"], settings.seed if is_shuffled else state["seed"]),
    }
    differences = [
        f"  {topic}: saved {saved!r}, current {current!r}"
        for topic, (saved, current) in saved_and_current.items()
        if saved != current
    ]
    if differences:
        raise CheckpointError(
            "This state was saved by a loader with other data or another order:\n"
            + "\n".join(differences)
            + "".join(f"\nIt read a table at version={number}." for number, _ in tables)
            + "\nUse the data and settings that it was saved with, or start an epoch afresh "
            f"with set_epoch({state['epoch']})."
        )
    order, remaining = state["order"], state["remaining"]
    if remaining:
        old, *legs = remaining
        remaining = Remaining(tuple(Leg(*leg) for leg in legs), old and Format1(*old))
    return Position(
        state["epoch"],
        remaining,
        order and Shuffle(**dict(zip(_ORDER, order, strict=True))),
    )


def _migrated(state: Mapping[str, Any], contents: Contents) -> dict[str, Any]:
    """Version 1 says nothing of encoders, so any will do."""
    data = state["fingerprint"]
    if data == contents.repeated(contents.source.format_1_fingerprint()):
        data = contents.fingerprint
    order = state["order"] and [state["order"][name] for name in _FORMAT_1_ORDER]
    remaining = None if state["remaining"] is None else [[state["remaining"], order]]
    fingerprint = [data, contents.encoding, None]
    return {**state, "fingerprint": fingerprint, "order": None, "remaining": remaining}


def _worker() -> str | None:
    """A worker's position holds for its own batches only."""
    share = WorkerShare.current()
    return f"{share.first} of {share.stride}" if share.in_worker else None


def _check_intact(state: Any) -> None:
    if not isinstance(state, Mapping) or state.get("format") != _FORMAT:
        found = f"format {state.get('format')!r}" if isinstance(state, Mapping) else type(state)
        raise CheckpointError(
            f"This is not a loader's state: found {found}, expected format {_FORMAT!r}. "
            "Pass what Loader.state_dict() returned."
        )
    version = state.get("version")
    if isinstance(version, int) and version > _VERSION:
        raise CheckpointError(
            f"This state has format version {version}, but this merlin_lite reads versions up "
            f"to {_VERSION}. Upgrade merlin_lite."
        )
    try:
        checksum = _checksum({key: value for key, value in state.items() if key != "checksum"})
    except (TypeError, ValueError):
        checksum = "none, as it is not JSON"
    if state.get("checksum") != checksum:
        raise CheckpointError(
            f"This state is damaged or was edited: saved checksum {state.get('checksum')!r}, "
            f"current {checksum!r}. Load an earlier checkpoint, or use set_epoch()."
        )


def _checksum(state: Mapping[str, Any]) -> str:
    text = json.dumps(state, sort_keys=True, separators=(",", ":"))
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()
