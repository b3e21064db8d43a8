"""Running compiled code over any number of signals, in blocks of one shape.

A call takes a stack of blocks, and loops over as many as are filled. So a block can be small enough for a core's cache
and for a handful of signals, and the cost of a call is still shared by hundreds.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache, cached_property, partial
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from latentia.inference.batches import join_rows
from latentia.inference.compiling import OLD_EMITTER, ONE_CORE, hasty_jit
from latentia.inference.threads import cores, in_threads
from latentia.models.parts import Array
from latentia.models.samples import Samples

CHUNKS = 3
"""Where signals take several chunks, a block has room for this many a signal."""


def stack_shape() -> tuple[int, int]:
    """Blocks in a stack, and signals in a block."""
    return (16, 32) if jax.default_backend() == "cpu" else (2, 8192)


def in_slices(function: Callable[[Array], Any], n: int, bulk: float = 0) -> Any:
    """`function(rows)`, joined over slices of n signals, which bound the memory in use and take a core each.

    `bulk` is about how many numbers the function holds for a signal, if that may be more than a few hundred.
    """
    depth, block = stack_shape()
    most = max(4, int(8 * depth / max(bulk / 512, 1)))
    size = block * int(np.clip(-(-n // (cores() * block)), 4, most))
    return join_rows(in_threads(function, np.split(np.arange(n), range(size, n, size))))


class Batch(NamedTuple):
    """Signals with the class under whose noise each is seen."""

    samples: Samples
    labels: Array

    def take(self, rows: Array) -> "Batch":
        return Batch(self.samples.take(rows), self.labels[rows])

    @property
    def counts(self) -> Array:
        """How many samples each signal has."""
        n = len(self.labels)
        return np.bincount(self.samples.spread(np.arange(n)), np.count_nonzero(self.samples.observed, 1), n)


class Stack(NamedTuple):
    rows: Array  # (block, place): the signal there. Spare places repeat one
    used: Array
    blocks: tuple[Batch, ...] = ()  # on the device, unless the work needs no samples

    @property
    def observed(self) -> Array:
        """(block, chunk, sample), without the repeats. A filled block's spare chunks are empty already."""
        samples = self.blocks[0].samples
        return (self.used if samples.owner is None else self.used[:, :1])[..., None] & np.asarray(samples.observed)


