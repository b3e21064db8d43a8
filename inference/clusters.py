"""The update of the clusters' means and covariances, and of the base measure that they share."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.scipy.special import multigammaln

from latentia.inference.random import grid_step, log_gamma, normal
from latentia.models.bases import Base, NormalInverseWishart, as_matrix
from latentia.models.linalg import cholesky, inverse_root, invert_lower, log_det, matmul, matvec, outer
from latentia.models.mixture import Mixture
from latentia.models.parts import Array, is_learned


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
    sums = jax.ops.segment_sum(outer(rows), index, n_classes * slots).reshape(n_classes, slots, dim + 1, dim + 1)
    return Moments(sums[..., dim, dim], means, sums[..., dim, :dim], sums[..., :dim, :dim])


def bartlett(key: Array, df: Array, dim: int) -> Array:
    """Lower triangular A such that A'A ~ Wishart(df, I)."""
    diagonal_key, lower_key = jax.random.split(key)
    diagonal = jnp.exp(log_gamma(diagonal_key, (df[..., None] - dim + 1 + jnp.arange(dim)) / 2) / 2) * 2**0.5
    return jnp.tril(normal(lower_key, (*df.shape, dim, dim)), -1) + diagonal[..., None] * jnp.eye(dim)


def update_hyper(
    key: Array, base: Base, hyper: dict[str, Array], mixture: Mixture, occupied: Array
) -> dict[str, Array]:
    """The base measure given the occupied clusters. Empty ones would only hold it back, and must be redrawn next."""
    mean_key, df_key, scale_key = jax.random.split(key, 3)
    hyper, dim, count = dict(hyper), mixture.mean.shape[-1], occupied.sum()

    def total(values: Array) -> Array:
        return jnp.where(occupied.reshape(occupied.shape + (1,) * (values.ndim - 2)), values, 0).sum((0, 1))

    def step(key: Array, name: str, shape: Array, rate: Array, power: int = 1) -> Array:
        """Update a value whose `power` has a gamma likelihood in each coordinate. One value may serve them all."""
        axes = None if jnp.ndim(hyper[name]) == 0 else ()
        width = jax.lax.rsqrt(jnp.broadcast_to(shape, (dim,)).sum(axes) + 0.5) / abs(power)

        def log_likelihood(value: Array) -> Array:
            return (shape * power * jnp.log(value) - rate * value**power).sum(axes)

        return grid_step(key, getattr(base, name), log_likelihood, hyper[name], width)

    whiten, offset = invert_lower(mixture.tril), mixture.mean - hyper["loc"]
    if is_learned(getattr(base, "kappa", None)):
        hyper["kappa"] = step(mean_key, "kappa", count / 2, total(matvec(whiten, offset) ** 2) / 2)
    if is_learned(getattr(base, "spread", None)):
        hyper["spread"] = step(mean_key, "spread", count / 2, total(offset**2) / 2, power=-2)

    precision = total(matmul(whiten.mT, whiten))
    if is_learned(base.df):
        hyper |= _update_df(df_key, base, hyper, count, precision, total(log_det(mixture.tril)))
    if isinstance(base.scale, dist.Wishart):
        root = inverse_root(_rate(base.scale) + precision)
        root = matmul(root, bartlett(scale_key, base.scale.concentration + count * hyper["df"], dim).mT)
        hyper["scale"] = matmul(root, root.mT)
    elif is_learned(base.scale):
        hyper["scale"] = step(scale_key, "scale", count * hyper["df"] / 2, jnp.diag(precision) / 2)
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
    key: Array, base: Base, hyper: dict[str, Array], count: Array, precision: Array, log_root: Array
) -> dict[str, Array]:
    """The clusters fix scale / df far better than either, so a learned scale moves in proportion."""
    dim = len(precision)
    scale = as_matrix(hyper["scale"], dim)
    log_scale_root, trace = log_det(cholesky(scale)), (scale * precision).sum()

    def log_likelihood(df: Array) -> Array:
        ratio, log_prior = 1.0, 0.0
        if is_learned(base.scale):
            ratio = df / hyper["df"]
            log_prior = _log_stretched_prior(base.scale, hyper["scale"], ratio)
        constant = df * (log_scale_root + dim / 2 * jnp.log(ratio / 2)) - multigammaln(df / 2, dim)
        return log_prior + count * constant - df * log_root - ratio * trace / 2

    df = grid_step(key, base.df, log_likelihood, hyper["df"], 3 * jax.lax.rsqrt(count * dim * (dim + 1) + 4.0))
    return {"df": df, "scale": hyper["scale"] * (df / hyper["df"] if is_learned(base.scale) else 1)}


def draw_clusters(key: Array, base: Base, hyper: dict[str, Array], sums: Moments) -> tuple[Array, Array]:
    """Every cluster's mean and covariance factor. An empty cluster gets a fresh draw from the base measure."""
    covariance_key, mean_key = jax.random.split(key)
    dim, count = sums.first.shape[-1], sums.count[..., None]
    loc, noise = hyper["loc"] - sums.origin, normal(mean_key, sums.first.shape)

    def draw_tril(scatter: Array) -> Array:
        root = cholesky(as_matrix(hyper["scale"], dim) + scatter)
        return matmul(root, invert_lower(bartlett(covariance_key, hyper["df"] + sums.count, dim)))

    if isinstance(base, NormalInverseWishart):
        kappa = hyper["kappa"] + count
        average = sums.first / jnp.maximum(count, 1)
        pull = hyper["kappa"] * count / kappa
        tril = draw_tril(sums.second - count[..., None] * outer(average) + pull[..., None] * outer(average - loc))
        offset = (hyper["kappa"] * loc + sums.first) / kappa + matvec(tril, noise) / jnp.sqrt(kappa)
    else:
        # The covariance given the current mean, then the mean given the covariance.
        tril = draw_tril(sums.second)
        whiten, prior = invert_lower(tril), hyper["spread"] ** -2.0
        precision = matmul(whiten.mT, whiten)
        root = inverse_root(as_matrix(prior, dim) + count[..., None] * precision)
        offset = matvec(root, matvec(root.mT, prior * loc + matvec(precision, sums.first)) + noise)
    return sums.origin + offset, tril
