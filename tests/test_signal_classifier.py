"""`SignalClassifier` as users call it."""

import copy
import pickle
import warnings

import arviz_stats
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import handlers
from numpyro.infer import Predictive
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError

import latentia as lt
from latentia import simulate

TRAIN, KNOWN = simulate.echoes(10, seed=1)
TEST, LABELS = simulate.echoes(40, seed=2)


@pytest.fixture(scope="module")
def model():
    return lt.SignalClassifier(lt.Brown("jason")).fit(TRAIN, KNOWN)


def refit(echoes, labels, **options):
    return lt.SignalClassifier(lt.Brown("jason"), inference=lt.Gibbs(draws=100), **options).fit(echoes, labels)


def test_defaults_converge_and_classify(model):
    assert model.summary().diagnostics["converged"].all()
    assert model.score(TEST, LABELS) > 0.6  # chance is a third, with a standard error of 0.04
    looks = model.idata_["posterior"]["noise_looks"].values
    assert abs(looks.mean() - 90) < 4 * looks.std()
    assert list(model.transduction_) == list(KNOWN)


def test_results_are_named(model):
    parameters = model.transform(pd.DataFrame(TEST[:2], index=["x", "y"]))
    assert list(parameters) == ["epoch", "amplitude", "swh", "mispointing", "noise_floor"]
    assert list(parameters.index) == ["x", "y"]
    np.testing.assert_allclose(parameters["noise_floor"], 0.02, rtol=0.1)
    assert "n_clusters[open]" in arviz_stats.summary(model.idata_, var_names=["n_clusters"]).index
    assert "n_clusters[open]" in repr(model.summary())


def test_prediction_ignores_the_batch_and_survives_pickling(model):
    expected = model.predict_proba(TEST)
    np.testing.assert_allclose(model.predict_proba(TEST[77:78]), expected[77:78], atol=1e-6)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(TEST), expected)


def test_a_large_float32_array_is_predicted_in_slices_as_its_rows_are(model):
    echoes = np.tile(TEST.astype(np.float32), (10, 1))
    expected = model.predict_proba(lt.Signals.from_array(echoes[: len(TEST)]))
    np.testing.assert_allclose(model.predict_proba(echoes), np.tile(expected, (10, 1)), atol=1e-6)


def test_the_stated_monte_carlo_error_is_the_spread_over_seeds(model):
    other, runs = copy.copy(model), []
    for other._seed in range(12):
        runs.append(other.class_log_likelihood(TEST, return_error=True))
    values, errors = np.array(runs)[:, :, np.arange(len(TEST)), runs[0][0].argmax(1)].swapaxes(0, 1)
    assert 0.5 < np.sqrt(values.var(0, ddof=1).mean() / np.mean(errors**2)) < 1.25
    assert errors.max() <= 0.15


@pytest.fixture(scope="module")
def seeds():
    return np.array([refit(TRAIN, KNOWN, random_state=seed).predict_proba(TEST) for seed in range(3)])


def test_the_seed_decides_the_answer(seeds):
    np.testing.assert_array_equal(refit(TRAIN, KNOWN, random_state=1).predict_proba(TEST), seeds[1])
    assert not np.array_equal(seeds[1], seeds[2])


def test_units_row_order_and_class_names_change_nothing_beyond_monte_carlo_error(seeds):
    order, names = np.random.default_rng(0).permutation(len(TRAIN)), {"coastal": 1, "open": 0, "swell": -1}
    changed = refit(pd.DataFrame(1e-13 * TRAIN).iloc[order], pd.Series(KNOWN).map(names))
    assert list(changed.classes_) == [-1, 0, 1]
    gap = changed.predict_proba(1e-13 * TEST)[:, ::-1] - seeds.mean(0)
    assert np.mean(gap**2) < 4 * (4 / 3) * seeds.var(0, ddof=1).mean()


def test_class_prior_changes_without_a_refit(model):
    weights = {"coastal": 8, "open": 2, "swell": 0}
    changed = pickle.loads(pickle.dumps(model)).set_params(class_prior=weights)
    joint = model.class_log_likelihood(TEST)[:, :2] + np.log([0.8, 0.2])
    np.testing.assert_allclose(changed.score_samples(TEST), np.logaddexp(*joint.T))
    odds = model.predict_proba(TEST)[:, :2] * [0.8, 0.2]
    np.testing.assert_allclose(changed.predict_proba(TEST)[:, :2], odds / odds.sum(1, keepdims=True))
    assert "swell" not in changed.predict(TEST)


def test_odd_echoes_get_finite_probabilities_and_low_scores(model):
    odd = np.stack(
        [np.zeros(104), np.where(TEST[0] < 0.02, 0, TEST[0]), 1e3 * TEST[0], TEST[0, ::-1], np.full(104, np.nan)]
    )
    with pytest.warns(lt.NoveltyWarning, match="resemble no class"):
        probabilities, scores = model.predict_proba(odd), model.score_samples(odd)
    assert np.isfinite(probabilities).all()
    assert scores[2:4].max() < model.score_samples(TEST).min()
    np.testing.assert_allclose(probabilities[4], 1 / 3)


def test_a_spent_budget_is_reported(capsys):
    engine = lt.Gibbs(warmup=10, max_sweeps=40, progress=True)
    with pytest.warns(ConvergenceWarning, match="budget of 40 sweeps"):
        lt.SignalClassifier(lt.Brown("jason"), inference=engine).fit(TRAIN, KNOWN)
    assert "Sampling" in capsys.readouterr().err


