"""merlin_lite, with its default threads, memory limit and checks."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pyarrow.parquet as pq

from benchmarks.contenders import Batch, Epochs
from benchmarks.contenders.row_groups import files_in
from benchmarks.job import PADDED_LENGTH, Job
from benchmarks.raw import BUCKETS, strings_in
from merlin_lite import Dataset, Hash, Loader, Padding, Stack


def prepare(job: Job) -> Epochs:
    loader = new_loader(job)

    def batches(epoch: int) -> Iterator[Batch]:
        loader.set_epoch(epoch)
        if job.layout == "torchrec":
            return map(_tensors_of, loader)
        return (features for features, _ in loader)

    return batches


def default_window(job: Job) -> int:
    return new_loader(replace(job, options={"shuffle_window": None}))._engine.progress.window()


def new_loader(job: Job, url: str | None = None, **reading: Any) -> Loader:
    """`url` names another place that has the job's files."""
    schema = pq.read_schema(files_in(job.folder)[0])
    if strings := strings_in(schema):
        reading |= {"encode": dict.fromkeys(strings, Hash(BUCKETS)), "fill_null": 0}
    dataset = Dataset(url or job.folder, device=job.device, decoder=job.decoder, **reading)
    options = {"shuffle": True, "shuffle_window": job.window, "cache": job.cache, **job.options}
    if job.layout == "torchrec":
        from merlin_lite.integrations.torchrec import TorchRecLoader

        dense, ids = ([c for c in schema.names if c.startswith(p)] for p in ("dense_", "ids_"))
        return TorchRecLoader(
            dataset, job.batch_size, dense=dense, sparse=ids, targets="label", **options
        )
    transforms: list[Any] = [Stack(*stack) for stack in job.stacks(schema.names).items()]
    if job.layout == "padded":
        transforms.append(Padding(PADDED_LENGTH, side="left", keep="last"))
    return Loader(dataset, job.batch_size, transforms=transforms, **options)


def _tensors_of(batch: Any) -> Batch:
    return {
        "dense": batch.dense_features,
        "ids__keyed": batch.sparse_features.values(),
        "ids__lengths": batch.sparse_features.lengths(),
        "label": batch.labels,
    }
