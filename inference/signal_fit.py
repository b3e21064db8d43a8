"""Fitting each signal alone, without its class: the plug-in coordinates and the samplers' proposals."""

from functools import cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special, stats

from latentia.inference.batches import map_blocks
from latentia.inference.compiling import hasty_jit
from latentia.inference.signal_blocks import Batch, Stacks, in_slices, put_rows, take_rows
from latentia.inference.surrogate import Surrogate, ascend, linearise
from latentia.models.forward import Curve
from latentia.models.linalg import inverse_root, log_det, matmul, stored
from latentia.models.parts import Array
from latentia.models.signals import SignalModel

STARTS, CLIMBS = 256, 4
"""A round of the search deals this many starts into this many groups, and climbs from the best in each."""
FEWEST_ROUNDS, MOST_ROUNDS = 4, 64
STEPS = 60
MODES = 6
POINTS = 16
"""How many points a signal one compiled call evaluates."""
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

    @property
    def variance(self) -> Array:
        return (self.root.astype(float) ** 2).sum(-1)

    def excess(self, counts: Array) -> Array:
        """For one mode a signal with so many samples: by how many deviations its misfit exceeds the noise's."""
        # log(1 + z^2) has mean 0.53 and deviation 0.58 for a standard normal z.
        expected = 0.53 * np.maximum(counts - self.mode.shape[-1], 0)
        return (self.misfit - expected) / np.sqrt(np.maximum(counts, 1)) / 0.58


def expand(model: SignalModel, noise: dict[str, Array], batch: Batch, coordinates: Array) -> tuple[Array, Array, Array]:
    """Each signal's log likelihood, its gradient and its Fisher information."""
    (samples, labels), curve, (n, dim) = batch, model.curve, coordinates.shape
    axes = jnp.broadcast_to(jnp.eye(dim)[:, None], (dim, n, dim))
    mean, push = jax.linearize(lambda x: model.mean(x, samples), coordinates)
    jacobian = jax.vmap(push, out_axes=1)(axes)
    # An exponential may overflow in the slope alone, where the function is flat.
    mean, jacobian = stored(mean), stored(jnp.where(samples.observed[:, None] & jnp.isfinite(jacobian), jacobian, 0))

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


def fit_from(model: SignalModel, noise: dict[str, Array], steps: Array, batch: Batch, starts: Array) -> Fits:
    """One climb for each signal. With one step, it is the fit at the starts."""
    samples, curve, dim = batch.samples, model.curve, starts.shape[1]
    prior_precision = np.diag(PRIOR_PRECISION * (np.arange(dim) < curve.n_classed)).astype(starts.dtype)
    mode, height, expansion, _ = ascend(partial(expand, model, noise, batch), starts, prior_precision, steps, 2.0)
    surrogate = linearise(lambda _: expansion, mode, RIDGE * jnp.eye(dim))
    root = inverse_root(matmul(surrogate.whiten.mT, surrogate.whiten) + prior_precision)
    mean = model.mean(mode, samples)
    residual = (samples.value - mean) * model.root_information(mean, mode, noise, *batch)
    misfit = samples.total(jnp.log1p(jnp.where(samples.observed, residual, 0) ** 2).sum(1), len(mode))
    log_mass = height + log_det(root)
    return Fits(mode, root, surrogate, expansion[0], jnp.where(log_mass < jnp.inf, log_mass, -jnp.inf), misfit)


def _evaluate(model: SignalModel, noise: dict[str, Array], count: Array, batch: Batch, points: Array) -> Array:
    def step(k: Array, found: Array) -> Array:
        return jax.lax.dynamic_update_index_in_dim(found, model.log_likelihood(points[:, k], noise, *batch), k, 0)

    return jax.lax.fori_loop(0, count, step, jnp.zeros(points.shape[1::-1])).T


def evaluate(model: SignalModel, noise: dict[str, Array], stacks: Stacks, points: Array) -> Array:
    """The log likelihood at (signal, point, parameter) coordinates: one point a signal, or runs of `POINTS`."""
    n, count, dim = points.shape
    runs = np.broadcast_to(points, (n, max(count, POINTS), dim)).reshape(n, -1, POINTS, dim)
    return stacks.map_each(_evaluate, (model, noise, min(count, POINTS)), runs).reshape(n, -1)[:, :count]


_parameters = hasty_jit(Curve.parameters)


def parameters_at(curve: Curve, coordinates: Array) -> Array:
    """`Curve.parameters` for any shape, in one compiled program."""
    flat, curve = coordinates.reshape(-1, len(curve.names)), jax.device_put(jax.tree.map(np.asarray, curve))
    return map_blocks(partial(_parameters, curve), flat, 8192).reshape(coordinates.shape)


