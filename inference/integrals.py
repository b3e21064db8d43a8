"""The prediction integral: an object's likelihood against a mixture over its coordinates."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp

from latentia.inference.random import normal
from latentia.inference.surrogate import Surrogate
from latentia.models.mixture import Mixture
from latentia.models.parts import Array

WIDTHS = (1.05, 2.5)
WIDE_SHARE = 0.25


class Prediction(NamedTuple):
    """As (object, class, ...) arrays."""

    log_likelihood: Array  # log p(object | class)
    mean: Array  # of the coordinates, given the class
    variance: Array


def integrate(
    key: Array, log_likelihood: Callable[[Array], Array], surrogate: Surrogate, mixture: Mixture, size: int
) -> tuple[Array, Array]:
    """Points and their log weights, whose sum estimates the integral without bias.

    Points come from the mixture times the surrogate, or times a widened one that covers heavier tails. The mixture
    cancels from the weights, so a Gaussian likelihood is integrated almost without error. `size` is a multiple of 8.
    """
    cluster_key, noise_key = jax.random.split(key)
    counts = np.array([1 - WIDE_SHARE, WIDE_SHARE]) * size
    which = np.repeat([0, 1], counts.astype(int))
    widened = jax.vmap(surrogate.widen)(jnp.array(WIDTHS))
    log_joint = mixture.log_weights + jax.vmap(lambda one: one.log_marginal(mixture.mean, mixture.covariance))(widened)
    log_evidence = logsumexp(log_joint, 1)

    # Clusters are drawn in strata, and points in mirrored pairs.
    strata = (np.concatenate([np.arange(count) for count in counts]) + jax.random.uniform(cluster_key)) / counts[which]
    cumulative = jnp.cumsum(jnp.exp(log_joint - log_evidence[:, None]), 1)
    search = jax.vmap(lambda sums: jnp.searchsorted(sums, strata * sums[-1]))(cumulative)
    chosen = mixture.take(search[which, np.arange(size)])
    noise = normal(noise_key, (size // 2, surrogate.noise_size(mixture.mean.shape[-1])))
    mirrored = jnp.stack([noise, -noise], 1).reshape(size, -1)
    points = jax.tree.map(lambda x: x[which], widened).draw(mirrored, chosen.mean, chosen.tril)

    log_proposals = jax.vmap(lambda one: one.log_density(points))(widened) + (np.log(counts) - log_evidence)[:, None]
    log_weights = log_likelihood(points) - logsumexp(log_proposals, 0)
    return points, jnp.where(jnp.isnan(log_weights), -jnp.inf, log_weights)


def average(values: Array, log_weights: Array, variances: Array = 0.0) -> Prediction:
    """The integral, and the weighted moments of (point, ...) values that may have variances of their own."""
    total = logsumexp(log_weights)
    weights = jnp.exp(log_weights - total)[:, None]
    mean = jnp.where(weights > 0, weights * values, 0).sum(0)
    return Prediction(total, mean, jnp.where(weights > 0, weights * ((values - mean) ** 2 + variances), 0).sum(0))
