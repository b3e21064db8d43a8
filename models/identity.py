"""Plain feature vectors as signals: each sample is a parameter."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from latentia.models.forward import Curve, ForwardModel
from latentia.models.noise import GaussianNoise, Noise
from latentia.models.parts import Array, static
from latentia.models.samples import Samples, Table

MOST_FEATURES = 64
RESOLUTION = 0.02
"""Without stated errors, a feature is taken as known to this share of its deviation."""


@dataclass(frozen=True)
class Features:
    """The function, as a value: equal names reuse the compiled code."""

    names: tuple[str, ...]

    def __call__(self, t: Array, /, **values: Array) -> Array:
        return jnp.take(jnp.stack([values[name] for name in self.names]), t.astype(int))  # NaN beyond the last


class Resolution(Noise):
    deviations: Array  # of each feature

    def marks(self, table: Table) -> dict[str, Array]:
        if table.columns["t"].max() >= len(self.deviations):
            raise ValueError(f"The fit knows only {len(self.deviations)} features.")
        return GaussianNoise().marks(table)

    def distribution(self, mean: Array, samples: Samples, **values: Array) -> dist.Distribution:
        return dist.Normal(mean, jnp.asarray(self.deviations)[samples.t.astype(int)], validate_args=False)


class Identity(ForwardModel):
    """Feature vectors, each feature in its own unit, with or without stated errors and gaps.

    Features take their `names` from a DataFrame's columns unless given, and are otherwise x0, x1, ...
    """

    names: Sequence[str] | None = static(default=None)
    trusted: ClassVar = True

    def prepare(self, table: Table) -> Table:
        t = table.columns["t"]
        if ((t < 0) | (t % 1 > 0) | (t >= MOST_FEATURES)).any():
            raise ValueError(f"Identity takes at most {MOST_FEATURES} features, which t must number from 0.")
        return table

    def _spreads(self, table: Table) -> tuple[Array, Array]:
        t, seen = table.columns["t"].astype(int), ~np.isnan(table.y)
        features = [table.y[seen & (t == k)] for k in range(t.max() + 1)]
        centres = np.array([x.mean() if len(x) else 0.0 for x in features])
        deviations = np.array([x.std() if len(x) and np.ptp(x) else 0.0 for x in features])
        return centres, np.where(deviations > 0, deviations, np.where(centres != 0, np.abs(centres), 1))

    def too_fine(self, table: Table) -> bool:
        centres, deviations = self._spreads(table)
        finest = RESOLUTION * deviations[table.columns["t"].astype(int)] if table.error is None else table.error
        sizes = (np.abs(centres) + deviations)[table.columns["t"].astype(int)]
        return bool(((finest < 1e-4 * sizes) | (np.abs(np.log10(sizes)) > 15)).any())

    def default_noise(self, table: Table) -> Noise:
        """One measurement a feature can't tell noise from spread, so nothing is learned of it."""
        return Resolution(RESOLUTION * self._spreads(table)[1]) if table.error is None else GaussianNoise(1.0, 0.0)

    def resolve(self, table: Table) -> Curve:
        centres, deviations = self._spreads(table)
        names = tuple(self.names or map(str, table.levels.get("t", [f"x{k}" for k in range(len(centres))])))
        if len(set(names)) != len(centres):
            raise ValueError(f"The {len(centres)} features need as many different names; got {list(names)}.")
        params = {name: dist.Normal(*pair) for name, *pair in zip(names, centres, 2 * deviations, strict=True)}
        return Curve.build(Features(names), params, (), {})
