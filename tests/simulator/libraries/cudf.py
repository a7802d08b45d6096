"""Stands in for cuDF, which works on the current device and its default stream."""

from types import SimpleNamespace

import pandas as pd
import pyarrow as pa

from . import rmm
from .columns import Uploader, is_list, libcudf_queue

UNMAPPED = (pa.float16(), pa.binary(), pa.large_binary())


def _stored_type(arrow_type):
    # cuDF takes some fixed-size lists, but not so reliably that code may count on it.
    if arrow_type in UNMAPPED or pa.types.is_fixed_size_list(arrow_type):
        raise TypeError(f"CUDF failure: Unsupported type_id conversion to cudf: {arrow_type}")
    if is_list(arrow_type):
        return pa.list_(_stored_type(arrow_type.value_type))
    return pa.timestamp("s") if pa.types.is_date32(arrow_type) else arrow_type


class Series:
    __module__ = "cudf.core.series"

    def __init__(self, data=None, *, name=None):
        values = data if isinstance(data, pa.ChunkedArray) else pa.array(data)
        self._name = name
        self._values = values.cast(_stored_type(values.type))
        uploader = Uploader(libcudf_queue(), rmm.get_current_device_resource())
        self._column = uploader.column(self._values)

    def __len__(self):
        return len(self._values)

    def to_pylibcudf(self):
        return self._column, {"name": self._name}

    def to_arrow(self):
        self._column.to_arrow()
        return self._values


class DataFrame:
    __module__ = "cudf.core.dataframe"

    def __init__(self, data=None):
        self._levels = {}
        self._series = {
            name: values if isinstance(values, Series) else Series(values, name=name)
            for name, values in (data or {}).items()
        }

    @classmethod
    def from_arrow(cls, table):
        return cls(dict(zip(table.column_names, table.columns, strict=True)))

    @classmethod
    def from_pylibcudf(cls, table):
        frame = cls()
        for name, column in zip(table.column_names(False), table.columns, strict=True):
            series = frame._series[name] = Series.__new__(Series)
            series._name, series._column = name, column
            series._values = pa.chunked_array([column._source])
        return frame

    @property
    def columns(self):
        return pd.Index(list(self._series))

    @property
    def index(self):
        return SimpleNamespace(names=list(self._levels) or [None])

    def set_index(self, keys):
        frame = self[[name for name in self._series if name not in keys]]
        frame._levels = {name: self._series[name] for name in keys}
        return frame

    def reset_index(self, level):
        return DataFrame({name: self._levels[name] for name in level} | self._series)

    def __len__(self):
        return max(map(len, self._series.values()), default=0)

    def __getitem__(self, arg):
        if isinstance(arg, list):
            return DataFrame({name: self._series[name] for name in arg})
        return self._series[arg]

    def to_arrow(self, preserve_index=None):
        return pa.table({name: series.to_arrow() for name, series in self._series.items()})

    def to_pandas(self):
        return self.to_arrow().to_pandas()
