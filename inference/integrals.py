"""The prediction integral: an object's likelihood against a mixture over its coordinates."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp
from scipy import special

from latentia.inference.random import normal
from latentia.inference.surrogate import Surrogate
from latentia.models.mixture import Mixture
from latentia.models.parts import Array

WIDTHS = (1.05, 2.5)


class Prediction(NamedTuple):
    """As (object, class, ...) arrays."""

    log_likelihood: Array  # log p(object | class)
    mean: Array  # of the coordinates, given the class
    variance: Array


def propose(key: Array, proposals: Surrogate, counts: tuple[int, ...], mixture: Mixture) -> tuple[Array, Array]:
    """Points from the mixture times each of the proposals, and what to take from their log likelihoods for weights.

    The weights' sum estimates the integral without bias. The mixture cancels from them, so a likelihood that is like a
    proposal is integrated almost without error. `counts` are even.
    """
    cluster_key, noise_key = jax.random.split(key)
    which, size = np.repeat(np.arange(len(counts)), counts), sum(counts)
    log_joint = mixture.log_weights + jax.vmap(lambda one: one.log_marginal(mixture.mean, mixture.covariance))(
        proposals
    )
    log_evidence = logsumexp(log_joint, 1)

    # Clusters are drawn in strata, and points in mirrored pairs.
    cumulative = jnp.cumsum(jnp.exp(log_joint - log_evidence[:, None]), 1)
    offset = jax.random.uniform(cluster_key)
    strata = (np.arange(max(counts)) + offset) / np.array(counts)[:, None] * cumulative[:, -1:]
    search = jax.vmap(jnp.searchsorted)(cumulative, strata)
    chosen = mixture.take(search[which, np.concatenate([np.arange(count) for count in counts])])
    noise = normal(noise_key, (size // 2, proposals.noise_size(mixture.mean.shape[-1])))
    mirrored = jnp.stack([noise, -noise], 1).reshape(size, -1)
    points = jax.tree.map(lambda x: x[which], proposals).draw(mirrored, chosen.mean, chosen.tril)

    log_proposals = jax.vmap(lambda one: one.log_density(points))(proposals) + (np.log(counts) - log_evidence)[:, None]
    return points, logsumexp(log_proposals, 0)


def narrow_and_wide(surrogate: Surrogate, size: int) -> tuple[Surrogate, tuple[int, int]]:
    """Proposals, of which the wide one covers heavier tails, and their counts. `size` is a multiple of 8."""
    return jax.vmap(surrogate.widen)(jnp.array(WIDTHS)), (size - size // 4, size // 4)


def weigh(log_likelihood: Array, log_proposal: Array) -> Array:
    log_weights = log_likelihood - log_proposal
    return jnp.where(log_weights < jnp.inf, log_weights, -jnp.inf)


def integrate(
    key: Array, log_likelihood: Callable[[Array], Array], surrogate: Surrogate, mixture: Mixture, size: int
) -> tuple[Array, Array]:
    """Points and their log weights, for a likelihood that is not far from its surrogate."""
    points, log_proposal = propose(key, *narrow_and_wide(surrogate, size), mixture)
    return points, weigh(log_likelihood(points), log_proposal)


def average(values: Array, log_weights: Array, variances: Array = 0.0) -> Prediction:
    """The integral, and the weighted moments of (point, ...) values that may have variances of their own."""
    total = logsumexp(log_weights)
    weights = jnp.exp(log_weights - total)[:, None]
    mean = jnp.where(weights > 0, weights * values, 0).sum(0)
    return Prediction(total, mean, jnp.where(weights > 0, weights * ((values - mean) ** 2 + variances), 0).sum(0))


def mix_classes(log_probabilities: Array, means: Array, variances: Array) -> tuple[Array, Array, Array]:
    """Each class's weight, and means and deviations over the classes that have each coordinate; others hold NaN."""
    with np.errstate(invalid="ignore"):
        weights = special.softmax(np.where(np.isnan(means), -np.inf, log_probabilities[..., None]), axis=1)
    mean = (weights * np.nan_to_num(means)).sum(1)
    return weights, mean, np.sqrt((weights * np.nan_to_num(variances + (means - mean[:, None]) ** 2)).sum(1))
