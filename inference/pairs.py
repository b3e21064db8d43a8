"""Observed distances on the device, and the sums over pairs that fits and samplers need.

Pairs are stored in blocks of rows and visited one block at a time, so no sum needs memory beyond a block's. Blocks suit
the cache of a CPU, and are few and large on an accelerator. In a sharded sweep each device holds a run of them.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec
from scipy import sparse

from latentia.inference.batches import pad_rows, padded_size
from latentia.inference.observed import Matrix, in_chunks
from latentia.inference.shards import ROWS, shard_index, total
from latentia.models.distances import safe_root
from latentia.models.linalg import matmul, squared_norm, stored
from latentia.models.parts import Array, Part

CHUNK = 16
MOST_SUBTRACTED = 16
"""In more dimensions than this, lengths come from a matrix product, which is faster and less precise."""


def cross_lengths(first: Array, second: Array) -> Array:
    """The distance from each of one set of points to each of another."""
    if first.shape[-1] <= MOST_SUBTRACTED:
        return safe_root(sum((first[:, None, k] - second[:, k]) ** 2 for k in range(first.shape[-1])))
    return safe_root(squared_norm(first)[:, None] + squared_norm(second) - 2 * matmul(first, second.T))


def with_slope(function: Callable[[Array], Array], values: Array) -> tuple[Array, Array]:
    """An elementwise function's values and derivatives."""
    return jax.jvp(function, (values,), (jnp.ones_like(values),))


class Block(NamedTuple):
    """Some pairs, as arrays that broadcast against each other."""

    observed: Array  # NaN in places that hold no pair
    labels: tuple[Array, Array]  # of each pair's two objects
    lengths: list[Array]  # in each configuration of the objects

    def seen(self, values: Array) -> Array:
        """These values, with zero where there is no pair."""
        return jnp.where(jnp.isnan(self.observed), 0, values)


class End(NamedTuple):
    """What is known of the objects at one end of some pairs. Objects run along the last axes."""

    labels: Array
    features: Array  # each configuration's coordinates, and then a one


class Pairs(Part):
    distances: Array  # (block, ., .)

    @staticmethod
    def build(matrix: Matrix, size: int, transform: Callable[[Array], Array] = np.asarray) -> "Pairs":
        """From a symmetric matrix, for `size` objects, of which the last may be padding."""
        return (SparsePairs if sparse.issparse(matrix) else DensePairs).cut(matrix, size, transform)

    def total(self, sums: Callable[[Block], Any], labels: Array, *configurations: Array) -> Any:
        """The total over all pairs, each taken once, of what `sums` adds up for a block."""
        return self._visit(lambda block: (sums(block), None), labels, configurations)[0]

    def count(self, chosen: Callable[[Array, Array], Array], labels: Array) -> Array:
        """How many of each object's pairs are `chosen` by their two labels."""
        return self._visit(lambda block: (None, block.seen(1.0 * chosen(*block.labels))), labels, ())[1][0]

    def value_and_gradient(self, term: Callable[[Block, Array], Array], labels: Array, points: Array) -> Any:
        """The total of a `term` of each pair's length, and its gradient in the points."""

        def visit(block: Block) -> tuple[Array, Array]:
            values, slopes = with_slope(lambda lengths: term(block, lengths), *block.lengths)
            return block.seen(values).sum(), block.seen(slopes / block.lengths[0])

        value, products = self._visit(visit, labels, (points,))
        return value, (products[-1] * points.T - products[:-1]).T

    def _visit(self, visit: Callable[[Block], Any], labels: Array, configurations: tuple[Array, ...]) -> Any:
        """`visit` gives a block's sums and weights. This gives their total, and the features times all the weights."""
        features = jnp.concatenate([*(points.T for points in configurations), jnp.ones((1, len(labels)))])
        objects = self._laid_out(End(jnp.asarray(labels), features))

        def step(products: Array, index: Array) -> tuple:
            # Fused with the slicing, the arithmetic would not be vectorised.
            first, second = jax.tree.map(stored, self._ends(objects, index))
            ends = (jnp.split(end.features[:-1], len(configurations)) for end in (first, second))
            lengths = list(map(self._lengths, *ends)) if configurations else []
            sums, weights = visit(Block(self.distances[index], self._paired(first.labels, second.labels), lengths))
            if weights is not None:
                products = self._add_products(products, index, weights, first.features, second.features)
            return products, sums

        sums: Any
        products, sums = jax.lax.scan(step, jnp.zeros_like(objects.features), jnp.arange(len(self.distances)))
        folded = jnp.pad(products, ((0, 0), (0, -products.shape[1] % len(labels))))
        by_object = folded.reshape(len(features), -1, len(labels)).sum(1)
        return total(jax.tree.map(lambda x: x.sum(0), sums), ROWS), total(by_object, ROWS)

    def _laid_out(self, objects: End) -> End:
        """The objects as `_ends` wants them. They may repeat, in their order."""
        return objects

    def _ends(self, objects: End, index: Array) -> tuple[End, End]:
        raise NotImplementedError

    def _paired(self, first: Array, second: Array) -> tuple[Array, Array]:
        return first, second

    def _lengths(self, first: Array, second: Array) -> Array:
        raise NotImplementedError

    def _add_products(self, products: Array, index: Array, weights: Array, first: Array, second: Array) -> Array:
        """To each object of a block's pairs, add the weight times the other object's features."""
        raise NotImplementedError

    def sum_row(self, index: Array, size: int, term: Callable[[Array, Array], Array]) -> Array:
        """The total of `term(distances, other objects)` over the pieces of one object's row."""
        raise NotImplementedError

    def listed(self, size: int) -> tuple[Array, Array, Array]:
        """Each observed pair once, in the order of the upper triangle: its two objects and their distance."""
        raise NotImplementedError

    def split(self, shards: int) -> tuple[Self, Any]:
        """With empty blocks added, so that each of this many devices gets as many; and how to divide the arrays."""
        raise NotImplementedError

    def _evened(self, blocks: Array, shards: int, fill: Any) -> Array:
        return pad_rows(blocks, len(blocks) + extra, fill) if (extra := -len(blocks) % shards) else blocks

    @property
    def _first_block(self) -> Array:
        """Of this device, among all the blocks."""
        return shard_index(ROWS) * len(self.distances)


