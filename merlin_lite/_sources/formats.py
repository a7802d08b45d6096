"""Which format some files have, and which of them are data."""

import csv
import json
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

from merlin_lite._arguments import listing
from merlin_lite._errors import DataError
from merlin_lite._parallel.threads import Result, map_ahead
from merlin_lite._sources.ipc import FILE_MAGIC, STREAM_MAGIC
from merlin_lite._sources.parquet.footer import MAGIC
from merlin_lite._sources.source import blaming
from merlin_lite._sources.surveyed import SURVEY_THREADS
from merlin_lite._sources.text.content import Text
from merlin_lite._storage.files import File
from merlin_lite._storage.paths import Found
from merlin_lite._storage.signs import ENCODERS, VOCABULARY
from merlin_lite._urls import shown

TITLES = {"parquet": "Parquet", "csv": "CSV", "jsonl": "JSON Lines", "arrow": "Arrow IPC"}
# By extension. Each may also be given as the engine.
_ENGINES = {
    **dict.fromkeys(["parquet", "parq", "pq"], "parquet"),
    **dict.fromkeys(["csv", "tsv"], "csv"),
    **dict.fromkeys(["jsonl", "ndjson", "json"], "jsonl"),
    **dict.fromkeys(["arrow", "arrows", "feather", "ipc"], "arrow"),
}
_MAGICS = {MAGIC: "parquet", FILE_MAGIC: "arrow", STREAM_MAGIC: "arrow"}
# These are as often notes as they are data, so they count only where nothing surer is found.
_VAGUE_EXTENSIONS = {"json", "txt", "tab", "dat", "data", ""}
_NEVER_DATA = re.compile(
    r"(readme|licen[cs]e|copying)(\.(txt|rst|html))?|.*\.(md|py|sql)", re.IGNORECASE
)
# These are data only if they look like it.
_NOTES = re.compile(
    r"(notice|changelog|citation|source|(md5|sha\d+)sums?)(\.txt)?"
    r"|(.*(schema|metadata|config)|manifest|dataset_info|dataset_dict|state|stats)\.json",
    re.IGNORECASE,
)
_UNREADABLE = re.compile(
    rf".*\.(avro|orc|({'|'.join(_ENGINES)})\.(zip|tar|7z|lz4|lzo|snappy|deflate|br))", re.IGNORECASE
)
_COMPRESSED = r"\.(gz|gzip|bz2|xz|zst)$"
_SAMPLE_BYTES, _SAMPLE_LINES = 1 << 16, 5
_MOST_SETTINGS_BYTES = 16 << 20


def parse_engine(engine: object) -> str | None:
    if engine is not None and (not isinstance(engine, str) or engine not in _ENGINES):
        # Whatever was put in its place by mistake may hold credentials.
        given = repr(shown(engine)) if isinstance(engine, str) else f"<{type(engine).__name__}>"
        raise ValueError(
            f"engine={given} is not a format that can be read. Use {listing(list(TITLES))}."
        )
    return None if engine is None else _ENGINES[engine]


