"""One fit to sparse sinusoids: two bands, stated errors, known periods, times near 51,000 and a phase that wraps."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats
from sklearn.base import clone

import latentia as lt

N, TRAINING = 360, 60
RNG, LABELS = np.random.default_rng(0), np.arange(N) % 2
AMPLITUDE, PHASE = RNG.lognormal(np.where(LABELS, 0, -1), 0.3), RNG.uniform(0, 2 * np.pi, N)


def pulse(t, amplitude, phase, period, band, xp=jnp):
    return xp.where(band == 0, 1, 0.5) * amplitude * xp.sin(2 * np.pi * t / period + phase)


def table():
    owner = np.repeat(np.arange(N), RNG.integers(1, 12, N))
    t, error = RNG.uniform(51e3, 52e3, len(owner)), RNG.uniform(0.02, 0.1, len(owner))
    period, band = RNG.uniform(0.05, 0.2, N)[owner], RNG.integers(2, size=len(owner))
    y = RNG.normal(pulse(t, AMPLITUDE[owner], PHASE[owner], period, band, np), 2 * error)
    columns = {"t": t, "y": y, "yerr": error, "period": period, "band": np.array(["g", "r"])[band]}
    return pd.DataFrame({"id": owner} | columns)


FRAME = table()
SIGNALS = lt.Signals.from_frame(FRAME)[0]
NEW, HIDDEN = SIGNALS[TRAINING:], np.arange(TRAINING) >= 40


@pytest.fixture(scope="module")
def model():
    ranges = {"amplitude": dist.LogNormal(0.0, 1.0), "phase": dist.Uniform(0.0, 2 * np.pi)}
    forward = lt.Forward(pulse, ranges, ["phase"], units={"phase": "rad"})
    classifier = lt.SignalClassifier(forward, population=lt.Gaussian(), inference=lt.Gibbs(chains=1, draws=400))
    return classifier.fit(SIGNALS[:TRAINING], np.where(HIDDEN, None, LABELS[:TRAINING]), np.arange(TRAINING) // 4)


def test_intervals_cover_the_truth(model):
    found = model.parameters(NEW).unstack()
    for name, truth in {"amplitude": AMPLITUDE[TRAINING:], "phase": PHASE[TRAINING:]}.items():
        inside = (found["lower"][name] < truth) & (truth < found["upper"][name])
        assert stats.binomtest(inside.sum(), len(inside), 0.9).pvalue > 1e-3
    assert set(found["unit"]["phase"]) == {"rad"}
    scale = model.idata_["posterior"]["noise_scale"].values
    assert abs(scale.mean() - 2) < 4 * scale.std()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_clone_fits_and_predicts_other_signals_without_compiling(model, caplog):
    model.predict_proba(SIGNALS[:20])
    rows = np.arange(100, 158)
    with jax.log_compiles():
        again = clone(model).fit(SIGNALS[rows], np.where(HIDDEN[:58], None, LABELS[rows]))
        again.predict_proba(SIGNALS[200:233])
        jax.jit(lambda x: x)(0.0)  # to show that the log would tell
    assert [line.split()[1] for line in caplog.messages if line.startswith("Compiling")] == ["jit(<lambda>)"]


def test_unlabelled_signals_take_part(model):
    assert list(model.class_count_) == [20, 20]
    assert model.idata_["posterior"]["amplitude"].shape[-1] == TRAINING
    assert stats.binomtest(np.sum((model.transduction_ == LABELS[:TRAINING])[HIDDEN]), 20).pvalue < 0.01
    assert model.label_distributions_[HIDDEN].max(1).min() < 1


def test_calibration_holds_out_the_groups(model):
    assert "holding out whole groups" in repr(model.summary())
    assert list(model.held_out_.notna().all(axis=1)) == list(~HIDDEN)


def test_a_band_is_matched_by_name_whatever_the_batch(model):
    red = np.flatnonzero(FRAME.groupby("id")["band"].agg(lambda bands: set(bands) == {"r"}))[:3]
    np.testing.assert_allclose(model.predict_proba(SIGNALS[red]), model.predict_proba(SIGNALS)[red], atol=1e-6)
    with pytest.raises(ValueError, match=r"Signal '0' has band = i: the fit knows only \['g', 'r'\]"):
        model.predict(lt.Signals.from_frame(FRAME.assign(band="i"))[0])


def test_a_signal_without_samples_gets_the_class_prior(model):
    signals = lt.Signals.from_frame(FRAME.assign(y=FRAME["y"].where(FRAME["id"] != 1)))[0][:20]
    found = model.set_params(class_prior={0: 3, 1: 1}).predictions(signals)
    model.set_params(class_prior=None)
    assert found.loc[1].to_dict() == pytest.approx(
        {"predicted": 0, "p_0": 0.75, "p_1": 0.25, "novelty": 0, "mc_error": 0}
    )
    assert 0 < found["mc_error"].max() < 0.05


def test_another_unit_is_novel_and_usual_signals_are_not(model):
    assert np.mean(model.novelty(NEW) > 95) < 0.15  # 5% is expected, from only 40 held-out signals
    with pytest.warns(lt.NoveltyWarning, match="resemble no class"):
        model.predict(lt.Signals.from_frame(FRAME.assign(y=1e3 * FRAME["y"], yerr=1e3 * FRAME["yerr"]))[0][:20])
