"""The variants of the distance model that a user's declaration leaves open, and the one to sample."""

from itertools import product
from typing import NamedTuple

import numpy as np

from latentia.inference.completion import Completion, Rows, fingerprint
from latentia.inference.distance_sampler import DistanceProblem
from latentia.inference.interrupts import heeding_interrupts
from latentia.inference.mds import ClassicalScaling
from latentia.inference.members import Variant
from latentia.inference.observed import Matrix, one_thread
from latentia.inference.stacking import Ranking, Stack, Training
from latentia.models.distances import DistanceError, DistanceModel
from latentia.models.parts import Array
from latentia.models.populations import DirichletProcess, FiniteMixture, Gaussian, Population

DIMS = (2, 4, 8, 16, 32, 64, 128)
POWERS = (1.0, 0.5)
MOST_SAMPLED = 16
"""A sweep costs the cube of the dimension, so members beyond this join the stack but don't lead it."""
MOST_WITH_SCALES = 8
MOST_PREDICTED = 8
"""Beyond this, a few dozen drawn covariances are a noisy stand-in for the members' closed form, so those predict."""
MANY_OUTLIERS = 0.01
TIE = 0.02
"""Variants this close in held-out log loss are as good as each other, and the simplest leads."""


def open_variants(
    dim: int | None, population: Population | None, error: DistanceError, n_classes: int
) -> list[Variant]:
    """Simplest first. With a fixed dimension, only the error's scales are left to choose."""
    free = dim is None
    dims = DIMS if dim is None else (dim,)
    powers = (error.power,) if error.power else POWERS
    # A finite mixture has no closed form. It lies between the two that have, so either may speak for it.
    either = free and isinstance(population, FiniteMixture | None)
    kinds = (False, True) if either else (isinstance(population, DirichletProcess | FiniteMixture),)
    scales = ("shared",) if n_classes == 1 else (error.scale,) if error.scale else ("shared", "within_between")
    return [
        Variant(size, clustered, error.replace(scale=scale, power=power))
        for scale, clustered, size, power in product(scales, kinds, dims, powers)
        # With many axes the residuals are mostly the embedding's own, so unasked-for scales are tried with few.
        if scale == scales[0] or not free or (size <= MOST_WITH_SCALES and (clustered, power) == (kinds[0], powers[0]))
    ]


def choose_leader(variants: list[Variant], losses: Array, scaling: ClassicalScaling) -> int:
    """The index of the variant to sample. Without held-out labels, the first that spans most of the spectrum."""
    dims = np.array([variant.dim for variant in variants])
    allowed = dims <= max(MOST_SAMPLED, dims.min())
    if np.isnan(losses).all():
        spanned = np.cumsum(scaling.eigenvalues.clip(0))
        needed = np.searchsorted(spanned, 0.9 * spanned[-1]) + 1
        return int(np.argmax(dims >= min(needed, dims[allowed].max())))
    # Unasked-for scales must win clearly: on real data they can win by luck, and then mislead the joint labels.
    losses = losses * [1 if variant.error.scale == variants[0].error.scale else 1.25 for variant in variants]
    return int(np.argmax(allowed & (losses <= losses[allowed].min() + TIE)))


class Survey(NamedTuple):
    """What is found out about a matrix without labels. Its unit is its typical distance."""

    error: DistanceError  # as declared, with what this settles
    completion: Completion
    rows: Rows
    spectrum: ClassicalScaling  # of the distances as they are

    @classmethod
    @one_thread
    def build(cls, matrix: Matrix, dim: int | None, error: DistanceError) -> "Survey":
        """`dim` is None, and fields of `error` are, where the user left them open."""
        if dim is not None:
            error = error.with_defaults(tails="normal", power=1.0)
        powers = (1.0, error.power) if error.power else POWERS
        completion, rows = Completion.fit(matrix, tuple(set(powers)), robust=error.tails != "normal")
        if completion.outlier_share > MANY_OUTLIERS:
            error = error.with_defaults(tails="student")
        spectrum = ClassicalScaling.fit(rows.squares[1.0][completion.anchors], dim or MOST_SAMPLED)
        return cls(error, completion, rows, spectrum)

    @one_thread
    def embedding(self, dim: int, power: float) -> Array:
        squares = self.rows.squares[power]
        scaling = self.spectrum if power == 1 else ClassicalScaling.fit(squares[self.completion.anchors], dim)
        return scaling.place(squares)[:, :dim]


class Selection(NamedTuple):
    """What held-out labels say of the variants."""

    survey: Survey
    training: Training
    ranking: Ranking
    leader: Variant
    population: Population  # the leader's
    stacked: bool  # whether probabilities come from the stack, and not from the sampled leader

    @classmethod
    def build(
        cls, survey: Survey, labels: Array, groups: Array, dim: int | None, population: Population | None
    ) -> "Selection":
        """`dim` and `population` are None where the user left them open."""
        n_classes, (error, completion, rows, spectrum) = int(labels.max()) + 1, survey
        variants = open_variants(dim, population, error, n_classes)
        training = Training(variants, rows, completion.anchors, labels, n_classes, fingerprint(rows.observed))
        ranking = Ranking.build(training, groups)
        leader = variants[choose_leader(variants, ranking.losses, spectrum)]
        # Only sampling honours a prior that was given by hand, or a finite mixture.
        plain = population in (None, Gaussian(), DirichletProcess())
        stacked = plain and n_classes > 1 and (dim is None or dim > MOST_PREDICTED)
        population = population or (DirichletProcess() if leader.clustered else Gaussian())
        return cls(survey, training, ranking, leader, population, stacked)

    @heeding_interrupts()
    def problem(self, matrix: Matrix) -> DistanceProblem:
        """The leader's, started from its classical scaling."""
        dim, _, error = self.leader
        model = DistanceModel(error, self.population, self.training.n_classes, dim)
        return DistanceProblem.build(model, matrix, self.training.labels, self.survey.embedding(dim, error.power))

    def stack(self, labels: Array) -> Stack:
        """Refitted to all objects, with these labels."""
        return Stack.build(self.training._replace(labels=labels), self.survey.completion, self.ranking.weights)
