"""Each training signal's likelihood under each posterior draw, with its own parameters integrated out."""

import warnings
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax.scipy.special import logsumexp

from latentia.inference.problem import Draw
from latentia.inference.signal_blocks import Batch, Stacks, take_rows
from latentia.inference.signal_fit import on_device, search
from latentia.inference.signal_integrals import Cloud, Integrand
from latentia.inference.signal_prediction import USUAL, SignalPredictor
from latentia.models.mixture import Mixture
from latentia.models.parts import Array

LEAST_DRAWS = 100


def _reweigh(pooled: Mixture, mixtures: Mixture, cloud: Cloud) -> Array:
    """From points that integrate against the pooled mixture, the (signal, draw) integrals against each draw's."""

    def one(cloud: Cloud) -> Array:
        points = cloud.coordinates[:, : pooled.mean.shape[-1]]
        log_ratios = logsumexp(mixtures.log_joint(points), 1) - logsumexp(pooled.log_joint(points), 0)
        return cloud.log_total + logsumexp(
            jnp.where(cloud.weights > 0, jnp.log(cloud.weights) + log_ratios, -jnp.inf), 1
        )

    return jax.lax.map(one, cloud)


def _noise_shifts(predictor: SignalPredictor, noises: dict[str, Array], batch: Batch, coordinates: Array) -> Array:
    """What each draw's noise adds to the log likelihood at the mean noise, as (signal, draw).

    Taken at the draw's own parameters, its effect on the reciprocal of the integral is unbiased. That reciprocal is
    the weight with which a draw leaves the signal out.
    """

    def shift(draw: tuple[Array, dict[str, Array]]) -> Array:
        drawn, typical = (predictor.model.log_likelihood(draw[0], x, *batch) for x in (draw[1], predictor.noise))
        return drawn - typical

    return jax.lax.map(shift, (coordinates.swapaxes(0, 1), noises)).T


def own_clouds(predictor: SignalPredictor, batch: Batch, seed: int) -> Iterator[tuple[Array, int, Cloud]]:
    """Rows of one class, that class, and their importance points. Hard signals come a second time, with more."""
    rng = np.random.default_rng(seed)
    for label in np.unique(batch.labels):
        rows = np.flatnonzero(batch.labels == label)
        integrand = Integrand(*on_device(predictor.model, predictor.noise), predictor.mixture.take(label))
        fits = search(predictor.model, predictor.noise, own := Stacks(batch.take(rows)))
        yield rows, label, (cloud := integrand.quick(rng, own, fits.best.surrogate))
        if len(hard := np.flatnonzero((cloud.error > USUAL.tolerance) | fits.multimodal)):
            yield rows[hard], label, integrand.thorough(rng, own.take(hard), *take_rows((fits, cloud), hard))


def integrated_log_likelihood(predictor: SignalPredictor, snapshots: Draw, batch: Batch, seed: int) -> Array:
    """log p(signal | its class, draw) as (signal, draw). One set of importance points a signal serves all draws."""
    assert snapshots.mixture is not None
    found = np.empty((len(batch.labels), len(snapshots.coordinates)))
    for rows, label, cloud in own_clouds(predictor, batch, seed):
        mixtures = predictor.mixture.take(label), snapshots.mixture.take(np.s_[:, label])
        found[rows] = Stacks(len(rows)).map(_reweigh, mixtures, cloud)
    return found + Stacks(batch).map(_noise_shifts, (predictor, snapshots.noise), snapshots.coordinates.swapaxes(0, 1))


def leave_one_out(log_likelihood: Array) -> Array:
    """PSIS-LOO from (signal, draw) log likelihoods. It is NaN where Pareto's k is too high for so many draws."""
    from arviz_stats import loo

    usable = np.isfinite(log_likelihood).all(1) & (log_likelihood.shape[1] >= LEAST_DRAWS)
    found = np.where(usable, log_likelihood[:, 0], np.nan)
    # A signal without samples has the same likelihood under all draws, and no tail to fit.
    if (usable := usable & (log_likelihood != log_likelihood[:, :1]).any(1)).any():
        table = xr.Dataset({"y": (("chain", "draw", "signal"), log_likelihood[usable].T[None])})
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about the very k that is acted on here
            estimate = loo(xr.DataTree.from_dict({"log_likelihood": table}), pointwise=True, reff=1.0)
        found[usable] = np.where(estimate.pareto_k <= estimate.good_k, estimate.elpd_i, np.nan)
    return found
