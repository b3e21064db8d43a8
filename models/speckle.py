"""Speckled power, which may fall below a detection limit or be clipped at a ceiling."""

from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import erfc, gammaln
from numpyro.distributions import Distribution, constraints

from latentia.models.linalg import LOG_TWO_PI
from latentia.models.noise import Noise
from latentia.models.parts import Array, Value, require_above, static
from latentia.models.samples import Samples, Table


def log_gamma_peak(shape: Array) -> Array:
    """log(a^a e^-a / Gamma(a)). For large a its terms cancel in float32, and Stirling's series takes over."""
    series = 0.5 * (jnp.log(shape) - LOG_TWO_PI) - 1 / (12 * shape) + 1 / (360 * shape**3)
    return jnp.where(shape > 10, series, shape * (jnp.log(shape) - 1) - gammaln(shape))


def _log_gamma_tail(shape: Array, log_ratio: Array, side: int) -> Array:
    """log P(X < ratio) for side 1, or log P(X > ratio) for -1, by the saddlepoint formula of Barndorff-Nielsen."""
    near = jnp.abs(log_ratio) < 0.3
    s, far = log_ratio, jnp.where(near, 1.0, log_ratio)
    excess = jnp.exp(far) - 1
    root = far * jnp.sqrt(2 * (excess - far) / far**2)
    correction = jnp.where(near, 1 / 3 - s / 36, jnp.log(excess / root) / root)
    root = jnp.where(near, s * (1 + s / 6 + s**2 / 36 + s**3 / 270), root)
    z = side * (root * jnp.sqrt(shape) + correction / jnp.sqrt(shape))
    deep = jnp.minimum(z, -10)
    tail = -0.5 * (deep**2 + LOG_TWO_PI) - jnp.log(-deep) - 1 / deep**2
    return jnp.where(z < -10, tail, jnp.log(erfc(-jnp.maximum(z, -10) / 2**0.5) / 2))


def log_gamma_cdf(shape: Array, log_ratio: Array) -> Array:
    """log P(X < ratio) for X ~ Gamma with this shape and mean 1, within 0.001 far into the lower tail.

    `gammainc` underflows there, and loops. This takes the first terms of the power series exactly, and the remainder,
    itself a gamma probability, from the saddlepoint.
    """
    terms = 4
    log_ratio = jnp.minimum(log_ratio, 12)
    x, series = shape * jnp.exp(log_ratio), 1.0
    for k in range(terms - 1, 0, -1):
        series = 1 + series * x / (shape + k)
    head = log_gamma_peak(shape) - jnp.log(shape) + shape * (1 + log_ratio) - x + jnp.log(series)
    return jnp.logaddexp(head, _log_gamma_tail(shape + terms, log_ratio - jnp.log1p(terms / shape), 1))


@jax.custom_jvp
def _exp_known(log_ratio: Array, ratio: Array) -> Array:
    """exp(log_ratio), given its value. A quotient need not wait for the log, but its own slope squares a power."""
    return ratio


_exp_known.defjvps(lambda step, value, *_: step * value, None)


class Speckle(Distribution):
    """Power + `pedestal` = (`power` + `pedestal`) x Gamma(looks, looks).

    It is recorded as zero below `limit`, and as `ceiling` above that. Either is None where nothing is.
    """

    support = constraints.nonnegative
    pytree_data_fields = ("power", "looks", "limit", "ceiling", "pedestal")

    def __init__(
        self, power: Array, looks: Array, limit: Array = None, ceiling: Array = None, pedestal: Array = 0.0
    ) -> None:
        self.power, self.looks, self.limit, self.ceiling, self.pedestal = power, looks, limit, ceiling, pedestal
        super().__init__(jnp.shape(power), validate_args=False)

    def log_prob(self, value: Array, intermediates: Any = None) -> Array:
        raised = (value if self.limit is None else jnp.where(value > 0, value, self.limit)) + self.pedestal
        # Logs throughout: the square of a power in watts underflows float32.
        log_value, power = jnp.log(raised), self.power + self.pedestal
        log_ratio = log_value - jnp.log(power)
        density = (
            self.looks * (1 + log_ratio - _exp_known(log_ratio, raised / power))
            + log_gamma_peak(self.looks)
            - log_value
        )
        if self.ceiling is not None:
            clipped = _log_gamma_tail(self.looks, jnp.minimum(log_ratio, 60), -1)
            density = jnp.where(value < self.ceiling, density, clipped)
        return density if self.limit is None else jnp.where(value > 0, density, log_gamma_cdf(self.looks, log_ratio))

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return self.record(jax.random.gamma(key, self.looks, sample_shape + self.batch_shape))

    def record(self, gamma: Array) -> Array:
        """The values that draws of Gamma(looks, 1) give."""
        value = jnp.clip((self.power + self.pedestal) * (gamma / self.looks) - self.pedestal, 0, self.ceiling)
        return value if self.limit is None else jnp.where(value < self.limit, 0, value)


