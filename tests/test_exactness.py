"""Each sampler against its NumPyro program, by Geweke's joint-distribution test.

The program draws parameters and data together. Sweeps that leave the posterior invariant leave that joint law
unchanged, so every statistic has the same mean before and after them. Replicates are independent, which makes the
standard errors exact.
"""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from conftest import as_table
from jax.scipy.special import erf
from numpyro import handlers

import latentia as lt
from latentia.inference.distance_sampler import DistanceProblem
from latentia.inference.observed import count_pairs
from latentia.inference.pairs import Pairs
from latentia.inference.patchwork import Patchwork
from latentia.inference.population import ABSENT, assign, count_clusters
from latentia.inference.random import make_key
from latentia.inference.signal_blocks import Batch
from latentia.inference.signal_fit import STEPS, fit_from
from latentia.inference.signal_sampler import SignalProblem
from latentia.models.distances import DistanceModel, distance_program
from latentia.models.mixture import Mixture
from latentia.models.samples import Layout
from latentia.models.signals import SignalModel, signal_program

REPLICATES, SIGNAL_SWEEPS, DISTANCE_SWEEPS = 3000, 3, 6
LIMIT = 4.5
"""In standard errors. A correct sampler exceeds it on one of 100 statistics less than once in 1,000 runs."""


def draw_sites(key, program, labels, *arguments):
    """One run of the program with its observations drawn too. Class weights are drawn given the known labels."""
    weight_key, key = jax.random.split(key)
    weights = jax.random.dirichlet(weight_key, 1.0 + np.bincount(labels[labels >= 0]))
    program = handlers.substitute(handlers.seed(handlers.uncondition(program), key), {"class_weights": weights})
    return {name: site["value"] for name, site in handlers.trace(program).get_trace(*arguments, labels).items()}


def padded(values, fill=None):
    return jnp.concatenate([values, values[-1:] if fill is None else jnp.full_like(values[-1:], fill)])


def statistics(problem, state, misfit):
    population, own = state.population, state.population.own
    values = {"misfit": misfit, "coordinates": state.coordinates[:3], "n_clusters": count_clusters(population)}
    values |= {
        "weights": population.mixture.log_weights,
        "labels": population.labels,
        "class": population.log_class_weights[0],
    }
    values |= {"mean": own.mean[0], "tril": own.tril[0], "own": own.log_density(problem.classed(state.coordinates))[:3]}
    values |= {"last": population.mixture.tril[0, -1], "size": jnp.abs(own.mean[0])} | state.noise | population.hyper
    return jax.tree.map(jnp.arcsinh, values)


def before_and_after(key, problem, sites, misfit):
    """Statistics at the program's draw, and after some sweeps from it."""
    start_key, assign_key, sweep_key = jax.random.split(key, 3)
    coordinates, noise = padded(problem.coordinates_at(sites)), {k: sites.get(k, v) for k, v in problem.noise.items()}
    state = problem.replace(coordinates=coordinates, noise=noise).start(start_key)
    mixture = Mixture(sites["cluster_log_weights"], sites["cluster_mean"], sites["cluster_tril"])
    hyper = {name: sites.get(name, value) for name, value in state.population.hyper.items()}
    weights = jnp.log(sites.get("class_weights", jnp.ones(2)))
    population = state.population._replace(mixture=mixture, hyper=hyper, log_class_weights=weights)
    given = problem.labels
    if "unknown_labels" in sites:
        given = jnp.asarray(given).at[problem.unknown[:-1]].set(sites["unknown_labels"])
    state = state._replace(
        population=assign(assign_key, population, mixture.log_joint(problem.classed(coordinates)), given)
    )
    state = with_fixed_steps(state)
    sweeps = SIGNAL_SWEEPS if isinstance(problem, SignalProblem) else DISTANCE_SWEEPS
    after = jax.lax.fori_loop(0, sweeps, lambda k, s: problem.sweep(jax.random.fold_in(sweep_key, k), s, 0.0), state)
    results = [statistics(problem, s, misfit(s)) for s in (state, after)]
    return [{k: v for k, v in result.items() if k != "class" or "class_weights" in sites} for result in results]


def with_fixed_steps(state):
    """Steps that move, and that don't depend on the draw being tested."""
    if hasattr(state.work, "log_leap"):
        return state._replace(work=state.work._replace(log_leap=jnp.log(0.7)))
    return state._replace(work=state.work._replace(log_steps=jax.tree.map(jnp.zeros_like, state.work.log_steps)))


def worst_score(replicate):
    before, after = jax.jit(jax.vmap(replicate))(jax.random.split(make_key(0), REPLICATES))
    change = {name: np.asarray(after[name] - before[name], float).reshape(REPLICATES, -1) for name in before}
    assert (change["coordinates"] != 0).mean() > 0.9, "the sampler hardly moves"
    scores = {name: np.abs(x.mean(0) / (x.std(0) + 1e-5)).max() * REPLICATES**0.5 for name, x in change.items()}
    assert np.isfinite(list(scores.values())).all(), scores
    return max((score, name) for name, score in scores.items())


def bump(t, height, width, floor):
    return floor + height * jnp.exp(-((t / width) ** 2))


