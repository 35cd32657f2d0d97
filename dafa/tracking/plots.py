"""Success and precision plots, scores by attribute, and strips of tracked frames."""

from collections.abc import Iterable, Mapping
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes

from dafa.tracking.colour import painter
from dafa.tracking.metrics import (
    ATTRIBUTES,
    DISTANCE_THRESHOLDS,
    OVERLAP_THRESHOLDS,
    Curves,
    has_box,
)
from dafa.tracking.sequence import Sequence, corners
from dafa.viz.pictures import draw_box, show_image
from dafa.viz.style import BLUE, GREEN, GREY, ORANGE, PURPLE, RED, SKY, Plot, plot

_COLOURS = {
    "bae-net se": SKY,
    "bae-net": BLUE,
    "vital": ORANGE,
    "mdnet": GREEN,
    "csr": PURPLE,
    "kcf": GREY,
}
# For any other tracker, from Paul Tol's palette, which colour-blind readers can also use.
_SPARE = (RED, "#117733", "#882255", "#999933", "#332288", "#44AA99", "#222222", "#AA4499")


def tracker_colours(names: Iterable[str]) -> dict[str, str]:
    """A known tracker keeps its colour in every figure, by how its name starts."""
    spare = cycle(_SPARE)
    return {
        name: next((c for start, c in _COLOURS.items() if name.lower().startswith(start)), "")
        or next(spare)
        for name in names
    }


def curves_figure(curves: Mapping[str, Curves], title: str = "") -> Plot:
    """The precision plot and the success plot. A tracker on false colour is dashed."""
    with plot(11, 4.4 + 0.1 * max(len(curves) - 6, 0)) as figure:
        precision, success = figure.subplots(1, 2, sharey=True)
        draw_curves(precision, curves, "precision")
        draw_curves(success, curves, "success")
        precision.set(ylabel="share of frames")
        if title:
            figure.suptitle(title)
    return figure


def draw_curves(axes: Axes, curves: Mapping[str, Curves], kind: str) -> None:
    """The "precision" or "success" plot, with the trackers ranked by its score in the legend."""
    thresholds, metric, title, label, corner = _PANELS[kind]
    colours = tracker_colours(curves)
    for name in sorted(curves, key=lambda name: -getattr(curves[name], metric)):
        axes.plot(
            thresholds,
            getattr(curves[name], kind),
            "--" if "false colour" in name else "-",
            color=colours[name],
            label=f"[{getattr(curves[name], metric):.3f}] {name}",
        )
    axes.set(title=title, xlabel=label, xlim=(0, thresholds[-1]), ylim=(0, 1.01))
    axes.legend(loc=corner, fontsize=8)


_PANELS: dict[str, tuple[Any, ...]] = {
    "precision": (
        DISTANCE_THRESHOLDS,
        "dp20",
        "Precision [DP@20]",
        "centre error is under this many pixels",
        "lower right",
    ),
    "success": (OVERLAP_THRESHOLDS, "auc", "Success [AUC]", "IoU is at least this", "lower left"),
}


def attribute_figure(curves: Mapping[str, Mapping[str, Curves]]) -> Plot:
    """AUCs, from each tracker's `by_attribute`."""
    table = pd.DataFrame(
        {
            tracker: {ATTRIBUTES.get(name, name): one.auc for name, one in attributes.items()}
            for tracker, attributes in curves.items()
        }
    )
    with plot(3.5 + 1.1 * len(curves), 1.6 + 0.32 * len(table), "white") as figure:
        axes = figure.subplots()
        sns.heatmap(table, annot=True, fmt=".3f", cmap="Blues", cbar_kws={"label": "AUC"}, ax=axes)
        axes.set(xlabel="tracker", ylabel="sequences with")
    return figure


def strips(
    sequence: Sequence, boxes: Mapping[str, np.ndarray] | None = None, shown: int = 4
) -> Plot:
    """Evenly spaced frames with the truth, dashed, and each tracker's boxes (N, 4)."""
    height, width = sequence.frames[0].shape[:2]
    side = 11 / shown
    with plot(11, min(side * height / width, 5) + 0.8) as figure:
        colours = tracker_colours(boxes or {})
        panels = figure.subplots(1, min(shown, len(sequence.frames)), squeeze=False)[0]
        draw_strip(panels, sequence, boxes or {}, colours)
        name_boxes(figure, colours, truth=sequence.truth is not None)
    return figure


def name_boxes(figure: Plot, colours: Mapping[str, str], truth: bool = True) -> None:
    """A legend below strips."""
    for name, colour in colours.items():
        figure.axes[0].plot([], [], color=colour, label=name)
    if truth:
        figure.axes[0].plot([], [], "--", color=GREY, label="truth (white)")
    if colours or truth:
        figure.legend(loc="outside lower center", ncols=6, frameon=False)


def draw_strip(
    panels: np.ndarray,
    sequence: Sequence,
    boxes: Mapping[str, np.ndarray],
    colours: Mapping[str, str],
) -> None:
    paint = painter(sequence.frames[0], sequence.wavelengths)
    numbers = np.linspace(0, len(sequence.frames) - 1, len(panels)).round().astype(int).tolist()
    for axes, number in zip(panels, numbers, strict=True):
        show_image(axes, paint(sequence.frames[number]), f"{sequence.name}, frame {number}")
        for name, track in reversed(list(boxes.items())):  # the first goes on top
            if has_box(track[number]):
                draw_box(axes, corners(track[number]), colours[name])
        if sequence.truth is not None and has_box(sequence.truth[number]):
            draw_box(axes, corners(sequence.truth[number]), "white", dashed=True)
