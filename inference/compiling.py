"""XLA's options on a CPU, where a small program takes longer to compile than to run."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import jax

WIDE = {"xla_cpu_prefer_vector_width": 512}
ONE_CORE = WIDE | {
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_enable_concurrency_optimized_scheduler": False,
}
"""Handing part of a small loop to another thread costs more than it saves."""
OLD_EMITTER = {"xla_cpu_use_fusion_emitters": False}
"""The older code generator takes half the time. Most of its loops are about as fast, but those over pairs are not."""
UNOPTIMISED = {"xla_backend_optimization_level": 0}
"""For what runs once."""


@cache
def _known(name: str, value: Any) -> bool:
    try:
        jax.jit(lambda: None).lower().compile({name: value})
    except jax.errors.JaxRuntimeError:
        return False
    return True


def hasty_jit(function: Callable[..., Any], options: dict[str, Any] = ONE_CORE | OLD_EMITTER, **settings: Any) -> Any:
    """`jax.jit`, on a CPU with those of the options that this version of XLA knows.

    They are chosen at the first call, so that importing starts no backend. JAX takes options only for a whole program,
    so other compiled code can't call the result.
    """

    @cache
    def compiled() -> Callable[..., Any]:
        usable = {name: x for name, x in options.items() if jax.default_backend() == "cpu" and _known(name, x)}
        return jax.jit(function, compiler_options=usable, **settings)

    return wraps(function)(lambda *arguments: compiled()(*arguments))
