"""Checks that both classifiers make of their input and their parts."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from latentia.inference.observed import Matrix, values_of
from latentia.models.parts import Array

T = TypeVar("T")


def refuse(matrix: Matrix, is_bad: Callable[[Array], Array], problem: str, ids: Any = None) -> None:
    """Raise if any entry is bad, and say where the first one is. `ids` name the columns."""
    values = values_of(matrix)
    if (bad := is_bad(values)).any():
        row, column = np.transpose(matrix.tocoo().coords)[bad][0] if sparse.issparse(matrix) else np.argwhere(bad)[0]
        more = f", and {bad.sum() - 1} more" if bad.sum() > 1 else ""
        name = column if ids is None or len(ids) != matrix.shape[1] else repr(str(ids[column]))
        raise ValueError(f"{problem}: {values[bad][0]:g} at row {row}, column {name} (counting from 0){more}.")


def read_array(
    estimator: BaseEstimator, X: Any, *, reset: bool, ids: Any = None, dtype: Any = float, **options: Any
) -> Array:
    """A matrix, by default of float64, in which NaN stands for a missing value."""
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(float), np.nan)
    values = validate_data(estimator, X, reset=reset, dtype=dtype, ensure_all_finite=False, **options)
    refuse(values, np.isinf, "X contains infinity (a missing value is NaN)", ids)
    return values


def choose_part(name: str, part: Any, kind: type[T], default: T | None, example: str) -> T:
    part = default if part is None else part
    if not isinstance(part, kind):
        raise TypeError(f"{name} must be a part such as {example}; got {part!r}.")
    return part
