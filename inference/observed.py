"""Observed dissimilarities on the host: a dense array with NaN for missing pairs, or a CSR array without them.

Zero is a real distance in both, so a CSR array stores its zeros.
"""

from collections.abc import Callable

import numpy as np
from scipy import linalg, sparse  # noqa: F401  (loads the BLAS that is limited below)
from threadpoolctl import threadpool_limits

from latentia.models.parts import Array

Matrix = Array

one_thread = threadpool_limits.wrap(limits=1, user_api="blas")
"""For host code that makes many small BLAS calls: on a busy machine, their threads slow it down thirtyfold."""


def values_of(matrix: Matrix) -> Array:
    return matrix.data if sparse.issparse(matrix) else matrix


def mapped(function: Callable[[Array], Array], matrix: Matrix) -> Matrix:
    """The same pairs, with this function of their distances."""
    if sparse.issparse(matrix):
        return sparse.csr_array((function(matrix.data), matrix.indices, matrix.indptr), matrix.shape)
    return function(matrix)


def to_dense(matrix: Matrix) -> Array:
    if not sparse.issparse(matrix):
        return matrix
    dense, listed = np.full(matrix.shape, np.nan), matrix.tocoo()
    dense[listed.coords] = listed.data
    return dense


def to_sparse(matrix: Matrix) -> Matrix:
    if sparse.issparse(matrix):
        return matrix
    seen = np.nonzero(~np.isnan(matrix))
    return sparse.csr_array((matrix[seen], seen), matrix.shape)


def rows_of(matrix: Matrix, rows: Array) -> Matrix:
    """Training objects' rows as new objects would have them: without their distances to themselves."""
    if sparse.issparse(matrix):
        return matrix[rows]
    return np.where(rows[:, None] == np.arange(len(matrix)), np.nan, matrix[rows])


def row_sums(matrix: Matrix) -> Array:
    return matrix.sum(1) if sparse.issparse(matrix) else np.nansum(matrix, 1)


def count_pairs(matrix: Matrix) -> Array:
    """How many distances each training object has to others."""
    return np.diff(matrix.indptr) if sparse.issparse(matrix) else np.sum(~np.isnan(matrix), 1) - 1


def in_chunks(matrix: Matrix, width: int, n_chunks: Array) -> tuple[Array, Array]:
    """A CSR array's distances and columns as (chunk, width) arrays, with this many chunks for each row."""
    counts = np.diff(matrix.indptr)
    places = np.arange(matrix.nnz) + np.repeat(width * (np.cumsum(n_chunks) - n_chunks) - matrix.indptr[:-1], counts)
    distances, columns = np.full(width * n_chunks.sum(), np.nan), np.zeros(width * n_chunks.sum(), np.int32)
    distances[places], columns[places] = matrix.data, matrix.indices
    return distances.reshape(-1, width), columns.reshape(-1, width)
