"""Forward models: a signal's mean as a function of its parameters, and the scale on which populations live."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Distribution, LogNormal, Normal, biject_to
from scipy import special

from latentia.models.noise import GaussianNoise, Noise
from latentia.models.parts import Array, Part, static
from latentia.models.samples import Samples, Table


class ForwardModel(Part):
    """What a user declares. `resolve` turns it into a `Curve` once the training signals are known."""

    trusted: ClassVar[bool] = False
    """Whether it is known to be finite, and to treat each sample alone."""

    def columns(self, available: Sequence[str]) -> list[str]:
        """The columns that it takes, besides `t`."""
        return []

    def channels(self) -> Mapping[str, Sequence[Any] | None]:
        """Columns that hold levels even if they are numbers, and those levels if they are declared."""
        return {}

    def prepare(self, table: Table) -> Table:
        """Signals as its function takes them. What it does to a signal must not depend on the others."""
        return table

    def resolve(self, table: Table) -> "Curve":
        raise NotImplementedError

    def too_fine(self, table: Table) -> bool:
        """For a trusted model: whether these signals need float64 all the same."""
        return False

    def default_noise(self, table: Table) -> Noise:
        return GaussianNoise()

    def for_misfits(self, curve: "Curve", noise: Noise) -> tuple["Curve", Noise]:
        """What to use instead when some signals fit much worse than others."""
        return curve, noise.replace(per_signal=True)


class Forward(ForwardModel):
    """A user's function of one signal, `function(t, ...)`, written with `jax.numpy`.

    Its other arguments are parameters, or columns of the signals, by name. `params` gives each parameter a distribution
    that states its support and its rough range over all classes. Those named in `nuisance` keep that distribution as
    their prior, and tell nothing of the class. `t` holds a dense array's times, which are 0, 1, 2, ... unless given.
    A column of text arrives as indices into its `levels`, which are sorted unless given. `units` label parameters.
    """

    function: Callable[..., Array] = static()
    params: Mapping[str, Distribution]
    nuisance: Sequence[str] = static(default=())
    t: Array = None
    units: Mapping[str, str] | None = static(default=None)
    levels: Mapping[str, Sequence[Any]] | None = static(default=None)

    def check(self) -> None:
        for name, prior in self.params.items():
            if not isinstance(prior, Distribution) or prior.shape() != () or prior.is_discrete:
                raise TypeError(
                    f"params[{name!r}] must be a continuous NumPyro distribution of one number, "
                    "such as dist.Uniform(0, 1)."
                )
        if isinstance(self.nuisance, str):
            raise TypeError(f"nuisance must be a list of names, such as [{self.nuisance!r}].")
        for field, names in {"nuisance": self.nuisance, "units": self.units or ()}.items():
            if unknown := [name for name in names if name not in self.params]:
                raise ValueError(f"{field} names {unknown}, which are not among the parameters {list(self.params)}.")
        if set(self.params) <= set(self.nuisance):
            raise ValueError("At least one parameter must not be a nuisance: the classes are spread over those.")
        try:
            inspect.signature(self.function).bind_partial(None, **self.params, **self.channels())
        except TypeError as error:
            raise TypeError(f"The function must take t and then the parameters {list(self.params)}: {error}.") from None

    def columns(self, available: Sequence[str]) -> list[str]:
        arguments = list(inspect.signature(self.function).parameters.values())[1:]
        named = [a for a in arguments if a.name not in self.params and a.kind not in (a.VAR_KEYWORD, a.VAR_POSITIONAL)]
        if missing := [a.name for a in named if a.default is a.empty and a.name not in available]:
            raise ValueError(
                f"The forward function takes {missing}, which are neither among its parameters {list(self.params)} "
                f"nor among the signals' columns {list(available)}."
            )
        return [a.name for a in named if a.name in available]

    def channels(self) -> Mapping[str, Sequence[Any] | None]:
        return self.levels or {}

    def prepare(self, table: Table) -> Table:
        if self.t is None:
            return table
        t, n = np.asarray(self.t, float), len(table.lengths)
        if t.ndim != 1 or (table.lengths != len(t)).any():
            size = table.lengths[np.argmax(table.lengths != t.size)]
            raise ValueError(f"t has shape {t.shape}, but a signal has {size} samples.")
        if not np.isfinite(t).all():
            raise ValueError("t must be finite.")
        if not any(np.array_equal(table.columns["t"], np.tile(times, n)) for times in (np.arange(len(t)), t)):
            raise ValueError("The signals have their own times, which differ from Forward's t. Leave that out.")
        return table._replace(columns=table.columns | {"t": np.tile(t, n)})

    def resolve(self, table: Table) -> "Curve":
        return Curve.build(self.function, self.params, self.nuisance, self.units or {})


class Curve(Part):
    """A forward model on its standardised scale: parameter = constrain(centre + spread * coordinate).

    The first `n_classed` coordinates follow the population; the rest are nuisances.
    """

    function: Callable[..., Array] = static()
    names: tuple[str, ...] = static()
    units: tuple[str, ...] = static()
    n_classed: int = static()
    priors: tuple[Distribution, ...]
    centre: Array
    spread: Array
    constants: dict[str, Array]
    guess: Callable[..., dict[str, Array]] | None = static(default=None)  # starts for the fit of a whole signal
    of_noise: tuple[str, ...] = static(default=())  # parameters that the noise takes, and the function doesn't
    times: tuple[str, ...] = static(default=())  # parameters counted from a signal's own origin
    sizes: tuple[str, ...] = static(default=())  # parameters in a signal's own unit

    @classmethod
    def build(
        cls,
        function: Callable[..., Array],
        params: Mapping[str, Distribution],
        nuisance: Sequence[str],
        units: Mapping[str, str],
        **changes: Any,
    ) -> "Curve":
        names = tuple(sorted(params, key=lambda name: name in nuisance))
        priors, labels = tuple(params[name] for name in names), tuple(units.get(name, "") for name in names)
        centre, spread = np.transpose([_standardise(prior) for prior in priors])
        n_classed = len(names) - len(set(nuisance))
        return cls(function, names, labels, n_classed, priors, centre, spread, {}).replace(**changes)

    def with_noise_parameter(self, name: str, prior: Distribution) -> "Curve":
        params = dict(zip(self.names, self.priors, strict=True)) | {name: prior}
        units = dict(zip(self.names, self.units, strict=True))
        kept = {field: getattr(self, field) for field in ("constants", "guess", "times", "sizes")}
        nuisance = self.names[self.n_classed :]
        return self.build(self.function, params, nuisance, units, of_noise=(*self.of_noise, name), **kept)

    @property
    def bounded(self) -> list[bool]:
        """Whether each parameter has a bound on both sides."""
        return [all(hasattr(prior.support, end) for end in ("lower_bound", "upper_bound")) for prior in self.priors]

    def parameters(self, coordinates: Array) -> Array:
        """The values that the function takes, from (..., parameter) coordinates."""
        return jnp.stack(list(self.named(coordinates).values()), -1)

    def named(self, coordinates: Array) -> dict[str, Array]:
        free = self.centre + self.spread * coordinates
        return {name: biject_to(self.priors[k].support)(free[..., k]) for k, name in enumerate(self.names)}

    def physical(self, parameters: Array, table: Table) -> Array:
        """(..., signal, parameter) values in the signals' own times and units."""
        unit = np.where(np.isin(self.names, self.sizes), np.reshape(table.unit, (-1, 1)), 1)
        return parameters * unit + np.where(np.isin(self.names, self.times), np.reshape(table.origin, (-1, 1)), 0)

    def mean(self, parameters: dict[str, Array], samples: Samples) -> Array:
        """The noiseless (chunk, sample) values, from each chunk's parameters."""

        def chunk(arguments: dict[str, Array], columns: dict[str, Array]) -> Array:
            t = columns.pop("t", samples.grid)
            return _on_copies(
                lambda: jnp.broadcast_to(self.function(t, **arguments, **columns, **self.constants), t.shape)
            )

        return jax.vmap(chunk)({k: x for k, x in parameters.items() if k not in self.of_noise}, samples.columns)

    def log_nuisance_prior(self, coordinates: Array) -> Array:
        free = self.centre + self.spread * coordinates
        nuisances = range(self.n_classed, len(self.names))
        terms = (_log_free_density(self.priors[k], free[..., k]) + jnp.log(self.spread[k]) for k in nuisances)
        return sum(terms, jnp.zeros_like(free[..., 0]))

    def coordinate(self, name: str, value: Array) -> Array:
        """The inverse of `parameters`, for one of them."""
        k = self.names.index(name)
        return (biject_to(self.priors[k].support).inv(value) - self.centre[k]) / self.spread[k]

    def guesses(self, t: Array, signal: Array) -> Array:
        """(start, parameter) coordinates from which to look for one signal's best fit."""
        assert self.guess is not None
        guesses = self.guess(t, signal, **self.constants)
        columns = [self.coordinate(name, guesses[name]) if name in guesses else 0.0 for name in self.names]
        return jnp.nan_to_num(jnp.stack(jnp.broadcast_arrays(*columns), -1), posinf=0, neginf=0)


