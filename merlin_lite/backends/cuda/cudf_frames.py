"""cuDF frames, coming in and going out. This runs on the caller's thread and device."""

from collections.abc import Mapping
from typing import Any

import cudf
import cupy
import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pylibcudf as plc

from merlin_lite._errors import DeviceError
from merlin_lite.backends.cuda.cudf_decoder import explaining_failures, reader_options
from merlin_lite.backends.cuda.libcudf_device import claim


def frame_to_arrow(frame: Any) -> pa.Table:
    """Copy a frame to the host, from where any device can be served."""
    ordinals = set().union(*(_ordinals(frame[name].to_pylibcudf()[0]) for name in frame.columns))
    for ordinal in ordinals:
        require_current(ordinal, "This cuDF frame lives")
        claim(ordinal)
    return frame.to_arrow(preserve_index=False)


def arrow_to_frame(table: pa.Table, ordinal: int) -> Any:
    require_current(ordinal, "This dataset's frames are made")
    with cupy.cuda.Device(ordinal):
        return cudf.DataFrame.from_arrow(table)


def parquet_to_frame(data: npt.NDArray[np.uint8], rows: range, ordinal: int) -> Any:
    """Decode some rows of a file, on the stream and in the memory that cuDF itself uses."""
    require_current(ordinal, "This dataset's frames are made")
    options = reader_options(data)
    options.set_skip_rows(rows.start)
    options.set_num_rows(len(rows))
    with cupy.cuda.Device(ordinal), explaining_failures():
        return cudf.DataFrame.from_pylibcudf(plc.io.parquet.read_parquet(options))


def series_to_frame(series: Mapping[str, Any]) -> Any:
    return cudf.DataFrame(series)


def require_current(ordinal: int, subject: str) -> None:
    current = cupy.cuda.Device().id
    if current != ordinal:
        raise DeviceError(
            f"{subject} on GPU {ordinal}, but the current device is GPU {current}, and cuDF "
            f"works on the current device. Call torch.cuda.set_device({ordinal}) first."
        )


def _ordinals(column: Any) -> set[int]:
    ordinals = set().union(*map(_ordinals, column.children()))
    data = column.data()
    if data is not None and data.size:
        ordinals.add(cupy.cuda.runtime.pointerGetAttributes(data.ptr).device)
    return ordinals
