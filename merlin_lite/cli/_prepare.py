"""`merlin-lite prepare`: anything that can be read, to shuffled Parquet."""

import time
from collections.abc import Iterator
from typing import Any

import click

from merlin_lite._display.spelling import spell_bytes
from merlin_lite._fitting.encoders import Encoders
from merlin_lite._storage.trees import ancestors, open_tree
from merlin_lite._urls import shown
from merlin_lite.cli._fitting import fit_entries, fit_spec
from merlin_lite.cli._opening import Opening, by_column, comma_separated, number_or_name, reads_data
from merlin_lite.cli._terminal import Report, counted, json_option, show


@click.command()
@reads_data("SOURCE")
@click.argument("out")
@click.option("--shuffle/--no-shuffle", default=True, help="Shuffle all rows uniformly.")
@click.option("--seed", default=0, help="Decides the shuffled order.")
@click.option(
    "--row-group-size",
    metavar="ROWS",
    type=click.IntRange(min=1),
    help="By default 131,072, or fewer if rows are wide.",
)
@click.option("--partition-on", metavar="A,B", help="Columns that become name=value folders.")
@click.option(
    "--memory-limit",
    metavar="SIZE",
    default="2GiB",
    callback=number_or_name,
    help="About the most memory that rows take.",
)
@click.option(
    "--fill-null",
    metavar="COLUMN=VALUE",
    multiple=True,
    callback=by_column,
    help="Saved as fill_null=, which a column needs if some files lack it. Repeatable.",
)
@click.option(
    "--dtype",
    "dtypes",
    metavar="COLUMN=TYPE",
    multiple=True,
    callback=by_column,
    help="Saved as dtypes=, which a time needs if files differ in its unit. Repeatable.",
)
@click.option(
    "--fit",
    metavar="COLUMNS=ENCODER",
    multiple=True,
    callback=fit_entries,
    help="Fitted, and saved as encode=. As in 'item,history=Categorify(min_count=5)', where both "
    "share one, or 'I*=Normalize', where each has its own. Repeatable.",
)
@click.option("--encoders", metavar="FOLDER", help="Saved encoders to apply. --fit extends them.")
@click.option("--save-encoders", metavar="FOLDER", help="Where to save the encoders as well.")
@click.option("--append", is_flag=True, help="Add the rows to a dataset that is at OUT.")
@click.option(
    "--overwrite-partitions", is_flag=True, help="Replace only the folders of OUT that get rows."
)
@click.option("--overwrite", is_flag=True, help="Delete and replace all of a dataset at OUT.")
@json_option
def prepare(
    opening: Opening,
    out: str,
    partition_on: str | None,
    fill_null: dict[str, Any] | None,
    dtypes: dict[str, Any] | None,
    fit: list[tuple[str, Any]],
    encoders: str | None,
    save_encoders: str | None,
    overwrite_partitions: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Rewrite data as shuffled Parquet, in even row groups.

    SOURCE is a file, a folder, a quoted glob or a URL, and may be larger than memory. OUT is a
    folder. Values are written as they are, strings and nulls included. Encoders are saved beside
    them, and apply whenever OUT is opened.
    """
    if settings["append"] + overwrite_partitions + settings["overwrite"] > 1:
        raise click.UsageError("Give only one of --append, --overwrite-partitions and --overwrite.")
    if overwrite_partitions:
        settings["overwrite"] = "partitions"
    if save_encoders is not None:
        if not (fit or encoders):
            raise click.UsageError("--save-encoders needs --fit or --encoders.")
        data, place = (open_tree(path, opening.storage)[1] for path in (out, save_encoders))
        if data in ancestors(place):
            raise click.UsageError("Give --save-encoders a folder outside OUT, which is for rows.")
    start = time.perf_counter()
    keys = None if partition_on is None else comma_separated(partition_on)
    applied = Encoders({}) if encoders is None else Encoders.load(encoders, opening.storage)
    source = opening.open(fill_null=fill_null, dtypes=dtypes, encode=applied)
    if fit:
        spec = fit_spec(fit, source.schema.column_names)
        applied = source.fit(spec, extend=applied, memory_limit=settings["memory_limit"])
        source = source.encode(applied)
    written = source.to_parquet(out, partition_on=keys, storage_options=opening.storage, **settings)
    if save_encoders is not None:
        applied.save(save_encoders, opening.storage)
    files = [file for file, _ in written._data.source.pieces_by_file()]
    report = {
        "path": shown(out),
        "rows": source.num_rows,
        "total_rows": written.num_rows,
        "files": len(files),
        "row_groups": written.npartitions,
        "bytes": sum(file.size for file in files),
        "shuffle": settings["shuffle"],
        "seconds": time.perf_counter() - start,
    }
    show(report, as_json, _render)


def _render(report: Report) -> Iterator[str]:
    rows = counted(report["rows"], "shuffled row" if report["shuffle"] else "row")
    total = report["total_rows"]
    now = "" if total == report["rows"] else f"it now has {counted(total, 'row')}, "
    yield (
        f"Wrote {rows} to {report['path']} in {report['seconds']:.1f} s: {now}"
        f"{counted(report['files'], 'file')}, {counted(report['row_groups'], 'row group')}, "
        f"{spell_bytes(report['bytes'])}."
    )
