"""Time and memory of a default fit on simulated matrices.

python benchmarks/matrix_speed.py dense 100 350 1000
python benchmarks/matrix_speed.py landmarks 50000
"""

import resource
import sys
import time
import warnings

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

import latentia as lt

LANDMARKS, NEW = 100, 1000


def objects(n, dim, rng):
    """Four overlapping classes."""
    labels = rng.integers(4, size=n)
    return 1.2 * np.random.default_rng(0).normal(size=(4, dim))[labels] + rng.normal(size=(n, dim)), labels


def dense(n, rng):
    """City-block distances in twelve dimensions, which are not Euclidean."""
    (points, known), (new, labels) = objects(n, 12, rng), objects(NEW, 12, rng)
    return cdist(points, points, "cityblock"), known, cdist(new, points, "cityblock"), labels


def landmarks(n, rng):
    """Noisy distances to the first hundred objects only."""
    (points, known), (new, labels) = objects(n, 4, rng), objects(NEW, 4, rng)

    def measured(rows):
        values = np.abs(cdist(rows, points[:LANDMARKS]) + rng.normal(0, 0.2, (len(rows), LANDMARKS)))
        return sparse.csr_array((values.ravel(), np.indices(values.shape).reshape(2, -1)), (len(rows), n))

    return sparse.tril(measured(points), -1, "csr"), known, measured(new), labels


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for n in map(int, sys.argv[2:]):
        train, known, test, labels = {"dense": dense, "landmarks": landmarks}[sys.argv[1]](n, np.random.default_rng(n))
        for run in ("cold", "warm") if sys.argv[1] == "dense" else ("cold",):
            began = time.perf_counter()
            model = lt.DissimilarityClassifier().fit(train, known)
            fitted = time.perf_counter()
            error = 100 * (1 - model.score(test, labels))
            print(
                f"{n} objects, {run}: fit {fitted - began:.1f} s,"
                f" {NEW} predictions {time.perf_counter() - fitted:.2f} s,"
                f" error {error:.1f}%, {model.n_components_} coordinates sampled,"
                f" peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB",
                flush=True,
            )
