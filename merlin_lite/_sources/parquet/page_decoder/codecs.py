"""The codecs that kernels leave to Arrow, a page at a time."""

import pyarrow as pa

from merlin_lite._sources.parquet.page_decoder.lz4 import lz4_length

# By their numbers in Parquet.
NAMES = ["UNCOMPRESSED", "SNAPPY", "GZIP", "LZO", "BROTLI", "legacy LZ4", "ZSTD", "LZ4_RAW"]
# Writers disagree on how legacy LZ4 is framed.
SERVED = [name not in ("LZO", "legacy LZ4") for name in NAMES]


def inflate(codec: int, packed: pa.Buffer, size: int) -> pa.Buffer | None:
    """None if the page is damaged."""
    name = NAMES[codec].lower()
    if name == "lz4_raw" and lz4_length((packed.address, packed.size)) != size:
        return None
    try:
        if name in ("zstd", "lz4_raw"):
            return pa.decompress(packed, size, name)
        # Only as streams do the others tell how much there was.
        plain = pa.CompressedInputStream(pa.BufferReader(packed), name).read_buffer(size + 1)
    except (OSError, pa.ArrowInvalid):
        return None
    return plain if plain.size == size else None
