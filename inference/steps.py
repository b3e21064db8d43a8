"""Small Markov steps for arrays of independent numbers."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from numpyro.distributions import Distribution, biject_to

from latentia.inference.random import Dice, log_excess
from latentia.models.linalg import stored
from latentia.models.parts import Array

GRID = 12


def accept(dice: Dice, log_ratio: Array) -> Array:
    """Metropolis decisions. NaN is a refusal."""
    return jnp.log(dice.uniform(jnp.shape(log_ratio))) < log_ratio


def adapt(log_step: Array, log_ratio: Array, target: float, rate: Array) -> Array:
    """Nudge a step size towards an acceptance rate. `rate` is zero after the warm-up."""
    return log_step + rate * (jnp.nan_to_num(jnp.exp(jnp.minimum(log_ratio, 0))) - target)


def shift(prior: Distribution, value: Array, step: Array) -> tuple[Array, Array]:
    """Move a value along its unconstrained scale: the new value, and its log prior density on that scale."""
    constrain = biject_to(prior.support)
    free = constrain.inv(value) + step
    moved = constrain(free)
    return moved, prior.log_prob(moved) + constrain.log_abs_det_jacobian(free, moved)


def walk(dice: Dice, prior: Distribution, value: Array, log_step: Array) -> tuple[Array, Array]:
    """A random-walk proposal, and the prior's share of its log Metropolis ratio."""
    moved, log_prior = shift(prior, value, jnp.exp(log_step) * dice.normal(jnp.shape(value)))
    return moved, log_prior - shift(prior, value, 0.0)[1]


def grid_step(
    dice: Dice, prior: Distribution, log_likelihood: Callable[[Array], Array], value: Array, width: Array
) -> Array:
    """An exact, reversible update of independent scalars under any prior, for a cheap likelihood.

    The value takes a random place in an even grid of random spacing, and a point of the grid is drawn by its density.
    Every point would have laid the same grid with the same chance, so no correction is needed. `width` is a rough
    posterior deviation on the unconstrained scale.
    """
    place, stretch = dice.uniform(jnp.shape(value)), dice.uniform(jnp.shape(value))
    points = jnp.arange(GRID).reshape(GRID, *[1] * jnp.ndim(value))
    grid, log_prior = shift(prior, value, (points - jnp.floor(GRID * place)) * width * (0.3 + stretch))
    scores = log_prior + jax.vmap(log_likelihood)(grid) - jnp.log(dice.exponential(grid.shape))  # Gumbel's trick
    scores = stored(jnp.where(jnp.isnan(scores), -jnp.inf, scores))
    return jnp.where(scores == scores.max(0), grid, -jnp.inf).max(0)


def overrelax(current: Array, fresh: Array, strength: Array) -> Array:
    """Adler's update of standard normal values, to the other side of their mean. At a strength of 0 it is `fresh`."""
    return jnp.sqrt(1 - strength**2) * fresh - jnp.where(strength > 0, strength * current, 0)


def overrelax_gamma(dice: Dice, shape: Array, current: Array, fresh: Array, strength: Array) -> Array:
    """The same for the logs of gamma values, by Metropolis on their cube roots, which are nearly normal."""
    mode = jnp.maximum(shape, 1) - 1 / 3
    log_mode, scale = jnp.log(mode), 3 * jnp.sqrt(mode)
    z = stored(scale * (jnp.exp((current - log_mode) / 3) - 1))
    moved = stored(overrelax(z, dice.normal(z.shape), strength))
    accepted = accept(dice, log_excess(moved, mode) - log_excess(z, mode))
    reflected = jnp.where(accepted, log_mode + 3 * jnp.log1p(moved / scale), current)
    return stored(jnp.where((strength > 0) & (shape >= 1), reflected, fresh))
