"""Accuracy on real matrices, beside tuned rivals: the mean over five splits of each set.

python benchmarks/matrices.py FOLDER_OF_NPZ 0.2
python benchmarks/matrices.py FOLDER_OF_NPZ 0.2 --missing 0.3 --quick
"""

import argparse
import time
import warnings
from pathlib import Path

import matrix_peers as peers
import numpy as np
import pandas as pd
from scipy.sparse import csgraph
from signal_peers import score

import latentia as lt


def knock_out(train, test, share, rng):
    """Pairs go missing at random, in training and at prediction. The training objects stay connected."""
    while True:
        gone = np.triu(rng.random(train.shape) < share, 1)
        if csgraph.connected_components(~(gone | gone.T))[0] == 1:
            return np.where(gone | gone.T, np.nan, train), np.where(rng.random(test.shape) < share, np.nan, test)


def run(path, options):
    rows, rng = [], np.random.default_rng(options.seed)
    for train, known, test, labels, groups in peers.splits(path, options.fraction, options.seed):
        rivals = {m.__name__: 100 * np.mean(peers.tuned(m, train, known, test) != labels) for m in peers.GRIDS}
        train, test = knock_out(train, test, options.missing, rng)
        inference = lt.PlugIn(draws=1) if options.quick else None
        began = time.perf_counter()
        model = lt.DissimilarityClassifier(options.dim or "auto", inference=inference).fit(train, known, groups=groups)
        seconds, checks = time.perf_counter() - began, model.summary().diagnostics
        fit = {
            "objects": len(train),
            "seconds": seconds,
            "converged": float(len(checks) > 0 and checks["converged"].all()),
        }
        rows.append(score(model.predict_proba(test), labels) | fit | rivals)
    row = pd.DataFrame(rows).mean().drop("balanced_error")
    row["best_rival"] = row[list(rivals)].min()
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("fraction", type=float)
    parser.add_argument("--sets", default="*", help="a pattern of file names")
    parser.add_argument("--dim", type=int, help="fix the dimension, and so predict from the sampled model")
    parser.add_argument("--missing", type=float, default=0.0, help="the share of pairs to remove; rivals keep them all")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--quick",
        action="store_true",
        help="don't sample the leader, which leaves the stack's probabilities as they are",
    )
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    table = pd.DataFrame(
        {path.stem: run(path, options) for path in sorted(options.folder.glob(f"{options.sets}.npz"))}
    ).T
    table.loc["mean"] = table.mean()
    print(table.round(3).to_string())
