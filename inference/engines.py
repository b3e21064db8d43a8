"""The engines: ways to compute a posterior, each for any population and any measurement."""

from collections.abc import Callable

import jax
import numpy as np
import numpyro
from tqdm import tqdm

from latentia.inference.batches import join_rows
from latentia.inference.chains import Chains, from_draws
from latentia.inference.diagnostics import MIN_ESS, diagnose
from latentia.inference.fixed_coordinates import FixedCoordinates, LikeliestGaussians
from latentia.inference.interrupts import heeding_interrupts
from latentia.inference.problem import Draw, Posterior, Problem
from latentia.inference.random import make_key
from latentia.inference.sites import complete_draws, refuse_coupled_labels
from latentia.models.parts import Array, Part, require_choice, require_count, static
from latentia.models.populations import DirichletProcess, Gaussian, Population

LAST_STICK = 0.005
"""The mean weight of the last stick beyond which a truncation is too small."""
MAX_TRUNCATION = 320
KEPT = 400
"""A run of open length keeps at most twice this many draws a chain, and is first checked after half as many."""

HOPELESS = 0.5
"""A run ends early if, at its pace, the whole budget would give less than this share of the wanted sample size."""

NUTS_STATS = {
    "diverging": "diverging",
    "energy": "energy",
    "n_steps": "num_steps",
    "acceptance_rate": "accept_prob",
    "step_size": "adapt_state.step_size",
}
"""ArviZ's names, and NumPyro's."""

Stop = Callable[[Posterior], bool]


def last_stick(posterior: Posterior) -> float:
    assert posterior.snapshots.mixture is not None
    return float(np.exp(posterior.snapshots.mixture.log_weights[..., -1]).mean(0).max())


class Engine(Part):
    def sample(self, problem: Problem, seed: int, give_up: Stop) -> Posterior:
        """`give_up` tells from the draws so far that the run will be thrown away."""
        raise NotImplementedError

    def sampled(self, problem: Problem) -> Problem:
        """The problem whose posterior this engine computes when it is given this one."""
        return problem

    @heeding_interrupts()
    def run(self, problem: Problem, seed: int, declared: Population) -> tuple[Problem, Posterior]:
        """The posterior, and the problem that it is for: a truncation that was not declared grows as needed."""

        def crowded(posterior: Posterior) -> bool:
            free = isinstance(declared, DirichletProcess) and declared.truncation is None
            return free and problem.model.population.truncation < MAX_TRUNCATION and last_stick(posterior) > LAST_STICK

        while crowded(posterior := self.sample(problem, seed, crowded)):
            problem = problem.with_truncation(2 * problem.model.population.truncation)
        return problem, posterior

    def promises_convergence(self) -> bool:
        """Whether a run that has not converged should be reported."""
        return False


