"""The codecs that kernels leave to Arrow, a page at a time."""

import pyarrow as pa

# By their numbers in Parquet.
NAMES = ["UNCOMPRESSED", "SNAPPY", "GZIP", "LZO", "BROTLI", "LZ4", "ZSTD", "LZ4"]
# Not LZ4, where pyarrow cannot tell that a damaged page has left its buffer partly unwritten.
SERVED = [name in ("UNCOMPRESSED", "SNAPPY", "GZIP", "BROTLI", "ZSTD") for name in NAMES]


def inflate(codec: int, packed: pa.Buffer, size: int) -> pa.Buffer | None:
    """None if the page is damaged."""
    name = NAMES[codec].lower()
    try:
        if name == "zstd":
            return pa.decompress(packed, size, name)
        # Only as streams do the others tell how much there was.
        plain = pa.CompressedInputStream(pa.BufferReader(packed), name).read_buffer(size + 1)
    except (OSError, pa.ArrowInvalid):
        return None
    return plain if plain.size == size else None
