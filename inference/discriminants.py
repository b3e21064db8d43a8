"""Two plain classifiers of signals' fitted parameters, which assume nothing of how a class is spread."""

from typing import NamedTuple

import numpy as np
from scipy import special

from latentia.inference.observed import one_thread
from latentia.models.parts import Array

KNOTS = 64
WALKERS = 256
"""So many signals' places in a forest fit the cache."""


class Features(NamedTuple):
    """Each signal's own fit, which knows nothing of the classes, as (signal, coordinate)."""

    mode: Array
    variance: Array


class Forest(NamedTuple):
    """scikit-learn's trees as plain arrays, which can be saved. A leaf is its own child."""

    roots: Array
    children: Array  # (node, 2)
    feature: Array
    threshold: Array
    shares: Array  # (node, class)

    @classmethod
    def fit(cls, x: Array, labels: Array, n_classes: int, n_trees: int, seed: int) -> "Forest":
        from sklearn.ensemble import RandomForestClassifier  # a prediction need not wait for this import

        forest = RandomForestClassifier(n_trees, max_leaf_nodes=256, random_state=seed).fit(x, labels)
        trees = [estimator.tree_ for estimator in forest.estimators_]
        sizes = [tree.node_count for tree in trees]
        roots = np.cumsum(sizes) - sizes
        left, right, feature, threshold, value = (
            np.concatenate([getattr(tree, name) for tree in trees])
            for name in ("children_left", "children_right", "feature", "threshold", "value")
        )
        children = np.where(left < 0, np.arange(len(left)), np.stack([left, right]) + np.repeat(roots, sizes)).T
        shares = np.zeros((len(left), n_classes), np.float32)
        shares[:, forest.classes_] = value[:, 0]
        return cls(roots, children.astype(np.int32), np.maximum(feature, 0).astype(np.int16), threshold, shares)

    def predict(self, x: Array) -> Array:
        return np.concatenate([self._walk(some) for some in np.split(x, range(WALKERS, len(x), WALKERS))])

    def _walk(self, x: Array) -> Array:
        """All signals walk down all trees together, and every few steps those at a leaf drop out."""
        n, children, values = len(x), self.children.astype(np.intp).ravel(), x.T.ravel()
        starts, inner = self.feature.astype(np.intp) * n, self.children[:, 0] != np.arange(len(self.children))
        leaves = np.repeat(self.roots, n)
        places, rows, nodes = np.arange(len(leaves)), np.tile(np.arange(n), len(self.roots)), leaves
        while len(places):
            for _ in range(4):
                nodes = children[2 * nodes + (values[starts[nodes] + rows] > self.threshold[nodes])]
            leaves[places], going = nodes, np.flatnonzero(inner[nodes])
            places, rows, nodes = places[going], rows[going], nodes[going]
        return self.shares.take(leaves, 0).reshape(len(self.roots), n, -1).mean(0, dtype=float)


class Discriminants(NamedTuple):
    """A random forest and a logistic regression, both on the parameters' ranks, so that wild fits can't sway them."""

    knots: Array  # (knot, coordinate) quantiles
    forest: Forest
    slopes: Array  # (coordinate, class)
    intercepts: Array
    usual_sharpness: float

    @classmethod
    @one_thread
    def fit(cls, features: Features, labels: Array, n_classes: int, n_trees: int, seed: int) -> "Discriminants":
        from sklearn.linear_model import LogisticRegression

        knots, present = np.quantile(features.mode, np.linspace(0, 1, KNOTS), axis=0), np.unique(labels)
        x, slopes, intercepts = _ranks(knots, features), np.zeros((knots.shape[1], n_classes)), np.full(n_classes, -1e3)
        intercepts[present] = 0
        if len(present) > 1:
            # Weights of 10 stand for C=10, an option that scikit-learn is giving up.
            line = LogisticRegression(max_iter=1000).fit(x, labels, np.full(len(x), 10.0))
            fitted = present[-len(line.coef_) :]  # of two classes, the first is the baseline
            slopes[:, fitted], intercepts[fitted] = line.coef_.T, line.intercept_
        forest = Forest.fit(x, labels, n_classes, n_trees, seed)
        return cls(knots, forest, slopes, intercepts, float(np.median(_sharpness(knots, features))))

    def predict(self, features: Features) -> Array:
        """(member, signal, class) probabilities."""
        x = _ranks(self.knots, features)
        return np.stack([self.forest.predict(x), special.softmax(x @ self.slopes + self.intercepts, 1)])

    def reliability(self, features: Features) -> Array:
        """Below 1 for a signal that says less of its parameters than the training signals usually did."""
        return np.minimum(_sharpness(self.knots, features) / self.usual_sharpness, 1)


def _ranks(knots: Array, features: Features) -> Array:
    ranks = np.linspace(-0.5, 0.5, len(knots))
    return np.transpose([np.interp(x, own, ranks) for x, own in zip(features.mode.T, knots.T, strict=True)])


def _sharpness(knots: Array, features: Features) -> Array:
    spread = knots.var(0) + 1e-12
    return (spread / (spread + features.variance)).mean(1)
