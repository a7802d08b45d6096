"""Text files as one table, typed by all that they hold."""

import json
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial

import pyarrow as pa

from merlin_lite._arguments import unknown_column
from merlin_lite._columns.arrow_types import leaves
from merlin_lite._columns.time_units import unit_notes, unit_of
from merlin_lite._errors import DataError
from merlin_lite._parallel.once import map_once
from merlin_lite._parallel.threads import map_ahead
from merlin_lite._sources.source import blaming
from merlin_lite._sources.surveyed import SURVEY_THREADS, Names, Piece, SurveyedFile, SurveyedSource
from merlin_lite._sources.text.content import Text
from merlin_lite._sources.text.format import Findings, TextFormat
from merlin_lite._sources.text.kinds import Kind, exact_type
from merlin_lite._sources.text.options import TextOptions
from merlin_lite._sources.text.passages import Passage, cut_passages
from merlin_lite._sources.text.schema import build_schema, with_declared_types
from merlin_lite._sources.text.sightings import (
    Sighting,
    Sightings,
    SightingsByPath,
    name_of,
    names_of,
)
from merlin_lite._storage.files import FileChanged
from merlin_lite._storage.paths import Found


class TextSource(SurveyedSource):
    row_major = True

    def __init__(
        self,
        kind: type[TextFormat],
        found: Sequence[Found],
        wanted: Sequence[str] | None,
        options: TextOptions,
    ) -> None:
        self.kind, self._how = kind, kind.__name__ + json.dumps(asdict(options), default=_spelled)
        threads, stamps = min(SURVEY_THREADS, len(found)), [item.file.stamp for item in found]
        # Threads go to the files where there are many, and to the passages where there are few.
        survey = partial(_survey, kind, options, SURVEY_THREADS // len(found))
        surveys = map_once(
            lambda: ascii([self._how, stamps]) if all(stamps) else None,
            survey,
            found,
            threads,
            _FINDINGS,
            own={Found: lambda item: item, TextFormat: partial(_reader, kind, options)},
        )
        files, seen = [], SightingsByPath()
        numberings: list[tuple[str, range]] = []
        time_types: dict[str, dict[pa.DataType, str]] = defaultdict(dict)
        for file, own, numbered in surveys:
            files.append(file)
            seen.add(own)
            numberings += numbered
            for path, sightings in own.items():
                if (exact := exact_type(sightings.kinds)) is not None and unit_of(exact):
                    time_types[name_of(path)].setdefault(exact, file.found.file.name)
        for name in _row_numbers(numberings, seen) - set(wanted or ()):
            del seen[name,]
        if not seen:
            raise DataError(
                f"{found[0].file.name} is empty: it has no columns and no rows. Write it again."
            )
        rows = sum(piece.rows for file in files for piece in file.pieces)
        stored = build_schema(seen, rows, partial(kind.column_type, options=options), wanted)
        names = [leaf.name for field in stored for leaf in leaves(field)]
        for option in "column_types", "date_format", "lists":
            if unknown := [name for name in getattr(options, option) if name not in names]:
                raise DataError(unknown_column(option, unknown[0], names))

        filled: Counter[Names] = Counter()
        for path, sightings in seen.items():
            filled[names_of(path)] += sightings.count()
        guessed = time_types.keys() - {*options.column_types, *options.date_format}
        declared = pa.schema(
            f.with_metadata(unit_notes(f.name, time_types[f.name]))
            if f.name in guessed and unit_of(f.type)
            else f
            for f in with_declared_types(stored, options.declared_type)
        )
        super().__init__(files, stored, filled, declared)

    def stamp(self) -> str | None:
        return (stamp := super().stamp()) and stamp + self._how


@dataclass(frozen=True)
class _TextPiece(Piece):
    format: TextFormat
    start: int
    stop: int
    lines: range

    def scan(self, schema: pa.Schema, batch_rows: int) -> Iterator[pa.Table]:
        data = self.format.text.read(self.start, self.stop)
        if _digest(data) != self.digest:
            raise FileChanged
        passage = Passage(data, self.format.text.name, self.start, self.lines.start)
        return self.format.parse(passage, schema, batch_rows)

    def describe(self) -> str:
        return f"lines {self.lines[0]:,} to {self.lines[-1]:,} of {self.format.text.name}"


# What a survey's results are made of.
_FINDINGS = SurveyedFile, _TextPiece, SightingsByPath, Sightings, Sighting, Kind, Counter, range


def _reader(kind: type[TextFormat], options: TextOptions, found: Found) -> TextFormat:
    with blaming(found.file.name):
        return kind(Text(found.file, options.encoding), options)


def _survey(
    kind: type[TextFormat], options: TextOptions, threads: int, found: Found
) -> tuple[SurveyedFile, SightingsByPath, list[tuple[str, range]]]:
    def survey_passage(passage: Passage) -> tuple[_TextPiece, Findings]:
        findings = reader.survey(passage)
        list_items: Counter[tuple[Names, int]] = Counter()
        for path, sightings in findings.seen.items():
            if path[-1] is None:
                list_items[names_of(path), path.count(None)] += sightings.count(sightings)
        counts = findings.rows, list_items, _digest(passage.data)
        lines = range(passage.line, passage.line_at(len(passage.data.rstrip(b"\r\n"))) + 1)
        stop = passage.start + len(passage.data)
        return _TextPiece(*counts, reader, passage.start, stop, lines), findings

    pieces, seen, numberings = [], SightingsByPath(), []
    reader = _reader(kind, options, found)
    with blaming(found.file.name):
        passages = cut_passages(reader.text, reader.body, reader.whole_rows)
        for piece, findings in map_ahead(survey_passage, passages, threads):
            pieces += [piece] * bool(piece.rows)
            seen.add(findings.seen)
            numberings += [findings.numbering] if findings.numbering else []
    held = set(map(names_of, seen.keys() - {path[:-1] for path in seen}))
    return SurveyedFile(found, held, pieces), seen, numberings


def _row_numbers(numberings: Sequence[tuple[str, range]], seen: SightingsByPath) -> set[str]:
    """The unnamed columns that are empty, or count the rows from 0, in each file or in all."""
    counted, stop = dict.fromkeys((name for name, _ in numberings), 0), 0
    for name, numbers in numberings:
        if numbers and numbers.start in (0, stop):
            counted[name], stop = counted[name] + len(numbers), numbers.stop
    return {name for name, count in counted.items() if count == seen[name,].count()}


def _spelled(option: object) -> object:
    """Alike in every process, which the order of a set is not."""
    return sorted(option) if isinstance(option, frozenset) else repr(option)


def _digest(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(4, "little")
