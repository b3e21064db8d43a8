"""Convergence, judged on what relabelling clusters and rotating coordinates leave unchanged."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from latentia.inference.problem import Draw, Posterior, Problem
from latentia.models.parts import Array

MAX_RHAT = 1.01
MIN_ESS = 400
WATCHED_OBJECTS = 50


class Diagnostic(NamedTuple):
    """The worst over the elements of one quantity."""

    name: str
    rhat: float
    ess: float

    @property
    def good(self) -> bool:
        return self.rhat <= MAX_RHAT and self.ess >= MIN_ESS


def spread_out(n: int, most: int = WATCHED_OBJECTS) -> Array:
    """Up to `most` evenly spaced indices below n."""
    return np.linspace(0, n - 1, min(n, most)).round().astype(int)


def watch(problem: Problem, draws: Draw) -> dict[str, Array]:
    """(chain, draw, ...) quantities to diagnose."""
    found = {"n_clusters": draws.n_clusters, "concentration": draws.concentration} | problem.watched(draws)
    return {name: values for name, values in found.items() if values is not None}


def diagnose(problem: Problem, posterior: Posterior) -> Iterator[Diagnostic]:
    """Lazily, and the usual laggards first, so that a sampler can stop at the first bad one."""
    from arviz_stats.base import array_stats  # slow to import, and a loaded model never needs it

    watched = posterior.watched or watch(problem, posterior.draws)
    for name, values in sorted(watched.items(), key=lambda item: item[0] not in ("n_clusters", "concentration")):
        if values.shape[1] < 8:
            continue
        series = np.moveaxis(np.asarray(values, float).reshape(*values.shape[:2], -1), -1, 0)
        series = series[np.ptp(series, axis=(1, 2)) > 0]
        if len(series):
            # R-hat needs two chains; the halves of a single one will do.
            half = series.shape[2] // 2
            split = series if series.shape[1] > 1 else series[:, 0, : 2 * half].reshape(-1, 2, half)
            with np.errstate(invalid="ignore", divide="ignore"):
                rhat, ess = array_stats.rhat(split), array_stats.ess(series)
            yield Diagnostic(name, float(np.nan_to_num(rhat, nan=1.0, posinf=np.inf).max()), float(ess.min()))