def _on_copies(compute: Callable[[], Array]) -> Array:
    """Compute with copies of the NumPy arrays that a user's function holds.

    While compiled code keeps such an array, JAX reuses it at that precision, and fails at the other.
    """
    traced = jax.make_jaxpr(compute)()
    return jax.core.eval_jaxpr(traced.jaxpr, [x if isinstance(x, jax.Array) else np.array(x) for x in traced.consts])[0]


def _log_free_density(prior: Distribution, free: Array) -> Array:
    constrain = biject_to(prior.support)
    return prior.log_prob(constrain(free)) + constrain.log_abs_det_jacobian(free, constrain(free))


class _Range(Part):
    prior: Distribution  # a part flattens it alike in every process, so the compiled code can be cached on disk


@jax.jit
def _tabulate(stated: _Range) -> tuple[Array, Array]:
    """The unconstrained density on a grid. Draws only place the grid: few distributions have a quantile function."""
    prior = stated.prior
    draws = biject_to(prior.support).inv(prior.sample(jax.random.key(0, impl="philox4x32"), (256,)))
    low, middle, high = jnp.quantile(draws, jnp.array([0.16, 0.5, 0.84]))
    grid = middle + (high - low) * jnp.sinh(jnp.linspace(-6, 6, 8001))
    return grid, jnp.nan_to_num(jnp.exp(_log_free_density(prior, grid)), posinf=0)


def _standardise(prior: Distribution) -> tuple[float, float]:
    """The unconstrained median and half of the central 68% range: a normal's own mean and deviation."""
    if type(prior) in (Normal, LogNormal):
        return float(prior.loc), float(prior.scale)
    with jax.enable_x64(True):
        grid, density = jax.device_get(_tabulate(_Range(prior)))
    mass = np.r_[0, np.cumsum((density[1:] + density[:-1]) * np.diff(grid))]
    low, middle, high = np.interp(special.ndtr([-1, 0, 1]) * mass[-1], mass, grid)
    return middle, (high - low) / 2
