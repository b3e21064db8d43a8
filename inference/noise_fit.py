"""Plug-in values of the noise parameters, and whether signals differ in their level of noise."""

from collections.abc import Callable
from functools import partial

import jax
import numpy as np
import numpyro.distributions as dist
from scipy import optimize

from latentia.inference.compiling import OLD_EMITTER, UNOPTIMISED, hasty_jit
from latentia.inference.diagnostics import spread_out
from latentia.inference.population import typical
from latentia.inference.signal_blocks import Batch, Stacks
from latentia.inference.signal_fit import evaluate, fit_signals, on_device
from latentia.inference.steps import shift
from latentia.models.parts import Array, is_learned
from latentia.models.signals import SignalModel

MOST_SIGNALS = 384
ROUNDS = 6
LEAST_FREEDOM = 8
"""A signal can tell of its own noise if it has this many more samples than parameters."""


@partial(hasty_jit, options=OLD_EMITTER | UNOPTIMISED)
def _typical_noise(model: SignalModel) -> dict[str, Array]:
    return {site: typical(prior) for site, prior in model.noise_priors.items()}


@partial(hasty_jit, options=OLD_EMITTER | UNOPTIMISED)
def _move(model: SignalModel, noise: dict[str, Array], steps: dict[str, Array]) -> tuple[dict[str, Array], Array]:
    moved = {site: shift(model.noise_priors[site], noise[site], step) for site, step in steps.items()}
    return noise | {site: value for site, (value, _) in moved.items()}, sum(prior for _, prior in moved.values())


class _Residuals:
    """Signals at draws from their fits, as a function of the noise: residuals at the modes alone would be too small."""

    def __init__(self, model: SignalModel, noise: dict[str, Array], batch: Batch, rng: np.random.Generator) -> None:
        self.sites = [site for site, prior in model.noise_priors.items() if is_learned(prior)]
        (self.model, self.noise), self.stacks = on_device(model, noise), Stacks(batch)
        fits, still = fit_signals(model, noise, batch, most_rounds=16).best, np.zeros(len(self.sites))
        drawn = fits.mode + (fits.root @ rng.normal(size=(*fits.mode.shape, 1)))[..., 0]
        self.points = drawn
        # A draw where the surrogate is far off would swamp the sum, so those signals stay at their modes.
        near = self(still)[0] > fits.log_likelihood - 4 * drawn.shape[1]
        self.points = np.where(near[:, None], drawn, fits.mode)

    def __call__(self, steps: Array) -> tuple[Array, dict[str, Array], float]:
        """Each signal's log likelihood, the noise values, and their log prior, after these unconstrained steps."""
        noise, log_prior = _move(self.model, self.noise, dict(zip(self.sites, steps, strict=True)))
        scores = evaluate(self.model, noise, self.stacks, self.points[:, None])[:, 0]
        return np.maximum(scores.astype(float), -1e20), jax.device_get(noise), float(log_prior)

    def loss(self, steps: Array) -> float:
        scores, _, log_prior = self(steps)
        return -scores.sum() - log_prior


def _estimate(model: SignalModel, batch: Batch, start: dict[str, Array]) -> tuple[dict[str, Array], _Residuals | None]:
    """A few rounds of stochastic EM."""
    model = on_device(model, {})[0]
    noise = {site: start.get(site, value) for site, value in jax.device_get(_typical_noise(model)).items()}
    rng, residuals = np.random.default_rng(0), None
    for _ in range(ROUNDS if any(map(is_learned, model.noise_priors.values())) else 0):
        residuals, options = _Residuals(model, noise, batch, rng), {"xtol": 0.01, "ftol": 1e-4}
        steps = optimize.minimize(residuals.loss, np.zeros(len(residuals.sites)), method="Powell", options=options).x
        noise = residuals(steps)[1]
        if np.abs(steps).max() < 0.1:
            break
    return noise, residuals


def _misfit(residuals: _Residuals, site: str, counts: Array) -> float:
    """The nats a sample that signals gain by each having its own level of noise, if that is clearly more than chance.

    With one level for all, a signal gains half a nat on average. Those with no `counts` are left out.
    """
    axis, n = 1.0 * (np.array(residuals.sites) == site), np.count_nonzero(counts)
    scores = np.array([residuals(step * axis)[0][counts > 0] for step in np.sinh(np.linspace(-2.3, 2.3, 41))])
    gain = scores.max(0).sum() - scores.sum(1).max()
    return float((gain - n / 2) / counts.sum()) if n > 1 and gain > n + 4 * np.sqrt(n) else 0.0


def _with_own_levels(model: SignalModel, ranges: dict[str, Array]) -> SignalModel:
    """Give the curve a coordinate for each level of noise that belongs to a signal."""
    curve = model.curve
    for noise in model.noises:
        if noise.own_level is not None and (name := f"noise_{noise.own_level}") not in curve.of_noise:
            prior = ranges.get(name, noise.priors[noise.own_level])
            if not is_learned(prior):
                raise ValueError(f"per_signal=True learns {noise.own_level} for each signal, so it can't be a number.")
            if name in curve.names:
                raise ValueError(f"per_signal=True needs the name {name}, which the forward model has taken.")
            curve = curve.with_noise_parameter(name, prior)
    return model.replace(curve=curve)


def fit_noise(
    model: SignalModel, batch: Callable[[SignalModel], Batch], counts: Array, for_misfits: SignalModel | None
) -> tuple[SignalModel, dict[str, Array], float]:
    """The model, its noise values, and its misfit. If there is any, the model `for_misfits` takes over, if given."""
    rows, site = spread_out(len(counts), MOST_SIGNALS), f"noise_{model.noises[0].level}"
    model = _with_own_levels(model, {})
    values, residuals = _estimate(model, batch(model).take(rows), {})
    counts = counts[rows] * (counts[rows] >= len(model.curve.names) + LEAST_FREEDOM)
    misfit = _misfit(residuals, site, counts) if residuals is not None and site in residuals.sites else 0.0
    if for_misfits is None or not misfit or site in model.curve.names:
        return model, values, misfit
    # The worst fits set the shared level, so the range is wide.
    other = _with_own_levels(for_misfits, {site: dist.LogNormal(np.log(float(values[site])), 2.5)})
    return other, _estimate(other, batch(other).take(rows), values)[0], misfit
