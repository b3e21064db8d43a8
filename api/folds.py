"""A data set that can be cut into objects to fit and objects to predict, whatever its measurement."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils import get_tags

from latentia.ids import align_square, align_values, row_ids
from latentia.inference.observed import mapped
from latentia.inference.stacking import deal_folds, join_twins
from latentia.labels import encode_groups, encode_labels
from latentia.matrices import read_training, typical_distance
from latentia.memory import require_for_matrix
from latentia.models.parts import Array
from latentia.signals import Signals


class Data(NamedTuple):
    X: Any
    pairwise: bool
    classes: Array | None  # None if no labels were given
    labels: Array
    groups: Array  # objects that are held out together
    grouped: bool  # whether the user's groups joined any

    @classmethod
    def read(cls, model: Any, X: Any, y: Any, groups: Any) -> "Data":
        """Labels and groups are matched to the objects as this model's `fit` would match them."""
        if pairwise := get_tags(model).input_tags.pairwise:
            require_for_matrix(X, model.n_components, model.inference)
            X, ids = align_square(X)
            X = read_training(clone(model), X, ids)
        else:
            X, ids = X if isinstance(X, Signals | pd.DataFrame) else np.asanyarray(X), row_ids(X)
        n = X.shape[0]
        classes, labels = encode_labels(align_values(y, ids, "labels"), n)
        groups = encode_groups(align_values(groups, ids, "groups"), n)
        grouped = len(np.unique(groups)) < n
        if pairwise:
            # Only identical rows share a random projection.
            unit, direction = typical_distance(X), np.random.default_rng(0).normal(size=(n, 1))
            groups = join_twins(groups, mapped(lambda values: np.nan_to_num(values / unit), X) @ direction)
        return cls(X, pairwise, None if y is None else classes, labels, groups, grouped)

    def folds(self, n_folds: int, seed: int, wanted: Array) -> list[tuple[Array, Array]]:
        """The rows to fit and the rows to score, for each fold that has any of the `wanted` objects.

        Classes are spread evenly. An object is not scored if its whole class is held out with it.
        """
        known = self.labels >= 0
        dealt = np.full(len(known), -1)
        keys = np.random.default_rng(seed).random(known.sum())
        dealt[known] = deal_folds(keys, self.labels[known], self.groups[known], n_folds)
        folds = []
        for held in (wanted & (dealt == fold) for fold in range(n_folds)):
            used = ~np.isin(self.groups, self.groups[held])
            if (scored := held & np.isin(self.labels, self.labels[used])).any():
                folds.append((np.flatnonzero(used), np.flatnonzero(scored)))
        return folds

    def take(self, rows: Array, fitted: Array) -> Any:
        """These objects, as a model of the `fitted` ones takes them."""
        if self.pairwise:
            return self.X[np.ix_(rows, fitted)]
        return self.X.iloc[rows] if isinstance(self.X, pd.DataFrame) else self.X[rows]

    def fit(self, model: Any, rows: Array) -> Any:
        """A copy of the model, fitted to these objects."""
        labels = self.labels[rows]
        y = None if self.classes is None else np.where(labels < 0, None, self.classes[labels].astype(object))
        return clone(model).fit(self.take(rows, rows), y, **{"groups": self.groups[rows]} if self.grouped else {})
