"""How well held-out objects were classified."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from latentia.models.parts import Array


class Performance(NamedTuple):
    """`confusion` counts objects by true class (rows) and predicted class (columns)."""

    n_objects: int
    error: float
    balanced_error: float  # the mean of the classes' errors
    majority_error: float  # of always answering the commonest class
    log_loss: float
    confusion: pd.DataFrame


def scored(held_out: pd.DataFrame, labels: Array) -> tuple[Array, Array]:
    """The probabilities and class indices of the labelled objects that could be held out."""
    kept = (labels >= 0) & held_out.notna().all(axis=1).to_numpy() & (held_out.shape[1] > 1)
    return held_out.to_numpy()[kept], labels[kept]


def performance(held_out: pd.DataFrame, labels: Array) -> Performance | None:
    """None if no labelled object could be held out."""
    probabilities, labels = scored(held_out, labels)
    if not len(labels):
        return None
    counts = np.zeros((held_out.shape[1],) * 2, int)
    np.add.at(counts, (labels, probabilities.argmax(1)), 1)
    sizes, right = counts.sum(1), np.diag(counts)
    with np.errstate(divide="ignore"):
        log_loss = -np.log(probabilities[np.arange(len(labels)), labels]).mean()
    return Performance(
        len(labels),
        float(1 - right.sum() / len(labels)),
        float(1 - np.mean(right[sizes > 0] / sizes[sizes > 0])),
        float(1 - sizes.max() / len(labels)),
        float(log_loss),
        pd.DataFrame(counts, held_out.columns.rename("true"), held_out.columns.rename("predicted")),
    )
