"""The driver's bookkeeping: which draws it keeps, and that chunks and threads change none."""

import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from test_engines import at_points

from latentia.inference import chains
from latentia.inference.population import ABSENT

LABELS = [0, 1, 0, 1, 0, 0, 1, 0, 1]


@given(st.lists(st.integers(1, 40), min_size=1, max_size=30), st.integers(2, 50))
def test_thinned_draws_are_even_and_span_the_run(chunks, most):
    kept = chains.Thinned(most)
    for sweeps in np.split(1 + np.arange(sum(chunks)), np.cumsum(chunks)[:-1]):
        kept.add(sweeps, sweeps[None])
    assert kept.joined()[0].tolist() == list(range(kept.stride, sum(chunks) + 1, kept.stride))
    assert min(sum(chunks), most // 2) <= kept.joined().size <= most


def run(labels, *lengths):
    found = chains.Chains(at_points(labels), 0, 1, 0, lambda _: None)
    for sweeps in lengths:
        found.collect(sweeps)
    return found.posterior()


def test_large_draws_are_thinned_and_the_watched_are_not(monkeypatch):
    whole = run(LABELS, 80)
    monkeypatch.setattr(chains, "MOST_NUMBERS", 10 * 9 * 3)
    thinned = run(LABELS, 3, 50, 27)
    assert thinned.draws.coordinates.shape == (1, 10, 9, 2)
    assert thinned.watched["n_clusters"].shape == (1, 80, 2)
    np.testing.assert_array_equal(thinned.snapshots.mixture.mean, whole.snapshots.mixture.mean[15::16])


def test_without_objects_it_draws_from_the_prior():
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(run([ABSENT] * 9, 5).snapshots.mixture))
