"""What `check` flags, over ten seeds.

python benchmarks/checks.py [signals] [distances]
"""

import sys
from collections import Counter
from functools import partial

import small_problems as small

import latentia as lt

SIGNALS, DISTANCES = partial(small.signal_model, lt.Gaussian()), partial(small.distance_model, "within_between")
CASES = {
    "signals": {
        "the true model": (SIGNALS, small.decays),
        "Gaussian noise fitted to Student's t on 4 degrees": (SIGNALS, partial(small.decays, df=4)),
        "a missing peak, 3 noise deviations high": (SIGNALS, partial(small.decays, peak=3 * small.NOISE)),
    },
    "distances": {
        "the true model": (DISTANCES, small.three_clouds),
        "two dimensions fitted to five": (DISTANCES, small.five_dimensions),
    },
}

if __name__ == "__main__":
    for kind in sys.argv[1:] or CASES:
        for name, (model, data) in CASES[kind].items():
            flags = [model(seed).fit(*data(seed)).check().flagged for seed in range(10)]
            statistics = dict(Counter(statistic for found in flags for statistic in found))
            print(f"{kind}, {name}: flagged {sum(map(bool, flags))} of 10 {statistics}", flush=True)
