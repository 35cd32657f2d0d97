"""Charts of the report's tidy tables."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes

from dafa.viz.style import BLUE, GREEN, GREY, ORANGE, RED, Plot, colour_of, plot

AXIS_LABELS = {"map": "mAP@0.5 (%)", "time_ms": "ms a frame", "corloc": "CorLoc (%)"}
AXIS_LABELS |= {"auc": "AUC (%)", "auc_gain": "AUC less BAE-Net's, in points"}
VERDICT_COLOURS = {
    "reproduced": GREEN,
    "contradicted": RED,
    "inconclusive": ORANGE,
    "not judged": GREY,
}


def beside_paper(
    table: pd.DataFrame,
    metric: str = "map",
    names: Mapping[str, str] | None = None,
    colours: Mapping[str, str] | None = None,
) -> Plot:
    """Our values and the paper's, each on its own axis: compare the order and the gaps."""
    lines = table[table.metric == metric]
    rows, places = list(lines.row), np.arange(len(lines))
    methods = [(names or {}).get(row, row) for row in rows]
    labels = [
        row if row == name else f"{row}: {name}" for row, name in zip(rows, methods, strict=True)
    ]
    quoted = lines.paper.notna().any()
    with plot(10 if quoted else 7, 1.1 + 0.33 * len(lines)) as figure:
        panels = figure.subplots(1, 1 + quoted, sharey=True, squeeze=False)[0]
        own = [colour_of(name) if colour_of(name) != colour_of("") else BLUE for name in methods]
        shades = [colours[row] for row in rows] if colours else own
        panels[0].hlines(places, lines.low, lines.high, shades)
        panels[0].scatter(lines.measured, places, color=shades, zorder=3)
        panels[0].set(title="Measured here, with 95% intervals", ylim=(len(rows) - 0.5, -0.5))
        panels[0].set_yticks(places, labels)
        if quoted:
            panels[1].scatter(lines.paper, places, color=shades, marker="D")
            panels[1].set(title="Quoted from the paper")
        for axes in panels:
            axes.set_xlabel(AXIS_LABELS.get(metric, metric))
    return figure


def losses(
    curves: Mapping[str, np.ndarray], title: str = "", colours: Mapping[str, str] | None = None
) -> Plot:
    """Training losses, smoothed over a twentieth of the run."""
    with plot(7, 3.2) as figure:
        axes = figure.subplots()
        for name, curve in curves.items():
            smooth = pd.Series(curve).rolling(max(len(curve) // 20, 1), min_periods=1).mean()
            colour = colours[name] if colours else colour_of(name)
            axes.plot(np.arange(1, len(curve) + 1), smooth, label=name, color=colour)
        axes.set(xlabel="step", ylabel="training loss", title=title)
        axes.legend()
    return figure


def curves(table: pd.DataFrame, x_label: str, y_labels: Mapping[str, str]) -> Plot:
    """For rows named "<method> <number>": one panel a metric, and one line a method."""
    parts = table.row.str.rsplit(" ", n=1)
    table = table.assign(method=parts.str[0], x=parts.str[1].astype(float))
    with plot(2 + 4.2 * len(y_labels), 3.6) as figure:
        panels = figure.subplots(1, len(y_labels), squeeze=False)[0]
        for axes, (metric, y_label) in zip(panels, y_labels.items(), strict=True):
            for method, lines in table[table.metric == metric].groupby("method", sort=False):
                colour = colour_of(str(method))
                axes.plot(lines.x, lines.measured, "o-", color=colour, label=str(method))
                axes.fill_between(lines.x, lines.low, lines.high, color=colour, alpha=0.08, lw=0)
            ticks = np.unique(table.x)
            if ticks[-1] > 8 * ticks[0]:
                axes.set_xscale("log")
                axes.minorticks_off()
            axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
            axes.set(xlabel=x_label, ylabel=y_label)
        panels[0].legend()
    return figure


def grouped_bars(
    table: pd.DataFrame, groups: Mapping[str, str], y_label: str = "mAP@0.5 (%)"
) -> Plot:
    """One panel for each prefix of the metrics, such as "motion/", with one bar a row."""
    parts = {prefix: table[table.metric.str.startswith(prefix)] for prefix in groups}
    parts = {prefix: lines for prefix, lines in parts.items() if len(lines)}
    widths = [lines.metric.nunique() for lines in parts.values()]
    with plot(3.5 + sum(widths), 3.8) as figure:
        panels = figure.subplots(1, len(parts), width_ratios=widths, sharey=True, squeeze=False)[0]
        for axes, (prefix, lines) in zip(panels, parts.items(), strict=True):
            _bars(axes, lines.assign(metric=lines.metric.str.removeprefix(prefix)))
            axes.set(xlabel=groups[prefix], ylabel=y_label)
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right upper")
    return figure


def _bars(axes: Axes, lines: pd.DataFrame) -> None:
    palette = {row: colour_of(row) for row in lines.row}
    sns.barplot(lines, x="metric", y="measured", hue="row", palette=palette, saturation=1, ax=axes)
    if legend := axes.get_legend():
        legend.remove()


def effects(claims: pd.DataFrame, parts: Mapping[str, pd.DataFrame] | None = None) -> Plot:
    """Each claim's paired effect and interval, beside the paper's, coloured by verdict.

    `parts` gives each panel's axis label and claims. By default they are DAFA's accuracy and time.
    """
    timed = claims.source.str.endswith(", ms")
    parts = parts or {
        "effect, in points": claims[~timed & claims.paper_effect.notna()],
        "effect on the time for a frame, in ms (the paper's, on a GPU, is not drawn)": claims[
            timed
        ],
    }
    heights = [len(lines) + 1 for lines in parts.values()]
    with plot(10, 1.8 + 0.25 * sum(heights)) as figure:
        panels = figure.subplots(len(parts), height_ratios=heights, squeeze=False)[:, 0]
        for axes, (label, lines) in zip(panels, parts.items(), strict=True):
            places, colours = np.arange(len(lines)), list(lines.verdict.map(VERDICT_COLOURS))
            axes.axvline(0, color="black", linewidth=1)
            axes.hlines(places, lines.low, lines.high, colours, linewidth=2)
            axes.scatter(lines.measured_effect, places, color=colours, zorder=3)
            axes.set_yticks(places, list(lines.claim), fontsize=9)
            axes.set(xlabel=label, ylim=(len(lines) - 0.5, -0.5))
        quoted = next(iter(parts.values())).paper_effect
        panels[0].scatter(quoted, np.arange(len(quoted)), marker="x", color="black", label="paper")
        for name, colour in VERDICT_COLOURS.items():
            panels[0].plot([], [], "o-", color=colour, label=name)
        figure.legend(loc="outside upper center", ncols=5)
    return figure