def _in_row(first: Array, second: Array, ahead: Array, size: int) -> Array:
    """Whether a dense matrix keeps a pair in the row of its first object, of which the second is so far ahead."""
    return (ahead > 0) & (2 * ahead < size + (first < second))


class DensePairs(Pairs):
    """With the objects in a circle, each one's row holds its pairs with the half that follows it.

    Every pair then stands once, and all blocks have one shape: some rows, by the columns from their first one onwards.
    """

    @classmethod
    def cut(cls, matrix: Matrix, size: int, transform: Callable[[Array], Array]) -> Self:
        height = min(size, 32 if jax.default_backend() == "cpu" else 256 * math.ceil(size / 8192))
        n, width = matrix.shape[0], height + size // 2
        distances = np.full((math.ceil(size / height), height, width), np.nan, jnp.result_type(float))
        for block, start in zip(distances, range(0, n, height), strict=False):
            rows, columns = np.arange(start, min(start + height, n)), (start + np.arange(width)) % size
            ahead = start + np.arange(width) - rows[:, None]
            kept = _in_row(rows[:, None], columns, ahead, size) & (columns < n)
            values = transform(matrix[start : start + height].take(columns, 1, mode="clip"))
            block[: len(rows)] = np.where(kept, values, np.nan)
        return cls(distances)

    def _laid_out(self, objects: End) -> End:
        # Blocks that only even out the devices' shares lie beyond this. Slices are clamped, and they hold no pairs.
        extra = sum(self.distances.shape[1:]) - 1
        return jax.tree.map(lambda x: jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, extra)], "wrap"), objects)

    def _window(self, values: Array, index: Array) -> Array:
        _, height, width = self.distances.shape
        return jax.lax.dynamic_slice_in_dim(values, (self._first_block + index) * height, width, -1)

    def _ends(self, objects: End, index: Array) -> tuple[End, End]:
        second = End(*(self._window(values, index) for values in objects))
        return End(*(values[..., : self.distances.shape[1]] for values in second)), second

    def _paired(self, first: Array, second: Array) -> tuple[Array, Array]:
        return first[:, None], second

    def _lengths(self, first: Array, second: Array) -> Array:
        return cross_lengths(first.T, second.T)

    def _add_products(self, products: Array, index: Array, weights: Array, first: Array, second: Array) -> Array:
        height = len(weights)
        of_rows = jnp.pad(matmul(second, weights.T), ((0, 0), (0, weights.shape[1] - height)))
        window = self._window(products, index) + matmul(first, weights) + of_rows
        return jax.lax.dynamic_update_slice_in_dim(products, window, (self._first_block + index) * height, -1)

    def _at(self, first: Array, second: Array, size: int) -> Array:
        """These pairs' distances; NaN for those on another device."""
        blocks, height, _ = self.distances.shape
        pick = np.where if isinstance(self.distances, np.ndarray) else jnp.where
        row = pick(_in_row(first, second, (second - first) % size, size), first, second)
        block, place = row // height - self._first_block, row % height
        found = self.distances[block % blocks, place, place + (first + second - 2 * row) % size]
        return pick((block >= 0) & (block < blocks), found, np.nan)

    def sum_row(self, index: Array, size: int, term: Callable[[Array, Array], Array]) -> Array:
        return total(term(self._at(index, jnp.arange(size), size), slice(None)), ROWS)

    def listed(self, size: int) -> tuple[Array, Array, Array]:
        first, second = np.triu_indices(size, 1)
        distances = jax.device_get(self)._at(first, second, size)
        return tuple(x[~np.isnan(distances)] for x in (first, second, distances))

    def split(self, shards: int) -> tuple[Self, Any]:
        return self.replace(distances=self._evened(self.distances, shards, np.nan)), PartitionSpec(ROWS)


