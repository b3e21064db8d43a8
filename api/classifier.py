"""What both classifiers do alike: labels, class priors, probabilities and reports on convergence."""

import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from latentia import checks
from latentia.ids import align_values, row_ids
from latentia.inference.diagnostics import MAX_RHAT, MIN_ESS, Diagnostic, diagnose
from latentia.inference.engines import Engine, Gibbs
from latentia.inference.integrals import Prediction, mix_classes
from latentia.inference.problem import Posterior, Problem
from latentia.inference.shards import same_on_all_hosts
from latentia.labels import encode_labels, log_class_prior
from latentia.models.mixture import UNLABELLED
from latentia.models.parts import Array
from latentia.report import Summary, diagnostics_table
from latentia.specs import to_spec
from latentia.validation import choose_part

NOVEL = 99.0
"""The percentile beyond which an object counts as novel."""


class NoveltyWarning(UserWarning):
    """Most of a batch resembles no class."""


class Assessment(NamedTuple):
    scores: Array  # (object, class): with the log class prior, they give log probabilities up to a constant
    errors: Array  # their Monte Carlo standard errors
    novelty: Array


class LatentClassifier(ClassifierMixin, TransformerMixin, BaseEstimator):
    """A subclass reads its measurement, fits it, and integrates over new objects' coordinates."""

    inference: Engine | None
    class_prior: Any
    random_state: Any
    transduction_: Array
    idata_: xr.DataTree
    program_: Callable[[], None]
    _held_out_scores: Array

    @property
    def _objects(self) -> pd.Index:
        """The training objects' ids."""
        raise NotImplementedError

    def _read_new(self, X: Any) -> Array:
        raise NotImplementedError

    def _predict(self, data: Array) -> Prediction:
        raise NotImplementedError

    def _describe(self) -> list[str]:
        raise NotImplementedError

    def _assess(self, data: Array) -> Assessment:
        raise NotImplementedError

    def _convergence_note(self) -> str:
        return ""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.target_tags.required = False
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "transduction_")

    def _forget(self) -> None:
        """The model counts as unfitted until `_end_fit`, so that a failed refit can't mix two fits."""
        if self.__sklearn_is_fitted__():
            del self.transduction_

    def _begin_fit(self, y: Any, n_objects: int) -> Array:
        """Class indices."""
        self._engine = choose_part("inference", self.inference, Engine, Gibbs(), "lt.Gibbs()")
        self.classes_, labels = encode_labels(y, n_objects)
        self._labels, self.class_count_ = labels, np.bincount(labels[labels != UNLABELLED])
        self._log_prior()
        self._seed = same_on_all_hosts(int(check_random_state(self.random_state).randint(2**30)))
        return labels

    def _end_fit(
        self,
        labels: Array,
        sampled: Array,
        fits: Sequence[tuple[str, Problem, Posterior]],
        rows: Callable,
        scores: Array = None,
    ) -> Self:
        """`sampled` holds (chain, draw, object) labels. Objects that have none there are predicted from `rows`,
        unless their `scores` are given.
        """
        found = [Diagnostic(name + d.name, *d[1:]) for name, problem, fit in fits for d in diagnose(problem, fit)]
        self._diagnostics = diagnostics_table(found)
        self._sweeps = max(fit.sweeps for _, _, fit in fits)
        self._n_unlabelled = int((labels == UNLABELLED).sum())
        if self._engine.promises_convergence():
            divergences = sum(fit.divergences for _, _, fit in fits)
            _warn_unless_converged(found, divergences, self._engine, self._convergence_note())

        self.label_distributions_ = np.stack([(sampled == k).mean((0, 1)) for k in range(len(self.classes_))], 1)
        if len(left_out := np.flatnonzero((sampled < 0).all((0, 1)))):
            scores = self._assess(rows(left_out)).scores if scores is None else scores
            self.label_distributions_[left_out] = np.exp(self._log_posterior(scores))
        self.transduction_ = self.classes_[self.label_distributions_.argmax(1)]
        return self

    def _log_prior(self) -> Array:
        return log_class_prior(self.class_prior, self.classes_, self.class_count_)

    def _log_posterior(self, scores: Array) -> Array:
        log_joint = scores + self._log_prior()
        if len(lost := np.flatnonzero(~np.isfinite(log_joint).any(1))):
            raise ValueError(
                f"No class can produce rows {lost[:10].tolist()}: their values are out of the model's reach."
            )
        return special.log_softmax(log_joint, axis=1)

    def _integrate(self, X: Any) -> Prediction:
        check_is_fitted(self)
        return self._predict(self._read_new(X))

    def class_log_likelihood(self, X: Any) -> Array:
        """log p(x | class) as (object, class), with the object's coordinates and the population integrated out."""
        return self._integrate(X).log_likelihood

    def score_samples(self, X: Any) -> Array:
        """log p(x): low for an object that resembles no class."""
        return special.logsumexp(self.class_log_likelihood(X) + self._log_prior(), axis=1)

    def predict_log_proba(self, X: Any) -> Array:
        """log p(class | x), with columns in the order of `classes_`."""
        return self._log_posterior(self._assess_and_warn(X).scores)

    def _assess_and_warn(self, X: Any) -> Assessment:
        check_is_fitted(self)
        found = self._assess(self._read_new(X))
        if (novel := np.sum(found.novelty > NOVEL)) > max(len(found.novelty) / 2, 2):
            warnings.warn(
                f"{novel} of {len(found.novelty)} objects resemble no class, so their probabilities mean little. Are "
                "they in the training data's units, and from the same kind of source? See novelty(X).",
                NoveltyWarning,
                stacklevel=4,
            )
        return found

    def novelty(self, X: Any) -> Array:
        """The percentage of held-out training objects that are less strange: near 100 for what resembles no class."""
        check_is_fitted(self)
        return self._assess(self._read_new(X)).novelty

    def predictions(self, X: Any) -> pd.DataFrame:
        """By id: the `predicted` class, `p_` and each class, `novelty`, and the probabilities' largest `mc_error`."""
        scores, errors, novelty = self._assess_and_warn(X)
        p = np.exp(self._log_posterior(scores))
        slopes = p[:, :, None] * (np.eye(p.shape[1]) - p[:, None])
        columns = {"predicted": self.classes_[p.argmax(1)]} | {
            f"p_{name}": x for name, x in zip(self.classes_, p.T, strict=True)
        }
        error = np.linalg.norm(slopes * errors[:, None], axis=2).max(1)
        return pd.DataFrame(columns | {"novelty": novelty, "mc_error": error}, self._index(X)).rename_axis("id")

    def _index(self, X: Any) -> pd.Index | None:
        return X.index if isinstance(X, pd.DataFrame) else getattr(X, "ids", None)

    @property
    def held_out_(self) -> pd.DataFrame:
        """Each training object's class probabilities when its fold was held out; NaN if it was not."""
        check_is_fitted(self)
        return pd.DataFrame(special.softmax(self._held_out_scores + self._log_prior(), 1), self._objects, self.classes_)

    def predict_proba(self, X: Any) -> Array:
        """p(class | x), with columns in the order of `classes_`."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> Array:
        """The most probable class."""
        best = self.predict_log_proba(X).argmax(1)
        return self.classes_[best]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of labelled objects that are classified correctly. Labels are matched as in `fit`."""
        predicted = self.predict(X)
        classes, labels = encode_labels(align_values(y, row_ids(X), "y"), len(predicted))
        known = labels != UNLABELLED
        weights = None if sample_weight is None else np.asarray(sample_weight)[known]
        return float(np.average(classes[labels[known]].astype(object) == predicted[known], weights=weights))

    def _coordinates(self, X: Any) -> tuple[Array, Array]:
        """Means and deviations, over the classes that have each coordinate; the others hold NaN for it."""
        log_likelihood, means, variances = self._integrate(X)
        return mix_classes(self._log_posterior(log_likelihood), means, variances)[1:]

    def to_spec(self) -> dict[str, Any]:
        """What was declared, as a dict that `from_spec` takes."""
        return to_spec(self)

    def save(self, path: str | os.PathLike) -> None:
        """Write the fitted model to one netCDF file, which `load` reads and ArviZ opens."""
        from latentia.saving import save  # it imports the subclasses

        save(self, path)

    def check(self) -> checks.Check:
        """Convergence, posterior predictive checks, the objects that fit worst and held-out accuracy. It prints."""
        return checks.check(self)

    def extend_idata(self, **groups: Any) -> xr.DataTree:
        """Add groups to `idata_`: posterior_predictive=True, prior=False, log_likelihood=False, and draws= a chain."""
        return checks.extend_idata(self, **groups)

    def summary(self) -> Summary:
        """The resolved model, the posterior of what its classes share, and how well the chains converged."""
        check_is_fitted(self)
        counts = pd.Series(self.class_count_, self.classes_).to_dict()
        lines = [
            f"{type(self).__name__} on {len(self.transduction_)} objects, {self._n_unlabelled} of them unlabelled",
            f"classes: {counts}",
            *self._describe(),
            f"inference: {self._engine!r}, {self._sweeps} sweeps a chain after warm-up",
        ]
        return Summary.build(lines, self.idata_, self._diagnostics)


def _warn_unless_converged(found: list[Diagnostic], divergences: int, engine: Engine, note: str) -> None:
    problems = [f"{d.name} has R-hat {d.rhat:.3f} and ESS {d.ess:.0f}" for d in found if not d.good]
    problems += [f"{divergences} transitions diverged"] * (divergences > 0)
    if not problems:
        return
    remedy = "Run NUTS for longer, or use Gibbs."
    if isinstance(engine, Gibbs):
        remedy = f"The budget of {engine.max_sweeps} sweeps is too small; raise it with Gibbs(max_sweeps=...)."
    wanted = f"R-hat <= {MAX_RHAT} and ESS >= {MIN_ESS}"
    message = f"The chains have not converged to {wanted}: {'; '.join(problems)}. {remedy}{note}"
    warnings.warn(message, ConvergenceWarning, stacklevel=4)
