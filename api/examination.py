"""What checks, predictive draws and plots need to know of a fitted model, whatever its measurement."""

from collections.abc import Hashable, Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from latentia.inference.diagnostics import spread_out
from latentia.models.mixture import Mixture
from latentia.models.parts import Array
from latentia.report import Variable


class Meaning(NamedTuple):
    """What it says of a model when a statistic is too high, and when too low. None is no fault."""

    high: str
    low: str | None


class Snapshots(NamedTuple):
    """The draws that kept their mixtures, for classes that share a space of coordinates."""

    classes: Array  # indices, in the order of the mixtures
    rows: Array  # of the training objects
    coordinates: Array  # (draw, row, coordinate)
    mixtures: Mixture  # (draw, class, cluster)


class Examination:
    """A fitted model beside its training data. It holds nothing of its own."""

    noun: ClassVar[str]
    meanings: ClassVar[dict[str, Meaning]]

    def __init__(self, model: Any) -> None:
        self.model = model

    @property
    def ids(self) -> pd.Index:
        return self.model._objects

    @property
    def classes(self) -> Array:
        """Each training object's class index, inferred where it has no label."""
        return self.model.label_distributions_.argmax(1)

    def places(self, count: int) -> list[tuple[int, int]]:
        """The chain and number of `count` evenly spaced posterior draws. Too few draws are used more than once."""
        shape = tuple(self.model.idata_["posterior"].sizes[axis] for axis in ("chain", "draw"))
        return list(zip(*np.unravel_index(np.resize(spread_out(np.prod(shape), count), count), shape), strict=True))

    def held_out_source(self) -> str:
        """What made the model's held-out probabilities."""
        raise NotImplementedError

    def discrepancies(self, count: int) -> Iterator[dict[str, Array]]:
        """For each of `count` draws, each statistic of the data and of data simulated from that draw."""
        raise NotImplementedError

    def misfit(self) -> Array:
        """Each training object's root mean square residual, in units of the noise."""
        raise NotImplementedError

    def snapshots(self) -> list[Snapshots]:
        raise NotImplementedError

    def prior(self, count: int) -> tuple[dict[str, Variable], dict[str, Variable]]:
        """Draws from the program of what the posterior holds, and of the data."""
        raise NotImplementedError

    def posterior_predictive(self, draws: Array) -> xr.Dataset:
        """Data simulated from these draws of every chain."""
        raise NotImplementedError

    def log_likelihood(self, draws: Array) -> xr.Dataset:
        raise NotImplementedError

    def leave_one_out(self) -> Array:
        """log p(object | its class, all other objects), and NaN where that takes a refit."""
        return np.full(len(self.classes), np.nan)

    def measure(self) -> Hashable:
        """Equal for two models of the same data if their likelihoods are densities of the same quantities."""
        raise NotImplementedError
