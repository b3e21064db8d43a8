"""The update of a mixture's weights and concentration, given the clusters' sizes."""

import jax
import jax.numpy as jnp

from latentia.inference.random import Dice
from latentia.inference.steps import accept, grid_step
from latentia.models.parts import Array, is_learned
from latentia.models.populations import DirichletProcess, FiniteMixture, break_sticks


def _log_gamma_ratio(x: Array, step: Array) -> Array:
    """log Gamma(x + step) / Gamma(x) for x >= 1, by Stirling's series at x + 6, in a form that doesn't cancel."""

    def series(z: Array) -> Array:
        return (1 / 12 - (1 / 360 - 1 / (1260 * z**2)) / z**2) / z

    far = x + 6
    shifts = jnp.log1p(step[..., None] / (x[..., None] + jnp.arange(6))).sum(-1)
    return (
        (far - 0.5) * jnp.log1p(step / far)
        + step * (jnp.log(far + step) - 1)
        + series(far + step)
        - series(far)
        - shifts
    )


def log_beta(count: Array, value: Array) -> Array:
    """For a count of at least 1. It compiles to a fifth of what `betaln` does."""
    low, high = jnp.minimum(count, value), jnp.maximum(count, value)
    ratios = _log_gamma_ratio(jnp.stack([jnp.ones_like(high), high]), jnp.stack([low, low]))
    return ratios[0] - ratios[1] - jnp.log(low)


def reorder(dice: Dice, process: DirichletProcess, concentration: Array, counts: Array) -> tuple[Array, Array]:
    """Given only the partition: a new concentration, and a new stick for each (class, cluster).

    Sticks pin the concentration down and never change places, so plain blocked Gibbs crawls. The untruncated process
    gives both conditionals in closed form. They serve as a Metropolis proposal, which makes the move exact at any
    truncation: the two laws differ only when the last stick is in use.
    """
    slots, occupied, sizes = counts.shape[1], counts > 0, counts.sum(1)

    def log_partition(value: Array) -> Array:
        return occupied.sum() * jnp.log(value) + jnp.where(sizes > 0, log_beta(jnp.maximum(sizes, 1), value), 0).sum()

    proposed = concentration
    if is_learned(process.concentration):
        width = 1.5 * jax.lax.rsqrt(occupied.sum() + 1.0)
        proposed = grid_step(dice, process.concentration, log_partition, concentration, width)

    # With m objects still to place, the next stick is empty with odds concentration : m, or else goes to a cluster
    # in proportion to its size. So the order is size-biased, and the gaps are geometric.
    arrival = dice.exponential(counts.shape) / counts
    index = jnp.arange(slots)
    mine, theirs = arrival[:, :, None], arrival[:, None, :]
    before = ((theirs < mine) | ((theirs == mine) & (index < index[:, None]))) & occupied[:, None, :]
    waiting = sizes[:, None] - (before * counts[:, None, :]).sum(-1)
    gaps = jnp.where(occupied, jnp.floor(dice.exponential(counts.shape) / jnp.log1p(waiting / proposed)), 0)
    places = jnp.where(occupied, gaps + (before * (gaps + 1)[:, None, :]).sum(-1), -1)

    # Truncation drops the factor concentration x B(1 + n, concentration) of the last stick.
    values = jnp.stack([proposed, concentration])[:, None]
    last = jnp.stack([((places == slots - 1) * counts).sum(1), counts[:, -1]])
    log_excess = jnp.where(last > 0, -jnp.log(values) - log_beta(1 + last, values), 0).sum(1)
    accepted = accept(dice, log_excess[0] - log_excess[1]) & (places.max() < slots)
    places = jnp.where(accepted, places.astype(int), jnp.where(occupied, index, -1))
    return jnp.where(accepted, proposed, concentration), places


def stick_shapes(concentration: Array, counts: Array) -> Array:
    """The two shapes of each stick's beta distribution, given the counts."""
    later = counts.sum(1, keepdims=True) - jnp.cumsum(counts, 1)
    return jnp.stack([1 + counts[:, :-1], concentration + later[:, :-1]])


def draw_weights(dice: Dice, process: DirichletProcess, concentration: Array, log_gammas: Array) -> tuple[Array, Array]:
    """Sticks from gamma draws with those shapes, then the concentration given them: it moves if `reorder` can't."""
    log_taken, log_left = -jax.nn.softplus(log_gammas[::-1] - log_gammas)

    def log_sticks(value: Array) -> Array:
        return log_left.size * jnp.log(value) + value * log_left.sum()

    if is_learned(process.concentration):
        concentration = grid_step(dice, process.concentration, log_sticks, concentration, log_left.size**-0.5)
    return concentration, break_sticks(log_taken, log_left)


def finite_concentration(dice: Dice, finite: FiniteMixture, concentration: Array, counts: Array) -> Array:
    """A new one, with the weights integrated out."""

    def log_rising(value: Array, count: Array) -> Array:
        """The sum of log Gamma(value + count) / Gamma(value), up to a constant that would swamp it in float32."""
        return -jnp.where(count > 0, log_beta(jnp.maximum(count, 1), value), 0).sum()

    def log_assignments(value: Array) -> Array:
        return log_rising(value / finite.n_clusters, counts) - log_rising(value, counts.sum(1))

    if is_learned(finite.concentration):
        width = 1.5 * jax.lax.rsqrt((counts > 0).sum() + 1.0)
        concentration = grid_step(dice, finite.concentration, log_assignments, concentration, width)
    return concentration