class SpeckleNoise(Noise):
    """Multiplicative gamma noise of mean 1 and variance 1 / `looks`.

    An exact zero is a value below `detection_limit`. Left out, that is each signal's smallest positive value, since
    instruments rescale echoes one by one; a signal with none takes the typical limit of the training signals. A
    largest value that a signal repeats was clipped. `pedestal` adds that share of a signal's largest value to
    both it and the model, so that a misfit where there is next to no power doesn't rule the fit.
    """

    looks: Value = None
    detection_limit: float | None = None
    typical_limit: float | None = None
    pedestal: Value = None
    per_signal: bool | None = static(default=None)
    learnable: ClassVar = ("looks", "pedestal")

    def check(self) -> None:
        super().check()
        require_above("detection_limit", self.detection_limit)

    @property
    def level(self) -> str:
        return "looks"

    def impossible(self, y: Array) -> tuple[Array, str]:
        return y < 0, "speckle gives no negative values"

    def resolve(self, table: Table) -> Self:
        smallest = _smallest_positive(table)
        if np.isinf(smallest).all():
            raise ValueError("No training signal has a positive value, which SpeckleNoise needs.")
        typical = float(np.median(smallest[np.isfinite(smallest)]))
        return self.with_defaults(looks=dist.LogNormal(np.log(30.0), 1.5), typical_limit=typical)

    def marks(self, table: Table) -> dict[str, Array]:
        marks = {}
        if (table.y == 0).any():
            smallest = _smallest_positive(table)
            own = np.where(np.isfinite(smallest), smallest, self.typical_limit or np.nan)
            marks["limit"] = table.spread(np.where(self.detection_limit is None, own, self.detection_limit or 0))
        top = table.reduce(np.fmax, table.y, 0)
        if self.pedestal is not None:
            marks["top"] = table.spread(np.where(top > 0, top, self.typical_limit or np.nan))
        repeats = table.reduce(np.add, table.y == table.spread(top), 0)
        # Rounded values tie by chance, but seldom three times. A flat signal has no top.
        if (clipped := (repeats >= 3) & (repeats < table.counts) & (top > 0)).any():
            marks["ceiling"] = table.spread(np.where(clipped, top, np.inf))
        return marks

    def _pedestal(self, samples: Samples, values: dict[str, Array]) -> Array:
        return values["pedestal"] * samples.marks["top"] if "pedestal" in values else 0.0

    def distribution(self, mean: Array, samples: Samples, **values: Array) -> Distribution:
        ends = samples.marks.get("limit"), samples.marks.get("ceiling")
        return Speckle(mean, values["looks"], *ends, self._pedestal(samples, values))

    def root_information(self, mean: Array, samples: Samples, **values: Array) -> Array:
        looks, pedestal, share = values["looks"], self._pedestal(samples, values), jnp.ones(())
        # A censored value says little while the mean is beyond its bound, and as much as any once it is inside.
        for name, side in ("limit", 1), ("ceiling", -1):
            if (bound := samples.marks.get(name)) is not None:
                censored = side * (samples.value - bound * (side < 0)) <= 0
                inside = side * jnp.log((mean + pedestal) / (jnp.where(censored, bound, mean) + pedestal))
                share *= jnp.where(censored, jax.nn.sigmoid(1.7 * jax.lax.stop_gradient(looks) ** 0.5 * inside), 1)
        return jnp.sqrt(looks) * jnp.sqrt(share) / (mean + pedestal)


def _smallest_positive(table: Table) -> Array:
    return table.reduce(np.minimum, np.where(table.y > 0, table.y, np.inf), np.inf)
