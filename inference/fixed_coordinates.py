"""The problem that is left once the coordinates are fixed: a population, given its labelled objects."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from latentia.inference.clusters import moments
from latentia.inference.population import ABSENT, assign, initial_population, update_population
from latentia.inference.problem import Problem, State
from latentia.inference.random import normal
from latentia.models.linalg import cholesky, outer
from latentia.models.parts import Array, Part, static
from latentia.models.populations import Population

JITTER = 1e-5
"""Objects that share a coordinate exactly would draw their cluster's variance down to zero, and then to NaN."""


class _PopulationModel(Part):
    population: Population
    n_classes: int = static()


class FixedCoordinates(Problem):
    @classmethod
    def of(cls, problem: Problem) -> Self:
        model = _PopulationModel(problem.model.population, problem.model.n_classes)
        return cls(model, problem.labels, problem.classed(problem.coordinates), problem.noise)

    def start(self, key: Array) -> State:
        population = initial_population(key, self.model.population, self.model.n_classes, self.coordinates, self.labels)
        return State(self.coordinates, self.noise, population)

    def sweep(self, key: Array, state: State, rate: Array) -> State:
        assign_key, update_key, jitter_key = jax.random.split(key, 3)
        points = self.coordinates + JITTER * normal(jitter_key, self.coordinates.shape)
        log_joint = state.population.mixture.log_joint(points)
        population = assign(assign_key, state.population, log_joint, jnp.where(self.labels < 0, ABSENT, self.labels))
        return state._replace(population=update_population(update_key, self.model.population, population, points))


class LikeliestGaussians(FixedCoordinates):
    """Every sweep gives each class its objects' own mean and covariance."""

    @classmethod
    def of(cls, problem: Problem) -> Self:
        fixed = super().of(problem)
        points, labels = np.asarray(fixed.coordinates), np.asarray(fixed.labels)
        for own in (points[labels == label] for label in range(fixed.model.n_classes)):
            if np.linalg.matrix_rank(own - own[:1], rtol=1e-3) < points.shape[1]:
                raise ValueError(
                    f"A class's {len(own)} labelled objects don't span all {points.shape[1]} coordinates, so its "
                    "likelihood has no maximum. Label more objects (a held-out fold takes some away), or leave "
                    "maximum_likelihood out."
                )
        return fixed

    def sweep(self, key: Array, state: State, rate: Array) -> State:
        population = state.population
        sums = moments(self.coordinates, self.labels, population.clusters, population.mixture.mean)
        offset = sums.first / sums.count[..., None]
        tril = cholesky(sums.second / sums.count[..., None, None] - outer(offset))
        mixture = population.mixture._replace(mean=sums.origin + offset, tril=tril)
        return state._replace(population=population._replace(mixture=mixture))
