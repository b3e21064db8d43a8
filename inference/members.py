"""Plug-in fits of the distance model in closed form: cheap enough to refit for every fold and every variant.

Coordinates are those of classical scaling, and the base measure's scale is a covariance pooled over the classes.
"""

from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from scipy import linalg, special
from scipy.spatial.distance import cdist

from latentia.inference.batches import map_blocks
from latentia.inference.completion import Rows
from latentia.inference.mds import ClassicalScaling
from latentia.inference.observed import by_rows, row_slices
from latentia.models.distances import DistanceError
from latentia.models.parts import Array

MAX_CLUSTERS = 1000
CLUSTER_DF = 4
LEAST_LOG_SHARE = -10.0
"""No member may rule a class out by more than this."""


class Variant(NamedTuple):
    dim: int
    clustered: bool  # a Dirichlet process, not a Gaussian
    error: DistanceError


class Seen(NamedTuple):
    """The part of the training data that a fit may see. The rows are shared between folds, and not copied."""

    rows: Rows
    objects: Array  # their rows, in the order of the fit
    columns: Array  # a mask
    anchors: Array  # which of the objects each of those columns is
    labels: Array  # the objects'

    def embed(self, power: float, most_axes: int) -> tuple[ClassicalScaling, Array]:
        squares = self.rows.squares[power]
        scaling = ClassicalScaling.fit(squares[self.objects[self.anchors]].compress(self.columns, 1), most_axes)
        return scaling, by_rows(lambda some: scaling.place(squares[some].compress(self.columns, 1)), self.objects)


class Classes(NamedTuple):
    """Both populations, on coordinates whitened by the pooled covariance. Densities drop a common constant."""

    whiten: Array
    members: list[Array]  # each class's points
    width: float  # the variance of a cluster

    @classmethod
    def fit(cls, points: Array, labels: Array, n_classes: int) -> "Classes":
        n, dim = points.shape
        members = [points[labels == c] for c in range(n_classes)]
        residuals = np.concatenate([own - own.mean(0) for own in members if len(own)])
        # `dim` round pseudo-objects steady the estimate. Their size is a geometric mean, which no long axis can swamp.
        typical = np.exp(np.log(residuals.var(0) + 1e-6 * points.var(0) + 1e-12).mean()) if dim else 0.0
        pooled = (residuals.T @ residuals + dim * typical * np.eye(dim)) / (n + dim)
        whiten = np.linalg.inv(np.linalg.cholesky(pooled)).T
        members = [own @ whiten for own in members]
        distinct = (np.unique(own.round(7), axis=0) for own in _thinned(members))
        centres = [own for own in distinct if len(own) > 1]
        nearest = [np.partition(_squared_distances(own, own), 1)[:, 1] for own in centres]
        return cls(whiten, members, (np.concatenate(nearest).mean() / dim if nearest else 1.0) + 1e-6)

    def gaussian(self, points: Array) -> Array:
        """The normal-inverse-Wishart predictive, with the pooled covariance counting as dim + 2 objects."""
        points, dim = points @ self.whiten, len(self.whiten)
        scores = np.full((len(points), len(self.members)), -np.inf)
        for c, own in enumerate(self.members):
            if len(own):
                df, centred = dim + 2 + len(own), own - own.mean(0)
                tril = np.linalg.cholesky(((dim + 2) * np.eye(dim) + centred.T @ centred) * (1 + 1 / len(own)))
                squares = (linalg.solve_triangular(tril, (points - own.mean(0)).T, lower=True) ** 2).sum(0)
                constant = special.gammaln((df + dim) / 2) - special.gammaln(df / 2) - np.log(np.diag(tril)).sum()
                scores[:, c] = constant - (df + dim) / 2 * np.log1p(squares)
        return scores

    def clustered(self, points: Array) -> Array:
        """A Dirichlet process so concentrated on small clusters that each object has its own, with its Student-t."""
        points, dim = points @ self.whiten, len(self.whiten)
        scores = np.full((len(points), len(self.members)), -np.inf)
        for c, own in enumerate(_thinned(self.members)):
            if len(own):
                squares = _squared_distances(points, own) / (CLUSTER_DF * self.width)
                scores[:, c] = special.logsumexp(-(CLUSTER_DF + dim) / 2 * np.log1p(squares), 1) - np.log(len(own))
        return scores


