"""Forward models: a signal's mean as a function of its parameters, and the scale on which populations live."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Distribution, biject_to
from scipy import special, stats

from latentia.models.noise import GaussianNoise, Noise
from latentia.models.parts import Array, Part, static


class ForwardModel(Part):
    """What a user declares. `resolve` turns it into a `Curve` once the training signals are known."""

    def resolve(self, signals: Array) -> "Curve":
        raise NotImplementedError

    def default_noise(self) -> Noise:
        return GaussianNoise()


class Forward(ForwardModel):
    """A user's function of one signal, `function(t, **parameters)`, written with `jax.numpy`.

    `params` gives each parameter a distribution that states its support and its rough range over all classes. Those
    named in `nuisance` keep that distribution as their prior, and tell nothing of the class. `t` holds the sample
    times, which are 0, 1, 2, ... unless given.
    """

    function: Callable[..., Array] = static()
    params: Mapping[str, Distribution]
    nuisance: Sequence[str] = static(default=())
    t: Array = None

    def check(self) -> None:
        for name, prior in self.params.items():
            if not isinstance(prior, Distribution) or prior.shape() != () or prior.is_discrete:
                raise TypeError(f"params[{name!r}] must be a continuous NumPyro distribution of one number.")
        if unknown := [name for name in self.nuisance if name not in self.params]:
            raise ValueError(f"nuisance names {unknown}, which are not among the parameters {list(self.params)}.")
        if set(self.params) <= set(self.nuisance):
            raise ValueError("At least one parameter must not be a nuisance: the classes are spread over those.")
        try:
            inspect.signature(self.function).bind(None, **self.params)
        except TypeError as error:
            raise TypeError(f"The function must take t and then the parameters {list(self.params)}: {error}.") from None

    def resolve(self, signals: Array) -> "Curve":
        t = np.arange(signals.shape[1], dtype=float) if self.t is None else np.asarray(self.t, float)
        if t.shape != signals.shape[1:]:
            raise ValueError(f"t has shape {t.shape}, but each signal has {signals.shape[1]} samples.")
        held = t.astype(jnp.result_type(float))
        if not np.isfinite(held).all():
            raise ValueError("t must be finite.")
        if len(steps := np.diff(np.unique(t))) and np.abs(held - t).max() > 0.01 * np.median(steps):
            raise ValueError(f"Times near {t.max():g} lose their spacing in {held.dtype}. Subtract an origin from t.")
        return Curve.build(self.function, self.params, self.nuisance, t)


class Curve(Part):
    """A forward model on its standardised scale: parameter = constrain(centre + spread * coordinate).

    The first `n_classed` coordinates follow the population; the rest are nuisances.
    """

    function: Callable[..., Array] = static()
    names: tuple[str, ...] = static()
    n_classed: int = static()
    priors: tuple[Distribution, ...]
    centre: Array
    spread: Array
    t: Array
    usable: Array  # (sample,), False where the instrument distorts the signal
    constants: dict[str, Array]
    guess: Callable[..., dict[str, Array]] | None = static(default=None)

    @classmethod
    def build(
        cls,
        function: Callable[..., Array],
        params: Mapping[str, Distribution],
        nuisance: Sequence[str],
        t: Array,
        **changes: Any,
    ) -> "Curve":
        names = tuple(sorted(params, key=lambda name: name in nuisance))
        priors = tuple(params[name] for name in names)
        centre, spread = np.transpose([_standardise(prior) for prior in priors])
        n_classed = len(names) - len(set(nuisance))
        curve = cls(function, names, n_classed, priors, centre, spread, t, np.ones(len(t), bool), {})
        return curve.replace(**changes)

    def parameters(self, coordinates: Array) -> Array:
        """Physical values of (..., parameter) coordinates."""
        free = self.centre + self.spread * coordinates
        return jnp.stack([biject_to(prior.support)(free[..., k]) for k, prior in enumerate(self.priors)], -1)

    def mean(self, coordinates: Array) -> Array:
        """The noiseless signal, for one signal's coordinates."""
        parameters = dict(zip(self.names, self.parameters(coordinates), strict=True))
        return jnp.broadcast_to(self.function(self.t, **parameters, **self.constants), self.t.shape)

    def log_nuisance_prior(self, coordinates: Array) -> Array:
        free = self.centre + self.spread * coordinates
        nuisances = range(self.n_classed, len(self.names))
        return sum(_log_free_density(self.priors[k], free[k]) + jnp.log(self.spread[k]) for k in nuisances)

    def coordinate(self, name: str, value: Array) -> Array:
        """The inverse of `parameters`, for one of them."""
        k = self.names.index(name)
        return (biject_to(self.priors[k].support).inv(value) - self.centre[k]) / self.spread[k]

    def starts(self, signal: Array) -> Array:
        """(start, parameter) coordinates from which to look for one signal's best fit."""
        if self.guess is None:
            return special.ndtri(stats.qmc.Halton(len(self.names), seed=0).random(64)) * (np.arange(64) > 0)[:, None]
        guesses = self.guess(self.t, signal, **self.constants)
        columns = [self.coordinate(name, guesses[name]) if name in guesses else 0.0 for name in self.names]
        return jnp.nan_to_num(jnp.stack(jnp.broadcast_arrays(*columns), -1), posinf=0, neginf=0)


def _log_free_density(prior: Distribution, free: Array) -> Array:
    constrain = biject_to(prior.support)
    return prior.log_prob(constrain(free)) + constrain.log_abs_det_jacobian(free, constrain(free))


@jax.jit
def _tabulate(prior: Distribution) -> tuple[Array, Array]:
    """The unconstrained density on a grid. Draws only place the grid: few distributions have a quantile function."""
    draws = biject_to(prior.support).inv(prior.sample(jax.random.key(0, impl="philox4x32"), (256,)))
    low, middle, high = jnp.quantile(draws, jnp.array([0.16, 0.5, 0.84]))
    grid = middle + (high - low) * jnp.sinh(jnp.linspace(-6, 6, 8001))
    return grid, jnp.nan_to_num(jnp.exp(_log_free_density(prior, grid)), posinf=0)


def _standardise(prior: Distribution) -> tuple[float, float]:
    """The unconstrained median and half of the central 68% range: a normal's own mean and deviation."""
    with jax.enable_x64(True):
        grid, density = jax.device_get(_tabulate(prior))
    mass = np.r_[0, np.cumsum((density[1:] + density[:-1]) * np.diff(grid))]
    low, middle, high = np.interp(special.ndtr([-1, 0, 1]) * mass[-1], mass, grid)
    return middle, (high - low) / 2
