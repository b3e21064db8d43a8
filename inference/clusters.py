"""The update of the clusters' means and covariances, and of the base measure that they share."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import multigammaln

from latentia.inference.random import Dice, log_gamma
from latentia.inference.shards import total
from latentia.inference.steps import grid_step, overrelax, overrelax_gamma
from latentia.models.bases import Base, NormalInverseWishart, as_matrix
from latentia.models.linalg import (
    cholesky,
    diagonal,
    factors,
    inverse_root,
    invert_lower,
    log_det,
    matmul,
    matvec,
    outer,
    stored,
)
from latentia.models.mixture import Mixture
from latentia.models.parts import Array, is_learned

OVERRELAXATION, AFRESH = 0.98, 0.12
"""Clusters that overlap trade members by a slow random walk, and updates that overshoot make its steps longer.

A share of them is drawn afresh all the same, since a value far out in a tail can't be reflected.
"""


class Moments(NamedTuple):
    """Sums over each (class, cluster). They are taken about its current mean, so that float32 doesn't cancel."""

    count: Array
    origin: Array
    first: Array
    second: Array


def moments(points: Array, labels: Array, clusters: Array, means: Array) -> Moments:
    """Objects with a negative label are left out."""
    n_classes, slots, dim = means.shape
    rows = jnp.concatenate([points - means[labels, clusters], jnp.ones_like(points[:, :1])], 1)
    index = jnp.where(labels >= 0, labels * slots + clusters, -1)
    sums = total(jax.ops.segment_sum(outer(stored(rows)), index, n_classes * slots))
    sums = sums.reshape(n_classes, slots, dim + 1, dim + 1)
    return Moments(sums[..., dim, dim], means, sums[..., dim, :dim], sums[..., :dim, :dim])


def bartlett_shapes(df: Array, dim: int) -> Array:
    return (df[..., None] - dim + 1 + jnp.arange(dim)) / 2


