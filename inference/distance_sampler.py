"""The exact sampler for distances: preconditioned Hamiltonian moves of all coordinates at once."""

from operator import itemgetter
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp
from jax.sharding import PartitionSpec

from latentia.inference.batches import pad_rows, padded_size
from latentia.inference.diagnostics import spread_out
from latentia.inference.error_scales import estimate_scales, update_scales
from latentia.inference.hamiltonian import FIRST_STEP, hamiltonian_move
from latentia.inference.mds import stress_scaling
from latentia.inference.observed import Matrix, count_pairs
from latentia.inference.pairs import Block, Pairs, cross_lengths
from latentia.inference.population import ABSENT, assign, initial_population, update_population
from latentia.inference.problem import Draw, Problem, State
from latentia.inference.random import branch, normal
from latentia.inference.shards import ROWS
from latentia.models.distances import TAILS, DistanceError, DistanceModel, distance_program
from latentia.models.linalg import apply_last, batch_last, inverse_root, invert_lower, matmul, matvec, outer, stored
from latentia.models.mixture import UNLABELLED
from latentia.models.parts import Array


class Work(NamedTuple):
    log_leap: Array
    within: Array  # how many of each object's pairs lie within its class


def log_likelihood(error: DistanceError, pairs: Pairs, labels: Array, scales: Array, points: Array) -> tuple:
    """Of all pairs, with its gradient in the points."""

    def term(block: Block, lengths: Array) -> Array:
        return error.log_density(block.observed, lengths, error.of_pairs(scales, *block.labels))

    return pairs.value_and_gradient(term, labels, points)


def log_likelihood_gain(
    error: DistanceError, pairs: Pairs, labels: Array, scales: Array, start: Array, end: Array
) -> Array:
    """From one configuration to another. Subtracting pair by pair keeps float32 from losing it in two huge sums."""

    def sums(block: Block) -> Array:
        scale = error.of_pairs(scales, *block.labels)
        before, after = (error.log_density(block.observed / scale, x / scale, 1.0) for x in block.lengths)
        return block.seen(after - before).sum()

    return pairs.total(sums, labels, start, end)


