"""Which device to use, and which decoder on it. Nothing here creates a CUDA context."""

import importlib
import importlib.util
import os
from typing import TypeAlias

import torch

from merlin_lite._arguments import whole_number
from merlin_lite._errors import DeviceError
from merlin_lite.backends.host.backend import HostBackend
from merlin_lite.backends.launchers import task_on_host
from merlin_lite.backends.protocol import Backend

DeviceLike: TypeAlias = int | str | torch.device

CPU = torch.device("cpu")
DECODERS = ("auto", "cudf", "pages", "arrow")
ON_HOST = ("pages", "arrow")


def parse_device(device: DeviceLike | None) -> torch.device | None:
    """The device that an argument names, once it is known to be there."""
    if device is None:
        return None
    name = str(device)
    if not isinstance(device, str | torch.device):
        name = f"cuda:{whole_number('device', device)}"
    kind, colon, index = name.partition(":")
    if kind == "cpu" and index in ("", "0"):
        return CPU
    if kind != "cuda" or (colon and not (index.isascii() and index.isdigit())):
        raise DeviceError(
            f"device={device!r} is not a device that merlin_lite can use. "
            'Give a GPU ordinal such as 0, "cuda", "cuda:N" or "cpu".'
        )
    # Checked as a plain integer, because torch wraps ordinals at 128.
    _check_gpu(int(index or 0), f"device={device!r}")
    return torch.device(name)


def common_device(dataset: torch.device | None, loader: torch.device | None) -> torch.device | None:
    """The one device that both arguments allow."""
    if dataset is None or loader is None:
        return dataset or loader
    indices = {dataset.index, loader.index} - {None}
    if dataset.type != loader.type or len(indices) > 1:
        raise DeviceError(
            f"The dataset is on {dataset} but the loader was asked for {loader}. "
            f'Leave out one of the two device arguments, or pass dataset.to("{loader}").'
        )
    return dataset if loader.index is None else loader


def settle_device(device: torch.device | None) -> torch.device:
    """The device to use now, with an ordinal if it is a GPU."""
    if device == CPU:
        return CPU
    if device is None and (_in_worker() or not torch.cuda.device_count()):
        return CPU
    if device is not None and device.index is not None:
        ordinal, request = device.index, f'device="{device}"'
    else:
        _refuse_in_worker('device="cuda"')
        ordinal, request = _automatic_gpu()
    _check_gpu(ordinal, request)
    return torch.device("cuda", ordinal)


def open_backend(
    device: torch.device, *, trim: bool, release: bool = False, room: int = 0, reused: int = 0
) -> Backend:
    """On the host, `trim` asks that decoded columns take no more memory than they need, `release`
    that freed pages go back to the system, which is slow, `room` is the bytes that each thread
    may use to gather faster, and `reused` those that may be kept for later buffers."""
    if device == CPU:
        return HostBackend(trim=trim, release=release, room=room, reused=reused)
    _import("cupy", 'Reinstall it to match torch, or pass device="cpu".')
    from merlin_lite.backends.cuda.backend import CudaBackend

    return CudaBackend(device.index)


def uses_cudf(decoder: str, device: torch.device, *, has_work: bool = True) -> bool:
    """Whether cuDF will decode on `device`. If so, it is bound to that GPU from now on."""
    if decoder in ON_HOST:
        return False
    if device == CPU or not _is_installed("pylibcudf"):
        if decoder == "auto":
            return False
        if device == CPU:
            raise DeviceError(
                'decoder="cudf" decodes on a GPU, but the device is the CPU. '
                'Choose a GPU with device=, or pass decoder="auto".'
            )
        raise DeviceError(
            f'decoder="cudf" needs cuDF, which is not installed. Run `pip install '
            f'cudf-cu{_cuda_major()}`, or pass decoder="arrow" to decode on the host.'
        )
    if not has_work:
        return False
    _import("pylibcudf", 'Reinstall it to match torch, or pass decoder="arrow".')
    from merlin_lite.backends.cuda.libcudf_device import claim

    owner = claim(device.index)
    if owner != device.index and decoder == "cudf":
        raise DeviceError(
            f"cuDF already serves GPU {owner} in this process and cannot also serve GPU "
            f'{device.index}. Run one process per GPU, or pass decoder="arrow".'
        )
    return owner == device.index