def line(t, level, slope):
    return level + slope * t


def wave(t, level, size):
    return level + size * jnp.sin(t)


LINE = lt.Forward(line, {"level": dist.Normal(10, 3), "slope": dist.Normal(0, 1)})
WAVE = lt.Forward(wave, {"level": dist.Normal(10, 3), "size": dist.LogNormal(0, 1)})


def test_each_class_may_have_its_own_forward_model_and_noise():
    rng, t = np.random.default_rng(0), np.arange(12)
    clean = np.concatenate([np.tile(line(t, 10, 0.3), (16, 1)), np.tile(wave(t, 10, 2), (8, 1))])
    signals = clean + np.repeat([0.1, 1.0, 0.3], 8)[:, None] * rng.normal(size=clean.shape)
    labels = np.repeat(["calm", "rough", "wavy"], 8).astype(object)
    model = lt.SignalClassifier(
        {"calm": LINE, "rough": LINE, "wavy": WAVE},
        noise={"calm": lt.GaussianNoise(), "rough": lt.GaussianNoise(), "wavy": lt.SpeckleNoise()},
        population=lt.Gaussian(),
        inference=lt.PlugIn(draws=20),
    ).fit(signals, [[None, np.nan, ""][k // 8] if k % 8 == 0 else name for k, name in enumerate(labels)])
    assert list(model.transduction_) == list(labels)
    assert list(clone(model).fit(signals, labels).transduction_) == list(labels)
    posterior = model.idata_["posterior"]
    assert posterior["calm+rough_noise_scale_rough"].mean() > 5 * posterior["calm+rough_noise_scale_calm"].mean()
    parameters = model.transform(signals)
    assert parameters["slope"][0] == pytest.approx(0.3, abs=0.05)
    assert parameters["size"][16] == pytest.approx(2, abs=0.6)
    table = model.parameters(signals[16:17]).loc[0]
    assert list(table.loc["wavy"].index) == ["level", "size"]
    assert table.loc[("wavy", "size"), "class_probability"] > 0.5
    draws = Predictive(handlers.uncondition(model.program_), num_samples=2)(jax.random.key(0))
    assert draws["wavy_signals"].shape == (2, 8, 12)


def test_a_crowded_truncation_grows_unless_it_was_fixed():
    base = lt.NormalInverseWishart(kappa=1e-3, df=10, scale=0.01)
    signals = line(np.arange(12), np.linspace(0, 20, 30)[:, None], 0) + np.random.default_rng(0).normal(
        0, 0.01, (30, 12)
    )

    def slots(**options):
        process = lt.DirichletProcess(base, concentration=6.0, **options)
        model = lt.SignalClassifier(LINE, population=process, inference=lt.PlugIn()).fit(signals)
        return model.program_.args[0][""].model.population.truncation

    assert slots() > slots(truncation=20) == 20


def spoiled(row, column, value):
    echoes = TRAIN.copy()
    echoes[row, column] = value
    return echoes


@pytest.mark.parametrize(
    ("options", "echoes", "labels", "message"),
    [
        ({}, spoiled(3, 7, np.inf), KNOWN, "infinity.* row 3, column 7"),
        ({}, spoiled(4, 9, -1.0), KNOWN, "Signal '4' has y = -1.0: speckle"),
        ({}, TRAIN[:, :100], KNOWN, "104 gates; these have 100"),
        ({}, TRAIN[0], KNOWN, "Expected 2D array"),
        ({}, pd.DataFrame({"id": [1, 1], "t": [0, 1], "y": [2.0, 3.0]}), None, "Signals.from_frame"),
        ({}, 0 * TRAIN, KNOWN, "positive power"),
        ({}, TRAIN, KNOWN[1:], "30 objects but 29 labels"),
        ({}, TRAIN, [None] * 30, "Every label is missing"),
        ({}, TRAIN, [1, *KNOWN[1:]], "mix text and numbers"),
        ({}, TRAIN, np.linspace(0, 1, 30), "continuous"),
        ({"forward": None}, TRAIN, KNOWN, "forward must be a part"),
        ({"forward": {"open": LINE}}, TRAIN, KNOWN, r"no entry for the classes \['coastal', 'swell'\]"),
        (
            {"forward": lt.Forward(lambda t, a: a * jnp.nan, {"a": dist.Normal()})},
            TRAIN,
            KNOWN,
            "NaN at t = 0 with a = ",
        ),
        ({"class_prior": "flat"}, TRAIN, KNOWN, "class_prior must be"),
        ({"population": lt.Gaussian(lt.NormalInverseWishart(df=2))}, TRAIN, KNOWN, "df must be finite and above 3"),
        ({"population": lt.Gaussian(lt.SemiConjugate(loc=[0, 0]))}, TRAIN, KNOWN, "does not suit 4 coordinates"),
    ],
)
def test_bad_input_is_named(model, options, echoes, labels, message):
    fresh = clone(model).set_params(**options)
    with warnings.catch_warnings(), pytest.raises((ValueError, TypeError), match=message):
        warnings.filterwarnings("ignore", "The number of unique classes")
        fresh.fit(echoes, labels)
    with pytest.raises(NotFittedError):
        fresh.predict(TEST)
