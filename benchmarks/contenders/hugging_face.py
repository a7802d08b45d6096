"""Hugging Face `datasets`, streaming, with its own shuffle buffer.

It stays in Arrow and hands over a window at a time, which is far faster than its torch format.
Shards are read on threads, as many as can each fill a whole buffer.
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.command import cores
from benchmarks.contenders import Batch, Epochs
from benchmarks.contenders.read_ahead import interleaved
from benchmarks.contenders.row_groups import files_in, row_groups
from benchmarks.contenders.views import Cutter, Views, batches_of, columns_of
from benchmarks.job import Job
from benchmarks.raw import converted


@contextmanager
def serving() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as home:
        # Read on import.
        os.environ.update(
            HF_HOME=home, HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1"
        )
        import datasets

        datasets.disable_progress_bars()
        yield


def prepare(job: Job) -> Epochs:
    from datasets import load_dataset

    files = list(map(str, files_in(job.folder)))
    whole = load_dataset("parquet", data_files=files, split="train", streaming=True).reshard()
    groups = row_groups(job.folder)
    rows = sum(group.rows for group in groups)
    threads = max(1, min(cores(), rows // job.window))
    cut = Cutter(job)

    def windows(shard: int, epoch: int) -> Iterator[Views]:
        dataset = whole.shard(threads, shard).with_format("arrow")
        if groups[0].strings:
            dataset = dataset.map(converted, batched=True, batch_size=groups[0].rows)
        dataset = dataset.shuffle(seed=epoch, buffer_size=job.window, max_buffer_input_shards=1)
        # The buffer gives out half of itself at a time.
        return (cut(columns_of(table)) for table in dataset.iter(job.window // 2))

    def batches(epoch: int) -> Iterator[Batch]:
        return batches_of(interleaved([windows(shard, epoch) for shard in range(threads)]))

    return batches
