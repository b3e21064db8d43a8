"""Populations: how each class's hidden coordinates are spread. They differ only in their mixture weights."""

from typing import Any, Self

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

    base: Any = None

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


def break_sticks(log_taken: Array, log_left: Array) -> Array:
    """Log weights from log v and log(1 - v) of all sticks but the last, which takes what remains."""
    zero = jnp.zeros_like(log_taken[..., :1])
    return jnp.concatenate([log_taken, zero], -1) + jnp.concatenate([zero, jnp.cumsum(log_left, -1)], -1)
