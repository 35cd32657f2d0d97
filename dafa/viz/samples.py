"""A sheet of labelled frames, to see by eye that the labels were read as they were meant."""

from itertools import zip_longest

import numpy as np

from dafa.data.dataset import Dataset
from dafa.viz.pictures import draw_box, show_image
from dafa.viz.style import PALETTE, YELLOW, Plot, plot

COLUMNS, SHOWN, MOST_SHOWN = 4, 12, 32
PREVIEW_SIDE = 640
COLOURS = [colour for colour in PALETTE if colour != YELLOW]  # white text is lost on that


def choose_samples(data: Dataset) -> list[tuple[int, int]]:
    """(video, frame) pairs. Classes take turns, and each goes through its videos in turn."""
    truth, rng, turns = data.truth, np.random.default_rng(0), []
    for label in np.unique(truth.labels):
        boxes = truth[rng.permutation(np.flatnonzero(truth.labels == label))]
        firsts = np.sort(np.unique(boxes.videos, return_index=True)[1])
        boxes = boxes[np.append(firsts, np.arange(len(boxes)))[:MOST_SHOWN]]
        turns.append(list(zip(boxes.videos.tolist(), boxes.frames.tolist(), strict=True)))
    pairs = dict.fromkeys(pair for turn in zip_longest(*turns) for pair in turn if pair)
    whole_rows = -(-len(turns) // COLUMNS) * COLUMNS
    return list(pairs)[: min(max(whole_rows, SHOWN), MOST_SHOWN)]


def sample_sheet(data: Dataset) -> Plot:
    samples = choose_samples(data)
    rows = -(-len(samples) // COLUMNS)
    with plot(3.2 * COLUMNS, 2.4 * rows) as figure:
        for place, (position, frame) in enumerate(samples, 1):
            video, axes = data.videos[position], figure.add_subplot(rows, COLUMNS, place)
            step = max(max(video.width, video.height) // PREVIEW_SIDE, 1)  # 4K would take gigabytes
            title = video.name[-28:] + (f", frame {frame}" if video.length > 1 else "")
            show_image(axes, video.frame(frame)[::step, ::step], title)
            truth = video.truth_at(frame)
            for box, label in zip(truth.boxes, truth.labels, strict=True):
                draw_box(axes, box / step, COLOURS[label % len(COLOURS)], data.classes[label])
    return figure
