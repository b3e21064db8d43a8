"""Short refits without some of the objects, which give honest predictions of those."""

import numpy as np

from latentia.inference.chains import Chains
from latentia.inference.engines import Engine, Gibbs
from latentia.inference.population import ABSENT
from latentia.inference.problem import Posterior, Problem
from latentia.models.parts import Array

WARMUP, DRAWS = 40, 32
"""A predictive density settles long before the number of clusters does."""


def refit_without(problem: Problem, left_out: Array, engine: Engine, seed: int) -> Posterior:
    """By Gibbs sampling whatever the engine, and in the shapes of its own run, so that nothing recompiles."""
    labels = np.array(problem.labels)
    labels[np.flatnonzero(left_out)] = ABSENT
    count = engine.chains if isinstance(engine, Gibbs) else 1
    chains = Chains(engine.sampled(problem.replace(labels=labels)), seed, count, WARMUP, lambda _: None)
    chains.advance(WARMUP)
    chains.collect(DRAWS)
    return chains.posterior()
