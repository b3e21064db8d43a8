"""How observed signals differ from one posterior draw's, and how signals simulated from that draw do."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Distribution

from latentia.inference.batches import join_rows
from latentia.inference.random import log_gamma
from latentia.inference.signal_blocks import Batch, Stacks, take_rows
from latentia.models.noise import Noise
from latentia.models.parts import Array
from latentia.models.samples import Samples
from latentia.models.signals import SignalModel
from latentia.models.speckle import Speckle


class Replica(NamedTuple):
    """One value for each observed sample. The last two are None if nothing was simulated."""

    mean: Array
    residuals: Array  # in units of the noise
    simulated: Array
    simulated_residuals: Array


def _draw(key: Array, distribution: Distribution) -> Array:
    if isinstance(distribution, Speckle):  # its own `sample` takes the values one by one on a CPU
        looks = jnp.broadcast_to(distribution.looks, distribution.batch_shape).astype(float)
        return distribution.record(jnp.exp(log_gamma(key, looks)))
    return distribution.sample(key)


def _replicate(
    model: SignalModel, key: Array, noise: dict[str, Array], batch: Batch, coordinates: Array, rows: Array
) -> Replica:
    mean, given = model.mean(coordinates, batch.samples), (coordinates, noise, *batch)

    def residuals(values: Array) -> Array:
        def standardise(noise: Noise, samples: Samples, parameters: dict[str, Array]) -> Array:
            # A censored value stands at its bound. The information at a perfect fit doesn't excuse outliers.
            bounds = samples.marks.get("limit"), samples.marks.get("ceiling")
            value, centre = jnp.clip(values, *bounds), jnp.clip(mean, *bounds)
            return (value - centre) * noise.root_information(centre, samples._replace(value=centre), **parameters)

        return model.by_noise(standardise, *given)

    if key is None:
        return Replica(mean, residuals(batch.samples.value), None, None)
    key = jax.random.fold_in(key, rows[0])
    simulated = model.by_noise(lambda noise, samples, own: _draw(key, noise.distribution(mean, samples, **own)), *given)
    return Replica(mean, residuals(batch.samples.value), simulated, residuals(simulated))


def replicate(model: SignalModel, key: Array, stacks: Stacks, coordinates: Array, noise: dict[str, Array]) -> Replica:
    """Given one draw. Without a key, nothing is simulated."""
    found = stacks.launch(_replicate, (model, key, noise), coordinates, np.arange(len(coordinates)))
    seen = [stack.observed for stack in stacks.all]
    return jax.tree.map(np.float64, join_rows(map(take_rows, jax.device_get(found), seen)))


def statistics(residuals: Array, earlier: Array, later: Array) -> dict[str, Array]:
    """Of each row of residuals. `earlier` and `later` are the places of neighbours; without any, that is NaN."""
    variance = np.mean(residuals**2, -1)
    with np.errstate(invalid="ignore", divide="ignore"):
        return {
            "size": np.sqrt(variance),
            "tails": np.mean(np.square(residuals**2), -1) / variance**2,
            "autocorrelation": np.sum(residuals[..., earlier] * residuals[..., later], -1) / len(later) / variance,
        }
