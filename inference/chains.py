"""The driver: runs chains of any sweep in compiled chunks, and keeps a bounded number of their draws."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from latentia.inference import shards
from latentia.inference.batches import join_rows, pad_rows
from latentia.inference.compiling import OLD_EMITTER, ONE_CORE, UNOPTIMISED, WIDE, hasty_jit
from latentia.inference.diagnostics import spread_out, watch
from latentia.inference.population import ABSENT, count_clusters
from latentia.inference.problem import Draw, Posterior, Problem, State
from latentia.inference.random import branch, generator
from latentia.inference.threads import cores, in_threads
from latentia.models.parts import Array

SNAPSHOTS = 256
"""At most this many draws keep their mixtures, for prediction."""
MOST_NUMBERS = 100_000_000
"""Draws are thinned to hold at most this many coordinates and labels, and snapshots to a quarter as many."""


def record(state: State) -> Draw:
    population = state.population
    clusters = count_clusters(population), population.hyper.get("concentration"), population.mixture
    coordinates, labels = shards.gathered((state.coordinates, population.labels))
    return Draw(coordinates, labels, state.noise, *clusters, state.stats)


def start(problem: Problem, keys: Array) -> State:
    # A weakly typed start would compile the sweep a second time.
    return jax.tree.map(lambda x: x.astype(x.dtype), jax.vmap(problem.start)(keys))


def advance(problem: Problem, keys: Array, states: State, spans: Array, warmup: Array) -> tuple[State, Draw]:
    """The sweeps from the first to the second number of each span, and a draw after each span."""

    def chain(key: Array, state: State) -> tuple[State, Draw]:
        def sweep(count: Array, state: State) -> State:
            rate = jnp.where(count < warmup, 2 * (count + 4.0) ** -0.6, 0)
            return shards.agreed(problem.sweep(branch(key, count), state, rate))

        def run(state: State, span: Array) -> tuple[State, Draw]:
            state = jax.lax.fori_loop(span[0], span[1], sweep, state)
            return state, record(state)

        return jax.lax.scan(run, state, spans)

    return jax.vmap(chain)(keys, states)


def _step(layout: tuple[Any, Mesh | None, Any], leaves: list[Array], keys: Array, states: Any, *plan: Array) -> Any:
    """`advance`, or without states `start`. On a mesh, each device's state lies along one more leading axis."""
    structure, mesh, specs = layout

    def step(leaves: list[Array], keys: Array, states: Any, *plan: Array) -> Any:
        problem = jax.tree.unflatten(structure, leaves)
        keys = jax.random.wrap_key_data(keys, impl=generator(on_mesh=mesh is not None))
        if states is None:
            return start(problem, jax.vmap(partial(branch, index=-1))(keys)), None
        return advance(problem, keys, states, *plan)

    def on_device(leaves: list[Array], keys: Array, states: Any, *plan: Array) -> Any:
        states, draw = step(leaves, keys, jax.tree.map(lambda x: x[0], states), *plan)
        return jax.tree.map(lambda x: x[None], states), draw

    if mesh is None:
        return step(leaves, keys, states, *plan)
    each, same = PartitionSpec(*mesh.axis_names), PartitionSpec()
    specs = {"in_specs": (list(specs), same, each, *[same] * len(plan)), "out_specs": (each, same)}
    return jax.shard_map(on_device, mesh=mesh, **specs, check_vma=False)(leaves, keys, states, *plan)


LEAN = ONE_CORE | {
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner,dot-library-rewriter,while-loop-invariant-code-motion",
    "xla_llvm_disable_expensive_passes": True,
}
"""A sweep has hundreds of small operations, which gain nothing from library calls or from being moved out of loops."""

_start, _hasty, _lean, _threaded = (
    hasty_jit(_step, options, static_argnums=0)
    for options in (OLD_EMITTER | UNOPTIMISED, LEAN | OLD_EMITTER, LEAN, WIDE)
)


def _compiled_for(problem: Problem, n_groups: int) -> Callable[..., Any]:
    """Only a large problem with cores to spare shares out its operations."""
    size = sum(np.size(leaf) for leaf in jax.tree.leaves(problem))
    if size < 100_000 and problem.split_along != shards.ROWS:
        return _hasty
    return _lean if size < 300_000 or 2 * n_groups > cores() > 1 else _threaded


class Thinned:
    """(chain, draw, ...) arrays with a draw from every `stride` sweeps, and never more than `most` draws."""

    def __init__(self, most: float) -> None:
        self.most, self.stride = most, 1
        self.sweeps: list[int] = []
        self.parts: list[Any] = []

    def add(self, sweeps: Array, draws: Any) -> None:
        if len(wanted := np.flatnonzero(sweeps % self.stride == 0)):
            self.sweeps += list(sweeps[wanted])
            self.parts.append(jax.tree.map(lambda x: x[:, wanted], draws))
        if len(self.sweeps) > self.most:
            so_far = np.array(self.sweeps), self.joined()
            self.sweeps, self.parts, self.stride = [], [], 2 * self.stride
            self.add(*so_far)

    def joined(self) -> Any:
        if len(self.parts) > 1:
            self.parts = [jax.tree.map(lambda *parts: np.concatenate(parts, 1), *self.parts)]
        return self.parts[0]


