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
from latentia.inference.random import grid_step, log_gamma, make_key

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
        state = assign(keys[0], state, state.mixture.log_joint(points), labels)
        return update_population(keys[1], process, state, points), None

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


def test_grid_step_keeps_its_target():
    start = stats.gamma(5, scale=1 / 3).rvs(50_000, random_state=0)
    moved = jax.jit(
        lambda key, x: grid_step(key, dist.Gamma(2.0, 1.0), lambda v: 3 * jax.numpy.log(v) - 2 * v, x, 0.2)
    )(make_key(2), start)
    assert np.mean(np.abs(moved - start) > 1e-4) > 0.5
    assert stats.kstest(np.asarray(moved, float), stats.gamma(5, scale=1 / 3).cdf).pvalue > 1e-4
