"""A run's results as Markdown tables, which also read well in a terminal."""

from collections.abc import Callable
from typing import Any

from dafa.bench.results import SCALE

Row = dict[str, Any]


def markdown(run: dict[str, Any]) -> str:
    versions = ", ".join(f"{name} {number}" for name, number in run["versions"].items())
    parts = [f"Measured on {run['hardware']}; {versions}."]
    if run["tiny"]:
        parts.append("These are the tiny sizes, which only try the code: ignore the figures.")
    for kind, columns in COLUMNS.items():
        if rows := [row for row in run["results"] if row["kind"] == kind]:
            parts.append(_table(columns, rows))
    return "\n\n".join(parts)


def number(value: float) -> str:
    """Three significant digits, or the whole number."""
    return f"{value:,.0f}" if abs(value) >= 99.95 or isinstance(value, int) else f"{value:#.3g}"


def duration(seconds: float) -> str:
    return f"{number(seconds)} s" if seconds >= 1 else f"{number(1000 * seconds)} ms"


def _value(row: Row) -> str:
    return f"{number(row['value'])}{'' if row['unit'].startswith('x ') else ' '}{row['unit']}"


def _target(row: Row) -> str:
    if row["met"] is None:
        return ""
    ends = {"at least": row["at_least"], "at most": row["at_most"]}
    limits = [f"{end} {limit:g}" for end, limit in ends.items() if limit is not None]
    return f"{', '.join(limits)}: {'met' if row['met'] else 'MISSED'}"


def _peaks(row: Row) -> str:
    if row["peak_bytes"] is None:
        return ""
    return f"{number(row['peak_bytes'] / 1e6)} to {number(row['large_peak_bytes'] / 1e6)} MB"


def _table(columns: dict[str, Callable[[Row], str]], rows: list[Row]) -> str:
    cells = {
        title: [cell(row).replace("|", r"\|") for row in rows] for title, cell in columns.items()
    }
    filled = [[title, "---", *column] for title, column in cells.items() if any(column)]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in filled[:-1]]
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*padded, filled[-1], strict=True))


COLUMNS: dict[str, dict[str, Callable[[Row], str]]] = {
    "ratio": {
        "Work": lambda row: row["work"],
        "Time": lambda row: duration(row["seconds"]),
        "Baseline": lambda row: row["baseline"],
        "Its time": lambda row: duration(row["baseline_seconds"]),
        "Ratio": _value,
        "Target": _target,
        "Note": lambda row: row["note"],
    },
    "figure": {
        "Work": lambda row: row["work"],
        "Measured": _value,
        "Target": _target,
        "Note": lambda row: row["note"],
    },
    "growth": {
        "Work": lambda row: row["work"],
        "Usual size": lambda row: row["size"],
        "Time": lambda row: duration(row["seconds"]),
        f"At {SCALE}x": lambda row: duration(row["large_seconds"]),
        "Growth": lambda row: f"{number(row['value'])}x",
        "Target": _target,
        "Peak memory": _peaks,
        "Note": lambda row: row["note"],
    },
    "skipped": {"Skipped": lambda row: row["work"], "Why": lambda row: row["reason"]},
}
