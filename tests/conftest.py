import numpy as np
from hypothesis import settings

from latentia.models.samples import Table

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def as_table(signals, error=None):
    n, size = signals.shape
    return Table(signals.ravel(), np.full(n, size), {"t": np.tile(np.arange(size, dtype=float), n)}, error)
