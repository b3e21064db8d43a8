"""The distribution of speckled power, with zeros as values below a detection limit."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.special import erfc, gammaln
from numpyro.distributions import Distribution, constraints

from latentia.models.linalg import LOG_TWO_PI
from latentia.models.parts import Array


def log_gamma_peak(shape: Array) -> Array:
    """log(a^a e^-a / Gamma(a)). For large a its terms cancel in float32, and Stirling's series takes over."""
    series = 0.5 * (jnp.log(shape) - LOG_TWO_PI) - 1 / (12 * shape) + 1 / (360 * shape**3)
    return jnp.where(shape > 10, series, shape * (jnp.log(shape) - 1) - gammaln(shape))


def log_gamma_cdf(shape: Array, log_ratio: Array) -> Array:
    """log P(X < ratio) for X ~ Gamma with this shape and mean 1, within 0.001 far into the lower tail.

    `gammainc` underflows there, and loops. This takes the first terms of the power series exactly, and the remainder,
    itself a gamma probability, from the saddlepoint formula of Barndorff-Nielsen.
    """
    terms = 4
    log_ratio = jnp.minimum(log_ratio, 12)
    x, rest = shape * jnp.exp(log_ratio), shape + terms
    series = 1.0
    for k in range(terms - 1, 0, -1):
        series = 1 + series * x / (shape + k)
    head = log_gamma_peak(shape) - jnp.log(shape) + shape * (log_ratio - jnp.expm1(log_ratio)) + jnp.log(series)

    s = log_ratio - jnp.log1p(terms / shape)
    near = jnp.abs(s) < 0.3
    far = jnp.where(near, 1.0, s)
    excess = jnp.expm1(far)
    root = jnp.sign(far) * jnp.sqrt(2 * (excess - far))
    correction = jnp.where(near, 1 / 3 - s / 36, jnp.log(excess / root) / root)
    root = jnp.where(near, s * (1 + s / 6 + s**2 / 36 + s**3 / 270), root)
    z = root * jnp.sqrt(rest) + correction / jnp.sqrt(rest)
    deep = jnp.minimum(z, -10)
    tail = -0.5 * (deep**2 + LOG_TWO_PI) - jnp.log(-deep) - 1 / deep**2
    return jnp.logaddexp(head, jnp.where(z < -10, tail, jnp.log(erfc(-jnp.maximum(z, -10) / 2**0.5) / 2)))


class Speckle(Distribution):
    """Power = `power` x Gamma(looks, looks), recorded as zero below `limit` (None where nothing is)."""

    support = constraints.nonnegative
    pytree_data_fields = ("power", "looks", "limit")

    def __init__(self, power: Array, looks: Array, limit: Array = None) -> None:
        self.power, self.looks, self.limit = power, looks, limit
        super().__init__(jnp.shape(power), validate_args=False)

    def log_prob(self, value: Array, intermediates: Any = None) -> Array:
        log_value = jnp.log(value if self.limit is None else jnp.where(value > 0, value, self.limit))
        # Logs throughout: the square of a power in watts underflows float32.
        log_ratio = log_value - jnp.log(self.power)
        density = self.looks * (1 + log_ratio - jnp.exp(log_ratio)) + log_gamma_peak(self.looks) - log_value
        return density if self.limit is None else jnp.where(value > 0, density, log_gamma_cdf(self.looks, log_ratio))

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        value = self.power * jax.random.gamma(key, self.looks, sample_shape + self.batch_shape) / self.looks
        return value if self.limit is None else jnp.where(value < self.limit, 0, value)
