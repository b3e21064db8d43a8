"""How fast, and in how much memory, echoes are classified."""

import tempfile
import time
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
import signal_peers
import workloads
from processes import in_own_process

import latentia as lt

ROUNDS, RETRACKED = 5, 300


@cache
def fitted():
    return lt.SignalClassifier(lt.Brown("jason")).fit(*workloads.three_seas(100, seed=1))


def shuffled_echoes(n):
    return np.random.default_rng(0).permutation(workloads.three_seas(-(-n // 3))[0])[:n]


def timed(work):
    began = time.process_time(), time.perf_counter()
    work()
    return Counter(CPU=time.process_time() - began[0], wall=time.perf_counter() - began[1])


def predict(n=20_000):
    """`predict_proba` beside SciPy's fit alone. They take turns, so that both meet the same load on the machine."""
    model, echoes = fitted(), shuffled_echoes(n)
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


def memory(n=1_000_000):
    """In a new process, whose peak owes nothing to the fit."""
    with tempfile.TemporaryDirectory() as folder:
        fitted().save(path := Path(folder) / "model.nc")
        in_own_process(_peak, n, path)


def megabytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) / 1e3 for line in lines if line.startswith(field))


def _peak(n, path):
    model, echoes = lt.load(path), np.resize(shuffled_echoes(10_000), (n, workloads.GATES))
    before, began = megabytes("VmRSS"), time.perf_counter()
    output = model.predict_proba(echoes).nbytes / 1e6
    peak, seconds = megabytes("VmHWM") - output, time.perf_counter() - began
    print(
        f"predict_proba, {n} echoes, compilation included: {seconds:.0f} s; beyond input and output it adds "
        f"{peak - before:.0f} MB, and the whole process has {peak - echoes.nbytes / 1e6:.0f} MB"
    )
