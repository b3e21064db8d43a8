"""The distance model of Saint Pierre: noisy distances between hidden coordinates."""

from collections.abc import Iterable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import erf, ndtri
from numpyro.distributions import constraints

from latentia.models.linalg import LOG_TWO_PI
from latentia.models.mixture import UNLABELLED, ClassMixture, log_membership, sample_log_class_weights
from latentia.models.parts import Array, Part, Value, is_learned, require_above, require_choice, static
from latentia.models.populations import Population

SCALES = ("shared", "within_between", "per_class")
TAILS = ("normal", "student")


class DistanceError(Part):
    """An observed distance, raised to `power`, scatters about the true one and is truncated to be positive.

    `scale` says how many scales of error there are: one ("shared"), one within classes and one between them
    ("within_between"), or one within each class and one between ("per_class"). `tails` is "normal", or "student" for
    Student's t with four degrees of freedom, which shrugs off gross outliers. What is left as None is chosen from the
    data. Each scale is `floor` plus a draw from `prior`, both in units of the typical distance: the floor keeps
    exactly Euclidean distances from driving it to 0.
    """

    scale: Any = static(default=None)
    tails: Any = static(default=None)
    power: Any = None
    prior: Value = None
    floor: float = 1e-3

    def check(self) -> None:
        for name, options in (("scale", SCALES), ("tails", TAILS)):
            require_choice(name, getattr(self, name), (None, *options))
        if self.prior is not None and not (is_learned(self.prior) and self.prior.shape() == ()):
            raise TypeError(f"prior must be a NumPyro distribution of one number; got {self.prior!r}.")
        if is_learned(self.power) or is_learned(self.floor):
            raise TypeError("power and floor must be numbers: they are not learned.")
        for name in ("power", "prior", "floor"):
            require_above(name, getattr(self, name))

    def resolve(self) -> Self:
        return self.with_defaults(tails="normal", power=1.0, prior=dist.HalfNormal(0.5))

    def scale_names(self, classes: Iterable[Any]) -> list[str]:
        if self.scale == "shared":
            return ["shared"]
        return [*([f"within {name}" for name in classes] if self.scale == "per_class" else ["within"]), "between"]

    def n_scales(self, n_classes: int) -> int:
        return len(self.scale_names(range(n_classes)))

    def of_pairs(self, values: Array, first: Array, second: Array) -> Array:
        """Of one value for each scale, the one for pairs with these labels."""
        if self.scale == "shared":
            return values[0]
        within = values[first] if self.scale == "per_class" else values[0]
        return (first == second) * within + (first != second) * values[-1]

    def transform(self, distances: Array) -> Array:
        """Distances as the rest of the model takes them."""
        return distances**self.power

    def log_slope(self, distances: Array) -> Array:
        """The log derivative of `transform`, held finite at zero."""
        return np.log(self.power) + (self.power - 1) * np.log(np.maximum(distances, self.floor))

    def log_density(self, observed: Array, true: Array, scale: Array) -> Array:
        error = (observed - true) / scale
        peak = (
            np.log(3 / 8) - 2.5 * jnp.log(1 + error**2 / 4) if self.tails == "student" else -(error**2 + LOG_TWO_PI) / 2
        )
        return peak - jnp.log(scale * self._kept(true / scale))

    def _kept(self, margin: Array) -> Array:
        """The mass above zero. A true distance is never negative, so this is at least a half, and needs no care."""
        if self.tails == "student":
            sine = margin / jnp.sqrt(4 + margin**2)
            return 0.5 + sine * (3 - sine**2) / 4
        return (1 + erf(margin * 0.5**0.5)) / 2

    def sample(self, key: Array, true: Array, scale: Array, shape: tuple[int, ...]) -> Array:
        above = self._kept(true / scale) * jax.random.uniform(key, shape, minval=1e-7)
        if self.tails == "student":
            sine = 2 * jnp.sin(jnp.arcsin(1 - 2 * above) / 3)
            return jnp.maximum(true + 2 * scale * sine * jax.lax.rsqrt(1 - sine**2), 0)
        return jnp.maximum(true - scale * ndtri(above), 0)


class NoisyDistance(dist.Distribution):
    support = constraints.nonnegative
    pytree_data_fields = ("error", "true", "scale")

    def __init__(self, error: DistanceError, true: Array, scale: Array) -> None:
        self.error, self.true, self.scale = error, true, scale
        super().__init__(jnp.shape(true), validate_args=False)

    def log_prob(self, value: Array, intermediates: Any = None) -> Array:
        return self.error.log_density(value, self.true, self.scale)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return self.error.sample(key, self.true, self.scale, sample_shape + self.batch_shape)


def safe_root(square: Array) -> Array:
    """A length from its square, with a zero gradient where two objects coincide, not NaN."""
    return jnp.sqrt(jnp.maximum(square, 1e-12))


class DistanceModel(Part):
    error: DistanceError
    population: Population
    n_classes: int = static()
    dim: int = static()


def distance_program(model: DistanceModel, first: Array, second: Array, distances: Array, labels: Array) -> None:
    """x ~ its class's population; the distance between objects `first` and `second` ~ error(|x - x'|)."""
    error, unknown = model.error, np.flatnonzero(labels == UNLABELLED)
    mixture = model.population.sample(model.n_classes, model.dim)
    log_class_weights = sample_log_class_weights(labels, model.n_classes)
    excess = numpyro.sample("error_excess", error.prior.expand([error.n_scales(model.n_classes)]).to_event())
    scales = numpyro.deterministic("error_scale", error.floor + excess)

    if len(unknown) and error.scale != "shared":
        # These labels meet in their pairs' scales, so they can't be summed out one at a time.
        with numpyro.plate("unlabelled", len(unknown)):
            drawn = numpyro.sample("unknown_labels", dist.Categorical(logits=log_class_weights))
        labels = jnp.asarray(labels).at[unknown].set(drawn)

    with numpyro.plate("object", len(labels)):
        points = numpyro.sample("coordinates", ClassMixture(mixture, log_membership(labels, log_class_weights)))

    with numpyro.plate("pair", len(distances)):
        true = safe_root(((points[first] - points[second]) ** 2).sum(-1))
        scale = error.of_pairs(scales, labels[first], labels[second])
        numpyro.sample("distances", NoisyDistance(error, true, scale), obs=distances)
