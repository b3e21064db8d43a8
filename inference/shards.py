"""Sweeps over several devices. Each device runs the same sampler on its share, and sums are taken across them.

A problem splits either its objects or the rows of its matrix, and names the mesh's one axis accordingly.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding

from latentia.inference.random import branch
from latentia.models.parts import Array

OBJECTS, ROWS = "objects", "rows"

_devices: ContextVar[tuple[Any, ...]] = ContextVar("devices", default=())


@contextmanager
def sharded(mesh: Mesh | None = None) -> Iterator[None]:
    """In this block, `Gibbs` splits the signals, or the matrix's rows, over all of a mesh's devices.

    The default is every device that JAX sees, on all hosts after `jax.distributed.initialize`. Each host must then run
    the same fit on the same data.
    """
    if not isinstance(mesh, Mesh | None):
        raise TypeError(f"mesh must be a jax.sharding.Mesh, such as jax.make_mesh((4,), ('gpus',)); got {mesh!r}.")
    token = _devices.set(tuple(jax.devices() if mesh is None else mesh.devices.flat))
    try:
        yield
    finally:
        _devices.reset(token)


def in_use() -> bool:
    return bool(_devices.get())


def same_on_all_hosts(seed: int) -> int:
    """The first host's seed, since `random_state=None` gives each its own."""
    spans_hosts = len({device.process_index for device in _devices.get()}) > 1
    return int(multihost_utils.broadcast_one_to_all(seed)) if spans_hosts else seed


def mesh_along(axis: str | None) -> Mesh | None:
    """The mesh to split along this axis, if there is one."""
    return Mesh(np.array(_devices.get()), (axis,)) if axis and in_use() else None


def place(tree: Any, specs: Any, mesh: Mesh) -> Any:
    """Give each device its share of the host's arrays, by a prefix tree of `PartitionSpec`s."""

    def share(spec: Any, array: Array) -> Array:
        array = np.asarray(array, jax.dtypes.result_type(array))
        return jax.make_array_from_callback(array.shape, NamedSharding(mesh, spec), array.__getitem__)

    return jax.tree.map(share, jax.tree.broadcast(specs, tree), tree)


def _is_split(axis: str) -> bool:
    return axis in jax.sharding.get_abstract_mesh().manual_axes


def total(tree: Any, axis: str = OBJECTS) -> Any:
    """In a sweep: the sum of every device's values."""
    return jax.lax.psum(tree, axis) if _is_split(axis) else tree


def gathered(tree: Any) -> Any:
    """In a sweep: the rows of every device's objects."""
    return jax.lax.all_gather(tree, OBJECTS, tiled=True) if _is_split(OBJECTS) else tree


def agreed(tree: Any) -> Any:
    """In a sweep: the first device's copy of what all have worked out alike, lest rounding set them apart."""
    if not _is_split(ROWS):
        return tree
    return total(jax.tree.map(lambda x: jnp.where(shard_index(ROWS) == 0, x, 0), tree), ROWS)


def shard_index(axis: str = OBJECTS) -> Array:
    """In a sweep: which share this device has."""
    return jax.lax.axis_index(axis) if _is_split(axis) else 0


def own_key(key: Array) -> Array:
    """In a sweep: a key for this device's objects. Other keys are the same everywhere, and so are their draws."""
    return branch(key, shard_index()) if _is_split(OBJECTS) else key
