"""The attention explorer's picture: a detection, its class scores, and what it read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dafa.boxes import Detections
from dafa.inference.traces import StageTrace
from dafa.viz.pictures import caption
from dafa.viz.style import BLUE, GREY, PURPLE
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
        return self.stage.weights_of(self.proposal, self.head)

    @cached_property
    def ranking(self) -> np.ndarray:
        """The keys that got any weight, from the most attended."""
        return np.argsort(-self.weights, kind="stable")[: np.count_nonzero(self.weights)]


def is_global(stage: str) -> bool:
    return stage.startswith("global")


def name_detections(listed: Detections, classes: Sequence[str]) -> list[str]:
    pairs = enumerate(zip(listed.labels, listed.scores, strict=True), start=1)
    return [f"{number}: {classes[label]} {score:.2f}" for number, (label, score) in pairs]


def draw_attention(focus: Focus, own: Album, memory: Album, classes: Sequence[str]) -> View:
    canvas, video = Canvas(656 if len(focus.removed) else 606), own.video
    where = f"{video.name}, {caption(video, focus.frame)}"
    scene = Area(0, 22, 440, 280)
    canvas.heading(scene, where)
    _draw_scene(canvas, scene, focus, own, classes)
    if focus.proposal is None:
        return canvas, f"{where}. Nothing is detected here."
    scores = _draw_scores(canvas, Area(470, 22, WIDTH - 470, 280), focus, classes)
    reads = _draw_keys(canvas, focus, memory if is_global(focus.stage.name) else own)
    told = f"{where}. {scores} {reads}"
    if count := len(focus.removed):
        canvas.text(0, 622, f"{count} removed", PURPLE)
        memory.show_crops(canvas, Grid.holding(count, Area(90, 612, WIDTH - 90, 40)), focus.removed)
        told += f" Entries removed: {count}."
    return canvas, told


def _draw_scene(
    canvas: Canvas, area: Area, focus: Focus, album: Album, classes: Sequence[str]
) -> None:
    shown, truth = album.show(canvas, area, focus.frame), album.video.truth_at(focus.frame)
    shown.truth(truth)
    listed = focus.listed
    chosen, named = listed.tracks == focus.proposal, name_detections(listed, classes)
    shown.named_boxes(
        [(listed.boxes[row], BLUE, named[row]) for row in np.flatnonzero(chosen)]
        + [(listed.boxes[row], GREY, str(row + 1)) for row in np.flatnonzero(~chosen)],
        halo=True,
    )
    names = ", ".join(classes[label] for label in dict.fromkeys(truth.labels))
    key = "Blue: chosen. Grey: other detections." + (
        f" Dashed: the truth ({names})." if names else ""
    )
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
    in_memory = is_global(stage.name)
    pool = "entries in the memory" if in_memory else "nearby proposals"
    head = "mean of its heads" if focus.head is None else f"head {focus.head + 1}"
    reads = f"Stage {stage.name}, {head}, reads {len(stage.keys)} {pool}"
    canvas.fill(Area(0, 330, WIDTH, 0.5), PALE)
    canvas.heading(Area(0, 358, 660, 0), f"{reads}. Most attended:")
    if len(ranking):
        even = f"Spread evenly, each would weigh {1 / len(weights):.3f}."
        canvas.text(WIDTH, 340, even, FAINT, 11, align=1)

    top = stage.keys[ranking[: CARDS + RUNNERS_UP]]
    album.read(top.frames)
    for number, key in enumerate(ranking[:CARDS]):
        frame, box = int(stage.keys.frames[key]), stage.keys.boxes[key]
        card = Area(number * 228, 380, 216, 138)
        label = f"Entry {number + 1}" if in_memory else f"Key {number + 1}"
        used = canvas.text(card.x, card.y - 17, label, BLUE, bold=True)
        canvas.text(card.x + used + 8, card.y - 17, f"weight {weights[key]:.3f}")
        album.show(canvas, card, frame).box(box, BLUE, halo=True)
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
    if len(ranking):
        reads += f"; the strongest, from frame {top.frames[0]}, has weight {weights.max():.3f}"
    return f"{reads}."
