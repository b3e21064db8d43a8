"""The exact sampler for signals: independence proposals from each signal's surrogate, and short steps beside them."""

from functools import partial
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp
from jax.sharding import PartitionSpec

from latentia.inference.batches import coarse_size, join_rows, pad_rows, padded_size
from latentia.inference.diagnostics import spread_out
from latentia.inference.patchwork import Patchwork
from latentia.inference.population import ABSENT, PopulationState, assign, choose, initial_population, update_population
from latentia.inference.problem import Draw, Problem, State
from latentia.inference.random import Dice, branch, categorical, roll
from latentia.inference.shards import OBJECTS, own_key, total
from latentia.inference.signal_blocks import Batch
from latentia.inference.signal_fit import Fits
from latentia.inference.signal_integrals import cover
from latentia.inference.steps import accept, adapt, walk
from latentia.inference.surrogate import Surrogate
from latentia.models.linalg import apply_last, batch_last, stored
from latentia.models.mixture import UNLABELLED, Mixture, log_membership
from latentia.models.parts import Array, is_learned, static
from latentia.models.samples import Samples
from latentia.models.signals import SignalModel, signal_program

MOVES = 4
"""Of every signal, in one sweep."""


class Work(NamedTuple):
    log_likelihood: Array
    log_steps: dict[str, Array]


def _where(condition: Array, first: PopulationState, second: PopulationState) -> PopulationState:
    """Each signal's class and cluster from one of two states."""
    labels, clusters = (jnp.where(condition, *pair) for pair in zip(first[-2:], second[-2:], strict=True))
    return first._replace(labels=labels, clusters=clusters)


