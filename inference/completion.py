"""Every object's dissimilarities to a set of anchors, with the gaps filled: what classical scaling needs."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from latentia.inference.observed import Matrix, row_sums, to_dense
from latentia.models.parts import Array

DENSE_ANCHORS = 1200
SPARSE_ANCHORS = 128
PASSES = 10


def fingerprint(rows: Array) -> Array:
    """A number for each object that depends on no order, so that sorting by it undoes any shuffle."""
    roots = np.sqrt(np.nan_to_num(rows))
    return roots @ roots.mean(0) / rows.shape[1]


class RowModel(NamedTuple):
    """Takes the rows as Gaussian, and fills a gap with its mean given the rest of its row."""

    mean: Array
    precision: Array

    @classmethod
    def estimate(cls, block: Array) -> "RowModel":
        mean, n = block.mean(0), len(block)
        # A few pseudo-rows say that near objects have like columns.
        values, vectors = np.linalg.eigh(np.exp(-2 * block / block.mean()))
        prior = (5 * (vectors * values.clip(0)) @ vectors.T + 3 * np.eye(n)) / n
        return cls(mean, np.linalg.inv(np.cov(block.T, bias=True) + (block - mean).var() * prior))

    @classmethod
    def fit(cls, block: Array) -> tuple["RowModel", Array]:
        """The model, and the completed square block."""
        own, missing, mean = np.eye(len(block), dtype=bool), np.isnan(block), np.nanmean(block, 0)
        full = np.where(missing, (mean + mean[:, None]) / 2, block)
        for _ in range(PASSES if missing.any() else 0):
            full = cls.estimate(full).fill(np.where(own, np.nan, block))  # a row's own zero would mislead
            full = np.where(own, 0, full + full.T) / 2
        return cls.estimate(full), full

    def fill(self, rows: Array) -> Array:
        filled, gaps = rows.copy(), np.isnan(rows)
        for k in np.flatnonzero(gaps.any(1)):
            gap = gaps[k]
            pull = self.precision[gap] @ np.nan_to_num(rows[k] - self.mean)
            filled[k, gap] = (self.mean[gap] - np.linalg.solve(self.precision[np.ix_(gap, gap)], pull)).clip(0)
        return filled


class Rows(NamedTuple):
    """(object, anchor) arrays."""

    observed: Array  # NaN where missing
    squares: dict[float, Array]  # for each power, (distance ** power) ** 2 without gaps

    def take(self, rows: Array, columns: Array) -> "Rows":
        cut = np.ix_(rows, columns)
        return Rows(self.observed[cut], {power: squares[cut] for power, squares in self.squares.items()})


class Completion(NamedTuple):
    """A dense matrix's gaps are filled by a model of its rows, and a sparse one's by shortest paths."""

    anchors: Array
    powers: tuple[float, ...]
    models: dict[float, RowModel]
    paths: Array = None  # (training object, anchor)

    @classmethod
    def fit(cls, matrix: Matrix, powers: tuple[float, ...]) -> tuple["Completion", Rows]:
        """The completion, and the training objects' rows."""
        if sparse.issparse(matrix):
            anchors, paths = _spread_anchors(matrix)
            observed = to_dense(matrix[:, anchors])
            observed[anchors, np.arange(len(anchors))] = 0
            full = np.where(np.isnan(observed), paths, observed)
            return cls(anchors, powers, {}, full), Rows(observed, {power: full ** (2 * power) for power in powers})

        # The best-observed objects, evenly spread over the rest.
        order = np.argsort(fingerprint(matrix))
        order = order[np.argsort(np.arange(len(order)) * DENSE_ANCHORS % len(order), kind="stable")]
        anchors = np.sort(order[np.argsort(np.isnan(matrix).sum(1)[order], kind="stable")[:DENSE_ANCHORS]])
        observed, models, squares = matrix[:, anchors], {}, {}
        for power in powers:
            rows = observed ** (2 * power)
            models[power], rows[anchors] = RowModel.fit(rows[anchors])
            squares[power] = models[power].fill(rows)
        return cls(anchors, powers, models), Rows(observed, squares)

    def apply(self, matrix: Matrix) -> Rows:
        """The rows of new objects, from a matrix of the same kind as the training one."""
        observed = to_dense(matrix[:, self.anchors])
        if self.paths is None:
            return Rows(observed, {power: model.fill(observed ** (2 * power)) for power, model in self.models.items()})
        full = observed.copy()
        for k in np.flatnonzero(np.isnan(observed).any(1)):
            row = slice(*matrix.indptr[k : k + 2])
            through = matrix.data[row, None] + self.paths[matrix.indices[row]]
            full[k] = np.where(np.isnan(full[k]), through.min(0) if len(through) else self.paths.mean(0), full[k])
        return Rows(observed, {power: full ** (2 * power) for power in self.powers})


def _spread_anchors(graph: Matrix) -> tuple[Array, Array]:
    """Anchors, and every object's shortest paths to them: the landmarks if there are any, or else far-flung objects."""
    n, degrees = graph.shape[0], np.diff(graph.indptr)
    by_degree = np.lexsort((-row_sums(graph), -degrees))
    landmarks = by_degree[degrees[by_degree] > n / 2][:DENSE_ANCHORS]
    if len(landmarks) > 2:
        paths = to_dense(graph[landmarks])
        paths[np.arange(len(landmarks)), landmarks] = 0
        if (gaps := np.isnan(paths).any(1)).any():
            paths[gaps] = csgraph.dijkstra(graph, indices=landmarks[gaps])
        return landmarks, paths.T

    anchors, found, nearest = [by_degree[0]], [], np.full(n, np.inf)
    while True:
        found.append(csgraph.dijkstra(graph, indices=anchors[-1]))
        nearest = np.minimum(nearest, found[-1])
        if len(anchors) == SPARSE_ANCHORS or not nearest.any():
            return np.array(anchors), np.transpose(found)
        anchors.append(nearest.argmax())
