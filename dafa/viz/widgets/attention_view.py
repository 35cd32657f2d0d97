"""The attention explorer's picture: a detection, its class scores, and what it read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dafa.boxes import Detections
from dafa.inference.traces import StageTrace
from dafa.viz.pictures import caption
from dafa.viz.style import BLUE, GREY, PURPLE, RED
from dafa.viz.widgets.album import Album, Grid
from dafa.viz.widgets.canvas import FAINT, INK, PALE, WIDTH, Area, Canvas
from dafa.viz.widgets.explorer import View

CARDS, RUNNERS_UP, LISTED_CLASSES = 4, 20, 4
SERIES = {
    "emptied": ("without memory", GREY),
    "whole": ("with memory", BLUE),
    "edited": ("after your removals", PURPLE),
}


@dataclass(frozen=True, eq=False)
class Focus:
    """One proposal of one frame, at one stage."""

    frame: int
    listed: Detections  # the frame's detections; `tracks` holds the proposal behind each
    proposal: int | None  # none if nothing was detected
    stage: StageTrace
    head: int | None  # none for the mean of all
    scores: Mapping[str, np.ndarray]  # class scores of every proposal, under some of SERIES
    removed: Detections

    @cached_property
    def weights(self) -> np.ndarray:
        if self.proposal is None:
            return np.empty(0)
        weights = self.stage.weights[:, self.proposal]
        return weights.mean(0) if self.head is None else weights[self.head]

    @cached_property
    def ranking(self) -> np.ndarray:
        """The keys that got any weight, from the most attended."""
        return np.argsort(-self.weights, kind="stable")[: np.count_nonzero(self.weights)]


def draw_attention(focus: Focus, own: Album, keys: Album, classes: Sequence[str]) -> View:
    canvas, video = Canvas(664), own.video
    where = f"{video.name}, {caption(video, focus.frame)}"
    scene = Area(0, 22, 440, 280)
    canvas.heading(scene, where)
    _draw_scene(canvas, scene, focus, own, classes)
    if focus.proposal is None:
        return canvas, f"{where}. Nothing is detected here."
    scores = _draw_scores(canvas, Area(470, 22, WIDTH - 470, 280), focus, classes)
    reads = _draw_keys(canvas, focus, keys)
    return canvas, f"{where}. {scores} {reads}"


def _draw_scene(
    canvas: Canvas, area: Area, focus: Focus, album: Album, classes: Sequence[str]
) -> None:
    shown, truth = album.show(canvas, area, focus.frame), album.video.truth_at(focus.frame)
    shown.truth(truth)
    listed = focus.listed
    for row in np.argsort(listed.tracks == focus.proposal, kind="stable"):  # the chosen on top
        if listed.tracks[row] == focus.proposal:
            name = f"{row + 1}: {classes[listed.labels[row]]} {listed.scores[row]:.2f}"
            shown.box(listed.boxes[row], BLUE, name, 3)
        else:
            shown.box(listed.boxes[row], GREY, str(row + 1), 1)
    names = ", ".join(classes[label] for label in dict.fromkeys(truth.labels))
    key = "Blue: the chosen detection." + (f" Dashed: the truth ({names})." if names else "")
    canvas.text(area.x, area.bottom + 4, key, FAINT, 11, room=area.width)


def _draw_scores(canvas: Canvas, area: Area, focus: Focus, classes: Sequence[str]) -> str:
    """The likeliest classes under any of the memories, and the background."""
    canvas.heading(area, "Class scores of the chosen detection")
    scores = {kind: focus.scores[kind][focus.proposal] for kind in SERIES if kind in focus.scores}
    series = SERIES if "emptied" in scores else {"whole": ("with the nearby frames", BLUE)}
    names, background = [*classes, "background"], len(classes)
    peak = np.max(list(scores.values()), 0)[:background]
    labels = np.argsort(-peak, kind="stable")[:LISTED_CLASSES].tolist()
    labels.sort(key=lambda label: -scores["whole"][label])
    for row, label in enumerate([*labels, background]):
        y = area.y + 6 + 55 * row
        middle = y + 7.5 * len(scores) - 8
        canvas.text(area.x + 104, middle, names[label], align=1, room=104)
        for number, (kind, values) in enumerate(scores.items()):
            track = Area(area.x + 114, y + 15 * number, area.width - 150, 13)
            canvas.bar(track, float(values[label]), series[kind][1])
            canvas.text(area.right, track.y, f"{values[label]:.2f}", size=11, align=1)
    canvas.legend(area.x, area.bottom + 4, [("square", *series[kind][::-1]) for kind in scores])

    def best(values: np.ndarray) -> str:
        label = values[:background].argmax()
        return f"{names[label]} {values[label]:.2f}"

    told = ", ".join(f"{best(values)} {series[kind][0]}" for kind, values in scores.items())
    return f"The likeliest class is {told}."


def _draw_keys(canvas: Canvas, focus: Focus, album: Album) -> str:
    stage, ranking, weights = focus.stage, focus.ranking, focus.weights
    in_memory = stage.name.startswith("global")
    pool = "entries in the memory" if in_memory else "proposals of the nearby frames"
    head = "mean of its heads" if focus.head is None else f"head {focus.head + 1}"
    reads = f"Stage {stage.name}, {head}, reads {len(stage.keys)} {pool}"
    canvas.fill(Area(0, 330, WIDTH, 0.5), PALE)
    canvas.heading(Area(0, 360, WIDTH, 0), f"{reads}. It attends most to these:")

    top = stage.keys[ranking[: CARDS + RUNNERS_UP]]
    album.read(top.frames)
    for number, key in enumerate(ranking[:CARDS]):
        frame, box = int(stage.keys.frames[key]), stage.keys.boxes[key]
        card = Area(number * 228, 380, 216, 138)
        label = f"Entry {number + 1}" if in_memory else f"Key {number + 1}"
        used = canvas.text(card.x, card.y - 17, label, BLUE, bold=True)
        times = f"weight {weights[key]:.3f} ({weights[key] * len(weights):.1f} x even)"
        canvas.text(card.x + used + 6, card.y - 16, times, size=11, room=card.width - used - 6)
        album.show(canvas, card, frame).box(box, BLUE, thickness=2.5)
        origin = f"from {caption(album.video, frame)}"
        canvas.text(card.x, card.bottom + 3, origin, FAINT, 11, room=card.width)
    if not len(ranking):
        canvas.text(0, 366, "nothing", FAINT)

    if len(top) > CARDS:
        grid = Grid.holding(RUNNERS_UP, Area(90, 546, WIDTH - 90, 40))
        canvas.text(0, 550, "Next most")
        canvas.text(0, 587, "weight", FAINT, 10)
        album.show_crops(canvas, grid, top[CARDS:])
        for cell, key in enumerate(ranking[CARDS : len(top)]):
            canvas.text(grid.cell(cell).x + 19, 587, f"{weights[key]:.3f}", INK, 10, align=0.5)
    if in_memory:
        canvas.text(0, 622, f"Removed: {len(focus.removed)}", RED if len(focus.removed) else FAINT)
    if in_memory and len(focus.removed):
        grid = Grid.holding(len(focus.removed), Area(90, 612, WIDTH - 90, 48), 40)
        album.show_crops(canvas, grid, focus.removed)

    told = f"{reads}"
    if len(ranking):
        told += f"; the strongest, from frame {top.frames[0]}, has weight {weights.max():.3f}"
    return f"{told}. Entries removed: {len(focus.removed)}." if len(focus.removed) else f"{told}."
