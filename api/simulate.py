"""Simulated data with known classes, for the demo, the docs and the tests."""

import numpy as np
from scipy import stats
from scipy.spatial.distance import pdist, squareform

from latentia.models.altimetry import MISSIONS, antenna_echo
from latentia.models.parts import Array

SEAS = {
    "coastal": ((1.12, 1.4), (0.90, 4.6)),
    "open": ((0.90, 1.7), (1.12, 4.0)),
    "swell": ((1.00, 2.7), (1.00, 7.0)),
}
"""Each class of sea has two regimes, given as (amplitude, wave height in metres)."""


def echoes(n_per_class: int, seed: int = 0, looks: float = 90.0) -> tuple[Array, Array]:
    """Jason echoes from three classes of sea that no single Gaussian describes, and their labels."""
    rng, mission = np.random.default_rng(seed), MISSIONS["jason"]
    labels = np.repeat(list(SEAS), n_per_class)
    n = len(labels)
    regimes = np.repeat(list(SEAS.values()), n_per_class, axis=0)[np.arange(n), rng.integers(2, size=n)]
    amplitude, swh = (regimes * rng.lognormal(0, [0.05, 0.15], (n, 2))).T[..., None]
    pointing = {"epoch": rng.normal(31, 0.8, (n, 1)), "mispointing": rng.normal(0.02, 0.02, (n, 1))}
    mean = antenna_echo(np.arange(mission.gates), amplitude, swh=swh, noise_floor=0.02, **pointing, **mission.constants)
    return np.asarray(mean, float) * rng.gamma(looks, 1 / looks, mean.shape), labels.astype(object)


def distances(n_per_class: int, seed: int = 0, within: float = 0.5, between: float = 1.0) -> tuple[Array, Array]:
    """Noisy distances among three overlapping clouds in the plane, with these error scales, and their labels."""
    rng = np.random.default_rng(seed)
    index = np.repeat(np.arange(3), n_per_class)
    angle = 2 * np.pi * index / 3
    true = pdist(1.5 * np.c_[np.cos(angle), np.sin(angle)] + rng.normal(size=(len(index), 2)))
    scale = np.where(pdist(index[:, None]) == 0, within, between)
    observed = stats.truncnorm.rvs(-true / scale, np.inf, true, scale, random_state=rng)
    return squareform(observed), np.array(["a", "b", "c"], object)[index]
