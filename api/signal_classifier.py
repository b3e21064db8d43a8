"""The classifier for signals."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import numpy as np
import numpyro
import pandas as pd
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from latentia.classifier import LatentClassifier
from latentia.ids import align_values, row_ids
from latentia.inference.engines import Engine
from latentia.inference.integrals import Prediction
from latentia.inference.problem import Posterior, Problem
from latentia.inference.signal_prediction import SignalPredictor
from latentia.inference.signal_sampler import SignalProblem
from latentia.labels import by_class
from latentia.models.forward import Curve, ForwardModel
from latentia.models.mixture import UNLABELLED
from latentia.models.noise import Noise
from latentia.models.parts import Array
from latentia.models.populations import DirichletProcess, Population
from latentia.models.signals import SignalModel
from latentia.report import Variable, inference_data, population_variables
from latentia.validation import choose_part, read_array, refuse


class _Group(NamedTuple):
    """Classes with the same forward model. They share hyperparameters, and know nothing of other groups."""

    prefix: str  # of its names in the program and in `idata_`; empty when there is one group
    forward: ForwardModel
    classes: Array
    rows: Array
    problem: Problem
    predictor: SignalPredictor


class SignalClassifier(LatentClassifier):
    """Classifies signals that are a forward model's output plus noise.

    Parameters
    ----------
    forward : `Brown` or `Forward`, or a mapping from each class to one.
    noise : `SpeckleNoise` or `GaussianNoise`, or a mapping from each class to one. By default, speckle for `Brown`
        and Gaussian for `Forward`, with its level learned.
    population : how each class's parameters are spread. `DirichletProcess()` by default.
    inference : `Gibbs()` by default, `NUTS()` or `PlugIn()`.
    class_prior : the training frequencies by default, "uniform", or a mapping. It can change without a refit.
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
        random_state: Any = 0,
    ) -> None:
        self.forward = forward
        self.noise = noise
        self.population = population
        self.inference = inference
        self.class_prior = class_prior
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []  # `transform` gives a DataFrame
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from (signal, sample) values, NaN where missing. A label of None or NaN marks an unlabelled signal."""
        self._forget()
        signals = read_array(self, X, reset=True)
        labels = self._begin_fit(align_values(y, row_ids(X), "y"), len(signals))
        population = choose_part("population", self.population, Population, DirichletProcess(), "lt.Gaussian()")
        forwards = [choose_part("forward", f, ForwardModel, None, 'lt.Brown("jason")') for f in self._each("forward")]
        noises = [
            choose_part("noise", noise, Noise, forward.default_noise(), "lt.SpeckleNoise()")
            for noise, forward in zip(self._each("noise"), forwards, strict=True)
        ]
        distinct = list(dict.fromkeys(forwards))
        one_model = len(distinct) == 1 and not isinstance(self.noise, Mapping)

        models = []
        for forward in distinct:
            classes = np.flatnonzero([other == forward for other in forwards])
            rows = np.flatnonzero(np.isin(labels, classes) | one_model)
            curve = forward.resolve(signals[rows])
            usable = np.where(curve.usable, signals[rows], np.nan)
            if np.isnan(usable).all():
                raise ValueError(f"The signals of the classes {self.classes_[classes].tolist()} are all NaN.")
            own = [noises[k] for k in (classes if isinstance(self.noise, Mapping) else classes[:1])]
            _check_signs(signals, curve, own)
            model = SignalModel(curve, tuple(noise.resolve(usable) for noise in own), population, len(classes))
            models.append((forward, classes, rows, model))

        self._groups, posteriors = [], []
        for k, (forward, classes, rows, model) in enumerate(models):
            local = np.where(labels[rows] == UNLABELLED, UNLABELLED, np.searchsorted(classes, labels[rows]))
            problem, posterior = self._engine.run(
                SignalProblem.build(model, signals[rows], local), self._seed + k, population
            )
            prefix = "" if len(distinct) == 1 else "+".join(map(str, self.classes_[classes])) + "_"
            self._groups.append(
                _Group(prefix, forward, classes, rows, problem, SignalPredictor.build(problem.model, posterior))
            )
            posteriors.append(posterior)

        fitted = list(zip(self._groups, posteriors, strict=True))
        self.program_ = partial(_joint_program, {group.prefix: group.problem for group in self._groups})
        self.idata_ = inference_data({name: v for pair in fitted for name, v in self._variables(*pair).items()})
        sampled = posteriors[0].draws.labels if one_model else labels[None, None]
        return self._end_fit(labels, sampled, [(g.prefix, g.problem, p) for g, p in fitted], signals.__getitem__)

    def _each(self, name: str) -> list[Any]:
        part = getattr(self, name)
        return by_class(name, part, self.classes_) if isinstance(part, Mapping) else [part] * len(self.classes_)

    def _variables(self, group: _Group, posterior: Posterior) -> dict[str, Variable]:
        model, draws = group.problem.model, posterior.draws
        parameters = np.asarray(jax.jit(Curve.parameters)(model.curve, draws.coordinates))
        variables = population_variables(draws, self.classes_[group.classes], group.prefix + "class")
        for k, noise in enumerate(model.noises):
            suffix = "" if len(model.noises) == 1 else f"_{self.classes_[group.classes[k]]}"
            variables |= {
                f"noise_{name}{suffix}": Variable(draws.noise[model.site(name, k)], {}) for name in noise.learnable
            }
        for k, name in enumerate(model.curve.names):
            taken = name in variables or name in ("signal", "class", "chain", "draw")
            variables[f"parameter_{name}" if taken else name] = Variable(
                parameters[..., k], {group.prefix + "signal": group.rows}
            )
        return {group.prefix + name: variable for name, variable in variables.items()}

    def _read_new(self, X: Any) -> Array:
        signals = read_array(self, X, reset=False)
        for group in self._groups:
            _check_signs(signals, group.problem.model.curve, group.problem.model.noises)
        return signals

    def _predict(self, data: Array) -> Prediction:
        names = self._names()
        log_likelihood = np.empty((len(data), len(self.classes_)))
        mean, variance = np.full((2, *log_likelihood.shape, len(names)), np.nan)
        for group in self._groups:
            place = slice(None), group.classes[:, None], [names.index(name) for name in group.problem.model.curve.names]
            log_likelihood[:, group.classes], mean[place], variance[place] = group.predictor.predict(data, self._seed)
        return Prediction(log_likelihood, mean, variance)

    def _names(self) -> list[str]:
        return list(dict.fromkeys(name for group in self._groups for name in group.problem.model.curve.names))

    def transform(self, X: Any) -> pd.DataFrame:
        """Each signal's posterior mean parameters, in physical units.

        A parameter that only some classes have is averaged over those.
        """
        index = X.index if isinstance(X, pd.DataFrame) else None
        return pd.DataFrame(self._coordinates(X)[0], index, self._names())

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of the parameters."""
        check_is_fitted(self)
        return np.array(self._names(), dtype=object)

    def _describe(self) -> list[str]:
        return [
            f"{group.prefix}{name}: {part!r}"
            for group in self._groups
            for name, part in [
                ("forward", group.forward),
                *(("noise", noise) for noise in group.problem.model.noises),
                ("population", group.problem.model.population),
            ]
        ]


def _check_signs(signals: Array, curve: Curve, noises: Any) -> None:
    if any(noise.positive for noise in noises):
        refuse(
            signals, lambda values: (values < 0) & curve.usable, "Negative values in data, which speckle can't produce"
        )


def _joint_program(problems: dict[str, Problem]) -> None:
    for prefix, problem in problems.items():
        with numpyro.handlers.scope(prefix=prefix, divider=""):
            problem.program()