class SignalProblem(Problem):
    model: SignalModel
    samples: Samples
    patchwork: Patchwork
    labelled: bool = static(default=False)  # whether every label is known, so that other classes can be skipped
    split_along: ClassVar = OBJECTS

    @classmethod
    def build(cls, model: SignalModel, noise: dict[str, Array], batch: Batch, fits: Fits) -> "SignalProblem":
        """Scale the population's default priors to the signals' own fits."""
        (samples, labels), best, dim = batch, fits.best, model.curve.n_classed
        n, size = len(labels), coarse_size(len(labels))
        seen = np.unique(samples.spread(np.arange(n))[samples.observed.any(1)])
        modes, uncertainty = best.mode[seen, :dim].astype(float), (best.root[seen, :dim] ** 2).sum(-1)
        # A few signals can't show their spread, so the stated range counts too, and fades fast.
        variance = modes.var(0) + np.median(uncertainty, 0) + 0.1 ** (len(modes) - 1)
        patchwork = Patchwork.join(*pad_rows(cover(model, noise, batch, fits, modes.mean(0), variance), size))
        model = model.replace(population=model.population.resolve(modes.mean(0), variance))
        samples = samples.take(np.arange(n), coarse_size(len(samples.value)))
        coordinates, patchwork = pad_rows(best.mode, size), jax.device_get(patchwork)
        labelled = bool((labels != UNLABELLED).all())
        return cls(model, pad_rows(labels, size, ABSENT), coordinates, noise, samples, patchwork, labelled)

    def classed(self, coordinates: Array) -> Array:
        return coordinates[..., : self.model.curve.n_classed]

    def log_likelihood(self, coordinates: Array, noise: dict[str, Array]) -> Array:
        return self.model.log_likelihood(coordinates, noise, self.samples, self.labels)

    def split(self, shards: int) -> tuple[Self, Self]:
        share, samples = -(-len(self.labels) // shards), self.samples
        last = len(self.labels) - 1 if samples.owner is None else samples.owner[-1]
        # A share that holds only padding gets a copy of the last signal.
        rows = [np.arange(min(k, last), min(k + share, last + 1)) for k in range(0, share * shards, share)]
        room = share if samples.owner is None else padded_size(max(len(samples.take(own).value) for own in rows))
        parts = join_rows(samples.take(own, room)._replace(grid=None) for own in rows)
        problem = self.replace(
            labels=pad_rows(self.labels, share * shards, ABSENT),
            coordinates=pad_rows(self.coordinates, share * shards),
            samples=parts._replace(grid=samples.grid),
            patchwork=jax.tree.map(lambda x: pad_rows(x.T, share * shards).T, self.patchwork),
        )
        split, whole = PartitionSpec(OBJECTS), PartitionSpec()
        return problem, self.replace(
            model=whole,
            noise=whole,
            labels=split,
            coordinates=split,
            samples=Samples._make([split] * len(samples))._replace(grid=whole),
            patchwork=jax.tree.map(lambda x: PartitionSpec(*[None] * (x.ndim - 1), OBJECTS), self.patchwork),
        )

    def start(self, key: Array) -> State:
        model = self.model
        population = initial_population(
            key, model.population, model.n_classes, self.classed(self.coordinates), self.labels
        )
        log_step = jnp.log(3.0) - 0.5 * jnp.log(total(self.samples.observed.sum(dtype=float)))
        steps = {site: log_step for site, prior in model.noise_priors.items() if is_learned(prior)}
        work = Work(self.log_likelihood(self.coordinates, self.noise), steps)
        return self._with_statistics(State(self.coordinates, self.noise, population, work), self.coordinates)

    def _sum(self, values: Array) -> Array:
        """Over the signals, which are the last axis."""
        return total(jnp.where(self.labels != ABSENT, values, 0).sum(-1))

    def _with_statistics(self, state: State, before: Array) -> State:
        moved, fit = (state.coordinates != before).any(1), state.work.log_likelihood
        count, moves, log_likelihood = self._sum(jnp.stack([jnp.ones_like(fit), moved, fit]))
        return state._replace(stats={"acceptance_rate": moves / count, "data_log_likelihood": log_likelihood})

    @property
    def patchy(self) -> bool:
        return len(self.patchwork.log_heights) > 1

    def sweep(self, key: Array, state: State, rate: Array) -> State:
        def cycle(count: Array, state: State) -> State:
            def regroup(count: Array, population: PopulationState) -> PopulationState:
                log_joint, assign_key = population.mixture.log_joint(points), branch(cycle_key, 2 * count)
                population = assign(assign_key, population, log_joint, self.labels, self.labelled, not self.patchy)
                update_key = branch(cycle_key, 2 * count + 1)
                return update_population(update_key, self.model.population, population, points, overshoot=rate == 0)

            # Where one patch fits, the partition mixes slowest, and it moves without a call to the likelihood.
            points, cycle_key = self.classed(state.coordinates), branch(key, 2 + count)
            state = state._replace(population=jax.lax.fori_loop(0, 1 if self.patchy else 2, regroup, state.population))
            return roll(own_key(branch(cycle_key, -1)), partial(self._move, state=state))

        after = roll(branch(key, 0), partial(self._update_noise, state=state, rate=rate))
        if self.patchy:
            after = roll(own_key(branch(key, 1)), partial(self._hop, state=after))
        return self._with_statistics(jax.lax.fori_loop(0, MOVES, cycle, after), state.coordinates)

    def _log_marginal(self, mixture: Mixture, surrogate: Surrogate) -> Array:
        """log p(surrogate, cluster | class) as (class, cluster, signal); only for its own class if all are known."""
        clusters = mixture.log_weights, mixture.mean, mixture.covariance
        if self.labelled and self.model.n_classes > 1:
            own = jax.nn.one_hot(jnp.maximum(self.labels, 0), self.model.n_classes, axis=0)
            pick = partial(jnp.tensordot, b=own, axes=(0, 0), precision="highest")
            log_weights, mean, covariance = (jnp.moveaxis(pick(jnp.maximum(x, -1e30)), -1, 1) for x in clusters)
            return (log_weights + surrogate.log_marginal(mean, covariance))[None]
        log_weights, mean, covariance = (x[:, :, None] for x in clusters)
        return log_weights + surrogate.log_marginal(mean, covariance)

    def _hop(self, dice: Dice, state: State) -> State:
        """Propose from any patch. The class and cluster are summed out, and must be drawn next."""
        population, n = state.population, len(self.labels)
        patch = self.patchwork.take((dice.uniform((n,)) * len(self.patchwork.log_heights)).astype(int))
        coordinates = patch.loc + apply_last(batch_last(patch.root, 2), dice.normal(state.coordinates.shape[::-1])).T
        membership = log_membership(self.labels, population.log_class_weights).T[:, None]

        def weigh(points: Array) -> Array:
            log_joint = stored(membership + population.mixture.log_joint(self.classed(points)))
            return logsumexp(log_joint, (0, 1)) - self.patchwork.log_even(points)

        before, after = jax.lax.map(weigh, jnp.stack([state.coordinates, coordinates]))
        return self._try(dice, state, coordinates, after - before)[0]

    def _move(self, dice: Dice, state: State) -> State:
        """Propose a cluster with the parameters integrated out, then the parameters; the prior cancels in the ratio.

        Of several patches, the move uses one that is drawn by its share of their sum at the current point. For
        likelihoods that are nothing like them, some signals instead keep their cluster and take a short
        Crank-Nicolson step, which has the same ratio.
        """
        # An occasional wide proposal lets a chain leave the tails, where the likelihood may outweigh its surrogate.
        population, n, chance = state.population, len(self.labels), dice.uniform()
        width = jnp.where(chance < 0.9, 1.05, jnp.where(chance < 0.98, 2.0, 8.0))
        before = self.patchwork.log_terms(state.coordinates, width)
        surrogate = self.patchwork.take(categorical(dice, before) if self.patchy else 0).widen(width)
        jumped = choose(dice, population, self._log_marginal(population.mixture, surrogate), self.labels, self.labelled)

        walking = dice.uniform((n,)) < (0.3 if self.patchy else 0.1)
        proposed = _where(walking, population, jumped)
        own, length = proposed.own, stored(jnp.where(walking, jnp.exp(-3 * dice.uniform((n,))), 1))[:, None]
        kept, noise = jnp.sqrt(1 - length**2), dice.normal((surrogate.noise_size(own.mean.shape[-1]), n)).T
        fresh = surrogate._replace(loc=(1 - kept) * surrogate.loc).draw(length * noise, (1 - kept) * own.mean, own.tril)
        coordinates = stored(kept * state.coordinates + batch_last(fresh, 1).T)
        correction = logsumexp(before, 0) - logsumexp(self.patchwork.log_terms(coordinates, width), 0)
        state, accepted = self._try(dice, state, coordinates, correction)
        return state._replace(population=_where(accepted, proposed, population))

    def _try(self, dice: Dice, state: State, coordinates: Array, correction: Array) -> tuple[State, Array]:
        current, proposed = state.work.log_likelihood, self.log_likelihood(coordinates, state.noise)
        accepted = stored(accept(dice, proposed - current + correction))
        work = state.work._replace(log_likelihood=jnp.where(accepted, proposed, current))
        return state._replace(
            coordinates=jnp.where(accepted[:, None], coordinates, state.coordinates), work=work
        ), accepted

    def _update_noise(self, dice: Dice, state: State, rate: Array) -> State:
        noise, (current, log_steps) = dict(state.noise), state.work
        for site, log_step in sorted(log_steps.items()):
            moved, log_ratio = walk(dice, self.model.noise_priors[site], noise[site], log_step)
            proposed = self.log_likelihood(state.coordinates, noise | {site: stored(moved)})
            log_ratio += self._sum(proposed - current)
            accepted = accept(dice, log_ratio)
            noise[site], current = jnp.where(accepted, moved, noise[site]), jnp.where(accepted, proposed, current)
            log_steps = log_steps | {site: adapt(log_step, log_ratio, 0.44, rate)}
        return state._replace(noise=noise, work=Work(current, log_steps))

    def watched(self, draws: Draw) -> dict[str, Array]:
        rows = spread_out(draws.coordinates.shape[2])
        return draws.noise | dict(
            zip(self.model.curve.names, np.moveaxis(draws.coordinates[:, :, rows], -1, 0), strict=True)
        )

    def program(self, batch: int | None = None) -> None:
        samples = self.samples.take(np.arange(self.n_objects))
        width = np.flatnonzero(samples.observed.any(0)).max() + 1 if samples.value.shape[1] <= 16 else None
        signal_program(self.model, samples.narrowed(width), self.labels[: self.n_objects], batch)

    def initial_sites(self) -> dict[str, Array]:
        curve, coordinates = self.model.curve, self.coordinates[: self.n_objects]
        nuisances = list(zip(curve.names, curve.parameters(coordinates).T, strict=True))[curve.n_classed :]
        return self.noise | {"coordinates": self.classed(coordinates)} | {f"nuisance_{k}": x for k, x in nuisances}

    def coordinates_at(self, sites: dict[str, Array]) -> Array:
        return sites["all_coordinates"]
