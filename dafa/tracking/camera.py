"""The simulator's cameras: one of 16 bands, modelled on imec's 4 x 4 mosaics, and one of colour."""

from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from dafa.errors import UserError
from dafa.tracking.spectra import FIRST_BAND, LAST_BAND, bell, colour_responses, daylight

BANDS = 16
REDUNDANT_BANDS = 2
LEAK = 0.45  # of a band's signal comes from outside its peak, as in the measured responses
GRAIN = 0.29  # noise over the square root of the grey level, as in real 8-bit mosaics
COLOUR_GRAIN = 0.1  # a colour filter passes about ten times the light
NOISE_BAND_LEVEL, NOISE_BAND_SPREAD = 70.0, 25.0  # like a band that sees a scene
WHITE = 255.0
GAMMA = 2.2
_SPARE_DRAWS = 2**18


@dataclass(frozen=True, eq=False)
class Camera:
    responses: np.ndarray  # (L, W) from reflectance in daylight to a share of white
    grain: np.ndarray  # (L,)
    wavelengths: np.ndarray | None = None  # (L,) the centres that its maker would state
    noise_bands: tuple[int, ...] = ()  # these record nothing of the scene
    redundant_bands: tuple[tuple[int, int], ...] = ()  # pairs that see nearly the same
    gamma: float = 1.0

    def levels(self, reflectances: np.ndarray) -> np.ndarray:
        """(..., W) to (..., L) grey levels, before noise."""
        return (WHITE * reflectances @ self.responses.T).clip(0).astype(np.float32)

    def record(self, levels: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """(H, W, L) float32 grey levels as the uint8 frame that it stores. Overwrites `levels`."""
        # A stretch of one long draw, since drawing afresh would take most of a frame's time.
        start = random.integers(_SPARE_DRAWS)
        draws = _normal_draws(levels.size + _SPARE_DRAWS)[start : start + levels.size]
        levels[..., self.noise_bands] = NOISE_BAND_LEVEL
        rows = levels.reshape(len(levels), -1)
        noise = np.sqrt(rows)
        noise *= np.tile(self.grain.astype(np.float32), levels.shape[1])
        noise *= draws.reshape(rows.shape)
        rows += noise
        np.maximum(rows, 0, out=rows)
        if self.gamma != 1:
            rows = WHITE * (rows / WHITE) ** (1 / self.gamma)
        return cv2.convertScaleAbs(rows).reshape(levels.shape)


def spectral_camera(model: int = 0, noise_bands: int = 3) -> Camera:
    """Each `model` has its own band order, and its own places for noisy and redundant bands."""
    if not 0 <= noise_bands <= (most := BANDS - 2 * REDUNDANT_BANDS):
        raise UserError(
            f"The simulated camera can have 0 to {most} noise bands, not {noise_bands}."
        )
    random = np.random.default_rng([model, BANDS])
    distinct = np.linspace(FIRST_BAND, LAST_BAND, BANDS - REDUNDANT_BANDS)
    doubled = random.choice(distinct[1:-1], REDUNDANT_BANDS, replace=False)
    rising = np.sort([*distinct, *(doubled + 1)])
    centres = random.permutation(rising.reshape(4, 4)).ravel()  # a mosaic's rows are in no order
    pairs = tuple((int(np.argmax(centres == c)), int(np.argmax(centres == c + 1))) for c in doubled)

    peaks = bell(centres[:, None], random.uniform(10, 18, (BANDS, 1)) / 2.355)  # from half heights
    peaks /= peaks.sum(1, keepdims=True)
    responses = ((1 - LEAK) * peaks + LEAK * peaks.mean(0)) * daylight()
    responses /= responses.sum(1, keepdims=True)
    grain = GRAIN / np.sqrt(random.uniform(0.4, 1, BANDS))  # a weak band is amplified, noise too

    dead = np.sort(random.permutation(np.setdiff1d(range(BANDS), pairs))[:noise_bands])
    responses[dead], grain[dead] = 0, NOISE_BAND_SPREAD / np.sqrt(NOISE_BAND_LEVEL)
    return Camera(responses, grain, centres, tuple(dead.tolist()), pairs)


def colour_camera() -> Camera:
    return Camera(colour_responses(), np.full(3, COLOUR_GRAIN), gamma=GAMMA)


@lru_cache(maxsize=4)
def _normal_draws(count: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(count, np.float32)
