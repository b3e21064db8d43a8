"""Hamiltonian moves of many objects at once, with masses under which each is about a standard normal."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from latentia.inference.random import roll
from latentia.inference.steps import adapt
from latentia.models.linalg import apply_last
from latentia.models.parts import Array

DURATION = 2.0
"""Of a trajectory. A quarter of the period, 2 pi, would decorrelate a normal target, and this is a little more."""
FIRST_STEP, LONGEST_STEP = 0.5, 1.0
MAX_STEPS = 12
ACCEPTANCE = 0.8
OUTER = 0.1932
"""A step is drift, kick, drift, kick, drift, and the outer drifts take this share each. That is McLachlan's choice,
whose energy error is far below that of two leapfrogs."""


def hamiltonian_move(
    key: Array,
    gradient: Callable[[Array], Array],
    gain: Callable[[Array, Array], Array],
    start: Array,
    root: Array,
    log_step: Array,
    rate: Array,
) -> tuple[Array, Array, dict[str, Array]]:
    """The new (dim, object) points, the adapted log step, and statistics by ArviZ's names.

    `gradient` is the log density's, and `gain` its change from one set of points to another. Each object's inverse mass
    is `root` x `root`', with the objects last; one whose root is zero stays where it is.
    """
    first, jitter, threshold = roll(key, lambda dice: (dice.normal(start.shape), dice.uniform(), dice.exponential()))
    stages = 2 * jnp.round(jnp.minimum(DURATION / jnp.exp(log_step), MAX_STEPS)).astype(int)
    step = jnp.exp(log_step) * (0.8 + 0.4 * jitter)

    def stage(k: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        points, momentum = carry[0], carry[1] + step / 2 * apply_last(root.swapaxes(0, 1), gradient(carry[0]))
        drift = jnp.where(k % 2 == 0, 1 - 2 * OUTER, jnp.where(k == stages - 1, OUTER, 2 * OUTER))
        return points + drift * step * apply_last(root, momentum), momentum

    end, last = jax.lax.fori_loop(0, stages, stage, (start + OUTER * step * apply_last(root, first), first))
    log_ratio = gain(start, end) + (first**2 - last**2).sum() / 2
    chance = jnp.nan_to_num(jnp.exp(jnp.minimum(log_ratio, 0)))
    return (
        jnp.where(-threshold < log_ratio, end, start),
        jnp.minimum(adapt(log_step, log_ratio, ACCEPTANCE, rate), np.log(LONGEST_STEP)),
        {"acceptance_rate": chance, "step_size": step, "n_steps": stages},
    )
