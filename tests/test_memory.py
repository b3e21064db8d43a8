"""Jobs that can't fit in memory are refused before they allocate."""

import sys
import tracemalloc

import numpy as np
import psutil
import pytest
from scipy import sparse

import latentia as lt
from latentia import memory

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="these caps are Linux's")


@pytest.mark.parametrize(
    ("model", "X", "message"),
    [
        (lt.DissimilarityClassifier(), np.broadcast_to(1.0, (50_000, 50_000)), "50,000 objects.*landmarks"),
        (lt.DissimilarityClassifier(), np.broadcast_to(1.0, 50_000 * 49_999 // 2), "50,000 objects.*landmarks"),
        (lt.DissimilarityClassifier(8, inference=lt.NUTS()), sparse.eye_array(100_000), "objects.*fewer draws"),
        (lt.SignalClassifier(lt.Brown("jason"), inference=lt.NUTS(draws=10**7)), np.ones((99, 104)), "99 signals"),
    ],
)
def test_a_fit_is_refused_with_its_estimate_and_a_way_out(model, X, message, monkeypatch):
    monkeypatch.setenv(memory.OVERRIDE, "8")
    tracemalloc.start()
    try:
        with pytest.raises(MemoryError, match=message) as raised:
            model.fit(X)
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()
    assert raised.match(r"needs about [\d.]+ GB of memory, and 8 GB are free")


def test_signals_are_refused_once_their_parameters_are_known(monkeypatch):
    engine = lt.Gibbs(draws=100_000)
    least, most = (memory.estimate(memory.signal_needs(30, 30 * 16, dim, engine)) for dim in (1, 16))
    monkeypatch.setenv(memory.OVERRIDE, str((least + most) / 2e9))
    with pytest.raises(MemoryError, match="fewer draws"):
        lt.SignalClassifier(lt.Identity(), inference=engine).fit(np.random.default_rng(0).normal(size=(30, 16)))


def test_a_file_is_refused_unread(tmp_path, monkeypatch):
    np.save(tmp_path / "signals.npy", np.ones((100, 100)))
    monkeypatch.setenv(memory.OVERRIDE, "1e-4")
    with pytest.raises(MemoryError, match="Reading 10,000 values"):
        lt.read_signals(tmp_path / "signals.npy")


@on_linux
def test_a_limit_on_the_address_space_counts():
    process = psutil.Process()
    before = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 500_000_000, before[1]))
    try:
        assert 0 < memory.available() <= 5.1e8
    finally:
        process.rlimit(psutil.RLIMIT_AS, before)


@on_linux
@pytest.mark.parametrize(
    ("controller", "limit", "use", "cache"),
    [
        ("", "memory.max", "memory.current", "inactive_file"),
        ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
    ],
)
def test_a_cap_on_an_enclosing_cgroup_counts(controller, limit, use, cache, tmp_path, monkeypatch):
    for place, cap in (("job", "9000"), ("job/step", "max")):
        (folder := tmp_path / controller / place).mkdir(parents=True)
        for name, text in {limit: cap, use: "5000", "memory.stat": f"anon 1\n{cache} 300"}.items():
            (folder / name).write_text(text + "\n")
    (tmp_path / "own").write_text(f"2:cpu:/\n1:{controller}:/job/step/task\n")
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "MEMBERSHIP", tmp_path / "own")
    assert memory.available() == 4300
