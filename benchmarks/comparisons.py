"""How `compare` ranks a true model and a wrong one, and PSIS-LOO against real refits, over ten seeds.

python benchmarks/comparisons.py [two-modes] [one-mode] [clouds] [loo]
"""

import sys
from functools import partial

import pandas as pd
import small_problems as small

import latentia as lt


def lead(variants, data):
    """Of the first variant over the second."""
    table = lt.compare(variants, *data).loc[list(variants)]
    gap, label_gap = -table[["elpd", "label_elpd"]].diff().iloc[1]
    return {
        "lead": gap,
        "se": table["dse"].max(),
        "ahead": gap > 0,
        "by two se": gap > 2 * table["dse"].max(),
        "lead on labels": label_gap,
        "refitted": table.attrs["refitted"],
    }


def populations(modes, seed):
    variants = {
        "dp": small.signal_model(lt.DirichletProcess(), seed),
        "gaussian": small.signal_model(lt.Gaussian(), seed),
    }
    return lead(variants, small.decays(seed, modes))


def clouds(seed):
    return lead(
        {scale: small.distance_model(scale, seed) for scale in ("within_between", "shared")}, small.three_clouds(seed)
    )


def leave_one_out(seed):
    """As many folds as signals are a real refit for each."""
    variants, data = {"dp": small.signal_model(lt.DirichletProcess(), seed)}, small.decays(seed, 2, n_per_class=12)
    quick, exact = lt.compare(variants, *data), lt.compare(variants, *data, method="folds", folds=24)
    gap, error = quick["elpd"].item() - exact["elpd"].item(), exact["se"].item()
    return {
        "refits": exact["elpd"].item(),
        "gap": gap,
        "se": error,
        "within two se": abs(gap) < 2 * error,
        "refitted": quick.attrs["refitted"],
    }


CASES = {
    "loo": leave_one_out,
    "two-modes": partial(populations, 2),
    "one-mode": partial(populations, 1),
    "clouds": clouds,
}

if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        table = pd.DataFrame(map(CASES[name], range(10)))
        print(f"{name}\n{table.round(2).to_string()}\nof 10: {table.select_dtypes(bool).sum().to_dict()}\n", flush=True)
