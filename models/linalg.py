"""Linear algebra on large batches of small matrices.

Up to `UNROLLED` rows, products and densities are written out entry by entry, so that XLA fuses them and vectorises
over the batch: a library call for each 4 x 4 matrix costs more than its arithmetic.
"""

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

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


def cholesky(matrix: Array) -> Array:
    return jnp.linalg.cholesky(matrix, symmetrize_input=False)


def invert_lower(tril: Array) -> Array:
    return solve_triangular(tril, jnp.broadcast_to(jnp.eye(tril.shape[-1], dtype=tril.dtype), tril.shape), lower=True)


def inverse_root(matrix: Array) -> Array:
    """R such that R R' is the inverse of a positive definite matrix."""
    return invert_lower(cholesky(matrix)).mT


def batch_last(array: Array, entry_axes: int) -> Array:
    """Move the trailing axes to the front, for real, so that each entry's values lie side by side in memory."""
    return jax.lax.optimization_barrier(jnp.moveaxis(array, range(-entry_axes, 0), range(entry_axes)))


def log_overlap(mean: Array, covariance: Array, other_mean: Array, other_covariance: Array) -> Array:
    """log N(mean; other_mean, covariance + other_covariance), without storing a factor for each pair."""
    dim = mean.shape[-1]
    if dim > UNROLLED:
        tril = cholesky(covariance + other_covariance)
        white = solve_triangular(tril, (mean - other_mean)[..., None], lower=True)[..., 0]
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
