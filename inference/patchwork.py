"""A weighted sum of surrogates, for a likelihood that is skewed or has several modes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from latentia.inference.surrogate import Surrogate
from latentia.models.linalg import apply_last, batch_last, matmul
from latentia.models.parts import Array


class Patchwork(NamedTuple):
    """The last axes are (patch, object), so that XLA vectorises over the objects."""

    log_heights: Array  # of each weighted patch at its own centre
    loc: Array
    root: Array
    whiten: Array

    @staticmethod
    @jax.jit
    def join(patches: Surrogate, anchors: Array, log_likelihood: Array) -> "Patchwork":
        """From (object, patch, ...) arrays, weighted to match the likelihood at the anchors. Twins share a weight."""
        gaps = anchors[:, None] - patches.loc[:, :, None]
        squares = (matmul(gaps, patches.whiten.mT) ** 2).sum(-1) / 2
        own = jnp.diagonal(squares, axis1=1, axis2=2)
        log_heights = log_likelihood + own - jnp.log(jnp.exp(jnp.minimum(own[..., None] - squares, 0)).sum(1))
        log_heights = jnp.nan_to_num(log_heights, nan=-1e30, posinf=-1e30, neginf=-1e30)
        parts = log_heights - log_heights.max(1, keepdims=True), *patches
        return Patchwork(*(jnp.moveaxis(x, (0, 1), (-1, -2)) for x in parts))

    def squares(self, points: Array) -> Array:
        """Half the squared Mahalanobis distance from each patch to each object's point."""
        return sum(apply_last(self.whiten, batch_last(points, 1)[:, None] - self.loc) ** 2) / 2

    def log_terms(self, points: Array, width: Array) -> Array:
        """Each patch's share of the sum, when all are widened alike."""
        return self.log_heights - self.squares(points) / width**2

    def log_even(self, points: Array) -> Array:
        """The log density of a draw from a patch taken at random, up to a constant."""
        log_dets = sum(jnp.log(self.whiten[k, k]) for k in range(len(self.loc)))
        return jax.nn.logsumexp(log_dets - self.squares(points), 0)

    def take(self, patch: Array) -> Surrogate:
        """For each object, the patch with this index."""

        def pick(x: Array) -> Array:
            found = x[..., 0, :]
            for k in range(1, len(self.log_heights)):
                found = jnp.where(patch == k, x[..., k, :], found)
            return jnp.moveaxis(found, -1, 0)

        return Surrogate(*map(pick, self[1:]))
