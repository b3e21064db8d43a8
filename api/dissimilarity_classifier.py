"""The classifier for dissimilarities."""

import gc
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import sparse, stats
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from latentia.classifier import Assessment, LatentClassifier
from latentia.ids import align_columns, align_square, align_values
from latentia.inference.alignment import align
from latentia.inference.batches import join_rows
from latentia.inference.distance_novelty import DistanceNovelty
from latentia.inference.distance_prediction import DistancePredictor
from latentia.inference.distance_sampler import DistanceProblem
from latentia.inference.engines import Engine, Gibbs
from latentia.inference.integrals import Prediction
from latentia.inference.observed import Matrix, mapped, rescaled, row_slices, row_sums, rows_of, upper_pairs
from latentia.inference.pairs import SparsePairs
from latentia.inference.problem import Draw, Posterior, Problem
from latentia.inference.variants import Selection, Survey
from latentia.labels import encode_groups
from latentia.matrices import expand_condensed, read_new, read_training, refuse_similarities, typical_distance
from latentia.memory import require_for_draws, require_for_matrix
from latentia.models.distances import DistanceError, DistanceModel, distance_program
from latentia.models.parts import Array, require_count
from latentia.models.populations import Gaussian, Population
from latentia.report import (
    Variable,
    describe_choice,
    inference_data,
    population_variables,
    sampler_statistics,
    variants_table,
)
from latentia.validation import choose_part


