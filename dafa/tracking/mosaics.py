"""Snapshot mosaics: grey images in which each small block of pixels holds one pixel's bands."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dafa.errors import UserError


@dataclass(frozen=True)
class Mosaic:
    block: int
    bands: int

    def cube(self, image: np.ndarray) -> np.ndarray:
        """(B H, B W) to (H, W, L), with cube[y, x, B r + c] = image[B y + r, B x + c]."""
        height, width = len(image) // self.block, image.shape[1] // self.block
        blocks = image.reshape(height, self.block, width, self.block).swapaxes(1, 2)
        return np.ascontiguousarray(blocks.reshape(height, width, -1)[..., : self.bands])

    def image(self, cube: np.ndarray) -> np.ndarray:
        """The inverse of `cube`, for a mosaic that drops no band."""
        blocks = cube.reshape(*cube.shape[:2], self.block, self.block).swapaxes(1, 2)
        return blocks.reshape(len(cube) * self.block, -1)

    def divides(self, image: np.ndarray) -> bool:
        return not (len(image) % self.block or image.shape[1] % self.block)

    def check(self, image: np.ndarray, path: Path) -> None:
        if not self.divides(image):
            raise UserError(
                f"{path} is {image.shape[1]} x {len(image)} pixels, which does not divide into the "
                f"{self.block} x {self.block} blocks of its mosaic. Was it cropped or resized? "
                "If it is a plain grey image, give --mosaic none."
            )


FOUR_BY_FOUR = Mosaic(4, 16)
MOSAICS = {"4x4": FOUR_BY_FOUR, "5x5": Mosaic(5, 25), "rednir": Mosaic(4, 15), "none": None}
FOLDER_MOSAICS = {"hsi": "4x4", "hsi-vis": "4x4", "hsi-nir": "5x5", "hsi-rednir": "rednir"}

TILE = 80  # pixels: whole blocks of either size
MOST_TILES = 150
# Whole frames of real grey video reach 1.1, and real mosaics 17 or more. Between, the user says.
PLAIN, PATTERNED = 1.7, 6.0


def pattern_strength(image: np.ndarray, block: int) -> float:
    """How far the power at a mosaic's frequencies stands above that beside them: near 1 if not.

    Bands differ, so a mosaic repeats every `block` pixels. What repeats every two, as Bayer
    filters and interlacing do, is left out. The median ignores a fence or a tiled floor.
    """
    if min(image.shape) < TILE:
        return 1.0
    stride = max(TILE // 4, int((image.size / MOST_TILES) ** 0.5))
    tiles = sliding_window_view(image, (TILE, TILE))[::stride, ::stride].reshape(-1, TILE, TILE)
    taper = np.hanning(TILE + 1)[:-1]
    powers = np.abs(np.fft.fft2(tiles * np.outer(taper, taper))) ** 2
    # A geometric mean, so that a few tiles of high contrast do not decide. Flat ones give 1.
    power = np.exp(np.log(powers + 1e-12 * powers.max() + 1e-30).mean(0))

    steps = np.arange(block) * TILE // block
    rows, columns = np.array(
        [(r, c) for r in steps for c in steps if (2 * r % TILE or 2 * c % TILE)]
    ).T
    # The stronger of the two directions, since straight edges raise whole rows and columns.
    beside = np.maximum(
        power[rows - 3, columns] + power[rows + 3, columns],
        power[rows, columns - 3] + power[rows, columns + 3],
    )
    doubt = np.exp(TILE / image.size**0.5)  # what chance can reach in a small image
    return float(np.median(2 * power[rows, columns] / beside) / doubt)


def seen_in(image: np.ndarray) -> tuple[str, float]:
    """The mosaic whose pattern is the stronger in a grey image, and its strength."""
    strengths = {"4x4": pattern_strength(image, 4), "5x5": pattern_strength(image, 5)}
    return max(strengths.items(), key=lambda item: item[1])
