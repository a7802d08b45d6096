"""To add a contender, write a module with `prepare(job: Job) -> Epochs`, and list it here and in
a case. If it needs a server, the module also has a context manager, `serving()`.

Each is imported only in the process that measures it.
"""

import subprocess
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from shutil import which
from typing import Any, Protocol, TypeAlias

import pyarrow as pa
import torch

from benchmarks.offline import UNSHARE, can_go_offline

RELEASE = "2b2ceaf"


class Decoded(Protocol):
    """What a ceiling gives that makes no tensors. An Arrow table is one."""

    def __len__(self) -> int: ...

    def __getitem__(self, name: str) -> pa.Array | pa.ChunkedArray: ...

    @property
    def column_names(self) -> list[str]: ...


# The tensors go under merlin_lite's keys.
Batch: TypeAlias = dict[str, torch.Tensor] | Decoded
# Gives the batches of an epoch, by its number.
Epochs: TypeAlias = Callable[[int], Iterable[Batch]]


@dataclass(frozen=True)
class Contender:
    label: str
    module: str
    job: Mapping[str, Any] = field(default_factory=dict)  # what it changes in the job
    needs: str | None = None  # a package that may be absent
    times: int = 1  # how many times as long its table is
    offline: bool = False  # runs in a network namespace of its own
    gives_rows: bool = True  # or only their number

    @property
    def is_ours(self) -> bool:
        return self.module == "loader"

    @property
    def is_ceiling(self) -> bool:
        return self.module.endswith("_ceiling")

    def obstacle(self, simulated: bool) -> str | None:
        """Why it cannot run here, if it cannot."""
        if self.needs and not simulated and find_spec(self.needs) is None:
            return f"{self.needs} is not installed"
        if self.offline and not can_go_offline():
            return f"`{' '.join(UNSHARE)}` does not work here"
        if self.module == "release" and not _has_release():
            return f"git does not have the commit {RELEASE} here"
        return None


def _has_release() -> bool:
    asked = ["git", "-C", str(Path(__file__).parent), "cat-file", "-e", RELEASE]
    return bool(which("git")) and not subprocess.run(asked, capture_output=True).returncode


US = "merlin_lite"
CONTENDERS = {
    US: Contender(US, "loader"),
    "merlin_lite_stacked": Contender(f"{US}, stacked", "loader", {"layout": "stacked"}),
    "merlin_lite_padded": Contender(f"{US}, padded", "loader", {"layout": "padded"}),
    "merlin_lite_torchrec": Contender(
        f"{US}, TorchRec", "loader", {"layout": "torchrec"}, needs="torchrec"
    ),
    "merlin_lite_1_thread": Contender(f"{US}, 1 thread", "loader", {"options": {"threads": 1}}),
    "merlin_lite_2_threads": Contender(f"{US}, 2 threads", "loader", {"options": {"threads": 2}}),
    "merlin_lite_arrow": Contender(f"{US}, Arrow", "loader", {"decoder": "arrow"}),
    "merlin_lite_cudf": Contender(f"{US}, cuDF", "loader", {"decoder": "cudf"}, needs="pylibcudf"),
    "merlin_lite_10x": Contender(f"{US}, ten times the rows", "loader", times=10),
    "release": Contender(f"{US} at {RELEASE}", "release"),
    "pyarrow": Contender("pyarrow loop", "pyarrow_loop"),
    "pyarrow_stacked": Contender("pyarrow loop, stacked", "pyarrow_loop", {"layout": "stacked"}),
    "pyarrow_plain": Contender("pyarrow loop, no threads", "pyarrow_plain"),
    "polars": Contender("Polars loop", "polars_loop", needs="polars"),
    "duckdb": Contender("DuckDB loop", "duckdb_loop", needs="duckdb"),
    "replay": Contender("RePlay", "replay_parquet", {"layout": "padded"}, needs="replay"),
    "datasets": Contender("Hugging Face datasets", "hugging_face", needs="datasets"),
    "ray": Contender("Ray Data", "ray_data", needs="ray", offline=True),
    "torch_plain": Contender("index_select per batch", "torch_plain"),
    "torch_tuned": Contender("index_select, tuned", "torch_tuned"),
    "pages_only": Contender(
        "ceiling: decompression", "pages_ceiling", needs="cramjam", gives_rows=False
    ),
    "decode_only": Contender("ceiling: Arrow's decode", "decode_ceiling"),
    "cudf_only": Contender("ceiling: cuDF's decode", "cudf_ceiling", needs="pylibcudf"),
    "copy_only": Contender("ceiling: memory copy", "copy_ceiling"),
}
