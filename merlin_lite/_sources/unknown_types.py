"""Naming the column whose type pyarrow lacks, such as Polars' Int128. Its error does not."""

import base64
import re
import struct
from contextlib import suppress

import pyarrow as pa

from merlin_lite._errors import DataError
from merlin_lite._sources.flatbuffers import Table

_MARKER = b"\xff" * 4


def arrow_schema_in(footer: pa.Buffer) -> bytes:
    """The one that a Parquet footer keeps in base 64, where a message's marker is five slashes."""
    entry = re.search(rb"(?s)ARROW:schema.{2,6}?((?=/{5})([A-Za-z0-9+/=]{4})+)", bytes(footer))
    return base64.b64decode(entry[1]) if entry else b""


def refuse_unknown_type(message: bytes, file: str) -> None:
    """Raise DataError if that is what is wrong with the Arrow schema that `message` starts with."""
    # In its files, Polars leaves out the marker and the length.
    body = message[8:] if message.startswith(_MARKER) else message
    prefix = _MARKER + struct.pack("<I", len(body))
    with suppress(struct.error, UnicodeDecodeError):
        schema = Table.at(body, 0).table(2)
        # Arrow is shown one column more each time, by the length of their list.
        length = schema.table(1).start
        for count, field in enumerate(schema.tables(1), start=1):
            shortened = prefix + body[:length] + struct.pack("<I", count) + body[length + 4 :]
            try:
                pa.ipc.read_schema(pa.py_buffer(shortened))
            except pa.ArrowNotImplementedError as error:
                raise DataError(
                    f"Column {field.text(0)!r} of {file} has a type that pyarrow cannot read "
                    f"({error}), and so it cannot open the file. Write that again without the "
                    "column, or with it cast to a narrower type or to strings."
                ) from error
            except (OSError, pa.ArrowException):
                return
