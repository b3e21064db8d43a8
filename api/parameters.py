"""Signals' parameters as a table, with their units and intervals."""

import numpy as np
import pandas as pd

from latentia.inference.integrals import mix_classes
from latentia.inference.signal_prediction import Estimate
from latentia.models.parts import Array

FIGURES = ["mean", "sd", "lower", "upper"]


def summarise_draws(estimate: Estimate, log_probabilities: Array, level: float) -> Array:
    """(signal, class, parameter, figure); with the classes' `log_probabilities`, one row over them all."""
    ends = [(1 - level) / 2, (1 + level) / 2]
    if log_probabilities is None:
        bounds = np.quantile(estimate.draws, ends, axis=2)
        return np.stack([estimate.mean, np.sqrt(estimate.variance), *bounds], -1)
    weights, mean, deviation = mix_classes(log_probabilities, estimate.mean, estimate.variance)
    draws = np.nan_to_num(estimate.draws)
    weights = np.broadcast_to(weights[:, :, None], draws.shape)
    bounds = np.quantile(draws, ends, axis=(1, 2), weights=np.nan_to_num(weights) + 1e-300, method="inverted_cdf")
    return np.stack([mean, deviation, *bounds], -1)[:, None]


def parameter_table(
    figures: Array, ids: pd.Index, units: dict[str, str], classes: Array, probabilities: Array
) -> pd.DataFrame:
    """Indexed by id, by class unless `classes` is None, and by parameter."""
    levels = {"id": ids} | ({} if classes is None else {"class": classes}) | {"parameter": list(units)}
    table = pd.DataFrame(
        figures.reshape(-1, len(FIGURES)), pd.MultiIndex.from_product(levels.values(), names=levels), FIGURES
    )
    table.insert(0, "unit", np.resize(list(units.values()), len(table)))
    if classes is not None:
        table["class_probability"] = np.repeat(probabilities.ravel(), len(units))
    return table[table["mean"].notna()]
