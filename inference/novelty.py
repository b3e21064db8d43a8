"""Novelty: how a signal's strangeness ranks among that of held-out training signals of about its length."""

from typing import NamedTuple

import numpy as np
from scipy import special

from latentia.models.parts import Array

FEWEST_NEIGHBOURS = 60
SMOOTHING = 0.15
"""In deviations of the score. It lets a percentile run up to 100 when there are few training signals."""


class Novelty(NamedTuple):
    centre: Array  # of each kind of strangeness
    scale: Array
    counts: Array  # the training signals' numbers of samples, sorted
    scores: Array

    @classmethod
    def build(cls, strangeness: Array, counts: Array) -> "Novelty":
        """From (signal, class, kind) strangeness."""
        order = np.argsort(counts, kind="stable")[np.sum(counts == 0) :]
        least = np.minimum(strangeness[order], 1e30).min(1)
        low, centre, high = np.quantile(least, [0.16, 0.5, 0.84], axis=0)
        # Both kinds vary by about 1 under a correct model, and a few signals can't show that they vary by less.
        blank = cls(centre, np.maximum((high - low) / 2, 1), counts[order], None)
        return blank._replace(scores=blank._score(strangeness[order]))

    def _score(self, strangeness: Array) -> Array:
        """The worse kind of strangeness, for the class that it is least for."""
        standard = np.nan_to_num((strangeness - self.centre) / self.scale, nan=np.inf, posinf=np.inf)
        return np.arcsinh(standard.max(2).min(1))

    def percentile(self, strangeness: Array, counts: Array) -> Array:
        scores, found = self._score(strangeness), np.zeros(len(counts))
        neighbours = min(len(self.counts), max(FEWEST_NEIGHBOURS, len(self.counts) // 8))
        for count in np.unique(counts[counts > 0]):
            gaps = np.abs(np.log(self.counts / count))
            alike = np.minimum(self.scores[gaps <= np.sort(gaps)[neighbours - 1]], 1e3)
            # The percentile is smooth, so it is worked out on a fine grid, at the nodes that have a score beside them.
            own, step = np.clip(scores[counts == count], -2e3, 2e3), SMOOTHING / 16
            nodes = step * np.union1d(own // step, own // step + 1)
            shares = special.ndtr((nodes[:, None] - alike) / SMOOTHING).mean(1)
            found[counts == count] = 100 * np.interp(own, nodes, shares)
        return found
