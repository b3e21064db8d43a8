"""Lining up DataFrames, labels and groups by the objects' ids. Ids match as text, since files spell headers as text."""

import re
import unicodedata
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from latentia.signals import Signals


def is_positional(index: pd.Index) -> bool:
    return isinstance(index, pd.RangeIndex) and index.equals(pd.RangeIndex(len(index)))


def as_text(index: pd.Index, what: str) -> pd.Index:
    text = pd.Index([str(item) for item in index])
    if text.has_duplicates:
        raise ValueError(f"These ids stand more than once in {what}: {some(text[text.duplicated()].unique())}.")
    return text


def some(ids: pd.Index) -> str:
    return str(ids[:10].tolist()) + (f" and {len(ids) - 10} more" if len(ids) > 10 else "")


def warn_of_lookalikes(names: Any, what: str) -> None:
    """Of different names that are one but for letter case, a final stop or a spreadsheet's ".0"."""
    plain = pd.Index([re.sub(r"\.0*$", "", unicodedata.normalize("NFKC", name).casefold()) for name in list(names)])
    if plain.has_duplicates:
        alike = pd.Index(sorted(pd.Index(names)[plain.duplicated(keep=False)], key=str.casefold))
        warnings.warn(f"The {what} {some(alike)} look alike, but count as different.", stacklevel=4)


def places_of(index: pd.Index, ids: pd.Index, what: str) -> Any:
    return as_text(index, what).get_indexer(as_text(ids, "the matrix's rows"))


def align_columns(X: Any, ids: pd.Index | None) -> Any:
    """A DataFrame's values with its columns in the order of the training ids. Other columns are dropped."""
    if not isinstance(X, pd.DataFrame):
        return X
    if ids is not None:
        places = places_of(X.columns, ids, "the matrix's columns")
        if (places >= 0).all():
            X = X if np.array_equal(places, np.arange(X.shape[1])) else X.iloc[:, places]
        elif not is_positional(X.columns):
            raise ValueError(f"The matrix has no column for the training objects {some(ids[places < 0])}.")
    # A large matrix is not copied if it can be helped.
    return (X if set(X.dtypes) in ({np.dtype("f4")}, {np.dtype("f8")}) else X.astype(float)).to_numpy()


def row_ids(X: Any) -> pd.Index | None:
    """The ids of `Signals`, which repeat in a bootstrap; or a DataFrame's index, if it tells the objects apart."""
    if isinstance(X, Signals):
        return X.ids
    return X.index if isinstance(X, pd.DataFrame) and X.index.is_unique else None


def align_square(X: Any) -> tuple[Any, pd.Index | None]:
    """The values, and a DataFrame's ids: those of its rows, or of its columns if only they have any."""
    ids = None
    if isinstance(X, pd.DataFrame) and X.shape[0] == X.shape[1]:
        only_columns = is_positional(X.index) and (places_of(X.columns, X.index, "the matrix's columns") < 0).any()
        ids = X.columns if only_columns else X.index
    return align_columns(X, ids), ids


def align_values(values: Any, ids: pd.Index | None, what: str) -> Any:
    """A Series or a mapping in the order of the ids, with None for an id that it lacks. Anything else is positional."""
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    if isinstance(values, Mapping):
        if ids is None:
            raise ValueError(f"{what} is a mapping, but X has no ids to match it to. Pass a DataFrame.")
        values = pd.Series(values)
    if ids is None or not isinstance(values, pd.Series):
        return values
    if values.index.equals(ids) or (is_positional(ids) and values.index.has_duplicates):
        return values
    if ids.has_duplicates and is_positional(values.index) and len(values) == len(ids):
        return values
    places = places_of(values.index, ids.unique(), what)[ids.unique().get_indexer(ids)]
    if is_positional(values.index) or is_positional(ids):
        # Row numbers are weak evidence of identity: they count as ids only if both sides hold the same ones.
        if len(values) != len(ids):
            raise ValueError(
                f"There are {len(ids)} objects but {len(values)} entries in {what}, and row numbers can't match "
                "them up. Index both by the objects' ids, or pass one entry for each row."
            )
        if (places < 0).any():
            return values
    if (places < 0).all():
        raise ValueError(f"{what} has none of the objects' ids: it has {some(values.index)}, and they are {some(ids)}.")
    if (places < 0).any():
        warnings.warn(f"{what} has no entry for {some(ids[places < 0])}, which count as unknown.", stacklevel=3)
    return [values.iloc[place] if place >= 0 else None for place in places]
