"""The driver: runs chains of any sweep in compiled chunks, and keeps a bounded number of their draws."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from latentia.inference.batches import join_rows
from latentia.inference.diagnostics import spread_out
from latentia.inference.population import count_clusters
from latentia.inference.problem import Draw, Posterior, Problem, State
from latentia.models.parts import Array

SNAPSHOTS = 256
"""At most this many draws keep their mixtures, for prediction."""


def record(state: State) -> Draw:
    population = state.population
    clusters = count_clusters(population), population.hyper.get("concentration"), population.mixture
    return Draw(state.coordinates, population.labels, state.noise, *clusters, state.stats)


@partial(jax.jit, static_argnums=2)
def _start(problem: Problem, key: Array, chains: int) -> tuple[Array, State]:
    start_keys, keys = jax.random.split(key, (2, chains))
    # A weakly typed start would compile the sweep a second time.
    return keys, jax.tree.map(lambda x: x.astype(x.dtype), jax.vmap(problem.start)(start_keys))


@jax.jit
def _advance(
    problem: Problem, keys: Array, states: State, done: Array, sweeps: Array, warmup: Array
) -> tuple[State, Draw]:
    def chain(key: Array, state: State) -> tuple[State, Draw]:
        def sweep(count: Array, state: State) -> State:
            rate = jnp.where(count < warmup, 2 * (count + 4.0) ** -0.6, 0)
            return problem.sweep(jax.random.fold_in(key, count), state, rate)

        state = jax.lax.fori_loop(done, done + sweeps, sweep, state)
        return state, record(state)

    return jax.vmap(chain)(keys, states)


class Chains:
    """Chains in progress. The host sees them between chunks only, which is when it reports and can be interrupted."""

    def __init__(self, problem: Problem, key: Array, chains: int, warmup: int, report: Callable[[int], object]) -> None:
        self.n_objects, self.problem = problem.n_objects, jax.device_put(problem)
        self.keys, self.states = _start(self.problem, key, chains)
        self.warmup, self.report, self.done, self.discarded = warmup, report, 0, warmup
        self.draws: list[Draw] = []
        self.snapshots: list[Draw] = []
        self.most_snapshots, self.stride, self.seen = max(2, SNAPSHOTS // chains), 1, 0

    def advance(self, sweeps: int) -> Draw:
        for start in range(0, sweeps, 8):
            chunk = min(8, sweeps - start)
            self.states, draw = _advance(self.problem, self.keys, self.states, self.done, chunk, self.warmup)
            draw = jax.device_get(jax.block_until_ready(draw))  # unlike the transfer's own, this wait heeds Ctrl-C
            self.done += chunk
            self.report(chunk)
        return draw._replace(coordinates=draw.coordinates[:, : self.n_objects], labels=draw.labels[:, : self.n_objects])

    def collect(self, draws: int, thin: int) -> None:
        for _ in range(draws):
            draw = self.advance(thin)
            self.draws.append(draw._replace(mixture=None))
            if self.seen % self.stride == 0:
                self.snapshots.append(draw)
            self.seen += 1
            if len(self.snapshots) > self.most_snapshots:
                self.snapshots, self.stride = self.snapshots[::2], 2 * self.stride

    def forget(self) -> None:
        """Count the sweeps so far as warm-up."""
        self.draws, self.snapshots, self.stride, self.seen = [], [], 1, 0
        self.discarded = self.done

    def posterior(self) -> Posterior:
        draws = jax.tree.map(lambda *parts: np.stack(parts, 1), *self.draws)
        return Posterior(draws, join_rows(self.snapshots), self.done - self.discarded)


def from_draws(draws: Draw, sweeps: int, divergences: int) -> Posterior:
    """A posterior from (chain, draw, ...) arrays that all have their mixtures."""
    rows = spread_out(draws.labels.shape[0] * draws.labels.shape[1], SNAPSHOTS)
    snapshots = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[rows], draws)
    return Posterior(draws._replace(mixture=None), snapshots, sweeps, divergences)
