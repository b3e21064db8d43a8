"""The classifier for signals."""

import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self

import jax
import numpy as np
import numpyro
import pandas as pd
from sklearn.base import clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from latentia.classifier import Assessment, LatentClassifier
from latentia.folds import Data
from latentia.ids import align_values, row_ids
from latentia.inference.calibration import Calibration
from latentia.inference.engines import Engine, Gibbs
from latentia.inference.integrals import Prediction
from latentia.inference.novelty import Novelty
from latentia.inference.problem import Posterior, Problem
from latentia.inference.signal_blocks import take_rows
from latentia.inference.signal_prediction import FOR_INTERVALS, ROUGH, USUAL, Effort, SignalPredictor
from latentia.inference.signal_sampler import SignalProblem
from latentia.labels import by_class, encode_groups
from latentia.models.forward import ForwardModel
from latentia.models.mixture import UNLABELLED
from latentia.models.noise import GaussianNoise, Noise
from latentia.models.parts import Array
from latentia.models.populations import DirichletProcess, Population
from latentia.parameters import parameter_table, summarise_draws
from latentia.report import Variable, inference_data, sampler_statistics, signal_data
from latentia.signal_groups import Group, Outcome, join_outcomes, pose
from latentia.signals import Signals
from latentia.validation import choose_part, read_array

FOLDS = 5
MOST_HELD_OUT = 1000
"""Folds stop once this many signals have been scored."""
SLICE = 2048
"""New signals are taken this many at a time, which bounds the memory."""


