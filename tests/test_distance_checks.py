"""Checks, ArviZ groups, comparisons, plots and reports of distance models. All fits have one shape."""

import base64
import re
import tracemalloc
from html import escape, unescape
from xml.etree import ElementTree

import arviz_stats
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import sparse, stats
from scipy.spatial.distance import pdist, squareform
from sklearn.exceptions import NotFittedError

import latentia as lt
from latentia import distance_examination, plots, simulate
from latentia.checks import check

NAMES = ["$a_1$", "<b>x</b>", "_c & $"]
IDS = [f"<{k:02}>" for k in range(60)]
MATRIX = simulate.distances(20, within=0.3)[0]
LABELS = np.repeat(NAMES, 20)


def variant(scale, **error):
    return lt.DissimilarityClassifier(
        2, error=lt.DistanceError(scale, **error), inference=lt.Gibbs(warmup=100, draws=100)
    )


def pictures(page):
    """The pieces of text in each picture."""
    sources = re.findall(r'src="data:image/svg\+xml;base64,([^"]*)"', page)
    trees = (ElementTree.fromstring(base64.b64decode(source)) for source in sources)
    return [{text.text for text in tree.iterfind(".//{*}text")} for tree in trees]


@pytest.fixture(scope="module")
def model():
    return variant("within_between").fit(pd.DataFrame(MATRIX, IDS, IDS), LABELS)


@pytest.fixture(scope="module")
def comparison():
    variants = {"$shared$": variant("shared"), "<bad>": lt.DissimilarityClassifier(0), "two": variant("within_between")}
    return lt.compare(variants, *simulate.distances(25, within=0.3))


def test_the_true_model_passes_and_says_what_was_held_out(model):
    found = model.check()
    assert found.fits
    assert found.held_out.majority_error == pytest.approx(2 / 3)
    assert found.held_out.error == pytest.approx(np.mean(model.held_out_.idxmax(axis=1) != LABELS))
    assert found.held_out.error < 0.2
    assert list(found.held_out.confusion.sum(axis=1).items()) == [(name, 20) for name in NAMES]
    assert found.converged == model.summary().diagnostics["converged"].all()
    assert "not grouped" in str(found)
    with pytest.raises(NotFittedError):
        check(variant("shared"))


