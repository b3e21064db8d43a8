"""The classifier for dissimilarities."""

from typing import Any, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from latentia.classifier import LatentClassifier
from latentia.inference.alignment import align
from latentia.inference.distance_prediction import DistancePredictor
from latentia.inference.distance_sampler import DistanceProblem
from latentia.inference.engines import Engine
from latentia.inference.integrals import Prediction
from latentia.matrices import read_new, read_training
from latentia.models.distances import DistanceError, DistanceModel
from latentia.models.parts import Array, require_count
from latentia.models.populations import Gaussian, Population
from latentia.report import Variable, inference_data, population_variables
from latentia.validation import choose_part


class DissimilarityClassifier(LatentClassifier):
    """Classifies objects of which only noisy distances are known.

    Parameters
    ----------
    n_components : the number of hidden coordinates.
    error : a `DistanceError`. By default, one scale within classes and one between them.
    population : how each class's coordinates are spread. `Gaussian()` by default.
    inference : `Gibbs()` by default, `NUTS()` or `PlugIn()`.
    class_prior : the training frequencies by default, "uniform", or a mapping. It can change without a refit.
    random_state : a seed. The same one gives the same answer.
    """

    metric = "precomputed"

    def __init__(
        self,
        n_components: int = 2,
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
        tags.input_tags.pairwise = tags.input_tags.positive_only = True
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from a square matrix, NaN where missing. A label of None or NaN marks an unlabelled object."""
        matrix = read_training(self, X)
        labels = self._begin_fit(y, len(matrix))
        require_count("n_components", self.n_components, 1)
        error = choose_part("error", self.error, DistanceError, DistanceError(), "lt.DistanceError()")
        population = choose_part("population", self.population, Population, Gaussian(), "lt.Gaussian()")
        self.unit_ = float(np.median(matrix[matrix > 0]))
        model = DistanceModel(error, population, len(self.classes_), int(self.n_components))

        problem, posterior = self._engine.run(
            DistanceProblem.build(model, matrix / self.unit_, labels), self._seed, population
        )
        posterior = align(posterior, problem.coordinates[: len(labels)])
        self._model, self.program_ = problem.model, problem.program
        self._predictor = DistancePredictor.build(problem.model.error, posterior)

        draws, error = posterior.draws, problem.model.error
        within = {"shared": [], "within_between": ["within"], "per_class": [f"within {c}" for c in self.classes_]}[
            error.scale
        ]
        axes = {"object": np.arange(len(labels)), "component": np.arange(model.dim)}
        variables = {
            "coordinates": Variable(self.unit_ * draws.coordinates, axes),
            "error_scale": Variable(
                self.unit_ * (error.floor + draws.noise["error_excess"]),
                {"scale": [*within, "between" if within else "shared"]},
            ),
        }
        self.idata_ = inference_data(variables | population_variables(draws, self.classes_))

        def rows(index: Array) -> Array:
            return np.where(index[:, None] == np.arange(len(labels)), np.nan, matrix[index])

        return self._end_fit(labels, draws.labels, [("", problem, posterior)], rows)

    def _read_new(self, X: Any) -> Array:
        return read_new(self, X)

    def _predict(self, data: Array) -> Prediction:
        found = self._predictor.predict(data / self.unit_, self._seed)
        log_jacobian = (~np.isnan(data)).sum(1, keepdims=True) * np.log(self.unit_)
        return Prediction(found.log_likelihood - log_jacobian, found.mean * self.unit_)

    def transform(self, X: Any) -> Array:
        """Each object's posterior mean coordinates, in the frame and the units of `idata_`."""
        return self._mean_coordinates(X)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of the coordinates."""
        check_is_fitted(self)
        return np.array([f"component{k}" for k in range(self._model.dim)], dtype=object)

    def _describe(self) -> list[str]:
        model = self._model
        return [
            f"coordinates: {model.dim}, with priors in units of the typical distance, {self.unit_:.4g}",
            f"error: {model.error!r}",
            f"population: {model.population!r}",
        ]
