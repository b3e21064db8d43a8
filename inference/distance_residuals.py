"""How observed distances differ from one posterior draw's, and how distances simulated from that draw do."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from latentia.models.distances import DistanceError, safe_root
from latentia.models.parts import Array


class Listed(NamedTuple):
    """Observed pairs, each once."""

    first: Array
    second: Array
    distances: Array


class Configuration(NamedTuple):
    """All that the distances depend on."""

    coordinates: Array
    scales: Array
    labels: Array


@jax.jit
def fitted(error: DistanceError, draw: Configuration, pairs: Listed) -> tuple[Array, Array]:
    """Each pair's true distance and scale of error."""
    true = safe_root(((draw.coordinates[pairs.first] - draw.coordinates[pairs.second]) ** 2).sum(-1))
    return true, error.of_pairs(draw.scales, draw.labels[pairs.first], draw.labels[pairs.second])


@jax.jit
def discrepancies(error: DistanceError, key: Array, draw: Configuration, pairs: Listed) -> dict[str, Array]:
    """Each statistic of the observed distances and of simulated ones. It is NaN where it has no pairs."""
    true, scale = fitted(error, draw, pairs)
    within = draw.labels[pairs.first] == draw.labels[pairs.second]
    centred = (true - true.mean()) / true.std()

    def statistics(distances: Array) -> dict[str, Array]:
        residuals = (distances - true) / scale
        squares = residuals**2
        totals = sum(jax.ops.segment_sum(residuals, end, len(draw.labels)) for end in pairs[:2])
        return {
            "stress": jnp.sqrt(((distances - true) ** 2).sum() / (distances**2).sum()),
            "tails": (squares**2).mean() / squares.mean() ** 2,
            "within classes": jnp.sqrt(squares.mean(where=within)),
            "between classes": jnp.sqrt(squares.mean(where=~within)),
            "trend": (residuals * centred).mean() / residuals.std(),
            "object bias": jnp.sum(totals**2) / (2 * squares.sum()),
        }

    return jax.vmap(statistics)(jnp.stack([pairs.distances, error.sample(key, true, scale, true.shape)]))
