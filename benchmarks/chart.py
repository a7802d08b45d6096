"""Draw the rates that `python -m benchmarks --json RESULTS` wrote, as SVG or PNG."""

import argparse
import json
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.cases import BY_WRITER
from benchmarks.command import Record
from benchmarks.contenders import CONTENDERS

_CASES = ("streaming", "cached")
_INK, _OURS, _PEER, _CEILING = "#1f2328", "#0b6fd3", "#8c959f", "#eaeef2"
_MARGIN: Record = {"bbox_inches": "tight", "pad_inches": 0.2}
_STYLE = {"font.size": 10, "text.color": _INK, "text.parse_math": False, "svg.hashsalt": "fixed"}


def draw(document: Record, path: Path) -> None:
    drawn = [r for r in document["results"] if r["case"] in _CASES and r["table"] not in BY_WRITER]
    results = [r for r in drawn if r["contenders"] and r["window"] == drawn[0]["window"]]
    if not results:
        raise SystemExit(f"The results have no rates for the cases {' or '.join(_CASES)}.")
    rows = [row for case in _CASES if (row := [r for r in results if r["case"] == case])]
    heights = [1.5 + max(len(result["contenders"]) for result in row) for row in rows]
    columns = max(map(len, rows))
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure((2.4 + 2.6 * columns, 0.6 + 0.3 * sum(heights)), layout="constrained")
        grid = figure.add_gridspec(len(rows), columns, height_ratios=heights)
        for y, row in enumerate(rows):
            names = list(dict.fromkeys(name for result in row for name in result["contenders"]))
            names.sort(key=lambda name: CONTENDERS[name].is_ceiling)
            for x, result in enumerate(row):
                _panel(figure.add_subplot(grid[y, x]), result, names, labelled=x == 0)
        machine = document["machine"]
        where = f"{machine['cores']} CPU cores"
        if document["arguments"]["device"] != "cpu":
            where = machine["gpu"]
        figure.suptitle(f"Million rows per second, on {where}", x=0.01, ha="left")
        # On a ground of its own, which reads alike on light and dark pages.
        figure.savefig(path, dpi=160, facecolor="white", metadata={"Date": None}, **_MARGIN)


def _panel(axes: Axes, result: Record, names: list[str], labelled: bool) -> None:
    records = result["contenders"]
    rates = {name: record["rows_per_s"] / 1e6 for name, record in records.items()}
    for name, rate in rates.items():
        contender = CONTENDERS[name]
        fill = _OURS if contender.is_ours else _CEILING if contender.is_ceiling else _PEER
        edge = _PEER if contender.is_ceiling else fill
        bar = axes.barh(names.index(name), rate, 0.7, color=fill, edgecolor=edge, linewidth=0.8)
        label = f"{rate:,.0f}" if rate >= 100 else f"{rate:#.3g}"
        axes.bar_label(bar, [label], padding=3, weight="bold" if contender.is_ours else "normal")
    labels = [CONTENDERS[name].label if labelled else "" for name in names]
    axes.set_yticks(range(len(names)), labels, color=_INK)
    axes.set(xticks=[], xlim=(0, 1.25 * max(rates.values())), ylim=(len(names) - 0.4, -0.6))
    axes.set_title(f"{result['title']}: {result['table']}", loc="left", size=10, weight="bold")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("picture", type=Path, help="ending in .svg or .png")
    args = parser.parse_args()
    draw(json.loads(args.results.read_text()), args.picture)


if __name__ == "__main__":
    main()
