"""Choosing a shuffle's window and lanes. With the seed and the epoch, they decide its order."""

from dataclasses import replace

from merlin_lite._pipeline.contents import Contents
from merlin_lite._pipeline.settings import Settings
from merlin_lite._sources.memory import MemorySource
from merlin_lite._sources.parquet.source import ParquetSource
from merlin_lite.plan.budget import MIB, WINDOWS_PER_LIMIT, default_window, job_window, least_limit
from merlin_lite.plan.shuffle import Shuffle, lanes_per_rank

# A place in Parquet takes about so much for each column: a page, and perhaps a dictionary.
_PLACE_BYTES, _CHEAP_PLACE_BYTES = MIB // 2, 2 * MIB
_MOST_REREADING = 4


def choose_shuffle(contents: Contents, settings: Settings, seed: int, world: int) -> Shuffle:
    rows, window = max(1, contents.rows), window_rows(contents, settings, world)
    sweeps = min(settings.sweeps, rows)
    if lanes := min(settings.lanes or 0, rows):
        return Shuffle(seed, lanes, -(-window // lanes), None, sweeps, moves=False)
    source, size = contents.source, settings.rank_batch_size(world)
    seeks_freely = settings.cache or isinstance(source, MemorySource)
    own = lanes_per_rank(rows, world, window, size, seeks_freely)
    if not seeks_freely and window * world < rows:
        own = min(own, _affordable_lanes(contents, settings.memory_limit, window))
    own = max(own, -(-source.least_lanes // world))
    return Shuffle(seed, own * world, -(-window // own), world, sweeps, not settings.cache)


def window_rows(contents: Contents, settings: Settings, world: int) -> int:
    """A rank's, or with fixed lanes the whole job's."""
    share = max(1, -(-contents.rows // (1 if settings.lanes else world)))
    weights, limit, window = contents.weights, settings.memory_limit, settings.window
    if window is not None:
        return share if window == "all" else min(window, share)
    share = -(-share // settings.sweeps)
    if settings.lanes:
        return job_window(share, weights.on_average(share), limit)
    room = min(limit // WINDOWS_PER_LIMIT, _spare_bytes(contents, settings, world) // 2)
    return min(share, default_window(weights, share, 0 if contents.long_rows(limit) else room))


def after_format_1(contents: Contents, settings: Settings, world: int) -> Settings:
    """For the rest of such an epoch. It is read with no cache, so its window has to fit."""
    settings = replace(settings, sweeps=1)
    if not settings.cache:
        return settings
    fitting = contents.weights.rows_in(max(0, _spare_bytes(contents, settings, world)) // 2)
    window = min(window_rows(contents, settings, world), fitting)
    return replace(settings, cache=False, window=window)


def _affordable_lanes(contents: Contents, limit: int, window: int) -> int:
    """A lane with no room to keep its place has to decode that much again for every window."""
    place = contents.weights.largest_piece
    if all(isinstance(origin, ParquetSource) for origin in contents.source.origins()):
        place = min(place, len(contents.column_bytes) * _PLACE_BYTES)
        place = 0 if place <= _CHEAP_PLACE_BYTES else place
    room = max(limit // 6, _MOST_REREADING * contents.weights.on_average(window))
    return max(1, room // max(1, place))


def _spare_bytes(contents: Contents, settings: Settings, world: int) -> int:
    """What the limit leaves beside the least that batches need."""
    size = settings.rank_batch_size(world)
    return settings.memory_limit - least_limit(contents.weights, contents.gathered_weights, 1, size)
