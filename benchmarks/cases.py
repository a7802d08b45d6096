"""What is measured, and the target for each figure."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from benchmarks.contenders import US
from benchmarks.tables import ROW_GROUP, TABLES

Figure: TypeAlias = Literal["rows_per_s", "bytes_per_s", "first_batch_s", "waiting"]

MAIN = tuple(TABLES)
BY_WRITER = ("clicks_polars", "clicks_duckdb", "histories_polars", "histories_duckdb")
PEERS = ("pyarrow", "polars", "duckdb", "datasets", "ray")
STACKED, PADDED = "merlin_lite_stacked", "merlin_lite_padded"


@dataclass(frozen=True)
class Target:
    """Bounds for a contender's figure over the best of its rivals', or with none, for itself."""

    contender: str
    rivals: tuple[str, ...] = ()
    least: float = 0
    most: float = math.inf
    tables: tuple[str, ...] = MAIN
    aim: float | None = None  # what is hoped for, beyond `least`


@dataclass(frozen=True)
class Case:
    title: str
    figure: Figure
    targets: tuple[Target, ...]
    others: tuple[str, ...] = ()  # measured too, for comparison
    job: Mapping[str, Any] = field(default_factory=dict)
    scale: float = 1  # of the tables
    turns: int | None = None  # whatever the command line says
    at_each_window: bool = False  # of those on the command line
    with_gil: bool = False

    def targets_on(self, table: str) -> list[Target]:
        return [target for target in self.targets if table in target.tables]

    def contenders_on(self, table: str) -> list[str]:
        named = [name for t in self.targets_on(table) for name in (t.contender, *t.rivals)]
        return list(dict.fromkeys([*named, *self.others])) if named else []


CPU_CASES = {
    "streaming": Case(
        "Streaming",
        "rows_per_s",
        (
            Target(US, PEERS, 2.5, aim=4, tables=("clicks", "histories")),
            Target(US, PEERS, 4, aim=5, tables=("multihot", "raw_clicks")),
            Target(US, PEERS, 2, tables=BY_WRITER),
        ),
        others=("pages_only",),
        at_each_window=True,
    ),
    "small_table": Case(
        "Streaming a twentieth of the rows",
        "rows_per_s",
        (Target(US, PEERS, 1.5, tables=("clicks",)),),
        scale=0.05,
    ),
    "padded": Case(
        "Streaming padded lists",
        "rows_per_s",
        (Target(PADDED, ("replay",), 2.5, aim=4, tables=("histories",)),),
        job={"window": ROW_GROUP},  # the most that RePlay can mix
    ),
    "cached": Case(
        "Cached",
        "rows_per_s",
        (Target(US, ("copy_only",), 1 / 4, aim=1 / 3),),
        others=("torch_tuned",),
        job={"cache": True},
        at_each_window=True,
    ),
    "layouts": Case(
        "Bytes written in another layout",
        "bytes_per_s",
        (
            Target(STACKED, (US,), 0.95, tables=("clicks",)),
            Target(PADDED, (US,), 0.95, tables=("histories",)),
            Target("merlin_lite_torchrec", (US,), 0.95, tables=("multihot",)),
        ),
    ),
    "threads": Case(
        "Two threads over one",
        "rows_per_s",
        (Target("merlin_lite_2_threads", ("merlin_lite_1_thread",), 1.8),),
        at_each_window=True,
        with_gil=True,
    ),
    "after_installing": Case(
        "First batch after installing",
        "first_batch_s",
        (Target(US, ("release",), most=1),),
        job={"compiled": False},
        turns=1,
    ),
    "small_batches": Case(
        "Streaming, batch 256",
        "rows_per_s",
        (
            Target(US, ("pyarrow",), 2, tables=("clicks",)),
            Target(STACKED, ("pyarrow",), 8, tables=("clicks",)),
        ),
        others=("pyarrow_stacked",),
        job={"batch_size": 256},
    ),
    "first_batch": Case(
        "First batch", "first_batch_s", (Target(US, ("pyarrow", "pyarrow_plain"), most=1),)
    ),
    "slow_step": Case("Waiting under a slow step", "waiting", (Target(US, most=0.02),)),
    "ten_times": Case(
        "Ten times the rows",
        "rows_per_s",
        (Target("merlin_lite_10x", (US,), 0.85, 1.15, tables=("clicks",)),),
    ),
}

# The absolute figures are for an H100 or the like.
GPU_CASES = {
    "cached": Case(
        "Cached, batch 65,536",
        "rows_per_s",
        (
            Target(US, least=300e6, tables=("clicks",)),
            Target(STACKED, least=1e9, tables=("clicks",)),
            Target(US, ("torch_plain",), 3, tables=("histories", "multihot")),
            Target(US, ("torch_tuned",), 3, tables=("histories", "multihot")),
        ),
        others=("torch_plain", "torch_tuned", "copy_only"),
        job={"cache": True, "batch_size": 65_536},
    ),
    "streaming": Case(
        "Streaming, batch 65,536",
        "rows_per_s",
        (
            Target("merlin_lite_arrow", ("decode_only",), 0.8),
            Target("merlin_lite_cudf", ("cudf_only",), 0.8),
        ),
        others=("pyarrow",),
        job={"batch_size": 65_536},
    ),
}