class DistanceProblem(Problem):
    """Distances are in units of the typical one."""

    model: DistanceModel
    pairs: Pairs
    unknown: Array  # the rows without a label, padded with -1
    degrees: Array  # how many pairs each object has
    split_along: ClassVar[str] = ROWS

    @classmethod
    def build(cls, model: DistanceModel, matrix: Matrix, labels: Array, start: Array) -> "DistanceProblem":
        """Scale the objects from this start. Tails that were left open are those that fit its residuals best."""
        n, size, unknown = len(labels), padded_size(len(labels)), np.flatnonzero(labels == UNLABELLED)
        pairs = jax.device_put(Pairs.build(matrix, size, model.error.transform))
        labels, degrees = pad_rows(labels, size, ABSENT), pad_rows(count_pairs(matrix), size, 0)
        points = stress_scaling(pairs, degrees, start, model.dim)
        errors = dict.fromkeys(model.error.with_defaults(tails=tails).resolve() for tails in TAILS)
        fits = [estimate_scales(error, model.n_classes, pairs, labels, points) for error in errors]
        _, error, excess = max(fits, key=itemgetter(0))
        population = model.population.resolve(np.zeros(model.dim), max(float(points[:n].var()), 1e-6))
        model = model.replace(error=error, population=population)
        unknown = pad_rows(unknown, size if len(unknown) else 0, -1)
        # On a CPU this shares the device's memory, both now and when it is put back.
        return cls(model, labels, points, {"error_excess": excess}, jax.device_get(pairs), unknown, degrees)

    @property
    def labels_couple(self) -> bool:
        return len(self.unknown) > 0 and self.model.error.scale != "shared"

    def split(self, shards: int) -> tuple[Self, Self]:
        pairs, shares = self.pairs.split(shards)
        whole = dict.fromkeys(vars(self), PartitionSpec())
        return self.replace(pairs=pairs), self.replace(**whole | {"pairs": shares})

    def start(self, key: Array) -> State:
        model, points, labels = self.model, self.coordinates, self.labels
        if len(self.unknown):
            members = (labels == jnp.arange(model.n_classes)[:, None]).astype(points.dtype)
            centres = matmul(members, points) / members.sum(1, keepdims=True)
            labels = jnp.where(labels == UNLABELLED, cross_lengths(points, centres).argmin(1), labels)
        population = initial_population(key, model.population, model.n_classes, points, labels)
        work = Work(jnp.log(FIRST_STEP), self._count_within(labels))
        stats = {"acceptance_rate": jnp.zeros(()), "step_size": jnp.zeros(()), "n_steps": jnp.zeros((), int)}
        return State(points, self.noise, population, work, stats)

    def sweep(self, key: Array, state: State, rate: Array) -> State:
        label_key, assign_key, population_key, shift_key, leap_key, scale_key = (branch(key, k) for k in range(6))
        log_joint, given, coupled = (
            state.population.mixture.log_joint(state.coordinates),
            self.labels,
            self.labels_couple,
        )
        if coupled:
            given = self._draw_labels(label_key, state, logsumexp(log_joint, 1).T + state.population.log_class_weights)
            state = state._replace(work=state.work._replace(within=self._count_within(given)))
        # Labels that were just redrawn with the clusters summed out leave no cluster to be opposite to.
        known, opposite = coupled or not len(self.unknown), not coupled and self.model.population.n_slots > 1
        population = assign(assign_key, state.population, log_joint, given, known, opposite)
        population = update_population(population_key, self.model.population, population, state.coordinates, rate == 0)
        state = self._leap(leap_key, self._shift(shift_key, state._replace(population=population)), rate)
        data = self.model.error, self.pairs, population.labels, state.coordinates
        return state._replace(noise={"error_excess": update_scales(scale_key, *data, state.noise["error_excess"])})

    def _count_within(self, labels: Array) -> Array:
        """With one scale, all pairs may as well be between classes."""
        return jnp.zeros(len(labels)) if self.model.error.scale == "shared" else self.pairs.count(jnp.equal, labels)

    def _draw_labels(self, key: Array, state: State, log_prior: Array) -> Array:
        """One object at a time, since its class decides which scale each of its distances has."""
        error, points, axes = self.model.error, state.coordinates, batch_last(state.coordinates, 1)
        scales = error.floor + state.noise["error_excess"]
        scores = log_prior + jax.random.gumbel(key, log_prior.shape)

        def draw(k: Array, labels: Array) -> Array:
            index = self.unknown[k]

            def gains(observed: Array, others: Array) -> Array:
                observed, theirs, anchors = map(stored, (observed, labels[others], axes[:, others]))
                true = cross_lengths(stored(points[index][None]), anchors.T)[0]
                within = error.log_density(observed, true, error.of_pairs(scales, theirs, theirs))
                gain = jnp.where(jnp.isnan(observed), 0, within - error.log_density(observed, true, scales[-1]))
                return jnp.where(theirs == jnp.arange(self.model.n_classes)[:, None], gain, 0).sum(1)

            return labels.at[index].set((scores[index] + self.pairs.sum_row(index, len(labels), gains)).argmax())

        return jax.lax.fori_loop(0, (self.unknown >= 0).sum(), draw, state.population.labels)

    def _shift(self, key: Array, state: State) -> State:
        """Move all objects and clusters together, which only the prior of the clusters' means notices."""
        population, mixture = state.population, state.population.mixture
        whiten = invert_lower(self.model.population.base.mean_tril(population.hyper, mixture.tril))
        precision = matmul(whiten.mT, whiten)
        root = inverse_root(precision.sum((0, 1)))
        pull = matvec(precision, population.hyper["loc"] - mixture.mean).sum((0, 1))
        step = matvec(root, matvec(root.T, pull) + normal(key, pull.shape))
        population = population._replace(mixture=mixture._replace(mean=mixture.mean + step))
        return state._replace(coordinates=state.coordinates + step, population=population)

    def _leap(self, key: Array, state: State, rate: Array) -> State:
        population, present = state.population, self.labels != ABSENT
        scales = self.model.error.floor + state.noise["error_excess"]
        data = self.model.error, self.pairs, population.labels, scales
        whiten = invert_lower(population.mixture.tril)
        precision = matmul(whiten.mT, whiten)[population.labels, population.clusters]
        root = inverse_root(precision + self._information(state, scales))
        root, precision = (batch_last(matrix * present[:, None, None], 2) for matrix in (root, precision))
        mean = batch_last(population.own.mean, 1)

        def gradient(points: Array) -> Array:
            return log_likelihood(*data, points.T)[1].T - apply_last(precision, points - mean)

        def gain(start: Array, end: Array) -> Array:
            prior = (apply_last(precision, start - end) * ((start + end) / 2 - mean)).sum()
            return log_likelihood_gain(*data, start.T, end.T) + prior

        start = batch_last(state.coordinates, 1)
        points, log_leap, stats = hamiltonian_move(key, gradient, gain, start, root, state.work.log_leap, rate)
        return state._replace(coordinates=points.T, work=state.work._replace(log_leap=log_leap), stats=stats)

    def _information(self, state: State, scales: Array) -> Array:
        """What each object's distances are expected to say of it, by the population and not by the coordinates.

        As a mass, it turns with the configuration, follows the error scale, and needs neither tuning nor a correction.
        """
        own, labels, within = state.population.own, state.population.labels, state.work.within
        present, covariance = (labels != ABSENT)[:, None], state.population.mixture.covariance
        offsets = outer(own.mean - own.mean.mean(0, where=present)) + covariance[labels, state.population.clusters]
        directions = offsets + offsets.mean(0, where=present[..., None])
        own_scale = self.model.error.of_pairs(scales, labels, labels)
        strength = within / own_scale**2 + (self.degrees - within) / scales[-1] ** 2
        return (strength / jnp.trace(directions, 0, 1, 2))[:, None, None] * directions

    def watched(self, draws: Draw) -> dict[str, Array]:
        n = draws.coordinates.shape[2]
        rows = spread_out(n)
        fitted = np.linalg.norm(draws.coordinates[:, :, rows] - draws.coordinates[:, :, (rows + n // 2) % n], axis=-1)
        return {"error_scale": draws.noise["error_excess"], "fitted_distances": fitted}

    def program(self) -> None:
        distance_program(self.model, *self.pairs.listed(len(self.labels)), self.labels[: self.n_objects])

    def initial_sites(self) -> dict[str, Array]:
        return self.noise | {"coordinates": self.coordinates[: self.n_objects]}
