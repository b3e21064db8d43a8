"""Compiling small programs in half the time, to run on one core each."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import jax

ON_A_CPU = {
    "xla_cpu_use_fusion_emitters": False,  # the older code generator, whose loops are about as fast
    # Handing part of a small loop to another thread costs more than it saves.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_enable_concurrency_optimized_scheduler": False,
    "xla_cpu_prefer_vector_width": 512,
}


@cache
def hasty_options() -> dict[str, Any]:
    """Those that this backend and this version of XLA know."""

    def known(options: dict[str, Any]) -> bool:
        try:
            jax.jit(lambda: None).lower().compile(options)
        except jax.errors.JaxRuntimeError:
            return False
        return True

    if jax.default_backend() != "cpu":
        return {}
    return ON_A_CPU if known(ON_A_CPU) else {name: x for name, x in ON_A_CPU.items() if known({name: x})}


def hasty_jit(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jax.jit` with those options, chosen at the first call so that importing starts no backend.

    JAX takes options only for a whole program, so other compiled code can't call the result.
    """
    compiled = cache(lambda: jax.jit(function, compiler_options=hasty_options()))
    return wraps(function)(lambda *arguments: compiled()(*arguments))
