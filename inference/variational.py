"""Stochastic variational inference on the NumPyro program.

On the unconstrained scale, each object's sites are jointly normal, and every other number is normal on its own.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from numpyro import handlers
from numpyro.distributions import biject_to
from numpyro.infer.util import constrain_fn, potential_energy
from tqdm import tqdm

from latentia.inference.chains import Chains, from_draws
from latentia.inference.engines import Engine, Stop
from latentia.inference.fixed_coordinates import FixedCoordinates
from latentia.inference.population import PopulationState
from latentia.inference.problem import Posterior, Problem
from latentia.inference.random import make_key, normal
from latentia.inference.sites import complete_draws, refuse_coupled_labels
from latentia.models.linalg import matmul, matvec
from latentia.models.parts import Array, require_above, require_count, static
from latentia.models.populations import Population

BATCH = 256
LEAST_STEPS = 2000
LEAST_PASSES = 300
CHUNK = 50
START_SWEEPS = 300
START_SCALE = 3e-3
"""Too narrow a start widens steadily. Too wide a one gives huge gradients, which Adam is slow to forget."""
BATCHED_PLATE = "signal"

ADAM = optax.scale_by_adam(b1=0.7, b2=0.99)


class Normals(NamedTuple):
    """Independent rows, each loc + root x noise, and each with an optimiser of its own, so a batch touches no other."""

    loc: Array  # (row, dim)
    root: Array  # (row, dim, dim), lower triangular
    adam: Any

    @classmethod
    def about(cls, loc: Array) -> "Normals":
        root = jnp.tile(START_SCALE * jnp.eye(loc.shape[1], dtype=loc.dtype), (len(loc), 1, 1))
        return cls(loc, root, jax.vmap(ADAM.init)((loc, root)))

    def draw(self, key: Array) -> tuple[Array, Array]:
        noise = normal(key, self.loc.shape)
        return self.loc + matvec(self.root, noise), noise

    def improve(self, noise: Array, gradient: Array, rate: Array) -> "Normals":
        """A step up the evidence lower bound, from the potential's gradient at the draw that `noise` gave.

        Steps are taken in each normal's own frame, so that one rate suits sharp and vague quantities alike. Taking
        the entropy's gradient along the draw too (Roeder et al. 2017) leaves no variance if the posterior is normal.
        """
        pull = matvec(self.root.mT, gradient) - noise
        pull = jnp.where(jnp.isfinite(pull**2).all(1, keepdims=True), pull, 0)
        (shift, stretch), adam = jax.vmap(ADAM.update)((pull, jnp.tril(pull[:, :, None] * noise[:, None])), self.adam)
        dim = noise.shape[1]
        stretch = jnp.where(jnp.eye(dim, dtype=bool), jnp.exp(-rate * stretch), -rate * stretch / dim**0.5)
        return Normals(self.loc - rate * matvec(self.root, shift), matmul(self.root, stretch), adam)


class Guide(NamedTuple):
    shared: Normals
    objects: Normals


class Program(NamedTuple):
    """A problem's program as a function of two arrays: a column of shared numbers, and a row for each object."""

    problem: Any
    plate: str  # that of the objects
    unravel_shared: Callable[[Array], dict[str, Array]]
    unravel_object: Callable[[Array], dict[str, Array]]

    @classmethod
    def start(cls, problem: Problem, seed: int) -> tuple["Program", Guide]:
        """From the plug-in fit, since a gradient can't find a mixture's clusters from afar."""
        chains = Chains(FixedCoordinates.of(problem), seed, 1, 0, lambda sweeps: None)
        chains.advance(START_SWEEPS)
        sites = _population_sites(problem.model.population, chains.states[0].population) | problem.initial_sites()
        unravel: dict[str, Any] = {}

        @jax.jit
        def guide(sites: dict[str, Array]) -> Guide:
            trace = handlers.trace(
                handlers.substitute(handlers.seed(problem.program, make_key(seed)), sites)
            ).get_trace()
            latent = {name: s for name, s in trace.items() if s["type"] == "sample" and not s["is_observed"]}
            free = {name: biject_to(s["fn"].support).inv(jnp.asarray(s["value"], float)) for name, s in latent.items()}
            own = {name: free.pop(name) for name, site in latent.items() if site["cond_indep_stack"]}
            shared, unravel["unravel_shared"] = ravel_pytree(free)
            unravel["unravel_object"] = ravel_pytree({name: value[0] for name, value in own.items()})[1]
            unravel["plate"] = latent["coordinates"]["cond_indep_stack"][0].name
            return Guide(Normals.about(shared[:, None]), Normals.about(jax.vmap(lambda x: ravel_pytree(x)[0])(own)))

        first = guide(sites)
        return cls(problem, **unravel), first

    def _free(self, shared: Array, objects: Array) -> dict[str, Array]:
        return self.unravel_shared(shared[:, 0]) | jax.vmap(self.unravel_object)(objects)

    def potential(self, shared: Array, objects: Array, rows: Array) -> Array:
        """Minus the log density, estimated from the objects in these rows."""
        program = self.problem.program
        if len(rows) < self.problem.n_objects:
            program = handlers.substitute(partial(program, batch=len(rows)), {self.plate: rows})
        return potential_energy(program, (), {}, self._free(shared, objects))

    def step(self, guide: Guide, key: Array, rows: Array, rate: Array) -> tuple[Guide, Array]:
        """The next guide, and whether the density and its gradient were finite."""
        batch = Guide(guide.shared, jax.tree.map(lambda x: x[rows], guide.objects))
        draws, noises = zip(*map(Normals.draw, batch, jax.random.split(key)), strict=True)
        value, gradients = jax.value_and_grad(self.potential, (0, 1))(*draws, rows)
        # The plate scales a batch up to all objects, which is right only for what they share.
        objects = batch.objects.improve(noises[1], gradients[1] * len(rows) / self.problem.n_objects, rate)
        objects = jax.tree.map(lambda old, new: old.at[rows].set(new), guide.objects, objects)
        finite = jnp.isfinite(value + gradients[0].sum() + gradients[1].sum())
        return Guide(guide.shared.improve(noises[0], gradients[0], rate), objects), finite

    def draw(self, guide: Guide, key: Array) -> dict[str, Array]:
        draws = (normals.draw(key)[0] for normals, key in zip(guide, jax.random.split(key), strict=True))
        return constrain_fn(self.problem.program, (), {}, self._free(*draws), return_deterministic=True)


