"""Running compiled code over any number of signals, in blocks of one shape."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from latentia.inference.batches import join_rows, pad_rows
from latentia.models.parts import Array
from latentia.models.samples import Samples

BLOCK = 64
ROOM = 192
"""A block ends at this many signals, or at this many chunks."""


class Batch(NamedTuple):
    """Signals with the class under whose noise each is seen."""

    samples: Samples
    labels: Array

    def take(self, rows: Array) -> "Batch":
        return Batch(self.samples.take(rows), self.labels[rows])

    def blocks(self) -> Iterator[tuple[slice, "Batch"]]:
        n, owner, start = len(self.labels), self.samples.owner, 0
        ends = np.r_[0, np.cumsum(np.ones(n, int) if owner is None else np.bincount(owner))]
        while start < n:
            stop = int(np.clip(np.searchsorted(ends, ends[start] + ROOM, "right") - 1, start + 1, start + BLOCK))
            room = BLOCK if owner is None else ROOM << int((ends[stop] - ends[start] - 1) // ROOM).bit_length()
            samples = self.samples.take(np.arange(start, stop), room)
            yield slice(start, stop), Batch(samples, pad_rows(self.labels[start:stop], BLOCK))
            start = stop

    def map(self, function: Callable[..., Any], *by_signal: Any) -> Any:
        """`function(block, *its rows of the arrays)`, joined over all signals as NumPy arrays."""
        results = [
            (rows.stop - rows.start, function(block, *pad_rows(take_rows(by_signal, rows), BLOCK)))
            for rows, block in self.blocks()
        ]
        return join_rows(take_rows(jax.device_get(result), slice(count)) for count, result in results)


def take_rows(tree: Any, rows: Any) -> Any:
    return jax.tree.map(lambda x: x[rows], tree)
