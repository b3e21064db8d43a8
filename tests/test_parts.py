"""Parts compare, print, pickle and trace by what they declare."""

import dataclasses
import pickle

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st

import latentia as lt
from latentia.inference.batches import coarse_size, map_blocks, padded_size
from latentia.labels import encode_labels

positive = st.floats(0.01, 100)


def process(shape, scale):
    return lt.DirichletProcess(lt.NormalInverseWishart(scale=scale), truncation=5, concentration=dist.Gamma(shape, 1.0))


@given(positive, positive)
def test_equality_goes_by_declaration(shape, scale):
    part = process(shape, scale)
    assert part == process(shape, scale) == pickle.loads(pickle.dumps(part))
    assert hash(part) == hash(process(shape, scale))
    assert part != process(2 * shape, scale)
    assert part != process(shape, 2 * scale)


def test_parts_print_as_they_were_written_and_cannot_change():
    part = process(2.0, 0.5)
    expected = "base=NormalInverseWishart(scale=0.5), truncation=5, concentration=Gamma(concentration=2, rate=1)"
    assert repr(part) == f"DirichletProcess({expected})"
    with pytest.raises(dataclasses.FrozenInstanceError):
        part.truncation = 3


def test_a_new_number_compiles_nothing():
    traces = []
    scale_of = jax.jit(lambda part: traces.append(1) or part.base.scale)
    assert [scale_of(process(1.0, scale)) for scale in (0.5, 2.0)] == [0.5, 2.0]
    assert len(traces) == 1


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: lt.Brown("json"), "Unknown mission"),
        (lambda: lt.SpeckleNoise(looks=0), "looks must be"),
        (lambda: lt.GaussianNoise(dist.Normal()), "prior of scale"),
        (lambda: lt.DirichletProcess(truncation=1), "truncation must be"),
        (lambda: lt.FiniteMixture(n_clusters=1), "n_clusters must be"),
        (lambda: lt.SpeckleNoise(looks="many"), "looks must be a number"),
        (lambda: lt.DirichletProcess(20), "base must be"),
        (lambda: lt.NormalInverseWishart(scale=[[1, 2], [2, 1]]), "positive definite"),
        (lambda: lt.DistanceError("within"), "nearest valid one is 'within_between'"),
        (lambda: lt.Gibbs(chains=0), "chains must be"),
        (lambda: lt.Forward(lambda t, a: a, {"b": dist.Normal()}), "must take t and then"),
        (lambda: lt.Forward(lambda t, a: a, {"a": 1.0}), "continuous NumPyro distribution"),
        (lambda: lt.Forward(lambda t, a: a, {"a": dist.Normal()}, nuisance=["a"]), "must not be a nuisance"),
    ],
)
def test_bad_declarations_are_refused(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()


@given(st.lists(st.sampled_from([-1, 1, 7, None, np.nan]), min_size=1, max_size=15).filter(lambda y: -1 in y))
def test_labels_round_trip(labels):
    classes, indices = encode_labels(labels, len(labels))
    assert [classes[k] if k >= 0 else None for k in indices] == [y if y == y else None for y in labels]


@given(st.integers(1, 10**6))
def test_padding_is_small_and_stable(n):
    assert n <= padded_size(n) <= max(n + 31, 1.125 * n)
    assert padded_size(padded_size(n)) == padded_size(n)
    assert n <= coarse_size(n) == coarse_size(coarse_size(n)) <= max(32, n + 63, 4 * n / 3)


@given(st.integers(1, 50), st.integers(1, 20))
def test_blocks_change_no_row(n, block):
    np.testing.assert_array_equal(map_blocks(lambda rows: 2 * rows, np.arange(n), block), 2 * np.arange(n))
