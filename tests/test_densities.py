"""Every density against SciPy, and every hand-derived gradient against automatic differentiation."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from conftest import as_table
from hypothesis import given
from hypothesis import strategies as st
from numpyro.infer.util import log_density
from scipy import integrate, special, stats
from scipy.spatial.distance import pdist, squareform

import latentia as lt
from latentia.inference.distance_prediction import DistancePredictor
from latentia.inference.distance_sampler import log_likelihood
from latentia.inference.pairs import Pairs
from latentia.models.altimetry import MISSIONS, antenna_echo
from latentia.models.distances import DistanceModel, distance_program
from latentia.models.linalg import log_overlap
from latentia.models.samples import Layout
from latentia.models.signals import SignalModel, signal_program
from latentia.models.speckle import Speckle, log_gamma_cdf

speckle_density = jax.jit(lambda power, looks, limit, value: Speckle(power, looks, limit).log_prob(value))
gamma_cdf = jax.jit(jax.value_and_grad(log_gamma_cdf, (0, 1)))
distance_density = jax.jit(lt.DistanceError().log_density)
student_density = jax.jit(lt.DistanceError(tails="student").log_density)


def log_uniform(low, high):
    return st.floats(np.log(low), np.log(high)).map(np.exp)


@given(power=log_uniform(1e-19, 1e6), looks=log_uniform(0.5, 300), ratio=log_uniform(0.2, 4))
def test_speckle_is_gamma_in_any_unit(power, looks, ratio):
    expected = stats.gamma.logpdf(power * ratio, looks, scale=power / looks)
    # The log of a power in watts is rounded to 4e-6 in float32, and the slope in it is looks x (1 - ratio).
    tolerance = 1e-4 + 1e-5 * looks * (1 + ratio)
    assert speckle_density(power, looks, None, power * ratio) == pytest.approx(expected, abs=tolerance)


@given(shape=log_uniform(0.3, 500), ratio=log_uniform(1e-8, 1e3))
def test_gamma_cdf_holds_far_into_the_tail(shape, ratio):
    x = shape * ratio
    if ratio < 0.5:  # SciPy's logcdf underflows here too; Kummer's function does not
        expected = stats.gamma.logpdf(x, shape + 1) + np.log(special.hyp1f1(1, shape + 1, x))
    else:
        expected = stats.gamma.logcdf(x, shape)
    value, gradient = gamma_cdf(shape, np.log(ratio))
    assert value == pytest.approx(expected, abs=1e-3, rel=1e-5)
    assert np.isfinite(gradient).all()


def test_a_zero_is_a_value_below_the_limit():
    found = speckle_density(np.array([2.0, 2.0]), 7.0, 1.5, np.array([0.0, 1.7]))
    law = stats.gamma(7, scale=2 / 7)
    np.testing.assert_allclose(found, [law.logcdf(1.5), law.logpdf(1.7)], atol=1e-3)


@given(observed=st.floats(0, 50), true=st.floats(0, 50), scale=log_uniform(1e-3, 10))
def test_distance_error_is_a_truncated_normal_or_student(observed, true, scale):
    observed, true = np.float32(observed).item(), np.float32(true).item()
    expected = stats.truncnorm.logpdf(observed, -true / scale, np.inf, true, scale)
    assert distance_density(observed, true, scale) == pytest.approx(expected, rel=1e-5, abs=1e-5)
    expected = stats.t.logpdf(observed, 4, true, scale) - stats.t.logsf(0, 4, true, scale)
    assert student_density(observed, true, scale) == pytest.approx(expected, rel=1e-5, abs=1e-5)


@pytest.mark.parametrize("dim", [1, 4, 9])
def test_overlap_of_two_normals(dim):
    rng = np.random.default_rng(dim)
    means, roots = rng.normal(size=(2, dim)), rng.normal(size=(2, dim, dim + 2))
    first, second = roots @ roots.mT
    expected = stats.multivariate_normal.logpdf(means[0], means[1], first + second)
    assert jax.jit(log_overlap)(means[0], first, means[1], second) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("mission", MISSIONS)
def test_brown_echo_is_a_decay_convolved_with_a_pulse(mission):
    constants, gates = MISSIONS[mission].constants, np.array([30.0, 39.0, 41.0, 100.0])
    angle, width = np.deg2rad(0.1), np.hypot(constants["pulse_width"], 3.0 / 2 / constants["gate_metres"])
    slope = constants["decay"] * (np.cos(2 * angle) - np.sin(2 * angle) ** 2 / constants["beam"])

    def convolved(gate):
        return integrate.quad(
            lambda lag: np.exp(-slope * lag) * stats.norm.pdf(gate - 40 - lag, 0, width), 0, 90, points=[60]
        )[0]

    expected = 0.02 + 2 * np.exp(-4 * np.sin(angle) ** 2 / constants["beam"]) * np.array([convolved(g) for g in gates])
    found = antenna_echo(gates, 2.0, 0.01, epoch=40.0, swh=3.0, noise_floor=0.02, **constants)
    np.testing.assert_allclose(found, expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("prior", "coordinates", "values"),
    [
        (dist.Normal(55.0, 15.0), [0, 1], [55, 70]),
        (dist.LogNormal(-30.0, 2.0), [0, -1], np.exp([-30, -32])),
        (dist.Uniform(2.0, 4.0), [-1, 1], stats.uniform(2, 2).ppf(special.ndtr([-1, 1]))),
        (dist.Gamma(3.0, 2.0), [0], [stats.gamma(3, scale=0.5).median()]),
    ],
)
def test_a_stated_range_sets_the_standard_scale(prior, coordinates, values):
    curve = lt.Forward(lambda t, level: level, {"level": prior}).resolve(None)
    np.testing.assert_allclose(curve.parameters(np.array(coordinates, float)[:, None])[:, 0], values, rtol=1e-4)


def cluster_density(trils, offsets, df, scale):
    """Of the program's sites: a Cholesky factor carries the Jacobian of its square."""
    trils, dim = trils.reshape(-1, *trils.shape[-2:]), trils.shape[-1]
    jacobians = dim * np.log(2) + np.log(np.diagonal(trils, axis1=1, axis2=2)) @ np.arange(dim, 0, -1)
    covariances = sum(stats.invwishart.logpdf(tril @ tril.T, df, scale * np.eye(dim)) for tril in trils)
    return covariances + jacobians.sum() + stats.norm.logpdf(offsets).sum()


