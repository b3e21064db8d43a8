import os

import jax
import numpy as np
import pytest
from hypothesis import settings

from latentia.models.samples import Table

if jax.__version__.startswith("0.10."):
    # Half the time to compile, for the tests and the processes that they start. Later versions may lack the flag.
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")
jax.config.update("jax_num_cpu_devices", 3)  # for test_devices.py
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

HASTY = (
    "command_line densities devices distance_checks forward_models grid integrals noises ragged signal_checks sklearn"
)
"""These modules spend their time compiling, and hardly run what they compile."""


@pytest.fixture(scope="module", autouse=True)
def hasty_compiler(request):
    jax.config.update("jax_disable_most_optimizations", request.path.stem.removeprefix("test_") in HASTY.split())


@pytest.fixture(scope="session", autouse=True)
def shared_compilations(tmp_path_factory, worker_id):
    """What one worker has compiled, the other need not."""
    if worker_id != "master" and jax.config.jax_compilation_cache_dir is None:
        jax.config.update("jax_compilation_cache_dir", str(tmp_path_factory.getbasetemp().parent / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def as_table(signals, error=None):
    n, size = signals.shape
    return Table(signals.ravel(), np.full(n, size), {"t": np.tile(np.arange(size, dtype=float), n)}, error)
