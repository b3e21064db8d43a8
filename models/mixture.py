"""The Gaussian mixture that every population is, and its NumPyro distribution."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import logsumexp
from numpyro.distributions import constraints

from latentia.models.linalg import LOG_TWO_PI, batch_last, invert_lower, log_det, matmul, matvec, squared_norm
from latentia.models.parts import Array

UNLABELLED = -1
"""The class index of an object whose class is unknown."""


class Mixture(NamedTuple):
    """Leading axes are usually (class, cluster)."""

    log_weights: Array  # (..., cluster)
    mean: Array  # (..., cluster, dim)
    tril: Array  # (..., cluster, dim, dim), the Cholesky factor of each covariance

    def take(self, index: Any) -> "Mixture":
        return Mixture(*(part[index] for part in self))

    @property
    def covariance(self) -> Array:
        return matmul(self.tril, self.tril.mT)

    def log_density(self, points: Array) -> Array:
        """log N(point; mean, covariance), with points and clusters broadcast against each other."""
        white = matvec(invert_lower(self.tril), points - self.mean)
        return -log_det(self.tril) - 0.5 * (squared_norm(white) + points.shape[-1] * LOG_TWO_PI)

    def log_joint(self, points: Array) -> Array:
        """log p(point, cluster | class) as (class, cluster, point)."""
        whiten, offsets = invert_lower(self.tril), batch_last(points, 1) - self.mean[..., None]
        squares = squared_norm(matmul(whiten, offsets).mT)
        return (self.log_weights - log_det(self.tril))[..., None] - 0.5 * (squares + points.shape[-1] * LOG_TWO_PI)


def log_membership(labels: Array, log_class_weights: Array) -> Array:
    """log p(class) for each object: certain where it has a label, the class weights where it has none."""
    known = jnp.where(labels[:, None] == jnp.arange(len(log_class_weights)), 0.0, -jnp.inf)
    return jnp.where(labels[:, None] == UNLABELLED, log_class_weights, known)


def sample_log_class_weights(labels: Array, n_classes: int) -> Array:
    """In a program: how common each class is. It matters, and is a site, only when some labels are unknown."""
    known = labels[labels != UNLABELLED]
    if len(known) == len(labels) or n_classes == 1:
        return jnp.full(n_classes, -jnp.log(n_classes))
    weights = numpyro.sample("class_weights", dist.Dirichlet(jnp.ones(n_classes)))
    numpyro.sample("known_labels", dist.Categorical(weights).expand([len(known)]).to_event(), obs=known)
    return jnp.log(weights)


class ClassMixture(dist.Distribution):
    """Each object's coordinates, with its cluster, and its class if unknown, summed out."""

    support = constraints.real_vector
    pytree_data_fields = ("mixture", "membership")

    def __init__(self, mixture: Mixture, membership: Array) -> None:
        self.mixture, self.membership = mixture, membership
        super().__init__(membership.shape[:1], mixture.mean.shape[-1:], validate_args=False)

    def log_prob(self, value: Array, intermediates: Any = None) -> Array:
        def density(points: Array) -> Array:
            return logsumexp(self.membership.T[:, None] + self.mixture.log_joint(points), axis=(0, 1))

        return jnp.vectorize(density, signature="(n,d)->(n)")(value)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        class_key, cluster_key, point_key = jax.random.split(key, 3)
        labels = jax.random.categorical(class_key, self.membership, shape=sample_shape + self.batch_shape)
        chosen = self.mixture.take((labels, jax.random.categorical(cluster_key, self.mixture.log_weights[labels])))
        return chosen.mean + matvec(chosen.tril, jax.random.normal(point_key, chosen.mean.shape))
