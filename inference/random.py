"""Random draws and small Markov steps that compile to straight-line vector code."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from numpyro.distributions import Distribution, biject_to

from latentia.models.parts import Array

GRID = 12


def make_key(seed: int) -> Array:
    # On a CPU, Philox draws eight times as fast as the default generator, and compiles in half the time.
    return jax.random.key(seed, impl="philox4x32")


def normal(key: Array, shape: tuple[int, ...]) -> Array:
    """Standard normal draws, made in one flat row: XLA vectorises only along the last axis, which is often short."""
    return jax.lax.optimization_barrier(jax.random.normal(key, (math.prod(shape),))).reshape(shape)


def categorical(key: Array, log_weights: Array) -> Array:
    """An index along the first axis, by Gumbel's trick. Two plain maxima are several times as fast as an argmax."""
    gumbel = jax.lax.optimization_barrier(jax.random.gumbel(key, (log_weights.size,))).reshape(log_weights.shape)
    scores = jnp.where(jnp.isnan(log_weights), -jnp.inf, log_weights) + gumbel
    return jnp.where(scores == scores.max(0), jax.lax.broadcasted_iota(int, scores.shape, 0), 0).max(0)


def log_gamma(key: Array, shape: Array) -> Array:
    """Logs of Gamma(shape, 1) draws, which don't underflow for small shapes.

    This is Marsaglia and Tsang's method for shape + 1, on the whole array at once; `jax.random.gamma` takes the
    elements one by one on a CPU.
    """
    mode = shape.ravel() + 2 / 3

    def attempt(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        count, found = carry
        uniform = jax.random.uniform(jax.random.fold_in(key, count), (2, len(mode)), minval=1e-30)
        z = jax.lax.erf_inv(2 * uniform[0] - 1) * 2**0.5
        log_cube = 3 * jnp.log1p(z * jax.lax.rsqrt(9 * mode))
        accepted = jnp.log(uniform[1]) < z**2 / 2 + mode * (log_cube - jnp.expm1(log_cube))
        return count + 1, jnp.where(jnp.isnan(found) & accepted, log_cube, found)

    # Each attempt succeeds 19 times in 20. The bound only stops a NaN shape from looping for ever.
    log_cube = jax.lax.while_loop(lambda c: jnp.isnan(c[1]).any() & (c[0] < 50), attempt, (1, jnp.nan * mode))[1]
    boost = jax.random.exponential(jax.random.fold_in(key, 0), mode.shape) / shape.ravel()
    return jax.lax.optimization_barrier(jnp.log(mode) + log_cube - boost).reshape(shape.shape)


def accept(key: Array, log_ratio: Array) -> Array:
    """Metropolis decisions. NaN is a refusal."""
    return jnp.log(jax.random.uniform(key, jnp.shape(log_ratio))) < log_ratio


def adapt(log_step: Array, log_ratio: Array, target: float, rate: Array) -> Array:
    """Nudge a step size towards an acceptance rate. `rate` is zero after the warm-up."""
    return log_step + rate * (jnp.nan_to_num(jnp.exp(jnp.minimum(log_ratio, 0))) - target)


def shift(prior: Distribution, value: Array, step: Array) -> tuple[Array, Array]:
    """Move a value along its unconstrained scale: the new value, and its log prior density on that scale."""
    constrain = biject_to(prior.support)
    free = constrain.inv(value) + step
    moved = constrain(free)
    return moved, prior.log_prob(moved) + constrain.log_abs_det_jacobian(free, moved)


def walk(key: Array, prior: Distribution, value: Array, log_step: Array) -> tuple[Array, Array]:
    """A random-walk proposal, and the prior's share of its log Metropolis ratio."""
    moved, log_prior = shift(prior, value, jnp.exp(log_step) * jax.random.normal(key, jnp.shape(value)))
    return moved, log_prior - shift(prior, value, 0.0)[1]


def grid_step(
    key: Array, prior: Distribution, log_likelihood: Callable[[Array], Array], value: Array, width: Array
) -> Array:
    """An exact, reversible update of independent scalars under any prior, for a cheap likelihood.

    The value takes a random place in an even grid of random spacing, and a point of the grid is drawn by its density.
    Every point would have laid the same grid with the same chance, so no correction is needed. `width` is a rough
    posterior deviation on the unconstrained scale.
    """
    grid_key, choice_key = jax.random.split(key)
    place, stretch = jax.random.uniform(grid_key, (2, *jnp.shape(value)))
    points = jnp.arange(GRID).reshape(GRID, *[1] * jnp.ndim(value))
    grid, log_prior = shift(prior, value, (points - jnp.floor(GRID * place)) * width * (0.3 + stretch))
    log_density = log_prior + jax.vmap(log_likelihood)(grid)
    chosen = categorical(choice_key, log_density)
    return jnp.take_along_axis(grid, chosen[None], 0)[0]
