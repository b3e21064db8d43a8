"""The classifier for signals."""

import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self

import numpy as np
import numpyro
import pandas as pd
from sklearn.base import clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from latentia.classifier import Assessment, LatentClassifier
from latentia.columns import Columns
from latentia.folds import Data
from latentia.ids import align_values, row_ids
from latentia.inference.engines import Engine, Gibbs
from latentia.inference.integrals import mix_classes
from latentia.inference.problem import Posterior, Problem
from latentia.inference.signal_blocks import in_slices
from latentia.inference.signal_prediction import FOR_INTERVALS, FOR_MEANS, USUAL, Effort, SignalPredictor
from latentia.inference.signal_sampler import SignalProblem
from latentia.labels import by_class, encode_groups
from latentia.memory import require_for_signals
from latentia.models.forward import ForwardModel
from latentia.models.mixture import UNLABELLED
from latentia.models.noise import GaussianNoise, Noise
from latentia.models.parts import Array
from latentia.models.populations import DirichletProcess, Population
from latentia.parameters import parameter_table, summarise_draws
from latentia.report import Variable, inference_data, sampler_statistics, signal_data
from latentia.signal_folds import deal, hold_out
from latentia.signal_groups import Group, Outcome, parameter_units, pose, predict_all
from latentia.signals import Rows, Signals
from latentia.validation import choose_part, read_array

