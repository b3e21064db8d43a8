"""Users' dissimilarity matrices, checked and turned into dense or sparse arrays."""

import warnings
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph
from scipy.spatial.distance import squareform
from sklearn.base import BaseEstimator

from latentia.inference.observed import Matrix, count_pairs, mapped, row_slices, to_dense, to_sparse, values_of
from latentia.models.parts import Array
from latentia.validation import read_array, refuse

ROUNDING = 1e-3
"""Differences below this share of the typical distance are taken as rounding."""
DENSE_SHARE = 0.25
"""A matrix with less than this share of its pairs, or with landmarks, is handled as sparse, however it came."""


def typical_distance(matrix: Matrix) -> float:
    values = values_of(matrix)
    if not (values > 0).any():
        raise ValueError("No distance is above zero, so the objects can't be told apart.")
    return float(np.median(values[values > 0], overwrite_input=True))


def _read(estimator: BaseEstimator, X: Any, **options: Any) -> Matrix:
    if sparse.issparse(X):
        # Converting would add up repeated entries, and a pair listed twice is no further apart for it.
        listed = sparse.coo_array(X)
        X = _averaged(listed.row, listed.col, listed.data.astype(float), X.shape) if listed.ndim == 2 else X
    return read_array(estimator, X, accept_sparse="csr", dtype=[np.float64, np.float32], **options)


def _averaged(rows: Array, columns: Array, values: Array, shape: tuple[int, int]) -> Matrix:
    """The mean of the values listed for each place. NaN lists nothing."""
    seen = ~np.isnan(values)
    places = rows[seen], columns[seen]
    total, count = (sparse.csr_array((x, places), shape) for x in (values[seen], np.ones(seen.sum(), np.float32)))
    total.data /= count.data
    return total


def _non_negative(matrix: Matrix, ids: Any) -> Matrix:
    """Negatives as small as rounding leaves in 1 - cosine become zero, and others are refused."""
    if not (values_of(matrix) < 0).any():
        return matrix
    least = -1e-5 * typical_distance(mapped(np.abs, matrix))
    refuse(matrix, lambda values: values < least, "Negative values in data, which can't be distances", ids)
    return mapped(lambda values: np.maximum(values, 0), matrix)


def expand_condensed(X: Any) -> Any:
    if not (isinstance(X, pd.Series | list | tuple | np.ndarray) and np.ndim(X) == 1):
        return X
    n = round((1 + (1 + 8 * len(X)) ** 0.5) / 2)
    if n * (n - 1) // 2 != len(X):
        raise ValueError(f"A condensed vector has n (n - 1) / 2 entries, and {len(X)} is no such number.")
    return squareform(np.asarray(X, "f4" if getattr(X, "dtype", None) == np.float32 else float), checks=False)


def refuse_similarities(eigenvalues: Array) -> None:
    """Without its diagonal, a similarity matrix still shows in the spectrum of classical scaling, which it flips."""
    if len(eigenvalues) >= 10 and -eigenvalues.min() > 3 * eigenvalues.max():
        raise ValueError(
            "This looks like a similarity matrix: objects with like rows have large entries, and distances would be "
            "small there. Convert it to distances first."
        )


def read_training(estimator: BaseEstimator, X: Any, ids: Any = None) -> Matrix:
    """A symmetric matrix: dense with a zero diagonal, or sparse with none. It may be `X` itself, not a copy."""
    matrix = _read(estimator, expand_condensed(X), ids=ids, reset=True, ensure_min_samples=2)
    n, own = matrix.shape[0], np.nan_to_num(matrix.diagonal())
    if matrix.shape[1] == n and own.any() and np.median(own) >= np.nanmedian(values_of(matrix)):
        raise ValueError(
            f"This looks like a similarity matrix: its diagonal is about {np.median(own):g}, but an object's "
            "distance to itself is 0. Convert it first, for example by sqrt(s[i, i] + s[j, j] - 2 s[i, j])."
        )
    matrix = _non_negative(matrix, ids)
    if matrix.shape[1] != n:
        raise ValueError(
            f"fit takes a square matrix of distances between the training objects; got shape {matrix.shape}. "
            "For distances to landmarks only, pass a square sparse matrix."
        )
    tolerance = ROUNDING * typical_distance(matrix)
    if own.max() > tolerance:
        warnings.warn(
            f"The diagonal is ignored, though it is not zero: {own.max():g} at row {own.argmax()}.", stacklevel=3
        )

    matrix = _symmetric(matrix, tolerance)
    shares = count_pairs(matrix) / (n - 1)
    if shares.max() < 1 and shares.min() < 0.5:  # otherwise any two objects are linked directly or through a third
        _refuse_pieces(matrix)
    has_landmarks = np.sum(shares == 1) > 2 and np.median(shares) < 0.5
    if has_landmarks or shares.mean() < DENSE_SHARE:
        matrix = _without_diagonal(to_sparse(matrix))
        if np.ptp(matrix.data) == 0:
            raise ValueError('All stored distances are equal. For a neighbour graph, ask for mode="distance".')
    elif sparse.issparse(matrix):
        matrix = to_dense(matrix)
        np.fill_diagonal(matrix, 0)
    return matrix


