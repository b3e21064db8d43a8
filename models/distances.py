"""The distance model of Saint Pierre: noisy distances between hidden coordinates."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import erf
from numpyro.distributions import constraints

from latentia.models.linalg import LOG_TWO_PI
from latentia.models.mixture import UNLABELLED, ClassMixture, log_membership, sample_log_class_weights
from latentia.models.parts import Array, Part, Value, is_learned, require_above, static
from latentia.models.populations import Population

SCALES = ("shared", "within_between", "per_class")


class DistanceError(Part):
    """An observed distance is normal about the true one, truncated to be positive.

    `scale` says how many standard deviations there are: one ("shared"), one within classes and one between them
    ("within_between"), or one within each class and one between ("per_class"). Each is `floor` plus a draw from
    `prior`, both in units of the typical distance. The floor keeps exactly Euclidean distances from driving it to 0.
    """

    scale: str = static(default="within_between")
    prior: Value = None
    floor: float = 1e-3

    def check(self) -> None:
        if self.scale not in SCALES:
            raise ValueError(f"scale must be one of {SCALES}; got {self.scale!r}.")
        if self.prior is not None and not (is_learned(self.prior) and self.prior.shape() == ()):
            raise TypeError(f"prior must be a NumPyro distribution of one number; got {self.prior!r}.")
        require_above("the error scale", self.prior)
        require_above("floor", self.floor)

    def resolve(self, n_classes: int) -> Self:
        return self.with_defaults(prior=dist.HalfNormal(0.5)).replace(scale=self.scale if n_classes > 1 else "shared")

    def n_scales(self, n_classes: int) -> int:
        return {"shared": 1, "within_between": 2, "per_class": n_classes + 1}[self.scale]

    def of_pairs(self, values: Array, first: Array, second: Array) -> Array:
        """Of one value for each scale, between classes last, the one for pairs with these labels."""
        if self.scale == "shared":
            return values[0]
        return jnp.where(first == second, values[first] if self.scale == "per_class" else values[0], values[-1])

    def log_density(self, observed: Array, true: Array, scale: Array) -> Array:
        # A true distance is never negative, so the truncation keeps at least half of the mass and needs no care.
        kept = (1 + erf(true / scale * 0.5**0.5)) / 2
        return -0.5 * (((observed - true) / scale) ** 2 + LOG_TWO_PI) - jnp.log(scale * kept)

    def sample(self, key: Array, true: Array, scale: Array, shape: tuple[int, ...]) -> Array:
        return true + scale * jax.random.truncated_normal(key, -true / scale, jnp.inf, shape)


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