def random_clusters(rng, shape):
    return np.tril(rng.uniform(0.5, 1.5, (*shape, 2, 2))), rng.normal(size=(*shape, 2))


def test_signal_program_is_the_papers_joint_density():
    rng, labels = np.random.default_rng(0), np.array([0, 1, -1, 1])
    signals, points, cuts = rng.normal(size=(4, 5)), rng.normal(size=(4, 2)), rng.exponential(size=(2, 2))
    signals[0, 1] = np.nan
    trils, offsets = random_clusters(rng, (2, 3))
    curve = lt.Forward(lambda t, a, b: a + b * t, {"a": dist.Normal(1, 2), "b": dist.Normal(0, 1)}).resolve(None)
    process = lt.DirichletProcess(truncation=3, base=lt.NormalInverseWishart(loc=0.3, kappa=0.25, df=5, scale=0.7))
    model = SignalModel(curve, (lt.GaussianNoise(1.5),), process.resolve(np.zeros(2), np.ones(2)), 2)
    shares = np.array([0.3, 0.7])
    sites = {"concentration": 0.8, "stick_cuts": cuts, "cluster_tril": trils, "cluster_offset": offsets}
    sites |= {"class_weights": shares, "coordinates": points}
    samples = Layout(2).cut(as_table(signals), {})
    found = jax.jit(lambda s: log_density(signal_program, (model, samples, labels), {}, s)[0])(sites)

    sticks = 1 - np.exp(-cuts)
    weights = np.c_[sticks, np.ones(2)] * np.c_[np.ones(2), np.cumprod(1 - sticks, 1)]
    expected = stats.gamma.logpdf(0.8, 1) + (stats.beta.logpdf(sticks, 1, 0.8) - cuts).sum()
    expected += cluster_density(trils, offsets, 5, 0.7) + np.log(shares[[0, 1, 1]]).sum()
    by_class = np.zeros((2, 4))
    for c, k in np.ndindex(2, 3):
        cluster = stats.multivariate_normal(0.3 + trils[c, k] @ offsets[c, k] / 0.5, trils[c, k] @ trils[c, k].T)
        by_class[c] += weights[c, k] * cluster.pdf(points)
    expected += np.log(np.where(labels < 0, shares @ by_class, by_class[labels, np.arange(4)])).sum()
    expected += np.nansum(stats.norm.logpdf(signals, 1 + 2 * points[:, :1] + points[:, 1:] * np.arange(5), 1.5))
    assert found == pytest.approx(expected, rel=1e-4)


