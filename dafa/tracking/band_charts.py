"""The band explorer's small charts, drawn on a canvas."""

import numpy as np

from dafa.viz.style import PALETTE
from dafa.viz.widgets.canvas import FAINT, INK, PALE, PAPER, Area, Canvas

MOST_LABELS = 16


def group_colour(group: int) -> str:
    return PALETTE[group % len(PALETTE)]


def draw_spectra(
    canvas: Canvas,
    area: Area,
    lines: list[tuple[np.ndarray, str, str]],
    wavelengths: np.ndarray | None,
) -> None:
    """Lines of (values, colour, meaning), by wavelength or, where that is unknown, by band."""
    places = np.arange(len(lines[0][0])) if wavelengths is None else wavelengths
    order = np.argsort(places)
    values = np.array([line[0] for line in lines], float)
    low, high = min(values.min(), 0), max(values.max(), 0)
    _axes(canvas, area, f"{low:.4g}", f"{high:.4g}", f"{places.min():.0f}", f"{places.max():.0f}")
    _below(canvas, area, "band" if wavelengths is None else "wavelength (nm)")
    for row, (_, colour, _) in zip(values, lines, strict=True):
        across = (places - places.min()) / (np.ptp(places) or 1)
        points = _spread(area.inset(4), across[order], (row[order] - low) / (high - low or 1))
        canvas.line(points, colour, 1.5)
        canvas.marks(points, "dot", colour, 2)
    canvas.legend(area.x, area.bottom + 18, [("dot", colour, name) for _, colour, name in lines])


def draw_weights(canvas: Canvas, area: Area, weights: np.ndarray, groups: np.ndarray) -> None:
    """A bar for each band, from the highest weight to the lowest. A band in no group is pale."""
    colours = {int(band): group_colour(n) for n, bands in enumerate(groups) for band in bands}
    _axes(canvas, area, "0", f"{weights.max():.2f}", "", "")
    width, every = area.width / len(weights), -(-len(weights) // MOST_LABELS)
    for place, band in enumerate(np.argsort(-weights, kind="stable").tolist()):
        height = max(area.height * weights[band] / (weights.max() or 1), 2)
        bar = Area(area.x + (place + 0.1) * width, area.bottom - height, 0.8 * width, height)
        canvas.fill(bar, colours.get(band, PALE))
        if place % every == 0:
            canvas.text(bar.x + bar.width / 2, area.bottom + 2, str(band), FAINT, 10, align=0.5)
    canvas.text(area.x + area.width / 2, area.bottom + 16, "band, by rank", FAINT, 11, align=0.5)


def draw_overlaps(
    canvas: Canvas, area: Area, result: np.ndarray, weak: np.ndarray, frame: int
) -> None:
    """IoUs through the sequence: the result's (N,), and the weak trackers' (N, G)."""
    last = max(len(result) - 1, 1)
    _axes(canvas, area, "0", "1", "0", str(len(result) - 1))
    _below(canvas, area, "frame")
    shown = np.arange(0, len(result), max(len(result) // round(area.width), 1))
    for group, row in enumerate(weak.T):
        canvas.line(_spread(area, shown / last, row[shown]), group_colour(group))
    canvas.line(_spread(area, shown / last, result[shown]), INK, 2)
    canvas.line(_spread(area, np.full(2, frame / last), np.array([0, 1])), FAINT, 1.5)


def _axes(canvas: Canvas, area: Area, low: str, high: str, left: str, right: str) -> None:
    canvas.fill(area, PAPER)
    canvas.text(area.x - 4, area.y - 2, high, FAINT, 10, align=1)
    canvas.text(area.x - 4, area.bottom - 12, low, FAINT, 10, align=1)
    canvas.text(area.x, area.bottom + 2, left, FAINT, 10)
    canvas.text(area.right, area.bottom + 2, right, FAINT, 10, align=1)


def _below(canvas: Canvas, area: Area, label: str) -> None:
    canvas.text(area.x + area.width / 2, area.bottom + 2, label, FAINT, 11, align=0.5)


def _spread(area: Area, across: np.ndarray, up: np.ndarray) -> np.ndarray:
    return np.stack([area.x + across * area.width, area.bottom - up * area.height], axis=1)
