"""Pictures and toy features for the lessons on tracking."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import roi_align

from dafa.tracking.camera import GAMMA
from dafa.tracking.spectra import colour_responses
from dafa.viz.pictures import draw_box, show_image
from dafa.viz.style import Plot, plot


def swatch(reflectance: np.ndarray) -> np.ndarray:
    """A small picture of a material's colour in daylight."""
    return np.tile((colour_responses() @ reflectance).clip(0, 1) ** (1 / GAMMA), (2, 5, 1))


def gallery(
    images: Mapping[str, Any],
    columns: int = 4,
    box: np.ndarray | None = None,
    unit: str = "",
    limits: tuple[float, float] | None = None,
) -> Plot:
    """Pictures in rows, with the corners `box` dashed. Grey ones with a `unit` get a colour bar."""
    arrays = [np.asarray(image) for image in images.values()]
    columns = min(columns, len(arrays))
    rows, (height, width) = -(-len(arrays) // columns), arrays[0].shape[:2]
    side = min(10 / columns, 3 * width / height, 5)
    with plot(columns * side + bool(unit), rows * (side * height / width + 0.35)) as figure:
        grid = figure.subplots(rows, columns, squeeze=False).ravel()
        for axes, title, image in zip(grid, images, arrays, strict=False):
            show_image(axes, image, title)
            axes.images[0].set(cmap="viridis" if unit else "gray", clim=limits)
            if box is not None:
                draw_box(axes, box, "white", dashed=True)
        for axes in grid[len(arrays) :]:
            axes.remove()
        if unit:
            figure.colorbar(grid[len(arrays) - 1].images[0], ax=figure.axes, label=unit)
    return figure


def cell_colours(frame: np.ndarray, boxes: np.ndarray) -> Tensor:
    """Toy features (N, 9, L) of corners (N, 4): the mean of each band in each of 3 x 3 cells."""
    pixels = torch.tensor(frame, dtype=torch.float32).permute(2, 0, 1)[None]
    pixels = (pixels - pixels.mean((2, 3), keepdim=True)) / pixels.std()
    cells = roi_align(pixels, [torch.tensor(boxes, dtype=torch.float32)], 3, aligned=True)
    return cells.flatten(2).transpose(1, 2)


def boxes_everywhere(frame: np.ndarray, box: np.ndarray) -> np.ndarray:
    """(H, W, 4): the corners of a box of this one's size, centred on each pixel."""
    y, x = np.indices(frame.shape[:2]) + 0.5
    half = (box[2:] - box[:2]) / 2
    return np.stack([x, y, x, y], axis=-1) + np.concatenate([-half, half])
