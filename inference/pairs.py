"""Observed distances, and the sums over pairs that fits and samplers need."""

import jax
import jax.numpy as jnp
import numpy as np

from latentia.models.distances import DistanceError, safe_root
from latentia.models.linalg import UNROLLED, matmul, squared_norm
from latentia.models.parts import Array, Part


def cross_lengths(first: Array, second: Array) -> Array:
    """The distance from each of one set of points to each of another."""
    if first.shape[-1] <= UNROLLED:
        return safe_root(sum((first[:, None, k] - second[:, k]) ** 2 for k in range(first.shape[-1])))
    return safe_root(squared_norm(first)[:, None] + squared_norm(second) - 2 * matmul(first, second.T))


class Pairs(Part):
    """A symmetric matrix, so every pair counts twice. The diagonal and missing pairs are NaN."""

    distances: Array

    @classmethod
    def build(cls, matrix: Array, size: int) -> "Pairs":
        padded = np.full((size, size), np.nan, jnp.result_type(float))
        padded[: len(matrix), : len(matrix)] = matrix
        np.fill_diagonal(padded, np.nan)
        return cls(padded)

    def observed(self, values: Array) -> Array:
        """These values, with zero for the pairs that are missing."""
        return jnp.where(jnp.isnan(self.distances), 0, values)

    def ends(self, values: Array) -> tuple[Array, Array]:
        """A value of each object, for the first and the second of each pair."""
        return values[:, None], values

    def lengths(self, points: Array) -> Array:
        return cross_lengths(points, points)

    def by_object(self, values: Array) -> Array:
        """The sum of these values over each object's observed pairs."""
        return self.observed(values).sum(1)

    def chain_rule(self, slopes: Array, lengths: Array, points: Array) -> Array:
        """The gradient of a sum over pairs, each taken once, from its terms' slopes in the lengths."""
        weights = self.observed(slopes / lengths)
        sums = matmul(weights, jnp.column_stack([points, jnp.ones(len(points))]))
        return sums[:, -1:] * points - sums[:, :-1]

    def row(self, index: Array) -> tuple[Array, Array]:
        """One object's distances, and the objects that they lead to."""
        return self.distances[index], jnp.arange(len(self.distances))

    def listed(self) -> tuple[Array, Array, Array]:
        """Each observed pair once: its two objects and their distance."""
        first, second = np.nonzero(np.triu(~np.isnan(self.distances)))
        return first, second, self.distances[first, second]


def slope(error: DistanceError, observed: Array, true: Array, scale: Array) -> Array:
    """The derivative of each pair's log density in its true distance."""
    return jax.jvp(lambda length: error.log_density(observed, length, scale), (true,), (jnp.ones_like(true),))[1]


def log_likelihood_gradient(error: DistanceError, pairs: Pairs, points: Array, scale: Array) -> Array:
    lengths = pairs.lengths(points)
    return pairs.chain_rule(slope(error, pairs.distances, lengths, scale), lengths, points)
