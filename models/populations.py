"""Populations: how each class's hidden coordinates are spread. They differ only in their mixture weights."""

from typing import Annotated, Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from latentia.models.bases import Base, NormalInverseWishart, SemiConjugate
from latentia.models.mixture import Mixture
from latentia.models.parts import Array, Part, Value, require_above, require_count, sample_or_fix, static

FIRST_TRUNCATION = 20


class Population(Part):
    """Every class is a Gaussian mixture whose clusters come from one `base` measure."""

    base: Annotated[Any, Base] = None

    def check(self) -> None:
        if not isinstance(self.base, Base | None):
            raise TypeError(f"base must be NormalInverseWishart(...) or SemiConjugate(...); got {self.base!r}.")

    @property
    def n_slots(self) -> int:
        """How many clusters a class has room for."""
        return 1

    def resolve(self, centre: Array, variance: Array) -> Self:
        """Fill in the defaults from the coordinates' centre and variance: one number where axes mean nothing."""
        default = SemiConjugate() if np.ndim(variance) else NormalInverseWishart()
        return self.replace(base=(self.base or default).resolve(centre, variance))

    def sample_log_weights(self, n_classes: int) -> Array:
        return jnp.zeros((n_classes, 1))

    def sample(self, n_classes: int, dim: int) -> Mixture:
        """In a program: every class's mixture."""
        log_weights = self.sample_log_weights(n_classes)
        mixture = Mixture(log_weights, *self.base.sample(log_weights.shape, dim))
        numpyro.deterministic("cluster_log_weights", mixture.log_weights)
        numpyro.deterministic("cluster_mean", mixture.mean)
        return mixture

    def sites(self, hyper: dict[str, Array], mixture: Mixture) -> dict[str, Array]:
        """Values of the sites at which `sample` gives this mixture."""
        return self.base.sites(hyper, mixture.mean, mixture.tril)


class Gaussian(Population):
    """One Gaussian a class: the parametric hierarchy."""


class DirichletProcess(Population):
    """A Dirichlet-process mixture a class, by stick-breaking cut off after `truncation` sticks.

    Left out, the truncation grows until the last stick carries next to nothing. `concentration` (the paper's alpha)
    is shared by all classes: a number, or a prior, Gamma(1, 1) by default.
    """

    truncation: Any = static(default=None)
    concentration: Value = None

    def check(self) -> None:
        super().check()
        require_above("concentration", self.concentration)
        if self.truncation is not None:
            require_count("truncation", self.truncation, 2)

    @property
    def n_slots(self) -> int:
        return self.truncation

    def resolve(self, centre: Array, variance: Array) -> Self:
        resolved = super().resolve(centre, variance)
        return resolved.with_defaults(truncation=FIRST_TRUNCATION, concentration=dist.Gamma(1.0, 1.0))

    def sample_log_weights(self, n_classes: int) -> Array:
        concentration = sample_or_fix("concentration", self.concentration)
        # A stick v ~ Beta(1, concentration) rounds to 1 in float32, so the site is -log(1 - v).
        cuts = dist.Exponential(concentration).expand((n_classes, self.truncation - 1))
        cut = numpyro.sample("stick_cuts", cuts.to_event())
        return break_sticks(jnp.log(-jnp.expm1(-cut)), -cut)

    def sites(self, hyper: dict[str, Array], mixture: Mixture) -> dict[str, Array]:
        log_later = jax.lax.cumlogsumexp(mixture.log_weights, axis=1, reverse=True)[:, 1:]
        return super().sites(hyper, mixture) | {"stick_cuts": jax.nn.softplus(mixture.log_weights[:, :-1] - log_later)}


class FiniteMixture(Population):
    """A mixture of `n_clusters` Gaussians a class, whose weights are Dirichlet(`concentration` / `n_clusters`).

    `concentration` is shared by all classes, and means what it does in a Dirichlet process, which is the limit of many
    clusters: a small one leaves clusters empty. By default its prior is Gamma(2, 2 / `n_clusters`), about flat weights.
    """

    n_clusters: int = static(default=3)
    concentration: Value = None

    def check(self) -> None:
        super().check()
        require_count("n_clusters", self.n_clusters, 2)
        require_above("concentration", self.concentration)

    @property
    def n_slots(self) -> int:
        return self.n_clusters

    def resolve(self, centre: Array, variance: Array) -> Self:
        return super().resolve(centre, variance).with_defaults(concentration=dist.Gamma(2.0, 2 / self.n_clusters))

    def sample_log_weights(self, n_classes: int) -> Array:
        share = sample_or_fix("concentration", self.concentration) / self.n_clusters
        # Small Dirichlet weights underflow, so they are made in logs: Gamma(a) is Gamma(a + 1) exp(-Exponential / a).
        shape = n_classes, self.n_clusters
        mass = numpyro.sample("weight_masses", dist.Gamma(share + 1).expand(shape).to_event())
        cut = numpyro.sample("weight_cuts", dist.Exponential().expand(shape).to_event())
        return jax.nn.log_softmax(jnp.log(mass) - cut / share)

    def sites(self, hyper: dict[str, Array], mixture: Mixture) -> dict[str, Array]:
        share, log_weights = hyper["concentration"] / self.n_clusters, mixture.log_weights
        cut = 0.5 + share * (log_weights.max(1, keepdims=True) - log_weights)
        return super().sites(hyper, mixture) | {"weight_masses": jnp.full_like(cut, share + 1), "weight_cuts": cut}


def break_sticks(log_taken: Array, log_left: Array) -> Array:
    """Log weights from log v and log(1 - v) of all sticks but the last, which takes what remains."""
    zero = jnp.zeros_like(log_taken[..., :1])
    return jnp.concatenate([log_taken, zero], -1) + jnp.concatenate([zero, jnp.cumsum(log_left, -1)], -1)
