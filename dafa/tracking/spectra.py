"""Light, materials and the eye, for the simulator. A spectrum is a row over `WAVELENGTHS`."""

import numpy as np
from scipy.special import expit

WAVELENGTHS = np.arange(400.0, 701.0, 5.0)  # nanometres
FIRST_BAND, LAST_BAND = 470.0, 620.0  # what the HOT benchmark's 16-band camera covers
DARKEST, BRIGHTEST = 0.01, 0.95  # reflectances
TWIN_DRAWS = 10

XYZ_TO_RGB = np.array(  # to linear sRGB
    [[3.2406, -1.5372, -0.4986], [-0.9689, 1.8758, 0.0415], [0.0557, -0.2040, 1.0570]]
)
# Wyman, Sloan and Shirley's fit of 2013: height, centre, and the widths below and above it.
_EYE_LOBES = (
    ((1.056, 599.8, 37.9, 31.0), (0.362, 442.0, 16.0, 26.7), (-0.065, 501.1, 20.4, 26.2)),
    ((0.821, 568.8, 46.9, 40.5), (0.286, 530.9, 16.3, 31.1)),
    ((1.217, 437.0, 11.8, 36.0), (0.681, 459.0, 26.0, 13.8)),
)


def bell(centre: float | np.ndarray, width: float | np.ndarray) -> np.ndarray:
    return np.exp(-0.5 * ((WAVELENGTHS - centre) / width) ** 2)


def daylight() -> np.ndarray:
    """A black body at 6,500 K, less some violet as in the sun's own light. Its peak is 1."""
    power = WAVELENGTHS**-5 / np.expm1(1.4388e7 / (WAVELENGTHS * 6500))
    power *= 1 - 0.24 * bell(413.0, 18.0)
    return power / power.max()


def colour_matching() -> np.ndarray:
    """(3, W): the CIE 1931 observer's x, y and z."""
    return np.array(
        [
            sum(
                height * bell(centre, np.where(centre > WAVELENGTHS, below, above))
                for height, centre, below, above in lobes
            )
            for lobes in _EYE_LOBES
        ]
    )


def colour_responses() -> np.ndarray:
    """(3, W): reflectance to linear red, green and blue in daylight. White gives 1, 1, 1."""
    responses = XYZ_TO_RGB @ (colour_matching() * daylight())
    return responses / responses.sum(1, keepdims=True)


def materials(random: np.random.Generator, count: int) -> np.ndarray:
    """(count, W) smooth reflectances: a grey level, broad absorptions and a dye's rising edge."""
    level = random.normal(-1.25, 0.95, (count, 1))
    bumps = random.normal(0, 0.55, (count, 3, 1)) * bell(
        random.uniform(400, 700, (count, 3, 1)), random.uniform(20, 60, (count, 3, 1))
    )
    place, width = random.uniform(470, 680, (count, 1)), random.uniform(8, 25, (count, 1))
    edge = expit((WAVELENGTHS - place) / width)
    edge = random.normal(0.9, 1.3, (count, 1)) * (edge - edge.mean(1, keepdims=True))
    return DARKEST + (BRIGHTEST - DARKEST) * expit(level + bumps.sum(1) + edge)


def same_colour_as(wanted: np.ndarray, others: np.ndarray) -> np.ndarray:
    """`others` (N, W), each scaled and then tinted by a smooth curve to the colour of `wanted`."""
    eye = colour_responses()
    tints = bell(np.array([[450.0], [540.0], [620.0]]), 50.0)
    scaled = others * wanted.mean() / others.mean(1, keepdims=True)
    return scaled + np.linalg.solve(eye @ tints.T, eye @ (wanted - scaled).T).T @ tints


def metamer(random: np.random.Generator, material: np.ndarray) -> np.ndarray:
    """A reflectance of the same colour in daylight: the least like it of ten other materials."""
    change = same_colour_as(material, materials(random, TWIN_DRAWS)) - material
    # Any share of the change keeps the colour, so take as much as a real surface could reflect.
    room = np.where(change > 0, 1 - material, material) / np.maximum(np.abs(change), 1e-12)
    change *= np.minimum(room.min(1, keepdims=True), 1)
    seen = (FIRST_BAND <= WAVELENGTHS) & (WAVELENGTHS <= LAST_BAND)
    return material + change[np.abs(change[:, seen]).sum(1).argmax()]
