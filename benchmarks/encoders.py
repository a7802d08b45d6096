"""Fitting encoders, streaming through them, and a very large vocabulary, against their targets.

fit     26 vocabularies and 13 scalers on raw_clicks. Polars and DuckDB only count: unlike us, they
        neither sort the values nor build tables to look them up in.
stream  A shuffled epoch of raw_clicks through those encoders, beside loops that give the same rows.
large   One vocabulary of 40 million strings, fitted within 2 GiB, then saved and loaded.

Contenders take turns, and the best of each one's times counts.
"""

import argparse
import math
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import encoder_peers as peers
from benchmarks.command import Record, add_table_options, count, new_parser, outcome, report
from benchmarks.contenders import Epochs
from benchmarks.encoder_peers import COUNTS, IDS, Fitted
from benchmarks.isolation import MIB, ResidentMemory, in_fresh_process
from benchmarks.job import Job
from benchmarks.tables import MORE_TABLES, ROW_GROUP, hexadecimal
from merlin_lite import Categorify, Dataset, Encoders, Loader, Normalize

US = "merlin_lite"
SPEC: dict[str, Any] = dict.fromkeys(IDS, Categorify()) | dict.fromkeys(COUNTS, Normalize(log=True))
LARGE_VALUES, LARGE_LIMIT = 40_000_000, 2048 * MIB
FORMATS = {"case": "", "figure": "<36", "value": ",.2f", "target": "<28"}


def fit(args: argparse.Namespace) -> Iterator[Record]:
    folder = MORE_TABLES["raw_clicks"].write(args.data, args.scale)

    def ours() -> Fitted:
        encoders = Dataset(folder).fit(SPEC, progress=False)
        counts = [encoders[name].counts[2:] for name in IDS]
        return counts, [x for name in COUNTS for x in (encoders[name].mean, encoders[name].std)]

    def figures(fitted: Fitted) -> list[float]:
        return [*(float(np.square(counts, dtype=float).sum()) for counts in fitted[0]), *fitted[1]]

    runs: dict[str, Callable[[], Fitted]] = {
        US: ours,
        "polars": partial(peers.polars_fit, folder, "in-memory"),
        "polars, streaming": partial(peers.polars_fit, folder, "streaming"),
        "duckdb": partial(peers.duckdb_fit, folder),
    }
    _check_alike({name: figures(run()) for name, run in runs.items()})
    yield from _race("fit", runs, args.turns, least=1)


def stream(args: argparse.Namespace) -> Iterator[Record]:
    folder = MORE_TABLES["raw_clicks"].write(args.data, args.scale)
    job, encoders = Job(folder), Dataset(folder).fit(SPEC, progress=False)
    dataset = Dataset(folder, device="cpu", encode=encoders)
    loader = Loader(dataset, job.batch_size, shuffle=True, shuffle_window=job.window)
    loops: dict[str, Epochs] = {
        US: lambda _: (features for features, _ in loader),
        "polars": peers.polars_loop(job, encoders),
        "pyarrow": peers.pyarrow_loop(job, encoders),
    }

    def figures(epochs: Epochs) -> list[float]:
        sums = ([b[name].double().abs().sum().item() for name in SPEC] for b in epochs(0))
        return list(np.sum(list(sums), axis=0))

    def epoch(name: str) -> None:
        for _ in loops[name](1):
            pass
        loader.stop()  # or its head start would run on in another's turn

    _check_alike({name: figures(epochs) for name, epochs in loops.items()})
    yield from _race("stream", {name: partial(epoch, name) for name in loops}, args.turns, least=3)


def large(args: argparse.Namespace) -> Iterator[Record]:
    values, limit = round(LARGE_VALUES * args.scale), max(MIB, round(LARGE_LIMIT * args.scale))
    args.data.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=args.data) as scratch:
        table, saved = Path(scratch, "ids.parquet"), Path(scratch, "encoders")
        # Each value once, and the first tenth again.
        with pq.ParquetWriter(table, pa.schema({"id": pa.string()}), use_dictionary=False) as file:
            for stop in values, values // 10:
                for start in range(0, stop, ROW_GROUP):
                    ids = np.arange(start, min(start + ROW_GROUP, stop), dtype=np.uint32)
                    file.write_table(pa.table({"id": hexadecimal(pa.array(ids))}))
        fit_s, growth, save_s = in_fresh_process(_fit_large, table, saved, values, limit)
        load_s, held = in_fresh_process(_load_large, saved)
    beside = held / values - 8
    yield _line("large", f"{values:,} values: fit, s", fit_s)
    yield _line("large", "peak growth in fitting, MiB", growth, most=limit / MIB)
    yield _line("large", "save, s", save_s)
    yield _line("large", "load, s", load_s)
    yield _line("large", "resident bytes a value, less strings", beside, most=32)


def _fit_large(table: Path, saved: Path, values: int, limit: int) -> tuple[float, float, float]:
    Dataset({"id": ["a"]}).fit({"id": Categorify()})  # compiles the kernels, if need be
    memory, start = ResidentMemory(), time.perf_counter()
    encoders = Dataset(table).fit({"id": Categorify()}, memory_limit=limit, progress=False)
    fitted, growth = time.perf_counter(), memory.growth_mib()
    encoders.save(saved)
    seconds = time.perf_counter() - fitted
    counts = encoders["id"].counts[2:]
    if (len(counts), counts.sum(), counts[values // 10]) != (values, values + values // 10, 1):
        raise SystemExit("The large vocabulary has the wrong counts.")
    return fitted - start, growth, seconds


def _load_large(saved: Path) -> tuple[float, float]:
    import psutil

    Dataset({"id": ["a"]}).fit({"id": Categorify()})
    process = psutil.Process()
    before, start = process.memory_info().rss, time.perf_counter()
    encoders = Encoders.load(saved)
    seconds, held = time.perf_counter() - start, process.memory_info().rss - before
    del encoders
    return seconds, held


def _check_alike(figures: dict[str, list[float]]) -> None:
    for name, own in figures.items():
        if not np.allclose(own, figures[US], rtol=1e-6, atol=0):
            raise SystemExit(f"{name} and {US} have different results: {own}, {figures[US]}.")


def _race(
    case: str, runs: dict[str, Callable[[], Any]], turns: int, least: float
) -> Iterator[Record]:
    best = dict.fromkeys(runs, math.inf)
    for _ in range(turns):
        for name, run in runs.items():
            start = time.perf_counter()
            run()
            best[name] = min(best[name], time.perf_counter() - start)
    yield from (_line(case, f"{name}, s", seconds) for name, seconds in best.items())
    ours = best.pop(US)
    yield _line(case, "speed, against the best peer", min(best.values()) / ours, least=least)


def _line(case: str, figure: str, value: float, **bound: float) -> Record:
    target = "".join(f"at {k} {v:,.0f}: {outcome(value, **bound)}" for k, v in bound.items())
    return {"case": case, "figure": figure, "value": value, "target": target}


def main() -> None:
    cases = {case.__name__: case for case in (fit, stream, large)}
    parser = new_parser(__doc__)
    add_table_options(parser, ["raw_clicks"])
    parser.add_argument("--cases", nargs="+", choices=cases, default=list(cases))
    parser.add_argument("--turns", type=count, default=3)
    args = parser.parse_args()
    report((line for name in args.cases for line in cases[name](args)), FORMATS, args)


if __name__ == "__main__":
    main()
