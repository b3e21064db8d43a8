"""Array sizes. Every new shape recompiles, so rows are padded to a few sizes and large jobs are cut into blocks."""

from collections.abc import Callable, Iterable
from operator import itemgetter
from typing import Any

import jax
import numpy as np

from latentia.inference.threads import in_threads


def padded_size(n: int) -> int:
    """32, 64, then multiples of 16, and at most an eighth too large beyond 128."""
    step = max(32 if n <= 64 else 16, 2 ** (n.bit_length() - 4))
    return -(-n // step) * step


def coarse_size(n: int) -> int:
    """Fewer sizes, for work that grows only in proportion: 32, 64, 128, and then at most a third too large."""
    octave = max(32, 1 << (n - 1).bit_length())
    if octave > 4096:
        return padded_size(n)
    return next(
        size for size in (5 * octave // 8, 3 * octave // 4, octave) if size >= n and (size > 128 or size == octave)
    )


def pad_rows(tree: Any, size: int, fill: Any = None) -> Any:
    """Lengthen every array with `fill`, or else with copies of its last row, which are as well behaved as it is."""
    options: dict[str, Any] = {"mode": "edge"} if fill is None else {"constant_values": fill}
    return jax.tree.map(lambda x: np.pad(x, [(0, size - len(x))] + [(0, 0)] * (x.ndim - 1), **options), tree)


def join_rows(trees: Iterable[Any]) -> Any:
    """Trees of one structure as one, with their arrays joined along the first axis."""
    return jax.tree.map(lambda *parts: np.concatenate(parts), *trees)


def map_blocks(function: Callable[[Any], Any], rows: Any, block: int) -> Any:
    """Apply a compiled function to blocks of rows that all have one size, and join the results as NumPy arrays."""
    n = len(jax.tree.leaves(rows)[0])

    def run(start: int) -> Any:
        part = jax.tree.map(itemgetter(slice(start, start + block)), rows)
        return jax.block_until_ready(function(pad_rows(part, block)))

    results = [run(0), *in_threads(run, range(block, n, block))]  # so that only one thread compiles
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:n], *results)
