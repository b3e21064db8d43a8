"""Linear algebra on large batches of small matrices.

Nothing here calls LAPACK. On a CPU, jaxlib spreads a batched call over XLA's own thread pool and waits for it, so two
such calls at once can take every thread and hang for good. XLA vectorises only along the last axis, so factors and
solves move the batch there, and loop over rows. Up to `UNROLLED` rows, products are written out so that XLA fuses them.
"""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax.experimental.layout import Layout, with_layout_constraint

from latentia.models.parts import Array

UNROLLED = 6
LOG_TWO_PI = 1.8378770664093453


@jax.jit
def stored(array: Array) -> Array:
    """The same array, written to memory in row-major order.

    On a CPU, XLA otherwise repeats cheap operations inside everything that uses their result, and runs a fused gather,
    reshape or transpose one element at a time. `optimization_barrier` does not stop that.
    """
    row_major = Layout(tuple(range(array.ndim)))
    return jax.lax.platform_dependent(array, cpu=lambda x: with_layout_constraint(x, row_major), default=lambda x: x)


def matmul(left: Array, right: Array, unrolled: int = UNROLLED) -> Array:
    if left.shape[-1] <= unrolled:
        return sum(left[..., :, k, None] * right[..., None, k, :] for k in range(left.shape[-1]))
    # Accelerators multiply float32 at reduced precision unless told otherwise.
    return jnp.matmul(left, right, precision=jax.lax.Precision.HIGHEST)


def matvec(matrix: Array, vector: Array) -> Array:
    return matmul(matrix, vector[..., None])[..., 0]


def squared_norm(vector: Array) -> Array:
    dim = vector.shape[-1]
    return sum(vector[..., k] ** 2 for k in range(dim)) if dim <= UNROLLED else (vector**2).sum(-1)


def outer(vector: Array) -> Array:
    return vector[..., :, None] * vector[..., None, :]


def diagonal(matrix: Array) -> Array:
    return jnp.where(jnp.eye(matrix.shape[-1], dtype=bool), matrix, 0).sum(-1)


def log_det(tril: Array) -> Array:
    """Log determinant of a triangular matrix."""
    return jnp.log(diagonal(tril)).sum(-1)


def _eliminate(matrix: Array, right: Array, halfway: bool = False) -> Array:
    """Row operations on [matrix | right], with the batch last.

    They end at [I | matrix^-1 right], or `halfway` at [L' | L^-1 right] for the Cholesky factor L. A pivot that
    rounding has wiped out is raised to the size of that rounding, so the result is always finite.
    """
    least = 8 * jnp.finfo(matrix.dtype).eps

    def step(k: Array, rows: Array) -> Array:
        pivot, place = jnp.maximum(rows[k, k], least * matrix[k, k]), jax.lax.broadcasted_iota(int, rows.shape, 0)
        row = jnp.where(jax.lax.broadcasted_iota(int, rows.shape[1:], 0) == k, pivot, rows[k])
        row = stored(row / (jnp.sqrt(pivot) if halfway else pivot))
        factor = jnp.where(place > k, row[: len(rows), None], 0) if halfway else rows[:, k, None]
        return jnp.where(place == k, row, rows - factor * row)

    return jax.lax.fori_loop(0, len(matrix), step, jnp.concatenate([matrix, right], 1))


@partial(jax.jit, static_argnames="halfway")
def _against_identity(matrix: Array, halfway: bool) -> tuple[Array, Array]:
    """`_eliminate` for a batch in front."""
    dim, flat = matrix.shape[-1], batch_last(jnp.reshape(matrix, (-1, *matrix.shape[-2:])), 2)
    rows = _eliminate(flat, jnp.broadcast_to(jnp.eye(dim, dtype=flat.dtype)[..., None], flat.shape), halfway)
    left, right = (stored(jnp.moveaxis(half, -1, 0)).reshape(matrix.shape) for half in (rows[:, :dim], rows[:, dim:]))
    return left, right


def factors(matrix: Array) -> tuple[Array, Array]:
    """The Cholesky factor and its inverse."""
    upper, inverse = _against_identity(matrix, halfway=True)
    return jnp.triu(upper).mT, inverse


def cholesky(matrix: Array) -> Array:
    return factors(matrix)[0]


def invert_lower(tril: Array) -> Array:
    return _against_identity(tril, halfway=False)[1]


def inverse_root(matrix: Array) -> Array:
    """R such that R R' is the inverse of a positive definite matrix."""
    return factors(matrix)[1].mT


def batch_last(array: Array, entry_axes: int) -> Array:
    """Move the trailing axes to the front, for real, so that each entry's values lie side by side in memory."""
    return stored(jnp.moveaxis(array, range(-entry_axes, 0), range(entry_axes)))


def apply_last(matrix: Array, vector: Array) -> Array:
    """`matvec` with the batch last."""
    dim = len(vector)
    return sum(matrix[:, k] * vector[k] for k in range(dim)) if dim <= 2 * UNROLLED else (matrix * vector).sum(1)


def square_last(root: Array) -> Array:
    """root x root', with the batch last."""
    return stored(apply_last(root[:, :, None], root.swapaxes(0, 1)))


def solve_last(matrix: Array, vector: Array) -> Array:
    """Solutions of positive definite systems, with the batch last."""
    return _eliminate(stored(matrix), stored(vector)[:, None])[:, -1]


def log_overlap(mean: Array, covariance: Array, other_mean: Array, other_covariance: Array) -> Array:
    """log N(mean; other_mean, covariance + other_covariance), without storing a factor for each pair."""
    dim = mean.shape[-1]
    if dim > UNROLLED:
        whiten = factors(covariance + other_covariance)[1]
        return log_det(whiten) - 0.5 * (squared_norm(matvec(whiten, mean - other_mean)) + dim * LOG_TWO_PI)
    return log_overlap_last(*map(batch_last, (mean, covariance, other_mean, other_covariance), (1, 2, 1, 2)))


def log_overlap_last(mean: Array, covariance: Array, other_mean: Array, other_covariance: Array) -> Array:
    """`log_overlap` with the batch last, written out entry by entry."""
    dim = len(mean)
    gaps, squares, pivots = [mean[i] - other_mean[i] for i in range(dim)], 0.0, []
    rest = {(i, j): covariance[i, j] + other_covariance[i, j] for i in range(dim) for j in range(i + 1)}
    for k in range(dim):  # condition on one coordinate at a time
        pivots.append(rest[k, k])
        precision = 1 / rest[k, k]
        squares += gaps[k] ** 2 * precision
        for i in range(k + 1, dim):
            slope = rest[i, k] * precision
            gaps[i] -= slope * gaps[k]
            for j in range(k + 1, i + 1):
                rest[i, j] -= slope * rest[j, k]
    # Logs take most of the time, and a product of more pivots could underflow.
    return -(squares + sum(jnp.log(math.prod(pivots[k : k + 2])) for k in range(0, dim, 2)) + dim * LOG_TWO_PI) / 2
