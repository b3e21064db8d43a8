"""Refusing a job that can't fit in memory, before it allocates much. benchmarks/memory.py checks the estimates."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import psutil
from scipy import sparse

from latentia.inference.chains import MOST_NUMBERS
from latentia.inference.diagnostics import WATCHED_OBJECTS
from latentia.inference.engines import KEPT, Gibbs

OVERRIDE = "LATENTIA_MEMORY_GB"
CGROUPS, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
CGROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}
"""By the controller's name, which is empty in version 2: the limit, the use, and the part of that which is a cache."""

# Bytes at the peak.
READ = 20  # a value in a file
ENTRY = 10  # an entry of a dense matrix
LISTED = 120  # a stored entry of a sparse one
SAMPLE, SAMPLE_AND_CHAIN = 60, 8
PATCHES = 200  # a signal, times the square of its number of parameters
DRAWN = 14  # a coordinate or a label in a kept draw: float32, and its copies
COMPILING = 9.5e8
"""What a first fit adds whatever its size. A small job is not refused for that alone."""

FEWER_DRAWS = "Keep fewer draws, as with Gibbs(chains=2, draws=200), or fit fewer objects and predict the rest."
FEWER_PAIRS = (
    "Fit fewer objects and predict the rest, or in Python give only distances to landmarks, as a sparse matrix."
)
_PLANNED: ContextVar[Any] = ContextVar("planned", default=None)


def available() -> float:
    """The bytes that this process can still take: the least that the machine, its limits and its container allow."""
    if OVERRIDE in os.environ:
        try:
            return 1e9 * float(os.environ[OVERRIDE])
        except ValueError:
            raise ValueError(f"{OVERRIDE} must be a number; got {os.environ[OVERRIDE]!r}.") from None
    room = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        process = psutil.Process()
        used = process.memory_info()
        for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                room.append(limit - taken)
        with suppress(OSError):
            room.extend(_room_in_cgroups())
    return max(min(room), 0)


def _room_in_cgroups() -> Iterator[int]:
    """A cap may be on any ancestor, and inside a container only the topmost folder may exist."""
    for line in MEMBERSHIP.read_text().splitlines():
        _, controller, place = line.split(":", 2)
        if controller in CGROUP_FILES:
            limit, use, cache = CGROUP_FILES[controller]
            own = Path(place.lstrip("/"))
            for folder in (CGROUPS / controller / part for part in (own, *own.parents)):
                with suppress(OSError, ValueError):  # no such folder, or "max"
                    room = int((folder / limit).read_text()) - int((folder / use).read_text())
                    counts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                    yield room + int(counts.get(cache, 0))


def estimate(needs: dict[str, float]) -> float:
    """`needs` holds bytes by the way to need fewer of them."""
    return sum(needs.values()) + min(4 * sum(needs.values()), COMPILING)


def _require(job: str, needs: dict[str, float], compiles: bool = True) -> None:
    if (total := estimate(needs) if compiles else sum(needs.values())) > (room := available()):
        raise MemoryError(
            f"{job} needs about {total / 1e9:.3g} GB of memory, and {room / 1e9:.3g} GB are free. "
            f"{max(needs, key=needs.__getitem__)} To try anyway, set {OVERRIDE} to more."
        )


def _kept(n: int, dim: int, engine: Any) -> float:
    """The bytes of the draws, at most. `Gibbs` thins those of all objects, but not of the few that it watches."""
    engine = engine if hasattr(engine, "draws") else Gibbs()
    draws = min(2 * KEPT, engine.max_sweeps - engine.warmup) if engine.draws is None else engine.draws
    each = getattr(engine, "chains", 1) * draws * (dim + 1)
    return DRAWN * min(each * n, MOST_NUMBERS + each * WATCHED_OBJECTS if isinstance(engine, Gibbs) else each * n)


def distance_needs(n: int, stored: int | None, dim: int, engine: Any) -> dict[str, float]:
    """`stored` counts a sparse matrix's entries. The default engine shortens its run to suit the matrix."""
    pairs = n**2 * ENTRY if stored is None else stored * LISTED
    return {FEWER_PAIRS: pairs, FEWER_DRAWS: 0 if engine is None else _kept(n, dim, engine)}


def signal_needs(n: int, samples: int, dim: int, engine: Any) -> dict[str, float]:
    chains = getattr(engine or Gibbs, "chains", 1)
    work = samples * (SAMPLE + SAMPLE_AND_CHAIN * chains) + n * PATCHES * dim**2
    return {"Fit fewer signals and predict the rest.": work, FEWER_DRAWS: _kept(n, dim, engine)}


def require_for_matrix(X: Any, n_components: Any, engine: Any) -> None:
    """From the shape of what `fit` was given, before anything is known of its values."""
    shape: Any = getattr(X, "shape", ())
    if len(shape) == 1 or (len(shape) == 2 and shape[0] == shape[1]):
        n = shape[0] if len(shape) == 2 else round((2 * shape[0]) ** 0.5 + 0.5)
        _require_for_objects(n, X.nnz if sparse.issparse(X) else None, n_components, engine)


def _require_for_objects(n: int, stored: int | None, n_components: Any, engine: Any) -> None:
    dim = n_components if isinstance(n_components, int) else 2
    _require(f"Fitting {n:,} objects", distance_needs(n, stored, dim, engine))


def require_for_draws(n: int, dim: int, engine: Any) -> None:
    """Once a fit to distances has chosen its dimension and its engine."""
    _require(f"Sampling {n:,} objects in {dim} dimensions", distance_needs(n, 0, dim, engine))


def require_for_signals(lengths: Any, dim: int, engine: Any) -> None:
    _require(f"Fitting {len(lengths):,} signals", signal_needs(len(lengths), int(lengths.sum()), dim, engine))


@contextmanager
def planning(model: Any) -> Iterator[None]:
    """A matrix that is read meanwhile is for this model's fit, and is refused unread if that has no room."""
    token = _PLANNED.set(model)
    try:
        yield
    finally:
        _PLANNED.reset(token)


def require_for_reading(n_values: float, is_matrix: bool) -> None:
    if is_matrix and (model := _PLANNED.get()) is not None:
        _require_for_objects(round(n_values**0.5), None, model.n_components, model.inference)
    _require(
        f"Reading {n_values:,.0f} values", {"Split the file, or keep part of it.": READ * n_values}, compiles=False
    )