def patch(model: SignalModel, noise: dict[str, Array], stacks: Stacks, anchors: Array) -> tuple[Surrogate, Array]:
    """Surrogates, and the log likelihood, at each of the (signal, patch, parameter) anchors."""
    found = stacks.map_each(fit_from, (model, noise, 1), anchors)
    return found.surrogate, found.log_likelihood


def _guesses(curve: Curve, batch: Batch) -> Array:
    samples = batch.samples
    signals = jnp.where(samples.observed, samples.value, jnp.nan)
    return jax.vmap(curve.guesses)(jnp.broadcast_to(samples.t, signals.shape), signals).astype(float)


@cache
def scattered(dim: int) -> Array:
    """(round, start, parameter) coordinates that cover the stated ranges evenly, beginning with their centre."""
    points = special.ndtri(stats.qmc.Halton(dim, seed=0).random(MOST_ROUNDS * STARTS))
    points[0] = 0
    return points.reshape(MOST_ROUNDS, -1, dim)


def _best_starts(model: SignalModel, noise: dict[str, Array], stacks: Stacks, count: int) -> Array:
    """Each group's best in this round. Groups lead to lesser modes too: first by being small, then by lying apart."""
    starts = scattered(len(model.curve.names))[count]
    groups = np.searchsorted([192, 240, 252], np.arange(STARTS), "right")
    if count:
        groups = starts[:, (count - 1) % starts.shape[1]].argsort().argsort() * CLIMBS // STARTS
    starts = starts * ~np.isin(model.curve.names, model.curve.of_noise)
    heights = evaluate(model, noise, stacks, np.broadcast_to(starts, (stacks.n, *starts.shape)))
    heights = np.maximum(heights - PRIOR_PRECISION * (starts**2).sum(1) / 2, -1e30).astype(np.float32)
    return starts[np.where(groups == np.arange(CLIMBS)[:, None], heights[:, None], -np.inf).argmax(2)]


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


def search(model: SignalModel, noise: dict[str, Array], stacks: Stacks, most_rounds: int = MOST_ROUNDS) -> Fits:
    """Where the first climbs disagree, the search goes on until it keeps meeting the same heavy modes.

    A curve's own guesses are tried instead if it has any, and all but the first only if that leaves a doubt.
    """
    model, noise = on_device(model, noise)
    curve, rows = model.curve, np.arange(stacks.n)

    def climbs(stacks: Stacks, starts: Array) -> tuple[Fits, Array]:
        return stacks.map_each(fit_from, (model, noise, STEPS), starts), np.ones(starts.shape[:2], int)

    def look(rows: Array, starts: Array) -> None:
        both = take_rows((fits, visits), rows), climbs(stacks.take(rows), starts)
        put_rows((fits, visits), rows, _distinct(*jax.tree.map(lambda *x: np.concatenate(x, 1), *both)))

    if curve.guess is None:
        fits, visits = _distinct(*climbs(stacks, _best_starts(model, noise, stacks, 0)))
        rugged = rows[visits[:, 0] < CLIMBS]
        for count in range(1, most_rounds):
            heavy = fits.log_mass > fits.log_mass[:, :1] - 2
            met_once = ((visits == 1) & heavy).any(1) & (count < 4 * FEWEST_ROUNDS)
            if not len(rugged := rugged[((visits[:, 0] < 3) | met_once | (count < FEWEST_ROUNDS))[rugged]]):
                break
            look(rugged, _best_starts(model, noise, stacks.take(rugged), count))
    else:
        starts = stacks.map(_guesses, (curve,))
        fits, visits = jax.tree.map(lambda x: np.repeat(x, MODES, 1), climbs(stacks, starts[:, :1]))
        fits.log_mass[:, 1:] = -np.inf
        if starts.shape[1] > 1 and len(unsure := rows[~settled(curve, fits.best, stacks.batch.counts)]):
            look(unsure, starts[unsure, 1:])
    if any(curve.bounded):
        look(rows, _opposites(curve, fits.best.mode))
    return fits


def settled(curve: Curve, best: Fits, counts: Array) -> Array:
    """Whether a fit leaves only noise and measures every parameter. A signal's own noise would excuse any fit."""
    sharp = (best.variance < 0.5).all(1) & np.isfinite(best.log_mass)
    return sharp & (np.abs(best.excess(counts)) < 3) & (not curve.of_noise)


def fit_signals(model: SignalModel, noise: dict[str, Array], batch: Batch, most_rounds: int = MOST_ROUNDS) -> Fits:
    """`search`, for any number of signals."""
    return in_slices(lambda rows: search(model, noise, Stacks(batch.take(rows)), most_rounds), len(batch.labels))


def on_device(model: SignalModel, noise: dict[str, Array]) -> tuple[SignalModel, dict[str, Array]]:
    """What a likelihood needs, in one form whatever its source, so that it compiles once and is sent once."""
    plain = model.replace(population=None, n_classes=len(model.noises)), noise
    return jax.device_put(jax.tree.map(lambda x: np.asarray(x), plain))
