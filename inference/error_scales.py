"""The scales of the distances' error, given the coordinates: their mode, and an exact update."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import logistic
from scipy import optimize

from latentia.inference.pairs import Block, Pairs, with_slope
from latentia.inference.random import accept, shift
from latentia.models.distances import DistanceError
from latentia.models.parts import Array


class Expansion(NamedTuple):
    """For each scale: the log likelihood of its pairs, and two derivatives in the scale's log."""

    value: Array
    slope: Array
    bend: Array


def _by_scale(error: DistanceError, scales: Array, labels: tuple[Array, Array], values: Array) -> Array:
    """The sum of these values over the pairs of each scale: the transpose of handing the scales out."""
    return jax.grad(lambda scales: (values * error.of_pairs(scales, *labels)).sum())(scales)


def _stretched(error: DistanceError, scales: Array, block: Block, stretch: Array) -> Array:
    """Log densities, up to a constant, once each pair's scale is divided by 1 + `stretch`.

    Rounding the new scale, or its log, would shift all pairs alike, and millions of them add that up to a large error
    in a Metropolis ratio. Stretching each pair's distances instead gives errors that cancel.
    """
    scale = error.of_pairs(scales, *block.labels)
    observed, true = block.observed / scale, block.lengths[0] / scale
    return error.log_density(observed + stretch * observed, true + stretch * true, 1.0)


def _expand(error: DistanceError, scales: Array, block: Block, stretch: Array) -> Expansion:
    """For each pair. The value leaves out the log of the scale."""
    (value, slope), (_, bend) = with_slope(partial(with_slope, partial(_stretched, error, scales, block)), stretch)
    slope *= 1 + stretch
    return Expansion(value, -1 - slope, slope + (1 + stretch) ** 2 * bend)


@jax.jit
def _loss(log_excess: Array, error: DistanceError, pairs: Pairs, labels: Array, points: Array) -> tuple[Array, Array]:
    """With its gradient. Pairs whose scale is in doubt are left out."""
    scales = error.floor + jnp.exp(log_excess)

    def sums(block: Block) -> tuple[Array, Array]:
        known = (error.scale == "shared") | (jnp.minimum(*block.labels) >= 0)
        density = error.log_density(block.observed, block.lengths[0], error.of_pairs(scales, *block.labels))
        slopes = block.seen(known * _expand(error, scales, block, 0.0).slope)
        return block.seen(known * density).sum(), _by_scale(error, scales, block.labels, slopes)

    value, slopes = pairs.total(sums, labels, points)
    log_prior, pull = with_slope(lambda x: error.prior.log_prob(jnp.exp(x)) + x, log_excess)
    return -value - log_prior.sum(), -slopes * jnp.exp(log_excess) / scales - pull


def estimate_scales(error: DistanceError, n_classes: int, *data: Any) -> tuple[float, DistanceError, Array]:
    """The loss, the error model, and its scales' excess over the floor, at the mode for fixed coordinates."""

    def loss(log_excess: Array) -> tuple[Array, ...]:
        return tuple(np.asarray(x, float) for x in _loss(log_excess, error, *data))

    start = np.full(error.n_scales(n_classes), np.log(0.1))
    best = optimize.minimize(loss, start, jac=True, bounds=[(-20, 5)] * len(start), options={"ftol": 1e-7})
    return best.fun, error, np.exp(best.x)


def expand_change(
    error: DistanceError, pairs: Pairs, labels: Array, points: Array, excess: Array, moved: Array | None = None
) -> Expansion:
    """At the moved scales, with the value counted from the present ones."""
    scales = error.floor + excess
    stretches = 0 * scales if moved is None else (scales - (error.floor + moved)) / (error.floor + moved)
    log_stretches = jnp.log1p(stretches)

    def sums(block: Block) -> Expansion:
        found = _expand(error, scales, block, 0.0 if moved is None else error.of_pairs(stretches, *block.labels))
        change = found.value - _stretched(error, scales, block, 0.0) + error.of_pairs(log_stretches, *block.labels)
        return Expansion(*(_by_scale(error, scales, block.labels, block.seen(x)) for x in (change, *found[1:])))

    return pairs.total(sums, labels, points)


def update_scales(key: Array, error: DistanceError, pairs: Pairs, labels: Array, points: Array, excess: Array) -> Array:
    """Each scale is proposed about a Newton step, which is nearly a draw from its conditional.

    The proposal is logistic: with normal tails, a chain that starts far out would never be let in.
    """
    noise_key, accept_key = jax.random.split(key)

    def newton(excess: Array, likelihood: Expansion) -> tuple[Array, Array, Array]:
        """On the prior's unconstrained scale: the log prior, and the proposal's centre and width."""
        along = partial(with_slope, partial(shift, error.prior, excess))
        ((_, log_prior), (pace, pull)), (_, (_, bend)) = with_slope(along, jnp.zeros_like(excess))
        pace /= error.floor + excess
        information = jnp.maximum(-likelihood.bend, 0) * pace**2 + jnp.maximum(-bend, 0) + 0.5
        return log_prior, jnp.clip((likelihood.slope * pace + pull) / information, -1, 1), 0.6 / jnp.sqrt(information)

    log_prior, *forth = newton(excess, expand_change(error, pairs, labels, points, excess))
    step = forth[0] + forth[1] * jax.random.logistic(noise_key, excess.shape)
    moved = shift(error.prior, excess, step)[0]
    change = expand_change(error, pairs, labels, points, excess, moved)
    moved_prior, *back = newton(moved, change)
    log_ratio = change.value + moved_prior - log_prior + logistic.logpdf(-step, *back) - logistic.logpdf(step, *forth)
    return jnp.where(accept(accept_key, log_ratio), moved, excess)
