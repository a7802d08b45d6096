"""Which stored columns the names in a user's arguments reach into."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Self

from merlin_lite._columns.encoders import Hash, Vocabulary
from merlin_lite._errors import DataError


class NoSuchColumn(DataError):
    """For `Dataset` to put into words, as it knows which argument gave the name."""

    def __init__(self, name: str, known: Sequence[str]) -> None:
        super().__init__(name, known)
        self.name, self.known = name, known


@dataclass(frozen=True)
class Uses:
    """The names in `encode=` and `dtypes=`. They settle a type that text leaves in doubt."""

    encoded: frozenset[str] = frozenset()
    cast: frozenset[str] = frozenset()

    @classmethod
    def of(cls, encode: Any, dtypes: Any) -> Self:
        encode, dtypes = (own if isinstance(own, Mapping) else {} for own in (encode, dtypes))
        ids = {name for name in encode if isinstance(encode[name], Hash | Vocabulary)}
        return cls(frozenset(ids), frozenset(name for name in dtypes if dtypes[name] is not None))

    def as_id(self, name: str) -> bool:
        return not self.encoded.isdisjoint(prefixes(name))

    def as_number(self, name: str) -> bool:
        return not self.cast.isdisjoint(prefixes(name)) and not self.as_id(name)


def prefixes(name: str) -> list[str]:
    """`a`, `a.b` and `a.b.c`: the columns and structs that `a.b.c` could lie in."""
    return list(accumulate(name.split("."), "{}.{}".format))


def wanted_positions(names: Sequence[str], wanted: Sequence[str] | None) -> list[int]:
    if wanted is None:
        return list(range(len(names)))
    known = set(names)
    for name in wanted:
        if known.isdisjoint(prefixes(name)):
            raise NoSuchColumn(name, names)
    reached = {prefix for name in wanted for prefix in prefixes(name)}
    return [position for position, name in enumerate(names) if name in reached]
