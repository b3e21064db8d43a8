"""The signal sampler beside the published algorithm and plain NumPyro, its memory, and float32 beside float64."""

import os
import subprocess
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import workloads as w
from efficiency import disagreement, ess_per_second
from jax.scipy.special import erf
from processes import in_own_process, peak_bytes

import latentia as lt

NAMES = ["epoch", "amplitude", "swh", "mispointing"]
LENGTHS = {100: (60_000, 6000, 6000, 6000), 2000: (32_000, 5000, 5000, 25_000)}
"""By the number of signals: sweeps of the published algorithm, and of each of our `models`."""
COLD_FIT = """
import latentia as lt, workloads
model = lt.SignalClassifier(lt.Brown("jason"), random_state={}).fit(workloads.one_sea(100)[0])
assert model.summary().diagnostics["converged"].all()
"""


def echo(t, epoch, amplitude, swh, mispointing):
    return w.brown(jnp.stack([epoch, amplitude, swh, mispointing]), jnp, erf)


def fixed_prior(loc, deviation):
    base = lt.NormalInverseWishart(loc=loc, kappa=w.KAPPA, df=w.DF, scale=w.SCALE * deviation**2)
    return lt.DirichletProcess(base, w.TRUNCATION, dist.Gamma(1, 1))


def models(echoes):
    """`Brown` takes the same prior on its own scale, and must learn the noise floor that the others are told."""
    own, noise = lt.Forward(echo, {name: dist.Normal(0, 1) for name in NAMES}), lt.SpeckleNoise(w.LOOKS)
    curve = lt.SignalClassifier(lt.Brown("jason"), inference=lt.PlugIn(1)).fit(echoes)._groups[0].model.curve
    ends = w.CENTRE + [[0], [1]] * w.SPREAD
    ends[:, 1:3] = np.exp(ends[:, 1:3])
    low, high = np.transpose([curve.coordinate(name, x) for name, x in zip(NAMES, ends.T)])
    return {
        "a user's function": lt.SignalClassifier(own, noise=noise, population=fixed_prior(0, 1)),
        "Brown": lt.SignalClassifier(lt.Brown("jason"), noise=noise, population=fixed_prior(low, high - low)),
        "Brown, default priors": lt.SignalClassifier(lt.Brown("jason")),
    }


def watched(model):
    found = model.idata_["posterior"]
    v = np.stack([found[name].values[..., :100] for name in NAMES], -1)
    return {"v": v, "n_clusters": found["n_clusters"].values[..., 0], "concentration": found["concentration"].values}


def sampler(sizes=tuple(LENGTHS)):
    """Ours is a whole warm `fit`, with its starting fits, warm-up, folds and diagnostics."""
    import paper_sampler  # needs numba

    for n in sizes:
        (echoes, truth), (paper_sweeps, *lengths) = w.one_sea(n), LENGTHS[n]
        seconds, theirs = paper_sampler.run(echoes, truth, paper_sweeps)
        print(f"\n{n} signals, the published algorithm")
        rival = ess_per_second(seconds, **theirs)
        for (name, model), sweeps in zip(models(echoes).items(), lengths, strict=True):
            model.set_params(inference=lt.Gibbs(warmup=1, draws=1)).fit(echoes)
            began = time.process_time()
            ours = watched(model.set_params(inference=lt.Gibbs(draws=sweeps)).fit(echoes))
            seconds = time.process_time() - began
            print(f"\n{n} signals, {name}")
            print(f"ratio of worst ESS per CPU second: {ess_per_second(seconds, **ours) / rival:.1f}")
            if isinstance(model.forward, lt.Forward):
                for quantity in ours:
                    print(f"{quantity}: {disagreement(ours[quantity], theirs[quantity])}")


def whole_process(*arguments):
    """Wall and CPU seconds."""
    settings = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    before = os.times()
    subprocess.run([sys.executable, *arguments], cwd=Path(__file__).parent, env=settings, check=True)
    after = os.times()
    return np.array([after.elapsed - before.elapsed, sum(after[2:4]) - sum(before[2:4])])


def cold(seeds=3):
    """Both are whole processes, and ours must converge. How soon it does depends on the seed."""
    theirs = whole_process("plain_numpyro.py", "signals")
    print("plain NumPyro: {:.1f} s, {:.1f} CPU s".format(*theirs))
    for seed in range(seeds):
        ours = whole_process("-c", COLD_FIT.format(seed))
        print("latentia: {:.1f} s, {:.1f} CPU s; ratios {:.1f} and {:.1f}".format(*ours, *theirs / ours))


def large_fit(n, double, seed, engine):
    with jax.enable_x64(double):
        model = lt.SignalClassifier(lt.Brown("jason"), inference=engine, random_state=seed).fit(w.one_sea(n)[0])
    draws = {"parameters": watched(model)["v"], "looks": model.idata_["posterior"]["noise_looks"].values}
    return draws, time.process_time(), peak_bytes()


def memory(n=100_000):
    """The peak of a whole fresh process, with the user's float64 echoes."""
    _, seconds, peak = in_own_process(large_fit, n, False, 0, None)
    print(f"default fit of {n} echoes: peak {peak / 1e9:.2f} GB in {seconds:.0f} CPU s")


def precision(n=100_000):
    """One chain at each precision, with its own seed. A root mean square of about 1 standard error is agreement."""
    engine = lt.Gibbs(chains=1, warmup=60, draws=120)
    single, double = (in_own_process(large_fit, n, double, int(double), engine)[0] for double in (False, True))
    for name in single:
        print(f"{n} echoes, {name}, float32 and float64: {disagreement(single[name], double[name])}")