def _squared_distances(first: Array, second: Array) -> Array:
    """By a matrix product, which in many dimensions is several times as fast as `cdist`."""
    return ((first**2).sum(1)[:, None] + (second**2).sum(1) - 2 * first @ second.T).clip(0)


def _thinned(members: list[Array]) -> list[Array]:
    step = -(-sum(map(len, members)) // MAX_CLUSTERS)
    return [own[::step] for own in members]


@jax.jit
def _log_ratio(error: DistanceError, pairs: tuple[Array, ...]) -> Array:
    observed, true, within, between = pairs
    return error.log_density(observed, true, within) - error.log_density(observed, true, between)


class Scales(NamedTuple):
    """What the sizes of an object's errors say about its class."""

    error: DistanceError
    anchors: Array  # their coordinates
    labels: Array  # theirs, negative where unknown
    within: Array  # for each anchor
    between: float

    @classmethod
    def fit(cls, error: DistanceError, seen: Seen, points: Array) -> "Scales":
        theirs, n_scales = seen.labels[seen.anchors], error.n_scales(seen.labels.max() + 1)
        totals, counts = np.zeros((2, n_scales))
        for some in row_slices(len(points)):
            observed = seen.rows.observed[seen.objects[some]].compress(seen.columns, 1)
            squares = (error.transform(observed) - cdist(points[some], points[seen.anchors])) ** 2
            own, itself = seen.labels[some, None], np.arange(len(points))[some, None] == seen.anchors
            known = (own >= 0) & (theirs >= 0) & ~itself & ~np.isnan(squares)
            index = error.of_pairs(np.arange(n_scales), own, theirs)[known]
            totals += np.bincount(index, squares[known], n_scales)
            counts += np.bincount(index, None, n_scales)
        pooled = totals.sum() / max(counts.sum(), 1)
        scales = error.floor + np.sqrt((totals + pooled) / (counts + 1))
        return cls(error, points[seen.anchors], theirs, error.of_pairs(scales, theirs, theirs), scales[-1])

    def score(self, observed: Array, points: Array, n_classes: int) -> Array:
        true = cdist(points, self.anchors)
        pairs = np.broadcast_arrays(self.error.transform(observed), true, self.within, self.between)
        gains = map_blocks(partial(_log_ratio, self.error), tuple(x.ravel() for x in pairs), 2**15).reshape(true.shape)
        return np.nan_to_num(gains) @ (self.labels[:, None] == np.arange(n_classes)).astype(float)


class Members(NamedTuple):
    variants: list[Variant]
    scalings: dict[float, ClassicalScaling]
    classes: dict[tuple[float, int], Classes]
    scales: dict[tuple[DistanceError, int], Scales]

    @classmethod
    def fit(cls, variants: list[Variant], seen: Seen, n_classes: int) -> "Members":
        """Unlabelled objects shape the coordinates only."""
        most_axes, labels, known = max(variant.dim for variant in variants), seen.labels, seen.labels >= 0
        scalings, points = {}, {}
        for power in {variant.error.power for variant in variants}:
            scalings[power], points[power] = seen.embed(power, most_axes)
        classes = {
            (power, dim): Classes.fit(points[power][known, :dim], labels[known], n_classes)
            for power, dim in {(variant.error.power, variant.dim) for variant in variants}
        }
        scales = {
            (error, dim): Scales.fit(error, seen, points[error.power][:, :dim])
            for error, dim in {(variant.error, variant.dim) for variant in variants if variant.error.scale != "shared"}
        }
        return cls(variants, scalings, classes, scales)

    def score(self, rows: Rows) -> Array:
        """(member, object, class) log probabilities under equal class priors."""
        placed = {power: scaling.place(rows.squares[power]) for power, scaling in self.scalings.items()}
        scores = []
        for dim, clustered, error in self.variants:
            points, classes = placed[error.power][:, :dim], self.classes[error.power, dim]
            score = classes.clustered(points) if clustered else classes.gaussian(points)
            if error.scale != "shared":
                score += self.scales[error, dim].score(rows.observed, points, score.shape[1])
            scores.append(score)
        return np.logaddexp(special.log_softmax(scores, axis=-1), LEAST_LOG_SHARE)
