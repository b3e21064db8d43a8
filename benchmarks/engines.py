"""The approximate engines beside Gibbs on the three seas, with 100 signals a class, over ten training sets.

python benchmarks/engines.py [Gibbs] [SVI] [PlugIn]
"""

import sys
import time
import warnings

import pandas as pd
import signal_peers as peers
import workloads

import latentia as lt

# Predictions settle long before the diagnostics that would keep the default Gibbs running.
ENGINES = {"Gibbs": lt.Gibbs(chains=1, draws=1000), "SVI": lt.SVI(), "PlugIn": lt.PlugIn()}


def run(name, seed, test):
    began = time.process_time()
    model = lt.SignalClassifier(lt.Brown("jason"), calibrate=False, inference=ENGINES[name]).fit(
        *workloads.three_seas(100, seed)
    )
    seconds = time.process_time() - began
    row = {"engine": name, "seed": seed, "cpu_seconds": seconds} | peers.score(model.predict_proba(test[0]), test[1])
    print(
        f"{name}, seed {seed}: {row['error']:.2f}% error, log loss {row['log_loss']:.3f}, {seconds:.0f} s", flush=True
    )
    return row


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    test = workloads.three_seas(1000, 0)
    table = pd.DataFrame(run(name, seed, test) for seed in range(1, 11) for name in sys.argv[1:] or ENGINES)
    print(table.drop(columns="seed").groupby("engine").mean().round(3).to_string())
    errors = table.pivot(index="seed", columns="engine", values="error")
    if "Gibbs" in errors:
        print("points of error above Gibbs:")
        print(errors.sub(errors["Gibbs"], axis=0).agg(["mean", "sem", "max"]).round(2).to_string())
