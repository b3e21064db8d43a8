"""Observed distances on the device, and the sums over pairs that fits and samplers need."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from latentia.inference.batches import pad_rows, padded_size
from latentia.inference.observed import Matrix, in_chunks
from latentia.models.distances import DistanceError, safe_root
from latentia.models.linalg import UNROLLED, matmul, squared_norm
from latentia.models.parts import Array, Part

CHUNK = 16


def cross_lengths(first: Array, second: Array) -> Array:
    """The distance from each of one set of points to each of another."""
    if first.shape[-1] <= UNROLLED:
        return safe_root(sum((first[:, None, k] - second[:, k]) ** 2 for k in range(first.shape[-1])))
    return safe_root(squared_norm(first)[:, None] + squared_norm(second) - 2 * matmul(first, second.T))


class Pairs(Part):
    """Every pair stands twice, once for each of its objects. Places that hold no pair are NaN."""

    distances: Array

    @staticmethod
    def build(matrix: Matrix, size: int) -> "Pairs":
        """From a symmetric matrix, for `size` objects, of which the last may be padding."""
        dtype = jnp.result_type(float)
        if sparse.issparse(matrix):
            n_chunks = -(-np.diff(matrix.indptr) // CHUNK)
            distances, others = in_chunks(matrix, CHUNK, n_chunks)
            rows = padded_size(len(others))
            owners, starts = np.repeat(np.arange(len(n_chunks)), n_chunks), np.r_[0, np.cumsum(n_chunks)]
            owners, others = pad_rows((owners, others), rows)
            return SparsePairs(
                pad_rows(distances.astype(dtype), rows, np.nan), owners, others, pad_rows(starts, size + 1)
            )
        padded = np.full((size, size), np.nan, dtype)
        padded[: len(matrix), : len(matrix)] = matrix
        np.fill_diagonal(padded, np.nan)
        return DensePairs(padded)

    def ends(self, values: Array) -> tuple[Array, Array]:
        """A value of each object, for the first and the second of each pair."""
        raise NotImplementedError

    def lengths(self, points: Array) -> Array:
        raise NotImplementedError

    def by_object(self, values: Array) -> Array:
        """The sum of these values over each object's observed pairs."""
        raise NotImplementedError

    def chain_rule(self, slopes: Array, lengths: Array, points: Array) -> Array:
        """The gradient of a sum over pairs, each taken once, from its terms' slopes in the lengths."""
        raise NotImplementedError

    def sum_row(self, index: Array, term: Callable[[Array, Array], Array]) -> Array:
        """The total of `term(distances, other objects)` over the pieces of one object's row."""
        raise NotImplementedError

    def observed(self, values: Array) -> Array:
        """These values, with zero for the pairs that are missing."""
        return jnp.where(jnp.isnan(self.distances), 0, values)

    def listed(self, size: int) -> tuple[Array, Array, Array]:
        """Each observed pair once: its two objects and their distance."""
        first, second = np.broadcast_arrays(*self.ends(np.arange(size)))
        kept = (first < second) & ~np.isnan(self.distances)
        return first[kept], second[kept], self.distances[kept]


class DensePairs(Pairs):
    def ends(self, values: Array) -> tuple[Array, Array]:
        return values[:, None], values

    def lengths(self, points: Array) -> Array:
        return cross_lengths(points, points)

    def by_object(self, values: Array) -> Array:
        return self.observed(values).sum(1)

    def chain_rule(self, slopes: Array, lengths: Array, points: Array) -> Array:
        sums = matmul(self.observed(slopes / lengths), jnp.column_stack([points, jnp.ones(len(points))]))
        return sums[:, -1:] * points - sums[:, :-1]

    def sum_row(self, index: Array, term: Callable[[Array, Array], Array]) -> Array:
        return term(self.distances[index], jnp.arange(len(self.distances)))


class SparsePairs(Pairs):
    """Rows are cut into chunks of one width, so that a landmark's long row doesn't lengthen the others.

    Coordinates are gathered one axis at a time, which keeps the memory at one number a pair.
    """

    owners: Array  # (chunk,)
    others: Array  # (chunk, place)
    starts: Array  # each object's first chunk, and one past the last

    def ends(self, values: Array) -> tuple[Array, Array]:
        return values[self.owners][:, None], values[self.others]

    def _steps(self, axis: Array) -> Array:
        return jnp.subtract(*self.ends(axis))

    def lengths(self, points: Array) -> Array:
        zero = jnp.zeros_like(self.distances)
        return safe_root(jax.lax.scan(lambda total, axis: (total + self._steps(axis) ** 2, None), zero, points.T)[0])

    def by_object(self, values: Array) -> Array:
        return jax.ops.segment_sum(self.observed(values).sum(1), self.owners, len(self.starts) - 1)

    def chain_rule(self, slopes: Array, lengths: Array, points: Array) -> Array:
        weights = slopes / lengths
        return jax.lax.map(lambda axis: self.by_object(weights * self._steps(axis)), points.T).T

    def sum_row(self, index: Array, term: Callable[[Array, Array], Array]) -> Array:
        def add(chunk: Array, total: Array) -> Array:
            return total + term(self.distances[chunk], self.others[chunk])

        return jax.lax.fori_loop(self.starts[index], self.starts[index + 1], add, jnp.zeros_like(add(0, 0)))


def slope(error: DistanceError, observed: Array, true: Array, scale: Array) -> Array:
    """The derivative of each pair's log density in its true distance."""
    return jax.jvp(lambda length: error.log_density(observed, length, scale), (true,), (jnp.ones_like(true),))[1]


def log_likelihood_gradient(error: DistanceError, pairs: Pairs, points: Array, scale: Array) -> Array:
    lengths = pairs.lengths(points)
    return pairs.chain_rule(slope(error, pairs.distances, lengths, scale), lengths, points)
