"""The hand-over from the loader's stream to the consumer's."""

import contextlib
import itertools
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from merlin_lite import Dataset, EmbeddingOperator, Loader
from merlin_lite.dataloader.loader_base import LoaderBase
from tests.simulator import Machine, faults, simulate
from tests.simulator.libraries.tensors import DeviceTensor
from tests.support import batch_ids, flat, write_layout

PACE = "merlin_lite.backends.cuda.handover.Pace.wait"
DECODERS = pytest.mark.parametrize("decoder", ["arrow", "cudf"])


@pytest.fixture
def folder(tmp_path):
    return write_layout(tmp_path, [[100] * 6])


def many_windows(dataset):
    return Loader(dataset, 16, shuffle=True, shuffle_window=100, memory_limit="48KiB")


def copy_on_rotating_streams(loader, device):
    """Queue a copy of each batch and drop it at once, as a training step does."""
    with torch.cuda.device(device):
        streams = [torch.cuda.Stream(), torch.cuda.Stream(), torch.cuda.default_stream()]
        copies, iterator = [], iter(loader)
        for stream in itertools.islice(itertools.cycle(streams), len(loader)):
            with torch.cuda.stream(stream):
                if Machine.active is None:
                    torch.cuda._sleep(5_000_000)  # lets the loader run ahead of this stream
                copies.append(({k: v.clone() for k, v in next(iterator)[0].items()}, None))
        torch.cuda.synchronize()
    return copies


def test_a_consumer_may_use_streams_of_its_own(gpu_target, folder):
    torch.cuda.set_device(gpu_target.device)
    copies = copy_on_rotating_streams(many_windows(gpu_target.dataset(folder)), gpu_target.device)
    assert batch_ids(copies) == batch_ids(many_windows(Dataset(folder, device="cpu")))


def test_a_batch_may_be_peeked_at_on_one_stream_and_taken_on_another(gpu_target, folder):
    torch.cuda.set_device(gpu_target.device)
    with Loader(gpu_target.dataset(folder), 4) as loader:
        loader.peek()
        with torch.cuda.stream(torch.cuda.Stream()):
            assert batch_ids([next(loader)]) == [[0, 1, 2, 3]]


def test_arrays_may_be_taken_on_the_per_thread_default_stream(gpu_target, folder):
    import cupy

    cupy.cuda.Device(gpu_target.device.index).use()
    cupy.cuda.Stream(ptds=True).use()
    batches = LoaderBase(gpu_target.dataset(folder), 64)
    assert flat(features["id"].get().tolist() for features, _ in batches) == list(range(600))


@DECODERS
def test_without_the_wait_on_the_loaders_stream_there_is_a_race(folder, monkeypatch, decoder):
    with simulate(gpus=2) as machine:
        monkeypatch.setattr(
            "merlin_lite.backends.cuda.handover.StreamHandover._wait", lambda *_: None
        )
        with pytest.raises(faults.Race):
            batch_ids(many_windows(Dataset(folder, device=1, decoder=decoder)))
        machine.claim_faults()


def test_without_record_stream_memory_is_freed_too_early(folder, monkeypatch):
    with simulate(gpus=1) as machine:
        monkeypatch.setattr(DeviceTensor, "record_stream", lambda *_: None)
        monkeypatch.setattr(PACE, lambda _: None)
        copy_on_rotating_streams(many_windows(Dataset(folder, device=0)), 0)
        assert faults.EarlyFree in set(map(type, machine.claim_faults()))


def read_arrays_after_their_pass(dataset):
    import cupy

    batches = list(LoaderBase(dataset, 16, transforms=EmbeddingOperator(np.ones((600, 2)), "id")))
    for features, _ in batches:
        for array in features.values():  # as a kernel would, with no wait on the host
            span = array._allocation.span
            cupy.cuda.get_current_stream()._resolved().enqueue("a kernel", reads=[span])


@pytest.mark.parametrize("is_guarded", [True, False])
@pytest.mark.parametrize(
    "consume",
    [lambda data: copy_on_rotating_streams(many_windows(data), 0), read_arrays_after_their_pass],
    ids=["tensors", "arrays"],
)
def test_under_rmms_allocator_a_slab_outlives_its_readers(folder, monkeypatch, consume, is_guarded):
    with simulate(gpus=1) as machine:
        machine.allocator = "pluggable"
        monkeypatch.setattr(PACE, lambda _: None)
        if not is_guarded:
            monkeypatch.setattr("merlin_lite.backends.cuda.handover._free_after", lambda *_: None)
        consume(Dataset(folder, device=0))
        found = set(map(type, machine.claim_faults()))
    assert found == (set() if is_guarded else {faults.EarlyFree})


