"""A fit's peak memory beside its estimate. One case a process: `memory.py KIND N CHAINS DRAWS`."""

import resource
import sys

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

import latentia as lt
from latentia import memory, simulate


def job(kind, n, engine):
    """The model, its data, and the estimate."""
    if kind == "echoes":
        echoes, labels = simulate.echoes(n // 3)
        needs = memory.signal_needs(len(echoes), echoes.size, 5, engine)
        return lt.SignalClassifier(lt.Brown("jason"), inference=engine), echoes, labels, needs
    rng = np.random.default_rng(0)
    labels = np.arange(n) % 3
    points = rng.normal(size=(n, 2)) + labels[:, None]
    if kind == "dense":
        matrix, stored = cdist(points, points), None
    else:
        block = np.tril(cdist(points, points[:50]), -1)
        matrix = sparse.csr_array((block[block > 0], block.nonzero()), (n, n))
        stored = matrix.nnz
    return lt.DissimilarityClassifier(2, inference=engine), matrix, labels, memory.distance_needs(n, stored, 2, engine)


def megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


if __name__ == "__main__":
    kind, n, chains, draws = sys.argv[1], *map(int, sys.argv[2:])
    model, X, labels, needs = job(kind, n, lt.Gibbs(chains=chains, warmup=0, draws=draws))
    before = megabytes()
    model.fit(X, labels)
    print(f"{sys.argv[1:]}: added {megabytes() - before:.0f} MB; estimate {memory.estimate(needs) / 1e6:.0f} MB")