def bartlett(dice: Dice, log_gammas: Array) -> Array:
    """Lower triangular A such that A'A ~ Wishart(df, I), from gamma draws with those shapes."""
    *batch, dim = log_gammas.shape
    row, column = np.indices((dim, dim))
    entries = jnp.concatenate([jnp.exp(log_gammas / 2) * 2**0.5, dice.normal((*batch, dim * (dim - 1) // 2))], -1)
    return jnp.tril(entries[..., np.where(row > column, dim + row * (row - 1) // 2 + column, row)])


def update_hyper(
    dice: Dice, key: Array, base: Base, hyper: dict[str, Array], mixture: Mixture, whiten: Array, occupied: Array
) -> dict[str, Array]:
    """The base measure given the occupied clusters. Empty ones would only hold it back, and must be redrawn next."""
    hyper, dim, count = dict(hyper), mixture.mean.shape[-1], occupied.sum()

    def summed(values: Array) -> Array:
        return jnp.where(occupied.reshape(occupied.shape + (1,) * (values.ndim - 2)), values, 0).sum((0, 1))

    def step(name: str, shape: Array, rate: Array, power: int = 1) -> Array:
        """Update a value whose `power` has a gamma likelihood in each coordinate. One value may serve them all."""
        axes = None if jnp.ndim(hyper[name]) == 0 else ()
        width = jax.lax.rsqrt(jnp.broadcast_to(shape, (dim,)).sum(axes) + 0.5) / abs(power)

        def log_likelihood(value: Array) -> Array:
            return (shape * power * jnp.log(value) - rate * value**power).sum(axes)

        return grid_step(dice, getattr(base, name), log_likelihood, hyper[name], width)

    offset = mixture.mean - hyper["loc"]
    if is_learned(getattr(base, "kappa", None)):
        hyper["kappa"] = step("kappa", count / 2, summed(matvec(whiten, offset) ** 2) / 2)
    if is_learned(getattr(base, "spread", None)):
        hyper["spread"] = step("spread", count / 2, summed(offset**2) / 2, power=-2)

    precision = summed(matmul(whiten.mT, whiten))
    if is_learned(base.df):
        hyper |= _update_df(dice, base, hyper, count, precision, summed(log_det(mixture.tril)))
    if isinstance(base.scale, dist.Wishart):
        root = inverse_root(_rate(base.scale) + precision)
        log_gammas = log_gamma(key, bartlett_shapes(base.scale.concentration + count * hyper["df"], dim))
        root = matmul(root, bartlett(dice, log_gammas).mT)
        hyper["scale"] = matmul(root, root.mT)
    elif is_learned(base.scale):
        hyper["scale"] = step("scale", count * hyper["df"] / 2, diagonal(precision) / 2)
    return hyper


def _rate(prior: dist.Wishart) -> Array:
    whiten = invert_lower(prior.scale_tril)
    return matmul(whiten.mT, whiten)


def _log_stretched_prior(prior: dist.Distribution, scale: Array, ratio: Array) -> Array:
    """The log density of ratio x scale and the Jacobian of that stretch, up to a constant."""
    if isinstance(prior, dist.Wishart):
        return (prior.concentration * len(scale) * jnp.log(ratio) - ratio * (_rate(prior) * scale).sum()) / 2
    return prior.log_prob(ratio * scale).sum() + jnp.size(scale) * jnp.log(ratio)


def _update_df(
    dice: Dice, base: Base, hyper: dict[str, Array], count: Array, precision: Array, log_root: Array
) -> dict[str, Array]:
    """The clusters fix scale / df far better than either, so a learned scale moves in proportion."""
    dim = len(precision)
    scale = as_matrix(hyper["scale"], dim)
    root = cholesky(scale) if hyper["scale"].ndim == 2 else jnp.sqrt(scale)
    log_scale_root, trace = log_det(root), (scale * precision).sum()

    def log_likelihood(df: Array) -> Array:
        ratio, log_prior = 1.0, 0.0
        if is_learned(base.scale):
            ratio = df / hyper["df"]
            log_prior = _log_stretched_prior(base.scale, hyper["scale"], ratio)
        constant = df * (log_scale_root + dim / 2 * jnp.log(ratio / 2)) - multigammaln(df / 2, dim)
        return log_prior + count * constant - df * log_root - ratio * trace / 2

    df = grid_step(dice, base.df, log_likelihood, hyper["df"], 3 * jax.lax.rsqrt(count * dim * (dim + 1) + 4.0))
    return {"df": df, "scale": hyper["scale"] * (df / hyper["df"] if is_learned(base.scale) else 1)}


def draw_clusters(
    dice: Dice, base: Base, hyper: dict[str, Array], sums: Moments, whiten: Array, log_gammas: Array, overshoot: Array
) -> tuple[Array, Array]:
    """Every cluster's covariance factor given its mean, then its mean. An empty one is drawn from the base measure.

    `whiten` inverts the current factors, and `log_gammas` are fresh draws with the `covariance_shapes`.
    """
    dim, count = sums.first.shape[-1], sums.count[..., None]
    loc, strength = (
        hyper["loc"] - sums.origin,
        OVERRELAXATION * (overshoot & (count > 0) & (dice.uniform(count.shape) > AFRESH)),
    )
    conjugate = isinstance(base, NormalInverseWishart)
    scatter = sums.second + ((count > 0)[..., None] * hyper["kappa"] * outer(loc) if conjugate else 0)
    root, inverse = factors(as_matrix(hyper["scale"], dim) + scatter)
    current = stored(matmul(whiten, root))
    shapes = covariance_shapes(base, hyper, sums)
    log_gammas = overrelax_gamma(dice, shapes, jnp.log(diagonal(current) ** 2 / 2), log_gammas, strength)
    fresh = bartlett(dice, log_gammas)
    factor = jnp.where(jnp.eye(dim, dtype=bool), fresh, overrelax(current, fresh, strength[..., None]))
    whiten = stored(matmul(stored(factor), inverse))
    tril = invert_lower(whiten)

    noise = jnp.sqrt(1 - strength**2) * dice.normal(loc.shape)
    if conjugate:
        kappa = hyper["kappa"] + count
        offset = (1 + strength) * (hyper["kappa"] * loc + sums.first) / kappa + matvec(tril, noise) / jnp.sqrt(kappa)
    else:
        precision, prior = stored(matmul(whiten.mT, whiten)), 1 / hyper["spread"] ** 2
        root = inverse_root(as_matrix(prior, dim) + count[..., None] * precision)
        pull = stored((1 + strength) * (prior * loc + matvec(precision, sums.first)))
        offset = matvec(root, stored(matvec(root.mT, pull) + noise))
    return sums.origin + offset, tril


def covariance_shapes(base: Base, hyper: dict[str, Array], sums: Moments) -> Array:
    df = hyper["df"] + sums.count + (sums.count > 0) * isinstance(base, NormalInverseWishart)
    return bartlett_shapes(df, sums.first.shape[-1])
