"""Signals as arrays: flat on the host, and cut into chunks of one width for compiled code."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from latentia.models.parts import Array


class Table(NamedTuple):
    """Every sample of every signal, one signal after another, in float64."""

    y: Array  # NaN for a gap
    lengths: Array
    columns: dict[str, Array]  # `t`, and what else the forward function takes; a channel as indices into its levels
    error: Array = None
    levels: Mapping[str, tuple[Any, ...]] = {}
    origin: Array = 0.0  # what each signal's times were shifted by
    unit: Array = 1.0  # what each signal's values were divided by

    @property
    def owner(self) -> Array:
        return self.spread(np.arange(len(self.lengths)))

    @property
    def seen(self) -> Array:
        return self.y[~np.isnan(self.y)]

    def reduce(self, operation: np.ufunc, values: Array, initial: float) -> Array:
        """One value a signal."""
        found, some = np.full(len(self.lengths), initial, float), self.lengths > 0
        found[some] = operation.reduceat(values, (np.cumsum(self.lengths) - self.lengths)[some], dtype=float)
        return operation(found, initial)

    def spread(self, values: Array) -> Array:
        """From one value a signal to one a sample."""
        return np.repeat(values, self.lengths)

    def is_constant(self, column: str) -> bool:
        """Whether it has one value in each signal."""
        return not (np.diff(self.columns[column])[np.diff(self.owner) == 0]).any()

    @property
    def counts(self) -> Array:
        return self.reduce(np.add, ~np.isnan(self.y), 0)

    @property
    def roughness(self) -> float:
        """The typical step between neighbouring values: a first guess at the noise."""
        steps = np.diff(self.seen) if len(self.seen) > 1 else self.seen
        return float(np.median(np.abs(steps)) or self.seen.std() or np.abs(self.seen).max() or 1.0)


class Samples(NamedTuple):
    """(chunk, sample) arrays. A long signal takes several chunks, so that it doesn't lengthen the others."""

    value: Array  # a harmless stand-in where not observed
    observed: Array
    columns: dict[str, Array]  # a constant has one value a chunk
    marks: dict[str, Array]  # what the noise takes: stated errors, detection limits
    grid: Array = None  # the times, if all signals share them; otherwise they are the column `t`
    owner: Array = None  # each chunk's signal, in order; None if every signal is one chunk

    @property
    def t(self) -> Array:
        return self.columns.get("t", self.grid)

    def spread(self, values: Array) -> Array:
        """From a row a signal to a row a chunk."""
        return values if self.owner is None else values[self.owner]

    def total(self, values: Array, n_signals: int) -> Array:
        """From a row a chunk to the sum for each signal."""
        if self.owner is None:
            return values
        return jax.ops.segment_sum(values, self.owner, n_signals, indices_are_sorted=True)

    def _chunks(self, chunks: Array, used: Array, owner: Array) -> "Samples":
        taken = jax.tree.map(lambda x: x[chunks], self._replace(grid=None, owner=None))
        return taken._replace(observed=taken.observed & used[:, None], grid=self.grid, owner=owner)

    def take(self, rows: Array, room: int | None = None) -> "Samples":
        """These signals, padded with empty chunks to `room`."""
        chunks, owner = rows, None
        if self.owner is not None:
            first, last = np.searchsorted(self.owner, [rows, rows + 1])
            owner = np.repeat(np.arange(len(rows)), last - first)
            chunks = first[owner] + np.arange(len(owner)) - np.searchsorted(owner, owner)
        places = np.arange(room or len(chunks))
        kept = np.minimum(places, len(chunks) - 1)
        return self._chunks(chunks[kept], places < len(chunks), None if owner is None else owner[kept])

    def narrowed(self, width: int | None) -> "Samples":
        cut = jax.tree.map(lambda x: x[:, :width] if x.ndim > 1 else x, self)
        return cut._replace(grid=None if self.grid is None else self.grid[:width])

    def gather(self, rows: Array) -> "Samples":
        """`take` for rows that are only known in compiled code. Each gets as many chunks as the longest signal has."""
        sizes = np.ones(len(self.value), int) if self.owner is None else np.bincount(self.owner)
        first, steps = jnp.asarray(np.cumsum(sizes) - sizes)[rows, None], np.arange(sizes.max())
        used = steps < jnp.asarray(sizes)[rows, None]
        owner = None if self.owner is None else np.repeat(np.arange(len(rows)), len(steps))
        return jax.tree.map(jnp.asarray, self)._chunks((first + steps * used).ravel(), used.ravel(), owner)


class Layout(NamedTuple):
    """How a fit cuts signals into chunks. It holds for all later signals, so that they reuse the compiled code."""

    width: int | None  # None if signals must stay whole
    grid: Array = None  # the training signals' times, if they shared them
    constants: tuple[str, ...] = ()  # columns that reach the function as one number
    paddable: bool = True  # False if repeating a signal's last sample would change the function's other values

    def cut(self, table: Table, marks: dict[str, Array]) -> Samples:
        """Padding repeats a signal's last sample. Each of the `marks` has a value for every sample."""
        n, t, lengths = len(table.lengths), table.columns["t"], table.lengths
        on_grid = self.grid is not None and (lengths == len(self.grid)).all() and (t.reshape(n, -1) == self.grid).all()
        if not self.paddable and np.ptp(lengths):
            raise ValueError(
                "These signals differ in length, and the forward function's values depend on how many samples there "
                "are, as they do with t.mean(). Work out such a quantity beforehand, and pass it as a column."
            )
        if on_grid or not self.paddable:
            # Short grids share one size, and so their compiled code.
            width = max(lengths[0], 16) if self.width else lengths[0]
        else:
            width = self.width or 1 << max(3, int(lengths.max() - 1).bit_length())

        sizes = -(-lengths // width)
        owner = np.repeat(np.arange(n), sizes)
        places: Any = slice(None)
        inside: Array = True
        if (lengths != width).any():
            steps = width * (np.arange(len(owner)) - (np.cumsum(sizes) - sizes)[owner])[:, None] + np.arange(width)
            places = (np.cumsum(lengths) - lengths)[owner, None] + np.minimum(steps, lengths[owner, None] - 1)
            inside = steps < lengths[owner, None]
        value, columns, marks = jax.tree.map(lambda x: x[places].reshape(-1, width), (table.y, table.columns, marks))

        observed = inside & ~np.isnan(value)
        if not observed.all():
            filler = table.reduce(np.fmax, np.abs(table.y), 0)[owner, None]
            value = np.where(observed, value, np.where(filler > 0, filler, 1))
        columns |= {name: columns[name][:, 0] for name in self.constants if table.is_constant(name)}
        grid = columns.pop("t")[0].copy() if on_grid else None
        return Samples(value, observed, columns, marks, grid, None if len(owner) == n else owner)
