"""The exact sampler for distances: preconditioned Hamiltonian moves of all coordinates at once."""

from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp
from scipy import optimize

from latentia.inference.batches import pad_rows, padded_size
from latentia.inference.diagnostics import spread_out
from latentia.inference.mds import stress_scaling
from latentia.inference.observed import Matrix, mapped
from latentia.inference.pairs import Pairs, cross_lengths, log_likelihood_gradient
from latentia.inference.population import ABSENT, assign, initial_population, update_population
from latentia.inference.problem import Draw, Problem, State
from latentia.inference.random import accept, adapt, normal, walk
from latentia.models.distances import TAILS, DistanceError, DistanceModel, distance_program
from latentia.models.linalg import inverse_root, invert_lower, matmul, matvec, outer, squared_norm
from latentia.models.mixture import UNLABELLED
from latentia.models.parts import Array

MAX_LEAPFROGS = 24
SCALE_MOVES = 2


class Work(NamedTuple):
    log_leap: Array
    log_steps: Array  # of the error scales


@jax.jit
@jax.value_and_grad
def _scale_loss(log_excess: Array, error: DistanceError, pairs: Pairs, points: Array, labels: Array) -> Array:
    first, second = pairs.ends(labels)
    excess = jnp.exp(log_excess)
    scale = error.of_pairs(error.floor + excess, first, second)
    density = error.log_density(jnp.nan_to_num(pairs.distances), pairs.lengths(points), scale)
    known = (error.scale == "shared") | ((first >= 0) & (second >= 0))
    return -pairs.by_object(jnp.where(known, density, 0)).sum() / 2 - (error.prior.log_prob(excess) + log_excess).sum()


def estimate_scales(error: DistanceError, n_classes: int, *data: Any) -> tuple[float, DistanceError, Array]:
    """The loss, the error model, and its scales' excess over the floor, at the mode for fixed coordinates."""

    def loss(log_excess: Array) -> tuple[Array, ...]:
        return tuple(np.asarray(x, float) for x in _scale_loss(log_excess, error, *data))

    start = np.full(error.n_scales(n_classes), np.log(0.1))
    best = optimize.minimize(loss, start, jac=True, bounds=[(-20, 5)] * len(start))
    return best.fun, error, np.exp(best.x)


