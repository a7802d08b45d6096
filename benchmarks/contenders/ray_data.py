"""Ray Data, on a private cluster in a network namespace that has only loopback.

Its workers read and shuffle a window at a time, which is faster than the one thread of
`local_shuffle_buffer_size`. They shuffle the order of files, as Ray has none for row groups.
"""

import logging
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import pyarrow as pa

from benchmarks.command import cores
from benchmarks.contenders import Batch, Epochs
from benchmarks.contenders.read_ahead import interleaved
from benchmarks.contenders.row_groups import files_in
from benchmarks.contenders.views import Cutter, batches_of, columns_of
from benchmarks.job import Job
from benchmarks.offline import bring_up_loopback
from benchmarks.raw import converted


@contextmanager
def serving() -> Iterator[None]:
    bring_up_loopback()
    os.environ.update(
        # On any system this keeps Ray on loopback. Otherwise it finds its address by a route to a
        # public DNS server, and listens on every interface.
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        RAY_USAGE_STATS_ENABLED="0",
        RAY_DATA_USAGE_DISABLED="1",
        RAY_enable_metrics_collection="0",
        RAY_AUTH_TOKEN=secrets.token_hex(32),  # or it would leave one in the home folder
    )
    import ray
    import ray.data

    # Even with no dashboard and no statistics, the API server asks cloud providers' metadata
    # services where it is. Nothing here needs it, and no setting turns it off.
    no_api_server = patch("ray._private.node.Node.start_api_server")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # short, as it holds sockets
        try:
            with no_api_server:
                ray.init(
                    address="local",
                    num_cpus=cores(),
                    num_gpus=0,
                    resources={"TPU": 0},  # finding one would also ask a metadata service
                    include_dashboard=False,
                    logging_level=logging.ERROR,
                    _temp_dir=folder,
                )
            context = ray.data.DataContext.get_current()
            context.enable_progress_bars = False
            context.use_datasource_v2 = False  # which would start actors anew for every epoch
            logging.getLogger("ray.data").setLevel(logging.ERROR)
            yield
        finally:
            ray.shutdown(wait_for_processes=True)


def prepare(job: Job) -> Epochs:
    import ray.data

    # Nested, so that it travels by value and workers need not import torch with this module.
    def shuffle(table: pa.Table) -> pa.Table:
        return converted(table).take(np.random.default_rng().permutation(len(table)))

    files = list(map(str, files_in(job.folder)))
    dataset = ray.data.read_parquet(files, shuffle="files", override_num_blocks=len(files))
    dataset = dataset.map_batches(
        shuffle, batch_size=job.window, batch_format="pyarrow", zero_copy_batch=True
    )
    cut = Cutter(job)

    def batches(_: int) -> Iterator[Batch]:
        blocks = dataset.iter_batches(batch_size=None, batch_format="pyarrow")
        return batches_of(interleaved([(cut(columns_of(block)) for block in blocks)]))

    return batches
