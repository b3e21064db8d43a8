"""Predicting the training signals fold by fold, which sets the calibration and the scale of novelty."""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd

from latentia.folds import Data
from latentia.inference.batches import join_rows
from latentia.inference.calibration import Calibration, Evidence
from latentia.inference.diagnostics import spread_out
from latentia.inference.discriminants import Discriminants, Features
from latentia.inference.engines import Engine
from latentia.inference.interrupts import heeding_interrupts
from latentia.inference.novelty import Novelty
from latentia.inference.signal_blocks import in_slices, take_rows
from latentia.inference.signal_prediction import ROUGH
from latentia.models.parts import Array
from latentia.signal_groups import Group, Outcome, join_features, predict_all

FOLDS = 5
MOST_HELD_OUT = 1000
"""Folds stop once this many signals have been scored."""
MOST_EXAMPLES = 5000
"""The discriminants learn from at most about this many signals."""
TREES, FOLD_TREES = 100, 25


class Judge(NamedTuple):
    """Turns what the model makes of signals into class scores and novelty."""

    novelty: Novelty
    calibration: Calibration | None = None
    discriminants: Discriminants | None = None

    def scores(self, outcome: Outcome) -> Array:
        """Zero for a signal without samples, which so gets the class prior."""
        if self.calibration is None or self.discriminants is None:
            return outcome.estimate.log_likelihood
        return self.calibration.scores(_evidence(self.discriminants, outcome)) * (outcome.counts > 0)[:, None]


def _evidence(discriminants: Discriminants, outcome: Outcome) -> Evidence:
    votes = discriminants.predict(outcome.features).swapaxes(0, 1)
    return Evidence(outcome.estimate.log_likelihood, votes, discriminants.reliability(outcome.features))


def deal(data: Data, seed: int) -> tuple[list[tuple[Array, Array]], bool]:
    """The rows to fit and the rows to score in each fold, and whether groups were kept whole."""
    folds = data.folds(FOLDS, seed, data.labels >= 0)
    scored = {label for _, held in folds for label in data.labels[held]}
    grouped = data.grouped and len(scored) >= min(2, data.labels.max() + 1)
    if data.grouped and not grouped:
        warnings.warn(
            "Holding out whole groups would take away whole classes, so the calibration holds out single signals, "
            "and probabilities for new groups may be too confident. Add groups, so that each class has two.",
            stacklevel=3,
        )
        folds = data._replace(groups=np.arange(len(data.labels))).folds(FOLDS, seed, data.labels >= 0)
    before = np.cumsum([0, *(len(held) for _, held in folds)])
    return [fold for fold, count in zip(folds, before, strict=False) if count < MOST_HELD_OUT], grouped


@heeding_interrupts()
def hold_out(
    data: Data, folds: list[tuple[Array, Array]], groups: list[Group], engine: Engine, seed: int, calibrate: bool
) -> tuple[Judge, Array]:
    """The judge, and each training signal's class scores from a fit and a calibration that never saw its label."""
    signals, labels, counts = data.X, data.labels, np.bincount(data.labels[data.labels >= 0])
    outcomes, scores = [], np.full((len(labels), len(counts)), np.nan)

    def predict(groups: list[Group], rows: Array) -> Outcome:
        return in_slices(lambda some: predict_all(groups, signals[rows[some]], seed, ROUGH), len(rows))

    for k, (used, held) in enumerate(folds):
        left_out = ~np.isin(np.arange(len(labels)), used)
        outcomes.append(predict([group.without(left_out, engine, seed + k) for group in groups], held))
        scores[held] = outcomes[-1].estimate.log_likelihood
    informed = any(outcome.counts.any() for outcome in outcomes)
    reference = join_rows(outcomes) if informed else predict(groups, np.arange(len(labels)))
    novelty = Novelty.build(reference.strangeness, reference.counts)
    if not (calibrate and informed and len(counts) > 1):
        return Judge(novelty), scores

    by_class = [np.flatnonzero(labels == k) for k in range(len(counts))]
    rows = np.concatenate([own[spread_out(len(own), -(-MOST_EXAMPLES * len(own) // counts.sum()))] for own in by_class])
    held = np.concatenate([held for _, held in folds])
    known = [reference.features]
    if len(rest := np.setdiff1d(rows, held)):
        known.append(
            in_slices(lambda some: join_features([g.features(signals[rest[some]]) for g in groups]), len(rest))
        )
    features = take_rows(join_rows(known), pd.Index(np.r_[held, rest]).get_indexer(rows))

    def discriminants(used: Array, n_trees: int) -> Discriminants:
        examples: Features = take_rows(features, used)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The number of unique classes")
            return Discriminants.fit(examples, labels[rows[used]], len(counts), n_trees, seed)

    evidence = join_rows(
        [
            _evidence(discriminants(np.isin(rows, used), FOLD_TREES), o)
            for (used, _), o in zip(folds, outcomes, strict=True)
        ]
    )
    fold = np.repeat(np.arange(len(folds)), [len(held) for _, held in folds])
    log_prior, misfit = np.log(counts / counts.sum()), max(group.misfit for group in groups)

    def calibration(chosen: Array) -> Calibration:
        return Calibration.fit(take_rows(evidence, chosen), labels[held[chosen]], log_prior, misfit)

    for own in (fold == k for k in range(len(folds))):
        scores[held[own]] = calibration(~own).scores(take_rows(evidence, own))
    return Judge(novelty, calibration(fold >= 0), discriminants(rows >= 0, TREES)), scores
