"""Random columns, and random ways to write them, of the kinds that the page decoder serves."""

import numpy as np
import pyarrow as pa

from merlin_lite import Hash

KINDS = {
    "bool": pa.bool_(),
    **{name: pa.type_for_alias(name) for name in ("int8", "uint8", "int16", "uint16", "int32")},
    **{name: pa.type_for_alias(name) for name in ("uint32", "int64", "uint64", "date32")},
    **{name: pa.type_for_alias(name) for name in ("float32", "float64", "string", "binary")},
    "time": pa.timestamp("us", "UTC"),
    "duration": pa.duration("ms"),
}


def _in_runs(rng, count, high):
    """Numbers below `high`, which may repeat for long."""
    lengths = rng.geometric(rng.choice([1, 0.3, 0.002]), count)
    return np.repeat(rng.integers(0, high, count), np.minimum(lengths, count))[:count]


def _nulls(rng, count):
    return _in_runs(rng, count, 100) < rng.choice([0, 0, 3, 50, 100])


def random_column(rng, name, rows, lists=True):
    """A field and its array: flat or lists, with or without nulls at either level."""
    kind, is_list = KINDS[name], lists and rng.random() < 0.5
    may_be_null, may_have_null_items = rng.random(2) < 0.75
    null_rows = _nulls(rng, rows) & may_be_null
    lengths = _in_runs(rng, rows, rng.choice([1, 2, 5, 40])) * ~null_rows
    count = int(lengths.sum()) if is_list else rows
    distinct = int(2 ** rng.integers(0, 15))
    if name in ("string", "binary"):
        words = [rng.bytes(size).hex() for size in rng.integers(0, 12, min(distinct, 2000))]
        pool = pa.array(words).cast(kind)
    elif name == "bool":
        pool = pa.array(rng.random(distinct) < 0.5)
    elif name.startswith("float"):
        pool = pa.array(np.append(rng.standard_normal(distinct), np.inf).astype(name))
    else:
        size = kind.bit_width // 8
        bits = np.frombuffer(rng.bytes(distinct * size), f"i{size}") >> int(
            rng.integers(0, 8 * size)
        )
        pool = pa.array(bits).view(kind)
    nulls = _nulls(rng, count) & may_have_null_items if is_list else null_rows
    array = pool.take(pa.array(_in_runs(rng, count, len(pool)), mask=nulls))
    if is_list:
        kind = pa.list_(pa.field("element", kind, may_have_null_items))
        offsets = np.append(0, lengths.cumsum()).astype(np.int32)
        array = pa.ListArray.from_arrays(offsets, array, kind, mask=pa.array(null_rows))
    return pa.field(name, kind, may_be_null), array


def random_conversions(rng, names):
    """Arguments for a Dataset of such columns, under which all their values can be delivered."""
    hashed = [n for n in names if n in ("string", "binary") or ("int" in n and rng.random() < 0.2)]
    casts = {
        "bool": "float32",
        "int8": "int64",
        "int16": "int32",
        "float32": "float16",
        "float64": "float32",
    }
    return {
        "fill_null": 1,
        "encode": dict.fromkeys(hashed, Hash(2**30)),
        "dtypes": {
            n: casts[n] for n in names if n in casts and n not in hashed and rng.random() < 0.3
        },
    }


def random_options(rng, schema):
    options = {
        "compression": str(
            rng.choice(["none", "snappy", "snappy", "snappy", "zstd", "gzip", "brotli", "lz4"])
        ),
        "data_page_version": str(rng.choice(["1.0", "2.0"])),
        "data_page_size": int(rng.choice([20, 500, 1 << 20])),
        "write_batch_size": int(rng.choice([5, 100, 1024])),
        "dictionary_pagesize_limit": int(rng.choice([100, 1 << 20])),
        "use_dictionary": bool(rng.random() < 0.7),
        "write_page_index": bool(rng.random() < 0.4),
        "write_page_checksum": bool(rng.random() < 0.3),
    }
    if not options["use_dictionary"] and rng.random() < 0.5:
        options["use_byte_stream_split"] = [
            field.name + ".list.element" * pa.types.is_list(field.type)
            for field in schema
            if field.name not in ("bool", "string", "binary")
        ]
    return options
