"""The Brown model of a radar altimeter's echo, and the missions' constants."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import erfc

from latentia.models.forward import Curve, ForwardModel
from latentia.models.noise import Noise, SpeckleNoise
from latentia.models.parts import Array, static

LIGHT_METRES_PER_NS = 0.299792458
EARTH_RADIUS_KM = 6378.137
SQUARE_DEGREE = np.deg2rad(1.0) ** 2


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
    edge = erfc((slope * variance - lag) * (2 * variance) ** -0.5) / 2
    return noise_floor + amplitude * edge * jnp.exp(jnp.minimum(-slope * (lag - slope * variance / 2), 60))


def antenna_echo(t: Array, amplitude: Array, mispointing: Array, **rest: Array) -> Array:
    """The antenna sets the slope. `mispointing` is the signed square of the angle, in square degrees."""
    angle = mispointing * SQUARE_DEGREE
    loss = 4 * angle / rest["beam"]
    return free_slope_echo(
        t, amplitude=amplitude * jnp.exp(-loss), slope=rest["decay"] * (1 - 2 * angle - loss), **rest
    )


def guess_echo(t: Array, echo: Array, **mission: Array) -> dict[str, Array]:
    """Starts for the fit: the edge lies where the echo first rises by some share of its range."""
    low, peak = jnp.nanmin(jnp.where(echo > 0, echo, jnp.nan)), jnp.nanmax(echo)
    shares = jnp.array([0.1, 0.4, 0.8])
    epoch = t[jnp.argmax(echo >= low + shares[:, None] * (peak - low), axis=1)]
    return {"epoch": epoch, "amplitude": 0.8 * peak, "noise_floor": 1.3 * low}


class Brown(ForwardModel):
    """The Brown echo for a mission: "jason", "envisat", "altika" or "cryosat2". Power may be in any unit.

    Parameters are `epoch` (gates), `amplitude`, `swh` (metres), the nuisance `noise_floor`, and either `mispointing`
    (`slope="antenna"`) or the trailing `slope` itself (`slope="free"`, for ice and land, and CryoSat-2's default).
    """

    mission: str = static()
    slope: str | None = static(default=None)

    def check(self) -> None:
        if self.mission not in MISSIONS:
            raise ValueError(f"Unknown mission {self.mission!r}; choose from {list(MISSIONS)}.")
        if self.slope not in (None, "antenna", "free"):
            raise ValueError(f'slope must be "antenna" or "free"; got {self.slope!r}.')

    def default_noise(self) -> Noise:
        return SpeckleNoise()

    def resolve(self, signals: Array) -> Curve:
        mission = MISSIONS[self.mission]
        if signals.shape[1] != mission.gates:
            raise ValueError(f"{self!r} takes echoes of {mission.gates} gates; these have {signals.shape[1]}.")
        gates = np.arange(mission.gates, dtype=float)
        usable = np.minimum(gates, gates[::-1]) >= mission.distorted_gates
        power = np.ma.masked_where(~(signals[:, usable] > 0), signals[:, usable])
        if not power.count():
            raise ValueError("No echo has any positive power.")
        params = {
            "epoch": dist.Normal(float(mission.edge_gate), 10.0),
            "amplitude": _range_of(power.max(1).compressed()),
            "swh": dist.LogNormal(np.log(2.5), 0.75),
            "noise_floor": _range_of(power.min(1).compressed()),
        }
        free = (self.slope or mission.slope) == "free"
        if free:
            params["slope"] = dist.Normal(mission.constants["decay"], 0.03)
        else:
            params["mispointing"] = dist.Normal(0.0, 0.1 * mission.beam_degrees**2)
        options = {"usable": usable, "constants": mission.constants, "guess": guess_echo}
        return Curve.build(free_slope_echo if free else antenna_echo, params, ["noise_floor"], gates, **options)


def _range_of(powers: Array) -> dist.LogNormal:
    return dist.LogNormal(np.log(powers).mean(), np.hypot(1.0, np.log(powers).std()))