def signal_score(population, noises, labels, sampled_population=None, offsets=(0.0,)):
    """Each signal has a patch at these offsets from its mode, and takes two chunks."""
    params = {"height": dist.LogNormal(0.5, 0.5), "width": dist.Uniform(1.0, 4.0), "floor": dist.Gamma(4.0, 8.0)}
    curve, n = lt.Forward(bump, params, nuisance=["floor"]).resolve(None), len(labels)
    model, sampled = (
        SignalModel(curve, noises, part.resolve(np.zeros(2), np.full(2, 0.5)), 2)
        for part in (population, sampled_population or population)
    )
    gaps = np.where(np.arange(n * 4).reshape(n, 4) % 7 == 3, np.nan, 1.0)
    blank = Layout(2).cut(as_table(gaps), {model.site("limit", len(noises) - 1): np.full(gaps.size, 0.5)})
    noise = dict.fromkeys(model.noise_priors, np.float32(2))

    def replicate(key):
        program_key, key = jax.random.split(key)
        sites = draw_sites(program_key, signal_program, labels, model, blank)
        second = blank.spread(labels)[:, None]
        value = sites["signals"] if len(noises) == 1 else jnp.where(second, sites["signals_1"], sites["signals_0"])
        batch = Batch(blank._replace(value=value), padded(labels, ABSENT))
        mode = fit_from(model, noise, STEPS, batch, jnp.zeros((n + 1, 3))).mode
        anchors = mode[:, None] + np.array(offsets)[:, None]
        patches = jax.vmap(lambda at: fit_from(model, noise, 1, batch, at), 1, 1)(anchors)
        patchwork = Patchwork.join(patches.surrogate, anchors, patches.log_likelihood)
        problem = SignalProblem(sampled, batch.labels, None, noise, batch.samples, patchwork, bool(labels.min() >= 0))
        return before_and_after(key, problem, sites, lambda s: problem.log_likelihood(s.coordinates, s.noise)[:-1])

    return worst_score(replicate)


def distance_score(population, error, labels, sampled_error=None):
    population, n = population.resolve(np.zeros(2), 0.5), len(labels)
    model, sampled = (DistanceModel(part.resolve(), population, 2, 2) for part in (error, sampled_error or error))
    first, second = (ends[1:] for ends in np.triu_indices(n, 1))
    unknown, numbers = np.r_[np.flatnonzero(labels < 0), -1], np.where(np.eye(n), 0, np.nan)
    numbers[first, second] = numbers[second, first] = np.arange(len(first))
    pairs, degrees = Pairs.build(numbers, n + 1), np.r_[count_pairs(numbers), 0]
    places = np.nan_to_num(pairs.distances, nan=-1).astype(int)

    def replicate(key):
        program_key, key = jax.random.split(key)
        sites = draw_sites(program_key, distance_program, labels, model, first, second, np.ones(len(first)))
        drawn = pairs.replace(distances=jnp.append(sites["distances"], jnp.nan)[places])
        noise = {"error_excess": jnp.ones(error.n_scales(2))}
        problem = DistanceProblem(sampled, padded(labels, ABSENT), None, noise, drawn, jnp.array(unknown), degrees)

        def misfit(state):
            lengths = jnp.linalg.norm(state.coordinates[first] - state.coordinates[second], axis=1)
            return jnp.stack([((lengths - sites["distances"]) ** 2).mean(), lengths.mean()])

        return before_and_after(key, problem, sites, misfit)

    return worst_score(replicate)


SOME_UNKNOWN, ALL_KNOWN = np.array([0, -1, 1, 0, -1, 0]), np.array([0, 1, 1, 0, 0, 0])
CENSORED_SPECKLE = (lt.SpeckleNoise(dist.LogNormal(1.5, 0.5), detection_limit=0.5),)
TWO_NOISES = lt.GaussianNoise(dist.LogNormal(-1.0, 0.5)), lt.SpeckleNoise(dist.Uniform(2.0, 9.0), detection_limit=0.5)


def papers_base(df):
    return lt.NormalInverseWishart(loc=0.2, kappa=0.5, df=df, scale=1.0)


@pytest.mark.parametrize(
    ("population", "noises", "labels", "offsets"),
    [
        (lt.DirichletProcess(truncation=3), CENSORED_SPECKLE, SOME_UNKNOWN, (0.0, 1.0, -0.7)),
        (lt.Gaussian(lt.NormalInverseWishart(kappa=dist.Gamma(4.0, 4.0))), TWO_NOISES, ALL_KNOWN, (0.0,)),
    ],
    ids=["process", "gaussian"],
)
def test_signal_sampler_is_exact(population, noises, labels, offsets):
    score, name = signal_score(population, noises, labels, offsets=offsets)
    assert score < LIMIT, name


@pytest.mark.parametrize(
    ("population", "error"),
    [
        (lt.FiniteMixture(n_clusters=2), lt.DistanceError("per_class", floor=0.05)),
        (lt.DirichletProcess(lt.SemiConjugate(), truncation=4), lt.DistanceError("shared", "student", floor=0.05)),
    ],
    ids=["finite", "process"],
)
def test_distance_sampler_is_exact(population, error):
    score, name = distance_score(population, error, SOME_UNKNOWN)
    assert score < LIMIT, name


def test_a_wrong_degree_of_freedom_is_caught():
    noises = (lt.GaussianNoise(dist.LogNormal(-1.0, 0.5)),)
    assert signal_score(lt.Gaussian(papers_base(6)), noises, ALL_KNOWN, lt.Gaussian(papers_base(5)))[0] > LIMIT


class Untruncated(lt.DistanceError):
    def log_density(self, observed, true, scale):
        return super().log_density(observed, true, scale) + jnp.log1p(erf(true / scale / 2**0.5))


def test_a_dropped_truncation_term_is_caught():
    error = lt.DistanceError("shared", floor=0.05)
    assert distance_score(lt.Gaussian(papers_base(6)), error, ALL_KNOWN, Untruncated("shared", floor=0.05))[0] > LIMIT