def test_one_scale_for_two_is_flagged():
    found = check(variant("shared").fit(MATRIX, LABELS, groups=np.arange(60) // 2))
    assert {"within classes", "between classes"} <= set(found.flagged)
    assert "kept each group whole" in str(found)


def test_two_dimensions_for_five_are_flagged_and_idle_labels_are_not_predicted():
    rng = np.random.default_rng(0)
    found = check(variant("shared").fit(np.abs(pdist(rng.normal(size=(60, 5))) + rng.normal(0, 0.2, 1770)), LABELS))
    assert "object bias" in found.flagged
    assert found.held_out.log_loss > np.log(3) - 0.1


def test_the_object_with_spoilt_distances_is_named():
    matrix = MATRIX.copy()
    matrix[7] = matrix[:, 7] = np.where(np.arange(60) == 7, 0, np.random.default_rng(0).uniform(0, 8, 60))
    found = check(variant("within_between").fit(pd.DataFrame(matrix, IDS, IDS), LABELS))
    assert found.worst.index[0] == "<07>"
    assert "noise: <07> (" in str(found)


def test_blocks_of_pairs_give_the_same_misfit_and_no_draws_of_pairs_are_kept(model, monkeypatch):
    whole = model.check().worst
    tracemalloc.start()
    model.check()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200 * 1770 * 4 / 2
    monkeypatch.setattr(distance_examination, "MOST_PAIRS", 590)
    pd.testing.assert_frame_equal(model.check().worst, whole)


def test_held_out_probabilities_follow_the_class_prior(model, monkeypatch):
    before = model.held_out_ * [1, 2, 5]
    monkeypatch.setattr(model, "class_prior", dict(zip(NAMES, [1, 2, 5], strict=True)))
    pd.testing.assert_frame_equal(model.held_out_, before.div(before.sum(axis=1), axis=0))


def test_groups_on_request_are_in_the_users_units():
    power, unit = 0.5, 1e3
    model = variant("within_between", power=power).fit(unit * MATRIX**2, LABELS)
    idata = model.extend_idata(prior=True, log_likelihood=True, draws=50)
    observed = idata["observed_data"]["distances"].values
    np.testing.assert_allclose(observed, unit * squareform(MATRIX) ** 2, rtol=1e-6)
    assert 0.5 < idata["sample_stats"]["acceptance_rate"].mean() <= 1
    assert idata["prior_predictive"]["distances"].shape == (1, 200, 1770)

    found = idata["log_likelihood"]["distances"].isel(chain=1, draw=7)
    draw = idata["posterior"].to_dataset().sel(chain=1, draw=found["draw"])
    true, scale = (
        pdist(draw["coordinates"]),
        draw["error_scale"].values[pdist(np.arange(60)[:, None] // 20).astype(bool) * 1],
    )
    expected = stats.truncnorm.logpdf(observed**power, -true / scale, np.inf, true, scale) + np.log(
        power / observed**power
    )
    above_floor = observed > 1e-3 * model.unit_
    np.testing.assert_allclose(found[above_floor], expected[above_floor], atol=1e-3)

    simulated = idata["posterior_predictive"]["distances"].sel(chain=1, draw=found["draw"]).values
    assert (
        stats.kstest(stats.truncnorm.cdf(simulated**power, -true / scale, np.inf, true, scale), "uniform").pvalue > 1e-3
    )
    assert list(arviz_stats.summary(idata, var_names="error_scale").index) == [
        "error_scale[within]",
        "error_scale[between]",
    ]


def test_two_scales_rank_first_and_a_failure_loses_nothing_else(comparison):
    assert list(comparison.index) == ["two", "$shared$", "<bad>"]
    behind = comparison.loc["$shared$"]
    assert behind["elpd_diff"] < -2 * behind["dse"] < 0
    assert behind["label_elpd_diff"] < 0
    assert behind["error"] > comparison.loc["two", "error"]
    assert comparison["weight"].sum() == pytest.approx(1, abs=0.02)
    assert "<bad> failed with ValueError: n_components" in lt.describe_comparison(comparison)


def test_different_powers_are_compared_on_labels_only():
    matrix, labels = simulate.distances(25, within=0.3)
    variants = {power: variant("shared", power=power) for power in (1.0, 0.5)}
    table = lt.compare(variants, sparse.triu(matrix), labels, groups=np.arange(75) % 15)
    assert table["elpd"].isna().all()
    assert table["label_elpd"].is_monotonic_decreasing
    assert "5 folds of whole groups" in lt.describe_comparison(table)


@pytest.mark.parametrize(
    ("variants", "options", "message"),
    [
        ([variant("shared")], {}, "must map names"),
        ({"a": lt.Gaussian()}, {}, "must be a SignalClassifier"),
        ({"a": variant("shared"), "b": lt.SignalClassifier()}, {}, "mix classifiers"),
        ({"a": variant("shared")}, {"by": "label"}, "labels"),
        ({"a": variant("shared")}, {"folds": 1}, "folds must be"),
        ({"a": variant("shared")}, {"groups": LABELS}, "whole class"),
        ({"a": lt.DissimilarityClassifier(0)}, {}, "Every variant failed.*n_components"),
    ],
)
def test_bad_comparisons_are_refused(variants, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        lt.compare(variants, MATRIX, LABELS, **options)


def test_plots_show_the_fit(model):
    first, second, third = Figure().subplots(3)
    centres = model.idata_["posterior"]["coordinates"].values.mean((0, 1))
    np.testing.assert_allclose(plots.plot_embedding(model, first).collections[1].get_offsets(), centres, atol=0.05)
    fitted, observed = plots.plot_distances(model, second).collections[0].get_offsets().data.T
    np.testing.assert_allclose(observed, squareform(MATRIX), rtol=1e-5)
    assert np.median(np.abs(fitted - pdist(centres))) < 0.05
    np.testing.assert_allclose(plots.plot_clusters(model, third).images[0].get_array(), LABELS[:, None] == LABELS)


def test_reports_stand_alone_and_show_names_as_typed(model, comparison, tmp_path):
    page = lt.html_report(model, tmp_path / "fit.html", title="<i>")
    assert (tmp_path / "fit.html").read_text(encoding="utf-8") == page
    assert not re.search(r'<b>|<i>|<script|<link|(src|href)="(?!data:)', page)
    assert all(escape(name) in page for name in NAMES)
    assert model.check().lines[-1] in unescape(page)
    assert [set(NAMES) <= texts for texts in pictures(page)] == [True, False, True, False]

    page = lt.html_report(comparison)
    assert "<bad>" not in page
    assert [{"$shared$", "<bad> (failed)"} <= texts for texts in pictures(page)] == [True, True]


def test_distances_in_another_unit_are_novel():
    matrix, labels = simulate.distances(25, within=0.3)
    old = np.arange(75) % 5 > 0
    model, new = variant("shared").fit(matrix[old][:, old], labels[old]), matrix[~old][:, old]
    assert model.predictions(new)["novelty"].median() < 90
    with pytest.warns(lt.NoveltyWarning):
        model.predict(new / 100)
