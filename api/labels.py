"""Users' labels and class priors, checked and turned into arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from latentia.models.mixture import UNLABELLED
from latentia.models.parts import Array


def encode_labels(y: Any, n_objects: int) -> tuple[Array, Array]:
    """The sorted classes, and each object's index in them. Without any labels, all objects form the one class 0."""
    if y is None:
        return np.array([0]), np.zeros(n_objects, int)
    if isinstance(y, np.ma.MaskedArray):
        y = y.tolist()
    if isinstance(y, np.ndarray) and y.dtype.kind == "U" and np.isin(y, ["None", "nan"]).any():
        raise ValueError(
            'The labels hold the text "None" or "nan", which is what NumPy makes of a missing label among strings. '
            "Use dtype=object, with None for an unlabelled object, or with that text if it really is a class."
        )
    # As objects, since NumPy would spell a NaN among strings as "nan".
    labels = column_or_1d(np.asarray(y, dtype=object), warn=True)
    if len(labels) != n_objects:
        raise ValueError(f"There are {n_objects} objects but {len(labels)} labels.")
    known = ~pd.isna(labels)
    known[known] = [not isinstance(label, str) or label.strip() != "" for label in labels[known]]
    if not known.any():
        raise ValueError("Every label is missing. To learn one population without labels, call fit(X).")
    if len({isinstance(label, str) for label in labels[known]}) > 1:
        raise ValueError("The labels mix text and numbers; make them all one or the other.")
    values = np.array(labels[known].tolist())
    if values.dtype.kind == "f" and np.isinf(values).any():
        raise ValueError(f"The label at position {np.flatnonzero(known)[np.isinf(values)][0]} is infinity.")
    check_classification_targets(values)
    classes, indices = np.unique(values, return_inverse=True)
    encoded = np.full(n_objects, UNLABELLED)
    encoded[known] = indices
    return classes, encoded


def log_class_prior(class_prior: Any, classes: Array, counts: Array) -> Array:
    if class_prior is None:
        weights = counts
    elif isinstance(class_prior, Mapping | pd.Series):
        weights = np.array(by_class("class_prior", dict(class_prior), classes), float)
    elif isinstance(class_prior, str) and class_prior == "uniform":
        weights = np.ones(len(classes))
    else:
        raise ValueError(f'class_prior must be None, "uniform" or a mapping from class to weight; got {class_prior!r}.')
    if not (np.all(np.isfinite(weights) & (weights >= 0)) and weights.sum() > 0):
        raise ValueError(f"class_prior needs finite weights, none negative and not all zero; got {class_prior!r}.")
    with np.errstate(divide="ignore"):
        return np.log(weights / weights.sum())


def by_class(name: str, mapping: Mapping[Any, Any], classes: Array) -> list[Any]:
    """A mapping's values in the order of the classes. It may name other classes too, which a fold may lack."""
    if missing := [label for label in classes.tolist() if label not in mapping]:
        raise ValueError(f"{name} has no entry for the classes {missing}; it names {list(mapping)}.")
    return [mapping[label] for label in classes.tolist()]


def encode_groups(groups: Any, n_objects: int) -> Array:
    """Each object's group as an index. An object without one is a group of its own."""
    if groups is None:
        return np.arange(n_objects)
    codes = pd.factorize(column_or_1d(np.asarray(groups, dtype=object)))[0]
    if len(codes) != n_objects:
        raise ValueError(f"There are {n_objects} objects but {len(codes)} groups.")
    return np.where(codes < 0, n_objects + np.arange(n_objects), codes)
