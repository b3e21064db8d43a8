"""Every feature's wall time, from Python and from the command line, cold and warm, beside what people do today.

Cold is the first call in a process, or a command with no compiled code on disk. Warm is the next, on new data of about
the same size.
"""

import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import matrix_peers
import numpy as np
import pandas as pd
import signal_peers
import workloads
from matrix_speed import dense
from processes import in_own_process
from sklearn.ensemble import RandomForestClassifier
from sklearn.manifold import ClassicalMDS
from sklearn.model_selection import cross_val_predict

import latentia as lt

SIZES = {
    "small": {"echoes": (60, 300), "matrix": (100, 1000)},
    "large": {"echoes": (600, 6000), "matrix": (1000, 1000)},
}
"""How many objects are fitted, and how many predicted."""
SPECS = {
    "echoes": 'type = "SignalClassifier"\nforward = { type = "Brown", mission = "jason" }\n',
    "matrix": 'type = "DissimilarityClassifier"\nn_components = 4\n',
}
VARIANTS = '[variants]\nprocess.population = "DirichletProcess"\ngaussian.population = "Gaussian"\n'
SHORT = 'inference = { type = "Gibbs", warmup = 100, draws = 100 }\n'
"""Comparisons refit many times, so they get a fixed length."""


def data(kind, size, seed):
    """Training objects, their labels, and new objects."""
    n, new = SIZES[size][kind]
    if kind == "echoes":
        return *workloads.three_seas(n // 3 - seed, seed), workloads.three_seas(new // 3, 9)[0]
    return dense(n - seed, np.random.default_rng(seed))[:3]


def timed(steps):
    seconds = {}
    for name, step in steps.items():
        began = time.perf_counter()
        step()
        seconds[name] = time.perf_counter() - began
    return seconds


def in_python(kind, size, folder):
    def run(X, labels, new):
        model = lt.SignalClassifier(lt.Brown("jason")) if kind == "echoes" else lt.DissimilarityClassifier()
        steps = {
            "fit": lambda: model.fit(X, labels),
            "predict": lambda: model.predict_proba(new),
            "transform": lambda: model.transform(new),
            "check": model.check,
            "compare": lambda: lt.compare(lt.variants_from_spec(folder / "variants.toml"), X, labels),
            "save": lambda: model.save(folder / "python.nc"),
            "load": lambda: lt.load(folder / "python.nc"),
        }
        return timed(steps)

    return {f"Python, {name}": run(*data(kind, size, seed)) for seed, name in enumerate(["cold", "warm"])}


def by_command(kind, size, folder):
    settings = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(folder / "compiled")}
    settings["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"

    def command(line):
        words = [Path(sys.executable).with_name("latentia"), *line.split()]
        return lambda: subprocess.run(words, cwd=folder, env=settings, check=True, capture_output=True)

    def run(X, labels, new):
        ids = pd.Index([f"x{k}" for k in range(len(X))], name="id")
        columns = ids if kind == "matrix" else None
        pd.DataFrame(X, ids, columns).to_csv(folder / "train.csv")
        pd.DataFrame(new, pd.Index([f"new{k}" for k in range(len(new))], name="id"), columns).to_csv(folder / "new.csv")
        pd.Series(labels, ids, name="label").to_csv(folder / "labels.csv")
        given = "train.csv --labels labels.csv --label-column label"
        lines = {
            "fit": f"fit {given} -o fitted.nc" + " --model model.toml" * (kind == "echoes"),
            "predict": "predict fitted.nc new.csv",
            "transform": "transform fitted.nc new.csv",
            "check": "check fitted.nc",
            "compare": f"compare {given} --model variants.toml",
        }
        return timed({name: command(line) for name, line in lines.items()})

    return {f"command, {name}": run(*data(kind, size, seed)) for seed, name in enumerate(["cold", "warm"])}


def echo_rival(X, labels, new):
    """SciPy's fit of each echo, then a forest. It is checked and compared by cross-validation."""
    forest, kept = RandomForestClassifier(200, random_state=0), {}

    def retracked(name, echoes):
        kept[name] = np.array([signal_peers.retrack(echo)[0] for echo in echoes])
        return kept[name]

    return {
        "fit": lambda: forest.fit(retracked("train", X), labels),
        "predict": lambda: forest.predict_proba(retracked("new", new)),
        "transform": lambda: retracked("new", new),
        "check": lambda: cross_val_predict(forest, kept["train"], labels),
        "compare": lambda: [cross_val_predict(forest, retracked("train", X), labels) for _ in range(2)],
        "save": lambda: kept.update(saved=pickle.dumps(forest)),
        "load": lambda: pickle.loads(kept["saved"]),
    }


def matrix_rival(X, labels, new):
    """Four tuned classifiers, of which users would keep the best, and classical scaling. None gives a posterior."""
    return {
        "fit": lambda: [matrix_peers.tuned(method, X, labels, new[:1]) for method in matrix_peers.GRIDS],
        "predict": lambda: matrix_peers.row_svm(X, labels, new, 10),
        "transform": lambda: ClassicalMDS(4, metric="precomputed").fit(X),
    }


def features(sizes=tuple(SIZES)):
    for size in sizes:
        for kind, rival in ("echoes", echo_rival), ("matrix", matrix_rival):
            with tempfile.TemporaryDirectory() as name:
                folder = Path(name)
                (folder / "model.toml").write_text(SPECS[kind])
                (folder / "variants.toml").write_text(SPECS[kind] + SHORT + VARIANTS)
                seconds = in_own_process(in_python, kind, size, folder) | by_command(kind, size, folder)
            print("{}: {} to fit, {} new; seconds".format(kind, *SIZES[size][kind]))
            print(pd.DataFrame(seconds | {"rival": timed(rival(*data(kind, size, 1)))}).round(2).to_string(na_rep=""))
