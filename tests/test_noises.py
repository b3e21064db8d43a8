"""Every noise model against SciPy, and the information that steers its fits against its own draws."""

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from conftest import as_table
from scipy import stats

import latentia as lt
from latentia.models.samples import Layout

Y, MEAN, ERROR = np.array([[2.0, 5.0, 3.0]]), np.array([[2.5, 4.0, 3.5]]), np.array([[0.2, 0.3, 0.1]])
STATED = np.hypot(1.5 * ERROR, 0.4)


def laplace(mean, yerr, width):
    return dist.Laplace(mean, width * yerr)


CASES = {
    "gaussian": (lt.GaussianNoise(0.7), None, stats.norm(MEAN, 0.7).logpdf),
    "stated": (lt.GaussianNoise(1.5, 0.4), ERROR, stats.norm(MEAN, STATED).logpdf),
    "student": (lt.StudentTNoise(1.5, 0.4, df=3.0), ERROR, stats.t(3, MEAN, STATED).logpdf),
    "lognormal": (lt.LogNormalNoise(1.5, 0.1), ERROR, stats.lognorm(np.hypot(1.5 * ERROR / Y, 0.1), 0, MEAN).logpdf),
    "poisson": (lt.PoissonNoise(), None, stats.poisson(MEAN).logpmf),
    "speckle": (lt.SpeckleNoise(9.0), None, stats.gamma(9, 0, MEAN / 9).logpdf),
    "pedestal": (lt.SpeckleNoise(90.0, pedestal=0.2), None, stats.gamma(90, -1, (MEAN + 1) / 90).logpdf),
    "custom": (lt.CustomNoise(laplace, {"width": 2.0}), ERROR, stats.laplace(MEAN, 2 * ERROR).logpdf),
}


def law(noise, y, error):
    table = as_table(y, None if error is None else error.ravel())
    samples = Layout(None, table.columns["t"]).cut(table, noise.marks(table))
    return samples, lambda mean: noise.distribution(mean, samples, **noise.priors)


@pytest.mark.parametrize("case", CASES)
def test_density_and_information(case):
    noise, error, expected = CASES[case]
    samples, at = law(noise, Y, error)

    @jax.jit
    def figures(key):
        draws = 1.0 * at(MEAN).sample(key, (2000,))
        score = jax.jvp(lambda mean: at(mean).log_prob(draws), (MEAN,), (np.ones_like(MEAN),))[1]
        steering = jax.vmap(lambda y: noise.root_information(MEAN, samples._replace(value=y), **noise.priors))(draws)
        return at(MEAN).log_prob(Y), score**2 - steering**2, (score**2).mean(0)

    density, excess, information = figures(jax.random.key(0))
    np.testing.assert_allclose(density, expected(Y), rtol=1e-4, atol=1e-4)
    # Steering need only be roughly right: Student's weights and a gamma's small shape are a few percent off.
    assert (np.abs(excess.mean(0)) < 5 * excess.std(0) / 2000**0.5 + 0.1 * information).all()


def test_a_repeated_top_was_clipped():
    y, mean = np.array([[1.0, 8.0, 8.0, 8.0, 0.0]]), np.array([[1.2, 5.0, 9.0, 30.0, 0.8]])
    gamma = stats.gamma(20, scale=mean[0] / 20)
    expected = np.r_[gamma.logpdf(1)[0], gamma.logsf(8)[1:4], gamma.logcdf(1)[4]]
    found = jax.jit(lambda: law(lt.SpeckleNoise(20.0), y, None)[1](mean).log_prob(y))()
    np.testing.assert_allclose(found[0], expected, atol=2e-3)
