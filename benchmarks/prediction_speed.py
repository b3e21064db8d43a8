"""How fast, and in how much memory, echoes are classified.

python benchmarks/prediction_speed.py predict
python benchmarks/prediction_speed.py memory [ECHOES]
"""

import subprocess
import sys
import tempfile
import time
import warnings
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
import signal_peers
import workloads

import latentia as lt

ROUNDS, RETRACKED = 5, 300


@cache
def fitted():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return lt.SignalClassifier(lt.Brown("jason")).fit(*workloads.three_seas(100, seed=1))


def shuffled_echoes(n):
    return np.random.default_rng(0).permutation(workloads.three_seas(-(-n // 3))[0])[:n]


def timed(work):
    began = time.process_time(), time.perf_counter()
    work()
    return Counter(CPU=time.process_time() - began[0], wall=time.perf_counter() - began[1])


def predict(n=20_000, model=None):
    """`predict_proba` beside SciPy's fit alone. They take turns, so that both meet the same load on the machine."""
    model, echoes = model or fitted(), shuffled_echoes(n)
    model.predict_proba(echoes)
    ours, theirs = Counter(), Counter()
    for some in np.split(echoes[: ROUNDS * RETRACKED], ROUNDS):
        ours += timed(lambda: model.predict_proba(echoes))
        theirs += timed(lambda some=some: [signal_peers.retrack(echo) for echo in some])
    for clock in ours:
        own, rival = 1e6 * ours[clock] / ROUNDS / n, 1e6 * theirs[clock] / ROUNDS / RETRACKED
        print(
            f"predict_proba, {n} echoes, {clock}: {own:.0f} us an echo; SciPy's fit {rival:.0f} us; {rival / own:.1f}x"
        )


def memory(n=1_000_000, model=None):
    """In new processes, whose peak owes nothing to the fit."""
    with tempfile.TemporaryDirectory() as folder:
        (model or fitted()).save(path := Path(folder) / "model.nc")
        for dtype in "float32", "float64":
            subprocess.run([sys.executable, __file__, "_peak", str(n), dtype, path], check=True)


def megabytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) / 1e3 for line in lines if line.startswith(field))


def _peak(n, dtype, path):
    model, echoes = lt.load(path), np.resize(shuffled_echoes(10_000).astype(dtype), (n, workloads.GATES))
    before, began = megabytes("VmRSS"), time.perf_counter()
    output = model.predict_proba(echoes).nbytes / 1e6
    peak, seconds = megabytes("VmHWM") - output, time.perf_counter() - began
    print(
        f"predict_proba, {n} {dtype} echoes, compilation included: {seconds:.0f} s; beyond input and output it adds "
        f"{peak - before:.0f} MB, and the whole process has {peak - echoes.nbytes / 1e6:.0f} MB"
    )


if __name__ == "__main__":
    name, *arguments = sys.argv[1:] or ["predict"]
    {"predict": predict, "memory": memory, "_peak": _peak}[name](*map(int, arguments[:1]), *arguments[1:])
