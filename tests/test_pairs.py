"""The sums over pairs, against plain sums in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import pdist, squareform

import latentia as lt
from latentia.inference.distance_sampler import log_likelihood, log_likelihood_gain
from latentia.inference.error_scales import expand
from latentia.inference.observed import to_sparse
from latentia.inference.pairs import Pairs


def log_density(observed, true, scale):
    return stats.norm.logpdf(observed, true, scale) - stats.norm.logcdf(true / scale)


@pytest.mark.parametrize("container", [np.asarray, to_sparse])
def test_blocks_hold_every_pair_once(container):
    """There are several blocks of either kind, of which the last is not full."""
    rng, n, size, error = np.random.default_rng(0), 200, 208, lt.DistanceError("per_class")
    condensed = np.where(rng.random(n * (n - 1) // 2) < 0.6, rng.integers(4, size=n * (n - 1) // 2), np.nan)
    matrix = np.where(np.eye(n), np.nan, squareform(condensed, checks=False))
    points, labels, scales = rng.normal(size=(size, 3)), np.arange(size) % 2, np.array([0.7, 1.0, 1.5])
    pairs = Pairs.build(container(matrix), size)

    first, second = np.nonzero(np.triu(~np.isnan(matrix)))
    np.testing.assert_array_equal(pairs.listed(size), [first, second, matrix[first, second]])

    def plain(points):
        true, scale = np.linalg.norm(points[first] - points[second], axis=1), error.of_pairs(scales, *ends)
        return log_density(matrix[first, second], true, scale).sum()

    @jax.jit
    def sums(pairs, points):
        row = pairs.sum_row(150, size, lambda observed, others: jnp.nansum(observed * points[others, 0]))
        return *log_likelihood(error, pairs, labels, jnp.array(scales), points), pairs.count(jnp.equal, labels), row

    ends, (value, gradient, within, row) = (labels[first], labels[second]), sums(pairs, points)
    assert value == pytest.approx(plain(points), rel=1e-5)
    for step in 1e-6 * rng.normal(size=(3, size, 3)):
        assert (gradient * step).sum() == pytest.approx((plain(points + step) - plain(points - step)) / 2, rel=1e-3)
    np.testing.assert_array_equal(within[:n], (~np.isnan(matrix) & (labels[:n, None] == labels[:n])).sum(1))
    assert row == pytest.approx(np.nansum(matrix[150] * points[:n, 0]), abs=1e-3)


def test_float32_keeps_metropolis_ratios_over_two_million_pairs():
    """The log likelihood itself is rounded to about 0.1 here. Moves are as large as the posterior is wide."""
    rng, n, error = np.random.default_rng(0), 2048, lt.DistanceError("shared", floor=0.0625)
    points, excess, labels = rng.normal(size=(n, 2)).astype("f4"), np.float32([0.0625]), np.zeros(n, int)
    true, scale = pdist(points), 0.125
    observed = np.abs(true + scale * rng.normal(size=len(true))).astype("f4")
    pairs, before = Pairs.build(squareform(observed), n), log_density(observed, true, scale).sum()

    moved = (points + scale * (2 / n) ** 0.5 * rng.normal(size=(n, 2))).astype("f4")
    gain = jax.jit(log_likelihood_gain)(error, pairs, labels, error.floor + excess, points, moved)
    assert gain == pytest.approx(log_density(observed, pdist(moved), scale).sum() - before, abs=0.01)
    for after in scale * (1 + rng.normal(size=(3, 1)) / n).astype("f4"):
        change = jax.jit(expand)(error, pairs, labels, points, excess, after - error.floor).value[0]
        assert change == pytest.approx(log_density(observed, true, after.astype(float)).sum() - before, abs=0.01)
