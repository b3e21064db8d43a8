"""Trying a forward function on a few signals before a fit: whether it works, and how its samples may be laid out."""

import gc
import traceback
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from latentia.inference.compiling import OLD_EMITTER, UNOPTIMISED, hasty_jit
from latentia.inference.signal_fit import scattered
from latentia.models.forward import Curve
from latentia.models.parts import Array
from latentia.models.samples import Layout, Samples, Table

POINTS = 64


class Habits(NamedTuple):
    pointwise: bool = True  # each value depends on its own sample alone
    paddable: bool = True
    double: bool = False  # float32 is too coarse for it


@partial(hasty_jit, options=OLD_EMITTER | UNOPTIMISED)
def _evaluate(curve: Curve, points: Array, samples: Samples) -> tuple[Array, Array]:
    def at(point: Array) -> Array:
        return curve.mean(curve.named(point + np.zeros((len(samples.value), 1))), samples)

    return jax.lax.map(at, points), curve.parameters(points)


def _clashes(evaluate: Callable[[], Array]) -> bool:
    """Whether the user's own compiled code holds the function's NumPy arrays in float32, which JAX would then reuse."""
    try:
        evaluate()
    except (TypeError, ValueError) as error:
        return "float32" in str(error)
    return False


def _untraceable(curve: Curve, error: Exception) -> TypeError:
    code = getattr(curve.function, "__code__", None)
    frames = [f for f in traceback.extract_tb(error.__traceback__) if code and f.filename == code.co_filename]
    where = f" at line {frames[-1].lineno} of {frames[-1].filename}, `{frames[-1].line}`" if frames else ""
    return TypeError(
        f"JAX can't trace the forward function {getattr(curve.function, '__name__', '')}{where}: "
        f"{type(error).__name__}: {str(error).partition(chr(10))[0]} It must give one value for each t. Write it "
        "with jax.numpy, not numpy, math or scipy, and with jnp.where, not `if`."
    )


def _undefined(curve: Curve, points: Array, parameters: Array, t: Array, bad: Array) -> ValueError:
    failed, (point, chunk, sample) = bad.any((1, 2)), np.argwhere(bad)[0]
    values = ", ".join(f"{name} = {value:.4g}" for name, value in zip(curve.names, parameters[point], strict=True))
    advice = "It does so wherever it was tried."
    if not failed.all():
        suspect = curve.names[np.abs(points[failed].mean(0) - points[~failed].mean(0)).argmax()]
        advice = f"It does so in {failed.mean():.0%} of the stated ranges; that of {suspect!r} looks too wide."
    return ValueError(f"The forward function gives NaN at t = {t[chunk, sample]:.10g} with {values}. {advice}")


def examine(curve: Curve, table: Table, constants: tuple[str, ...]) -> Habits:
    samples = Layout(None, None, constants, paddable=bool(np.ptp(table.lengths))).cut(table, {})
    points, width = np.clip(scattered(len(curve.names))[0, :POINTS], -2.5, 2.5), samples.value.shape[1]

    def values(order: Array, **columns: Array) -> Array:
        moved = samples._replace(columns=samples.columns | columns)
        with jax.enable_x64(True):
            return np.asarray(
                _evaluate(curve, points, jax.tree.map(lambda x: x[:, order] if x.ndim > 1 else x, moved))[0]
            )

    def agrees(order: Array) -> bool:
        return np.allclose(values(order), exact[..., order], rtol=1e-9, atol=0, equal_nan=True)

    every = np.arange(width)
    try:
        if _clashes(lambda: values(every)):
            jax.clear_caches()
            gc.collect()
        exact = values(every)
    except Exception as error:
        raise _untraceable(curve, error) from error
    rough, parameters = jax.device_get(_evaluate(curve, points, samples))
    if (bad := np.isnan(exact) & samples.observed).any():
        raise _undefined(curve, points, parameters, samples.t, bad)
    for name, levels in table.levels.items():
        if name != "t" and len(levels) > 1:
            others = (values(every, **{name: np.full_like(samples.columns[name], k)}) for k in range(len(levels)))
            if all(np.array_equal(other, exact, equal_nan=True) for other in others):
                raise ValueError(
                    f"The forward function's values don't depend on {name!r}. It arrives as an index into "
                    f"{list(levels)}, so write `{name} == 0`, not `{name} == {levels[0]!r}`."
                )

    try:
        padded = values(np.minimum(np.arange(width + 3), width - 1))[..., :width]
        paddable = np.allclose(padded, exact, rtol=1e-9, atol=0, equal_nan=True)
    except (TypeError, ValueError, IndexError):  # it holds an array of the signals' length
        paddable = False
    middle = (int(np.median(table.lengths)) - 1) // 2
    pointwise = paddable and all(
        map(agrees, (every[::-1], np.minimum(every, middle), np.maximum(every, middle + 1) % width))
    )

    noise = table.roughness if table.error is None else min(table.roughness, 10 * np.nanmedian(table.error))
    with np.errstate(invalid="ignore", over="ignore"):
        slips = np.where(samples.observed & np.isfinite(exact), np.abs(rough - exact), 0).max((1, 2))
        rounding = np.abs(table.seen.astype(rough.dtype) - table.seen).max()
    return Habits(pointwise, paddable, not max(np.median(slips), rounding) <= 1e-3 * noise)