def test_distance_program_is_the_slides_joint_density():
    rng, labels = np.random.default_rng(1), np.array([0, 0, 1, 1, 1])
    points, observed, excess = rng.normal(size=(5, 2)), rng.uniform(0, 3, 10), np.array([0.3, 0.6, 0.9])
    trils, offsets = random_clusters(rng, (2, 1))
    population = lt.Gaussian(lt.SemiConjugate(df=4, scale=2, spread=1.5)).resolve(np.zeros(2), 1.0)
    model = DistanceModel(lt.DistanceError("per_class", floor=0.1).resolve(), population, 2, 2)
    first, second = np.triu_indices(5, 1)
    sites = {"cluster_tril": trils, "cluster_offset": offsets, "error_excess": excess, "coordinates": points}
    found = jax.jit(lambda s: log_density(distance_program, (model, first, second, observed, labels), {}, s)[0])(sites)

    scale = 0.1 + excess[np.where(labels[first] == labels[second], labels[first], 2)]
    expected = cluster_density(trils, offsets, 4, 2) + stats.halfnorm.logpdf(excess, scale=0.5).sum()
    for point, c in zip(points, labels, strict=True):
        expected += stats.multivariate_normal.logpdf(point, 1.5 * offsets[c, 0], trils[c, 0] @ trils[c, 0].T)
    expected += stats.truncnorm.logpdf(observed, -pdist(points) / scale, np.inf, pdist(points), scale).sum()
    assert found == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("dim", [2, 17])
def test_pair_gradients_match_automatic_differentiation(dim):
    rng, error = np.random.default_rng(dim), lt.DistanceError("shared")
    points, matrix = rng.normal(size=(7, dim)).astype("f4"), squareform(rng.uniform(0, 3, 21))
    matrix[0, 3] = matrix[3, 0] = np.nan
    pairs = Pairs.build(matrix, 7)
    first, second, observed = pairs.listed(7)

    def plain(x):
        return error.log_density(observed, jnp.linalg.norm(x[first] - x[second], axis=1), 0.8).sum()

    value, expected = jax.jit(jax.value_and_grad(plain))(points)
    found = jax.jit(log_likelihood)(error, pairs, np.zeros(7, int), np.array([0.8]), points)
    assert found[0] == pytest.approx(float(value), rel=1e-5)
    np.testing.assert_allclose(found[1], expected, atol=1e-4)
    _, gradient, _ = jax.jit(DistancePredictor(error, None, None)._expand)(matrix[0, 1:], points[1:], 0.8, points[0])
    np.testing.assert_allclose(gradient, expected[0], atol=1e-4)


def test_coinciding_objects_have_a_finite_gradient():
    pairs = Pairs.build(squareform([0.0, 1.0, 1.0]), 3)
    found = jax.jit(log_likelihood)(lt.DistanceError("shared"), pairs, np.zeros(3, int), np.ones(1), np.zeros((3, 2)))
    assert np.isfinite(found[1]).all()
