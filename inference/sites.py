"""What the engines that run the NumPyro program share: the way from its sites to draws."""

import jax
import jax.numpy as jnp

from latentia.inference.chains import record
from latentia.inference.population import PopulationState, assign
from latentia.inference.problem import Draw, Problem, State
from latentia.models.mixture import Mixture
from latentia.models.parts import Array


def refuse_coupled_labels(problem: Problem, engine: str) -> None:
    if problem.labels_couple:
        raise ValueError(
            f"{engine} can't sample unknown labels when the error scale depends on the classes, since they are "
            'discrete and can\'t be summed out. Use Gibbs, or DistanceError(scale="shared"), or label every object.'
        )


@jax.jit
def complete_draws(problem: Problem, key: Array, samples: dict[str, Array]) -> Draw:
    """Draws of the program's sites, with the clusters and labels that it sums out."""

    def complete(key: Array, sites: dict[str, Array]) -> Draw:
        mixture = Mixture(sites["cluster_log_weights"], sites["cluster_mean"], sites["cluster_tril"])
        concentration = sites.get("concentration", getattr(problem.model.population, "concentration", None))
        log_class_weights = jnp.log(sites.get("class_weights", jnp.ones(problem.model.n_classes)))
        given = problem.labels[: len(sites["coordinates"])]
        population = PopulationState(mixture, {"concentration": concentration}, log_class_weights, given, given)
        population = assign(key, population, mixture.log_joint(sites["coordinates"]), given)
        noise = {site: sites.get(site, value) for site, value in problem.noise.items()}
        return record(State(problem.coordinates_at(sites), noise, population))

    keys = jax.random.split(key, len(samples["coordinates"]))
    return jax.lax.map(lambda item: complete(*item), (keys, samples))
