"""The exact sampler for signals: independence proposals from each signal's surrogate, and a random walk beside them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from latentia.inference.batches import pad_rows, padded_size
from latentia.inference.diagnostics import spread_out
from latentia.inference.population import ABSENT, assign, initial_population, update_population
from latentia.inference.problem import Draw, Problem, State
from latentia.inference.random import accept, adapt, normal, walk
from latentia.inference.signal_fit import estimate_noise, fit_signals
from latentia.inference.surrogate import Surrogate
from latentia.models.noise import Samples
from latentia.models.parts import Array, is_learned
from latentia.models.signals import SignalModel, signal_program

JUMPS = 4
"""Independence moves and population updates in one sweep."""


class Work(NamedTuple):
    log_likelihood: Array
    log_steps: dict[str, Array]


class SignalProblem(Problem):
    model: SignalModel
    samples: Samples
    surrogate: Surrogate

    @classmethod
    def build(cls, model: SignalModel, signals: Array, labels: Array) -> "SignalProblem":
        """Fit each signal, and scale the population's default priors to those fits."""
        samples, size = model.samples(signals, labels), padded_size(len(labels))
        noise = estimate_noise(model, samples, labels)
        fits = fit_signals(model, noise, samples, labels)
        if len(lost := np.flatnonzero(~np.isfinite(fits.log_density))):
            raise ValueError(
                f"The model gives no finite likelihood for {len(lost)} of {len(labels)} signals. Check that the "
                "forward function is finite over its parameters' ranges, and positive if the noise is speckle."
            )
        dim, seen = model.curve.n_classed, samples.observed.any(1)
        modes, uncertainty = fits.mode[seen, :dim].astype(float), (fits.root[seen, :dim] ** 2).sum(-1)
        # A few signals can't show their spread, so the stated range counts too, and fades fast.
        variance = modes.var(0) + np.median(uncertainty, 0) + 0.1 ** (len(modes) - 1)
        model = model.replace(population=model.population.resolve(modes.mean(0), variance))
        coordinates, samples, surrogate = pad_rows((fits.mode, samples, fits.surrogate), size)
        return cls(model, pad_rows(labels, size, ABSENT), coordinates, noise, samples, surrogate)

    def classed(self, coordinates: Array) -> Array:
        return coordinates[..., : self.model.curve.n_classed]

    def log_likelihood(self, coordinates: Array, noise: dict[str, Array]) -> Array:
        return jax.vmap(self.model.log_likelihood, (0, None, 0, 0))(coordinates, noise, self.samples, self.labels)

    def start(self, key: Array) -> State:
        model = self.model
        population = initial_population(
            key, model.population, model.n_classes, self.classed(self.coordinates), self.labels
        )
        log_step = jnp.log(3.0) - 0.5 * jnp.log(self.samples.observed.sum())
        steps = {site: log_step for site, prior in model.noise_priors.items() if is_learned(prior)}
        return State(
            self.coordinates, self.noise, population, Work(self.log_likelihood(self.coordinates, self.noise), steps)
        )

    def sweep(self, key: Array, state: State, rate: Array) -> State:
        assign_key, walk_key, noise_key, jump_key = jax.random.split(key, 4)
        log_joint = state.population.mixture.log_joint(self.classed(state.coordinates))
        state = state._replace(population=assign(assign_key, state.population, log_joint, self.labels))
        state = self._update_noise(noise_key, self._walk(walk_key, state), rate)

        def jump_and_update(state: State, keys: Array) -> tuple[State, None]:
            state = self._jump(keys[0], state)
            points = self.classed(state.coordinates)
            return state._replace(
                population=update_population(keys[1], self.model.population, state.population, points)
            ), None

        return jax.lax.scan(jump_and_update, state, jax.random.split(jump_key, (JUMPS, 2)))[0]

    def _jump(self, key: Array, state: State) -> State:
        """Propose a cluster with the parameters integrated out, then the parameters; the prior cancels in the ratio."""
        width_key, cluster_key, noise_key, accept_key = jax.random.split(key, 4)
        population, mixture = state.population, state.population.mixture
        # An occasional wide proposal lets a chain leave the tails, where the likelihood may outweigh its surrogate.
        width = jnp.where(jax.random.uniform(width_key) < 0.9, 1.05, 2.0)
        surrogate = self.surrogate.widen(width)

        log_marginal = surrogate.log_marginal(mixture.mean[:, :, None], mixture.covariance[:, :, None])
        log_joint = mixture.log_weights[..., None] + log_marginal
        proposed = assign(cluster_key, population, log_joint, self.labels)

        noise = normal(noise_key, (len(self.labels), surrogate.noise_size(mixture.mean.shape[-1])))
        coordinates = surrogate.draw(noise, proposed.own.mean, proposed.own.tril)
        correction = surrogate.log_density(state.coordinates) - surrogate.log_density(coordinates)
        state, accepted = self._try(accept_key, state, coordinates, correction)
        labels, clusters = (
            jnp.where(accepted, new, old) for new, old in zip(proposed[-2:], population[-2:], strict=True)
        )
        return state._replace(population=population._replace(labels=labels, clusters=clusters))

    def _walk(self, key: Array, state: State) -> State:
        """A step of random length in the surrogate's shape, for likelihoods that are nothing like it."""
        noise_key, length_key, accept_key = jax.random.split(key, 3)
        own, n = state.population.own, len(self.labels)
        noise = normal(noise_key, (n, self.surrogate.noise_size(own.mean.shape[-1])))
        step = self.surrogate._replace(loc=0 * self.surrogate.loc).draw(noise, 0 * own.mean, own.tril)
        coordinates = state.coordinates + step * jnp.exp(
            jax.random.uniform(length_key, (n, 1), minval=-1.5, maxval=0.7)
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

    def program(self) -> None:
        data = jax.tree.map(lambda x: x[: self.n_objects], (self.samples, self.labels))
        signal_program(self.model, *data)

    def initial_sites(self) -> dict[str, Array]:
        curve, coordinates = self.model.curve, self.coordinates[: self.n_objects]
        nuisances = list(zip(curve.names, curve.parameters(coordinates).T, strict=True))[curve.n_classed :]
        return self.noise | {"coordinates": self.classed(coordinates)} | {f"nuisance_{k}": x for k, x in nuisances}

    def coordinates_at(self, sites: dict[str, Array]) -> Array:
        return sites["all_coordinates"]
