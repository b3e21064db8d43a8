"""Checks that both classifiers make of their input and their parts."""

from typing import Any, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from latentia.models.parts import Array

T = TypeVar("T")


def refuse(bad: Array, values: Array, problem: str) -> None:
    """Raise if any entry is bad, and say where the first one is."""
    if bad.any():
        row, column = np.argwhere(bad)[0]
        more = f", and {bad.sum() - 1} more" if bad.sum() > 1 else ""
        raise ValueError(f"{problem}: {values[row, column]:g} at row {row}, column {column} (counted from 0){more}.")


def read_array(estimator: BaseEstimator, X: Any, *, reset: bool, **options: Any) -> Array:
    """A float64 matrix in which NaN stands for a missing value."""
    if isinstance(X, np.ma.MaskedArray):
        X = X.astype(float).filled(np.nan)
    values = validate_data(estimator, X, reset=reset, dtype=np.float64, ensure_all_finite=False, **options)
    refuse(np.isinf(values), values, "X contains infinity (a missing value is NaN)")
    return values


def choose_part(name: str, part: Any, kind: type[T], default: T | None, example: str) -> T:
    part = default if part is None else part
    if not isinstance(part, kind):
        raise TypeError(f"{name} must be a part such as {example}; got {part!r}.")
    return part
