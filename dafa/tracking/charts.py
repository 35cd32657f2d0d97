"""Figures of BAE-Net's report, from its tidy tables and cached tracks."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from dafa.tracking import plots
from dafa.tracking.cases import FALSE_COLOUR
from dafa.tracking.metrics import ATTRIBUTES
from dafa.tracking.study import Entry, TrackingStudy
from dafa.viz import charts
from dafa.viz.style import BLUE, GREY, SKY, Plot, plot

FORM_COLOURS = {"autoencoder": BLUE, "squeeze-excitation": SKY}
STRIP_FRAMES = 4


def band_weights(table: pd.DataFrame) -> Plot:
    """Each band's weight under each form of attention, with its interval."""
    names = list(dict.fromkeys(table.row))
    places = np.arange(len(names))
    with plot(7, 1.3 + 0.3 * len(names)) as figure:
        axes = figure.subplots()
        for number, (form, lines) in enumerate(table.groupby("metric", sort=False)):
            at, colour = places + 0.3 * number - 0.15, FORM_COLOURS[str(form)]
            axes.hlines(at, lines.low, lines.high, colour)
            axes.scatter(lines.measured, at, color=colour, label=form, zorder=3)
        for place in places[[name.endswith("noise") for name in names]]:
            axes.axhspan(place - 0.5, place + 0.5, color=GREY, alpha=0.15, linewidth=0)
        axes.axvline(100 / len(names), color="black", linestyle="--", linewidth=1)
        axes.set_yticks(places, names)
        axes.set(xlabel="share of the attention (%), with 95% intervals")
        axes.set_ylim(len(names) - 0.5, -0.5)
        figure.legend(loc="outside upper center", ncols=2)
    return figure


def scores(table: pd.DataFrame) -> Plot:
    """Our AUCs and the slides', each on its own axis."""
    trackers = {row: row.removesuffix(" colour").removesuffix(" false") for row in table.row}
    colours = plots.tracker_colours(dict.fromkeys(trackers.values()))
    return charts.beside_paper(table, "auc", colours={r: colours[t] for r, t in trackers.items()})


def gains(table: pd.DataFrame) -> Plot:
    """What each ablation gains on BAE-Net."""
    figure = charts.beside_paper(table, "auc_gain", colours=dict.fromkeys(table.row, BLUE))
    figure.axes[0].axvline(0, color="black", linewidth=1)
    return figure


def by_attribute(study: TrackingStudy, entries: Iterable[Entry]) -> Plot:
    titles = {"": f"any ({len(study.test)})"}
    titles |= {a: f"{ATTRIBUTES.get(a, a)} ({len(among)})" for a, among in study.attributes.items()}
    columns = {entry.name.replace(" ", "\n", 1): entry for entry in entries}
    return plots.attribute_figure(
        {
            name: {title: study.mean_curves(entry, a) for a, title in titles.items()}
            for name, entry in columns.items()
        }
    )


def strips(study: TrackingStudy, chosen: Sequence[int], entries: Sequence[Entry]) -> Plot:
    """A line of frames for each of the chosen test sequences, with the first seed's boxes."""
    boxes = {entry.name: study.boxes(entry) for entry in entries}
    colours = plots.tracker_colours(boxes)
    shown = [study.test[index].views[FALSE_COLOUR] for index in chosen]
    height, width = shown[0].frames[0].shape[:2]
    with plot(11, len(chosen) * (11 / STRIP_FRAMES * height / width + 0.3) + 0.5) as figure:
        lines = figure.subplots(len(chosen), STRIP_FRAMES, squeeze=False)
        for panels, index, sequence in zip(lines, chosen, shown, strict=True):
            plots.draw_strip(panels, sequence, {n: b[index] for n, b in boxes.items()}, colours)
        plots.name_boxes(figure, colours)
    return figure


def effects(claims: pd.DataFrame) -> Plot:
    """The claims that could be measured, with those about the bands on an axis of their own."""
    measured = claims[claims.measured_effect.notna()]
    of_bands = measured.source.str.contains("%")
    panels = {
        "effect, in points of AUC or DP@20": measured[~of_bands],
        "effect, in points of weight or of correlation": measured[of_bands],
    }
    return charts.effects(claims, panels)
