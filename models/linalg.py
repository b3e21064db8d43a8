"""Linear algebra on large batches of small matrices.

Nothing here calls LAPACK. On a CPU, jaxlib spreads a batched call over XLA's own thread pool and waits for it, so two
such calls at once can take every thread and hang for good. Up to `UNROLLED` rows the algorithms are written out entry
by entry, so that XLA fuses them; beyond that they loop over rows, which compiles faster.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from latentia.models.parts import Array

UNROLLED = 6
LOG_TWO_PI = 1.8378770664093453


def matmul(left: Array, right: Array) -> Array:
    if left.shape[-1] <= UNROLLED:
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


def log_det(tril: Array) -> Array:
    """Log determinant of a triangular matrix."""
    return jnp.log(jnp.diagonal(tril, axis1=-2, axis2=-1)).sum(-1)


def _fill_rows(next_row: Callable[[Array, Array], Array], like: Array) -> Array:
    """Build a matrix row by row. `next_row` gets an index and the rows so far, with zeros for the rest."""
    return jax.lax.fori_loop(0, like.shape[-1], lambda i, rows: rows.at[..., i, :].set(next_row(i, rows)), 0 * like)


def cholesky(matrix: Array) -> Array:
    """Always finite: a pivot that rounding has wiped out is raised to the size of that rounding."""
    matrix, dim = jnp.asarray(matrix), matrix.shape[-1]
    least = 8 * jnp.finfo(matrix.dtype).eps * jnp.diagonal(matrix, axis1=-2, axis2=-1)

    def scaled(j: Array, column: Array) -> Array:
        pivot = jnp.maximum(column[..., j], least[..., j])[..., None]
        return jnp.where(jnp.arange(dim) > j, column, pivot * (jnp.arange(dim) == j)) / jnp.sqrt(pivot)

    if dim > UNROLLED:
        return _fill_rows(lambda j, up: scaled(j, matrix[..., j, :] - (up[..., j, None] * up).sum(-2)), matrix).mT
    columns = []
    for j in range(dim):
        columns.append(scaled(j, matrix[..., j]))
        matrix = matrix - outer(columns[-1])
    return jnp.stack(columns, -1)


def invert_lower(tril: Array) -> Array:
    tril, dim = jnp.asarray(tril), tril.shape[-1]

    def solved(i: Array, known: Array) -> Array:
        return ((jnp.arange(dim) == i) - known) / tril[..., i, i, None]

    if dim > UNROLLED:
        return _fill_rows(lambda i, rows: solved(i, (tril[..., i, :, None] * rows).sum(-2)), tril)
    rows: list[Array] = []
    for i in range(dim):
        rows.append(solved(i, sum((tril[..., i, k, None] * rows[k] for k in range(i)), 0.0)))
    return jnp.stack(rows, -2)


def inverse_root(matrix: Array) -> Array:
    """R such that R R' is the inverse of a positive definite matrix."""
    return invert_lower(cholesky(matrix)).mT


def batch_last(array: Array, entry_axes: int) -> Array:
    """Move the trailing axes to the front, for real, so that each entry's values lie side by side in memory."""
    return jax.lax.optimization_barrier(jnp.moveaxis(array, range(-entry_axes, 0), range(entry_axes)))


def apply_last(matrix: Array, vector: Array) -> Array:
    """`matvec` with the batch last."""
    dim = len(vector)
    return sum(matrix[:, k] * vector[k] for k in range(dim)) if dim <= 2 * UNROLLED else (matrix * vector).sum(1)


def square_last(root: Array) -> Array:
    """root x root', with the batch last."""
    return apply_last(root[:, :, None], root.swapaxes(0, 1))


def solve_last(matrix: Array, vector: Array) -> Array:
    """Gauss-Jordan elimination of positive definite systems, with the batch last and `cholesky`'s floor on pivots."""
    dim, rounding = len(vector), 8 * jnp.finfo(matrix.dtype).eps

    def eliminate(k: Array, rows: Array) -> Array:
        row = rows[k] / jnp.maximum(rows[k, k], rounding * matrix[k, k])
        return jnp.where(jax.lax.broadcasted_iota(int, rows.shape, 0) == k, row, rows - rows[:, k, None] * row)

    return jax.lax.fori_loop(0, dim, eliminate, jnp.concatenate([matrix, vector[:, None]], 1))[:, dim]


def log_overlap(mean: Array, covariance: Array, other_mean: Array, other_covariance: Array) -> Array:
    """log N(mean; other_mean, covariance + other_covariance), without storing a factor for each pair."""
    dim = mean.shape[-1]
    if dim > UNROLLED:
        tril = cholesky(covariance + other_covariance)
        white = matvec(invert_lower(tril), mean - other_mean)
        return -0.5 * (squared_norm(white) + dim * LOG_TWO_PI) - log_det(tril)
    mean, other_mean = batch_last(mean, 1), batch_last(other_mean, 1)
    covariance, other_covariance = batch_last(covariance, 2), batch_last(other_covariance, 2)
    errors = [mean[i] - other_mean[i] for i in range(dim)]
    rest = {(i, j): covariance[i, j] + other_covariance[i, j] for i in range(dim) for j in range(i + 1)}
    total = dim * LOG_TWO_PI
    for k in range(dim):  # condition on one coordinate at a time
        total += errors[k] ** 2 / rest[k, k] + jnp.log(rest[k, k])
        for i in range(k + 1, dim):
            slope = rest[i, k] / rest[k, k]
            errors[i] = errors[i] - slope * errors[k]
            for j in range(k + 1, i + 1):
                rest[i, j] = rest[i, j] - slope * rest[j, k]
    return -0.5 * total
