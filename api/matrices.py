"""Users' dissimilarity matrices, checked and turned into arrays."""

import warnings
from typing import Any

import numpy as np
from scipy.sparse import csgraph
from sklearn.base import BaseEstimator

from latentia.models.parts import Array
from latentia.validation import read_array, refuse

ROUNDING = 1e-3
"""Differences below this share of the typical distance are taken as rounding."""


def _read(estimator: BaseEstimator, X: Any, **options: Any) -> Array:
    matrix = read_array(estimator, X, **options)
    refuse(matrix < 0, matrix, "Negative values in data, which can't be distances")
    return matrix


def read_training(estimator: BaseEstimator, X: Any) -> Array:
    """A symmetric matrix with a zero diagonal, NaN where a pair is missing."""
    matrix = _read(estimator, X, reset=True, ensure_min_samples=2)
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(
            f"fit takes a square matrix of distances between the training objects; got shape {matrix.shape}."
        )
    if not (matrix > 0).any():
        raise ValueError("No distance is above zero, so the objects can't be told apart.")
    tolerance = ROUNDING * np.median(matrix[matrix > 0])
    own = np.eye(len(matrix), dtype=bool) & (matrix > tolerance)
    refuse(own, matrix, "An object's distance to itself must be 0. Is this a similarity matrix? Found")

    gap = np.nan_to_num(np.abs(matrix - matrix.T))
    if gap.max() > tolerance:
        row, column = np.unravel_index(gap.argmax(), gap.shape)
        message = f"The matrix is not symmetric, and was averaged: rows {row} and {column} disagree by {gap.max():g}."
        warnings.warn(message, stacklevel=3)
    matrix = (np.fmin(matrix, matrix.T) + np.fmax(matrix, matrix.T)) / 2
    np.fill_diagonal(matrix, 0)

    n_pieces, piece = csgraph.connected_components(~np.isnan(matrix))
    if n_pieces > 1:
        apart = np.flatnonzero(piece != np.bincount(piece).argmax())[:10].tolist()
        raise ValueError(f"The matrix falls into {n_pieces} unconnected pieces: no distance leads to rows {apart}.")
    return matrix


def read_new(estimator: BaseEstimator, X: Any) -> Array:
    """(new object, training object) distances."""
    return _read(estimator, X, reset=False)
