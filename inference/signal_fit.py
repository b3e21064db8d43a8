"""Fitting each signal alone, without its class: the plug-in coordinates and the samplers' proposals."""

from functools import cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special, stats

from latentia.inference.signal_blocks import Batch, take_rows
from latentia.inference.surrogate import Surrogate, climb, linearise
from latentia.models.forward import Curve
from latentia.models.linalg import inverse_root, log_det, matmul, squared_norm
from latentia.models.parts import Array
from latentia.models.signals import SignalModel

STARTS, CLIMBS = 256, 4
"""A round of the search deals this many starts into this many groups, and climbs from the best in each."""
FEWEST_ROUNDS, MOST_ROUNDS = 4, 64
MODES = 6
NEGLIGIBLE = 15.0
"""A mode is dropped if its log mass is this far below the best one's."""
PRIOR_PRECISION = 0.5
RIDGE = 0.05


class Fits(NamedTuple):
    """Modes of each likelihood under the parameters' stated ranges, as (signal, mode, ...), heaviest first."""

    mode: Array
    root: Array  # of the covariance about the mode
    surrogate: Surrogate
    log_likelihood: Array
    log_mass: Array  # -inf where a signal has no more modes
    misfit: Array  # the sum of log(1 + standardised residual^2)

    @property
    def best(self) -> "Fits":
        return take_rows(self, np.s_[:, 0])

    @property
    def multimodal(self) -> Array:
        return np.isfinite(self.log_mass[:, 1])


def expand(model: SignalModel, noise: dict[str, Array], batch: Batch, coordinates: Array) -> tuple[Array, Array, Array]:
    """Each signal's log likelihood, its gradient and its Fisher information."""
    (samples, labels), curve, (n, dim) = batch, model.curve, coordinates.shape
    axes = jnp.broadcast_to(jnp.eye(dim)[:, None], (dim, n, dim))
    mean, push = jax.linearize(lambda x: model.mean(x, samples), coordinates)
    jacobian = jax.vmap(push, out_axes=1)(axes)
    # An exponential may overflow in the slope alone, where the function is flat.
    jacobian = jnp.where(samples.observed[:, None] & jnp.isfinite(jacobian), jacobian, 0)

    def total(mean: Array, x: Array) -> tuple[Array, Array]:
        each = samples.total(model.log_noise(mean, x, noise, *batch).sum(1), n) + curve.log_nuisance_prior(x)
        return each.sum(), each

    def root_information(x: Array) -> Array:
        return model.root_information(mean, x, noise, samples, labels)

    (score, pull), value = jax.grad(total, (0, 1), has_aux=True)(mean, coordinates)
    gradient = samples.total((jacobian * jnp.where(samples.observed, score, 0)[:, None]).sum(2), n) + pull
    white = jacobian * root_information(coordinates)[:, None]
    diagonal = jnp.zeros((n, dim)) + (jnp.arange(dim) >= curve.n_classed)
    for k in map(curve.names.index, curve.of_noise):
        # A normal sample holds an information of 2 about its log deviation.
        root, slope = jax.jvp(root_information, (coordinates,), (axes[k],))
        diagonal = diagonal.at[:, k].add(samples.total(2 * jnp.where(root > 0, (slope / root) ** 2, 0).sum(1), n))
    return value, gradient, samples.total(matmul(white, white.mT), n) + diagonal[..., None] * jnp.eye(dim)


def _linearise(model: SignalModel, noise: dict[str, Array], batch: Batch, points: Array) -> tuple[Surrogate, Array]:
    expansion = expand(model, noise, batch, points)
    return linearise(lambda _: expansion, points, RIDGE * jnp.eye(points.shape[1])), expansion[0]


def fit_from(model: SignalModel, noise: dict[str, Array], batch: Batch, starts: Array) -> Fits:
    """One climb for each signal."""
    samples, curve = batch.samples, model.curve
    prior_precision = jnp.diag(PRIOR_PRECISION * (jnp.arange(len(curve.names)) < curve.n_classed))
    mode, height = climb(partial(expand, model, noise, batch), starts, prior_precision, max_steps=60, reach=2.0)
    surrogate, log_likelihood = _linearise(model, noise, batch, mode)
    root = inverse_root(matmul(surrogate.whiten.mT, surrogate.whiten) + prior_precision)
    mean = model.mean(mode, samples)
    residual = jnp.where(
        samples.observed, (samples.value - mean) * model.root_information(mean, mode, noise, *batch), 0
    )
    misfit = samples.total(jnp.log1p(residual**2).sum(1), len(mode))
    return Fits(
        mode,
        root,
        surrogate,
        log_likelihood,
        jnp.nan_to_num(height + log_det(root), nan=-jnp.inf, neginf=-jnp.inf),
        misfit,
    )


@jax.jit
def _search(
    model: SignalModel, noise: dict[str, Array], starts: Array, groups: Array, batch: Batch, given: Array
) -> Fits:
    """Climbs from the best of the starts, or from the (signal, climb, parameter) ones `given` where not NaN."""
    samples, curve = batch.samples, model.curve
    if curve.guess is not None:
        signals = jnp.where(samples.observed, samples.value, jnp.nan)
        starts = jax.vmap(curve.guesses, out_axes=1)(jnp.broadcast_to(samples.t, signals.shape), signals).astype(float)
    else:
        starts *= ~np.isin(curve.names, curve.of_noise)

        def height(start: Array) -> Array:
            everyone = jnp.broadcast_to(start, (len(batch.labels), len(start)))
            return model.log_likelihood(everyone, noise, *batch) - PRIOR_PRECISION * squared_norm(start) / 2

        heights = jax.lax.map(height, starts)
        members = groups[:, None] == jnp.arange(CLIMBS)[:, None, None]
        starts = starts[jnp.where(members, jnp.maximum(heights, -1e30), -jnp.inf).argmax(1)]
    starts = jnp.where(jnp.isnan(given.swapaxes(0, 1)), starts, given.swapaxes(0, 1))
    return jax.tree.map(lambda x: x.swapaxes(0, 1), jax.lax.map(partial(fit_from, model, noise, batch), starts))


