"""The signal sampler against the published algorithm: the same prior, the same data, one run. Needs numba.

python benchmarks/sampler_speed.py SIGNALS PAPER_SWEEPS SWEEPS
"""

import sys
import time

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import paper_sampler
import workloads as w
from arviz_stats.base import array_stats
from efficiency import ess_per_second
from jax.scipy.special import erf

import latentia as lt

NAMES = ["epoch", "amplitude", "swh", "mispointing"]


def echo(t, epoch, amplitude, swh, mispointing):
    return w.brown(jnp.stack([epoch, amplitude, swh, mispointing]), jnp, erf)


def run(echoes, sweeps):
    """CPU seconds of a whole warm `fit`, with its starting fits, warm-up and diagnostics, and its draws."""
    base = lt.NormalInverseWishart(loc=0, kappa=w.KAPPA, df=w.DF, scale=w.SCALE)
    model = lt.SignalClassifier(
        lt.Forward(echo, {name: dist.Normal(0, 1) for name in NAMES}),
        noise=lt.SpeckleNoise(w.LOOKS),
        population=lt.DirichletProcess(base, w.TRUNCATION, dist.Gamma(1, 1)),
    )
    model.set_params(inference=lt.Gibbs(warmup=1, draws=1)).fit(echoes)
    began = time.process_time()
    posterior = model.set_params(inference=lt.Gibbs(draws=sweeps)).fit(echoes).idata_["posterior"]
    seconds = time.process_time() - began
    v = np.stack([posterior[name].values[..., : paper_sampler.WATCHED] for name in NAMES], -1)
    return seconds, {
        "v": v,
        "n_clusters": posterior["n_clusters"].values[..., 0],
        "concentration": posterior["concentration"].values,
    }


def compare(name, *draws):
    first, second = (np.moveaxis(np.asarray(x, float).reshape(*x.shape[:2], -1), -1, 0) for x in draws)
    z = (first.mean((1, 2)) - second.mean((1, 2))) / np.hypot(array_stats.mcse(first), array_stats.mcse(second))
    ratio = np.median(first.std((1, 2)) / second.std((1, 2)))
    print(
        f"{name}: means differ by {np.sqrt((z**2).mean()):.2f} standard errors (rms),"
        f" at most {np.abs(z).max():.2f}; sd ratio {ratio:.3f}"
    )


if __name__ == "__main__":
    n, paper_sweeps, sweeps = map(int, sys.argv[1:])
    echoes, truth = w.one_sea(n)
    runs = {"the published algorithm": paper_sampler.run(echoes, truth, paper_sweeps), "latentia": run(echoes, sweeps)}
    rates = []
    for name, (seconds, draws) in runs.items():
        print(name)
        rates.append(ess_per_second(seconds, **draws))
    for name in draws:
        compare(name, *(found[name] for _, found in runs.values()))
    print(f"ratio of worst ESS per CPU second: {rates[1] / rates[0]:.2f}")
