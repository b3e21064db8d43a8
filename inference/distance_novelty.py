"""Novelty from distances alone: an object is strange if even its neighbours are far, or if all objects are near."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from latentia.inference.diagnostics import spread_out
from latentia.inference.novelty import Novelty
from latentia.inference.observed import Matrix, in_chunks
from latentia.models.parts import Array

NEIGHBOURS = 3
MOST_REFERENCES = 1000
BLOCK = 128
CHANCES = np.geomspace(1e-5, 1, 101)
SLACK = 0.05
"""Added to distances before they are divided, since zeros are common."""
RESOLUTION = 0.02
"""Ratios of distances that differ by less than this never count as a deviation apart."""


def _listed(matrix: Matrix) -> tuple[Array, Array]:
    """Each row's distances, padded with NaN, and their columns."""
    if sparse.issparse(matrix):
        return in_chunks(matrix, max(np.diff(matrix.indptr).max(), 1), np.ones(matrix.shape[0], int))
    return matrix, np.arange(matrix.shape[1])


def _farthest(distances: Array) -> Array:
    """Infinite for an object with so few distances that all may be small by chance."""
    return np.where(np.sum(~np.isnan(distances), 1) > NEIGHBOURS, np.nan_to_num(distances).max(1), np.inf)


def _strangeness(quantiles: Array, reach: float, distances: Array) -> tuple[Array, Array]:
    """(object, 1, 1) values, and the numbers of distances. The least of few distances is expected to be large."""
    counts, most = np.sum(~np.isnan(distances), 1), min(NEIGHBOURS, distances.shape[1])
    near = np.clip(counts, 1, most)
    nearest = np.nansum(np.partition(distances, most - 1)[:, :most], 1) / near
    expected = np.interp((near + 1) / 2 / (counts + 1), CHANCES, quantiles)
    remoteness = np.log((nearest + SLACK) / (expected + SLACK)) / RESOLUTION
    return np.where(_farthest(distances) < reach / 2, np.inf, remoteness)[:, None, None], counts


class DistanceNovelty(NamedTuple):
    """Distances are in units of the typical one."""

    quantiles: Array  # of the training distances, at the `CHANCES`
    reach: float  # every training object has a distance this large
    novelty: Novelty

    @classmethod
    def build(cls, matrix: Matrix, groups: Array) -> "DistanceNovelty":
        """Training objects are the reference, each without its distances to its own group, if any has others."""
        rows = spread_out(matrix.shape[0], MOST_REFERENCES)
        blocks = []
        for block in np.split(rows, range(BLOCK, len(rows), BLOCK)):
            distances, columns = _listed(matrix[block])
            blocks.append(np.where(groups[block, None] == groups[columns], np.nan, distances))
        if all(np.isnan(block).all() for block in blocks):
            return cls.build(matrix, np.arange(len(groups)))
        quantiles = np.quantile(np.concatenate([block[~np.isnan(block)] for block in blocks]), CHANCES)
        reach = np.nan_to_num(min(_farthest(block).min() for block in blocks), posinf=0)
        found = zip(*(_strangeness(quantiles, reach, block) for block in blocks), strict=True)
        return cls(quantiles, reach, Novelty.build(*map(np.concatenate, found)))

    def percentile(self, matrix: Matrix) -> Array:
        """Zero for an object without distances."""
        blocks = (_listed(matrix[start : start + BLOCK])[0] for start in range(0, matrix.shape[0], BLOCK))
        found = zip(*(_strangeness(self.quantiles, self.reach, block) for block in blocks), strict=True)
        return self.novelty.percentile(*map(np.concatenate, found))
