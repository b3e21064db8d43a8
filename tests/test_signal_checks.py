"""Checks, ArviZ groups, comparisons, plots and reports of signal models. All fits have one shape."""

import arviz_stats
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy import stats

import latentia as lt
from latentia import plots
from latentia.checks import check
from latentia.inference.leave_one_out import leave_one_out

TIMES, N = np.linspace(-1, 1, 16), 30
DESIGN = np.c_[np.ones(16), TIMES]
LABELS, IDS = np.repeat(["$a$", "<b>"], N // 2), [f"s{k}" for k in range(N)]


def line(t, level, slope):
    return level + slope * t


FORWARD = lt.Forward(line, {"level": dist.Normal(0, 1), "slope": dist.Normal(0, 1)})
VARIANT = lt.SignalClassifier(
    FORWARD,
    noise=lt.GaussianNoise(per_signal=False),
    population=lt.Gaussian(),
    inference=lt.Gibbs(warmup=100, draws=200),
)


def lines(extra=0.0):
    rng = np.random.default_rng(0)
    parameters = rng.normal(0, 0.5, (N, 2)) + 1.5 * (LABELS == "<b>")[:, None]
    values = parameters @ DESIGN.T + rng.normal(0, 0.3, (N, 16)) + extra
    values[3, 5] = np.nan
    return lt.Signals.from_array(values, t=TIMES, ids=IDS)


def fit(signals):
    return lt.SignalClassifier(**VARIANT.get_params()).fit(signals, LABELS)


@pytest.fixture(scope="module")
def model():
    return fit(lines())


def test_the_true_model_passes(model):
    found = model.check()
    assert found.fits
    assert list(found.statistics.index) == ["size", "tails", "autocorrelation"]
    assert found.held_out.n_objects == N


def test_an_outlier_and_a_missing_feature_are_flagged():
    found = check(fit(lines(3.0 * np.outer(np.arange(N) == 7, np.arange(16) == 9))))
    assert "tails" in found.flagged
    assert found.worst.index[0] == "s7"
    assert "autocorrelation" in check(fit(lines(TIMES**2))).flagged


def test_parameters_are_integrated_out_as_the_closed_form_has_it(model):
    idata = model.extend_idata(log_likelihood=True)
    found, draws = idata["log_likelihood"]["y"], model._groups[0].snapshots
    values, exact = lines().column("y").reshape(N, 16), np.empty((200, N))
    for (draw, k), _ in np.ndenumerate(exact):
        seen, own = ~np.isnan(values[k]), draws.mixture.take((draw, k // 15, 0))
        spread = DESIGN[seen] @ own.tril
        covariance = spread @ spread.T + draws.noise["noise_scale"][draw] ** 2 * np.eye(seen.sum())
        exact[draw, k] = stats.multivariate_normal.logpdf(values[k, seen], DESIGN[seen] @ own.mean, covariance)
    # A draw moves a likelihood several times as much as the importance points' error does.
    assert np.sqrt(np.mean((found[0] - exact) ** 2)) < exact.std(0).mean() / 4
    assert list(found["signal"].values) == IDS

    simulated, observed = idata["posterior_predictive"]["y"].values[0], idata["observed_data"]["y"].values
    np.testing.assert_array_equal(np.isnan(simulated[0]), np.isnan(observed))
    assert np.nanstd((observed - simulated.mean(0)) / simulated.std(0)) == pytest.approx(0.9, abs=0.15)
    assert arviz_stats.summary(idata, var_names="noise_scale")["mean"].item() == pytest.approx(0.3, abs=0.04)


def test_leaving_one_out_agrees_with_refits():
    variants = {"wrong": lt.SignalClassifier(**VARIANT.get_params() | {"forward": None}), "true": VARIANT}
    quick = lt.compare(variants, lines(), LABELS)
    exact = lt.compare({"true": VARIANT}, lines(), LABELS, method="folds", folds=10)
    assert quick.attrs["refitted"] < N / 3 < exact.attrs["refitted"]
    assert list(quick["failure"] != "") == [False, True]
    # Scoring the training signals themselves would gain about a nat for each of the eleven parameters.
    assert quick.loc["true", "elpd"] == pytest.approx(exact.loc["true", "elpd"], abs=3)


@settings(max_examples=10)
@given(seed=st.integers(0, 1000))
def test_psis_matches_a_normal_mean_and_gives_up_on_an_outlier(seed):
    rng = np.random.default_rng(seed)
    y = np.r_[rng.normal(size=49), 60]
    log_likelihood = stats.norm.logpdf(y[:, None], rng.normal(y.mean(), 50**-0.5, 256))
    found = leave_one_out(np.vstack([log_likelihood * np.r_[np.ones(49), 10][:, None], np.zeros(256)]))
    exact = stats.norm.logpdf(y, (y.sum() - y) / 49, (50 / 49) ** 0.5)
    assert np.nanmax(np.abs(found[:49] - exact[:49])) < 0.15
    assert np.isnan(found[49])
    assert found[50] == 0
    assert np.isnan(leave_one_out(log_likelihood[:, :20])).all()


def test_plots_show_the_fit(model):
    (ax,) = plots.plot_signals(model, ["s20"], Figure())
    mean, observed = (drawn.get_ydata() for drawn in ax.lines)
    np.testing.assert_array_equal(observed, lines()[20].column("y"))
    fitted = model.idata_["posterior"].to_dataset().sel(signal="s20").mean()
    np.testing.assert_allclose(mean, line(TIMES, fitted["level"].item(), fitted["slope"].item()), atol=0.05)

    (ax,) = plots.plot_parameters(model, ["slope"], Figure())
    for drawn, centre in zip(ax.lines[::2], (0, 1.5), strict=True):
        assert np.trapezoid(drawn.get_ydata(), drawn.get_xdata()) == pytest.approx(1, abs=0.05)
        assert np.average(drawn.get_xdata(), weights=drawn.get_ydata()) == pytest.approx(centre, abs=4 * 0.5 / 15**0.5)

    page = lt.html_report(model)
    assert page.count("<img") == 4
    assert "<b>" not in page
    for call, message in [
        (lambda: plots.plot_signals(model, ["nobody"]), "nobody"),
        (lambda: plots.plot_parameters(model, axes=[ax]), "needs 2 axes"),
        (lambda: plots.plot_embedding(model), "does not apply"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()
