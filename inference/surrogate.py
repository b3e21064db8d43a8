"""A Gaussian stand-in for one object's likelihood. It only ever proposes: the true likelihood has the last word."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from latentia.models.linalg import (
    LOG_TWO_PI,
    apply_last,
    batch_last,
    factors,
    log_det,
    log_overlap,
    matvec,
    solve_last,
    square_last,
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

    @classmethod
    def flat(cls, n_classed: int, dim: int) -> "Surrogate":
        """One that leaves the population as it is, and the nuisances a little wider than their ranges."""
        deviation = jnp.where(jnp.arange(dim) < n_classed, 20.0, 1.3)
        return cls(jnp.zeros(dim), jnp.diag(deviation), jnp.diag(1 / deviation))

    @property
    def covariance(self) -> Array:
        return jnp.moveaxis(square_last(batch_last(self.root, 2)), (0, 1), (-2, -1))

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
        dim, (noise, loc, mean) = mean.shape[-1], (batch_last(x, 1) for x in (noise, self.loc, mean))
        root, tril = batch_last(self.root, 2), batch_last(tril, 2)
        mine, theirs = loc + apply_last(root, noise[dim:]), mean + apply_last(tril, noise[:dim])
        covariance = square_last(root)[:, :dim]
        pull = solve_last(covariance[:dim] + square_last(tril), theirs - mine[:dim])
        return jnp.moveaxis(mine + apply_last(covariance, pull), 0, -1)

    def noise_size(self, dim: int) -> int:
        return dim + self.loc.shape[-1]


def _steadied(information: Array) -> Array:
    """Positive definite even after float32 rounding."""
    return information * (1 + 1e-5 * jnp.eye(information.shape[-1]))


def _where(condition: Array, new: Array, old: Array) -> Array:
    return jnp.where(condition.reshape(condition.shape + (1,) * (new.ndim - condition.ndim)), new, old)


class Summit(NamedTuple):
    """The best point of a climb."""

    point: Array
    height: Array  # the log likelihood plus the log prior; -inf if the expansion is nowhere finite
    expansion: tuple[Array, Array, Array]
    going: Array  # whether the steps ran out first


def ascend(expand: Expansion, start: Array, prior_precision: Array, max_steps: Array, reach: float) -> Summit:
    """Towards the mode under a centred normal prior, by Fisher scoring with Marquardt's damping.

    Leading axes of `start` are separate problems. The first step only evaluates it, and no later one moves a coordinate
    further than `reach`.
    """
    shape, dim = start.shape[:-1], start.shape[-1]

    def step(carry: tuple) -> tuple:
        best, candidate, damping, count = carry
        expansion = value, gradient, information = expand(candidate)
        height = value - 0.5 * (candidate * matvec(prior_precision, candidate)).sum(-1)
        better = (
            jnp.isfinite(height + gradient.sum(-1) + information.sum((-2, -1))) & (height > best.height) & best.going
        )
        best = jax.tree.map(partial(_where, better), Summit(candidate, height, expansion, best.going), best)
        damping = jnp.where(better, damping / 4, jnp.maximum(8 * damping, 0.1))
        slope = best.expansion[1] - matvec(prior_precision, best.point)
        curvature = _steadied(best.expansion[2] + prior_precision) * (1 + damping[..., None, None] * jnp.eye(dim))
        move = jnp.moveaxis(solve_last(batch_last(curvature, 2), batch_last(slope, 1)), 0, -1)
        best = best._replace(going=best.going & ((move * slope).sum(-1) > 2e-3))
        move /= jnp.maximum(jnp.abs(move).max(-1, keepdims=True) / reach, 1)
        return best, best.point + move, damping, count + 1

    level = jnp.zeros(shape, start.dtype)
    blank = level - jnp.inf, jnp.zeros_like(start), jnp.zeros((*shape, dim, dim), start.dtype)
    first = Summit(start, level - jnp.inf, blank, level == 0), start, level + 0.1, 0
    return jax.lax.while_loop(lambda carry: carry[0].going.any() & (carry[3] < max_steps), step, first)[0]


def climb(expand: Expansion, start: Array, prior_precision: Array, max_steps: int) -> tuple[Array, Array]:
    """The mode and its log density, by steps of any length."""
    return ascend(expand, start, prior_precision, max_steps, jnp.inf)[:2]


def linearise(expand: Expansion, point: Array, ridge: Array) -> Surrogate:
    """The surrogate with the likelihood's slope and information here. `ridge` bounds what it leaves unmeasured."""
    _, gradient, information = expand(point)
    usable = jnp.isfinite(gradient.sum(-1) + information.sum((-2, -1)))
    whiten, root = (factor.mT for factor in factors(_steadied(_where(usable, information, 0) + ridge)))
    return Surrogate(point + matvec(root, matvec(root.mT, _where(usable, gradient, 0))), root, whiten)
