"""Noise models: how a signal's samples scatter about the forward model's mean."""

import inspect
from collections.abc import Callable, Mapping
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from latentia.models.parts import Array, Part, Value, is_learned, require_above, static
from latentia.models.samples import Samples, Table

LEAST_RATE = 1e-12
"""Added to a mean count, so that a mean of 0 has a slope and an information."""


class Noise(Part):
    """Each of the `learnable` fields is fixed by a number, learned under a distribution, or learned if left out.

    Where a noise has the field `per_signal`, that says whether each signal has its own `level`, which then follows
    the population like a parameter. Left as None, it does if the training signals clearly differ in it.
    """

    learnable: ClassVar[tuple[str, ...]] = ()

    @property
    def priors(self) -> dict[str, Value]:
        return {name: getattr(self, name) for name in self.learnable if getattr(self, name) is not None}

    @property
    def level(self) -> str | None:
        """The parameter that takes up a signal's misfit."""
        return None

    @property
    def own_level(self) -> str | None:
        return self.level if getattr(self, "per_signal", False) else None

    def leaves_open(self, level: str | None) -> bool:
        """Whether it says neither what this level is, nor whether signals share it."""
        return level is not None and getattr(self, level) is None and getattr(self, "per_signal", False) is None

    def check(self) -> None:
        for name, value in self.priors.items():
            if not (name in ("floor", "pedestal") and np.isscalar(value) and value == 0):
                require_above(name, value)
        if getattr(self, "per_signal", None) not in (None, True, False):
            raise ValueError("per_signal must be True, False or None.")

    def impossible(self, y: Array) -> tuple[Array, str]:
        """Which values it can't produce, and why."""
        return np.zeros(y.shape, bool), ""

    def resolve(self, table: Table) -> Self:
        """Fill in the defaults from the training signals."""
        return self

    def marks(self, table: Table) -> dict[str, Array]:
        """What it needs to know of each sample, besides its value."""
        return {}

    def distribution(self, mean: Array, samples: Samples, **values: Array) -> dist.Distribution:
        raise NotImplementedError

    def root_information(self, mean: Array, samples: Samples, **values: Array) -> Array:
        """The square root of each sample's information about its mean. It only steers fits and proposals.

        This default takes the curvature of the log density, or its squared slope where that isn't concave.
        """
        unit = jnp.abs(mean) + jnp.abs(samples.value) + 1e-30  # the square of a tiny unit would overflow

        def slope(mean: Array) -> Array:
            density = lambda mean: self.distribution(mean, samples, **values).log_prob(samples.value)  # noqa: E731
            return jax.jvp(density, (mean,), (unit,))[1]

        score, curvature = jax.jvp(slope, (mean,), (unit,))
        return jnp.sqrt(jnp.where(curvature < 0, -curvature, score**2)) / unit


def _stated_errors(table: Table, user: str) -> dict[str, Array]:
    if table.error is None:
        raise ValueError(f"{user} uses stated errors, but these signals have no column yerr.")
    return {"yerr": np.nan_to_num(table.error, nan=1.0)}


class GaussianNoise(Noise):
    """Additive normal noise. Its deviation is `scale`; or, with stated errors, hypot(`scale` x yerr, `floor`)."""

    scale: Value = None
    floor: Value = None
    per_signal: bool | None = static(default=None)
    learnable: ClassVar[tuple[str, ...]] = ("scale", "floor")

    @property
    def level(self) -> str:
        return "floor" if is_learned(self.floor) else "scale"

    def _typical_deviation(self, table: Table) -> float:
        return table.roughness if table.error is None else float(np.median(table.error[~np.isnan(table.y)]))

    def resolve(self, table: Table) -> Self:
        typical = np.log(self._typical_deviation(table))
        if table.error is not None:
            return self.with_defaults(scale=dist.LogNormal(0.0, 1.0), floor=dist.LogNormal(typical - 1, 2.0))
        if self.floor is not None:
            raise ValueError("floor is added to stated errors, but these signals have no column yerr.")
        return self.with_defaults(scale=dist.LogNormal(typical, 2.0))

    def marks(self, table: Table) -> dict[str, Array]:
        if self.floor is None and table.error is not None:
            raise ValueError("These signals have stated errors, but the training signals had none. Drop yerr.")
        return {} if self.floor is None else _stated_errors(table, "The fitted noise")

    def deviation(self, samples: Samples, values: dict[str, Array]) -> Array:
        if "floor" not in values:
            return values["scale"]
        error = samples.marks["yerr"]
        return error * jnp.sqrt(values["scale"] ** 2 + (values["floor"] / error) ** 2)

    def distribution(self, mean: Array, samples: Samples, **values: Array) -> dist.Distribution:
        return dist.Normal(mean, self.deviation(samples, values), validate_args=False)

    def root_information(self, mean: Array, samples: Samples, **values: Array) -> Array:
        return jnp.ones_like(mean) / self.deviation(samples, values)


