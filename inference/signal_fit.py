"""Fitting each signal alone, without its class: the plug-in coordinates and the samplers' proposals."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import optimize

from latentia.inference.batches import map_blocks
from latentia.inference.population import typical
from latentia.inference.random import shift
from latentia.inference.surrogate import Surrogate, climb, linearise
from latentia.models.linalg import inverse_root, matmul, matvec
from latentia.models.noise import Samples
from latentia.models.parts import Array, is_learned
from latentia.models.signals import SignalModel

BLOCK = 64
CLIMBS = 3
PRIOR_PRECISION = 0.5
RIDGE = 0.05


class Fits(NamedTuple):
    mode: Array  # under the parameters' stated ranges
    root: Array  # of the covariance about the mode
    surrogate: Surrogate
    log_density: Array  # at the mode


def fit_signal(model: SignalModel, noise: dict[str, Array], samples: Samples, label: Array) -> Fits:
    curve = model.curve
    nuisance = jnp.arange(len(curve.names)) >= curve.n_classed
    prior_precision = jnp.diag(jnp.where(nuisance, 0, PRIOR_PRECISION))

    def expand(coordinates: Array) -> tuple[Array, Array, Array]:
        mean, push = jax.linearize(curve.mean, coordinates)
        jacobian = jnp.where(samples.observed, jax.vmap(push)(jnp.eye(len(coordinates))), 0)
        value, score = jax.value_and_grad(model.log_noise)(mean, noise, samples, label)
        prior, pull = jax.value_and_grad(lambda x: 0.0 + curve.log_nuisance_prior(x))(coordinates)
        roots = [n.root_information(mean, samples, **model.noise_values(noise, k)) for k, n in enumerate(model.noises)]
        white = jnp.where(samples.observed, jacobian * model.select(roots, label), 0)
        gradient = (jacobian * jnp.where(samples.observed, score, 0)).sum(1) + pull
        return value + prior, gradient, matmul(white, white.T) + jnp.diag(nuisance)

    starts = jnp.asarray(curve.starts(jnp.where(samples.observed, samples.value, jnp.nan)), float)
    if len(starts) > CLIMBS:
        heights = jax.vmap(lambda x: model.log_likelihood(x, noise, samples, label))(starts)
        starts = starts[jax.lax.top_k(heights, CLIMBS)[1]]
    modes, heights = jax.vmap(lambda start: climb(expand, start, prior_precision, max_steps=60))(starts)
    mode = modes[heights.argmax()]
    surrogate = linearise(expand, mode, RIDGE * jnp.eye(len(mode)))
    return Fits(
        mode, inverse_root(matmul(surrogate.whiten.T, surrogate.whiten) + prior_precision), surrogate, heights.max()
    )


@jax.jit
def _fit_block(model: SignalModel, noise: dict[str, Array], rows: tuple[Samples, Array]) -> Fits:
    return jax.vmap(partial(fit_signal, model, noise))(*rows)


def fit_signals(model: SignalModel, noise: dict[str, Array], samples: Samples, labels: Array) -> Fits:
    return map_blocks(partial(_fit_block, model.replace(population=None), noise), (samples, labels), BLOCK)


@jax.jit
def _typical_noise(model: SignalModel) -> dict[str, Array]:
    return {site: typical(prior) for site, prior in model.noise_priors.items()}


@jax.jit
def _noise_scores(model: SignalModel, noise: dict[str, Array], steps: dict[str, Array], rows: tuple) -> tuple:
    """Noise values moved by these steps, their log prior, and each signal's log likelihood under them."""
    moved = {site: shift(model.noise_priors[site], noise[site], step) for site, step in steps.items()}
    noise = noise | {site: value for site, (value, _) in moved.items()}
    fits, normal, samples, labels = rows
    scores = jax.vmap(model.log_likelihood, (0, None, 0, 0))(
        fits.mode + matvec(fits.root, normal), noise, samples, labels
    )
    return scores, jax.tree.map(lambda x: jnp.broadcast_to(x, labels.shape), (noise, sum(p for _, p in moved.values())))


def estimate_noise(model: SignalModel, samples: Samples, labels: Array) -> dict[str, Array]:
    """The noise parameters, by a few rounds of stochastic EM: residuals at the modes alone would be too small."""
    model = model.replace(population=None)
    noise = jax.device_get(_typical_noise(model))
    sites = [site for site, prior in model.noise_priors.items() if is_learned(prior)]
    rng = np.random.default_rng(0)

    def score(steps: Array, rows: tuple) -> tuple[float, dict[str, Array]]:
        block = partial(_noise_scores, model, noise, dict(zip(sites, steps, strict=True)))
        scores, (moved, log_prior) = map_blocks(block, rows, BLOCK)
        return -np.maximum(scores, -1e20).sum(dtype=float) - log_prior[0], {site: x[0] for site, x in moved.items()}

    for _ in range(6 if sites else 0):
        fits = fit_signals(model, noise, samples, labels)
        normal = rng.normal(size=fits.mode.shape)
        # A draw where the surrogate is far off would swamp the sum, so those signals stay at their modes.
        at_mode, drawn = (
            map_blocks(partial(_noise_scores, model, noise, dict.fromkeys(sites, np.float64(0))), rows, BLOCK)[0]
            for rows in [(fits, 0 * normal, samples, labels), (fits, normal, samples, labels)]
        )
        rows = fits, normal * (drawn > at_mode - 4 * normal.shape[1])[:, None], samples, labels
        options = {"xtol": 0.01, "ftol": 1e-4}
        steps = optimize.minimize(
            lambda x, rows=rows: score(x, rows)[0], np.zeros(len(sites)), method="Powell", options=options
        ).x
        noise = score(steps, rows)[1]
        if np.abs(steps).max() < 0.1:
            break
    return noise
