"""Small simulated problems whose true model is known, and the variants that checks and comparisons fit to them."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import workloads
from scipy import stats
from scipy.spatial.distance import pdist

import latentia as lt

SHORT = lt.Gibbs(warmup=200, draws=200)
TIMES = np.linspace(0, 4, 32)
NOISE = 0.1


def decay(t, height, rate):
    return height * jnp.exp(-rate * t)


FORWARD = lt.Forward(decay, {"height": dist.LogNormal(1, 1), "rate": dist.LogNormal(0, 1)})


def signal_model(population, seed):
    return lt.SignalClassifier(FORWARD, population=population, inference=SHORT, random_state=seed)


def distance_model(scale, seed):
    return lt.DissimilarityClassifier(2, error=lt.DistanceError(scale), inference=SHORT, random_state=seed)


def decays(seed, modes=1, df=np.inf, peak=0.0, n_per_class=40):
    """Two classes of decays. Two modes are 6 deviations apart, on one diagonal for each class.

    The noise is Student's t on `df` degrees of freedom. `peak` is the height of a bump that `decay` lacks.
    """
    rng, labels = np.random.default_rng(seed), np.repeat([0, 1], n_per_class)
    side = rng.choice([-1, 1], len(labels)) if modes == 2 else 1
    centres = 0.3 / np.sqrt(2) * np.c_[side * np.ones(len(labels)), side * (2 * labels - 1)]
    height, rate = np.exp(np.array([1, 0]) + centres + rng.normal(0, 0.1, centres.shape)).T[..., None]
    bump = peak * np.exp(-(((TIMES - rng.uniform(1, 3, height.shape)) / 0.2) ** 2) / 2)
    noise = NOISE * stats.t.rvs(min(df, 1e9), size=bump.shape, random_state=rng)
    return lt.Signals.from_array(height * np.exp(-rate * TIMES) + bump + noise, t=TIMES), labels


def three_clouds(seed):
    return workloads.three_clouds(40, seed)[:2]


def five_dimensions(seed):
    """The centres and errors of `three_clouds`, with three more unit-normal coordinates."""
    _, labels, points = workloads.three_clouds(40, seed)
    rng = np.random.default_rng([seed, 5])
    true = pdist(np.c_[points, rng.normal(size=(len(points), 3))])
    scale = np.where(pdist(labels[:, None]) == 0, 0.5, 1.0)
    return stats.truncnorm.rvs(-true / scale, np.inf, true, scale, random_state=rng), labels
