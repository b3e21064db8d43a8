"""Observed dissimilarities on the host: a dense array with NaN for missing pairs, or a CSR array without them.

Zero is a real distance in both, so a CSR array stores its zeros.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import linalg, sparse  # noqa: F401  (loads the BLAS that is limited below)
from threadpoolctl import threadpool_limits

from latentia.models.parts import Array

Matrix = Array

one_thread = threadpool_limits.wrap(limits=1, user_api="blas")
"""For host code that makes many small BLAS calls: on a busy machine, their threads slow it down thirtyfold."""


BLOCK = 256


class Rescaled:
    """A dense matrix in another unit, without a copy of it. What is taken from it is float64."""

    def __init__(self, matrix: Array, unit: float) -> None:
        self.matrix, self.unit, self.shape = matrix, unit, matrix.shape

    def __getitem__(self, places: Any) -> Array:
        return np.divide(self.matrix[places], self.unit, dtype=float)


def rescaled(matrix: Matrix, unit: float) -> Matrix:
    return mapped(lambda values: values / unit, matrix) if sparse.issparse(matrix) else Rescaled(matrix, unit)


def row_slices(n: int, height: int = BLOCK) -> Iterator[slice]:
    return (slice(start, min(start + height, n)) for start in range(0, n, height))


def by_rows(function: Callable[[Matrix], Array], matrix: Matrix, height: int = BLOCK) -> Array:
    """A function of each row alone, applied to a few rows at a time so that its temporaries stay small."""
    return np.concatenate([function(matrix[rows]) for rows in row_slices(matrix.shape[0], height)])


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
    seen = ~np.isnan(matrix)
    columns = np.broadcast_to(np.arange(matrix.shape[1]), matrix.shape)[seen]
    return sparse.csr_array((matrix[seen], columns, np.r_[0, np.cumsum(seen.sum(1))]), matrix.shape, float)


def rows_of(matrix: Matrix, rows: Array) -> Matrix:
    """Training objects' rows as new objects would have them: without their distances to themselves."""
    taken = matrix[rows]
    if not sparse.issparse(matrix):
        taken[np.arange(len(rows)), rows] = np.nan
    return taken


def row_sums(matrix: Matrix) -> Array:
    return matrix.sum(1) if sparse.issparse(matrix) else np.nansum(matrix, 1)


def count_seen(matrix: Matrix) -> Array:
    """How many distances each row has."""
    return np.diff(matrix.indptr) if sparse.issparse(matrix) else by_rows(lambda x: np.sum(~np.isnan(x), 1), matrix)


def count_pairs(matrix: Matrix) -> Array:
    """How many each training object has to the others. A dense matrix has a diagonal, and a sparse one has none."""
    return count_seen(matrix) - (not sparse.issparse(matrix))


def upper_pairs(matrix: Matrix) -> tuple[Array, Array, Array]:
    """Each pair of a training matrix once, in small types since there may be millions: two objects and a distance."""
    n, count, done = matrix.shape[0], count_pairs(matrix).sum() // 2, 0
    listed = np.empty(count, np.min_scalar_type(n)), np.empty(count, np.min_scalar_type(n)), np.empty(count, np.float32)
    for rows in row_slices(n):
        block = to_sparse(matrix[rows]).tocoo()
        kept = block.row + rows.start < block.col
        for whole, part in zip(listed, (block.row + rows.start, block.col, block.data), strict=True):
            whole[done : done + kept.sum()] = part[kept]
        done += kept.sum()
    return listed


def in_chunks(matrix: Matrix, width: int, n_chunks: Array) -> tuple[Array, Array]:
    """A CSR array's distances and columns as (chunk, width) arrays, with this many chunks for each row."""
    counts = np.diff(matrix.indptr)
    places = np.arange(matrix.nnz) + np.repeat(width * (np.cumsum(n_chunks) - n_chunks) - matrix.indptr[:-1], counts)
    distances, columns = np.full(width * n_chunks.sum(), np.nan), np.zeros(width * n_chunks.sum(), np.int32)
    distances[places], columns[places] = matrix.data, matrix.indices
    return distances.reshape(-1, width), columns.reshape(-1, width)
