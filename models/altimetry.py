"""The Brown model of a radar altimeter's echo, and the missions' constants."""

from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import erfc

from latentia.models.forward import Curve, ForwardModel
from latentia.models.noise import Noise
from latentia.models.parts import Array, require_choice, static
from latentia.models.samples import Table
from latentia.models.speckle import SpeckleNoise

LIGHT_METRES_PER_NS = 0.299792458
EARTH_RADIUS_KM = 6378.137
SQUARE_DEGREE = np.deg2rad(1.0) ** 2
PEAK_UNITS = {"peak_height": "as y", "peak_gate": "gate", "peak_width": "gate", "peak_skew": "1/gate"}
UNITS = PEAK_UNITS | {"epoch": "gate", "swh": "m", "slope": "1/gate", "mispointing": "deg^2"}
UNITS |= {"amplitude": "as y", "noise_floor": "as y"}


class Mission(NamedTuple):
    gates: int
    gate_ns: float
    edge_gate: float  # where leading edges usually lie, counted from 0
    pulse_width: float  # in gates
    beam_degrees: float
    altitude_km: float
    distorted_gates: int = 0  # at each end
    slope: str = "antenna"

    @property
    def constants(self) -> dict[str, float]:
        gate_metres = LIGHT_METRES_PER_NS * self.gate_ns
        beam = np.sin(np.deg2rad(self.beam_degrees)) ** 2 / (2 * np.log(2))
        decay = 4 * gate_metres / (beam * 1e3 * self.altitude_km * (1 + self.altitude_km / EARTH_RADIUS_KM))
        return {"gate_metres": gate_metres, "pulse_width": self.pulse_width, "beam": float(beam), "decay": float(decay)}


MISSIONS = {
    "jason": Mission(104, 3.125, 31, 0.513, 1.29, 1336),
    "envisat": Mission(128, 3.125, 45, 0.53, 1.35, 800),
    "altika": Mission(128, 2.083, 51, 0.513, 0.605, 800),
    "cryosat2": Mission(128, 3.125, 37, 0.513, 1.2, 720, distorted_gates=6, slope="free"),
}


def free_slope_echo(
    t: Array, epoch: Array, amplitude: Array, swh: Array, slope: Array, noise_floor: Array, **mission: Array
) -> Array:
    """A Gaussian leading edge at gate `epoch`, then an exponential decay of `slope` a gate."""
    variance = mission["pulse_width"] ** 2 + (swh / (2 * mission["gate_metres"])) ** 2
    lag = t - epoch
    # 1 + erf would cancel ahead of the edge, just where the exponential magnifies the error.
    edge = erfc((slope * variance - lag) * (1 / jnp.sqrt(2 * variance))) / 2
    return noise_floor + amplitude * edge * jnp.exp(jnp.minimum(-slope * (lag - slope * variance / 2), 60))


def antenna_echo(t: Array, amplitude: Array, mispointing: Array, **rest: Array) -> Array:
    """The antenna sets the slope. `mispointing` is the signed square of the angle, in square degrees."""
    angle = mispointing * SQUARE_DEGREE
    loss = 4 * angle / rest["beam"]
    return free_slope_echo(
        t, amplitude=amplitude * jnp.exp(-loss), slope=rest["decay"] * (1 - 2 * angle - loss), **rest
    )


def peak(t: Array, peak_height: Array, peak_gate: Array, peak_width: Array, peak_skew: Array) -> Array:
    """The asymmetric Gaussian of Halimi et al. (2013)."""
    lag = t - peak_gate
    return peak_height * jnp.exp(-((lag / peak_width) ** 2) / 2) * erfc(-peak_skew * lag / 2**0.5)


def peaked_echo(t: Array, **arguments: Array) -> Array:
    shape = {name: arguments.pop(name) for name in PEAK_UNITS}
    return (free_slope_echo if "slope" in arguments else antenna_echo)(t, **arguments) + peak(t, **shape)


def guess_echo(t: Array, echo: Array, **mission: Array) -> dict[str, Array]:
    """Starts for the fit: the edge lies where the echo first rises by some share of its range."""
    low, top = jnp.nanmin(jnp.where(echo > 0, echo, jnp.nan)), jnp.nanmax(echo)
    shares = jnp.array([0.4, 0.03, 0.15, 0.8])
    epoch = t[jnp.argmax(echo >= low + shares[:, None] * (top - low), axis=1)]
    return {"epoch": epoch, "amplitude": 0.8 * top, "noise_floor": 1.3 * low}


