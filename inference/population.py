"""The blocked update of a population given the coordinates, which every measurement shares."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist

from latentia.inference.clusters import draw_clusters, moments, update_hyper
from latentia.inference.random import categorical, log_gamma
from latentia.inference.sticks import draw_finite_weights, draw_weights, reorder
from latentia.models.mixture import Mixture, log_membership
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


def typical(value: Value) -> Array:
    """Where a chain starts a value: a fixed one as it is, a learned one at the centre of its prior."""
    if not is_learned(value):
        return jnp.asarray(value, float)
    if isinstance(value, dist.Wishart):
        return value.mean
    constrain = dist.biject_to(value.support)
    return constrain(constrain.inv(value.sample(jax.random.key(0, impl="philox4x32"), (9,))).mean(0))


def initial_hyper(population: Population) -> dict[str, Array]:
    values = vars(population.base) | {"concentration": getattr(population, "concentration", None)}
    return {name: typical(value) for name, value in values.items() if value is not None}


def initial_population(
    key: Array, population: Population, n_classes: int, points: Array, labels: Array
) -> PopulationState:
    """Clusters as wide as the data, centred on random members of their class."""
    slots, dim, present = population.n_slots, points.shape[1], (labels >= 0)[:, None]
    membership = jnp.where(labels == jnp.arange(n_classes)[:, None, None], 0.0, -jnp.inf)
    means = points[jax.random.categorical(key, membership, shape=(n_classes, slots))]
    hyper = initial_hyper(population)
    scale = hyper["scale"] if hyper["scale"].ndim < 2 else jnp.diag(hyper["scale"])
    deviation = jnp.sqrt((points.var(0, where=present) + scale / hyper["df"]) / 2)
    log_weights = jnp.broadcast_to(jax.nn.log_softmax(-0.5 * jnp.arange(slots)), (n_classes, slots))
    mixture = Mixture(log_weights, means, jnp.broadcast_to(jnp.diag(deviation), (n_classes, slots, dim, dim)))
    return PopulationState(mixture, hyper, jnp.zeros(n_classes), labels, jnp.zeros_like(labels))


def assign(key: Array, state: PopulationState, log_joint: Array, given: Array) -> PopulationState:
    """Draw clusters, and classes where `given` has none, from (class, cluster, object) log densities."""
    scores = log_joint + log_membership(given, state.log_class_weights).T[:, None]
    # Fused with the reshape, the densities would be computed one element at a time.
    flat = jax.lax.optimization_barrier(scores).reshape(-1, len(given))
    labels, clusters = jnp.divmod(categorical(key, flat), scores.shape[1])
    return state._replace(labels=jnp.where(given == ABSENT, ABSENT, labels), clusters=clusters)


def update_population(key: Array, population: Population, state: PopulationState, points: Array) -> PopulationState:
    """Everything that the objects share, given their coordinates, classes and clusters."""
    hyper_key, order_key, weight_key, cluster_key, class_key = jax.random.split(key, 5)
    sums = moments(points, state.labels, state.clusters, state.mixture.mean)
    hyper = update_hyper(hyper_key, population.base, state.hyper, state.mixture, sums.count > 0)
    log_weights, clusters = state.mixture.log_weights, state.clusters

    if isinstance(population, DirichletProcess):
        concentration, places = reorder(order_key, population, hyper["concentration"], sums.count)
        clusters = places[state.labels, clusters]
        moves = places[:, None, :] == jnp.arange(population.n_slots)[:, None]
        source, filled = (jnp.arange(len(places))[:, None], moves.argmax(-1)), moves.any(-1)
        sums = jax.tree.map(lambda x: jnp.where(filled.reshape(filled.shape + (1,) * (x.ndim - 2)), x[source], 0), sums)
        hyper["concentration"], log_weights = draw_weights(weight_key, population, concentration, sums.count)
    elif isinstance(population, FiniteMixture):
        hyper["concentration"], log_weights = draw_finite_weights(
            weight_key, population, hyper["concentration"], sums.count
        )

    mixture = Mixture(log_weights, *draw_clusters(cluster_key, population.base, hyper, sums))
    log_class_weights = jax.nn.log_softmax(log_gamma(class_key, 1 + sums.count.sum(1)))
    return PopulationState(mixture, hyper, log_class_weights, state.labels, clusters)


def count_clusters(state: PopulationState) -> Array:
    """How many clusters of each class have members."""
    seen = jnp.zeros(state.mixture.log_weights.shape, int).at[state.labels, state.clusters].max(state.labels >= 0)
    return seen.sum(1)