@jax.jit
def _population_sites(population: Population, chains: PopulationState) -> dict[str, Array]:
    state = jax.tree.map(lambda x: x[0], chains)
    return population.sites(state.hyper, state.mixture) | {"class_weights": jnp.exp(state.log_class_weights)}


class SVI(Engine):
    """Fits a normal approximation to the program's posterior by Adam, and takes `draws` draws from it.

    Each step sees `batch_size` signals, 256 by default, or all distances. Left out, `steps` is 2,000, or enough to see
    each signal 300 times. `learning_rate` is in posterior deviations, and falls to zero along a cosine.
    """

    steps: int | None = static(default=None)
    batch_size: int | None = static(default=None)
    learning_rate: float = static(default=0.1)
    draws: int = static(default=500)
    progress: bool | None = static(default=None)

    def check(self) -> None:
        for name in ("steps", "batch_size"):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name), 1)
        require_count("draws", self.draws, 1)
        require_above("learning_rate", self.learning_rate)

    def sample(self, problem: Problem, seed: int, give_up: Stop) -> Posterior:
        refuse_coupled_labels(problem, "SVI")
        fit_key, draw_key, cluster_key = jax.random.split(make_key(seed), 3)
        program, guide = Program.start(problem, seed)
        guide, steps = self._optimise(program, guide, fit_key, np.random.default_rng(seed))

        @jax.jit
        def draw(guide: Guide) -> dict[str, Array]:
            return jax.lax.map(partial(program.draw, guide), jax.random.split(draw_key, self.draws))

        draws = jax.device_get(complete_draws(problem, cluster_key, jax.device_get(draw(guide))))
        return from_draws(jax.tree.map(lambda x: x[None], draws), steps, 0)

    def _optimise(self, program: Program, guide: Guide, key: Array, rng: np.random.Generator) -> tuple[Guide, int]:
        n = program.problem.n_objects
        if self.batch_size and program.plate != BATCHED_PLATE:
            raise ValueError("batch_size is for signals. Distances tie all objects together, so leave it out.")
        size = min(n, self.batch_size or BATCH) if program.plate == BATCHED_PLATE else n
        steps = self.steps or max(LEAST_STEPS, LEAST_PASSES * n // size)

        @jax.jit
        def advance(guide: Guide, order: Array, first: Array, last: Array) -> tuple[Guide, Array]:
            def step(count: Array, carry: tuple[Guide, Array]) -> tuple[Guide, Array]:
                rate = optax.cosine_decay_schedule(self.learning_rate, steps)(count)
                guide, finite = program.step(carry[0], jax.random.fold_in(key, count), order[count - first], rate)
                return guide, carry[1] + finite

            return jax.lax.fori_loop(first, last, step, (guide, 0))

        order, finite = rng.permutation(n), 0
        hidden = None if self.progress is None else not self.progress
        with tqdm(total=steps, desc="Optimising", unit=" steps", disable=hidden, leave=False) as bar:
            for first in range(0, steps, CHUNK):
                last = min(first + CHUNK, steps)
                rows = np.sort(order[np.arange(first * size, (first + CHUNK) * size).reshape(CHUNK, size) % n])
                guide, count = advance(guide, rows, first, last)
                finite += int(count.block_until_ready())
                bar.update(last - first)
        if finite < steps / 2 or not all(np.isfinite(normals.root).all() for normals in guide):
            raise ValueError(
                f"SVI failed: the program's density or gradient was not finite in {steps - finite} of {steps} steps. "
                "Lower learning_rate, or use Gibbs."
            )
        return guide, steps