NUMBERS = [np.float64, np.float32, np.float16, np.int64, np.int32, np.int16, np.uint16, np.uint8]
"""Arrays of these types are not copied."""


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
        signals = self._read(X, reset=True)
        signals = self._signals = signals if isinstance(signals, Signals) else signals[:]
        require_for_signals(signals.lengths, 1, self.inference)
        labels = self._begin_fit(align_values(y, row_ids(X), "y"), len(signals))
        groups = encode_groups(align_values(groups, row_ids(X), "groups"), len(labels))
        population = choose_part("population", self.population, Population, DirichletProcess(), "lt.Gaussian()")
        example = 'lt.Brown("jason") or lt.Forward(function, params)'
        forwards = [choose_part("forward", forward, ForwardModel, None, example) for forward in self._each("forward")]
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
            columns = Columns.learn(forward, signals, getattr(self, "feature_names_in_", None))
            posed.append(
                (classes, rows, *pose(forward, declared, population, signals[rows], local, columns, self._engine))
            )
        if len(posed) > 1 and len({reading.table(signals).counts.tobytes() for _, _, reading, *_ in posed}) > 1:
            raise ValueError(
                "The classes' forward models use different samples of a signal, so likelihoods can't be compared. "
                "Set the samples that one of them ignores, such as an altimeter's distorted gates, to NaN."
            )
        if self.inference is None:
            self._engine = _default_engine([problem for *_, problem, _ in posed])

        self._groups, posteriors = [], []
        for k, (classes, rows, reading, problem, misfit) in enumerate(posed):
            with reading.precision():
                sampled, posterior = self._engine.run(problem, self._seed + k, population)
            problem = problem.replace(model=sampled.model)
            prefix = "" if len(distinct) == 1 else "+".join(map(str, self.classes_[classes])) + "_"
            predictor = SignalPredictor.build(problem.model, posterior)
            self._groups.append(Group(prefix, classes, rows, reading, problem, posterior.snapshots, predictor, misfit))
            posteriors.append(posterior)

        self._report(posteriors)
        data = Data(signals, False, self.classes_, labels, groups, len(np.unique(groups)) < len(groups))
        folds, self._grouped = deal(data, self._seed)
        self._judge, self._held_out_scores = hold_out(
            data, folds, self._groups, self._engine, self._seed, self.calibrate
        )
        sampled = posteriors[0].draws.labels if guessed is None and len(posteriors) == 1 else labels[None, None]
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
        self.program_ = partial(joint_program, {group.prefix: group.problem for group in self._groups})

    def _read(self, X: Any, reset: bool) -> Signals | Rows:
        columns = {str(name).lower() for name in X.columns} if isinstance(X, pd.DataFrame) else set()
        if columns >= {"id", "t", "y"} or (isinstance(X, tuple) and X and isinstance(X[0], Signals)):
            raise ValueError("For a long table, pass the signals of `signals, labels = lt.Signals.from_frame(table)`.")
        if not isinstance(X, Signals):
            values = read_array(self, X, reset=reset, dtype=NUMBERS)
            return Rows(values, X.index if isinstance(X, pd.DataFrame) else pd.RangeIndex(len(values)))
        if not len(X):
            raise ValueError("There are no signals.")
        for name in ("n_features_in_", "feature_names_in_") if reset else ():
            self.__dict__.pop(name, None)
        return X

    def _read_new(self, X: Any) -> Signals | Rows:
        return self._read(X, reset=False)

    def _in_slices(self, signals: Signals | Rows, reduce: Callable[[Outcome], Any], effort: Effort = USUAL) -> Any:
        def work(rows: Array) -> Any:
            return reduce(predict_all(self._groups, signals[rows], self._seed, effort))

        dim = len(parameter_units(self._groups))
        bulk = signals.lengths.mean() + dim * (4 * dim + effort.draws * len(self.classes_) / 2)
        return in_slices(work, len(signals), bulk)

    def _assess(self, data: Signals | Rows) -> Assessment:
        def assess(outcome: Outcome) -> Assessment:
            novelty = self._judge.novelty.percentile(outcome.strangeness, outcome.counts)
            return Assessment(self._judge.scores(outcome), outcome.estimate.error, novelty)

        return self._in_slices(data, assess)

    def class_log_likelihood(self, X: Any, return_error: bool = False) -> Array:
        """The model's own log p(x | class) as (signal, class), and on request its Monte Carlo standard errors."""
        check_is_fitted(self)
        found = self._in_slices(self._read_new(X), lambda outcome: tuple(outcome.estimate[:2]))
        return found if return_error else found[0]

    def transform(self, X: Any) -> pd.DataFrame:
        """Each signal's posterior mean parameters, in physical units.

        A parameter that only some classes have is averaged over those.
        """
        names = self.get_feature_names_out()

        def average(outcome: Outcome) -> tuple[Array, Array]:
            found = outcome.estimate
            return found.log_likelihood, mix_classes(found.log_likelihood + self._log_prior(), *found[2:4])[1]

        log_likelihood, means = self._in_slices(self._read_new(X), average, FOR_MEANS)
        self._log_posterior(log_likelihood)  # it refuses signals that no class can produce
        return pd.DataFrame(means[:, : len(names)], self._index(X), names)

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
            log_p = None if by_class else self._log_posterior(outcome.estimate.log_likelihood)
            probabilities = np.exp(self._log_posterior(self._judge.scores(outcome)))
            return summarise_draws(outcome.estimate, log_p, level), probabilities

        figures, probabilities = self._in_slices(signals, summarise, FOR_INTERVALS)
        return parameter_table(
            figures, signals.ids, parameter_units(self._groups), self.classes_ if by_class else None, probabilities
        )

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of the parameters."""
        check_is_fitted(self)
        return np.array(list(parameter_units(self._groups, of_noise=False)), dtype=object)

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
        held, calibration = "whole groups" if self._grouped else "single signals", self._judge.calibration
        return [*lines, f"calibrated by holding out {held}: {calibration}"] if calibration else lines


def _default_engine(problems: list[SignalProblem]) -> Gibbs:
    """Its budget shrinks with the cost of a sweep.

    Where likelihoods need several patches, a few signals hold up convergence long after predictions have settled.
    """
    affordable = min(
        (1.5e8 if problem.patchy else 4e9) / (2e4 + problem.samples.value.size + 200 * len(problem.labels))
        for problem in problems
    )
    sweeps = int(np.clip(affordable, 240, Gibbs.max_sweeps))
    return Gibbs(warmup=min(Gibbs.warmup, sweeps // 2), max_sweeps=sweeps)


def joint_program(problems: dict[str, Problem]) -> None:
    for prefix, problem in problems.items():
        with numpyro.handlers.scope(prefix=prefix, divider=""):
            problem.program()
