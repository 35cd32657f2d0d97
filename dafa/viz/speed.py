"""Charts of what `dafa bench` measured, from the rows of its JSON."""

from collections.abc import Mapping, Sequence
from textwrap import fill
from typing import Any

from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from dafa.viz.style import BLUE, GREY, RED, Plot, plot

Rows = Sequence[Mapping[str, Any]]
VERDICTS = {True: (BLUE, "target met"), False: (RED, "target missed"), None: (GREY, "no target")}


def speed_ups(results: Rows) -> Plot:
    """Work that is meant to beat its baseline."""
    rows = [row for row in results if row["kind"] == "ratio" and row["at_most"] is None]
    return _bars(rows, "times as fast as the baseline (log scale)", "x", log=True)


def overheads(results: Rows) -> Plot:
    """Work that does more than its baseline, and is meant to take little longer."""
    rows = [row for row in results if row["kind"] == "ratio" and row["at_most"] is not None]
    return _bars(rows, "time, as a multiple of the baseline's", "x")


def growths(results: Rows) -> Plot:
    rows = [row for row in results if row["kind"] == "growth"]
    return _bars(rows, "time at ten times the size, as a multiple of the usual time", "x")


def delays(results: Rows) -> Plot:
    rows = [row for row in results if row["benchmark"] == "widgets" and row["kind"] == "figure"]
    return _bars(rows, "milliseconds from a change to its picture (log scale)", " ms", log=True)


def _bars(rows: Rows, measure: str, unit: str, log: bool = False) -> Plot:
    names = [fill(_name(row).replace("`", ""), 60) for row in rows]
    pitch = 0.1 + 0.18 * max((name.count("\n") + 1 for name in names), default=1)
    with plot(10, 1.1 + pitch * len(rows)) as figure:
        if not rows:
            figure.text(0.5, 0.5, "This run has no such result.", ha="center")
            return figure
        axes, colours = figure.subplots(), [VERDICTS[row["met"]][0] for row in rows]
        base = 1 if log else 0  # on a log scale, a speed-up below 1 then points left
        axes.barh(range(len(rows)), [row["value"] - base for row in rows], 0.6, base, color=colours)
        for place, row in enumerate(rows):
            if target := row["at_least"] or row["at_most"]:
                axes.vlines(target, place - 0.42, place + 0.42, "black")
        axes.set(xlabel=measure, xscale="log" if log else "linear", ylim=(len(rows) - 0.5, -0.5))
        axes.set_yticks(range(len(rows)), names)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.grid(False, axis="y")
        values = [f"{row['value']:,.{0 if row['value'] >= 10 else 2}f}{unit}" for row in rows]
        axes.secondary_yaxis("right").set_ticks(range(len(rows)), values)
        key = [Patch(color=c, label=text) for c, text in VERDICTS.values() if c in colours]
        mark = Line2D([], [], color="black", marker="|", ms=12, ls="", label="target")
        figure.legend(handles=[*key, mark], loc="outside upper right", ncols=4, frameon=False)
    return figure


def _name(row: Mapping[str, Any]) -> str:
    return f"{row['work']}, against {row['baseline']}" if "baseline" in row else row["work"]
