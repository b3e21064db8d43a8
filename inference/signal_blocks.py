"""Running compiled code over any number of signals, in blocks of one shape.

A call takes a stack of blocks, and loops over as many as are filled. So a block can be small enough for a core's cache
and for a handful of signals, and the cost of a call is still shared by hundreds.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import groupby
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from latentia.inference.batches import join_rows
from latentia.inference.compiling import hasty_jit
from latentia.inference.threads import cores, in_threads
from latentia.models.parts import Array
from latentia.models.samples import Samples

CHUNKS = 3
"""Where signals take several chunks, a block has room for this many a signal."""


def stack_shape() -> tuple[int, int]:
    """Blocks in a stack, and signals in a block."""
    return (16, 32) if jax.default_backend() == "cpu" else (2, 8192)


def in_slices(function: Callable[[Array], Any], n: int) -> Any:
    """`function(rows)`, joined over slices of n signals, which bound the memory in use and take a core each."""
    depth, block = stack_shape()
    size = block * int(np.clip(-(-n // (cores() * block)), 4, 8 * depth))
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

    def stacks(self) -> "Stacks":
        if self.samples.owner is None:
            return Stacks(self._whole_signals(stack) for stack in Stacks.plain(len(self.labels)))
        depth, found = stack_shape()[0], Stacks()
        for _, run in groupby(self._blocks(), lambda block: len(block[2].samples.value)):
            alike = list(run)
            for some in (alike[start : start + depth] for start in range(0, len(alike), depth)):
                rows, used, blocks = jax.tree.map(lambda *x: np.stack(x), *some, *some[-1:] * (depth - len(some)))
                used[len(some) :] = False
                found.append(Stack(rows, used, (jax.device_put(blocks),)))
        return found

    def _whole_signals(self, stack: "Stack") -> "Stack":
        samples, grid = self.samples._replace(grid=None), self.samples.grid
        blocks = jax.tree.map(lambda x: x.take(stack.rows, 0), Batch(samples, self.labels))
        grids = None if grid is None else np.tile(grid, (len(stack.rows), 1))
        return stack._replace(blocks=(jax.device_put(blocks._replace(samples=blocks.samples._replace(grid=grids))),))

    def _blocks(self) -> Iterator[tuple[Array, Array, "Batch"]]:
        """For signals in chunks. Only one that is too long for a block's usual room gets more."""
        size, start = stack_shape()[1], 0
        ends, usual = np.r_[0, np.cumsum(np.bincount(self.samples.owner))], CHUNKS * size
        while start < len(self.labels):
            stop = int(np.clip(np.searchsorted(ends, ends[start] + usual, "right") - 1, start + 1, start + size))
            room = usual << int((ends[stop] - ends[start] - 1) // usual).bit_length()
            rows, samples = (
                np.minimum(start + np.arange(size), stop - 1),
                self.samples.take(np.arange(start, stop), room),
            )
            yield rows, np.arange(size) < stop - start, Batch(samples, self.labels[rows])
            start = stop


class Stack(NamedTuple):
    rows: Array  # (block, place): the signal there. Spare places repeat one
    used: Array
    blocks: tuple[Batch, ...] = ()  # on the device, unless the work needs no samples

    @property
    def observed(self) -> Array:
        """(block, chunk, sample), without the repeats. A filled block's spare chunks are empty already."""
        samples = self.blocks[0].samples
        return (self.used if samples.owner is None else self.used[:, :1])[..., None] & np.asarray(samples.observed)


class Stacks(list[Stack]):
    """Signals in order, ready for any number of passes."""

    @classmethod
    def plain(cls, n: int) -> "Stacks":
        size = np.prod(stack_shape())
        places = np.arange(-(-n // size) * size).reshape(-1, *stack_shape())
        return cls(Stack(np.minimum(rows, n - 1), rows < n) for rows in places)

    def map(self, kernel: Callable[..., Any], shared: tuple, *by_signal: Any) -> Any:
        """`kernel(*shared, block, *its rows of the arrays)`, compiled, and joined over all signals as NumPy arrays."""
        return join_rows(
            jax.tree.map(partial(_used, stack.used), found)
            for stack, found in zip(self, self.launch(kernel, shared, *by_signal), strict=True)
        )

    def launch(self, kernel: Callable[..., Any], shared: tuple, *by_signal: Any) -> list[Any]:
        """Each stack's results, as (block, ...) arrays on the device."""
        return [
            _looped(kernel)(stack.used[:, 0].sum(), shared, (*stack.blocks, *take_rows(by_signal, stack.rows)))
            for stack in self
        ]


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
    return hasty_jit(loop)


def put_rows(tree: Any, rows: Array, new: Any) -> None:
    for whole, part in zip(jax.tree.leaves(tree), jax.tree.leaves(new), strict=True):
        whole[rows] = part


def take_rows(tree: Any, rows: Any) -> Any:
    return jax.tree.map(lambda x: x[rows], tree)
