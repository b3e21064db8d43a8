"""The exact sampler for signals: independence proposals from each signal's surrogate, and a random walk beside them."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp

from latentia.inference.batches import pad_rows, padded_size
from latentia.inference.diagnostics import spread_out
from latentia.inference.patchwork import Patchwork
from latentia.inference.population import ABSENT, PopulationState, initial_population, update_population
from latentia.inference.problem import Draw, Problem, State
from latentia.inference.random import accept, adapt, categorical, normal, walk
from latentia.inference.signal_blocks import Batch
from latentia.inference.signal_fit import Fits
from latentia.inference.signal_integrals import cover
from latentia.inference.surrogate import Surrogate
from latentia.models.linalg import apply_last, batch_last
from latentia.models.mixture import UNLABELLED, log_membership
from latentia.models.parts import Array, is_learned, static
from latentia.models.samples import Samples
from latentia.models.signals import SignalModel, signal_program

JUMPS = 4
"""Independence moves and population updates in one sweep."""


class Work(NamedTuple):
    log_likelihood: Array
    log_steps: dict[str, Array]


class SignalProblem(Problem):
    model: SignalModel
    samples: Samples
    patchwork: Patchwork
    labelled: bool = static(default=False)  # whether every label is known, so that other classes can be skipped

    @classmethod
    def build(cls, model: SignalModel, noise: dict[str, Array], batch: Batch, fits: Fits) -> "SignalProblem":
        """Scale the population's default priors to the signals' own fits."""
        (samples, labels), best, dim = batch, fits.best, model.curve.n_classed
        n, size = len(labels), padded_size(len(labels))
        seen = np.unique(samples.spread(np.arange(n))[samples.observed.any(1)])
        modes, uncertainty = best.mode[seen, :dim].astype(float), (best.root[seen, :dim] ** 2).sum(-1)
        # A few signals can't show their spread, so the stated range counts too, and fades fast.
        variance = modes.var(0) + np.median(uncertainty, 0) + 0.1 ** (len(modes) - 1)
        patchwork = Patchwork.join(*pad_rows(cover(model, noise, batch, fits, modes.mean(0), variance), size))
        model = model.replace(population=model.population.resolve(modes.mean(0), variance))
        samples = samples.take(
            np.arange(n), size // 2 * -(-2 * len(samples.value) // size) if samples.owner is not None else size
        )
        coordinates, patchwork = pad_rows(best.mode, size), jax.device_get(patchwork)
        labelled = bool((labels != UNLABELLED).all())
        return cls(model, pad_rows(labels, size, ABSENT), coordinates, noise, samples, patchwork, labelled)

    def classed(self, coordinates: Array) -> Array:
        return coordinates[..., : self.model.curve.n_classed]

    def log_likelihood(self, coordinates: Array, noise: dict[str, Array]) -> Array:
        return self.model.log_likelihood(coordinates, noise, self.samples, self.labels)

    def start(self, key: Array) -> State:
        model = self.model
        population = initial_population(
            key, model.population, model.n_classes, self.classed(self.coordinates), self.labels
        )
        log_step = jnp.log(3.0) - 0.5 * jnp.log(self.samples.observed.sum())
        steps = {site: log_step for site, prior in model.noise_priors.items() if is_learned(prior)}
        work = Work(self.log_likelihood(self.coordinates, self.noise), steps)
        return self._with_statistics(State(self.coordinates, self.noise, population, work), self.coordinates)

    def _with_statistics(self, state: State, before: Array) -> State:
        present = self.labels != ABSENT
        moved = (state.coordinates != before).any(1).mean(where=present, dtype=float)
        total = state.work.log_likelihood.sum(where=present)
        return state._replace(stats={"acceptance_rate": moved, "data_log_likelihood": total})

    def sweep(self, key: Array, state: State, rate: Array) -> State:
        hop_key, assign_key, walk_key, noise_key, jump_key = jax.random.split(key, 5)
        if len(self.patchwork.log_heights) > 1:
            state, log_joint = self._hop(hop_key, state)
        else:
            log_joint = self._log_joint(state.population, state.coordinates)
        state = state._replace(population=self._assign(assign_key, state.population, log_joint))
        state = self._update_noise(noise_key, self._walk(walk_key, state), rate)

        def jump_and_update(state: State, keys: Array) -> tuple[State, None]:
            state = self._jump(keys[0], state)
            points = self.classed(state.coordinates)
            return state._replace(
                population=update_population(keys[1], self.model.population, state.population, points)
            ), None

        after = jax.lax.scan(jump_and_update, state, jax.random.split(jump_key, (JUMPS, 2)))[0]
        return self._with_statistics(after, state.coordinates)

    def _log_joint(self, population: PopulationState, coordinates: Array) -> Array:
        """log p(coordinates, class, cluster) as (class, cluster, signal)."""
        membership = log_membership(self.labels, population.log_class_weights).T[:, None]
        return membership + population.mixture.log_joint(self.classed(coordinates))

    def _log_marginal(self, population: PopulationState, surrogate: Surrogate) -> Array:
        """The same for a surrogate; only for a signal's own class if all are known."""
        mixture = population.mixture
        clusters = mixture.log_weights, mixture.mean, mixture.covariance
        if self.labelled and self.model.n_classes > 1:
            own = jax.nn.one_hot(jnp.maximum(self.labels, 0), self.model.n_classes, axis=0)
            pick = partial(jnp.tensordot, b=own, axes=(0, 0), precision="highest")
            log_weights, mean, covariance = (jnp.moveaxis(pick(jnp.maximum(x, -1e30)), -1, 1) for x in clusters)
            return (log_weights + surrogate.log_marginal(mean, covariance))[None]
        log_weights, mean, covariance = (x[:, :, None] for x in clusters)
        membership = log_membership(self.labels, population.log_class_weights).T[:, None]
        return membership + log_weights + surrogate.log_marginal(mean, covariance)

    def _assign(self, key: Array, population: PopulationState, scores: Array) -> PopulationState:
        # Fused with the reshape, the densities would be computed one element at a time.
        index = categorical(key, jax.lax.optimization_barrier(scores).reshape(-1, len(self.labels)))
        labels, clusters = jnp.divmod(index, scores.shape[1])
        return population._replace(labels=jnp.where(self.labels == UNLABELLED, labels, self.labels), clusters=clusters)

    def _any_patch(self, key: Array) -> Surrogate:
        return self.patchwork.take(jax.random.randint(key, self.labels.shape, 0, len(self.patchwork.log_heights)))

    def _hop(self, key: Array, state: State) -> tuple[State, Array]:
        """Propose from any patch, with the class and cluster summed out: another mode may belong to another cluster."""
        patch_key, noise_key, accept_key = jax.random.split(key, 3)
        patch, noise = self._any_patch(patch_key), normal(noise_key, state.coordinates.shape[::-1])
        coordinates = patch.loc + apply_last(batch_last(patch.root, 2), noise).T

        def weigh(points: Array) -> tuple[Array, Array]:
            log_joint = self._log_joint(state.population, points)
            return log_joint, logsumexp(log_joint, (0, 1)) - self.patchwork.log_even(points)

        log_joint, (before, after) = jax.lax.map(weigh, jnp.stack([state.coordinates, coordinates]))
        state, accepted = self._try(accept_key, state, coordinates, after - before)
        return state, jnp.where(accepted, log_joint[1], log_joint[0])

    def _jump(self, key: Array, state: State) -> State:
        """Propose a cluster with the parameters integrated out, then the parameters; the prior cancels in the ratio.

        Of several patches, the move uses one that is drawn by its share of their sum at the current point.
        """
        width_key, patch_key, cluster_key, noise_key, accept_key = jax.random.split(key, 5)
        # An occasional wide proposal lets a chain leave the tails, where the likelihood may outweigh its surrogate.
        chance = jax.random.uniform(width_key)
        population, width = state.population, jnp.where(chance < 0.9, 1.05, jnp.where(chance < 0.98, 2.0, 8.0))
        before = self.patchwork.log_terms(state.coordinates, width)
        surrogate = self.patchwork.take(categorical(patch_key, before)).widen(width)
        proposed = self._assign(cluster_key, population, self._log_marginal(population, surrogate))

        own = proposed.own
        noise = normal(noise_key, (len(self.labels), surrogate.noise_size(own.mean.shape[-1])))
        coordinates = surrogate.draw(noise, own.mean, own.tril)
        correction = logsumexp(before, 0) - logsumexp(self.patchwork.log_terms(coordinates, width), 0)
        state, accepted = self._try(accept_key, state, coordinates, correction)
        labels, clusters = (
            jnp.where(accepted, new, old) for new, old in zip(proposed[-2:], population[-2:], strict=True)
        )
        return state._replace(population=population._replace(labels=labels, clusters=clusters))

    def _walk(self, key: Array, state: State) -> State:
        """A step of random length in the shape of any patch, for likelihoods that are nothing like them."""
        patch_key, noise_key, length_key, accept_key = jax.random.split(key, 4)
        own, surrogate, n = state.population.own, self._any_patch(patch_key), len(self.labels)
        noise = normal(noise_key, (n, surrogate.noise_size(own.mean.shape[-1])))
        step = surrogate._replace(loc=0 * surrogate.loc).draw(noise, 0 * own.mean, own.tril)
        shortest = -1.5 if len(self.patchwork.log_heights) == 1 else -3.0
        coordinates = state.coordinates + step * jnp.exp(
            jax.random.uniform(length_key, (n, 1), minval=shortest, maxval=0.7)
        )
        after, before = (own.log_density(self.classed(x)) for x in (coordinates, state.coordinates))
        return self._try(accept_key, state, coordinates, after - before)[0]

    def _try(self, key: Array, state: State, coordinates: Array, correction: Array) -> tuple[State, Array]:
        current, proposed = state.work.log_likelihood, self.log_likelihood(coordinates, state.noise)
        accepted = accept(key, proposed - current + correction)
        work = state.work._replace(log_likelihood=jnp.where(accepted, proposed, current))
        return state._replace(
            coordinates=jnp.where(accepted[:, None], coordinates, state.coordinates), work=work
        ), accepted

    def _update_noise(self, key: Array, state: State, rate: Array) -> State:
        noise, (current, log_steps) = dict(state.noise), state.work
        for site, log_step in sorted(log_steps.items()):
            key, walk_key, accept_key = jax.random.split(key, 3)
            moved, log_ratio = walk(walk_key, self.model.noise_priors[site], noise[site], log_step)
            proposed = self.log_likelihood(state.coordinates, noise | {site: moved})
            log_ratio += jnp.where(self.labels != ABSENT, proposed - current, 0).sum()
            accepted = accept(accept_key, log_ratio)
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
