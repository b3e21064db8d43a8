"""Integrating signals' likelihoods against one mixture, by importance sampling that works harder where it must."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from latentia.inference.diagnostics import spread_out
from latentia.inference.integrals import WIDE, propose
from latentia.inference.signal_blocks import Batch, Stacks, in_slices, take_rows
from latentia.inference.signal_fit import POINTS, Fits, evaluate, on_device, patch
from latentia.inference.surrogate import Surrogate
from latentia.models.mixture import Mixture
from latentia.models.parts import Array
from latentia.models.signals import SignalModel

CLUSTERS = 512
"""The size of every mixture that is integrated against, so that all share the compiled code."""
RUNS = 4
"""A quick integral takes this many runs of `POINTS` points, unless a glance at one run will do."""
PATCHES = 8
NEAR, EVERYWHERE = (POINTS - POINTS // 4, POINTS // 4), (2 * POINTS,) * (PATCHES + 2)
"""How many points each proposal gives, in a quick run and in a thorough one."""
LEAST_ERROR = 0.02
"""A run is never trusted beyond this, since its few points may agree by luck."""


class Cloud(NamedTuple):
    """Weighted points, as (signal, point, ...), and the integral that they estimate."""

    coordinates: Array
    weights: Array  # which sum to 1
    log_total: Array  # (signal,)
    error: Array  # (signal,): its standard error

    def resample(self, size: int) -> tuple[Array, Array]:
        """An index of `size` points a signal, by systematic resampling."""
        cumulative, rows = self.weights.cumsum(1), np.arange(len(self.weights))[:, None]
        places = np.searchsorted((cumulative + 2 * rows).ravel(), (np.arange(size) + 0.5) / size + 2 * rows)
        return rows, places - rows * cumulative.shape[1]

    def anchors(self, fits: Fits) -> Array:
        """Where to linearise the likelihood next: at its modes, and for the rest where these points have weight."""
        anchors = self.coordinates[self.resample(PATCHES)]
        found = np.isfinite(fits.log_mass)[..., None]
        anchors[:, : found.shape[1]] = np.where(found, fits.mode, anchors[:, : found.shape[1]])
        return anchors


class Integrand(NamedTuple):
    """Every signal gets the same random numbers, whatever its batch."""

    model: SignalModel
    noise: dict[str, Array]
    mixture: Mixture  # of one class

    def _chances(self, rng: np.random.Generator, counts: tuple[int, ...]) -> tuple[Array, Array]:
        """For `propose`. The sizes of each proposal's normal draws form a Latin hypercube."""
        dim = len(self.model.curve.names) + self.mixture.mean.shape[1]
        shapes = [(count // 2, dim) for count in counts]
        shares = np.vstack([(rng.random(shape).argsort(0) + rng.random(shape)) / shape[0] for shape in shapes])
        return rng.random(()), rng.choice([-1, 1], shares.shape) * special.ndtri((1 + shares) / 2)

    def quick(self, rng: np.random.Generator, stacks: Stacks, surrogate: Surrogate, runs: int = RUNS) -> Cloud:
        """From the surrogate at the best mode.

        The same points also estimate the surrogate's own integral, which is known. Their error in that is divided out.
        """
        plain = Stacks(stacks.n)
        drawn = [plain.map(_near, (self.mixture, *self._chances(rng, NEAR)), surrogate) for _ in range(runs)]
        points, log_proposal, control = map(np.hstack, zip(*drawn, strict=True))
        log_likelihood = evaluate(self.model, self.noise, stacks, points)
        (weights, log_total), known = _weigh(log_likelihood, log_proposal), control.sum(1, dtype=float) + 1e-300
        slips = (weights - control / known[:, None]).reshape(len(points), -1, 2).sum(2)
        error = np.sqrt(slips.shape[1] * slips.var(1, ddof=1) + LEAST_ERROR**2 / runs)
        return Cloud(points, weights, log_total - np.log(known), error)

    def thorough(self, rng: np.random.Generator, stacks: Stacks, fits: Fits, last: Cloud) -> Cloud:
        """From patches at all the modes and where the `last` points had weight, and from the mixture itself."""
        patches = patch(self.model, self.noise, stacks, last.anchors(fits))[0]
        shared = self.mixture, *self._chances(rng, EVERYWHERE)
        points, log_proposal = Stacks(stacks.n).map(_everywhere, shared, patches)
        weights, log_total = _weigh(evaluate(self.model, self.noise, stacks, points), log_proposal)
        pairs = weights.reshape(len(points), -1, POINTS // 2, 2).sum(3)  # a run is from one proposal
        return Cloud(points, weights, log_total, np.sqrt(POINTS // 2 * pairs.var(2, ddof=1).sum(1)))


def _weigh(log_likelihood: Array, log_proposal: Array) -> tuple[Array, Array]:
    """Weights that sum to 1, and the log of what they summed to."""
    with np.errstate(invalid="ignore"):
        log_weights = log_likelihood.astype(float) - log_proposal
    log_weights[~np.isfinite(log_weights)] = -1e300
    highest = log_weights.max(1)
    weights = np.exp(log_weights - highest[:, None])
    total = weights.sum(1)
    return weights / total[:, None], np.where(highest > -1e300, highest + np.log(total), -np.inf)


def _near(mixture: Mixture, offset: Array, noise: Array, surrogate: Surrogate) -> tuple[Array, Array, Array]:
    """A run of points, what to take from their log likelihoods for weights, and the surrogate's own weights."""

    def one(surrogate: Surrogate) -> tuple[Array, Array, Array]:
        points, log_terms = propose(offset, noise, jax.vmap(surrogate.widen)(jnp.array([1, WIDE])), NEAR, mixture)
        log_proposal = jnp.logaddexp(*log_terms)
        return points, log_proposal, jnp.nan_to_num(jnp.exp(log_terms[0] - log_proposal) / NEAR[0])

    return jax.vmap(one)(surrogate)


def _everywhere(mixture: Mixture, offset: Array, noise: Array, patches: Surrogate) -> tuple[Array, Array]:
    flat = Surrogate.flat(mixture.mean.shape[-1], patches.loc.shape[-1])

    def one(patches: Surrogate) -> tuple[Array, Array]:
        ends = jax.tree.map(lambda *x: jnp.stack(x), take_rows(patches, 0).widen(3.0), flat)
        proposals = jax.tree.map(lambda *x: jnp.concatenate(x), patches.widen(1.2), ends)
        points, log_terms = propose(offset, noise, proposals, EVERYWHERE, mixture)
        return points, jax.nn.logsumexp(log_terms, 0)

    return jax.vmap(one)(patches)


def cover(
    model: SignalModel, noise: dict[str, Array], batch: Batch, fits: Fits, centre: Array, variance: Array
) -> tuple[Surrogate, Array, Array]:
    """Patches, their anchors and the log likelihood there: one a signal if that serves nearly all, or else several."""
    one = -np.log(CLUSTERS), centre, np.diag(np.sqrt(variance))
    integrand = Integrand(
        *on_device(model, noise), Mixture(*(np.broadcast_to(x, (CLUSTERS, *np.shape(x))) for x in one))
    )

    def cloud(rows: Array) -> Cloud:
        surrogate = take_rows(fits.best.surrogate, rows)
        return integrand.quick(np.random.default_rng(0), Stacks(batch.take(rows)), surrogate)

    def patches(rows: Array) -> tuple[Surrogate, Array, Array]:
        anchors = cloud(rows).anchors(take_rows(fits, rows))
        found, log_likelihood = patch(integrand.model, integrand.noise, Stacks(batch.take(rows)), anchors)
        return found, anchors, log_likelihood

    n = len(batch.labels)
    if not fits.multimodal.any() and np.mean(cloud(spread_out(n, 2000)).error > 0.14) < 0.05:
        return take_rows((fits.surrogate, fits.mode, fits.log_likelihood), np.s_[:, :1])
    return in_slices(patches, n)
