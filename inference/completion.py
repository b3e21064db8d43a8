"""Every object's dissimilarities to a set of anchors, with the gaps filled: what classical scaling needs."""

from typing import NamedTuple

import jax
import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from latentia.inference.observed import Matrix, by_rows, count_seen, one_thread, row_slices, row_sums, to_dense
from latentia.inference.rows import RowModel, Screen
from latentia.models.parts import Array

DENSE_ANCHORS = 1200
SPARSE_ANCHORS = 128
MOST_GAPS = 250
"""Filling a row costs the cube of its gaps, so a matrix with many gets fewer anchors."""


def fingerprint(rows: Matrix) -> Array:
    """A number for each object that depends on no order, so that sorting by it undoes any shuffle."""

    def roots(block: Array) -> Array:
        return np.sqrt(np.fmax(block, 0))

    mean = sum(roots(rows[some]).sum(0) for some in row_slices(rows.shape[0])) / rows.shape[0]
    return by_rows(lambda block: roots(block) @ mean, rows) / rows.shape[1]


class Rows(NamedTuple):
    """(object, anchor) arrays."""

    observed: Array  # NaN where missing
    squares: dict[float, Array]  # for each power, (distance ** power) ** 2 without gaps

    def take(self, rows: Array, columns: Array) -> "Rows":
        """`columns` is a mask."""
        return jax.tree.map(lambda values: values[rows].compress(columns, 1), self)


class Completion(NamedTuple):
    """A dense matrix's gaps are filled by a model of its rows, and a sparse one's by shortest paths."""

    anchors: Array
    powers: tuple[float, ...]
    models: dict[float, RowModel]
    screen: Screen | None = None
    outlier_share: float = 0.0  # of the anchors' observed pairs
    paths: Array = None  # (training object, anchor)

    @classmethod
    @one_thread
    def fit(cls, matrix: Matrix, powers: tuple[float, ...], *, robust: bool) -> tuple["Completion", Rows]:
        """The completion, and the training objects' rows. If `robust`, a dense matrix's gross outliers are gaps too."""
        if sparse.issparse(matrix):
            anchors, paths = _spread_anchors(matrix)
            observed = to_dense(matrix[:, anchors])
            observed[anchors, np.arange(len(anchors))] = 0
            full: Array = np.where(np.isnan(observed), paths, observed)
            return cls(anchors, powers, {}, paths=full), Rows(
                observed, {power: full ** (2 * power) for power in powers}
            )

        # The best-observed objects; among equals, an even spread.
        order, gaps = np.argsort(fingerprint(matrix)), 1 - count_seen(matrix) / matrix.shape[1]
        size = int(MOST_GAPS / max(gaps.mean(), MOST_GAPS / DENSE_ANCHORS))
        order = order[np.argsort(np.arange(len(order)) * size % len(order), kind="stable")]
        anchors = np.sort(order[np.argsort(gaps[order], kind="stable")[:size]])
        observed, models, squares = matrix[:, anchors], {}, {}
        screen, outlier_share = None, 0.0
        if robust:
            screen, block = Screen.fit(observed[anchors])
            outlier_share = 1 - np.isfinite(block).sum() / np.isfinite(screen.block).sum()
            rest = np.setdiff1d(np.arange(len(observed)), anchors)
            observed[anchors] = block
            for some in row_slices(len(rest)):
                observed[rest[some]] = screen.clean(observed[rest[some]])
        for power in powers:
            rows = observed ** (2 * power)
            models[power], rows[anchors] = RowModel.fit(rows[anchors])
            for some in row_slices(len(rows)):
                rows[some] = models[power].fill(rows[some])
            squares[power] = rows
        return cls(anchors, powers, models, screen, outlier_share), Rows(observed, squares)

    def apply(self, matrix: Matrix) -> Rows:
        """The rows of new objects, from a matrix of the same kind as the training one."""
        observed = to_dense(matrix[:, self.anchors])
        if self.screen is not None:
            observed = self.screen.clean(observed)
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