class SparsePairs(Pairs):
    """Every pair stands twice, once in the row of each of its objects.

    Rows are cut into chunks of one length, so that a landmark's long row doesn't lengthen the others. A block's axes
    are (place, chunk).
    """

    others: Array
    owners: Array  # (block, chunk)
    starts: Array  # each object's first chunk, and one past the last

    @classmethod
    def cut(cls, matrix: Matrix, size: int, transform: Callable[[Array], Array]) -> Self:
        n_chunks = -(-np.diff(matrix.indptr) // CHUNK)
        distances, others = in_chunks(matrix, CHUNK, n_chunks)
        owners, starts = np.repeat(np.arange(len(n_chunks)), n_chunks), np.r_[0, np.cumsum(n_chunks)]
        width = min(padded_size(len(owners)), 2**10 if jax.default_backend() == "cpu" else 2**19)
        blocks = math.ceil(padded_size(len(owners)) / width)

        def in_blocks(chunks: Array, fill: Any) -> Array:
            padded = pad_rows(chunks, blocks * width, fill)
            return np.ascontiguousarray(padded.reshape(blocks, width, *chunks.shape[1:]).swapaxes(1, -1))

        distances = in_blocks(transform(distances).astype(jnp.result_type(float)), np.nan)
        return cls(distances, in_blocks(others, 0), in_blocks(owners, 0), pad_rows(starts, size + 1))

    def total(self, sums: Callable[[Block], Any], labels: Array, *configurations: Array) -> Any:
        return jax.tree.map(lambda x: x / 2, super().total(sums, labels, *configurations))

    def value_and_gradient(self, term: Callable[[Block, Array], Array], labels: Array, points: Array) -> Any:
        value, gradient = super().value_and_gradient(term, labels, points)
        return value / 2, gradient

    def _ends(self, objects: End, index: Array) -> tuple[End, End]:
        def at(which: Array) -> End:
            return End(objects.labels[which], jax.lax.map(lambda values: values[which], objects.features))

        return at(self.owners[index]), at(self.others[index])

    def _lengths(self, first: Array, second: Array) -> Array:
        return safe_root(sum((mine - theirs) ** 2 for mine, theirs in zip(first, second, strict=True)))

    def _add_products(self, products: Array, index: Array, weights: Array, first: Array, second: Array) -> Array:
        return products.at[:, self.owners[index]].add(sum(weights[k] * second[:, k] for k in range(CHUNK)))

    def sum_row(self, index: Array, size: int, term: Callable[[Array, Array], Array]) -> Array:
        blocks, width = self.owners.shape

        def add(chunk: Array, so_far: Array) -> Array:
            place = chunk // width, slice(None), chunk % width
            return so_far + term(self.distances[place], self.others[place])

        low, high = (jnp.clip(self.starts[index + k] - self._first_block * width, 0, blocks * width) for k in (0, 1))
        return total(jax.lax.fori_loop(low, high, add, jnp.zeros_like(add(0, 0))), ROWS)

    def listed(self, size: int) -> tuple[Array, Array, Array]:
        first, second, distances = np.broadcast_arrays(self.owners[..., None], self.others.mT, self.distances.mT)
        kept = (first < second) & ~np.isnan(distances)
        return first[kept], second[kept], distances[kept]

    def split(self, shards: int) -> tuple[Self, Any]:
        others, owners = (self._evened(indices, shards, 0) for indices in (self.others, self.owners))
        evened = self.replace(distances=self._evened(self.distances, shards, np.nan), others=others, owners=owners)
        rows = PartitionSpec(ROWS)
        return evened, self.replace(distances=rows, others=rows, owners=rows, starts=PartitionSpec())