class Chains:
    """Chains in progress. The host sees them between chunks only, which is when it reports and can be interrupted.

    On a CPU they are dealt into one group a core, and each group is a batch in a thread of its own.
    """

    def __init__(
        self,
        problem: Problem,
        seed: int,
        chains: int,
        warmup: int,
        report: Callable[[int], object],
        most: float = np.inf,
    ) -> None:
        """Beyond `most` draws a chain, they are thinned."""
        self.problem, self.chains = problem, chains
        self.n_objects = np.flatnonzero(problem.labels != ABSENT).max(initial=0) + 1  # a refit leaves some out
        self.warmup, self.report, self.done, self.most = warmup, report, 0, most
        specs = None
        if mesh := shards.mesh_along(problem.split_along):
            problem, shares = problem.split(mesh.size)
            specs = tuple(jax.tree.leaves(jax.tree.broadcast(shares, problem)))
        placed = shards.place(problem, shares, mesh) if mesh else jax.device_put(problem)
        # Flattening a problem takes as long as a small sweep, so it is done once.
        self.leaves, structure = jax.tree.flatten(placed)
        self.layout = structure, mesh, specs
        n_groups = max(count for count in range(1, cores() + 1) if chains % count == 0)
        self.step = _compiled_for(problem, n_groups)
        self.keys = np.split(np.random.SeedSequence(seed).generate_state(2 * chains).reshape(chains, 2), n_groups)
        self.states = [_start(self.layout, self.leaves, keys, None)[0] for keys in self.keys]
        self.chunk = int(np.clip(2**14 // len(problem.labels), 1, 32))
        self.forget()

    def forget(self) -> None:
        """Count the sweeps so far as warm-up."""
        size = self.chains * self.n_objects * (self.problem.coordinates.shape[1] + 1)
        self.trace, self.draws = Thinned(self.most), Thinned(min(self.most, max(8, MOST_NUMBERS // size)))
        self.snapshots = Thinned(min(max(2, SNAPSHOTS // self.chains), max(8, MOST_NUMBERS // size // 4)))
        self.discarded = self.done

    def _run(self, ends: Array) -> list[Draw]:
        """Each group's draws after these numbers of sweeps, still on their device."""
        edges = pad_rows(np.r_[self.done, ends].astype(np.int32), self.chunk + 1)
        plan = np.stack([edges[:-1], edges[1:]], 1), self.warmup

        def run(group: int) -> Draw:
            self.states[group], draws = self.step(self.layout, self.leaves, self.keys[group], self.states[group], *plan)
            return jax.block_until_ready(draws)  # unlike a transfer's own, this wait heeds Ctrl-C

        draws = in_threads(run, range(len(self.keys)), most=len(self.keys))
        self.report(int(ends[-1]) - self.done)
        self.done = int(ends[-1])
        return draws

    def advance(self, sweeps: int) -> None:
        """Sweeps whose draws are not wanted."""
        for count in np.diff(np.r_[0 : sweeps : self.chunk, sweeps]):
            self._run(np.array([self.done + count]))
        self.forget()

    def collect(self, sweeps: int) -> None:
        for count in np.diff(np.r_[0 : sweeps : self.chunk, sweeps]):
            since = self.done - self.discarded + 1 + np.arange(count)
            since = since[(since % self.trace.stride == 0) | (since == since[-1])]
            found = self._run(self.discarded + since)
            if (since % self.trace.stride == 0).any():
                draws, n = join_rows(found), self.n_objects
                draws = draws._replace(coordinates=draws.coordinates[:, :, :n], labels=draws.labels[:, :, :n])
                self.trace.add(since, watch(self.problem, draws))
                self.draws.add(since, draws._replace(mixture=None))
                self.snapshots.add(since, draws)

    def posterior(self) -> Posterior:
        snapshots = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), self.snapshots.joined())
        return Posterior(self.draws.joined(), snapshots, self.done - self.discarded, watched=self.trace.joined())


def from_draws(draws: Draw, sweeps: int, divergences: int) -> Posterior:
    """A posterior from (chain, draw, ...) arrays that all have their mixtures."""
    rows = spread_out(draws.labels.shape[0] * draws.labels.shape[1], SNAPSHOTS)
    snapshots = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[rows], draws)
    return Posterior(draws._replace(mixture=None), snapshots, sweeps, divergences)
