"""Multidimensional scaling: coordinates from distances alone, without labels."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import optimize

from latentia.inference.batches import pad_rows
from latentia.inference.compiling import ONE_CORE, hasty_jit
from latentia.inference.observed import one_thread
from latentia.inference.pairs import Pairs
from latentia.models.parts import Array

MAX_STEPS = 300


class ClassicalScaling(NamedTuple):
    """Torgerson's solution for the anchors, and Gower's formula for any object with squared distances to them."""

    mean: Array
    basis: Array  # (anchor, axis), for the axes with a positive eigenvalue
    eigenvalues: Array  # all of them, largest first

    @classmethod
    def fit(cls, squares: Array, most_axes: int) -> "ClassicalScaling":
        mean = squares.mean(0)
        values, vectors = np.linalg.eigh((mean + mean[:, None] - mean.mean() - squares) / 2)
        values, vectors = values[::-1], vectors[:, ::-1]
        axes = min(most_axes, np.sum(values > 1e-6 * values[0]))
        return cls(mean, vectors[:, :axes] / np.sqrt(values[:axes]), values)

    def place(self, squares: Array) -> Array:
        return (self.mean - squares) @ self.basis / 2

    @property
    def non_euclidean(self) -> float:
        """The negative eigenvalues' share of the spectrum: 0 for Euclidean distances, and below 0.5 always."""
        return float(np.maximum(-self.eigenvalues, 0).sum() / np.abs(self.eigenvalues).sum())


@partial(hasty_jit, options=ONE_CORE)
def _stress(pairs: Pairs, points: Array) -> tuple[Array, Array]:
    """With its gradient. The optimiser takes changes as relative only in values above 1, hence the factor."""
    no_labels = jnp.zeros(len(points), int)
    return pairs.value_and_gradient(lambda block, lengths: 1e6 * (lengths - block.observed) ** 2, no_labels, points)


@one_thread
def stress_scaling(pairs: Pairs, degrees: Array, start: Array, dim: int) -> Array:
    """Least squares on the distances themselves, from a start that may have fewer axes; padded as `degrees` are."""
    # Stress has no slope out of an axis that is exactly empty.
    nudged = 1e-3 * np.random.default_rng(0).normal(size=(len(start), dim))
    nudged[:, : start.shape[1]] += start[:, :dim]
    # In these units an object with many distances is no stiffer than one with few.
    units = (degrees[: len(start), None] + 1.0) ** -0.5

    def placed(scaled: Array) -> Array:
        return pad_rows(units * scaled.reshape(-1, dim), len(degrees), 0.0)

    def loss(scaled: Array) -> tuple[float, Array]:
        value, gradient = jax.device_get(jax.block_until_ready(_stress(pairs, placed(scaled))))
        return float(value), (units * gradient[: len(start)]).astype(float).ravel()

    options = {"ftol": 1e-5, "maxiter": MAX_STEPS}
    points = placed(optimize.minimize(loss, (nudged / units).ravel(), jac=True, method="L-BFGS-B", options=options).x)
    points[: len(start)] -= points[: len(start)].mean(0)
    return points.astype(jnp.result_type(float))
