"""The scales of the distances' error, given the coordinates: their mode, and an exact update."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import logistic
from numpyro.distributions import biject_to

from latentia.inference.compiling import ONE_CORE, hasty_jit
from latentia.inference.pairs import Block, Pairs, with_slope
from latentia.inference.random import roll
from latentia.inference.steps import shift
from latentia.models.distances import DistanceError
from latentia.models.linalg import stored
from latentia.models.parts import Array

MAX_STEPS = 60
SPREAD = 0.6
"""The scale of the logistic distribution that is most like a standard normal."""


class Expansion(NamedTuple):
    """For each scale: the log likelihood of its pairs, and two derivatives in the scale's log."""

    value: Array
    slope: Array
    bend: Array


def _derivatives(function: Callable[[Array], Array], values: Array) -> tuple[Array, Array, Array]:
    """An elementwise function's values, and its first two derivatives."""
    (value, slope), (_, bend) = with_slope(partial(with_slope, function), values)
    return value, slope, bend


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


def expand(
    error: DistanceError, pairs: Pairs, labels: Array, points: Array, excess: Array, moved: Array | None = None
) -> Expansion:
    """At this excess over the floor; or at a `moved` one, with the value counted from the first.

    Pairs whose scale is in doubt, for want of a label, are left out.
    """
    scales = error.floor + excess
    stretches = 0 * scales if moved is None else (scales - (error.floor + moved)) / (error.floor + moved)
    log_factors = -jnp.log(scales) if moved is None else jnp.log1p(stretches)

    def sums(block: Block) -> Expansion:
        density = partial(_stretched, error, scales, block)
        stretch = 0.0 if moved is None else error.of_pairs(stretches, *block.labels)
        value, slope, bend = _derivatives(density, stretch)
        value = (value if moved is None else value - density(0.0)) + error.of_pairs(log_factors, *block.labels)
        terms = value, -1 - (1 + stretch) * slope, (1 + stretch) * (slope + (1 + stretch) * bend)
        known = (error.scale == "shared") | (jnp.minimum(*block.labels) >= 0)
        return Expansion(*(_by_scale(error, scales, block.labels, stored(block.seen(known * x))) for x in terms))

    return pairs.total(sums, labels, points)


def _newton(error: DistanceError, excess: Array, likelihood: Expansion) -> tuple[Array, Array, Array]:
    """On the prior's unconstrained scale: the log posterior, a step towards its mode, and its width."""

    def log_posterior(step: Array) -> Array:
        moved, log_prior = shift(error.prior, excess, step)
        change = jnp.log((error.floor + moved) / (error.floor + excess))
        return log_prior + likelihood.slope * change + likelihood.bend * change**2 / 2

    _, slope, bend = _derivatives(log_posterior, jnp.zeros_like(excess))
    information = jnp.maximum(-bend, 0.5)
    # A longer step could overshoot to somewhere worse, and be refused for ever.
    step = jnp.clip(slope / information, -0.5, 0.5)
    return likelihood.value + shift(error.prior, excess, 0.0)[1], step, information**-0.5


@partial(jax.jit, static_argnums=1)
def _start(error: DistanceError, n_scales: int) -> Array:
    """About a tenth of the typical distance, or whatever place the prior's support has for that."""
    return biject_to(error.prior.support)(jnp.full(n_scales, np.log(0.1), float))


@partial(hasty_jit, options=ONE_CORE)
def _climb(error: DistanceError, pairs: Pairs, labels: Array, points: Array, excess: Array) -> tuple[Array, ...]:
    height, step, width = _newton(error, excess, expand(error, pairs, labels, points, excess))
    return height.sum(), shift(error.prior, excess, step)[0], (jnp.abs(step) < width / 100 + 1e-6).all()


def estimate_scales(error: DistanceError, n_classes: int, *data: Any) -> tuple[float, DistanceError, Array]:
    """The log posterior, the error model, and its scales' excess over the floor, at the mode for fixed coordinates."""
    excess = _start(error, error.n_scales(n_classes))
    for _ in range(MAX_STEPS):
        height, excess, settled = jax.device_get(_climb(error, *data, excess))
        if settled:
            break
    return height, error, excess


def update_scales(key: Array, error: DistanceError, pairs: Pairs, labels: Array, points: Array, excess: Array) -> Array:
    """Each scale is proposed about a Newton step, which is nearly a draw from its conditional.

    The proposal is logistic: with normal tails, a chain that starts far out would never be let in.
    """
    place, chance = roll(key, lambda dice: dice.uniform((2, len(excess))))
    here = expand(error, pairs, labels, points, excess)._replace(value=0.0)
    before, centre, width = _newton(error, excess, here)
    step = centre + SPREAD * width * logistic.ppf(place)
    moved = shift(error.prior, excess, step)[0]
    after, back, back_width = _newton(error, moved, expand(error, pairs, labels, points, excess, moved))
    log_proposals = logistic.logpdf(-step, back, SPREAD * back_width) - logistic.logpdf(step, centre, SPREAD * width)
    return jnp.where(jnp.log(chance) < after - before + log_proposals, moved, excess)
