"""Random boxes round a target: candidates, and samples to learn from. Boxes are corners."""

import numpy as np
from numpy.random import Generator

from dafa.boxes import overlap


def centre_and_sides(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]


def box_at(centre: np.ndarray, sides: np.ndarray) -> np.ndarray:
    return np.concatenate([centre - sides / 2, centre + sides / 2], -1)


def candidates(
    box: np.ndarray, count: int, shift: float, scale_step: float, rng: Generator
) -> np.ndarray:
    """Gaussian boxes: at most `shift` target sizes away, and `scale_step` larger or smaller."""
    centre, sides = centre_and_sides(box)
    steps = rng.normal(0, 0.5, (count, 3)).clip(-1, 1)
    moved = centre + shift * np.sqrt(sides.prod()) * steps[:, :2]
    return box_at(moved, sides * scale_step ** steps[:, 2:])


def sweep(box: np.ndarray, count: int, shift: float, rng: Generator) -> np.ndarray:
    """Boxes of the target's size, spread evenly up to `shift` target sizes away."""
    centre, sides = centre_and_sides(box)
    return box_at(centre + shift * np.sqrt(sides.prod()) * rng.uniform(-1, 1, (count, 2)), sides)


def positives(box: np.ndarray, count: int, rng: Generator, least: float = 0.7) -> np.ndarray:
    """Boxes whose IoU with the target is at least `least`."""
    centre, sides = centre_and_sides(box)
    steps = rng.normal(0, (1 - least) / 4, (4 * count + 16, 5))
    boxes = box_at(centre + sides * steps[:, :2], sides * np.exp(steps[:, 2:3] + steps[:, 3:] / 2))
    return np.resize(boxes[overlap(boxes, box) >= least], (count, 4))


def negatives(
    box: np.ndarray, bounds: np.ndarray, count: int, rng: Generator, most: float = 0.3
) -> np.ndarray:
    """Boxes all over `bounds` whose IoU with the target is at most `most`."""
    centre, sides = centre_and_sides(box)
    drawn = 4 * count + 64
    middle, extent = centre_and_sides(bounds)
    centres = middle + (extent - sides) * rng.uniform(-0.5, 0.5, (drawn, 2))
    boxes = box_at(centres, sides * 1.3 ** rng.uniform(-1, 1, (drawn, 1)))
    # A third lie on the target at the wrong size, or it would shrink to its most telling part.
    near = centre + sides * rng.normal(0, 0.2, (drawn, 2))
    boxes[::3] = box_at(near, sides * 2 ** rng.uniform(-1, 1, (drawn, 1)))[::3]
    return np.resize(boxes[overlap(boxes, box) <= most], (count, 4))


def corner_and_sides(boxes: np.ndarray) -> np.ndarray:
    """x1, y1, x2, y2 to x, y, w, h."""
    return np.concatenate([boxes[..., :2], boxes[..., 2:] - boxes[..., :2]], -1)
