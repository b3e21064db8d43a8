"""Random draws that compile to straight-line vector code."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from latentia.models.linalg import matmul, stored
from latentia.models.parts import Array


def generator(on_mesh: bool = False) -> str:
    """On a CPU, Philox draws eight times as fast as JAX's usual generator. In JAX 0.10 it fails under `shard_map`."""
    return "philox4x32" if jax.default_backend() == "cpu" and not on_mesh else "threefry2x32"


def make_key(seed: int) -> Array:
    return jax.random.key(seed, impl=generator())


def branch(key: Array, index: Array) -> Array:
    """`fold_in` at next to no cost in compilation. Keys that differ at all give independent draws."""
    odd = np.array([0x9E3779B1, 0x85EBCA77], np.uint32)
    words = jax.random.key_data(key) * odd + jnp.asarray(index + 2, jnp.uint32)
    return jax.random.wrap_key_data(words, impl=jax.random.key_impl(key))


class Dice:
    """Hands out slices of one row of uniform draws, since each call to the generator is slow to compile."""

    def __init__(self, row: Array | None) -> None:
        self.row, self.used = row, 0

    def uniform(self, shape: tuple[int, ...] = ()) -> Array:
        """Never 0 or 1."""
        start, self.used = self.used, self.used + math.prod(shape)
        return jnp.full(shape, 0.5) if self.row is None else self.row[start : self.used].reshape(shape)

    def normal(self, shape: tuple[int, ...] = ()) -> Array:
        return stored(_to_normal(self.uniform((math.prod(shape),)))).reshape(shape)

    def exponential(self, shape: tuple[int, ...] = ()) -> Array:
        return -jnp.log(self.uniform(shape))


def _uniform(key: Array, shape: tuple[int, ...]) -> Array:
    return stored(jax.random.uniform(key, shape, minval=jnp.finfo(jnp.result_type(float)).epsneg))


def _to_normal(uniform: Array) -> Array:
    return jax.lax.erf_inv(2 * uniform - 1) * 2**0.5


def roll(key: Array, function: Callable[[Dice], Any]) -> Any:
    """Call a function with dice. It is traced once beforehand, to count its draws."""
    counter = Dice(None)
    jax.eval_shape(lambda: function(counter))
    return function(Dice(_uniform(key, (counter.used,))))


def normal(key: Array, shape: tuple[int, ...]) -> Array:
    """Standard normal draws, made in one flat row: XLA vectorises only along the last axis, which is often short."""
    return roll(key, lambda dice: dice.normal(shape))


def categorical(dice: Dice, log_weights: Array, current: Array = None) -> Array:
    """An index along the first axis of (option, object) log weights.

    Given a `current` index that already follows those weights, it is the one half way round from there instead.
    """
    log_weights = stored(jnp.where(jnp.isnan(log_weights), -jnp.inf, log_weights))
    weights, place = stored(jnp.exp(log_weights - stored(log_weights.max(0)))), dice.uniform(log_weights.shape[1:])
    # On a CPU, a product with a triangle is much faster than `cumsum`.
    cumulative = stored(matmul(np.tri(len(weights), dtype=weights.dtype), weights, unrolled=40))
    if current is not None:
        index = jax.lax.broadcasted_iota(int, weights.shape, 0)
        place = ((jnp.clip(current + place - index, 0, 1) * weights).sum(0) / cumulative[-1] + 0.5) % 1
    least = jnp.finfo(weights.dtype).tiny  # an option of no weight is never taken, even if it is the first
    return (cumulative < stored(jnp.maximum(place * cumulative[-1], least))).sum(0, dtype=float).astype(int)


def log_excess(z: Array, mode: Array) -> Array:
    """The log of a gamma density over its normal envelope, at mode x (1 + z / 3 / sqrt(mode))^3."""
    step = z / jnp.sqrt(9 * mode)
    return z**2 / 2 + mode * (3 * jnp.log1p(step) - step * (3 + step * (3 + step)))


@jax.jit
def log_gamma(key: Array, shapes: Any) -> Any:
    """Logs of Gamma(shape, 1) draws, which don't underflow for small shapes, for an array of shapes or a tree of them.

    This is Marsaglia and Tsang's method for shape + 1, on the whole array at once; `jax.random.gamma` takes the
    elements one by one on a CPU.
    """
    shape, unravel = ravel_pytree(shapes)
    shape = stored(shape)
    mode = shape + 2 / 3

    def attempt(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        count, found = carry
        uniform = _uniform(branch(key, count), (3, len(mode)))
        z = stored(_to_normal(uniform[0]))
        log_cube = 3 * jnp.log1p(z / jnp.sqrt(9 * mode))
        accepted = jnp.log(uniform[1]) < log_excess(z, mode)
        return count + 1, jnp.where(jnp.isnan(found) & accepted, log_cube + jnp.log(uniform[2]) / shape, found)

    # Each attempt succeeds 19 times in 20. The bound only stops a NaN shape from looping for ever.
    found = jax.lax.while_loop(lambda c: jnp.isnan(c[1]).any() & (c[0] < 50), attempt, (0, jnp.nan * mode))[1]
    return unravel(stored(jnp.log(mode) + found))