def choose_files(
    found: Sequence[Found], engine: str | None, paths: Sequence[str]
) -> tuple[str, list[Found]]:
    """The format, and the files to read in it. A file that the user named is always read.

    So that no row goes missing, those that may be data but cannot be used come with a `fault`.
    """
    found = [item for item in found if item.named or not _holds_encoders(_name(item.file))]
    # An empty file with no extension is dealt with below, if it lies among binary parts.
    bare = [item for item in found if not item.file.size and not _extension(item.file)]
    filled = [item for item in found if item.named or item.file.size or _is_cut_short(item.file)]
    unclear = [item.file for item in filled if not _by_name(item.file) and item.file.size]
    by_magic = dict(zip(unclear, _each(_by_magic, unclear), strict=True))
    sure: dict[str, list[Found]] = {}
    others = []
    for item in filled:
        if known := (item.named and engine) or _by_name(item.file) or by_magic.get(item.file):
            sure.setdefault(known, []).append(item)
        elif item.named or not _NEVER_DATA.fullmatch(_name(item.file)):
            others.append(item)

    named = [item for item in others if item.named]
    data = [item for item in others if item.named or not _NOTES.fullmatch(_name(item.file))]
    # A glob that spells an extension, as `*.inter` does, says that such files are data.
    meant = _VAGUE_EXTENSIONS | {_extension_of(path) for path in paths if re.search(r"[*?[]", path)}
    vague = [item for item in data if item.named or _extension(item.file) in meant]
    given, engine = engine, engine or _only_engine(sure, named if sure else vague)
    chosen, alike = sure.get(engine or "", []), []
    if engine in ("csv", "jsonl"):
        alike = [item for item in vague if engine == "jsonl" or _extension(item.file) != "json"]
        chosen = chosen + named if chosen else alike or data
    else:
        # Among parts with no telling extension, one that lacks the magic is damaged.
        extensions = {_extension(item.file) for item in chosen}
        chosen = chosen + [item for item in data + bare if _extension(item.file) in extensions]
    kept = {item.file for item in chosen}
    left = [item.file for item in others if item.file not in kept]
    first = chosen[0].file if chosen else None
    doubtful = _with_rows(left, {item.file for item in alike}, first, engine, given)
    unclear_ones = (
        f"It is unclear whether to read {listing([file.name for file in doubtful])}, which may "
        "hold rows too. Give the files that you mean as a list or a glob."
    )
    if engine is None or not chosen:
        raise DataError(unclear_ones if doubtful else _nothing_found(engine, paths))
    faults = dict.fromkeys(doubtful, unclear_ones) | {
        file: f"Cannot read {file.name} as {TITLES[engine]}: it has no bytes, so a write or a copy "
        "did not finish. Restore the file, or remove it if it should hold no rows."
        for file in kept
        if _is_cut_short(file)
    }
    used = (item for item in found if item.file in kept or item.file in faults)
    return engine, [replace(item, fault=item.fault or faults.get(item.file)) for item in used]


def are_parquet(chosen: Sequence[Found]) -> bool:
    """Whether that is the format of the files that `choose_files` gave."""
    known = {_by_name(item.file) for item in chosen} - {None}
    return "parquet" in (known or {_by_magic(item.file) for item in chosen[:1]})


def _with_rows(
    files: Sequence[File],
    alike: Collection[File],
    data: File | None,
    engine: str | None,
    given: str | None,
) -> list[File]:
    """Those that look like tables or like more of `data`, or are `alike` it in name.

    An engine that is `given` narrows it.
    """
    if not files or given in ("parquet", "arrow"):
        return []
    rows = _first_lines(data) if data and engine in ("csv", "jsonl") else []
    start, keys = rows[:1], {key for row in rows for key in _keys(row)}

    def has_rows(file: File) -> bool:
        if _UNREADABLE.fullmatch(file.name):
            return given is None or _ENGINES.get(file.name.lower().split(".")[-2]) == given
        lines = _first_lines(file)
        if data and _extension(file) == "log":
            # Many logs have even columns, so only the data's own header or keys tell.
            return any(line in start or (keys and _keys(line) == keys) for line in lines[:1])
        may_be_lone = _is_json(file) and not _are_rows(lines)
        if may_be_lone and (own := _keys(_start(file, _MOST_SETTINGS_BYTES))):
            # A lone object is settings, unless it could be a part with a single row.
            is_like_data = bool(own & keys) if keys else file in alike
            return engine == "jsonl" and len(lines) < 2 and is_like_data
        if file in alike:
            return True
        if not lines or given not in (None, "jsonl" if lines[0].startswith("{") else "csv"):
            return False
        return _are_rows(lines) or _are_rows(start + lines) or lines[:1] == start

    return [file for file, found in zip(files, _each(has_rows, files), strict=True) if found]