def guess_peaked_echo(t: Array, echo: Array, **mission: Array) -> dict[str, Array]:
    """The peak lies at the top, or where the echo stands highest above its own smoothed course."""
    filled = jnp.nan_to_num(echo)
    narrow, wide = (jnp.convolve(filled, jnp.ones(size) / size, "same") for size in (3, 15))
    places = jnp.stack([narrow.argmax(), filled.argmax(), (narrow - wide).argmax(), narrow.argmax()])
    level = jnp.nanquantile(echo, 0.7)
    height = jnp.maximum(filled[places] - level, 0.05 * level)
    return guess_echo(t, echo) | {"amplitude": level, "peak_gate": t[places], "peak_height": height}


class Brown(ForwardModel):
    """The Brown echo for a mission: "jason", "envisat", "altika" or "cryosat2". Power may be in any unit.

    Parameters are `epoch` (gates), `amplitude`, `swh` (metres), the nuisance `noise_floor`, and either `mispointing`
    (`slope="antenna"`) or the trailing `slope` itself (`slope="free"`, for ice and land, and CryoSat-2's default).
    """

    mission: str = static()
    slope: str | None = static(default=None)
    trusted: ClassVar = True

    def check(self) -> None:
        require_choice("mission", self.mission, MISSIONS)
        require_choice("slope", self.slope, (None, "antenna", "free"))

    def default_noise(self, table: Table) -> Noise:
        return SpeckleNoise()

    def for_misfits(self, curve: Curve, noise: Noise) -> tuple[Curve, Noise]:
        """Over ice and land, power ahead of the edge comes from the terrain, and so tells of the class.

        Pure speckle would let that foot set the epoch. A high pedestal weighs gates almost equally, as retrackers do.
        """
        if self._free_slope and isinstance(noise, SpeckleNoise):
            curve, noise = curve.replace(n_classed=len(curve.names)), noise.with_defaults(pedestal=5.0)
        return super().for_misfits(curve, noise)

    @property
    def _free_slope(self) -> bool:
        return (self.slope or MISSIONS[self.mission].slope) == "free"

    def prepare(self, table: Table) -> Table:
        mission = MISSIONS[self.mission]
        if len(other := table.lengths[table.lengths != mission.gates]):
            raise ValueError(f"{self!r} takes echoes of {mission.gates} gates; these have {other[0]}.")
        gates, y = np.arange(mission.gates, dtype=float), table.y.reshape(-1, mission.gates)
        if mission.distorted_gates:
            y = np.where(np.minimum(gates, gates[::-1]) >= mission.distorted_gates, y, np.nan)
        return table._replace(y=y.ravel(), columns={"t": np.tile(gates, len(y))})

    def ranges(self, table: Table) -> dict[str, dist.Distribution]:
        mission = MISSIONS[self.mission]
        power = np.ma.masked_where(~(table.y > 0), table.y).reshape(-1, mission.gates)
        if not power.count():
            raise ValueError("No echo has any positive power.")
        params = {
            "epoch": dist.Normal(float(mission.edge_gate), 10.0),
            "amplitude": _range_of(power.max(1).compressed()),
            "swh": dist.LogNormal(np.log(2.5), 0.75),
            "noise_floor": _range_of(power.min(1).compressed()),
        }
        if self._free_slope:
            return params | {"slope": dist.Normal(mission.constants["decay"], 0.03)}
        return params | {"mispointing": dist.Normal(0.0, 0.1 * mission.beam_degrees**2)}

    def resolve(self, table: Table) -> Curve:
        params, constants = self.ranges(table), MISSIONS[self.mission].constants
        function = free_slope_echo if self._free_slope else antenna_echo
        return Curve.build(function, params, ["noise_floor"], UNITS, constants=constants, guess=guess_echo)


class BrownWithPeak(Brown):
    """The Brown echo plus a peak, as a coast or a patch of calm water adds.

    The further parameters are `peak_height`, `peak_gate`, `peak_width` (gates) and `peak_skew` (a gate).
    """

    def ranges(self, table: Table) -> dict[str, dist.Distribution]:
        params, mission = super().ranges(table), MISSIONS[self.mission]
        span = mission.gates - mission.edge_gate
        return params | {
            "peak_height": dist.LogNormal(params["amplitude"].loc - 1, params["amplitude"].scale),
            "peak_gate": dist.Normal(mission.edge_gate + span / 3, span / 3),
            "peak_width": dist.LogNormal(np.log(3.0), 0.7),
            "peak_skew": dist.Normal(0.0, 0.4),
        }

    def resolve(self, table: Table) -> Curve:
        return super().resolve(table).replace(function=peaked_echo, guess=guess_peaked_echo)


def _range_of(powers: Array) -> dist.LogNormal:
    return dist.LogNormal(np.log(powers).mean(), np.hypot(1.0, np.log(powers).std()))
