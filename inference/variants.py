"""The variants of the distance model that a user's declaration leaves open, and the one to sample."""

from itertools import product
from typing import NamedTuple

import numpy as np

from latentia.inference.completion import Completion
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


class Selection(NamedTuple):
    """What the plug-in pass found out about a matrix, whose unit is its typical distance."""

    training: Training
    completion: Completion
    ranking: Ranking
    leader: Variant
    population: Population  # the leader's
    stacked: bool  # whether probabilities come from the stack, and not from the sampled leader
    spectrum: ClassicalScaling  # of the distances as they are

    @classmethod
    @one_thread
    def build(
        cls,
        matrix: Matrix,
        labels: Array,
        groups: Array,
        dim: int | None,
        population: Population | None,
        error: DistanceError,
    ) -> "Selection":
        """`dim` and `population` are None, and fields of `error` are, where the user left them open."""
        n_classes = int(labels.max()) + 1
        if dim is not None:
            error = error.with_defaults(tails="normal", power=1.0)
        powers = (1.0, error.power) if error.power else POWERS
        completion, rows = Completion.fit(matrix, tuple(set(powers)), robust=error.tails != "normal")
        if completion.outlier_share > MANY_OUTLIERS:
            error = error.with_defaults(tails="student")

        variants = open_variants(dim, population, error, n_classes)
        training = Training(variants, rows, completion.anchors, labels, n_classes)
        ranking, spectrum = (
            Ranking.build(training, groups),
            ClassicalScaling.fit(rows.squares[1.0][completion.anchors], 0),
        )
        leader = variants[choose_leader(variants, ranking.losses, spectrum)]
        # Only sampling honours a prior that was given by hand, or a finite mixture.
        plain = population in (None, Gaussian(), DirichletProcess())
        stacked = plain and n_classes > 1 and (dim is None or dim > MOST_PREDICTED)
        population = population or (DirichletProcess() if leader.clustered else Gaussian())
        return cls(training, completion, ranking, leader, population, stacked, spectrum)

    @heeding_interrupts()
    def problem(self, matrix: Matrix) -> DistanceProblem:
        """The leader's, started from its classical scaling."""
        (dim, _, error), training = self.leader, self.training
        squares = training.rows.squares[error.power]
        start = ClassicalScaling.fit(squares[training.anchors], dim).place(squares)
        model = DistanceModel(error, self.population, training.n_classes, dim)
        return DistanceProblem.build(model, matrix, training.labels, start)

    def stack(self, labels: Array) -> Stack:
        """Refitted to all objects, with these labels."""
        return Stack.build(self.training._replace(labels=labels), self.completion, self.ranking.weights)
