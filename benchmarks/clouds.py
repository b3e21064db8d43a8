"""Saint Pierre's simulation, over five draws of the data and of the labelled objects.

python benchmarks/clouds.py [joint] [plug-in] [defaults]
python benchmarks/clouds.py slides      # the slides' own method and table: one matrix, 50 splits of each size
"""

import sys

import matrix_peers
import numpy as np
import pandas as pd
import workloads
from sklearn.model_selection import train_test_split

import latentia as lt

SLIDES = {"n_components": 2, "error": lt.DistanceError("within_between")}
MODELS = {"joint": SLIDES, "plug-in": SLIDES | {"inference": lt.PlugIn()}, "defaults": {}}
TABLE = {0.05: 92.38, 0.10: 99.36, 0.15: 99.82, 0.20: 99.99}


def split(labels, share, seed):
    return train_test_split(np.arange(len(labels)), train_size=share, stratify=labels, random_state=seed)


def transduce(model, matrix, labels, share, seed):
    """Fits all objects with only this share of the labels, and gives the % of the others that it gets right."""
    _, hidden = split(labels, share, seed)
    model.fit(matrix, np.where(np.isin(np.arange(len(labels)), hidden), np.nan, labels))
    return 100 * np.mean(model.transduction_[hidden] == labels[hidden])


def slides():
    matrix, labels, _ = workloads.three_clouds()
    for share, theirs in TABLE.items():
        scores = pd.Series(transduce(lt.from_spec("saint_pierre"), matrix, labels, share, seed) for seed in range(50))
        print(f"{share:.0%} labelled: {scores.mean():.2f} +- {scores.sem():.2f}; the slides have {theirs}", flush=True)


def run(seed, chosen):
    matrix, labels, _ = workloads.three_clouds(seed=seed)
    row = {}
    for name, options in chosen.items():
        model = lt.DissimilarityClassifier(**options)
        row[f"5% labelled, {name}"] = transduce(model, matrix, labels, 0.05, seed)
        if name == "joint":
            row["within"], row["between"] = model.idata_["posterior"]["error_scale"].values.mean((0, 1))

    old, new = split(labels, 0.2, seed)
    train, test = matrix[np.ix_(old, old)], matrix[np.ix_(new, old)]
    for name, options in chosen.items():
        row[f"20%, new, {name}"] = 100 * lt.DissimilarityClassifier(**options).fit(train, labels[old]).score(
            test, labels[new]
        )
    row["20%, new, neighbours"] = 100 * np.mean(
        matrix_peers.tuned(matrix_peers.neighbours, train, labels[old], test) == labels[new]
    )
    return row


if __name__ == "__main__":
    if sys.argv[1:] == ["slides"]:
        sys.exit(slides())
    chosen = {name: MODELS[name] for name in sys.argv[1:] or MODELS}
    table = pd.DataFrame(run(seed, chosen) for seed in range(5)).T
    print(table.assign(mean=table.mean(axis=1)).round(3).to_string())
