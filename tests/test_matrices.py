"""Reading matrices."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import pdist, squareform

import latentia as lt
from latentia.ids import align_square, align_values
from latentia.inference.observed import to_dense, to_sparse
from latentia.labels import encode_labels
from latentia.matrices import read_training

GOOD = squareform(pdist(np.random.default_rng(0).normal(size=(6, 2))))


def read(matrix):
    return read_training(lt.DissimilarityClassifier(), matrix)


def changed(places, value):
    matrix = GOOD.copy()
    matrix[places] = value
    return matrix


@given(seed=st.integers(0, 1000), n=st.integers(3, 40), share=st.floats(0, 1))
def test_every_spelling_of_a_matrix_reads_the_same(seed, n, share):
    rng = np.random.default_rng(seed)
    condensed = np.where(rng.random(n * (n - 1) // 2) < share, rng.integers(3, size=n * (n - 1) // 2), np.nan)
    condensed[: n - 1] = 1.0 + np.arange(n - 1)  # the first object joins them all
    matrix = squareform(condensed, checks=False)
    upper = np.where(np.tri(n, dtype=bool), np.nan, matrix)
    expected = read(matrix)
    np.testing.assert_array_equal(squareform(to_dense(expected), checks=False), condensed)
    for spelling in (
        condensed,
        upper,
        upper.T,
        to_sparse(upper),
        to_sparse(matrix).tocoo(),
        np.ma.masked_invalid(matrix),
    ):
        found = read(spelling)
        assert sparse.issparse(found) == sparse.issparse(expected)
        np.testing.assert_array_equal(to_dense(found), to_dense(expected))


@pytest.mark.parametrize("container", [np.asarray, to_sparse])
def test_asymmetry_is_averaged_and_reported_beyond_rounding(container):
    read(container(changed((1, 4), GOOD[1, 4] + 1e-6)))
    with pytest.warns(UserWarning, match="Rows 1 and 4 disagree most, by 2"):
        found = read(container(changed((1, 4), GOOD[1, 4] + 2)))
    assert found[4, 1] == found[1, 4] == pytest.approx(GOOD[1, 4] + 1)


APART = np.where(np.equal.outer(np.arange(6) < 4, np.arange(6) < 4), GOOD, np.nan)


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (changed((2, 3), -0.5), "Negative.* -0.5 at row 2, column 3"),
        (to_sparse(changed((2, 3), -0.5)), "Negative.* -0.5 at row 2, column 3"),
        (changed((5, 1), np.inf), "infinity.* row 5, column 1"),
        (GOOD[:4], r"square.*\(4, 6\)"),
        (np.exp(-GOOD), "similarity matrix"),
        (np.corrcoef(GOOD), "similarity matrix"),
        (APART, r"2 unconnected pieces.*\[4, 5\]"),
        (to_sparse(APART), "2 unconnected pieces"),
        (np.tril(GOOD), "One triangle"),
        (0 * GOOD, "No distance is above zero"),
        (np.ones(7), "condensed"),
        (sparse.eye_array(20, k=1), 'mode="distance"'),
    ],
)
def test_bad_matrices_are_named(matrix, message):
    with pytest.raises(ValueError, match=message):
        read(matrix)


def test_a_large_matrix_is_copied_only_to_mend_it():
    matrix = squareform(pdist(np.random.default_rng(0).normal(size=(600, 2)))).astype("f4")
    assert np.shares_memory(read(matrix), matrix)
    matrix[550, 300] += 1
    matrix.flags.writeable = False
    with pytest.warns(UserWarning, match="Rows 300 and 550"):
        np.testing.assert_array_equal(read(matrix), (matrix + matrix.T) / 2, strict=True)


def test_negatives_from_rounding_are_zero():
    np.testing.assert_array_equal(read(changed((2, 2), -2e-16)), GOOD)


def test_similarities_are_refused_without_their_diagonal_too():
    similarities = np.exp(-pdist(np.random.default_rng(0).normal(size=(60, 2))))
    with pytest.raises(ValueError, match="similarity matrix"):
        lt.DissimilarityClassifier().fit(similarities, np.arange(60) % 2)


def test_row_numbers_count_as_ids_only_when_both_sides_hold_the_same():
    order, labels = [3, 0, 5, 1, 4, 2], pd.Series(list("abcdef"))
    values, ids = align_square(pd.DataFrame(GOOD).iloc[:, order])
    np.testing.assert_array_equal(values, GOOD)
    assert list(align_values(labels.iloc[order], ids, "y")) == list("abcdef")
    assert list(align_values(labels, ids + 1, "y")) == list("abcdef")
    with pytest.raises(ValueError, match="row numbers can't match"):
        align_values(pd.Series(list("abcdefgh")), ids + 1, "y")


def test_missing_labels_that_numpy_has_disguised():
    assert list(encode_labels(np.ma.masked_equal([4, -999, 7], -999), 3)[1]) == [0, -1, 1]
    with pytest.raises(ValueError, match="dtype=object"):
        encode_labels(np.array(["a", "b", np.nan]), 3)
