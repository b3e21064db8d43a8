"""The stack of plug-in variants, without the sampler."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, special, stats
from scipy.spatial.distance import cdist
from sklearn.neighbors import kneighbors_graph

import latentia as lt
from latentia.inference.members import Classes
from latentia.inference.stacking import deal_folds
from latentia.inference.variants import Selection, Survey


def fit(matrix, labels, groups=None):
    survey = Survey.build(matrix, None, lt.DistanceError())
    selection = Selection.build(survey, labels, np.arange(len(labels)) if groups is None else groups, None, None)
    return selection.ranking, selection.stack(labels)


def test_labels_that_mean_nothing_give_no_confidence():
    """Coordinates or scales that had seen the held-out labels would find something here."""
    rng = np.random.default_rng(0)
    points, new, labels = rng.normal(size=(80, 30)), rng.normal(size=(200, 30)), np.arange(80) % 2
    ranking, stack = fit(cdist(points, points), labels)
    assert ranking.losses.min() > np.log(2) - 0.1
    assert -special.log_softmax(stack.score(cdist(new, points)), axis=1).mean() < np.log(2) + 0.1


def test_groups_are_held_out_whole():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(30), 4)
    points = rng.normal(size=(30, 10))[groups] + 0.05 * rng.normal(size=(120, 10))
    matrix, labels = cdist(points, points), groups % 2
    assert fit(matrix, labels)[0].losses.min() < 0.1
    assert fit(matrix, labels, groups)[0].losses.min() > 0.45


@pytest.mark.parametrize("counts", [(6, 6, 6), (6, 6, 1), (1, 1, 1)])
def test_thirty_dimensions_and_tiny_classes(counts):
    rng, known, labels = np.random.default_rng(0), np.repeat([0, 1, 2], counts), np.arange(150) % 3
    points, new = (8 * np.eye(3, 30)[y] + rng.normal(size=(len(y), 30)) for y in (known, labels))
    assert np.mean(fit(cdist(points, points), known)[1].score(cdist(new, points)).argmax(1) == labels) > 0.9


def test_rings_call_for_many_clusters():
    rng, labels = np.random.default_rng(0), np.arange(450) % 3
    angle = rng.uniform(0, 2 * np.pi, 450)
    points = (3 + labels + rng.normal(0, 0.05, 450))[:, None] * np.c_[np.cos(angle), np.sin(angle)]
    _, stack = fit(cdist(points[:300], points[:300]), labels[:300])
    assert np.mean(stack.score(cdist(points[300:], points[:300])).argmax(1) == labels[300:]) > 0.9


def test_a_neighbour_graph_is_completed_by_paths():
    rng, labels = np.random.default_rng(0), np.arange(300) % 2
    points = rng.normal(size=(300, 2)) + 3 * labels[:, None]
    graph = kneighbors_graph(points, 12, mode="distance")
    graph = sparse.csr_array(graph.maximum(graph.T))
    _, stack = fit(graph[:200, :200], labels[:200])
    assert np.mean(stack.score(graph[200:, :200]).argmax(1) == labels[200:]) > 0.9


def test_the_gaussian_member_is_a_student_t():
    rng, labels = np.random.default_rng(0), np.repeat([0, 1], [4, 9])
    classes, new = Classes.fit(rng.normal(size=(13, 3)), labels, 2), rng.normal(size=(5, 3))
    expected = []
    for own in classes.members:
        df, centred = 5 + len(own), own - own.mean(0)
        shape = (5 * np.eye(3) + centred.T @ centred) * (1 + 1 / len(own)) / df
        expected.append(stats.multivariate_t.logpdf(new @ classes.whiten, own.mean(0), shape, df))
    np.testing.assert_allclose(np.diff(classes.gaussian(new))[:, 0], expected[1] - expected[0])


@given(seed=st.integers(0, 1000), n=st.integers(2, 60))
def test_folds_keep_groups_together_and_ignore_order_and_names(seed, n):
    rng = np.random.default_rng(seed)
    keys, labels, groups, order = rng.random(n), rng.integers(3, size=n), rng.integers(n, size=n), rng.permutation(n)
    folds = deal_folds(keys, labels, groups)
    assert all(len(set(folds[groups == group])) == 1 for group in groups)
    np.testing.assert_array_equal(deal_folds(keys[order], 5 - labels[order], -groups[order]), folds[order])


def test_gross_outliers_are_screened_out_and_a_metric_is_left_alone():
    rng, labels = np.random.default_rng(0), np.arange(260) % 2
    points = rng.normal(size=(260, 3)) + 2.5 * labels[:, None]
    clean = cdist(points, points)
    factor = np.triu(rng.choice([0, 1, 4], clean.shape, p=[0.025, 0.95, 0.025]), 1)
    dirty = clean * (factor + factor.T)
    assert fit(clean[:60, :60], labels[:60])[1].completion.outlier_share == 0
    _, stack = fit(dirty[:60, :60], labels[:60])
    assert 0.03 < stack.completion.outlier_share < 0.07
    assert np.mean(stack.score(dirty[60:, :60]).argmax(1) == labels[60:]) > 0.93


@given(seed=st.integers(0, 10_000), n=st.integers(2, 9))
def test_tiny_matrices_with_duplicates_and_gaps_give_finite_scores(seed, n):
    rng = np.random.default_rng(seed)
    points = np.r_[0.0, 1.0, rng.integers(3, size=n - 2)][:, None]
    gaps = np.triu(rng.random((n, n)) < 0.2, 2)
    labels = np.r_[0, 1, rng.integers(-1, 2, size=n - 2)]
    ranking, stack = fit(np.where(gaps | gaps.T, np.nan, cdist(points, points)), labels)
    assert np.isfinite(ranking.weights).all()
    assert np.isfinite(stack.score(cdist([[0.5], [7.0]], points))).all()


def test_duplicates_do_not_give_each_other_away():
    points, labels = np.tile(np.random.default_rng(0).normal(size=(40, 10)), (2, 1)), np.arange(80) % 2
    assert fit(cdist(points, points), labels)[0].losses.min() > 0.45