class Stacks:
    """A batch that is ready for any number of passes; or just so many rows, for work that needs no samples."""

    def __init__(self, batch: Batch | int) -> None:
        self.batch: Any = batch if isinstance(batch, Batch) else None
        self.n = len(batch.labels) if isinstance(batch, Batch) else batch

    def take(self, rows: Array) -> "Stacks":
        return Stacks(self.batch.take(rows))

    @cached_property
    def all(self) -> list[Stack]:
        if self.batch is not None and self.batch.samples.owner is not None:
            return list(_in_chunks(self.batch))
        size = math.prod(stack_shape())
        places = np.arange(-(-self.n // size) * size).reshape(-1, *stack_shape())
        stacks = [Stack(np.minimum(rows, self.n - 1), rows < self.n) for rows in places]
        return stacks if self.batch is None else [_fill(stack, self.batch, stack.rows) for stack in stacks]

    def launch(self, kernel: Callable[..., Any], shared: tuple, *by_signal: Any) -> list[Any]:
        """Each stack's results, as (block, ...) arrays on the device."""
        return [
            _looped(kernel)(stack.used[:, 0].sum(), shared, (*stack.blocks, *take_rows(by_signal, stack.rows)))
            for stack in self.all
        ]

    def map(self, kernel: Callable[..., Any], shared: tuple, *by_signal: Any) -> Any:
        """`kernel(*shared, block, *its rows of the arrays)`, compiled, and joined over all signals as NumPy arrays."""
        found = zip(self.all, self.launch(kernel, shared, *by_signal), strict=True)
        return join_rows(jax.tree.map(partial(_used, stack.used), results) for stack, results in found)

    def map_each(self, kernel: Callable[..., Any], shared: tuple, cases: Array) -> Any:
        """`map` for each of several (signal, case, ...) arguments. A few signals' cases share the blocks."""
        count = cases.shape[1]
        if count == 1 or self.n > 2 * stack_shape()[1]:
            return jax.tree.map(lambda *x: np.stack(x, 1), *(self.map(kernel, shared, x) for x in cases.swapaxes(0, 1)))
        found = self.take(np.repeat(np.arange(self.n), count)).map(kernel, shared, cases.reshape(-1, *cases.shape[2:]))
        return jax.tree.map(lambda x: x.reshape(self.n, count, *x.shape[1:]), found)


def _in_chunks(batch: Batch) -> Iterator[Stack]:
    """A block ends where its signals or its room do. Only a signal that is too long for that gets more room."""
    (depth, size), edges = stack_shape(), [0]
    ends, usual = np.r_[0, np.cumsum(np.bincount(batch.samples.owner))], CHUNKS * size
    while (start := edges[-1]) < len(batch.labels):
        edges.append(min(max(np.searchsorted(ends, ends[start] + usual, "right") - 1, start + 1), start + size))

    def needs(block: tuple[int, int]) -> int:
        return usual << int((ends[block[1]] - ends[block[0]] - 1) // usual).bit_length()

    for room, run in groupby(pairwise(edges), needs):
        alike = np.array(list(run))
        for some in np.split(alike, range(depth, len(alike), depth)):
            first, last = np.resize(some, (depth, 2)).T[..., None]
            rows, chunks = first + np.arange(size), ends[first] + np.arange(room)
            stack = Stack(np.minimum(rows, last - 1), (rows < last) & (np.arange(depth) < len(some))[:, None])
            yield _fill(stack, batch, np.minimum(chunks, ends[last] - 1), chunks < ends[last])


def _fill(stack: Stack, batch: Batch, chunks: Array, used: Array = None) -> Stack:
    """With these (block, place) chunks. `used` is for signals that take several."""
    samples, grid = take_rows(batch.samples._replace(grid=None), chunks), batch.samples.grid
    if used is not None:
        samples = samples._replace(observed=samples.observed & used[..., None], owner=samples.owner - stack.rows[:, :1])
    samples = samples._replace(grid=None if grid is None else np.tile(grid, (len(chunks), 1)))
    return stack._replace(blocks=(jax.device_put(Batch(samples, batch.labels[stack.rows])),))


def _used(used: Array, values: Array) -> Array:
    return np.asarray(values)[used]


@cache
def _looped(kernel: Callable[..., Any]) -> Callable[..., Any]:
    once = jax.jit(kernel, inline=True)  # so that finding its shapes and looping share one trace

    def loop(count: Array, shared: tuple, stacked: tuple) -> Any:
        def step(k: Array, found: Any) -> Any:
            return jax.tree.map(
                lambda x, new: jax.lax.dynamic_update_index_in_dim(x, new, k, 0),
                found,
                once(*shared, *take_rows(stacked, k)),
            )

        shapes, depth = once.eval_shape(*shared, *take_rows(stacked, 0)), len(jax.tree.leaves(stacked)[0])
        return jax.lax.fori_loop(0, count, step, jax.tree.map(lambda x: jnp.zeros((depth, *x.shape), x.dtype), shapes))

    loop.__name__ = kernel.__name__
    # A higher level takes half as long again to compile these loops, and they run no faster.
    return hasty_jit(loop, ONE_CORE | OLD_EMITTER | {"xla_backend_optimization_level": 1})


def put_rows(tree: Any, rows: Array, new: Any) -> None:
    for whole, part in zip(jax.tree.leaves(tree), jax.tree.leaves(new), strict=True):
        whole[rows] = part


def take_rows(tree: Any, rows: Any) -> Any:
    return jax.tree.map(lambda x: x[rows], tree)