class SignalClassifier(LatentClassifier):
    """Classifies signals that are a forward model's output plus noise.

    Parameters
    ----------
    forward : `Forward`, `Brown`, `BrownWithPeak`, `Bazin` or `Identity`, or a mapping from each class to one.
    noise : such as `GaussianNoise()`, or a mapping from each class to one. By default, what suits the forward model.
    population : how each class's parameters are spread. `DirichletProcess()` by default.
    inference : `Gibbs()` by default, `NUTS()`, `SVI()` or `PlugIn()`.
    class_prior : the training frequencies by default, "uniform", or a mapping. It can change without a refit.
    calibrate : whether probabilities allow for the model being wrong, as held-out training signals show it to be.
    random_state : a seed. The same one gives the same answer.
    """

    def __init__(
        self,
        forward: ForwardModel | Mapping[Any, ForwardModel] | None = None,
        *,
        noise: Noise | Mapping[Any, Noise] | None = None,
        population: Population | None = None,
        inference: Engine | None = None,
        class_prior: Any = None,
        calibrate: bool = True,
        random_state: Any = 0,
    ) -> None:
        self.forward = forward
        self.noise = noise
        self.population = population
        self.inference = inference
        self.class_prior = class_prior
        self.calibrate = calibrate
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []  # `transform` gives a DataFrame
        return tags

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Learn from `Signals`, or from (signal, sample) values with NaN for a gap.

        A label of None or NaN marks an unlabelled signal. Signals with the same `groups` value, such as one subject's,
        are held out together for the calibration. Labels and groups that are Series are matched by id.
        """
        self._forget()
        signals = self._signals = self._read(X, reset=True)
        labels = self._begin_fit(align_values(y, row_ids(X), "y"), len(signals))
        groups = encode_groups(align_values(groups, row_ids(X), "groups"), len(labels))
        population = choose_part("population", self.population, Population, DirichletProcess(), "lt.Gaussian()")
        forwards = [choose_part("forward", f, ForwardModel, None, 'lt.Brown("jason")') for f in self._each("forward")]
        noises = self._each("noise")
        for noise in noises:
            choose_part("noise", noise, Noise, GaussianNoise(), "lt.SpeckleNoise()")
        distinct, own_noises = list(dict.fromkeys(forwards)), isinstance(self.noise, Mapping)
        places, guessed = self._place_unlabelled(groups, len(distinct) == 1 and not own_noises)

        posed = []
        for forward in distinct:
            classes = np.flatnonzero([other == forward for other in forwards])
            rows = np.flatnonzero(np.isin(places, classes))
            local = np.where((labels[rows] >= 0) | own_noises, np.searchsorted(classes, places[rows]), UNLABELLED)
            declared = [noises[k] for k in (classes if own_noises else classes[:1])]
            features = getattr(self, "feature_names_in_", None)
            posed.append((classes, rows, *pose(forward, declared, population, signals[rows], local, features)))
        if self.inference is None:
            self._engine = Gibbs(max_sweeps=min(_budget(problem) for *_, problem in posed))

        self._groups, posteriors = [], []
        for k, (classes, rows, reading, problem) in enumerate(posed):
            with reading.precision():
                problem, posterior = self._engine.run(problem, self._seed + k, population)
            prefix = "" if len(distinct) == 1 else "+".join(map(str, self.classes_[classes])) + "_"
            predictor = SignalPredictor.build(problem.model, posterior)
            self._groups.append(Group(prefix, classes, rows, reading, problem, posterior.snapshots, predictor))
            posteriors.append(posterior)

        self._report(posteriors)
        self._hold_out(groups)
        sampled = posteriors[0].draws.labels if guessed is None else labels[None, None]
        fits = [(group.prefix, group.problem, fit) for group, fit in zip(self._groups, posteriors, strict=True)]
        return self._end_fit(labels, sampled, fits, signals.__getitem__, guessed)

    @property
    def _objects(self) -> pd.Index:
        return self._signals.ids

    def _each(self, name: str) -> list[Any]:
        part = getattr(self, name)
        return by_class(name, part, self.classes_) if isinstance(part, Mapping) else [part] * len(self.classes_)

    def _place_unlabelled(self, groups: Array, one_model: bool) -> tuple[Array, Array]:
        """The class under whose models each signal is fitted, and any scores that a first fit gave the unlabelled.

        A chain can't move a signal between models, so where they differ it goes to one that is drawn beforehand.
        """
        places, known = np.maximum(self._labels, 0), self._labels >= 0
        if one_model or known.all():
            return places, None
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the full fit gives those that still hold
            first = clone(self).fit(self._signals[known], self.classes_[self._labels[known]], groups[known])
            scores = first._assess(self._signals[~known]).scores
        noise = np.random.default_rng(self._seed).gumbel(size=scores.shape)
        places[~known] = (scores + np.log(self.class_count_) + noise).argmax(1)
        return places, scores

    def _report(self, posteriors: list[Posterior]) -> None:
        variables: dict[str, Variable] = {}
        statistics: dict[str, Variable] = {}
        for group, posterior in zip(self._groups, posteriors, strict=True):
            variables |= group.variables(posterior.draws, self._signals, self.classes_)
            statistics |= sampler_statistics(posterior.draws, group.prefix)
        self.idata_ = inference_data(variables, sample_stats=statistics, **signal_data(self._signals))
        self.program_ = partial(_joint_program, {group.prefix: group.problem for group in self._groups})

    def _hold_out(self, groups: Array) -> None:
        """Predict the training signals fold by fold, which sets the calibration and the scale of novelty."""
        labels, n = self._labels, len(self._labels)
        data = Data(self._signals, False, self.classes_, labels, groups, len(np.unique(groups)) < n)
        folds = data.folds(FOLDS, self._seed, labels >= 0)
        self._grouped = data.grouped and len(np.unique(labels[[k for _, held in folds for k in held]])) > (
            labels.max() > 0
        )
        if data.grouped and not self._grouped:
            warnings.warn(
                "Holding out whole groups would take away whole classes, so the calibration holds out single signals, "
                "and probabilities for new groups may be too confident. Add groups, so that each class has two.",
                stacklevel=3,
            )
            folds = data._replace(groups=np.arange(n)).folds(FOLDS, self._seed, labels >= 0)

        rows, outcomes = [], []
        for k, (used, held) in enumerate(folds):
            left_out = ~np.isin(np.arange(n), used)
            predictors = [group.without(left_out, self._engine, self._seed + k) for group in self._groups]
            rows.append(held)
            outcomes.append(self._outcome(self._signals[held], ROUGH, predictors))
            if sum(map(len, rows)) >= MOST_HELD_OUT:
                break
        outcome = jax.tree.map(lambda *x: np.concatenate(x), *outcomes) if rows else None
        if outcome is None or not outcome.counts.any():
            rows, outcome = [], self._outcome(self._signals, ROUGH)
        self._novelty = Novelty.build(outcome.strangeness, outcome.counts)

        held, fold = np.concatenate([np.arange(0), *rows]), np.repeat(np.arange(len(rows)), list(map(len, rows)))

        def calibrated(chosen: Array) -> Calibration:
            evidence = take_rows((outcome.estimate.log_likelihood, outcome.strangeness), np.flatnonzero(chosen))
            return Calibration.fit(*evidence, labels[held[chosen]], np.log(self.class_count_ / self.class_count_.sum()))

        self._calibration = calibrated(fold >= 0) if self.calibrate else None
        self._held_out_scores = np.full((n, len(self.classes_)), np.nan)
        for k in range(len(rows)):
            # Each fold is calibrated by the others, so that no signal's label helps to predict it.
            own = calibrated(fold != k) if self.calibrate else None
            self._held_out_scores[rows[k]] = _scores(own, take_rows(outcome, fold == k))

    def _read(self, X: Any, reset: bool) -> Signals:
        if not isinstance(X, Signals):
            return Signals.from_array(
                read_array(self, X, reset=reset), ids=X.index if isinstance(X, pd.DataFrame) else None
            )
        if not len(X):
            raise ValueError("There are no signals.")
        for name in ("n_features_in_", "feature_names_in_") if reset else ():
            self.__dict__.pop(name, None)
        return X

    def _read_new(self, X: Any) -> Signals:
        return self._read(X, reset=False)

    def _outcome(self, signals: Signals, effort: Effort, predictors: list[SignalPredictor] | None = None) -> Outcome:
        predictors = predictors or [group.predictor for group in self._groups]
        found = [g.predict(signals, self._seed, effort, p) for g, p in zip(self._groups, predictors, strict=True)]
        return join_outcomes(self._groups, found, list(self._units()))

    def _in_slices(self, signals: Signals, reduce: Callable[[Outcome], Any], effort: Effort = USUAL) -> Any:
        parts = [reduce(self._outcome(signals[k : k + SLICE], effort)) for k in range(0, len(signals), SLICE)]
        return jax.tree.map(lambda *x: np.concatenate(x), *parts)

    def _predict(self, data: Signals) -> Prediction:
        kept = len(self._units(of_noise=False))
        return self._in_slices(
            data,
            lambda o: Prediction(
                o.estimate.log_likelihood, o.estimate.mean[..., :kept], o.estimate.variance[..., :kept]
            ),
        )

    def _assess(self, data: Signals) -> Assessment:
        def assess(outcome: Outcome) -> Assessment:
            errors = outcome.estimate.error * (1 if self._calibration is None else self._calibration.power)
            novelty = self._novelty.percentile(outcome.strangeness, outcome.counts)
            return Assessment(_scores(self._calibration, outcome), errors, novelty)

        return self._in_slices(data, assess)

    def class_log_likelihood(self, X: Any, return_error: bool = False) -> Array:
        """The model's own log p(x | class) as (signal, class), and on request its Monte Carlo standard errors."""
        check_is_fitted(self)
        found = self._in_slices(self._read_new(X), lambda outcome: tuple(outcome.estimate[:2]))
        return found if return_error else found[0]

    def _units(self, of_noise: bool = True) -> dict[str, str]:
        """Of every parameter by name, with the levels of noise last."""
        curves = [group.model.curve for group in self._groups]
        return {
            name: unit
            for last in range(1 + of_noise)
            for curve in curves
            for name, unit in zip(curve.names, curve.units, strict=True)
            if (name in curve.of_noise) == last
        }

    def transform(self, X: Any) -> pd.DataFrame:
        """Each signal's posterior mean parameters, in physical units.

        A parameter that only some classes have is averaged over those.
        """
        return pd.DataFrame(self._coordinates(X)[0], self._index(X), self.get_feature_names_out())

    def parameters(self, X: Any, level: float = 0.9, by_class: bool | None = None) -> pd.DataFrame:
        """A row for each signal and parameter: its unit, mean, deviation, and central interval at this `level`.

        With `by_class`, which is the default where the classes' forward models differ, there is a row for each class
        that has the parameter, on the assumption that the signal is of that class.
        """
        check_is_fitted(self)
        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1; got {level!r}.")
        signals, by_class = self._read_new(X), len(self._groups) > 1 if by_class is None else by_class

        def summarise(outcome: Outcome) -> tuple[Array, Array]:
            log_p = self._log_posterior(outcome.estimate.log_likelihood)
            return summarise_draws(outcome.estimate, None if by_class else log_p, level), np.exp(
                self._log_posterior(_scores(self._calibration, outcome))
            )

        figures, probabilities = self._in_slices(signals, summarise, FOR_INTERVALS)
        return parameter_table(figures, signals.ids, self._units(), self.classes_ if by_class else None, probabilities)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of the parameters."""
        check_is_fitted(self)
        return np.array(list(self._units(of_noise=False)), dtype=object)

    def _describe(self) -> list[str]:
        lines = [
            f"{group.prefix}{name}: {part!r}"
            for group in self._groups
            for name, part in [
                ("forward", group.reading.forward),
                *(("noise", noise) for noise in group.model.noises),
                ("population", group.model.population),
            ]
        ]
        held = "whole groups" if self._grouped else "single signals"
        return [*lines, f"calibration, by holding out {held}: {self._calibration}"] if self._calibration else lines


def _scores(calibration: Calibration | None, outcome: Outcome) -> Array:
    """Zero for a signal without samples, which so gets the class prior."""
    found = outcome.estimate.log_likelihood
    return np.where(
        outcome.counts[:, None] > 0, calibration.scores(found, outcome.strangeness) if calibration else found, 0
    )


def _budget(problem: SignalProblem) -> int:
    """Where likelihoods need several patches, a few signals hold up convergence long after predictions have settled."""
    if len(problem.patchwork.log_heights) == 1:
        return Gibbs.max_sweeps
    work = 2e4 + problem.samples.value.size + 200 * len(problem.labels)
    return int(np.clip(2.5e8 / work, 400, Gibbs.max_sweeps))


def _joint_program(problems: dict[str, Problem]) -> None:
    for prefix, problem in problems.items():
        with numpyro.handlers.scope(prefix=prefix, divider=""):
            problem.program()