class DistanceProblem(Problem):
    """Distances are in units of the typical one."""

    model: DistanceModel
    pairs: Pairs
    unknown: Array  # the rows without a label, padded with -1

    @classmethod
    def build(cls, model: DistanceModel, matrix: Matrix, labels: Array, start: Array) -> "DistanceProblem":
        """Scale the objects from this start. Tails that were left open are those that fit its residuals best."""
        n, size, unknown = len(labels), padded_size(len(labels)), np.flatnonzero(labels == UNLABELLED)
        pairs, labels = Pairs.build(mapped(model.error.transform, matrix), size), pad_rows(labels, size, ABSENT)
        points = stress_scaling(pairs, start, model.dim, size)
        errors = dict.fromkeys(model.error.with_defaults(tails=tails).resolve() for tails in TAILS)
        fits = [estimate_scales(error, model.n_classes, pairs, points, labels) for error in errors]
        _, error, excess = min(fits, key=itemgetter(0))
        population = model.population.resolve(np.zeros(model.dim), max(float(points[:n].var()), 1e-6))
        model, unknown = (
            model.replace(error=error, population=population),
            pad_rows(unknown, padded_size(len(unknown)), -1),
        )
        return cls(model, labels, points, {"error_excess": excess}, pairs, unknown)

    @property
    def labels_couple(self) -> bool:
        return len(self.unknown) > 0 and self.model.error.scale != "shared"

    def pair_scales(self, excess: Array, labels: Array) -> Array:
        return self.model.error.of_pairs(self.model.error.floor + excess, *self.pairs.ends(labels))

    def start(self, key: Array) -> State:
        model, points, labels = self.model, self.coordinates, self.labels
        if len(self.unknown):
            members = (labels == jnp.arange(model.n_classes)[:, None]).astype(points.dtype)
            centres = matmul(members, points) / members.sum(1, keepdims=True)
            labels = jnp.where(labels == UNLABELLED, cross_lengths(points, centres).argmin(1), labels)
        population = initial_population(key, model.population, model.n_classes, points, labels)
        counts = self._by_scale(jnp.ones_like(self.pairs.distances), labels)
        work = Work(jnp.log(0.1), jnp.log(2.0) - 0.5 * jnp.log(counts + 1))
        stats = {"acceptance_rate": jnp.zeros(()), "step_size": jnp.zeros(()), "n_steps": jnp.zeros((), int)}
        return State(points, self.noise, population, work, stats)

    def sweep(self, key: Array, state: State, rate: Array) -> State:
        label_key, assign_key, population_key, shift_key, leap_key, scale_key = jax.random.split(key, 6)
        log_joint, given = state.population.mixture.log_joint(state.coordinates), self.labels
        if self.labels_couple:
            given = self._draw_labels(label_key, state, logsumexp(log_joint, 1).T + state.population.log_class_weights)
        population = assign(assign_key, state.population, log_joint, given)
        population = update_population(population_key, self.model.population, population, state.coordinates)
        state = self._shift(shift_key, state._replace(population=population))
        return self._update_scales(scale_key, self._leap(leap_key, state, rate), rate)

    def _draw_labels(self, key: Array, state: State, log_prior: Array) -> Array:
        """One object at a time, since its class decides which scale each of its distances has."""
        error, points = self.model.error, state.coordinates
        scales = error.floor + state.noise["error_excess"]
        scores = log_prior + jax.random.gumbel(key, log_prior.shape)

        def draw(k: Array, labels: Array) -> Array:
            index = self.unknown[k]

            def gains(observed: Array, others: Array) -> Array:
                true, theirs = cross_lengths(points[index][None], points[others])[0], labels[others]
                within = error.log_density(observed, true, error.of_pairs(scales, theirs, theirs))
                gain = jnp.where(jnp.isnan(observed), 0, within - error.log_density(observed, true, scales[-1]))
                return jnp.where(theirs == jnp.arange(self.model.n_classes)[:, None], gain, 0).sum(1)

            return labels.at[index].set((scores[index] + self.pairs.sum_row(index, gains)).argmax())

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
        momentum_key, length_key, accept_key = jax.random.split(key, 3)
        error, pairs, own = self.model.error, self.pairs, state.population.own
        present = (self.labels != ABSENT)[:, None]
        scale = self.pair_scales(state.noise["error_excess"], state.population.labels)
        mixture, place = state.population.mixture, (state.population.labels, state.population.clusters)
        whiten = invert_lower(mixture.tril)
        whiten, precision = whiten[place], matmul(whiten.mT, whiten)[place]

        # Each object's mass is its expected information, worked out from the population and not from the coordinates.
        # It then turns with the configuration, follows the error scale, and needs neither tuning nor a correction.
        offsets = outer(own.mean - own.mean.mean(0, where=present)) + mixture.covariance[place]
        directions = offsets + offsets.mean(0, where=present[..., None])
        strength = pairs.by_object(jnp.broadcast_to(scale**-2, pairs.distances.shape)) / jnp.trace(directions, 0, 1, 2)
        root = inverse_root(precision + strength[:, None, None] * directions) * present[..., None]

        def force(points: Array) -> Array:
            return matvec(
                root.mT, log_likelihood_gradient(error, pairs, points, scale) - matvec(precision, points - own.mean)
            )

        def energy(points: Array, momentum: Array) -> Array:
            misfit = -pairs.by_object(error.log_density(pairs.distances, pairs.lengths(points), scale))
            return (misfit + squared_norm(matvec(whiten, points - own.mean)) + squared_norm(momentum)) / 2

        # A quarter of a period would decorrelate a normal target; lengths vary about that.
        size = jnp.exp(state.work.log_leap)
        leaps = jnp.ceil(jnp.minimum(1.6 / size, MAX_LEAPFROGS)).astype(int)
        size = size * jax.random.uniform(length_key, minval=0.6, maxval=1.2)

        def leapfrog(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            points = carry[0] + size / 2 * matvec(root, carry[1])
            momentum = carry[1] + size * force(points)
            return points + size / 2 * matvec(root, momentum), momentum

        start = state.coordinates, normal(momentum_key, state.coordinates.shape)
        end = jax.lax.fori_loop(0, leaps, leapfrog, start)
        # Subtracting object by object keeps float32 from losing the difference of two huge sums.
        log_ratio = (energy(*start) - energy(*end)).sum(where=present[:, 0])
        coordinates = jnp.where(accept(accept_key, log_ratio), end[0], start[0])
        work = state.work._replace(log_leap=adapt(state.work.log_leap, log_ratio, 0.75, rate))
        chance = jnp.nan_to_num(jnp.exp(jnp.minimum(log_ratio, 0)))
        stats = {"acceptance_rate": chance, "step_size": size, "n_steps": leaps}
        return state._replace(coordinates=coordinates, work=work, stats=stats)

    def _by_scale(self, values: Array, labels: Array) -> Array:
        """The sum of these values over the pairs of each scale: the transpose of handing the scales out."""
        error, pairs = self.model.error, self.pairs
        total = jax.grad(lambda scales: (pairs.observed(values) * error.of_pairs(scales, *pairs.ends(labels))).sum())
        return total(self.noise["error_excess"]) / 2

    def _update_scales(self, key: Array, state: State, rate: Array) -> State:
        error, labels, lengths = self.model.error, state.population.labels, self.pairs.lengths(state.coordinates)

        def move(carry: tuple[Array, Array], keys: Array) -> tuple[tuple[Array, Array], None]:
            excess, log_steps = carry
            moved, log_ratio = walk(keys[0], error.prior, excess, log_steps)
            after, before = (
                error.log_density(self.pairs.distances, lengths, self.pair_scales(x, labels)) for x in (moved, excess)
            )
            log_ratio += self._by_scale(after - before, labels)
            return (jnp.where(accept(keys[1], log_ratio), moved, excess), adapt(log_steps, log_ratio, 0.44, rate)), None

        first = state.noise["error_excess"], state.work.log_steps
        excess, log_steps = jax.lax.scan(move, first, jax.random.split(key, (SCALE_MOVES, 2)))[0]
        return state._replace(noise={"error_excess": excess}, work=state.work._replace(log_steps=log_steps))

    def watched(self, draws: Draw) -> dict[str, Array]:
        n = draws.coordinates.shape[2]
        rows = spread_out(n)
        fitted = np.linalg.norm(draws.coordinates[:, :, rows] - draws.coordinates[:, :, (rows + n // 2) % n], axis=-1)
        return {"error_scale": draws.noise["error_excess"], "fitted_distances": fitted}

    def program(self) -> None:
        distance_program(self.model, *self.pairs.listed(len(self.labels)), self.labels[: self.n_objects])

    def initial_sites(self) -> dict[str, Array]:
        return self.noise | {"coordinates": self.coordinates[: self.n_objects]}
