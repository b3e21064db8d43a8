"""Prediction integrals against quadrature in one and two dimensions.

Each is estimated under several seeds, whose spread gives its standard error.
"""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from conftest import as_table
from scipy import stats

import latentia as lt
from latentia.inference.distance_prediction import DistancePredictor
from latentia.inference.problem import Draw, Posterior
from latentia.inference.signal_prediction import Effort, SignalPredictor, pool
from latentia.models.mixture import Mixture
from latentia.models.samples import Layout
from latentia.models.signals import SignalModel

SEEDS = 24


def random_mixture(rng, dim, draws=()):
    shape = (*draws, 2, 3)
    tril = np.tril(rng.uniform(-0.3, 0.3, (*shape, dim, dim)), -1) + np.eye(dim) * rng.uniform(
        0.4, 0.9, (*shape, 1, dim)
    )
    return Mixture(np.log(rng.dirichlet(np.ones(3), shape[:-1])), rng.normal(0, 0.7, (*shape, dim)), tril)


def grid(dim):
    axis = np.linspace(-5, 5, 401)
    return np.stack(np.meshgrid(*[axis] * dim), -1).reshape(-1, dim), (axis[1] - axis[0]) ** dim


def density(mixture, points):
    clusters = zip(*mixture, strict=True)
    return sum(np.exp(w) * stats.multivariate_normal.pdf(points, mean, tril @ tril.T) for w, mean, tril in clusters)


def check(predict, masses, values):
    """`masses` is (class, grid point), and `values` is what the posterior mean is taken of."""
    runs = [predict(seed) for seed in range(SEEDS)]
    ratios = np.exp([run.log_likelihood[0] for run in runs]) / masses.sum(1)
    errors = np.array([run.mean[0] for run in runs]) - masses @ values / masses.sum(1)[:, None]
    for deviation in (ratios - 1, ratios[..., None] * errors):
        assert deviation.std(0).max() < 0.15
        assert (np.abs(deviation.mean(0)) < 5 * deviation.std(0) / SEEDS**0.5 + 1e-3).all()


def decay(t, height, rate=0.3):
    return height * jnp.exp(-rate * t)


@pytest.mark.parametrize(("dim", "effort"), [(1, Effort(np.inf, 0)), (2, Effort(0.0, 2))])
def test_signal_integral(dim, effort):
    rng, signal = np.random.default_rng(dim), np.array([[1.9, 0.8, np.nan, 0.7, 0.0]])
    params = dict([("height", dist.LogNormal(0.0, 1.0)), ("rate", dist.LogNormal(-1.0, 0.5))][:dim])
    model = SignalModel(lt.Forward(decay, params).resolve(None), (lt.SpeckleNoise(6.0, 0.4),), None, 2)
    mixture = random_mixture(rng, dim)
    predictor = SignalPredictor(model, {"noise_looks": np.float32(6)}, mixture)

    points, cell = grid(dim)
    values = np.exp(np.array([0, -1])[:dim] + np.array([1, 0.5])[:dim] * points)
    law = stats.gamma(6, scale=np.asarray(decay(np.arange(5), *values.T[..., None]), float) / 6)
    likelihood = law.pdf(signal)[:, [0, 1, 3]].prod(1) * law.cdf(0.4)[:, 4]
    masses = np.array([cell * likelihood * density(mixture.take(c), points) for c in (0, 1)])
    table = as_table(signal)
    samples = Layout(2).cut(table, model.marks(table))
    fits = predictor.fit(samples, 1)
    check(lambda seed: predictor.predict(fits, seed, effort), masses, values)


def tone(t, frequency):
    return jnp.sin(frequency * t**2)


def test_every_alias_of_a_chirp_is_integrated():
    signal = np.sin(3.3 * np.arange(4.0)[None] ** 2)
    model = SignalModel(
        lt.Forward(tone, {"frequency": dist.Normal(5.0, 5.0)}).resolve(None), (lt.GaussianNoise(0.1),), None, 2
    )
    mixture = random_mixture(np.random.default_rng(0), 1)
    predictor = SignalPredictor(model, {"noise_scale": np.float32(0.1)}, mixture)
    points = np.linspace(-5, 5, 50001)[:, None]
    likelihood = stats.norm.pdf(signal, np.sin((5 + 5 * points) * np.arange(4) ** 2), 0.1).prod(1)
    masses = np.array([2e-4 * likelihood * density(mixture.take(c), points) for c in (0, 1)])
    assert (masses[:, np.abs(5 + 5 * points[:, 0] - 3.3) < 1].sum(1) < 0.6 * masses.sum(1)).all()

    samples = Layout(4).cut(as_table(signal), {})
    found = predictor.predict(predictor.fit(samples, 1), 0)
    assert (np.abs(found.log_likelihood[0] - np.log(masses.sum(1))) < 4 * found.error[0]).all()
    assert found.error.max() < 0.15


@pytest.mark.parametrize("dim", [1, 2])
def test_distance_integral(dim):
    rng, labels, error = np.random.default_rng(dim), np.arange(8) % 2, lt.DistanceError("within_between")
    anchors = rng.normal(size=(8, dim)) + 0.05 * rng.normal(size=(2, 8, dim))
    excess, mixtures = np.array([[0.3, 0.6], [0.35, 0.5]]), random_mixture(rng, dim, (2,))
    draws = Draw(anchors, np.tile(labels, (2, 1)), {"error_excess": excess}, None, None, mixtures)
    predictor = DistancePredictor.build(error, Posterior(draws, draws, 0))
    observed = np.abs(np.linalg.norm(anchors[0] - 0.3, axis=1) + 0.4 * rng.normal(size=8))
    observed[5] = np.nan

    points, cell = grid(dim)
    masses = np.zeros((2, len(points)))
    for draw, c in np.ndindex(2, 2):
        true = np.linalg.norm(points[:, None] - anchors[draw], axis=-1)
        scale = error.floor + excess[draw, (labels != c).astype(int)]
        likelihood = np.nanprod(stats.norm.pdf(observed, true, scale) / stats.norm.cdf(true / scale), axis=1)
        masses[c] += cell * likelihood * density(mixtures.take((draw, c)), points) / 2
    check(lambda seed: predictor.predict(observed[None], seed), masses, points)


def test_pooling_draws_keeps_the_light_clusters_that_make_the_tails():
    log_weights = np.tile(np.log([0.999, 0.001]), (500, 1, 1))
    means = np.tile([[0.0], [50.0]], (500, 1, 1, 1))
    pooled = pool(Mixture(log_weights, means, np.ones((500, 1, 2, 1, 1))), 1024)
    assert np.exp(pooled.log_weights[pooled.mean[..., 0] > 0]).sum() == pytest.approx(0.001, rel=0.25)
