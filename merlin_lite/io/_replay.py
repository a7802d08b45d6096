"""Making a dataset again from other versions of its tables, for a checkpoint that names them."""

import os
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeAlias, TypeVar, cast

from merlin_lite._sources.identity import Version

Versions: TypeAlias = Sequence[Version]
Method = TypeVar("Method", bound=Callable[..., Any])


class Replay:
    """Serves only the process that made it: the libraries neither pickle nor survive a fork."""

    def __init__(self, make: Callable[[Versions], Any] | None = None) -> None:
        self._make, self._process = make, os.getpid()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Replay, ()

    def __bool__(self) -> bool:
        return self._make is not None and self._process == os.getpid()

    def __call__(self, versions: Versions) -> Any:
        assert self._make
        return self._make(versions)


def replayed(method: Method) -> Method:
    """For a method that makes views: each remembers how it was made."""

    @wraps(method)
    def remembering(dataset: Any, *arguments: Any, **keywords: Any) -> Any:
        made, before = method(dataset, *arguments, **keywords), dataset._replay

        def again(place: int) -> Replay:
            def make(versions: Versions) -> Any:
                return _listed(method(before(versions), *arguments, **keywords))[place]

            return Replay(make)

        for place, view in enumerate(_listed(made)) if before else ():
            view._replay = again(place)
        return made

    return cast(Method, remembering)


def _listed(made: Any) -> Sequence[Any]:
    return made if isinstance(made, list | tuple) else [made]
