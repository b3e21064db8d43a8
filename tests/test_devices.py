"""Fits over several devices and hosts, and in float64, against one device in float32; lowering for accelerators."""

import os
import socket
import subprocess
import sys
from functools import cache, partial

import jax
import numpy as np
import pytest
import small_fits
from arviz_stats.base import array_stats

import latentia as lt
from latentia.inference import chains, signal_blocks

LIMIT = 5
"""In Monte Carlo standard errors, for the worst of about 200 means and deviations."""


@cache
def on_one_device(name, *arguments):
    return getattr(small_fits, name)(*arguments)


def assert_same_posterior(found, expected):
    for name, reference in expected.items():
        assert found[name].shape[2:] == reference.shape[2:]
        pair = [np.moveaxis(x.reshape(*x.shape[:2], -1), -1, 0).astype(float) for x in (found[name], reference)]
        for method, statistic in ("mean", np.mean), ("sd", np.std):
            error = np.hypot(*(array_stats.mcse(x, method=method) for x in pair))
            assert (np.abs(statistic(pair[0], (1, 2)) - statistic(pair[1], (1, 2))) < LIMIT * error).all(), name
        assert array_stats.ess(pair[0]).min() > 10, f"{name} mixes too slowly to be compared"


@pytest.mark.parametrize(
    "case", [("signals",), ("distances",), ("distances", True)], ids=["signals", "dense", "sparse"]
)
def test_three_devices(case, monkeypatch):
    runs, build = [], chains.Chains.__init__
    monkeypatch.setattr(chains.Chains, "__init__", lambda self, *given: runs.append(self) or build(self, *given))
    with lt.sharded(jax.make_mesh((3,), ("cores",))):
        found = getattr(small_fits, case[0])(*case[1:])
    largest = max(runs[0].leaves, key=np.size)
    assert [3 * shard.data.size for shard in largest.addressable_shards] == [largest.size] * 3
    assert_same_posterior(found, on_one_device(*case))


def test_two_hosts(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    settings = os.environ | {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1", "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, small_fits.__file__, str(port)]
    hosts = [subprocess.Popen([*command, str(rank), tmp_path], env=settings) for rank in range(2)]
    try:
        assert [host.wait(350) for host in hosts] == [0, 0]
    finally:
        for host in hosts:
            host.kill()
    first, second = (dict(np.load(tmp_path / f"{rank}.npz")) for rank in range(2))
    np.testing.assert_equal(first, second)
    assert_same_posterior(first, on_one_device("signals"))


def test_float64_agrees():
    with jax.enable_x64(True):
        found = small_fits.signals()
    assert found["level"].dtype == np.float64
    assert_same_posterior(found, on_one_device("signals"))


def test_compiled_steps_lower_for_accelerators(monkeypatch):
    """`export` refuses a callback to the host, and any operation that a platform lacks."""
    calls = {}

    def recorded(name, function, traced, **settings):
        def call(*arguments):
            calls[name] = jax.jit(partial(traced), **settings), arguments  # a new function is traced anew
            return function(*arguments)

        return call

    def sweeps(problem, groups, usual=chains._compiled_for):
        name = type(getattr(problem, "pairs", problem)).__name__
        return recorded(name, usual(problem, groups), chains._step, static_argnums=0)

    def blocks(kernel, usual=signal_blocks._looped):
        return recorded(kernel.__name__, usual(kernel), usual(kernel).__wrapped__)

    monkeypatch.setattr(chains, "_compiled_for", sweeps)
    monkeypatch.setattr(signal_blocks, "_looped", blocks)
    monkeypatch.setattr(small_fits, "ENGINE", small_fits.ENGINE.replace(warmup=1, draws=1))
    small_fits.signals(), small_fits.distances(), small_fits.distances(listed=True)
    assert {"SignalProblem", "DensePairs", "SparsePairs", "fit_from", "_near"} <= set(calls)

    monkeypatch.setattr(chains, "generator", lambda on_mesh: "threefry2x32")
    for function, arguments in calls.values():
        exported = jax.export.export(function, platforms=("cuda", "tpu"))(*arguments)
        assert "custom_call" not in exported.mlir_module()


def test_a_mesh_is_required():
    with pytest.raises(TypeError, match=r"jax\.make_mesh"), lt.sharded(jax.devices()):
        pass
