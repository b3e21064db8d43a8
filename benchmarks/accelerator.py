"""The three kernels that matter on a GPU or TPU, each beside the time that its reads from memory must take."""

import time

import distance_speed
import jax
import workloads

import latentia as lt
from latentia.inference.chains import Chains

BANDWIDTHS = {"H100": 3.35e12, "H200": 4.8e12}
"""Bytes a second, for the SXM cards."""


def report(name, seconds, read, goal):
    kind = jax.devices()[0].device_kind
    shares = [f"; {read / seconds / limit:.1%} of its limit" for card, limit in BANDWIDTHS.items() if card in kind]
    print(
        f"{kind}, {name}: {1e3 * seconds:.1f} ms (goal: {goal}), reading {read / seconds / 1e9:.1f} GB/s",
        *shares,
        sep="",
    )


def accelerator():
    """On a CPU it runs at a fiftieth of the size, which only shows that it runs."""
    shrink = 50 if jax.default_backend() == "cpu" else 1
    objects, n = 50_000 // shrink, 1_000_000 // shrink
    milliseconds, read = distance_speed.kernel_on_device(objects)
    report(f"pair likelihood with gradient, {objects} objects", milliseconds / 1e3, read, "15 ms")

    echoes = workloads.one_sea(n)[0].astype("float32")
    model = lt.SignalClassifier(lt.Brown("jason"), inference=lt.Gibbs(chains=1, warmup=1, draws=1)).fit(echoes)
    chains, sweeps = Chains(model._groups[0].problem, 0, 1, 0, lambda _: None), 20
    chains.advance(1)
    began = time.perf_counter()
    chains.advance(sweeps)
    # A sweep reads the echoes for each of four moves, and for the noise.
    report(f"one sweep over {n} echoes", (time.perf_counter() - began) / sweeps, 5 * echoes.nbytes, "5 ms")

    model.set_params(inference=None).fit(*workloads.three_seas(30)).predict_proba(echoes[:50_000])
    began = time.perf_counter()
    model.predict_proba(echoes)
    report(f"predict_proba of {n} echoes", time.perf_counter() - began, echoes.nbytes, "1000 ms")
