"""Boxes and their names, drawn onto a frame."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from dafa.boxes import Detections

# The light colours of Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#E69F00", "#56B4E9", "#009E73", "#F0E442", "#D55E00", "#CC79A7")


def draw_boxes(image: np.ndarray, found: Detections, classes: Sequence[str]) -> np.ndarray:
    """A copy of the image with its detections, the most confident on top."""
    canvas = Image.fromarray(image)
    pen, line = ImageDraw.Draw(canvas), max(round(max(canvas.size) / 400), 1)
    font = load_font(max(7 * line, 10))
    for row in np.argsort(found.scores):
        box, label = found.boxes[row].tolist(), found.labels[row]
        colour, text = COLOURS[label % len(COLOURS)], f"{classes[label]} {found.scores[row]:.2f}"
        _, _, width, height = pen.textbbox((0, 0), text, font)
        left, top = max(min(box[0], canvas.width - width), 0), max(box[1] - height, 0)
        pen.rectangle(box, outline=colour, width=line)
        pen.rectangle((left, top, left + width, top + height), fill=colour)
        pen.text((left, top), text, "black", font)
    return np.asarray(canvas)


@cache
def load_font(pixels: int, bold: bool = False) -> ImageFont.FreeTypeFont:
    """Matplotlib's font, since Pillow's own has few letters beyond ASCII."""
    from matplotlib import get_data_path

    name = "DejaVuSans-Bold.ttf" if bold else "DejaVuSans.ttf"
    return ImageFont.truetype(Path(get_data_path(), "fonts", "ttf", name), pixels)
