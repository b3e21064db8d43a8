"""`Gibbs` and `NUTS` share nothing but the program, so their posteriors must agree within Monte Carlo error."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from arviz_stats.base import array_stats

import latentia as lt
from latentia import simulate

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
ENGINES = lt.Gibbs(draws=1000), lt.NUTS(chains=2, warmup=400, draws=1000)


def assert_agree(first, second):
    """(chain, draw, ...) arrays: their means, and their mean distances from the centre."""
    series = [np.moveaxis(np.asarray(x, float).reshape(*x.shape[:2], -1), -1, 0) for x in (first, second)]
    centre = np.median(series[0], axis=(1, 2), keepdims=True)
    for a, b in (series, [np.abs(x - centre) for x in series]):
        error = np.hypot(array_stats.mcse(a), array_stats.mcse(b))
        assert (np.abs(a.mean((1, 2)) - b.mean((1, 2))) < 4.5 * error).all()


def decay(t, height, rate, offset):
    return offset + height * jnp.exp(-rate * t)


def test_signals():
    rng = np.random.default_rng(0)
    signals = decay(np.arange(6), rng.lognormal(1, 0.4, (10, 1)), rng.lognormal(-1, 0.4, (10, 1)), 0.1)
    signals = np.asarray(signals) + 0.3 * rng.normal(size=signals.shape)
    params = {"height": dist.LogNormal(1, 1), "rate": dist.LogNormal(-1, 1), "offset": dist.Normal(0, 0.3)}
    forward = lt.Forward(decay, params, nuisance=["offset"])
    population = lt.DirichletProcess(lt.NormalInverseWishart(kappa=1, df=8, scale=1.5), 3, dist.Gamma(4, 4))
    labels = ["a"] * 4 + ["b"] * 4 + [None] * 2
    gibbs, nuts = (
        lt.SignalClassifier(forward, population=population, inference=e).fit(signals, labels) for e in ENGINES
    )
    for name in ("height", "rate", "offset", "noise_scale", "n_clusters", "concentration"):
        assert_agree(gibbs.idata_["posterior"][name].values, nuts.idata_["posterior"][name].values)


def test_distances():
    matrix, labels = simulate.distances(5, within=0.15, between=0.25)
    options = {
        "error": lt.DistanceError("within_between"),
        "population": lt.Gaussian(lt.NormalInverseWishart(df=6, scale=0.5)),
    }
    fits = [
        lt.DissimilarityClassifier(2, inference=e, **options).fit(matrix, labels).idata_["posterior"] for e in ENGINES
    ]
    assert_agree(*(fit["error_scale"].values for fit in fits))
    assert_agree(*(np.linalg.norm(np.diff(fit["coordinates"].values, axis=2), axis=-1) for fit in fits))


def test_nuts_refuses_labels_that_cannot_be_summed_out():
    matrix, labels = simulate.distances(5)
    model = lt.DissimilarityClassifier(2, error=lt.DistanceError("within_between"), inference=lt.NUTS())
    with pytest.raises(ValueError, match="NUTS can't sample unknown labels"):
        model.fit(matrix, [None, *labels[1:]])