@cache
def scattered(dim: int) -> Array:
    """(round, start, parameter) coordinates that cover the stated ranges evenly, beginning with their centre."""
    points = special.ndtri(stats.qmc.Halton(dim, seed=0).random(MOST_ROUNDS * STARTS))
    points[0] = 0
    return points.reshape(MOST_ROUNDS, -1, dim)


def _round(dim: int, count: int) -> tuple[Array, Array]:
    """Starts and their groups, which lead to lesser modes too: at first by being small, then by lying apart."""
    starts = scattered(dim)[count]
    if count == 0:
        return starts, np.searchsorted([192, 240, 252], np.arange(STARTS), "right")
    return starts, starts[:, (count - 1) % dim].argsort().argsort() * CLIMBS // STARTS


def _distinct(found: Fits, visits: Array) -> tuple[Fits, Array]:
    """The heaviest modes that lie apart, and how many climbs ended at each."""
    rows = np.arange(len(visits))[:, None]
    found, visits = take_rows((found, visits), (rows, np.argsort(-found.log_mass, 1, kind="stable")))
    mode, log_mass, whiten = found.mode.astype(float), found.log_mass.copy(), found.surrogate.whiten.astype(float)
    for k in range(visits.shape[1] - 1):
        gap = mode[:, k + 1 :] - mode[:, k, None]
        squares = ((gap @ whiten[:, k].mT) ** 2 + PRIOR_PRECISION * gap**2).sum(-1)
        same = (squares < 4) & np.isfinite(log_mass[:, k, None]) & np.isfinite(log_mass[:, k + 1 :])
        visits[:, k] += (visits[:, k + 1 :] * same).sum(1)
        log_mass[:, k + 1 :][same] = -np.inf
    log_mass[log_mass < log_mass[:, :1] - NEGLIGIBLE] = -np.inf
    order = np.argsort(-log_mass, 1, kind="stable")[:, np.minimum(np.arange(MODES), visits.shape[1] - 1)]
    found, kept = take_rows((found._replace(log_mass=log_mass), visits), (rows, order))
    found.log_mass[:, visits.shape[1] :] = -np.inf
    return found, kept * np.isfinite(found.log_mass)


def _opposites(curve: Curve, modes: Array) -> Array:
    """Starts with one bounded parameter at its far end each, since a phase's mode may wrap around its range."""
    nearness = np.where(curve.bounded, np.abs(modes), -1)
    flipped = np.argsort(-nearness, 1)[:, np.arange(CLIMBS) % sum(curve.bounded), None] == np.arange(modes.shape[1])
    ends = np.where(np.arange(CLIMBS) < sum(curve.bounded), 2.0, 1.2)[:, None]
    return np.where(flipped, -np.copysign(ends, modes[:, None]), modes[:, None])


def fit_signals(model: SignalModel, noise: dict[str, Array], batch: Batch, most_rounds: int = MOST_ROUNDS) -> Fits:
    """Where the first climbs disagree, the search goes on until it keeps meeting the same heavy modes."""
    search, curve = partial(_search, jax.device_put(model.replace(population=None)), noise), model.curve
    dim, rows = len(curve.names), np.arange(len(batch.labels))
    blank, once = np.full((len(rows), CLIMBS, dim), np.nan), np.ones((len(rows), CLIMBS), int)
    fits, visits = _distinct(batch.map(partial(search, *_round(dim, 0)), blank), once)

    def look(rows: Array, count: int, given: Array) -> None:
        more = batch.take(rows).map(partial(search, *_round(dim, count)), given), once[rows]
        joined = _distinct(*jax.tree.map(lambda *x: np.concatenate(x, 1), take_rows((fits, visits), rows), more))
        for whole, part in zip(jax.tree.leaves((fits, visits)), jax.tree.leaves(joined), strict=True):
            whole[rows] = part

    rugged = rows[visits[:, 0] < CLIMBS]
    for count in range(1, most_rounds if curve.guess is None else 0):
        met_once = ((visits == 1) & (fits.log_mass > fits.log_mass[:, :1] - 2)).any(1) & (count < 4 * FEWEST_ROUNDS)
        if not len(rugged := rugged[((visits[:, 0] < 3) | met_once | (count < FEWEST_ROUNDS))[rugged]]):
            break
        look(rugged, count, blank[rugged])
    if any(curve.bounded):
        look(rows, 0, _opposites(curve, fits.best.mode))
    return fits


@jax.jit
def patch(model: SignalModel, noise: dict[str, Array], batch: Batch, anchors: Array) -> tuple[Surrogate, Array]:
    """Surrogates, and the log likelihood, at each of the (signal, patch, parameter) anchors."""
    found = jax.lax.map(partial(_linearise, model, noise, batch), anchors.swapaxes(0, 1))
    return jax.tree.map(lambda x: x.swapaxes(0, 1), found)
