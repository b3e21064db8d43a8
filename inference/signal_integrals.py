"""Integrating signals' likelihoods against one mixture, by importance sampling that works harder where it must."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from latentia.inference.integrals import narrow_and_wide, propose, weigh
from latentia.inference.random import make_key
from latentia.inference.signal_blocks import Batch, take_rows
from latentia.inference.signal_fit import Fits, patch
from latentia.inference.surrogate import Surrogate
from latentia.models.mixture import Mixture
from latentia.models.parts import Array, Part
from latentia.models.signals import SignalModel

CLUSTERS = 512
"""The size of every mixture that is integrated against, so that all share the compiled code."""
POINTS = 64
PATCHES = 8
PATCH_POINTS = 32


class Cloud(NamedTuple):
    """Weighted points, as (signal, point, ...). The weights' sum estimates the integral."""

    coordinates: Array
    parameters: Array
    log_weights: Array

    @property
    def log_total(self) -> Array:
        return special.logsumexp(self.log_weights.astype(float), 1)

    @property
    def weights(self) -> Array:
        log_weights = np.maximum(self.log_weights.astype(float), -1e300)
        return special.softmax(log_weights, 1)

    @property
    def error(self) -> Array:
        """The relative standard error. Points come in mirrored pairs, and in runs of 16 from one proposal."""
        pairs = self.weights.reshape(len(self.log_weights), -1, 8, 2).sum(3)
        return np.sqrt(8 * pairs.var(2, ddof=1).sum(1))

    def resample(self, size: int) -> tuple[Array, Array]:
        """An index of `size` points a signal, by systematic resampling."""
        cumulative, rows = self.weights.cumsum(1), np.arange(len(self.log_weights))[:, None]
        places = np.searchsorted((cumulative + 2 * rows).ravel(), (np.arange(size) + 0.5) / size + 2 * rows)
        return rows, places - rows * cumulative.shape[1]

    def anchors(self, fits: Fits) -> Array:
        """Where to linearise the likelihood next: at its modes, and for the rest where these points have weight."""
        anchors = self.coordinates[self.resample(PATCHES)]
        found = np.isfinite(fits.log_mass)[..., None]
        anchors[:, : found.shape[1]] = np.where(found, fits.mode, anchors[:, : found.shape[1]])
        return anchors


class Integrand(Part):
    model: SignalModel
    noise: dict[str, Array]
    mixture: Mixture  # of one class

    def _cloud(self, batch: Batch, points: Array, log_proposal: Array) -> Cloud:
        likelihood = jax.vmap(lambda x: self.model.log_likelihood(x, self.noise, *batch))
        log_likelihood = jax.lax.map(likelihood, points.swapaxes(0, 1).reshape(-1, 8, *points.shape[::2]))
        log_weights = weigh(log_likelihood.reshape(-1, len(points)).T, log_proposal)
        return Cloud(points, self.model.curve.parameters(points), log_weights)

    def quick(self, key: Array, batch: Batch, fits: Fits) -> Cloud:
        """From the surrogate at the best mode. Every signal gets the same random numbers, whatever its batch."""
        return batch.map(partial(_quick, self, key), fits.best.surrogate)

    def thorough(self, key: Array, batch: Batch, fits: Fits, last: Cloud) -> Cloud:
        """From patches at all the modes and where the `last` points had weight, and from the mixture itself."""
        return batch.map(
            lambda block, anchors: _thorough(self, key, block, patch(self.model, self.noise, block, anchors)[0]),
            last.anchors(fits),
        )


@jax.jit
def _quick(integrand: Integrand, key: Array, batch: Batch, surrogate: Surrogate) -> Cloud:
    found = jax.vmap(lambda one: propose(key, *narrow_and_wide(one, POINTS), integrand.mixture))(surrogate)
    return integrand._cloud(batch, *found)


@jax.jit
def _thorough(integrand: Integrand, key: Array, batch: Batch, patches: Surrogate) -> Cloud:
    curve = integrand.model.curve
    flat = Surrogate.flat(curve.n_classed, len(curve.names))

    def one(patches: Surrogate) -> tuple[Array, Array]:
        ends = jax.tree.map(lambda *x: jnp.stack(x), take_rows(patches, 0).widen(3.0), flat)
        proposals = jax.tree.map(lambda *x: jnp.concatenate(x), patches.widen(1.2), ends)
        return propose(key, proposals, (PATCH_POINTS,) * (PATCHES + 2), integrand.mixture)

    return integrand._cloud(batch, *jax.vmap(one)(patches))


def cover(
    model: SignalModel, noise: dict[str, Array], batch: Batch, fits: Fits, centre: Array, variance: Array
) -> tuple[Surrogate, Array, Array]:
    """Patches, their anchors and the log likelihood there: one a signal if that serves nearly all, or else several."""
    one = -np.log(CLUSTERS), centre, np.diag(np.sqrt(variance))
    mixture = Mixture(*(np.broadcast_to(x, (CLUSTERS, *np.shape(x))) for x in one))
    integrand, key = Integrand(model.replace(population=None), noise, mixture), make_key(0)
    cloud = integrand.quick(key, batch, fits)
    if not fits.multimodal.any() and np.mean(cloud.error > 0.15) < 0.05:
        return take_rows((fits.surrogate, fits.mode, fits.log_likelihood), np.s_[:, :1])
    anchors = cloud.anchors(fits)
    patches, log_likelihood = batch.map(partial(patch, integrand.model, noise), anchors)
    return patches, anchors, log_likelihood
