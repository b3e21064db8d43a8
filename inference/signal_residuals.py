"""How observed signals differ from one posterior draw's, and how signals simulated from that draw do."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from latentia.inference.batches import join_rows, pad_rows
from latentia.inference.signal_blocks import Batch
from latentia.models.noise import Noise
from latentia.models.parts import Array
from latentia.models.samples import Samples
from latentia.models.signals import SignalModel


class Replica(NamedTuple):
    """One value for each observed sample. The last two are None if nothing was simulated."""

    mean: Array
    residuals: Array  # in units of the noise
    simulated: Array
    simulated_residuals: Array


@jax.jit
def _replicate(model: SignalModel, key: Array, batch: Batch, coordinates: Array, noise: dict[str, Array]) -> Replica:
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
    simulated = model.by_noise(lambda noise, samples, own: noise.distribution(mean, samples, **own).sample(key), *given)
    return Replica(mean, residuals(batch.samples.value), simulated, residuals(simulated))


def replicate(
    model: SignalModel, key: Array, blocks: list[tuple[slice, Batch]], coordinates: Array, noise: dict[str, Array]
) -> Replica:
    """For a batch's blocks, given one draw. Without a key, nothing is simulated."""
    parts = []
    for rows, block in blocks:
        own = None if key is None else jax.random.fold_in(key, rows.start)
        found = _replicate(model, own, block, pad_rows(coordinates[rows], len(block.labels)), noise)
        parts.append([x if x is None else np.asarray(x, float)[block.samples.observed] for x in found])
    return Replica(*join_rows(parts))


def statistics(residuals: Array, earlier: Array, later: Array) -> dict[str, Array]:
    """Of each row of residuals. `earlier` and `later` are the places of neighbours; without any, that is NaN."""
    variance = np.mean(residuals**2, -1)
    with np.errstate(invalid="ignore", divide="ignore"):
        return {
            "size": np.sqrt(variance),
            "tails": np.mean(np.square(residuals**2), -1) / variance**2,
            "autocorrelation": np.sum(residuals[..., earlier] * residuals[..., later], -1) / len(later) / variance,
        }
