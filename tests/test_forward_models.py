"""What is asked of a user's forward function, and the ready-made models."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import latentia as lt
from latentia.columns import Columns
from latentia.models.altimetry import MISSIONS, antenna_echo
from latentia.signal_groups import Reading, pose

RANGE = {"a": dist.Normal(1.0, 1.0)}
SLOPE = lt.Forward(lambda t, a: a * t, RANGE)
QUICK = {"population": lt.Gaussian(), "inference": lt.PlugIn(draws=20)}
OWNER = np.repeat(np.arange(4), [3, 5, 6, 8])
FRAME = pd.DataFrame({"id": OWNER, "t": np.arange(22.0), "y": np.arange(22.0) % 3, "band": ["g", "r"] * 11})
RAGGED = lt.Signals.from_frame(FRAME)[0]


def posed(forward, noise, signals):
    columns = Columns.learn(forward, signals, None)
    return pose(forward, [noise], lt.Gaussian(), signals, np.zeros(len(signals), int), columns, lt.PlugIn())


def branching(t, a):
    return t if a > 0 else -t


@pytest.mark.parametrize(
    ("function", "noise", "message"),
    [
        (branching, None, r"can't trace the forward function branching at line \d+ .*`return t if a > 0"),
        (lambda t, a: np.exp(a * t), None, "can't trace.*jax.numpy, not numpy"),
        (lambda t, a: jnp.sqrt(a) * t, None, "NaN at t = 0 with a = -.*that of 'a' looks too wide"),
        (lambda t, a, period: a * t, None, r"takes \['period'\], which are neither"),
        (lambda t, a, band: a * (band == "g"), None, "write `band == 0`"),
        (lambda t, a: a * (t - t.mean()), None, "depend on how many samples"),
        (lambda t, a: a * t, lt.LogNormalNoise(), "Signal '0' has y = 0.0: log-normal"),
        (lambda t, a: a * t, lt.GaussianNoise(floor=1.0), "no column yerr"),
    ],
)
def test_a_fault_is_named(function, noise, message):
    with pytest.raises((TypeError, ValueError), match=message):
        lt.SignalClassifier(lt.Forward(function, RANGE), noise=noise).fit(RAGGED)


@pytest.mark.parametrize(
    ("function", "whole", "double"),
    [
        (lambda t, a: a * t, False, False),
        (lambda t, a: a * jnp.cumsum(t), True, False),
        (lambda t, a: a * (t - t.min()), True, False),
        (lambda t, a: a * jnp.sin(t + 1e7 + 0.3), False, True),
    ],
)
def test_a_function_decides_the_layout_and_the_precision(function, whole, double):
    forward = lt.Forward(function, RANGE)
    reading = Reading.learn(forward, RAGGED, Columns.learn(forward, RAGGED, None))[0]
    assert (reading.layout.width is None, reading.double) == (whole, double)


def test_a_function_may_hold_numpy_arrays_whatever_has_been_compiled():
    weights = np.array([1.0, 2.0])

    def weighted(t, a):
        return t * (weights * a).sum()

    compiled = jax.jit(weighted)
    assert compiled(1.0, 1.0) == 3
    forward = lt.Forward(weighted, RANGE)
    for scale in (1.0, 1e-50, 1.0):  # the second is below float32's range
        signals = lt.Signals.from_frame(FRAME.assign(y=scale * FRAME["y"]))[0]
        assert Reading.learn(forward, signals, Columns.learn(forward, signals, None))[0].double == (scale < 1)


def test_a_column_of_dates_arrives_in_days():
    signals = lt.Signals.from_frame(FRAME.assign(sown=pd.Timestamp("1970-01-03")))[0]
    assert set(
        Columns.learn(lt.Forward(lambda t, a, sown: a, RANGE), signals, None).table(signals).columns["sown"]
    ) == {2}


def test_counts_may_have_a_mean_of_zero_and_be_checked():
    counts = np.random.default_rng(0).poisson(np.linspace(2, 4, 16)[:, None] * np.arange(16))
    forward = lt.Forward(SLOPE.function, {"a": dist.LogNormal(1.0, 1.0)})
    model = lt.SignalClassifier(forward, noise=lt.PoissonNoise(), **QUICK).fit(counts)
    np.testing.assert_allclose(model.transform(counts)["a"], counts.sum(1) / 120, atol=0.17)  # one posterior deviation
    assert model.check().fits


def light_curves(n, seed):
    """Three bands, of which the third falls faster in the second class."""
    rng, labels = np.random.default_rng(seed), np.arange(n) % 2
    owner, band = np.repeat(np.arange(n), 30), np.tile([0, 1, 2], 10 * n)
    t, fall = rng.uniform(-15, 60, 30 * n), 30 * np.where((band == 2) & (labels[owner] == 1), 0.5, 1)
    y = 100 * np.exp(-t / fall) / (1 + np.exp(-t / 3)) + rng.normal(size=len(t))
    return pd.DataFrame(
        {"id": owner, "label": labels[owner], "t": t, "y": y, "yerr": 1.0, "band": np.array([*"giz"])[band]}
    )


def test_bazin_takes_each_signal_in_its_own_unit_and_from_its_own_origin():
    model = lt.SignalClassifier(lt.Bazin(), **QUICK).fit(*lt.Signals.from_frame(light_curves(16, 0)))
    frame = light_curves(4, 1)
    unit, origin = np.array([1e-29, 1.0, 1e5, 3.0]), np.array([0, 2.4e6, 59e3, -100])
    moved = frame.assign(t=frame["t"] + origin[frame["id"]], y=frame["y"] * unit[frame["id"]], yerr=unit[frame["id"]])
    (plain, labels), (moved, _) = map(lt.Signals.from_frame, (frame, moved))
    assert list(model.predict(plain)) == list(labels)
    np.testing.assert_allclose(model.predict_proba(moved), model.predict_proba(plain), atol=1e-3)
    np.testing.assert_allclose(model.score_samples(moved) + 30 * np.log(unit), model.score_samples(plain), atol=0.05)
    table = model.parameters(moved).unstack()
    for name, truth in {"amplitude": 100 * unit, "t0": origin, "fall": 30, "fall_ratio_z": [1, 0.5] * 2}.items():
        assert (np.abs(table["mean"][name] - truth) < 5 * table["sd"][name]).all()
    assert set(table["unit"]["rise"]) == {"day"}


def test_identity_takes_named_features_in_any_unit_with_gaps():
    rng, labels = np.random.default_rng(0), np.arange(32) % 2
    X = pd.DataFrame({"mass": 1e-9 * (rng.normal(size=32) + 8 * labels), "t": 1e4 * rng.normal(size=32)})
    X.loc[[3, 20], "t"] = np.nan
    model = lt.SignalClassifier(lt.Identity(), **QUICK).fit(X[:16], labels[:16])
    assert list(model.predict(X[16:])) == list(labels[16:])
    assert ((model.transform(X) - X).abs().max() < 0.05 * X.std()).all()
    assert model.parameters(X[20:21]).loc[(20, "t"), "sd"] > 0.3e4
    with pytest.raises(ValueError, match="columns must be"):
        model.predict(lt.Signals.from_array(X[["t", "mass"]]))


def test_a_peak_is_found_beside_the_echo():
    rng, gates = np.random.default_rng(0), np.arange(104.0)
    places = rng.uniform(40, 90, 12)
    echo = antenna_echo(gates, 1.0, 0.0, epoch=31.0, swh=2.0, noise_floor=0.02, **MISSIONS["jason"].constants)
    power = np.asarray(echo) + 8 * stats.skewnorm.pdf(gates, 0.3 * 3, places[:, None], 3)
    signals = lt.Signals.from_array(1e-13 * power * rng.gamma(90, 1 / 90, power.shape))
    problem = posed(lt.BrownWithPeak("jason"), lt.SpeckleNoise(90.0), signals)[1]
    found = problem.model.curve.named(problem.coordinates[:12])
    assert np.abs(found["peak_gate"] - places).max() < 4  # the skew trades off against it, within the peak's width
    assert np.abs(found["epoch"] - 31).max() < 0.6


@pytest.mark.parametrize(("spread", "own"), [(0.0, ()), (1.0, ("noise_scale",))])
def test_signals_get_their_own_level_of_noise_only_if_they_differ(spread, own):
    rng = np.random.default_rng(0)
    signals = lt.Signals.from_array(np.arange(16) + rng.lognormal(0, spread, (16, 1)) * rng.normal(size=(16, 16)))
    _, problem, misfit = posed(SLOPE, None, signals)
    assert problem.model.curve.of_noise == own
    assert (misfit > 0) == bool(own)