def _keys(text: str | bytes) -> set[tuple[str, bool]]:
    """Those of a JSON object, and whether each holds an object, as statistics by column do."""
    try:
        return {(key, isinstance(value, dict)) for key, value in json.loads(text).items()}
    except (ValueError, AttributeError, RecursionError):
        return set()


def _are_rows(lines: Sequence[str]) -> bool:
    if len(lines) < 2:
        return False
    if lines[0].startswith("{"):
        keys = [set(re.findall(r'"([^"]*)"\s*:', line)) for line in lines]
        return all(line.startswith("{") for line in lines) and bool(keys[0] & keys[1])
    widths = ({len(row) for row in csv.reader(lines, delimiter=sep)} for sep in ",\t;|")
    return any(len(found) == 1 and found != {1} for found in widths)


def _start(file: File, count: int) -> bytes:
    """How its text begins. Empty for an archive."""
    with blaming(file.name):
        try:
            text = Text(file)
        except DataError:
            return b""
        return text.read(text.start, text.start + count)


def _first_lines(file: File) -> list[str]:
    """Empty for what is not text."""
    head = _start(file, _SAMPLE_BYTES)
    lines = [] if b"\0" in head else head.splitlines()
    whole = lines[:-1] if len(head) == _SAMPLE_BYTES else lines
    return [line.decode(errors="replace") for line in whole if line.strip()][:_SAMPLE_LINES]


def _only_engine(sure: dict[str, list[Found]], guessed: list[Found]) -> str | None:
    examples = {engine: items[0].file for engine, items in sure.items()}
    files = [item.file for item in guessed]
    for file, is_json in zip(files, _each(_is_json, files), strict=True):
        examples.setdefault("jsonl" if is_json else "csv", file)
    if len(examples) > 1:
        mixed = " and ".join(f"{TITLES[engine]} ({file.name})" for engine, file in examples.items())
        choices = " or ".join(f'engine="{engine}"' for engine in examples)
        raise DataError(
            f"The files have several formats: {mixed}. Choose one with {choices}, or with a glob."
        )
    return next(iter(examples), None)


def _each(sniff: Callable[[File], Result], files: Sequence[File]) -> Iterator[Result]:
    return map_ahead(sniff, files, min(SURVEY_THREADS, len(files)))


def _name(file: File) -> str:
    return file.name.rpartition("/")[2]


def _holds_encoders(name: str) -> bool:
    return name == ENCODERS or bool(VOCABULARY.fullmatch(name))


def _extension(file: File) -> str:
    return _extension_of(file.name)


def _extension_of(path: str) -> str:
    name = re.sub(_COMPRESSED, "", path.rpartition("/")[2].lower())
    return name.rpartition(".")[2] if "." in name else ""


def _by_name(file: File) -> str | None:
    extension = _extension(file)
    return None if extension in _VAGUE_EXTENSIONS else _ENGINES.get(extension)


def _by_magic(file: File) -> str | None:
    """Hive and Trino write files with no extension."""
    with blaming(file.name):
        head = bytes(file.read(0, min(file.size, 8)))
    return next((engine for magic, engine in _MAGICS.items() if head.startswith(magic)), None)


def _is_json(file: File) -> bool:
    return _extension(file) == "json" or _start(file, 4096).lstrip().startswith(b"{")


def _is_cut_short(file: File) -> bool:
    """Spark leaves empty text parts as a matter of course, but no binary or compressed one."""
    is_binary = _by_name(file) in ("parquet", "arrow") or re.search(_COMPRESSED, file.name)
    return not file.size and bool(is_binary)


def _nothing_found(engine: str | None, paths: Sequence[str]) -> str:
    what = f"{TITLES[engine]} files" if engine else "Parquet files, nor CSV, JSON Lines or Arrow,"
    return (
        f"There are no {what} in {listing(paths)}. Check the path; names that start with '.' or "
        "'_' are passed over, and files with an unusual extension must be listed by name."
    )
