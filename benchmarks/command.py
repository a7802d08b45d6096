"""What the commands share: their options, and how they report."""

import argparse
import functools
import json
import math
import os
import platform
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, TypeAlias

import torch

Record: TypeAlias = dict[str, Any]

_LIBRARIES = ("torch", "pyarrow", "numpy", "numba", "polars", "duckdb", "datasets", "ray")
_LEAST_WIDTH = 12


def new_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    return parser


def add_table_options(parser: argparse.ArgumentParser, tables: Collection[str]) -> None:
    add = parser.add_argument
    add("--tables", nargs="+", choices=tables, default=list(tables))
    add("--scale", type=_positive, default=1.0, help="multiplies the tables' numbers of rows")
    add("--data", type=Path, default=Path(__file__).parent / "data", help="where tables are kept")


def report(records: Iterable[Record], formats: Mapping[str, str], args: argparse.Namespace) -> None:
    """Print each record as it arrives, in the columns that `formats` names."""

    def print_line(cells: Iterable[str]) -> None:
        widths = (max(_LEAST_WIDTH, len(key), _width(spec)) for key, spec in formats.items())
        print(*map(str.rjust, cells, widths), sep="  ", flush=True)

    print_machine()
    print_line(key.replace("_", " ") for key in formats)
    results = []
    for record in records:
        print_line(format(record[key], spec) for key, spec in formats.items())
        results.append(record)
    write_json(results, args)


def outcome(value: float, least: float = 0, most: float = math.inf) -> str:
    """Whether a target is met, and by how much of its nearest bound."""
    above = value / least - 1 if least else math.inf
    margin = above if most == math.inf else min(above, 1 - value / most)
    return f"met by {margin:.0%}" if margin >= 0 else f"MISSED by {-margin:.0%}"


def window(text: str) -> int | None:
    """A number of rows, or None for `default`."""
    return None if text == "default" else count(text)


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def print_machine() -> None:
    print(", ".join(f"{name} {value}" for name, value in machine().items()), end="\n\n")


def write_json(results: list[Record], args: argparse.Namespace) -> None:
    if args.json:
        document = {"machine": machine(), "arguments": vars(args), "results": results}
        args.json.write_text(json.dumps(document, indent=2, default=str) + "\n")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def machine() -> Record:
    found = {"cpu": _processor(), "cores": cores(), "python": platform.python_version()}
    if torch.cuda.device_count():
        found["gpu"] = torch.cuda.get_device_name()
    for name in _LIBRARIES:
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found


def _width(spec: str) -> int:
    aligned = re.match(r"[<>](\d+)", spec)
    return int(aligned[1]) if aligned else 0


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
    return name[1] if name else platform.machine()


def _positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"must be above 0, not {text}")
    return float(text)
