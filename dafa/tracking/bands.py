"""What the attention made of the bands: their weights, and how alike a group's three are."""

import numpy as np

from dafa.metrics.intervals import Estimate
from dafa.tracking.cases import SPECTRAL
from dafa.tracking.study import TrackingStudy
from dafa.tracking.variants import Variant


def weights(study: TrackingStudy, variant: Variant) -> np.ndarray:
    """Each band's share of the attention in percent, over a run: (seeds, sequences, L)."""
    runs = [study.tracks(variant, seed) for seed in study.seeds]
    return 100 * np.array([[run.band_weights.mean(0) for run in one] for one in runs], float)


def names(study: TrackingStudy) -> list[str]:
    """Each band's number, with its wavelength and whether it is noise, where those are known."""
    case = study.test[0]
    centres = case.views[SPECTRAL].wavelengths
    return [
        f"band {band}"
        + ("" if centres is None else f", {centres[band]:.0f} nm")
        + ", noise" * (band in case.noise_bands)
        for band in range(study.bands)
    ]


def lead_over_noise(study: TrackingStudy, variant: Variant) -> Estimate | None:
    """The mean weight of an informative band less that of a pure-noise band, if any is known."""
    noisy = np.isin(range(study.bands), study.test[0].noise_bands)
    if not noisy.any():
        return None
    shares = weights(study, variant)
    return study.estimate(shares[..., ~noisy].mean(-1) - shares[..., noisy].mean(-1))


def redundancy(study: TrackingStudy, variant: Variant) -> Estimate:
    """The mean size of the correlation between two bands of a group, in percent, on frame 0.

    Pairs with a noise band are left out, or noise would count as variety.
    """
    alike = [_correlations(case.views[SPECTRAL].frames[0]) for case in study.test]

    def within(correlations: np.ndarray, groups: np.ndarray) -> float:
        pairs = np.stack([groups, np.roll(groups, 1, axis=1)]).reshape(2, -1)
        informative = ~np.isin(pairs, study.test[0].noise_bands).any(0)
        return correlations[*pairs[:, informative]].mean()

    runs = [zip(alike, study.tracks(variant, seed), strict=True) for seed in study.seeds]
    return study.estimate(100 * np.array([[within(c, t.groups[0]) for c, t in r] for r in runs]))


def _correlations(frame: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):  # a dead band correlates with nothing
        return np.nan_to_num(np.abs(np.corrcoef(frame.reshape(-1, frame.shape[-1]).T)))
