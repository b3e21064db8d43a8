"""Base measures: the prior of each cluster's mean and covariance, shared by all classes."""

from typing import Any, Self

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import multigammaln
from numpyro.distributions import constraints, transforms

from latentia.models.linalg import cholesky, invert_lower, log_det, matmul, matvec
from latentia.models.parts import Array, Part, Value, is_learned, require_above, sample_or_fix


def as_matrix(scale: Array, dim: int) -> Array:
    """A number or a vector stands for a diagonal matrix."""
    return scale if jnp.ndim(scale) == 2 else scale * jnp.eye(dim)


class InverseWishartFactor(dist.InverseWishartCholesky):
    """NumPyro's distribution, with a density that avoids batched LAPACK calls: see `linalg`."""

    def log_prob(self, value: Array, intermediates: Any = None) -> Array:
        df, dim = self.concentration, value.shape[-1]
        constant = df * log_det(self.scale_tril) + dim * (1 - df / 2) * np.log(2) - multigammaln(df / 2, dim)
        powers = (df[..., None] + 1 + np.arange(dim)) * jnp.log(jnp.diagonal(value, axis1=-2, axis2=-1))
        return constant - powers.sum(-1) - (matmul(invert_lower(value), self.scale_tril) ** 2).sum((-2, -1)) / 2


class Base(Part):
    """Cluster covariance ~ InverseWishart(df, scale), and cluster mean ~ Normal(loc, as a subclass says).

    `loc` (the paper's mu_0) is a number or a vector; left out, it is the centre of the data. `df` (nu) and `scale`
    (Lambda) are fixed by a number, learned under a distribution, or learned under a default that scales with the
    data. A fixed `scale` may be a vector (a diagonal) or a matrix; a learned one may have a `Wishart` prior.
    """

    loc: Value = None
    df: Value = None
    scale: Value = None

    def check(self) -> None:
        if is_learned(self.loc):
            raise ValueError("loc must be a number or a vector: it is not learned.")
        if np.ndim(self.scale) == 2:
            if not (np.allclose(self.scale, np.transpose(self.scale)) and np.linalg.eigvalsh(self.scale)[0] > 0):
                raise ValueError("A scale matrix must be symmetric and positive definite.")
        elif not isinstance(self.scale, dist.Wishart):
            require_above("scale", self.scale)

    def resolve(self, centre: Array, variance: Array) -> Self:
        """Fill in the defaults. A single `variance` for all coordinates asks for a prior that rotation leaves alone."""
        dim = len(centre)
        require_above("df", self.df, dim - 1)
        for name, value in vars(self).items():
            shape = value.shape() if is_learned(value) else np.shape(value)
            if any(size != dim for size in shape) or len(shape) > {"scale": 2, "loc": 1, "spread": 1}.get(name, 0):
                raise ValueError(f"{name} has shape {shape}, which does not suit {dim} coordinates.")
        # The mean covariance is scale / (df - dim - 1): about half of the data's variance under these defaults.
        excess = 2.0 * (dim + 2)
        shift = transforms.AffineTransform(dim + 1.0, 1.0, domain=constraints.positive)
        df = dist.TransformedDistribution(dist.LogNormal(np.log(excess), 1.0), shift)
        typical = variance * excess / 2
        if np.ndim(variance):
            scale = dist.Gamma(1.0, 1 / typical)
        else:
            scale = dist.Wishart(dim + 2.0, scale_tril=np.eye(dim) * np.sqrt(typical / (dim + 2)), validate_args=False)
        resolved = self.with_defaults(loc=centre, df=df, scale=scale)
        fixed = {name: value for name, value in vars(resolved).items() if value is not None and not is_learned(value)}
        return resolved.replace(**{name: np.asarray(value, float) for name, value in fixed.items()})

    def mean_tril(self, hyper: dict[str, Array], tril: Array) -> Array:
        """The Cholesky factor of the prior covariance of a cluster's mean, given that of its own covariance."""
        raise NotImplementedError

    def sample(self, shape: tuple[int, ...], dim: int) -> tuple[Array, Array]:
        """In a program: the means and the covariances' Cholesky factors."""
        hyper = {name: sample_or_fix(name, value) for name, value in sorted(vars(self).items())}
        covariance = InverseWishartFactor(hyper["df"], scale_tril=cholesky(as_matrix(hyper["scale"], dim)))
        tril = numpyro.sample("cluster_tril", covariance.expand(shape).to_event())
        offset = numpyro.sample("cluster_offset", dist.Normal().expand((*shape, dim)).to_event())
        return hyper["loc"] + matvec(self.mean_tril(hyper, tril), offset), tril

    def sites(self, hyper: dict[str, Array], mean: Array, tril: Array) -> dict[str, Array]:
        """Values of the sites at which `sample` gives these clusters."""
        offset = matvec(invert_lower(self.mean_tril(hyper, tril)), mean - hyper["loc"])
        return hyper | {"cluster_tril": tril, "cluster_offset": offset}


class NormalInverseWishart(Base):
    """The paper's base measure: a cluster's mean has the cluster's own covariance divided by `kappa`."""

    kappa: Value = None

    def check(self) -> None:
        super().check()
        require_above("kappa", self.kappa)

    def resolve(self, centre: Array, variance: Array) -> Self:
        return super().resolve(centre, variance).with_defaults(kappa=dist.LogNormal(np.log(0.5), 1.5))

    def mean_tril(self, hyper: dict[str, Array], tril: Array) -> Array:
        return tril / jnp.sqrt(hyper["kappa"])


class SemiConjugate(Base):
    """Cluster means have their own standard deviation, `spread`, for each coordinate, whatever the covariances.

    It can learn that clusters differ in some parameters and agree in the rest, which matters when labels are few.
    """

    spread: Value = None

    def check(self) -> None:
        super().check()
        require_above("spread", self.spread)

    def resolve(self, centre: Array, variance: Array) -> Self:
        return super().resolve(centre, variance).with_defaults(spread=dist.LogNormal(np.log(variance / 2) / 2, 1.0))

    def mean_tril(self, hyper: dict[str, Array], tril: Array) -> Array:
        return jnp.broadcast_to(as_matrix(hyper["spread"], tril.shape[-1]), tril.shape)
