"""`Dataset.fit`: what has to be counted for each encoder that is asked for, and making it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from merlin_lite._arguments import byte_size, column_names, listing
from merlin_lite._columns.arrow_types import Leaf
from merlin_lite._columns.encoders import Encoder, Unfit, Vocabulary
from merlin_lite._columns.fields import unfit_type
from merlin_lite._columns.keys import key_type
from merlin_lite._columns.numeric import Normalize
from merlin_lite._errors import DataError
from merlin_lite._fitting.categorify import Categorify, vocabulary_of
from merlin_lite._fitting.counter import Counter
from merlin_lite._fitting.encoders import Encoders
from merlin_lite._fitting.numbers import Moments, Quantiles
from merlin_lite._fitting.scan import Job, summarise
from merlin_lite._parallel.cores import usable_cores
from merlin_lite._parallel.dask_client import ClientRef
from merlin_lite._parallel.threads import map_all
from merlin_lite._sources.identity import Data


@dataclass(frozen=True)
class _Wanted:
    """One encoder, for one or more leaves."""

    leaves: list[Leaf]
    spec: Any
    old: Any  # what `extend` has for them

    @property
    def names(self) -> list[str]:
        return [leaf.name for leaf in self.leaves]

    @property
    def settled(self) -> Encoder | None:
        """The encoder, where no data is needed. A model goes on with the scale that it knows."""
        kept: Encoder | None = None if isinstance(self.spec, Categorify) else self.old
        return self.spec if isinstance(self.spec, Encoder) and self.spec._is_fitted else kept

    @property
    def key_type(self) -> pa.DataType:
        old = [self.old._keys.type] if self.old else []
        return key_type(*old, *(leaf.type for leaf in self.leaves))

    @property
    def job(self) -> Job:
        if isinstance(self.spec, Categorify):
            return Job(self.leaves, partial(Counter, self.key_type))
        summary = Moments if isinstance(self.spec, Normalize) else Quantiles
        return Job(self.leaves, partial(summary, self.spec))

    def encoder(self, total: Any, block_bytes: int) -> Encoder:
        named = f"Column{'s' * (len(self.leaves) > 1)} {listing(self.names)}"
        fitted: Encoder | None
        try:
            if isinstance(total, Counter):
                fitted = vocabulary_of(total, self.key_type, self.spec, self.old, block_bytes)
            else:
                fitted = total.encoder()
        except Unfit as error:
            raise DataError(f"{named} {error}") from None
        if fitted is None:
            raise DataError(
                f"{named}: there are only nulls, or no rows, so {self.spec!r} has nothing to fit. "
                "Leave it out, or fit on other rows."
            )
        return fitted


def fit(
    data: Data, spec: Any, extend: Any, memory_limit: Any, progress: bool, client: ClientRef
) -> Encoders:
    limit = byte_size("memory_limit", "2GiB" if memory_limit is None else memory_limit)
    before = Encoders({} if extend is None else extend)
    wanted = list(_parse(data, spec, before))
    counted = [one for one in wanted if one.settled is None]
    jobs = [one.job for one in counted]
    totals = [job.start() for job in jobs]
    try:
        # A table can double before it spills, and sorting it takes as much again.
        summarise(data.source, jobs, totals, limit // 4, "Fitting" if progress else None, client)
        pairs = zip(counted, totals, strict=True)
        made = map_all(lambda pair: pair[0].encoder(pair[1], limit // 64), pairs, usable_cores())
    finally:
        for total in totals:
            if isinstance(total, Counter):
                total.close()

    # Columns that shared a vocabulary go on sharing it, unless they are given something else.
    grown = {id(one.old): encoder for one, encoder in zip(counted, made, strict=True)}
    encoders, fitted = {name: grown.get(id(old), old) for name, old in before.items()}, iter(made)
    for one in wanted:
        encoders |= dict.fromkeys(one.names, one.settled or next(fitted))
    return Encoders(encoders)


def _parse(data: Data, spec: Any, before: Encoders) -> Iterator[_Wanted]:
    if not isinstance(spec, Mapping):
        raise TypeError(f'fit takes a dict such as {{"item": Categorify()}}, not {spec!r}.')
    taken: set[str] = set()
    extended: dict[int, str] = {}
    for key, how in spec.items():
        names = data.columns.expand(column_names("A key of fit's dict", key), "fit")
        if not (names and isinstance(how, Categorify | Encoder)):
            raise TypeError(
                f"fit gives {how!r} for {key!r}. Give one or more columns a Categorify(), "
                "Normalize(), Bucketize(n), Hash(n) or Vocabulary(values)."
            )
        if twice := sorted(taken.intersection(names)):
            raise ValueError(f"fit names {listing(twice)} twice. Give each column one encoder.")
        taken.update(names)
        leaves = [data.columns.leaves[name] for name in names]
        maker = Vocabulary if isinstance(how, Categorify) else type(how)
        for leaf in leaves:
            if not maker._accepts(leaf.type):
                raise DataError(unfit_type(leaf, how, maker._takes))
        old = _old(names, how, maker, before)
        other = extended.setdefault(id(old), names[0])
        if isinstance(old, Vocabulary) and other != names[0]:
            raise ValueError(
                f"In extend=, {other!r} and {names[0]!r} share a vocabulary. Fit them together "
                f"again, with the key {(other, names[0])}."
            )
        yield _Wanted(leaves, how, old)


def _old(names: list[str], how: Any, maker: type[Encoder], before: Encoders) -> Encoder | None:
    olds = [before[name] for name in names if name in before]
    if not olds or (isinstance(how, Encoder) and how._is_fitted):
        return None
    old = olds[0]
    if isinstance(how, Categorify) and isinstance(old, Vocabulary):
        agrees = how.unknown_ids in (None, len(old._unknown))
    else:
        agrees = getattr(old, "log", None) == getattr(how, "log", None)
    if not (agrees and isinstance(old, maker) and all(other == old for other in olds)):
        raise ValueError(
            f"{how!r} cannot extend {', '.join(map(repr, dict.fromkeys(olds)))} of "
            f"{listing(names)} and keep its results. Fit as before, or leave that out of extend=."
        )
    return old
