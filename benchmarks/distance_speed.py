"""The distance sampler and its pair kernel beside plain NumPyro, a large fit's memory, and float32 beside float64."""

import os
import time

import jax
import jax.numpy as jnp
import numpy as np
import plain_numpyro
import workloads
from efficiency import disagreement, ess_per_second
from processes import in_own_process, peak_bytes
from scipy.spatial.distance import cdist

import latentia as lt
from latentia.inference.batches import padded_size
from latentia.inference.chains import LEAN
from latentia.inference.compiling import hasty_jit
from latentia.inference.distance_sampler import DistanceProblem, log_likelihood
from latentia.inference.pairs import Pairs
from latentia.models.distances import DistanceModel

ERROR = lt.DistanceError("within_between")


def clouds(n, dim=2):
    """Like `three_clouds`, in float32 and without a temporary as large as the matrix: distances, labels, points."""
    rng, labels = np.random.default_rng(0), np.arange(n) % 3
    points, matrix = 2.0 * np.eye(3, dim)[labels] + rng.normal(size=(n, dim)), np.zeros((n, n), np.float32)
    for k in range(1, n):
        true, scale = cdist(points[[k]], points[:k])[0], np.where(labels[:k] == labels[k], 0.5, 1.0)
        row = rng.normal(true, scale)
        while (cut := row < 0).any():
            row[cut] = rng.normal(true[cut], scale[cut])
        matrix[k, :k] = matrix[:k, k] = row
    return matrix, labels, points


def time_kernel(n, dim, clock):
    """The least of five times for the log likelihood with its gradient, and the bytes of the pairs that it reads."""
    matrix, labels, points = clouds(n, dim)
    size = padded_size(n)
    pairs, rows = Pairs.build(matrix, size), np.arange(size) % n
    arguments = jax.device_put((ERROR.resolve(), pairs, labels[rows], jnp.array([0.5, 1.0]), points[rows]))
    both, times = hasty_jit(log_likelihood, LEAN), []  # compiled as a sweep is
    for _ in range(6):
        began = clock()
        jax.block_until_ready(both(*arguments))
        times.append(clock() - began)
    return min(times[1:]), pairs.distances.nbytes


def kernels_on_one_core(n):
    if hasattr(os, "sched_setaffinity"):  # XLA sizes its pool of threads by this when it starts
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    nanoseconds = 1e9 / (n * (n - 1) / 2)
    return [
        (dim, nanoseconds * time_kernel(n, dim, time.process_time)[0], plain_numpyro.kernel_nanoseconds(n, dim))
        for dim in (2, 10)
    ]


def kernel(n=5000):
    for dim, ours, theirs in in_own_process(kernels_on_one_core, n):
        print(
            f"pair likelihood with gradient, {n} objects, {dim} dimensions: {ours:.1f} ns a pair;"
            f" plain NumPyro {theirs:.1f}; ratio {theirs / ours:.1f}"
        )


def kernel_on_device(n=50_000):
    """Milliseconds on JAX's default device, and the bytes of distances read: the least traffic that there could be."""
    seconds, read = time_kernel(n, 2, time.perf_counter)
    return 1e3 * seconds, read


def watched(scales, points):
    return {"scale": scales, "fitted_distance": np.linalg.norm(points[:, :, :300:6] - points[:, :, 300::6], axis=-1)}


def sampler(draws=2000, rival_draws=300):
    """Ours is a whole warm `fit`, with its folds, start, warm-up and diagnostics. The rival starts at the truth."""
    matrix, labels, truth = workloads.three_clouds()
    seconds, found = plain_numpyro.nuts(
        plain_numpyro.distance_model, {"points": truth}, matrix, labels, draws=rival_draws
    )
    print("plain NumPyro")
    theirs = ess_per_second(seconds, **watched(found["scale"], found["points"]))

    model = lt.DissimilarityClassifier(2, error=ERROR, inference=lt.Gibbs(warmup=1, draws=1)).fit(matrix, labels)
    began = time.process_time()
    found = model.set_params(inference=lt.Gibbs(draws=draws)).fit(matrix, labels).idata_["posterior"]
    seconds = time.process_time() - began
    print("latentia")
    ours = ess_per_second(seconds, **watched(found["error_scale"].values, found["coordinates"].values))
    print(
        f"distance sampler, worst ESS per CPU second: {ours:.1f}; plain NumPyro {theirs:.2f}; ratio {ours / theirs:.1f}"
    )


def default_fit(n):
    matrix, labels, _ = clouds(n)
    began = time.process_time()
    lt.DissimilarityClassifier().fit(matrix, labels)
    return time.process_time() - began, peak_bytes()


def memory(n=10_000):
    """The peak of a whole fresh process: Python, the libraries, the compiler and the user's float32 matrix included."""
    seconds, peak = in_own_process(default_fit, n)
    allowed = 3 * 4 * n**2 + 1e9
    print(
        f"default fit of {n} objects: peak {peak / 1e9:.2f} GB in {seconds:.0f} CPU s;"
        f" three float32 copies plus 1 GB are {allowed / 1e9:.2f} GB; ratio {peak / allowed:.2f}"
    )


def precision(n=10_000, warmup=8, draws=40):
    """One chain at each precision, with its own seed. A root mean square of about 1 standard error is agreement."""
    matrix, labels, points = clouds(n)
    model, runs = DistanceModel(ERROR.resolve(), lt.Gaussian(), 3, 2), []
    for double in (False, True):
        with jax.enable_x64(double):
            problem = DistanceProblem.build(model, matrix, labels, points)
            found = lt.Gibbs(chains=1, warmup=warmup, draws=draws).run(problem, int(double), lt.Gaussian())[1].draws
        runs.append(problem.watched(found))
        print(
            f"float{32 << double}: {found.stats['acceptance_rate'].mean():.2f} of coordinates' moves accepted,"
            f" and {np.mean(np.diff(runs[-1]['error_scale'], axis=1) != 0):.2f} of scales'"
        )
    for name in runs[0]:
        print(f"{n} objects, {name}, float32 and float64: {disagreement(*(run[name] for run in runs))}")
