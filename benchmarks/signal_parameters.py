"""Intervals, epochs and novelty, with default settings. DATA holds the folders signals and altimetry.

python benchmarks/signal_parameters.py sinusoid echoes
python benchmarks/signal_parameters.py greenland lake novelty --data DATA
"""

import argparse
import warnings
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import workloads
import xarray as xr
from signals import splits
from sklearn.metrics import roc_auc_score

import latentia as lt

METRES_A_GATE, TRACKING_GATE = 0.46843, 64


def coverage(model, train, new, truths):
    """Of 90% intervals: from the chains for the training signals, and from `parameters` for new ones."""
    posterior, table = model.idata_["posterior"], model.parameters(new)
    for name, truth in truths.items():
        bounds = np.quantile(posterior[name], [0.05, 0.95], axis=(0, 1)), table.xs(name, level=1)[["lower", "upper"]].T
        low, high = np.hstack(bounds)
        inside = (low < truth) & (truth < high)
        print(f"  {name:12} training {inside[: len(train)].mean():.1%}   new {inside[len(train) :].mean():.1%}")


def pulse(t, level, amplitude, phase, period):
    return level + amplitude * jnp.sin(2 * jnp.pi * t / period + phase)


def sinusoid(data, n=1500, n_train=500):
    """Two classes of variable stars, each seen 2 to 12 times in 1,000 days, with a known period of about half a day."""
    rng, labels = np.random.default_rng(0), np.arange(n) % 2
    truths = {"level": rng.normal(17, 0.5, n), "amplitude": rng.lognormal(np.where(labels, -0.7, -1.5), 0.3)}
    truths["phase"] = rng.uniform(0, 2 * np.pi, n)
    owner = np.repeat(np.arange(n), rng.integers(2, 13, n))
    t, error, period = rng.uniform(51e3, 52e3, len(owner)), rng.uniform(0.02, 0.1, len(owner)), rng.uniform(0.3, 0.7, n)
    level, amplitude, phase = (x[owner] for x in truths.values())
    y = rng.normal(level + amplitude * np.sin(2 * np.pi * t / period[owner] + phase), error)
    signals = lt.Signals.from_frame(
        pd.DataFrame({"id": owner, "t": t, "y": y, "yerr": error, "period": period[owner]})
    )[0]
    ranges = {"level": dist.Normal(17, 2), "amplitude": dist.LogNormal(-1, 1), "phase": dist.Uniform(0, 2 * np.pi)}
    model = lt.SignalClassifier(lt.Forward(pulse, ranges, ["phase"])).fit(signals[:n_train], labels[:n_train])
    coverage(model, signals[:n_train], signals[n_train:], truths)


def echoes(data, n=1300, n_train=300):
    waves, v = workloads.one_sea(n)
    epoch, log_amplitude, log_swh, mispointing = (workloads.CENTRE + workloads.SPREAD * v).T
    truths = {"epoch": epoch, "amplitude": np.exp(log_amplitude), "swh": np.exp(log_swh), "mispointing": mispointing}
    coverage(lt.SignalClassifier(lt.Brown("jason")).fit(waves[:n_train]), waves[:n_train], waves[n_train:], truths)


def greenland(data):
    """Every fourth echo of the pass is fitted, without labels, and all are retracked."""
    waves = lt.read_signals(next(data.glob("altimetry/*LRM_1B*.nc")))[0]
    epochs = lt.SignalClassifier(lt.Brown("cryosat2")).fit(waves[::4]).transform(waves)["epoch"].to_numpy()
    with xr.open_dataset(next(data.glob("altimetry/*LRMI2*.nc")), decode_times=False) as product:
        valid = (product["flag_retracker_20_ku"] == 0).values
        gaps = (epochs - TRACKING_GATE) * METRES_A_GATE - product["retracker_1_cor_20_ku"].values
    for count in (400, len(gaps)):
        some = 100 * gaps[:count][valid[:count]]
        deviation = 1.4826 * np.median(np.abs(some - np.median(some)))
        print(
            f"  first {count} echoes, {len(some)} valid: median {np.median(some):.1f} cm, robust sd {deviation:.1f} cm"
        )


def lake(data):
    with np.load(data / "altimetry/jason2_lake.npz") as arrays:
        waves = next(x for x in arrays.values() if x.ndim == 2).astype(float)
    fitted = {"simulated seas": splits("seas", False, data)[0][:2], "30 of the lake's echoes": (waves[::67],)}
    for name, training in fitted.items():
        scores = lt.SignalClassifier(lt.Brown("jason")).fit(*training).score_samples(waves)
        print(f"  fitted to {name}: {np.isfinite(scores).sum()} of {len(scores)} scores are finite")


def novelty(data):
    train, labels, test, _ = splits("ztf_sn", True, data)[0]
    model, others = (
        lt.SignalClassifier(lt.Bazin()).fit(train, labels),
        lt.read_signals(data / "signals/ztf_other.csv")[0],
    )
    known, unknown = model.novelty(test), model.novelty(others)
    print(f"  AUC {roc_auc_score(np.arange(len(known) + len(unknown)) >= len(known), np.r_[known, unknown]):.3f}")
    short, long = test.lengths <= 10, test.lengths > 50
    for name, found in {"other types": unknown, "known": known, "short": known[short], "long": known[long]}.items():
        print(f"  {name:12} {len(found):4} signals, median {np.median(found):.0f}, above 95: {np.mean(found > 95):.1%}")


if __name__ == "__main__":
    tasks = {task.__name__: task for task in (sinusoid, echoes, greenland, lake, novelty)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", choices=tasks, nargs="+")
    parser.add_argument("--data", type=Path)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for task in options.tasks:
        print(task, flush=True)
        tasks[task](options.data)