class DissimilarityClassifier(LatentClassifier):
    """Classifies objects of which only noisy distances are known.

    Parameters
    ----------
    n_components : the number of hidden coordinates. With "auto", probabilities come from a stack of variants weighted
        by held-out prediction, and the leading variant is sampled. With a number up to 8, they come from
        the sampled model; with a larger one, from the stack of the variants that have that dimension.
    error : a `DistanceError`. What it leaves out is chosen from the data.
    population : how each class's coordinates are spread. Left out: `Gaussian()`, and with "auto" also
        `DirichletProcess()`. A prior given by hand is honoured by sampling alone, so it turns the stack off.
    inference : `Gibbs()` by default, with a budget of sweeps that suits the matrix's size; `NUTS()`; or `PlugIn()`.
    class_prior : the training frequencies by default, "uniform", or a mapping. It can change without a refit.
    random_state : a seed. The same one gives the same answer.
    """

    metric = "precomputed"

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        error: DistanceError | None = None,
        population: Population | None = None,
        inference: Engine | None = None,
        class_prior: Any = None,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.error = error
        self.population = population
        self.inference = inference
        self.class_prior = class_prior
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = tags.input_tags.sparse = True
        return tags

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Learn from a square matrix, dense or sparse, or from a condensed vector. NaN is a missing pair.

        A label of None or NaN marks an unlabelled object. Objects with the same `groups` value, such as one subject's,
        are held out together. A DataFrame's columns, and labels and groups that are Series, are matched by id.
        """
        self._forget()
        require_for_matrix(X, self.n_components, self.inference)
        X, self.ids_ = align_square(X)
        matrix = read_training(self, X, self.ids_)
        labels = self._begin_fit(align_values(y, self.ids_, "y"), matrix.shape[0])
        groups = encode_groups(align_values(groups, self.ids_, "groups"), len(labels))
        self.unit_, self._sparse = typical_distance(matrix), sparse.issparse(matrix)
        scaled = rescaled(matrix, self.unit_)
        self._grouped, self._novelty = len(np.unique(groups)) < len(groups), DistanceNovelty.build(scaled, groups)

        problem, posterior, drawn = self._sample(scaled, groups)
        self._model, self._predictor = problem.model, DistancePredictor.build(problem.model.error, posterior)
        gc.collect(0)  # JAX lets go of the pairs only at a collection, and idata_ is about to need their room
        self.idata_ = inference_data(
            self._variables(posterior.draws),
            predictions=self._drawn_classes(posterior.draws),
            sample_stats=sampler_statistics(posterior.draws),
            **_data_groups(*upper_pairs(matrix)),
        )
        self.program_ = program_of(self)
        return self._end_fit(labels, drawn, [("", problem, posterior)], partial(rows_of, matrix))

    def _select(self, scaled: Matrix, groups: Array) -> Selection:
        dim, population, error = self._declared()
        survey = Survey.build(scaled, dim, error)
        refuse_similarities(survey.spectrum.eigenvalues)
        self.non_euclidean_, self.outlier_share_ = survey.spectrum.non_euclidean, survey.completion.outlier_share

        selection = Selection.build(survey, self._labels, groups, dim, population)
        self.n_components_, self.variants_ = selection.leader.dim, variants_table(selection)
        self._choice = describe_choice(selection, self.variants_, self._grouped)
        alone = None if selection.stacked else selection.training.variants.index(selection.leader)
        self._held_out_scores = selection.ranking.held_out.combined(len(groups), alone)
        return selection

    def _sample(self, scaled: Matrix, groups: Array) -> tuple[Problem, Posterior, Array]:
        """The leader, without its pairs; its posterior; and the (chain, draw, object) labels that are believed.

        The anchors' rows and the pairs are each about as large as the matrix, and go as soon as they can.
        """
        selection, labels = self._select(scaled, groups), self._labels
        problem, population, stacked = selection.problem(scaled), selection.population, selection.stacked
        if self.inference is None:
            self._engine = _default_engine(problem, stacked)
        require_for_draws(len(labels), self.n_components_, self._engine)

        # Labels that meet in their pairs' scales are best inferred jointly, and then tell the stack of those scales.
        restack = selection.stack if stacked and problem.labels_couple else None
        self._stack = selection.stack(labels) if stacked and restack is None else None
        del selection
        sampled, posterior = self._engine.run(problem, self._seed, population)
        posterior = align(posterior, problem.coordinates[: len(labels)])
        drawn = posterior.draws.labels if self._stack is None else labels[None, None]
        if restack is not None:
            self._stack = restack(stats.mode(drawn, axis=(0, 1)).mode)
        return sampled.replace(pairs=None), posterior, drawn

    def _declared(self) -> tuple[int | None, Population | None, DistanceError]:
        if not (isinstance(self.n_components, str) and self.n_components == "auto"):
            require_count('n_components, unless "auto",', self.n_components, 1)
        choose_part("population", self.population, Population, Gaussian(), "lt.Gaussian()")
        error = choose_part("error", self.error, DistanceError, DistanceError(), "lt.DistanceError()")
        return None if self.n_components == "auto" else int(self.n_components), self.population, error

    @property
    def _coordinate_unit(self) -> float:
        return self._model.error.transform(self.unit_)

    @property
    def _objects(self) -> pd.Index:
        return pd.RangeIndex(len(self._labels)) if self.ids_ is None else self.ids_

    def _variables(self, draws: Draw) -> dict[str, Variable]:
        error, unit = self._model.error, self._coordinate_unit
        scales = unit * (error.floor + draws.noise["error_excess"])
        return {
            "coordinates": Variable(
                unit * draws.coordinates, {"object": self._objects, "component": np.arange(self._model.dim)}
            ),
            "error_scale": Variable(scales, {"scale": error.scale_names(self.classes_)}),
        } | population_variables(draws, self.classes_)

    def _drawn_classes(self, draws: Draw) -> dict[str, Variable]:
        if not (drawn := (self._labels < 0) & (draws.labels[0, 0] >= 0)).any():
            return {}
        return {"class_index": Variable(draws.labels[..., drawn], {"object": self._objects[drawn]})}

    def _read_new(self, X: Any) -> Matrix:
        return read_new(self, align_columns(X, self.ids_), self.ids_, as_sparse=self._sparse)

    def _predict(self, data: Matrix) -> Prediction:
        scaled = rescaled(data, self.unit_)
        return join_rows(self._predict_scaled(scaled[rows]) for rows in row_slices(data.shape[0], 1024))

    def _predict_scaled(self, scaled: Matrix) -> Prediction:
        error, unit = self._model.error, self._coordinate_unit
        found = self._predictor.predict(mapped(error.transform, scaled), self._seed)
        log_jacobian = row_sums(mapped(lambda values: error.log_slope(values) - np.log(self.unit_), scaled))
        return Prediction(found.log_likelihood + log_jacobian[:, None], unit * found.mean, unit**2 * found.variance)

    def _assess(self, data: Matrix) -> Assessment:
        """The stack has no Monte Carlo error, and that of the sampled model is not estimated."""
        scaled = rescaled(data, self.unit_)
        scores = self._predict(data).log_likelihood if self._stack is None else self._stack.score(scaled)
        errors = np.full(scores.shape, np.nan if self._stack is None else 0.0)
        return Assessment(scores, errors, self._novelty.percentile(scaled))

    def transform(self, X: Any, return_std: bool = False) -> Array:
        """Each object's posterior mean coordinates, in the frame of `idata_`, and on request their deviations."""
        mean, deviation = self._coordinates(X)
        return (mean, deviation) if return_std else mean

    def fit_transform(self, X: Any, y: Any = None, **options: Any) -> Array:
        """Fit, then transform the training objects as if they were new."""
        return super().fit_transform(expand_condensed(X), y, **options)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of the coordinates."""
        check_is_fitted(self)
        return np.array([f"component{k}" for k in range(self.n_components_)], dtype=object)

    def _describe(self) -> list[str]:
        return [
            f"typical distance: {self.unit_:.4g}, the unit of the priors below",
            *self._choice,
            f"sampled: {self.n_components_} coordinates",
            f"error: {self._model.error!r}",
            f"population: {self._model.population!r}",
        ]

    def _convergence_note(self) -> str:
        if self._stack is None:
            return ""
        return " This bears on idata_, transform and the likelihoods; predicted probabilities come from the stack."


def _data_groups(first: Array, second: Array, distances: Array) -> dict[str, dict[str, Variable]]:
    pair = {"pair": range(len(first))}
    ends = {"first": Variable(first, pair), "second": Variable(second, pair)}
    return {"observed_data": {"distances": Variable(distances, pair)}, "constant_data": ends}


def program_of(model: DissimilarityClassifier) -> Callable[[], None]:
    """It shares its data with `idata_`, and converts them only when it runs."""
    ends, observed = model.idata_["constant_data"], model.idata_["observed_data"]["distances"].values
    pairs = ends["first"].values, ends["second"].values, observed
    return partial(_program, model._model, model.unit_, pairs, model._labels)


def _program(model: DistanceModel, unit: float, pairs: tuple[Array, ...], labels: Array) -> None:
    first, second, observed = pairs
    distances = model.error.transform(observed.astype(float) / unit).astype(jnp.result_type(float))
    distance_program(model, first.astype(int), second.astype(int), distances, labels)


def _default_engine(problem: DistanceProblem, stacked: bool) -> Gibbs:
    """A budget of sweeps that shrinks as they get dearer. It is a tenth as large when a stack makes the predictions."""
    n, dim = problem.n_objects, problem.model.dim
    work = 2e5 + (problem.degrees.sum() * dim if isinstance(problem.pairs, SparsePairs) else n**2) + n * dim**3 / 32
    sweeps = int(np.clip((6e8 if stacked else 6e9) / work, 60, 10_000))
    return Gibbs(warmup=min(200, sweeps // 2), max_sweeps=sweeps)
