"""Noise models: how a signal's samples scatter about the forward model's mean."""

from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from latentia.models.parts import Array, Part, Value, require_above
from latentia.models.speckle import Speckle


class Samples(NamedTuple):
    """Signals as the models take them: (signal, sample) arrays, or one row of each."""

    value: Array  # a harmless stand-in where not observed
    observed: Array
    limit: Array = None  # (signal, 1): zeros are values below this. None when there are no zeros to explain


class Noise(Part):
    """Each of the `learnable` fields is fixed by a number, learned under a distribution, or learned if left out."""

    learnable: ClassVar[tuple[str, ...]] = ()
    positive: ClassVar[bool] = False

    @property
    def priors(self) -> dict[str, Value]:
        return {name: getattr(self, name) for name in self.learnable}

    def check(self) -> None:
        for name, value in self.priors.items():
            require_above(name, value)

    def resolve(self, signals: Array) -> Self:
        """Fill in the defaults from the training signals."""
        raise NotImplementedError

    def limits(self, signals: Array) -> Array:
        """Each signal's detection limit, if this noise has one and these signals need it."""
        return None

    def distribution(self, mean: Array, limit: Array, **values: Array) -> dist.Distribution:
        raise NotImplementedError

    def root_information(self, mean: Array, samples: Samples, **values: Array) -> Array:
        """The square root of each sample's information about its mean. It only steers fits and proposals."""
        raise NotImplementedError


class GaussianNoise(Noise):
    """Additive normal noise of standard deviation `scale`."""

    scale: Value = None
    learnable: ClassVar = ("scale",)

    def resolve(self, signals: Array) -> Self:
        seen = signals[~np.isnan(signals)]
        steps = np.diff(seen) if len(seen) > 1 else seen
        typical = np.median(np.abs(steps)) or seen.std() or np.abs(seen).max() or 1.0
        return self.with_defaults(scale=dist.LogNormal(np.log(typical), 2.0))

    def distribution(self, mean: Array, limit: Array, **values: Array) -> dist.Distribution:
        return dist.Normal(mean, values["scale"], validate_args=False)

    def root_information(self, mean: Array, samples: Samples, **values: Array) -> Array:
        return jnp.ones_like(mean) / values["scale"]


class SpeckleNoise(Noise):
    """Multiplicative gamma noise of mean 1 and variance 1 / `looks`.

    An exact zero is a value below `detection_limit`. Left out, that is each signal's smallest positive value, since
    instruments rescale echoes one by one; a signal with none takes the typical limit of the training signals.
    """

    looks: Value = None
    detection_limit: float | None = None
    typical_limit: float | None = None
    learnable: ClassVar = ("looks",)
    positive: ClassVar = True

    def check(self) -> None:
        super().check()
        require_above("detection_limit", self.detection_limit)

    def resolve(self, signals: Array) -> Self:
        smallest = _smallest_positive(signals)
        if np.isinf(smallest).all():
            raise ValueError("No training signal has a positive value, which SpeckleNoise needs.")
        typical = float(np.median(smallest[np.isfinite(smallest)]))
        return self.with_defaults(looks=dist.LogNormal(np.log(30.0), 1.5), typical_limit=typical)

    def limits(self, signals: Array) -> Array:
        if not (signals == 0).any():
            return None
        if self.detection_limit is not None:
            return np.full((len(signals), 1), self.detection_limit)
        smallest = _smallest_positive(signals)
        return np.where(np.isfinite(smallest), smallest, self.typical_limit or np.nan)[:, None]

    def distribution(self, mean: Array, limit: Array, **values: Array) -> dist.Distribution:
        return Speckle(mean, values["looks"], limit)

    def root_information(self, mean: Array, samples: Samples, **values: Array) -> Array:
        looks = values["looks"]
        if samples.limit is None:
            return jnp.sqrt(looks) / mean
        # A zero says little once the mean is below the limit, and as much as a value does once it is above.
        share = jax.nn.sigmoid(1.7 * jnp.sqrt(looks) * jnp.log(mean / samples.limit))
        return jnp.sqrt(looks * jnp.where(samples.value > 0, 1, share)) / mean


def _smallest_positive(signals: Array) -> Array:
    return np.where(signals > 0, signals, np.inf).min(1)