class Gibbs(Engine):
    """The fast exact sampler.

    Unless `draws` fixes the length, chains run until R-hat is at most 1.01 and the effective sample size at least
    400 for every watched quantity, or until each has made `max_sweeps` sweeps, or it is plain that so many won't do.
    `progress` shows a bar on standard error; by default only when that is a terminal.
    """

    chains: int = static(default=4)
    warmup: int = static(default=200)
    draws: int | None = static(default=None)
    max_sweeps: int = static(default=10_000)
    progress: bool | None = static(default=None)

    def check(self) -> None:
        require_count("chains", self.chains, 1)
        require_count("warmup", self.warmup, 0)
        if self.draws is None:
            require_count("max_sweeps", self.max_sweeps, self.warmup + 8)
        else:
            require_count("draws", self.draws, 1)

    def promises_convergence(self) -> bool:
        return self.draws is None

    def sample(self, problem: Problem, seed: int, give_up: Stop) -> Posterior:
        total = None if self.draws is None else self.warmup + self.draws
        hidden = None if self.progress is None else not self.progress
        with tqdm(total=total, desc="Sampling", unit=" sweeps", disable=hidden, leave=False) as bar:
            most = 2 * KEPT if self.draws is None else np.inf
            chains = Chains(problem, seed, self.chains, self.warmup, bar.update, most)
            chains.advance(self.warmup)
            if self.draws is not None:
                chains.collect(self.draws)
                return chains.posterior()

            return self._converge(problem, chains, give_up, bar)

    def _converge(self, problem: Problem, chains: Chains, give_up: Stop, bar: tqdm) -> Posterior:
        review = 2 * KEPT
        while True:
            chains.collect(min(max(KEPT // 2, (chains.done - chains.discarded) // 4), self.max_sweeps - chains.done))
            posterior, left = chains.posterior(), self.max_sweeps - chains.done
            lagging = (found for found in diagnose(problem, posterior) if not found.good)
            first = next(lagging, None)
            if first is None or not left or give_up(posterior):
                return posterior
            bar.set_postfix_str(f"{first.name}: R-hat {first.rhat:.3f}, ESS {first.ess:.0f}")
            if posterior.sweeps >= review:
                worst, review = min([first, *lagging], key=lambda found: found.ess), 2 * posterior.sweeps
                if worst.ess * self.max_sweeps / posterior.sweeps < HOPELESS * MIN_ESS:
                    return posterior
                if worst.rhat > 1.1 and left >= posterior.sweeps:
                    chains.forget()


class NUTS(Engine):
    """NumPyro's No-U-Turn sampler on the program as it is: slow, and independent of `Gibbs`."""

    chains: int = static(default=4)
    warmup: int = static(default=500)
    draws: int = static(default=500)
    target_accept: float = static(default=0.9)
    max_tree_depth: int = static(default=10)
    progress: bool = static(default=False)

    def check(self) -> None:
        for name in ("chains", "warmup", "draws", "max_tree_depth"):
            require_count(name, getattr(self, name), 1)
        if not 0 < self.target_accept < 1:
            raise ValueError(f"target_accept must lie between 0 and 1; got {self.target_accept!r}.")

    def promises_convergence(self) -> bool:
        return True

    def sample(self, problem: Problem, seed: int, give_up: Stop) -> Posterior:
        refuse_coupled_labels(problem, "NUTS")
        start = numpyro.infer.init_to_value(values=problem.initial_sites())
        kernel = numpyro.infer.NUTS(
            problem.program,
            init_strategy=start,
            target_accept_prob=self.target_accept,
            max_tree_depth=self.max_tree_depth,
        )

        def chain(key: Array) -> tuple[dict[str, Array], dict[str, Array]]:
            mcmc = numpyro.infer.MCMC(
                kernel, num_warmup=self.warmup, num_samples=self.draws, progress_bar=self.progress
            )
            mcmc.run(key, extra_fields=tuple(NUTS_STATS.values()))
            return mcmc.get_samples(), {name: mcmc.get_extra_fields()[field] for name, field in NUTS_STATS.items()}

        # Compiled whole, the start is one compilation and not hundreds of small ones. A progress bar rules that out.
        cluster_key, *keys = jax.random.split(make_key(seed), 1 + self.chains)
        runs = map(chain if self.progress else jax.jit(chain), keys)
        sites, stats = join_rows(map(jax.block_until_ready, runs))
        draws = jax.device_get(complete_draws(problem, cluster_key, sites))._replace(stats=stats)
        draws = jax.tree.map(lambda x: x.reshape(self.chains, self.draws, *x.shape[1:]), draws)
        return from_draws(draws, self.draws, int(stats["diverging"].sum()))


class PlugIn(Engine):
    """Fixes the coordinates without looking at labels (by MDS, or a fit to each signal), then estimates the rest.

    The noise is set to its best value, and the population is averaged over `draws` draws given the labelled objects'
    coordinates. With `maximum_likelihood`, each class is instead the Gaussian of its objects' own mean and covariance.
    Each unlabelled object is then assigned alone.
    """

    draws: int = static(default=200)
    maximum_likelihood: bool = static(default=False)

    def check(self) -> None:
        require_count("draws", self.draws, 1)
        require_choice("maximum_likelihood", self.maximum_likelihood, (True, False))

    def run(self, problem: Problem, seed: int, declared: Population) -> tuple[Problem, Posterior]:
        if self.maximum_likelihood and declared != Gaussian():
            raise ValueError(f"maximum_likelihood needs population=Gaussian(), without a prior; got {declared!r}.")
        return super().run(problem, seed, declared)

    def sampled(self, problem: Problem) -> Problem:
        return (LikeliestGaussians if self.maximum_likelihood else FixedCoordinates).of(problem)

    def sample(self, problem: Problem, seed: int, give_up: Stop) -> Posterior:
        posterior = Gibbs(chains=1, draws=self.draws, progress=False).sample(self.sampled(problem), seed, give_up)

        def restore(draws: Draw) -> Draw:
            n, shape = problem.n_objects, draws.labels.shape
            coordinates = np.broadcast_to(problem.coordinates[:n], (*shape, problem.coordinates.shape[1]))
            return draws._replace(coordinates=coordinates, labels=np.broadcast_to(problem.labels[:n], shape))

        return posterior._replace(draws=restore(posterior.draws), snapshots=restore(posterior.snapshots), watched=None)
