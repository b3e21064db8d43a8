"""The population update against enumeration of every assignment of five objects."""

import itertools
from collections import Counter

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import integrate, special, stats

import latentia as lt
from latentia.inference.population import assign, initial_population, update_population
from latentia.inference.random import branch, log_gamma, make_key, roll
from latentia.inference.steps import grid_step, overrelax_gamma
from latentia.inference.sticks import log_beta

POINTS = np.array([[-1.0, 0.2], [-0.7, 0.0], [0.1, 0.9], [0.9, -0.3], [1.4, -0.5]])
KAPPA, DF, SCALE, CHAINS = 0.5, 4.0, 0.6, 6000


def log_marginal(points):
    """Of one cluster's points, by the chain rule over Student-t predictives."""
    total, loc, kappa, df, scale = 0.0, np.zeros(2), KAPPA, DF, SCALE * np.eye(2)
    for point in points:
        total += stats.multivariate_t.logpdf(point, loc, scale * (kappa + 1) / kappa / (df - 1), df - 1)
        scale = scale + kappa / (kappa + 1) * np.outer(point - loc, point - loc)
        loc, kappa, df = (kappa * loc + point) / (kappa + 1), kappa + 1, df + 1
    return total


def partition(assignment):
    first_seen = {}
    return tuple(first_seen.setdefault(cluster, len(first_seen)) for cluster in assignment)


def stick_prior(counts, alpha):
    later = counts.sum() - np.cumsum(counts)
    return np.prod(alpha * special.beta(1 + counts[:-1], alpha + later[:-1]))


def urn_prior(counts, alpha):
    return np.prod(alpha * special.gamma(counts[counts > 0])) / special.poch(alpha, counts.sum())


def dirichlet_prior(counts, alpha):
    return np.prod(special.poch(alpha / len(counts), counts)) / special.poch(alpha, counts.sum())


def enumerated(assignments, prior, slots):
    weights = Counter()
    for assignment in assignments:
        counts = np.bincount(assignment, minlength=slots)
        likelihood = np.exp(sum(log_marginal(POINTS[np.equal(assignment, k)]) for k in range(slots)))
        weights[partition(assignment)] += (
            likelihood * integrate.quad(lambda a, n=counts: prior(n, a) * np.exp(-a), 0, 40)[0]
        )
    return {key: weight / weights.total() for key, weight in weights.items()}


BASE = lt.NormalInverseWishart(loc=0, kappa=KAPPA, df=DF, scale=SCALE)
THREE_SLOTS = list(itertools.product(range(3), repeat=5))
PARTITIONS = {partition(assignment) for assignment in itertools.product(range(5), repeat=5)}


@pytest.mark.parametrize(
    ("population", "assignments", "prior"),
    [
        (lt.DirichletProcess(BASE, 3), THREE_SLOTS, stick_prior),
        # So long a stick is the untruncated process, whose partitions follow the Polya urn.
        (lt.DirichletProcess(BASE, 24), PARTITIONS, urn_prior),
        (lt.FiniteMixture(BASE, 3, dist.Gamma(1.0, 1.0)), THREE_SLOTS, dirichlet_prior),
    ],
    ids=["truncated", "untruncated", "finite"],
)
def test_partition_probabilities(population, assignments, prior):
    process, labels = population.resolve(np.zeros(2), np.ones(2)), np.zeros(5, int)
    points = jax.numpy.asarray(POINTS)

    def sweep(state, keys):
        state = assign(keys[0], state, state.mixture.log_joint(points), labels, opposite=True)
        return update_population(keys[1], process, state, points, overshoot=True), None

    def chain(key):
        start_key, key = jax.random.split(key)
        state = initial_population(start_key, process, 1, points, labels)
        return jax.lax.scan(sweep, state, jax.random.split(key, (50, 2)))[0].clusters

    found = Counter(
        map(partition, np.asarray(jax.jit(jax.vmap(chain))(jax.random.split(make_key(0), CHAINS))).tolist())
    )
    expected = enumerated(assignments, prior, min(process.n_slots, 5))
    assert set(found) <= set(expected)
    assert stats.chisquare([found[key] for key in expected], CHAINS * np.array(list(expected.values()))).pvalue > 1e-4


@pytest.mark.parametrize("shape", [0.01, 0.7, 3.0, 5000.0])
def test_log_gamma_draws(shape):
    draws = jax.jit(log_gamma)(make_key(1), np.full(50_000, shape))
    assert stats.kstest(np.asarray(draws, float), stats.loggamma(shape).cdf).pvalue > 1e-4


@pytest.mark.parametrize(
    "step",
    [
        lambda dice, x: grid_step(dice, dist.Gamma(1.0, 1.0), lambda v: jax.numpy.log(v) / 2, x, 0.4),
        lambda dice, x: jax.numpy.exp(overrelax_gamma(dice, 1.5, jax.numpy.log(x), 0.0, 0.9)),
    ],
    ids=["grid", "overrelaxed"],
)
def test_scalar_steps_keep_their_target(step):
    start = stats.gamma(1.5).rvs(50_000, random_state=0)
    moved = jax.jit(lambda key, x: roll(key, lambda dice: step(dice, x)))(make_key(2), start)
    assert np.mean(np.abs(moved - start) > 1e-4) > 0.5
    assert stats.kstest(np.asarray(moved, float), stats.gamma(1.5).cdf).pvalue > 1e-4


def test_log_beta():
    count, value = np.meshgrid([1.0, 2, 7, 100, 1e5], 10.0 ** np.arange(-4, 7))
    np.testing.assert_allclose(jax.jit(log_beta)(count, value), special.betaln(count, value), rtol=1e-5, atol=1e-5)


def test_branches_are_independent():
    def draw(first, second):
        return jax.random.normal(branch(branch(make_key(0), first), second), (4,))

    draws = np.asarray(jax.vmap(jax.vmap(draw, (None, 0)), (0, None))(np.arange(5000), np.arange(-1, 7)))
    neighbours = np.hstack([draws[1:].reshape(4999, -1), draws[:-1].reshape(4999, -1)])
    assert np.abs(np.corrcoef(neighbours.T) - np.eye(64)).max() < 5 / 4999**0.5
    assert stats.kstest(draws.ravel().astype(float), "norm").pvalue > 1e-4
