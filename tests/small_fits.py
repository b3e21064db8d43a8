"""Small fits for test_devices.py. As a script it is one of two hosts: `small_fits.py PORT RANK FOLDER`."""

import sys

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from scipy import sparse
from scipy.spatial.distance import cdist

import latentia as lt

ENGINE = lt.Gibbs(chains=2, warmup=50, draws=400)
LABELS = [None if k % 5 == 0 else k // 20 for k in range(40)]


def line(t, level, slope):
    return level + slope * t


def signals(seed=0):
    """Ragged, partly unlabelled, and sorted by class, so that no device sees a fair sample."""
    rng, labels = np.random.default_rng(0), np.repeat([0, 1], 20)
    ids = np.repeat(np.arange(40), rng.integers(3, 20, 40))
    level, slope, t = rng.normal(labels, 0.4), rng.normal(-labels, 0.4), rng.normal(size=len(ids))
    table = pd.DataFrame({"id": ids, "t": t, "y": rng.normal(level[ids] + slope[ids] * t, 1.0)})
    forward = lt.Forward(line, {"level": dist.Normal(0.0, 2.0), "slope": dist.Normal(0.0, 2.0)})
    model = lt.SignalClassifier(
        forward, population=lt.DirichletProcess(truncation=3), inference=ENGINE, random_state=seed
    )
    found = model.fit(lt.Signals.from_frame(table)[0], LABELS).idata_
    names = "level", "slope", "noise_scale", "n_clusters", "concentration"
    return {name: found["posterior"][name].values for name in names}


def distances(listed=False):
    rng, labels = np.random.default_rng(0), np.repeat([0, 1], 20)
    points = rng.normal(size=(40, 2)) + 2 * labels[:, None]
    scale = np.where(labels[:, None] == labels, 0.3, 0.6)
    matrix = np.tril(np.abs(rng.normal(cdist(points, points), scale)), -1)
    landmark = np.arange(40) % 3 == 0
    matrix = sparse.csr_array(matrix * (landmark[:, None] | landmark)) if listed else matrix + matrix.T
    model = lt.DissimilarityClassifier(2, error=lt.DistanceError("within_between"), inference=ENGINE)
    found = model.fit(matrix, LABELS).idata_["posterior"]
    points = found["coordinates"].values
    return {"scale": found["error_scale"].values, "length": np.linalg.norm(points - points[:, :, ::-1], axis=-1)}


if __name__ == "__main__":
    port, rank, folder = sys.argv[1:]
    jax.distributed.initialize(f"127.0.0.1:{port}", 2, int(rank), coordinator_bind_address=f"127.0.0.1:{port}")
    assert jax.device_count() == 2 * jax.local_device_count()
    ENGINE = ENGINE.replace(warmup=30, draws=120)  # each sum over loopback waits for the other process
    with lt.sharded():
        np.savez(f"{folder}/{rank}.npz", **signals(seed=int(rank)))  # the first host's seed must prevail
