"""Bazin's model of a transient's light curve, in any number of bands."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from latentia.models.forward import Curve, ForwardModel
from latentia.models.noise import Noise, StudentTNoise
from latentia.models.parts import Array, static
from latentia.models.samples import Table

UNITS = {"amplitude": "as y", "t0": "day", "rise": "day", "fall": "day"}


@dataclass(frozen=True)
class LightCurve:
    """The function, as a value: equal bands reuse the compiled code."""

    channel: str
    bands: tuple[Any, ...]  # all but the first

    def __call__(self, t: Array, amplitude: Array, t0: Array, rise: Array, fall: Array, **rest: Array) -> Array:
        rate = 1 / fall
        for k, band in enumerate(self.bands, 1):
            here = rest[self.channel] == k
            amplitude = amplitude * jnp.where(here, rest[f"amplitude_ratio_{band}"], 1)
            rate = rate * jnp.where(here, 1 / rest[f"fall_ratio_{band}"], 1)
        return amplitude * jnp.exp(jnp.minimum((t0 - t) * rate, 30)) * jax.nn.sigmoid((t - t0) / rise)


class Bazin(ForwardModel):
    """amplitude x exp(-(t - t0) / fall) / (1 + exp(-(t - t0) / rise)), with times in days.

    `amplitude` and `t0` are nuisances. If the signals have the column `channel`, each of its `bands` but the first has
    its own `amplitude_ratio` and `fall_ratio`. Each signal is measured from its own brightest sample and in units of
    it, so that neither the origin of time nor the unit of flux matters.
    """

    channel: str = static(default="band")
    bands: Sequence[Any] | None = static(default=None)
    trusted: ClassVar = True

    def columns(self, available: Sequence[str]) -> list[str]:
        others = [name for name in available if str(name).lower() in (self.channel.lower(), "filter", "passband")]
        if others and self.channel not in available:
            raise ValueError(f"If {others[0]!r} holds the bands, pass Bazin(channel={others[0]!r}). If not, drop it.")
        declared = self.bands is not None or self.channel != "band"
        return [self.channel] if declared or self.channel in available else []

    def channels(self) -> Mapping[str, Sequence[Any] | None]:
        return {self.channel: self.bands}

    def default_noise(self, table: Table) -> Noise:
        return StudentTNoise()

    def prepare(self, table: Table) -> Table:
        owner, t = table.owner, table.columns["t"]
        assured = np.nan_to_num(table.y - (0 if table.error is None else table.error), nan=-np.inf)
        size = table.reduce(np.fmax, np.abs(table.y), 0)
        size = np.where(size > 0, size, 1)
        # Rounding keeps a tie a tie in any unit.
        order = np.lexsort((-t, (assured / size[owner]).round(9), owner))
        brightest = order[np.cumsum(table.lengths) - 1]
        origin, unit = t[brightest], np.where(table.y[brightest] > 0, table.y[brightest], size)
        return table._replace(
            y=table.y / unit[owner],
            error=None if table.error is None else table.error / unit[owner],
            columns=table.columns | {"t": t - origin[owner]},
            origin=origin,
            unit=unit,
        )

    def resolve(self, table: Table) -> Curve:
        bands = table.levels.get(self.channel, ())[1:]
        params = {"rise": dist.LogNormal(np.log(4.0), 1.0), "fall": dist.LogNormal(np.log(35.0), 1.0)}
        for band in bands:
            params[f"amplitude_ratio_{band}"] = dist.LogNormal(0.0, 0.5)
            params[f"fall_ratio_{band}"] = dist.LogNormal(0.0, 0.5)
        params |= {"amplitude": dist.LogNormal(0.3, 0.6), "t0": dist.Normal(-5.0, 15.0)}
        function = LightCurve(self.channel, bands)
        return Curve.build(function, params, ["amplitude", "t0"], UNITS, times=("t0",), sizes=("amplitude",))
