"""The variants of the distance model that a user's declaration leaves open, and the one to sample."""

from itertools import product

import numpy as np

from latentia.inference.mds import ClassicalScaling
from latentia.inference.members import Variant
from latentia.models.distances import DistanceError
from latentia.models.parts import Array
from latentia.models.populations import DirichletProcess, Population

DIMS = (2, 4, 8, 16, 32, 64, 128)
POWERS = (1.0, 0.5)
MOST_SAMPLED = 16
"""A sweep costs the cube of the dimension, so members beyond this join the stack but don't lead it."""
MOST_WITH_SCALES = 8
TIE = 0.02
"""Variants this close in held-out log loss are as good as each other, and the simplest leads."""


def open_variants(
    dim: int | None, population: Population | None, error: DistanceError, n_classes: int
) -> list[Variant]:
    """Simplest first. With a fixed dimension, only the error's scales are left to choose."""
    free = dim is None
    dims = DIMS if dim is None else (dim,)
    powers = (error.power,) if error.power else POWERS
    kinds = (False, True) if free and population is None else (isinstance(population, DirichletProcess),)
    scales = ("shared",) if n_classes == 1 else (error.scale,) if error.scale else ("shared", "within_between")
    return [
        Variant(size, clustered, error.replace(scale=scale, power=power))
        for clustered, size, power, scale in product(kinds, dims, powers, scales)
        # With many axes the residuals are mostly the embedding's own, so unasked-for scales are tried with few.
        if scale == scales[0] or not free or (size <= MOST_WITH_SCALES and (clustered, power) == (kinds[0], powers[0]))
    ]


def choose_leader(variants: list[Variant], losses: Array, scaling: ClassicalScaling) -> int:
    """The index of the variant to sample. Without held-out labels, the first that spans most of the spectrum."""
    dims = np.array([variant.dim for variant in variants])
    allowed = dims <= max(MOST_SAMPLED, dims.min())
    if np.isnan(losses).all():
        spanned = np.cumsum(scaling.eigenvalues.clip(0))
        needed = np.searchsorted(spanned, 0.9 * spanned[-1]) + 1
        return int(np.argmax(dims >= min(needed, dims[allowed].max())))
    return int(np.argmax(allowed & (losses <= losses[allowed].min() + TIE)))
