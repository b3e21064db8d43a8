"""Time and peak memory of the readers on large files, beside pandas on the same files.

python benchmarks/reading.py [--objects 5000] [--rows 1000000]
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist, squareform

from latentia.distance_files import read_distances
from latentia.file_kinds import file_kind
from latentia.signal_files import read_signals


def write_files(folder, n_objects, n_rows):
    rng = np.random.default_rng(0)
    matrix = squareform(pdist(rng.normal(size=(n_objects, 5))))
    ids = [f"s{i}" for i in range(n_objects)]
    with open(folder / "square.csv", "w") as square, open(folder / "lower.dist", "w") as lower:
        print("", *ids, sep=",", file=square)
        print(n_objects, file=lower)
        for place, row in enumerate(matrix):
            cells = [f"{value:.6f}" for value in row.tolist()]
            square.write(",".join([ids[place], *cells]) + "\n")
            lower.write("\t".join([ids[place], *cells[:place]]) + "\n")
    first, second = np.triu_indices(min(n_objects, round((2 * n_rows) ** 0.5)), 1)
    pairs = {"a": np.take(ids, first), "b": np.take(ids, second), "distance": matrix[first, second].round(6)}
    pd.DataFrame(pairs).to_csv(folder / "pairs.csv", index=False)
    owner = np.arange(n_rows) // 50
    long = {"id": np.char.add("s", owner.astype(str)), "label": np.take(["a", "b"], owner % 2)}
    long |= {name: rng.uniform(1, 100, n_rows).round(4) for name in ("t", "y", "yerr")}
    pd.DataFrame(long | {"band": rng.choice(["g", "r"], n_rows)}).to_csv(folder / "long.csv", index=False)


def measure(read, path):
    """CPU seconds, and MB of peak memory beyond what the imports took."""
    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    read(path)
    return time.process_time() - start, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


def in_new_process(function, *arguments):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(function, arguments)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--objects", type=int, default=5000)
    parser.add_argument("--rows", type=int, default=1_000_000)
    options = parser.parse_args()
    lower = partial(pd.read_csv, sep="\t", skiprows=1, names=range(options.objects))
    cases = {
        "square.csv": (read_distances, partial(pd.read_csv, index_col=0)),
        "lower.dist": (read_distances, lower),
        "pairs.csv": (read_distances, pd.read_csv),
        "long.csv": (read_signals, pd.read_csv),
    }
    with tempfile.TemporaryDirectory() as folder:
        in_new_process(write_files, Path(folder), options.objects, options.rows)
        for name, (ours, theirs) in cases.items():
            path = Path(folder, name)
            print(f"{name}, {path.stat().st_size / 1e6:.0f} MB")
            for title, read in {"latentia": ours, "pandas.read_csv": theirs, "file_kind": file_kind}.items():
                seconds, megabytes = in_new_process(measure, read, path)
                print(f"    {title}: {seconds:.2f} s, {megabytes:.0f} MB")


if __name__ == "__main__":
    main()
