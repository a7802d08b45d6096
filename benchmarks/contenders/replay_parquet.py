"""RePlay's `ParquetDataset`, which pads every list, and mixes at most one row group at a time.

As its documentation advises, torch has one thread. Each core runs a dataset of its own files.
"""

import warnings
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import torch
from replay.data.nn.parquet import ParquetDataset

from benchmarks.command import cores
from benchmarks.contenders import Batch, Epochs
from benchmarks.contenders.read_ahead import interleaved
from benchmarks.contenders.row_groups import files_in
from benchmarks.job import PADDED_LENGTH, Job

BATCHES_AHEAD = 8

# It would like larger partitions, but none can be larger than a row group.
warnings.filterwarnings("ignore", "Suboptimal parameters: partition")


def prepare(job: Job) -> Epochs:
    torch.set_num_threads(1)
    files = files_in(job.folder)
    threads = min(cores(), len(files))
    columns = {
        field.name: {"padding": 0} | ({"shape": PADDED_LENGTH} if _is_list(field) else {})
        for field in pq.read_schema(files[0])
    }

    def groups(paths: list[Path], generator: torch.Generator) -> Iterator[list[Batch]]:
        sources = list(map(str, paths))
        dataset = ParquetDataset(sources, columns, job.window, job.batch_size, generator=generator)
        batches: Iterator[Batch] = ({c: batch[c] for c in columns} for batch in dataset)
        while group := list(islice(batches, BATCHES_AHEAD)):
            yield group

    def batches(epoch: int) -> Iterator[Batch]:
        generators = [torch.Generator().manual_seed(epoch * threads + t) for t in range(threads)]
        streams = [groups(files[t::threads], generators[t]) for t in range(threads)]
        return chain.from_iterable(interleaved(streams))

    return batches


def _is_list(field: pa.Field) -> bool:
    return not pa.types.is_primitive(field.type)
