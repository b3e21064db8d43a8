"""A Gaussian stand-in for one object's likelihood. It only ever proposes: the true likelihood has the last word."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from latentia.models.linalg import (
    LOG_TWO_PI,
    cholesky,
    inverse_root,
    invert_lower,
    log_det,
    log_overlap,
    matmul,
    matvec,
    squared_norm,
)
from latentia.models.parts import Array

Expansion = Callable[[Array], tuple[Array, Array, Array]]
"""From coordinates to the log likelihood, its gradient and the Fisher information."""


class Surrogate(NamedTuple):
    """As if `loc` had been observed, with normal errors of covariance `root` x `root`'."""

    loc: Array
    root: Array  # upper triangular
    whiten: Array  # the inverse of root

    @property
    def covariance(self) -> Array:
        return matmul(self.root, self.root.mT)

    def widen(self, factor: Array) -> "Surrogate":
        return Surrogate(self.loc, self.root * factor, self.whiten / factor)

    def log_density(self, point: Array) -> Array:
        white = matvec(self.whiten, point - self.loc)
        return log_det(self.whiten) - 0.5 * (squared_norm(white) + self.loc.shape[-1] * LOG_TWO_PI)

    def log_marginal(self, mean: Array, covariance: Array) -> Array:
        """The surrogate's integral against clusters, which cover its leading coordinates."""
        dim = mean.shape[-1]
        return log_overlap(mean, covariance, self.loc[..., :dim], self.covariance[..., :dim, :dim])

    def draw(self, noise: Array, mean: Array, tril: Array) -> Array:
        """A draw from the surrogate times a cluster, from `noise_size` standard normals, by Matheron's rule."""
        dim, covariance = mean.shape[-1], self.covariance
        mine, theirs = self.loc + matvec(self.root, noise[..., dim:]), mean + matvec(tril, noise[..., :dim])
        root = inverse_root(covariance[..., :dim, :dim] + matmul(tril, tril.mT))
        return mine + matvec(covariance[..., :dim], matvec(root, matvec(root.mT, theirs - mine[..., :dim])))

    def noise_size(self, dim: int) -> int:
        return dim + self.loc.shape[-1]


def _steadied(information: Array) -> Array:
    """Positive definite even after float32 rounding."""
    return information * (1 + 1e-5 * jnp.eye(len(information)))


def climb(expand: Expansion, start: Array, prior_precision: Array, max_steps: int) -> tuple[Array, Array]:
    """The mode under a centred normal prior and its log density, by Fisher scoring with Marquardt's damping."""

    def evaluate(point: Array) -> tuple[Array, Array, Array, Array]:
        value, gradient, information = expand(point)
        pull = matvec(prior_precision, point)
        value -= 0.5 * (point * pull).sum()
        usable = jnp.isfinite(value + gradient.sum() + information.sum())
        return point, jnp.where(usable, value, -jnp.inf), gradient - pull, information + prior_precision

    def step(carry: tuple) -> tuple:
        best, candidate, damping, _, count = carry
        tried = evaluate(candidate)
        better = tried[1] > best[1]
        best = point, _, gradient, information = jax.tree.map(lambda new, old: jnp.where(better, new, old), tried, best)
        damping = jnp.where(better, damping / 4, jnp.maximum(8 * damping, 0.1))
        root = inverse_root(_steadied(information) * (1 + damping * jnp.eye(len(point))))
        white = matvec(root.mT, gradient)
        return best, point + matvec(root, white), damping, (white**2).sum(), count + 1

    unknown = start, jnp.array(-jnp.inf, start.dtype), jnp.zeros_like(start), prior_precision
    first = unknown, start, jnp.array(0.1, start.dtype), jnp.array(jnp.inf, start.dtype), 0
    best = jax.lax.while_loop(lambda carry: (carry[3] > 2e-3) & (carry[4] < max_steps), step, first)[0]
    return best[0], best[1]


def linearise(expand: Expansion, point: Array, ridge: Array) -> Surrogate:
    """The surrogate with the likelihood's slope and information here. `ridge` bounds what it leaves unmeasured."""
    _, gradient, information = expand(point)
    usable = jnp.isfinite(gradient.sum() + information.sum())
    tril = cholesky(_steadied(jnp.where(usable, information, 0) + ridge))
    root = invert_lower(tril).mT
    return Surrogate(point + matvec(root, matvec(root.mT, jnp.where(usable, gradient, 0))), root, tril.mT)
