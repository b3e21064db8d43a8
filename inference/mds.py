"""Multidimensional scaling: coordinates from distances alone, without labels."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy import linalg
from scipy.sparse import csgraph

from latentia.inference.batches import pad_rows
from latentia.inference.pairs import Pairs
from latentia.models.parts import Array

MAX_STEPS = 500


def classical_scaling(matrix: Array, dim: int) -> Array:
    """Torgerson's solution. A missing pair counts as the shortest path between its objects."""
    n = len(matrix)
    if np.isnan(matrix).any():
        graph = csgraph.csgraph_from_dense(np.nan_to_num(matrix, nan=np.inf), null_value=np.inf)
        matrix = np.where(np.isnan(matrix), csgraph.shortest_path(graph), matrix)
    gram = matrix**2 / -2
    gram -= gram.mean(0)
    gram -= gram.mean(1, keepdims=True)
    values, vectors = linalg.eigh(gram, subset_by_index=(max(n - dim, 0), n - 1), overwrite_a=True)
    return np.pad((vectors * np.sqrt(np.maximum(values, 0)))[:, ::-1], [(0, 0), (0, dim - len(values))])


@jax.jit
def _minimise_stress(pairs: Pairs, start: Array) -> Array:
    def stress(points: Array) -> Array:
        return pairs.by_object((pairs.lengths(points) - jnp.nan_to_num(pairs.distances)) ** 2).mean() / 4

    optimiser, value_and_grad = optax.lbfgs(), optax.value_and_grad_from_state(stress)

    def step(carry: tuple) -> tuple:
        points, state, _, count = carry
        value, gradient = value_and_grad(points, state=state)
        updates, state = optimiser.update(gradient, state, points, value=value, grad=gradient, value_fn=stress)
        return points + updates, state, optax.tree.get(state, "value") < value * (1 - 1e-6), count + 1

    first = start, optimiser.init(start), True, 0
    return jax.lax.while_loop(lambda carry: carry[2] & (carry[3] < MAX_STEPS), step, first)[0]


def stress_scaling(pairs: Pairs, start: Array, size: int) -> Array:
    """Least squares on the distances themselves, padded to `size` rows."""
    # Stress has no slope out of a dimension that is exactly empty.
    nudged = start + 1e-3 * np.random.default_rng(0).normal(size=start.shape)
    points = np.asarray(_minimise_stress(pairs, pad_rows(nudged, size, 0.0)))[: len(start)]
    return pad_rows(points - points.mean(0), size, 0.0)
