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
from latentia.models.linalg import batch_last, log_overlap, log_overlap_last, matmul, square_last
from latentia.models.mixture import Mixture
from latentia.models.parts import Array

WIDE = 2.5
"""A quarter of the points come from a surrogate that is widened this much, to cover heavier tails."""
UNROLLED = 9
"""Overlaps are written out entry by entry up to this many coordinates."""


class Prediction(NamedTuple):
    """As (object, class, ...) arrays."""

    log_likelihood: Array  # log p(object | class)
    mean: Array  # of the coordinates, given the class
    variance: Array


def propose(
    offset: Array, noise: Array, proposals: Surrogate, counts: tuple[int, ...], mixture: Mixture
) -> tuple[Array, Array]:
    """Points from the mixture times each of the proposals, and each proposal's term at them, as (proposal, point).

    A likelihood over the sum of the terms gives weights, whose sum estimates the integral without bias. The mixture
    cancels from them, so a likelihood that is like a proposal is integrated almost without error. `counts` are even,
    `offset` is uniform, and `noise` has a row of `noise_size` standard normals for each pair of points.
    """
    which = np.repeat(np.arange(len(counts)), counts)
    log_joint = _log_joint(proposals, mixture)
    highest = log_joint.max(1)

    # Clusters are drawn in strata, and points in mirrored pairs.
    strata = np.concatenate([np.arange(count) for count in counts]) + offset
    clusters, totals = _invert(jnp.exp(log_joint - highest[:, None]), which, strata / np.repeat(counts, counts))
    chosen, mirrored = mixture.take(clusters), jnp.stack([noise, -noise], 1).reshape(len(which), -1)
    points = jax.tree.map(lambda x: x[which], proposals).draw(mirrored, chosen.mean, chosen.tril)
    log_densities = jax.vmap(lambda one: one.log_density(points))(proposals)
    return points, log_densities + (jnp.log(np.array(counts) / totals) - highest)[:, None]


def _log_joint(proposals: Surrogate, mixture: Mixture) -> Array:
    """The log of each weighted cluster's integral against each proposal, as (proposal, cluster)."""
    mean, covariance = mixture.mean.T, square_last(batch_last(mixture.tril, 2))
    dim = len(mean)

    def one(proposal: tuple[Array, Array]) -> Array:
        loc, spread = proposal[0][:dim], proposal[1][:dim, :dim]
        if dim > UNROLLED:
            return log_overlap(mean.T, jnp.moveaxis(covariance, -1, 0), loc, spread)
        return log_overlap_last(mean, covariance, loc, spread)

    # The loop makes XLA store the covariances, where it would work them out again for every pair.
    return jax.lax.map(lambda x: one(x) + mixture.log_weights, (proposals.loc, proposals.covariance))


def _invert(weights: Array, rows: Array, shares: Array) -> tuple[Array, Array]:
    """Where the running sums of these rows pass these shares of their totals, and every row's total.

    It finds a run of 16 weights and then a place in that, since a long running sum is slow.
    """

    def passed(weights: Array, sums: Array, level: Array) -> tuple[Array, Array]:
        before = (sums <= level[:, None]) & (sums < sums[:, -1:])
        return before.sum(1), level - (weights * before).sum(1)

    def running(weights: Array) -> Array:
        return matmul(weights, np.triu(np.ones((weights.shape[1],) * 2, weights.dtype)))

    runs = jnp.pad(weights, ((0, 0), (0, -weights.shape[1] % 16))).reshape(len(weights), -1, 16)
    masses = runs.sum(2)
    sums = running(masses)
    run, level = passed(masses[rows], sums[rows], shares * sums[rows, -1])
    return 16 * run + passed(runs[rows, run], running(runs[rows, run]), level)[0], sums[:, -1]


def integrate(
    key: Array, log_likelihood: Callable[[Array], Array], surrogate: Surrogate, mixture: Mixture, size: int
) -> tuple[Array, Array]:
    """Points and their log weights, for a likelihood that is not far from its surrogate. 8 divides `size`."""
    cluster_key, noise_key = jax.random.split(key)
    noise = normal(noise_key, (size // 2, surrogate.noise_size(mixture.mean.shape[-1])))
    proposals, counts = jax.vmap(surrogate.widen)(jnp.array([1.05, WIDE])), (size - size // 4, size // 4)
    points, log_terms = propose(jax.random.uniform(cluster_key), noise, proposals, counts, mixture)
    log_weights = log_likelihood(points) - logsumexp(log_terms, 0)
    return points, jnp.where(log_weights < jnp.inf, log_weights, -jnp.inf)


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
