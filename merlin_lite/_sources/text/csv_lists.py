"""Lists in the cells of a CSV column."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_NUMBER = r"[-+]?[0-9]+([.][0-9]*)?([eE][-+]?[0-9]+)?"
_NULLS = ["nan", "NaN", "None", "null"]
_ITEM = rf"""({_NUMBER}|{"|".join(_NULLS)}|'[^'\\]*'|"[^"\\]*")"""
# As Python, NumPy and JSON print them. A bare word, as in [deleted], makes no list.
BRACKETED = rf"\[\s*({_ITEM}([,\s]+{_ITEM})*\s*)?\]"
SEQUENCE = f"{_NUMBER}([ ,;|]+{_NUMBER})+"
_UNIT_SEPARATOR = "\x1f"


def split_lists(cells: pa.Array, sep: str | None) -> pa.ListArray:
    """Each cell's items, as text. Without a `sep`, the cells are `BRACKETED`."""
    bare = pc.utf8_trim_whitespace(pc.replace_substring_regex(cells, r"(?s)^\[(.*)\]$", r"\1"))
    if sep is None:
        item = r"""('[^']*'|"[^"]*"|[^,\s]+)[,\s]*"""
        ended = pc.replace_substring_regex(bare, item, rf"\1{_UNIT_SEPARATOR}")
        lists = pc.split_pattern(pc.utf8_slice_codeunits(ended, 0, -1), _UNIT_SEPARATOR)
    else:
        lists = pc.ascii_split_whitespace(bare) if sep == " " else pc.split_pattern(bare, sep)
    # Splitting no text gives one empty item.
    lists = pc.if_else(pc.equal(bare, ""), pa.scalar([], lists.type), lists)
    items = pc.utf8_trim_whitespace(lists.flatten())
    # In brackets, words have quotes, so a bare None is no word.
    in_brackets = pc.starts_with(cells, "[").take(pc.list_parent_indices(lists))
    items = pc.if_else(pc.and_(in_brackets, pc.is_in(items, pa.array(_NULLS))), None, items)
    unquoted = pc.replace_substring_regex(items, r"""(?s)^(?:'(.*)'|"(.*)")$""", r"\1\2")
    items = pc.if_else(in_brackets, unquoted, items)
    return with_items(lists, pc.if_else(pc.equal(items, ""), None, items))


def with_items(lists: pa.ListArray, items: pa.Array) -> pa.ListArray:
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    offsets = pa.array(np.append(0, np.cumsum(lengths)), pa.int32())
    return pa.ListArray.from_arrays(offsets, items, mask=lists.is_null())
