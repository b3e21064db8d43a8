"""What a measurement gives the engines, and what they give back."""

from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from latentia.inference.population import ABSENT, PopulationState
from latentia.models.mixture import Mixture
from latentia.models.parts import Array, Part


class State(NamedTuple):
    """One chain."""

    coordinates: Array
    noise: dict[str, Array]  # the measurement's own parameters, by the names of their sites
    population: PopulationState
    work: Any = None  # step sizes and cached values
    stats: Any = None  # numbers about the last sweep, by ArviZ's names


class Draw(NamedTuple):
    """What is kept of a state. In a `Posterior` the leading axes are (chain, draw)."""

    coordinates: Array
    labels: Array
    noise: dict[str, Array]
    n_clusters: Array
    concentration: Array  # None where there is no Dirichlet process
    mixture: Mixture | None
    stats: Any = None


class Problem(Part):
    """A resolved model with its data, and the plug-in estimates from which every engine starts.

    Rows are padded with objects labelled `ABSENT`, so that data of a similar size reuse the compiled code.
    """

    model: Any
    labels: Array
    coordinates: Array
    noise: dict[str, Array]
    split_along: ClassVar[str | None] = None  # the axis of `shards`, if its sweeps can be split

    @property
    def n_objects(self) -> int:
        return int(np.sum(np.asarray(self.labels) != ABSENT))

    @property
    def labels_couple(self) -> bool:
        """Whether unknown labels are a discrete site of the program."""
        return False

    def with_truncation(self, truncation: int) -> Self:
        return self.replace(model=self.model.replace(population=self.model.population.replace(truncation=truncation)))

    def split(self, shards: int) -> tuple[Self, Self]:
        """A copy whose arrays divide into this many shares, and a prefix of its tree with their `PartitionSpec`s."""
        raise NotImplementedError

    def classed(self, coordinates: Array) -> Array:
        """The coordinates that follow the population."""
        return coordinates

    def start(self, key: Array) -> State:
        raise NotImplementedError

    def sweep(self, key: Array, state: State, rate: Array) -> State:
        """Update everything. With an adaptation `rate` of zero, the program's posterior is left invariant."""
        raise NotImplementedError

    def watched(self, draws: Draw) -> dict[str, Array]:
        """The measurement's quantities for convergence checks, which relabelling and rotation leave unchanged."""
        return {}

    def program(self) -> None:
        """The NumPyro program, with its data."""
        raise NotImplementedError

    def initial_sites(self) -> dict[str, Array]:
        """The plug-in estimates, as values of the program's sites."""
        raise NotImplementedError

    def coordinates_at(self, sites: dict[str, Array]) -> Array:
        return sites["coordinates"]


class Posterior(NamedTuple):
    draws: Draw  # (chain, draw, ...), without mixtures
    snapshots: Draw  # (snapshot, ...): fewer draws, from all chains, with their mixtures
    sweeps: int  # by each chain, after its warm-up
    divergences: int = 0
    watched: dict[str, Array] | None = None  # from more draws, where those of many objects were thinned
