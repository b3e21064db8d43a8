"""Saint Pierre's simulation, over five draws of the data and of the labelled objects.

python benchmarks/clouds.py [joint] [plug-in] [defaults]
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
CHOSEN = {name: MODELS[name] for name in sys.argv[1:] or MODELS}


def split(labels, share, seed):
    return train_test_split(np.arange(len(labels)), train_size=share, stratify=labels, random_state=seed)


def run(seed):
    matrix, labels, _ = workloads.three_clouds(seed=seed)
    _, hidden = split(labels, 0.05, seed)
    partial = np.where(np.isin(np.arange(len(labels)), hidden), np.nan, labels)
    row = {}
    for name, options in CHOSEN.items():
        model = lt.DissimilarityClassifier(**options).fit(matrix, partial)
        row[f"5% labelled, {name}"] = 100 * np.mean(model.transduction_[hidden] == labels[hidden])
        if name == "joint":
            row["within"], row["between"] = model.idata_["posterior"]["error_scale"].values.mean((0, 1))

    old, new = split(labels, 0.2, seed)
    train, test = matrix[np.ix_(old, old)], matrix[np.ix_(new, old)]
    for name, options in CHOSEN.items():
        row[f"20%, new, {name}"] = 100 * lt.DissimilarityClassifier(**options).fit(train, labels[old]).score(
            test, labels[new]
        )
    row["20%, new, neighbours"] = 100 * np.mean(
        matrix_peers.tuned(matrix_peers.neighbours, train, labels[old], test) == labels[new]
    )
    return row


if __name__ == "__main__":
    table = pd.DataFrame(map(run, range(5))).T
    print(table.assign(mean=table.mean(axis=1)).round(3).to_string())