def _automatic_gpu() -> tuple[int, str]:
    # Asking for the current device would initialise CUDA, and it can only be 0 until then.
    if torch.cuda.is_initialized() and (current := torch.cuda.current_device()):
        return current, f"torch's current device, {current},"
    ordinal, request = _launchers_gpu()
    # GPU 0 is current until another is set, so only a context shows that it was chosen.
    if ordinal and _has_context(0) and not _has_context(ordinal):
        return 0, "torch's current device, 0,"
    return ordinal, request


def _launchers_gpu() -> tuple[int, str]:
    count, local_rank = torch.cuda.device_count(), os.environ.get("LOCAL_RANK", "")
    if count > 1 and local_rank:
        if not local_rank.isdecimal():
            raise DeviceError(f"LOCAL_RANK={local_rank!r} is not an ordinal. Pass device=.")
        return int(local_rank), f"LOCAL_RANK={local_rank}"
    # Such tasks may be separate jobs that share GPUs, or may each be shown only their own.
    return (task_on_host() or 0) % max(1, count), "The automatic choice of device"


def _has_context(ordinal: int) -> bool:
    is_there = torch.cuda.is_initialized() and ordinal < torch.cuda.device_count()
    return is_there and torch._C._cuda_hasPrimaryContext(ordinal)  # type: ignore[attr-defined]


def _check_gpu(ordinal: int, request: str) -> None:
    _refuse_in_worker(request)
    count = torch.cuda.device_count()
    if ordinal >= count:
        raise DeviceError(f"{request} asks for GPU {ordinal}, but {_what_is_visible(count)}")
    if not _is_installed("cupy"):
        raise DeviceError(
            f"{request} asks for GPU {ordinal}, which needs CuPy. "
            f'Run `pip install "cupy-cuda{_cuda_major()}x[ctk]"`, or pass device="cpu".'
        )


def _what_is_visible(count: int) -> str:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    setting = "" if visible is None else f" (CUDA_VISIBLE_DEVICES={visible})"
    if not count:
        cause = "Check the driver with nvidia-smi"
        if torch.version.cuda is None:
            cause = "This build of torch has no CUDA support: install one that has"
        return f'no GPU is visible{setting}. {cause}, or pass device="cpu".'
    valid = "device=0" if count == 1 else f"a device from 0 to {count - 1}"
    numbering = ""
    if visible is not None:
        numbering = "An ordinal is a position in CUDA_VISIBLE_DEVICES, not an entry of it. "
    return (
        f"{count} {'GPU is' if count == 1 else 'GPUs are'} visible{setting}. {numbering}"
        f"Pass {valid}; under torchrun, use LOCAL_RANK and start at most one process per GPU."
    )


def _in_worker() -> bool:
    return torch.utils.data.get_worker_info() is not None


def _refuse_in_worker(request: str) -> None:
    if _in_worker():
        raise DeviceError(
            f"{request} asks for a GPU inside a DataLoader worker process, where CUDA cannot be "
            "used safely. Workers are not needed, as the Loader reads ahead on its own threads: "
            "iterate over it directly, or pass num_workers=0."
        )


def _is_installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def _import(module: str, remedy: str) -> None:
    try:
        importlib.import_module(module)
    except (ImportError, OSError) as error:  # CuPy makes its cache folder on import
        raise DeviceError(
            f"{module} is installed but fails to import: {error}\n{remedy}"
        ) from error


def _cuda_major() -> str:
    return (torch.version.cuda or "13").partition(".")[0]
