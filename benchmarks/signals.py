"""Accuracy on signals with default settings. DATA holds the folders signals and altimetry.

python benchmarks/signals.py seas few many --rivals
python benchmarks/signals.py {cryosat,ztf_sn,growth,pbc} few many --data DATA
"""

import argparse
import time
import warnings
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import signal_peers as peers

import latentia as lt


def preece_baines(t, height, gap, slow, fast, age):
    return height - 2 * gap / (jnp.exp(slow * (t - age)) + jnp.exp(fast * (t - age)))


def line(t, level, slope):
    return level + slope * t


GROWTH = {"height": dist.Uniform(140, 210), "gap": dist.Uniform(3, 30), "age": dist.Uniform(8, 17)}
GROWTH |= {"slow": dist.LogUniform(10**-1.7, 10**-0.5), "fast": dist.LogUniform(10**-0.5, 10**0.5)}
FORWARDS = {
    "seas": lt.Brown("jason"),
    "cryosat": lt.Brown("cryosat2"),
    "ztf_sn": lt.Bazin(),
    "growth": lt.Forward(preece_baines, GROWTH),
    "pbc": lt.Forward(line, {"level": dist.Normal(0.0, 1.0), "slope": dist.Normal(0.0, 0.002)}),
}
SUMMARIES = {"seas": lambda echoes: np.array([peers.retrack(echo)[0] for echo in echoes]), "cryosat": peers.echo_shape}


def echo_splits(task, many, data):
    if task == "seas":
        return peers.sea_splits(100 if many else 10)
    return peers.cryosat_splits(data / "altimetry/cryosat2_surfaces.npz", 300 if many else 10)


def splits(task, many, data):
    """Of training signals, their labels, test signals and theirs."""
    if task in SUMMARIES:
        trains, test = echo_splits(task, many, data)
        return [(*train, *test) for train in trains]
    signals, labels = lt.read_signals(data / f"signals/{task}.csv")
    order = np.argsort(signals.ids.to_numpy(str))
    signals, labels = signals[order], np.unique(labels.to_numpy(str)[order], return_inverse=True)[1]
    rows = [(train if many else few, test) for few, train, test in peers.table_splits(labels)]
    return [(signals[train], labels[train], signals[test], labels[test]) for train, test in rows]


def run(task, train, known, test, labels):
    began = time.process_time()
    model = lt.SignalClassifier(FORWARDS[task]).fit(train, known)
    seconds, checks = time.process_time() - began, model.summary().diagnostics
    fit = {"cpu_seconds": seconds, "rhat": checks["worst R-hat"].max(), "converged": float(checks["converged"].all())}
    return peers.score(model.predict_proba(test), labels) | fit


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=FORWARDS)
    parser.add_argument("labels", choices=["few", "many"], nargs="+")
    parser.add_argument("--data", type=Path)
    parser.add_argument("--rivals", action="store_true", help="for echoes")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for size in options.labels:
        where = options.task, size == "many", options.data
        table = pd.DataFrame([run(options.task, *split) for split in splits(*where)])
        table.loc["latentia, mean"] = table.mean()
        if options.rivals:
            table = pd.concat([table, peers.compare(SUMMARIES[options.task], *echo_splits(*where))])
        print(f"{size} labels", table.round(3).to_string(na_rep=""), sep="\n", flush=True)
