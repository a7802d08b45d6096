"""`prepare`'s `--fit`, whose values are the entries of `Dataset.fit`'s dict."""

import ast
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any

import click

from merlin_lite._columns.encoders import Hash
from merlin_lite._columns.numeric import Bucketize, Normalize
from merlin_lite._fitting.categorify import Categorify
from merlin_lite.cli._opening import comma_separated

_MAKERS = {maker.__name__: maker for maker in (Categorify, Normalize, Bucketize, Hash)}
_ENTRY = re.compile(rf"(.+)=({'|'.join(_MAKERS)})(\(.*\))?")


def fit_entries(
    _: click.Context, __: click.Parameter, given: Iterable[str]
) -> list[tuple[str, Any]]:
    """A callback that gives each entry's columns, as they were typed, and its encoder."""
    entries = []
    for text in given:
        try:
            if not (match := _ENTRY.fullmatch(text)):
                raise ValueError(f"The encoder must be one of {', '.join(_MAKERS)}.")
            call = ast.parse(f"make{match[3] or '()'}", mode="eval").body
            if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
                raise ValueError("It has more than one pair of brackets.")
            keywords = {str(word.arg): ast.literal_eval(word.value) for word in call.keywords}
            entries.append(
                (match[1], _MAKERS[match[2]](*map(ast.literal_eval, call.args), **keywords))
            )
        except (SyntaxError, TypeError, ValueError) as error:
            raise click.UsageError(
                f"--fit takes COLUMNS=ENCODER, as in 'item=Categorify(min_count=5)', not {text!r}. "
                f"{error}"
            ) from None
    return entries


def fit_spec(entries: Iterable[tuple[str, Any]], columns: Sequence[str]) -> dict[Any, Any]:
    """Columns in a list share an encoder. Those that match a pattern each get their own."""
    spec: dict[Any, Any] = {}
    for text, encoder in entries:
        matches: list[Any] = (
            [text] if text in columns else [c for c in columns if fnmatchcase(c, text)]
        )
        for key in matches or [tuple(comma_separated(text))]:
            if key in spec:
                raise click.UsageError(f"--fit names {key!r} twice.")
            spec[key] = encoder
    return spec
