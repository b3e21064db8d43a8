"""Accuracy on signals with default settings, beside the usual rivals.

python benchmarks/signals.py seas 10 100
python benchmarks/signals.py cryosat 10 300 --data cryosat2_surfaces.npz
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
import signal_peers as peers

import latentia as lt


def retracked(echoes):
    return np.array([peers.retrack(echo)[0] for echo in echoes])


def run(forward, features, trains, test):
    """Prints each fit and the means, and returns the last model."""
    rows = []
    for echoes, labels in trains:
        began = time.perf_counter()
        model = lt.SignalClassifier(forward).fit(echoes, labels)
        seconds, checks = time.perf_counter() - began, model.summary().diagnostics
        fit = {
            "fit_seconds": seconds,
            "rhat": checks["worst R-hat"].max(),
            "converged": float(checks["converged"].all()),
        }
        rows.append(peers.score(model.predict_proba(test[0]), test[1]) | fit)
    table = pd.DataFrame(rows)
    table.loc["latentia, mean"] = table.mean()
    print(pd.concat([table, peers.compare(features, trains, test)]).round(3).to_string(na_rep=""), flush=True)
    return model


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["seas", "cryosat"])
    parser.add_argument("per_class", type=int, nargs="+")
    parser.add_argument("--data")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for n in options.per_class:
        print(n, "a class")
        if options.task == "seas":
            run(lt.Brown("jason"), retracked, *peers.sea_splits(n))
        else:
            model = run(lt.Brown("cryosat2"), peers.echo_shape, *peers.cryosat_splits(options.data, n))
            data = np.load(options.data)
            probabilities = model.predict_proba(data["counts"] * data["watts_per_count"][:, None])
            print(f"finite probabilities for {np.isfinite(probabilities).all(1).sum()} of {len(probabilities)} echoes")