class _StudentT(dist.StudentT):
    def log_prob(self, value: Array, intermediates: Array = None) -> Array:
        """NumPyro's broadcasts `df`, and so works out two log gammas for every sample."""
        df = jnp.ravel(self.df)[0]
        peak = jax.lax.lgamma((df + 1) / 2) - jax.lax.lgamma(df / 2) - jnp.log(df * np.pi) / 2
        return peak - jnp.log(self.scale) - (df + 1) / 2 * jnp.log(1 + ((value - self.loc) / self.scale) ** 2 / df)


class StudentTNoise(GaussianNoise):
    """As `GaussianNoise`, with the heavy tails of Student's t on `df` degrees of freedom, which shrug off outliers."""

    df: Value = 4.0
    learnable: ClassVar = ("scale", "floor", "df")

    def resolve(self, table: Table) -> Self:
        return super().resolve(table).with_defaults(df=dist.Gamma(2.0, 0.1))

    def distribution(self, mean: Array, samples: Samples, **values: Array) -> dist.Distribution:
        return _StudentT(values["df"], mean, self.deviation(samples, values), validate_args=False)

    def root_information(self, mean: Array, samples: Samples, **values: Array) -> Array:
        """The weights of iteratively reweighted least squares, under which an outlier says next to nothing."""
        df, root = values["df"], super().root_information(mean, samples, **values)
        residual = jax.lax.stop_gradient(root) * (samples.value - mean)
        return root * (df + 1) / jnp.sqrt((df + 3) * (df + residual**2))


class LogNormalNoise(GaussianNoise):
    """Multiplicative noise: `GaussianNoise` on the log of the signal, with stated errors taken as yerr / y."""

    def impossible(self, y: Array) -> tuple[Array, str]:
        return y <= 0, "log-normal noise gives only positive values"

    def _logged(self, table: Table) -> Table:
        return table._replace(y=np.log(table.y), error=None if table.error is None else table.error / table.y)

    def resolve(self, table: Table) -> Self:
        return super().resolve(self._logged(table))

    def marks(self, table: Table) -> dict[str, Array]:
        return super().marks(self._logged(table))

    def distribution(self, mean: Array, samples: Samples, **values: Array) -> dist.Distribution:
        return dist.LogNormal(jnp.log(mean), self.deviation(samples, values), validate_args=False)

    def root_information(self, mean: Array, samples: Samples, **values: Array) -> Array:
        return 1 / (mean * self.deviation(samples, values))


class PoissonNoise(Noise):
    """Counts, whose mean is the forward model's value."""

    def impossible(self, y: Array) -> tuple[Array, str]:
        return (y < 0) | (y % 1 > 0), "Poisson noise gives only counts"

    def distribution(self, mean: Array, samples: Samples, **values: Array) -> dist.Distribution:
        return dist.Poisson(jnp.where(mean < 0, jnp.nan, mean + LEAST_RATE), validate_args=False)

    def root_information(self, mean: Array, samples: Samples, **values: Array) -> Array:
        return jax.lax.rsqrt(mean + LEAST_RATE)


class CustomNoise(Noise):
    """A user's own: `function(mean, ...)` returns the NumPyro distribution of the samples.

    Its other arguments are the `params`, each fixed by a number or learned under a distribution, and `yerr` if it
    wants the stated errors.
    """

    function: Callable[..., dist.Distribution] = static()
    params: Mapping[str, Value] | None = None

    @property
    def priors(self) -> dict[str, Value]:
        return dict(self.params or {})

    @property
    def _wants_errors(self) -> bool:
        return "yerr" in inspect.signature(self.function).parameters

    def check(self) -> None:
        for name, value in self.priors.items():
            if not (value.shape() == () and not value.is_discrete if is_learned(value) else np.isscalar(value)):
                raise TypeError(f"params[{name!r}] must be a number, or a continuous NumPyro distribution of one.")
        try:
            inspect.signature(self.function).bind(None, **self.priors, **({"yerr": None} if self._wants_errors else {}))
        except TypeError as error:
            raise TypeError(f"The function must take the mean and then {list(self.priors)}: {error}.") from None

    def marks(self, table: Table) -> dict[str, Array]:
        return _stated_errors(table, "The noise function") if self._wants_errors else {}

    def distribution(self, mean: Array, samples: Samples, **values: Array) -> dist.Distribution:
        errors = {"yerr": samples.marks["yerr"]} if self._wants_errors else {}
        found = self.function(mean, **values, **errors)
        if not isinstance(found, dist.Distribution):
            raise TypeError(f"The noise function must return a NumPyro distribution; got {type(found).__name__}.")
        return found