def test_record_stream_protects_a_batch_on_another_stream(gpu_target, folder):
    """As in TorchRec's pipelines, which take each batch on one stream and train on another."""
    torch.cuda.set_device(gpu_target.device)
    taking, training, copies = torch.cuda.Stream(), torch.cuda.Stream(), []
    with torch.cuda.stream(taking):
        for features, _ in many_windows(gpu_target.dataset(folder)):
            training.wait_stream(taking)
            with torch.cuda.stream(training):
                if Machine.active is None:
                    torch.cuda._sleep(5_000_000)
                for tensor in features.values():
                    tensor.record_stream(training)
                copies.append(({key: tensor.clone() for key, tensor in features.items()}, None))
    torch.cuda.synchronize()
    assert batch_ids(copies) == batch_ids(many_windows(Dataset(folder, device="cpu")))


@pytest.mark.parametrize("is_paced", [True, False])
def test_a_loop_that_never_synchronises_stays_near_its_stream(tmp_path, monkeypatch, is_paced):
    write_layout(tmp_path, [[100] * 20])
    with simulate(gpus=1) as machine:
        if not is_paced:
            monkeypatch.setattr(PACE, lambda _: None)
        dataset, stream = Dataset(tmp_path, columns="id", device=0), machine.default_streams[0]
        loader = Loader(dataset, 100, shuffle=True, shuffle_window=100, memory_limit="24KiB")
        ahead = max(stream.tick - machine.finished[stream] for _ in loader)
    assert ahead <= 4 if is_paced else ahead == len(loader)


def test_large_uploads_go_in_steps_on_a_stream_of_their_own(gpu_target, folder, monkeypatch):
    monkeypatch.setattr("merlin_lite.backends.cuda.gpu._SMALL_BYTES", 0)
    monkeypatch.setattr("merlin_lite.backends.cuda.gpu._STAGING_BYTES", 1000)
    monkeypatch.setattr("merlin_lite._sources.parquet.cudf._can_convert", lambda f: f.name != "id")
    dataset = gpu_target.dataset(folder)
    assert batch_ids(many_windows(dataset)) == batch_ids(
        many_windows(Dataset(folder, device="cpu"))
    )


def test_what_is_decoded_into_pinned_memory_arrives(gpu_target, folder, monkeypatch):
    monkeypatch.setattr("merlin_lite.backends.cuda.pinned._LEAST_BYTES", 40)
    dataset = Dataset(folder, device=gpu_target.device, decoder="pages")
    expected = batch_ids(many_windows(Dataset(folder, device="cpu")))
    assert batch_ids(many_windows(dataset)) == expected


def test_pinned_memory_does_not_grow_with_a_row_group(tmp_path, monkeypatch):
    write_layout(tmp_path, [[40_000]])
    with simulate(gpus=1, cudf=False) as machine:
        monkeypatch.setattr("merlin_lite.backends.cuda.gpu._STAGING_BYTES", 50_000)
        monkeypatch.setattr("merlin_lite.backends.cuda.pinned._MOST_BYTES", 100_000)
        assert len(batch_ids(Loader(Dataset(tmp_path, device=0), 40_000, threads=1))) == 1
        assert 50_000 <= machine.peak_bytes["pinned"] <= 2 * 50_000 < machine.peak_bytes[0] / 10


def test_nor_with_the_ids_that_a_mapped_table_is_read_for(monkeypatch):
    ids = np.arange(40_000) % 100
    operator = EmbeddingOperator(np.arange(100, dtype=np.int8)[:, None], mmap=True)
    with simulate(gpus=1) as machine:
        monkeypatch.setattr("merlin_lite.backends.cuda.gpu._STAGING_BYTES", 50_000)
        monkeypatch.setattr("merlin_lite.backends.cuda.gpu._SMALL_BYTES", 0)
        loader = Loader(Dataset({"id": ids}, device=0), len(ids), transforms=operator, threads=1)
        assert np.array_equal(next(loader)[0]["embeddings"].cpu().ravel(), ids)
        assert machine.peak_bytes["pinned"] <= 2 * 50_000


def test_pinned_memory_is_on_the_host_whatever_torchs_default_device(folder):
    with simulate(gpus=1), pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "empty", empty := Mock(wraps=torch.empty))
        list(Loader(Dataset(folder, device=0), 64))
    pinned = [call.kwargs for call in empty.call_args_list if call.kwargs.get("pin_memory")]
    assert {options.get("device") for options in pinned} == {"cpu"}


def test_the_loaders_stream_must_wait_for_cudfs(folder):
    with simulate(gpus=1) as machine, pytest.MonkeyPatch.context() as patch:
        patch.setattr("cupy.cuda.Stream.wait_event", lambda *_: None)
        with pytest.raises(faults.Race):
            list(Loader(Dataset(folder, device=0), 64, threads=1))
        assert faults.Race in set(map(type, machine.claim_faults()))


def test_cudfs_buffers_must_outlive_the_copy_out_of_them(folder):
    with simulate(gpus=1) as machine, pytest.MonkeyPatch.context() as patch:
        patch.setattr("merlin_lite.backends.cuda.gpu._finish", lambda _: None)
        with contextlib.suppress(faults.Race):
            list(Loader(Dataset(folder, device=0, columns="id"), 64, threads=1))
        assert faults.EarlyFree in set(map(type, machine.claim_faults()))
