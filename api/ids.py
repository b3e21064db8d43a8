"""Lining up DataFrames, labels and groups by the objects' ids. Ids match as text, since files spell headers as text."""

import warnings
from collections.abc import Mapping
from typing import Any

import pandas as pd


def _is_positional(index: pd.Index) -> bool:
    return isinstance(index, pd.RangeIndex) and index.equals(pd.RangeIndex(len(index)))


def _as_text(index: pd.Index, what: str) -> pd.Index:
    text = pd.Index([str(item) for item in index])
    if text.has_duplicates:
        raise ValueError(f"These ids stand more than once in {what}: {_some(text[text.duplicated()].unique())}.")
    return text


def _some(ids: pd.Index) -> str:
    return str(ids[:10].tolist()) + (f" and {len(ids) - 10} more" if len(ids) > 10 else "")


def _places(index: pd.Index, ids: pd.Index, what: str) -> Any:
    return _as_text(index, what).get_indexer(_as_text(ids, "the matrix's rows"))


def align_columns(X: Any, ids: pd.Index | None) -> Any:
    """A DataFrame's values with its columns in the order of the training ids. Other columns are dropped."""
    if not isinstance(X, pd.DataFrame):
        return X
    if ids is not None:
        places = _places(X.columns, ids, "the matrix's columns")
        if (places >= 0).all():
            X = X.iloc[:, places]
        elif not _is_positional(X.columns):
            raise ValueError(f"The matrix has no column for the training objects {_some(ids[places < 0])}.")
    return X.astype(float).to_numpy()


def align_square(X: Any) -> tuple[Any, pd.Index | None]:
    """The values, and the objects' ids if there are any."""
    ids = None
    if isinstance(X, pd.DataFrame) and X.shape[0] == X.shape[1]:
        if not _is_positional(X.index):
            ids = X.index
        elif not _is_positional(X.columns):
            ids = X.columns
    return align_columns(X, ids), ids


def align_values(values: Any, ids: pd.Index | None, what: str) -> Any:
    """A Series or a mapping in the order of the ids, with None for an id that it lacks. Anything else is positional."""
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    if isinstance(values, Mapping):
        if ids is None:
            raise ValueError(f"{what} is a mapping, but the matrix has no ids to match it to. Pass a DataFrame.")
        values = pd.Series(values)
    if ids is None or not isinstance(values, pd.Series):
        return values
    places = _places(values.index, ids, what)
    if (places < 0).any() and _is_positional(values.index) and len(values) == len(ids):
        return values
    if (places < 0).all():
        raise ValueError(
            f"{what} has none of the matrix's ids: it has {_some(values.index)}, and the matrix {_some(ids)}."
        )
    if (places < 0).any():
        warnings.warn(f"{what} has no entry for {_some(ids[places < 0])}, which count as unknown.", stacklevel=3)
    return [values.iloc[place] if place >= 0 else None for place in places]
