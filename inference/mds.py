"""Multidimensional scaling: coordinates from distances alone, without labels."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from latentia.inference.batches import pad_rows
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


@jax.jit
def _minimise_stress(pairs: Pairs, start: Array) -> Array:
    # In these units an object with many distances is no stiffer than one with few.
    units = jax.lax.rsqrt(pairs.by_object(1.0) + 1)[:, None]

    @jax.custom_jvp
    def stress(scaled: Array) -> Array:
        return pairs.by_object((pairs.lengths(units * scaled) - pairs.distances) ** 2).sum() / 4

    @stress.defjvp
    def _(primals: tuple, tangents: tuple) -> tuple:
        points = units * primals[0]
        lengths = pairs.lengths(points)
        return stress(*primals), (
            units * pairs.chain_rule(lengths - pairs.distances, lengths, points) * tangents[0]
        ).sum()

    optimiser, value_and_grad = optax.lbfgs(), optax.value_and_grad_from_state(stress)

    def step(carry: tuple) -> tuple:
        scaled, state, _, count = carry
        value, gradient = value_and_grad(scaled, state=state)
        updates, state = optimiser.update(gradient, state, scaled, value=value, grad=gradient, value_fn=stress)
        return scaled + updates, state, optax.tree.get(state, "value") < value * (1 - 1e-5), count + 1

    first = start / units, optimiser.init(start), True, 0
    return units * jax.lax.while_loop(lambda carry: carry[2] & (carry[3] < MAX_STEPS), step, first)[0]


def stress_scaling(pairs: Pairs, start: Array, dim: int, size: int) -> Array:
    """Least squares on the distances themselves, from a start that may have fewer axes; padded to `size` rows."""
    # Stress has no slope out of an axis that is exactly empty.
    nudged = 1e-3 * np.random.default_rng(0).normal(size=(len(start), dim))
    nudged[:, : start.shape[1]] += start[:, :dim]
    found = _minimise_stress(pairs, jnp.asarray(pad_rows(nudged, size, 0.0)))
    points = np.asarray(found.block_until_ready())[: len(start)]
    return pad_rows(points - points.mean(0), size, 0.0)
