"""`DissimilarityClassifier` as users call it."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn.neighbors import kneighbors_graph

import latentia as lt
from latentia import simulate

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

MATRIX, LABELS = simulate.distances(60, within=0.3, between=1.0)
OLD = np.arange(180) % 3 == 0
TRAIN, KNOWN, TEST, TRUTH = MATRIX[OLD][:, OLD], LABELS[OLD], MATRIX[~OLD][:, OLD], LABELS[~OLD]
SHORT = lt.Gibbs(warmup=100, draws=100)


@pytest.fixture(scope="module")
def model():
    return lt.DissimilarityClassifier().fit(TRAIN, KNOWN)


def clouds(n_per_class, dim, seed, gap=4.0):
    labels = np.repeat(np.arange(3), n_per_class)
    return gap * np.eye(3, dim)[labels] + np.random.default_rng(seed).normal(size=(len(labels), dim)), labels


def test_defaults_find_the_dimension_and_the_two_scales(model):
    leader = model.variants_[model.variants_["sampled"]].iloc[0]
    assert (leader["n_components"], leader["scale"]) == (2, "within_between")
    assert model.score(TEST, TRUTH) > 0.95
    scales = model.idata_["posterior"]["error_scale"].sel(scale=["within", "between"]).values
    assert (np.abs(scales.mean((0, 1)) - [0.3, 1.0]) < 4 * scales.std((0, 1))).all()
    assert "held-out objects" in repr(model.summary())
    assert model.non_euclidean_ > 0.1


def test_prediction_ignores_the_batch_and_survives_pickling(model):
    copy = pickle.loads(pickle.dumps(model))
    for method in ("predict_proba", "class_log_likelihood", "transform"):
        expected = getattr(model, method)(TEST)
        np.testing.assert_allclose(getattr(model, method)(TEST[37:38]), expected[37:38], rtol=1e-6, atol=1e-9)
        np.testing.assert_array_equal(getattr(copy, method)(TEST), expected)


@pytest.mark.parametrize("unit", [1e-5, 1e6])
def test_units_row_order_class_names_and_the_engine_leave_the_stack_alone(model, unit):
    order, names = np.random.default_rng(0).permutation(60), {"a": 1, "b": 0, "c": -1}
    changed = lt.DissimilarityClassifier(inference=SHORT).fit(
        unit * TRAIN[order][:, order], [names[k] for k in KNOWN[order]]
    )
    np.testing.assert_allclose(
        changed.predict_proba(unit * TEST[:, order])[:, ::-1], model.predict_proba(TEST), atol=1e-4
    )
    # Each of the 60 densities carries the unit.
    gap = changed.score_samples(unit * TEST[:, order]) + 60 * np.log(unit) - model.score_samples(TEST)
    assert abs(np.median(gap)) < 0.5


def test_the_seed_decides_the_answer():
    options = {"n_components": 2, "inference": SHORT}
    fits = [lt.DissimilarityClassifier(random_state=seed, **options).fit(TRAIN, KNOWN) for seed in (1, 1, 2)]
    first, again, other = (fit.predict_log_proba(TEST) for fit in fits)
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)
    assert fits[0].score(TEST, TRUTH) > 0.95


def test_unlabelled_objects_are_inferred_jointly():
    labels = np.where(np.arange(60) % 20 < 3, KNOWN, None)
    model = lt.DissimilarityClassifier(2, error=lt.DistanceError("per_class"), inference=SHORT).fit(TRAIN, labels)
    assert np.mean(model.transduction_ == KNOWN) > 0.95
    assert list(model.idata_["posterior"]["scale"].values) == ["within a", "within b", "within c", "between"]


def test_coordinates_are_aligned_and_their_deviations_are_honest():
    points = clouds(60, 2, seed=0)[0]
    matrix = np.abs(squareform(pdist(points) + np.random.default_rng(1).normal(0, 0.3, 180 * 179 // 2)))
    model = lt.DissimilarityClassifier(2, error=lt.DistanceError("within_between"), inference=SHORT).fit(
        matrix[OLD][:, OLD], KNOWN
    )
    draws, centre = model.idata_["posterior"]["coordinates"].values, points[OLD].mean(0)
    left, _, right = np.linalg.svd((points[OLD] - centre).T @ draws.mean((0, 1)))
    truth = (points - centre) @ left @ right
    mean, deviation = model.transform(matrix[~OLD][:, OLD], return_std=True)
    for scores in ((draws.mean((0, 1)) - truth[OLD]) / draws.std((0, 1)), (mean - truth[~OLD]) / deviation):
        assert np.sqrt(np.mean(scores**2)) == pytest.approx(1, abs=4 / np.sqrt(2 * scores.size))


@pytest.mark.parametrize("dim", [2, 7])
def test_exactly_euclidean_distances_with_duplicates(dim):
    (points, known), (new, labels) = clouds(20, 2, seed=0, gap=6), clouds(20, 2, seed=1, gap=6)
    points[1] = points[0]
    error = lt.DistanceError("within_between" if dim == 2 else "shared")
    model = lt.DissimilarityClassifier(dim, error=error, inference=SHORT).fit(pdist(points), known)
    assert model.non_euclidean_ < 1e-6
    assert model.idata_["posterior"]["error_scale"].max() < 2 * error.floor * model.unit_
    assert model.score(cdist(new, points), labels) > 0.9
    np.testing.assert_allclose(pdist(model.transform(cdist(new, points))), pdist(new), atol=0.05)


def test_gross_outliers_call_for_student_errors():
    rng, (points, known) = np.random.default_rng(0), clouds(20, 2, seed=0)
    observed = np.abs(pdist(points) + rng.normal(0, 0.05, 1770))
    observed[::20] *= 4
    model = lt.DissimilarityClassifier(
        error=lt.DistanceError("shared", power=1), population=lt.Gaussian(), inference=SHORT
    )
    model.fit(observed, known)
    assert "student" in repr(model.summary())
    assert set(model.variants_[["population", "scale", "power"]].itertuples(index=False, name=None)) == {
        ("Gaussian", "shared", 1)
    }
    fitted = pdist(model.idata_["posterior"]["coordinates"].values.mean((0, 1)))
    assert np.median(np.abs(fitted - pdist(points))) < 0.05


def test_missing_pairs_are_the_same_as_nan_or_as_absent_entries():
    rng = np.random.default_rng(0)
    train = squareform(np.where(rng.random(1770) < 0.3, np.nan, squareform(TRAIN)))
    test = np.where(rng.random(TEST.shape) < 0.3, np.nan, TEST)
    dense = lt.DissimilarityClassifier(inference=SHORT).fit(train, KNOWN)
    listed = lt.DissimilarityClassifier(inference=SHORT).fit(sparse.triu(np.nan_to_num(train)), KNOWN)
    assert dense.score(test, TRUTH) > 0.85
    np.testing.assert_allclose(listed.predict_proba(sparse.csr_array(np.nan_to_num(test))), dense.predict_proba(test))


def test_distances_to_other_objects_than_the_training_ones_are_refused(model):
    with pytest.raises(ValueError, match="to the 60 training objects"):
        model.predict(MATRIX)


def test_a_refit_of_a_similar_size_compiles_nothing(model, caplog):
    """Folds differ in their numbers of objects, and in their values."""
    model.transform(TEST), model.predict(TEST)
    with jax.log_compiles():
        refit = lt.DissimilarityClassifier().fit(2 * TRAIN[3:, 3:], KNOWN[3:])
        refit.transform(TEST[5:, 3:]), refit.predict(2 * TEST[5:, 3:])
    assert not [line for line in caplog.messages if line.startswith("Compiling")]


def test_an_object_without_distances_gets_the_class_prior(model):
    np.testing.assert_allclose(model.predict_proba(np.full((1, 60), np.nan)), 1 / 3)


@pytest.mark.parametrize("kind", ["landmarks", "neighbours"])
def test_sparse_pairs(kind):
    (points, known), (new, labels) = clouds(60, 2, seed=0), clouds(20, 2, seed=1)
    if kind == "landmarks":
        train, test = (sparse.csr_array(cdist(x, points) * (np.arange(180) % 15 == 0)) for x in (points, new))
    else:
        far = cdist(new, points)
        train, test = (
            kneighbors_graph(points, 20, mode="distance"),
            sparse.csr_array(far * (far <= np.sort(far)[:, [19]])),
        )
    model = lt.DissimilarityClassifier(2, error=lt.DistanceError("shared"), inference=lt.PlugIn()).fit(train, known)
    assert model.score(test, labels) > 0.85
    assert np.median(np.abs(pdist(model.transform(test)) - pdist(new))) < 0.1


def test_frames_and_series_align_by_id(model):
    ids, new_order = np.array([f"{k:03}" for k in range(60)]), np.random.default_rng(0).permutation(60)
    frame = pd.DataFrame(TRAIN, ids, ids).iloc[:, new_order]
    labels = pd.concat([pd.Series(KNOWN, ids).iloc[::-1], pd.Series({"spare": "z"})])
    fitted = lt.DissimilarityClassifier(inference=SHORT).fit(frame, labels)
    test = pd.DataFrame(TEST, columns=ids).iloc[:, new_order].assign(spare=1.0)
    np.testing.assert_allclose(fitted.predict_proba(test), model.predict_proba(TEST))
    assert fitted.score(frame, labels.mask(labels.index == "003")) > 0.9
    assert list(fitted.idata_["posterior"]["object"].values) == list(ids)
    with pytest.raises(ValueError, match=r"no column for the training objects \['007'\]"):
        fitted.predict(test.drop(columns="007"))
    with pytest.raises(ValueError, match="none of the objects' ids"):
        fitted.fit(frame, labels.add_prefix("x"))


def test_thirty_fixed_dimensions_with_six_objects_a_class():
    (points, known), (new, labels) = clouds(6, 30, seed=0, gap=6), clouds(30, 30, seed=1, gap=6)
    model = lt.DissimilarityClassifier(30, inference=lt.Gibbs(chains=1, warmup=20, draws=20)).fit(pdist(points), known)
    assert model.score(cdist(new, points), labels) > 0.9
    assert np.isfinite(model.idata_["posterior"]["coordinates"].sel(component=29)).all()
