"""The update of a mixture's weights and concentration, given the clusters' sizes."""

import jax
import jax.numpy as jnp
from jax.scipy.special import betaln

from latentia.inference.random import accept, grid_step, log_gamma
from latentia.models.parts import Array, is_learned
from latentia.models.populations import DirichletProcess, FiniteMixture, break_sticks


def reorder(key: Array, process: DirichletProcess, concentration: Array, counts: Array) -> tuple[Array, Array]:
    """Given only the partition: a new concentration, and a new stick for each (class, cluster).

    Sticks pin the concentration down and never change places, so plain blocked Gibbs crawls. The untruncated process
    gives both conditionals in closed form. They serve as a Metropolis proposal, which makes the move exact at any
    truncation: the two laws differ only when the last stick is in use.
    """
    concentration_key, order_key, gap_key, accept_key = jax.random.split(key, 4)
    slots, occupied, sizes = counts.shape[1], counts > 0, counts.sum(1)

    def log_partition(value: Array) -> Array:
        return occupied.sum() * jnp.log(value) + jnp.where(sizes > 0, betaln(value, jnp.maximum(sizes, 1)), 0).sum()

    proposed = concentration
    if is_learned(process.concentration):
        width = 1.5 * jax.lax.rsqrt(occupied.sum() + 1.0)
        proposed = grid_step(concentration_key, process.concentration, log_partition, concentration, width)

    # With m objects still to place, the next stick is empty with odds concentration : m, or else goes to a cluster
    # in proportion to its size. So the order is size-biased, and the gaps are geometric.
    arrival = jax.random.exponential(order_key, counts.shape) / counts
    index = jnp.arange(slots)
    mine, theirs = arrival[:, :, None], arrival[:, None, :]
    before = ((theirs < mine) | ((theirs == mine) & (index < index[:, None]))) & occupied[:, None, :]
    waiting = sizes[:, None] - (before * counts[:, None, :]).sum(-1)
    gaps = jnp.where(
        occupied, jnp.floor(jax.random.exponential(gap_key, counts.shape) / jnp.log1p(waiting / proposed)), 0
    )
    places = jnp.where(occupied, gaps + (before * (gaps + 1)[:, None, :]).sum(-1), -1)

    # Truncation drops the factor concentration x B(1 + n, concentration) of the last stick.
    values = jnp.stack([proposed, concentration])[:, None]
    last = jnp.stack([((places == slots - 1) * counts).sum(1), counts[:, -1]])
    log_excess = jnp.where(last > 0, -jnp.log(values) - betaln(1 + last, values), 0).sum(1)
    accepted = accept(accept_key, log_excess[0] - log_excess[1]) & (places.max() < slots)
    places = jnp.where(accepted, places.astype(int), jnp.where(occupied, index, -1))
    return jnp.where(accepted, proposed, concentration), places


def draw_weights(key: Array, process: DirichletProcess, concentration: Array, counts: Array) -> tuple[Array, Array]:
    """The sticks given the counts, then the concentration given the sticks, which moves when `reorder` is refused."""
    stick_key, concentration_key = jax.random.split(key)
    later = counts.sum(1, keepdims=True) - jnp.cumsum(counts, 1)
    gammas = log_gamma(stick_key, jnp.stack([1 + counts[:, :-1], concentration + later[:, :-1]]))
    log_taken, log_left = -jax.nn.softplus(gammas[::-1] - gammas)

    def log_sticks(value: Array) -> Array:
        return log_left.size * jnp.log(value) + value * log_left.sum()

    if is_learned(process.concentration):
        concentration = grid_step(
            concentration_key, process.concentration, log_sticks, concentration, log_left.size**-0.5
        )
    return concentration, break_sticks(log_taken, log_left)


def draw_finite_weights(key: Array, finite: FiniteMixture, concentration: Array, counts: Array) -> tuple[Array, Array]:
    """The concentration with the weights integrated out, then the weights."""
    concentration_key, weight_key = jax.random.split(key)

    def log_rising(value: Array, count: Array) -> Array:
        """The sum of log Gamma(value + count) / Gamma(value), up to a constant that would swamp it in float32."""
        return -jnp.where(count > 0, betaln(value, jnp.maximum(count, 1)), 0).sum()

    def log_assignments(value: Array) -> Array:
        return log_rising(value / finite.n_clusters, counts) - log_rising(value, counts.sum(1))

    if is_learned(finite.concentration):
        width = 1.5 * jax.lax.rsqrt((counts > 0).sum() + 1.0)
        concentration = grid_step(concentration_key, finite.concentration, log_assignments, concentration, width)
    return concentration, jax.nn.log_softmax(log_gamma(weight_key, concentration / finite.n_clusters + counts))
