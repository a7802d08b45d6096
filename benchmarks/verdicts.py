"""Figures beside their targets, as records and as text."""

import math
from collections.abc import Iterator, Mapping

from benchmarks.cases import Figure, Target
from benchmarks.command import Record, outcome

_FORMATS = {
    "rows_per_s": "{:,.0f} rows/s",
    "bytes_per_s": "{:,.0f} B/s",
    "first_batch_s": "{:.3f} s",
    "waiting": "{:.2%}",
}
_REMARKS = {"peak_MiB": "peak +{:,.0f} MiB", "gil_share": "the GIL is held {:.0%} of the time"}


def judge(target: Target, figure: Figure, records: Mapping[str, Record]) -> Record:
    """`met` is None where the contender, or every rival, was not measured."""
    rivals = {name: records[name][figure] for name in target.rivals if name in records}
    best = max if figure.endswith("_per_s") else min
    rival = best(rivals, key=rivals.__getitem__, default=None)
    value = None
    if target.contender in records and (rival or not target.rivals):
        value = records[target.contender][figure] / (rivals[rival] if rival else 1)
    return {
        "contender": target.contender,
        "rival": rival or " or ".join(target.rivals) or None,
        "left_out": [name for name in target.rivals if rival and name not in rivals],
        "value": value,
        "least": target.least or None,
        "most": None if target.most == math.inf else target.most,
        "aim": target.aim,
        "met": None if value is None else target.least <= value <= target.most,
    }


def figure_lines(result: Record) -> Iterator[str]:
    show = _FORMATS[result["figure"]].format
    for name, record in result["contenders"].items():
        samples = record["samples"]
        spread = f"({len(samples)} from {show(min(samples))} to {show(max(samples))})"
        remarks = (text.format(record[key]) for key, text in _REMARKS.items() if key in record)
        yield "   ".join([f"{name:<22}{show(record[result['figure']]):>22}", spread, *remarks])
    for name, reason in result["skipped"].items():
        yield f"{name:<22}{'not measured':>22}   ({reason})"


def target_lines(result: Record) -> Iterator[str]:
    for verdict in result["targets"]:
        show = ("{:.2f}x" if verdict["rival"] else _FORMATS[result["figure"]]).format
        subject = " / ".join(filter(None, (verdict["contender"], verdict["rival"])))
        bounds = {bound: verdict[bound] for bound in ("least", "most") if verdict[bound]}
        target = " and ".join(f"at {bound} {show(value)}" for bound, value in bounds.items())
        if verdict["met"] is None:
            yield f"{subject}: not measured; the target is {target}"
            continue
        value, aim = verdict["value"], verdict["aim"]
        line = f"{subject}: {show(value)}; the target is {target}: {outcome(value, **bounds)}"
        if aim:
            line += f"; the aim is {show(aim)}: {outcome(value, least=aim).lower()}"
        yield line + (f" (without {', '.join(verdict['left_out'])})" if verdict["left_out"] else "")