def _refuse_pieces(matrix: Matrix) -> None:
    n_pieces, piece = csgraph.connected_components(to_sparse(matrix), directed=False)
    if n_pieces > 1:
        apart = np.flatnonzero(piece != np.bincount(piece).argmax())
        raise ValueError(
            f"The matrix falls into {n_pieces} unconnected pieces: no observed distance leads from the largest to rows "
            f"{apart[:10].tolist()}{' and others' * (len(apart) > 10)}."
        )


def _without_diagonal(matrix: Matrix) -> Matrix:
    listed = matrix.tocoo()
    rows, columns, values = (x[listed.row != listed.col] for x in (*listed.coords, listed.data))
    return sparse.csr_array((values, (rows, columns)), matrix.shape)


def _symmetric(matrix: Matrix, tolerance: float) -> Matrix:
    """The mean of what is known of each pair."""
    mean, gap, row, column = (_symmetric_sparse if sparse.issparse(matrix) else _symmetric_dense)(matrix)
    if gap > tolerance:
        message = f"The matrix is not symmetric, and was averaged. Rows {row} and {column} disagree most, by {gap:g}."
        warnings.warn(message, stacklevel=4)
    return mean


def _symmetric_sparse(matrix: Matrix) -> tuple[Matrix, float, int, int]:
    """The mean, and the size and place of the worst disagreement."""
    listed = _without_diagonal(matrix).tocoo()
    rows, columns, values = listed.row, listed.col, listed.data
    mean = _averaged(np.r_[rows, columns], np.r_[columns, rows], np.r_[values, values], matrix.shape)
    gaps = abs(sparse.csr_array((mean[rows, columns] - values, (rows, columns)), matrix.shape))
    row, column = divmod(gaps.argmax(), gaps.shape[1])
    return mean, 2 * gaps.max(), row, column


def _symmetric_dense(matrix: Array) -> tuple[Array, float, int, int]:
    """Likewise. It goes through the upper triangle a few rows at a time, and copies the matrix only to change it."""
    mean, worst, filled = matrix, (0.0, 0, 0), np.zeros(2, bool)
    for rows in row_slices(len(matrix)):
        upper, lower = matrix[rows, rows.start :], matrix[rows.start :, rows].T.copy()
        filled |= [np.triu(upper, 1).any(), np.triu(lower, 1).any()]
        if np.array_equal(upper, lower, equal_nan=True) and not upper.diagonal().any():
            continue
        gaps, both = np.nan_to_num(np.abs(upper - lower)), (np.fmin(upper, lower) + np.fmax(upper, lower)) / 2
        row, column = divmod(int(gaps.argmax()), gaps.shape[1])
        worst = max(worst, (gaps.max(), rows.start + row, rows.start + column), key=itemgetter(0))
        np.fill_diagonal(both, 0)
        mean = matrix.copy() if mean is matrix else mean
        mean[rows, rows.start :], mean[rows.start :, rows] = both, both.T
    if len(matrix) > 2 and filled[0] != filled[1]:
        raise ValueError("One triangle of the matrix is all zeros. Mirror the other one, or mark it missing with NaN.")
    return mean, *worst


def read_new(estimator: BaseEstimator, X: Any, ids: Any, *, as_sparse: bool) -> Matrix:
    """(new object, training object) distances, of the same kind as the training matrix."""
    try:
        matrix = _read(estimator, X, ids=ids, reset=False)
    except ValueError as error:
        if "features, but" not in str(error):
            raise
        hint = f"Pass the distances from each new object (rows) to the {estimator.n_features_in_} training objects."
        raise ValueError(f"{error} {hint}") from None
    matrix = _non_negative(matrix, ids)
    return to_sparse(matrix) if as_sparse else to_dense(matrix)
