"""Using every core. XLA runs a small program on one of them, and releases the interpreter's lock while it does."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any

import jax
import joblib

from latentia.inference import shards


def cores() -> int:
    """How many threads are worth running: one on an accelerator, or where hosts must keep in step."""
    return joblib.cpu_count() if jax.default_backend() == "cpu" and not shards.in_use() else 1


def in_threads(function: Callable[[Any], Any], items: Iterable[Any], most: int = 8) -> list[Any]:
    """`map`, at the caller's precision, which JAX keeps for each thread. Ctrl-C waits only for items in progress."""
    items, double, context = list(items), jax.enable_x64.value, copy_context()
    if (workers := min(len(items), cores(), most)) <= 1:
        return [function(item) for item in items]

    def work(item: Any) -> Any:
        with jax.enable_x64(double):
            return context.copy().run(function, item)

    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(work, items))
