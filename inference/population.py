"""The blocked update of a population given the coordinates, which every measurement shares."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist

from latentia.inference.clusters import covariance_shapes, draw_clusters, moments, update_hyper
from latentia.inference.random import Dice, branch, categorical, log_gamma, make_key, roll
from latentia.inference.shards import own_key, total
from latentia.inference.sticks import draw_weights, finite_concentration, reorder, stick_shapes
from latentia.models.linalg import invert_lower, stored
from latentia.models.mixture import UNLABELLED, Mixture, log_membership
from latentia.models.parts import Array, Value, is_learned
from latentia.models.populations import DirichletProcess, FiniteMixture, Population

ABSENT = -2
"""The class index of a row that only pads an array."""


class PopulationState(NamedTuple):
    mixture: Mixture
    hyper: dict[str, Array]  # the base measure's values and the concentration, fixed or learned
    log_class_weights: Array
    labels: Array  # negative for objects that take no part
    clusters: Array

    @property
    def own(self) -> Mixture:
        """Each object's cluster."""
        return self.mixture.take((self.labels, self.clusters))


def typical(value: Value, key: Array = None) -> Array:
    """Where a chain starts a value: a fixed one as it is, a learned one near the centre of its prior."""
    if not is_learned(value):
        return jnp.asarray(value, float)
    if isinstance(value, dist.Wishart | dist.Gamma):  # their samplers are slow to compile
        return value.mean
    constrain = dist.biject_to(value.support)
    return constrain(constrain.inv(value.sample(make_key(0) if key is None else key, (9,))).mean(0))


def initial_hyper(key: Array, population: Population) -> dict[str, Array]:
    values = vars(population.base) | {"concentration": getattr(population, "concentration", None)}
    return {name: typical(value, key) for name, value in values.items() if value is not None}


def initial_population(
    key: Array, population: Population, n_classes: int, points: Array, labels: Array
) -> PopulationState:
    """Clusters as wide as the data, centred on random members of their class."""
    slots, dim, present = population.n_slots, points.shape[1], (labels >= 0)[:, None]
    membership = jnp.where(labels == jnp.arange(n_classes)[:, None, None], 0.0, -jnp.inf)
    picked = jax.random.categorical(own_key(key), membership, shape=(n_classes, slots))
    found = (jnp.take(labels, picked) == jnp.arange(n_classes)[:, None])[..., None]
    # Devices that each have some of the objects agree on the mean of their picks.
    sums, finds, count, first = total(
        (points[picked] * found, 1.0 * found, present.sum(), points.sum(0, where=present))
    )
    count = jnp.maximum(count, 1)  # a held-out refit may have no object
    means = jnp.where(finds > 0, sums / finds, first / count)
    variance = total(((points - first / count) ** 2).sum(0, where=present)) / count
    hyper = initial_hyper(branch(key, -1), population)
    scale = hyper["scale"] if hyper["scale"].ndim < 2 else jnp.diag(hyper["scale"])
    deviation = jnp.sqrt((variance + scale / hyper["df"]) / 2)
    log_weights = jnp.broadcast_to(jax.nn.log_softmax(-0.5 * jnp.arange(slots)), (n_classes, slots))
    mixture = Mixture(log_weights, means, jnp.broadcast_to(jnp.diag(deviation), (n_classes, slots, dim, dim)))
    return PopulationState(mixture, hyper, jnp.zeros(n_classes), labels, jnp.zeros_like(labels))


def assign(
    key: Array, state: PopulationState, log_joint: Array, given: Array, known: bool = False, opposite: bool = False
) -> PopulationState:
    """Draw clusters, and classes where `given` has none, from (class, cluster, object) log densities.

    The draw is `opposite` to the current one, which mixes faster, only if that already follows those densities.
    """
    return roll(own_key(key), lambda dice: choose(dice, state, log_joint, given, known, opposite))


def choose(
    dice: Dice, state: PopulationState, log_joint: Array, given: Array, known: bool, opposite: bool = False
) -> PopulationState:
    """`assign` with dice. If all classes are `known`, the draw is among an object's own class's clusters alone."""
    if known:
        scores = log_joint[0]
        for label in range(1, len(log_joint)):
            scores = jnp.where(given == label, log_joint[label], scores)
        return state._replace(labels=given, clusters=categorical(dice, scores, state.clusters if opposite else None))
    scores = stored(log_joint + log_membership(given, state.log_class_weights).T[:, None])
    current = jnp.maximum(state.labels, 0) * scores.shape[1] + state.clusters if opposite else None
    labels, clusters = jnp.divmod(categorical(dice, scores.reshape(-1, len(given)), current), scores.shape[1])
    return state._replace(labels=jnp.where(given == UNLABELLED, labels, given), clusters=clusters)


def update_population(
    key: Array, population: Population, state: PopulationState, points: Array, overshoot: Array = False
) -> PopulationState:
    """Everything that the objects share, given their coordinates, classes and clusters.

    With `overshoot`, a mixture's clusters are overrelaxed. That mixes faster, but is slower to forget a bad start.
    """
    return roll(key, lambda dice: _update(dice, key, population, state, points, overshoot & (population.n_slots > 1)))


def _update(
    dice: Dice, key: Array, population: Population, state: PopulationState, points: Array, overshoot: Array
) -> PopulationState:
    sums, whiten = moments(points, state.labels, state.clusters, state.mixture.mean), invert_lower(state.mixture.tril)
    hyper = update_hyper(dice, branch(key, 0), population.base, state.hyper, state.mixture, whiten, sums.count > 0)
    log_weights, clusters, shapes = state.mixture.log_weights, state.clusters, {}

    if isinstance(population, DirichletProcess):
        slots = jnp.arange(population.n_slots)
        hyper["concentration"], places = reorder(dice, population, hyper["concentration"], sums.count)
        clusters = places[state.labels, clusters]
        source = jnp.where(places[:, None, :] == slots[:, None], slots, -1).max(-1)
        sums, whiten = jax.tree.map(lambda x: jax.vmap(_take_or_zero)(x, source), (sums, whiten))
        shapes["weights"] = stick_shapes(hyper["concentration"], sums.count)
    elif isinstance(population, FiniteMixture):
        hyper["concentration"] = finite_concentration(dice, population, hyper["concentration"], sums.count)
        shapes["weights"] = hyper["concentration"] / population.n_clusters + sums.count

    shapes["covariances"] = covariance_shapes(population.base, hyper, sums)
    log_gammas = log_gamma(branch(key, 1), shapes | {"classes": 1 + sums.count.sum(1)})
    if isinstance(population, DirichletProcess):
        hyper["concentration"], log_weights = draw_weights(
            dice, population, hyper["concentration"], log_gammas["weights"]
        )
    elif isinstance(population, FiniteMixture):
        log_weights = jax.nn.log_softmax(log_gammas["weights"])
    drawn = draw_clusters(dice, population.base, hyper, sums, whiten, log_gammas["covariances"], overshoot)
    mixture = Mixture(log_weights, *drawn)
    return PopulationState(mixture, hyper, jax.nn.log_softmax(log_gammas["classes"]), state.labels, clusters)


def _take_or_zero(rows: Array, index: Array) -> Array:
    return rows.at[index].get(mode="fill", fill_value=0, wrap_negative_indices=False)


def count_clusters(state: PopulationState) -> Array:
    """How many clusters of each class have members."""
    seen = jnp.zeros(state.mixture.log_weights.shape, int).at[state.labels, state.clusters].max(state.labels >= 0)
    return (total(seen) > 0).sum(1)
