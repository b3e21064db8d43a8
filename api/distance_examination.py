"""A fitted `DissimilarityClassifier` beside its distances. Draws and data are read from `idata_`."""

from collections.abc import Hashable, Iterator
from typing import ClassVar

import jax
import numpy as np
import numpyro
import xarray as xr

from latentia.examination import Examination, Meaning, Snapshots
from latentia.inference.distance_residuals import Configuration, Listed, discrepancies, fitted
from latentia.inference.random import make_key
from latentia.models.parts import Array
from latentia.report import Variable, dataset

MOST_PAIRS = 100_000
"""Statistics use a random sample of this many pairs, and passes over all pairs take this many at a time."""


class DistanceExamination(Examination):
    noun = "object"
    meanings: ClassVar = {
        "stress": Meaning(
            "the distances lie further from the fit than their error allows",
            "the error is overstated, as it is by its floor when distances are exact",
        ),
        "tails": Meaning(
            'the errors have heavier tails than the model\'s; try tails="student"',
            'the errors have lighter tails than the model\'s; try tails="normal"',
        ),
        "within classes": Meaning(
            'errors within classes are understated; try scale="within_between"',
            'errors within classes are overstated; try scale="within_between"',
        ),
        "between classes": Meaning("errors between classes are understated", "errors between classes are overstated"),
        "trend": Meaning(
            "long distances are fitted too short, and short ones too long; try a lower power",
            "short distances are fitted too short, and long ones too long; try more components or a higher power",
        ),
        "object bias": Meaning("some objects are too far from all others, or too near; try more components", None),
    }

    @property
    def n_pairs(self) -> int:
        return self.model.idata_["observed_data"].sizes["pair"]

    def pairs(self, which: Array | slice) -> Listed:
        """In the model's units."""
        ends, observed = self.model.idata_["constant_data"], self.model.idata_["observed_data"]["distances"]
        distances = self.model._model.error.transform(observed.values[which].astype(float) / self.model.unit_)
        return Listed(ends["first"].values[which].astype(int), ends["second"].values[which].astype(int), distances)

    def sample(self, most: int) -> Listed:
        chosen = np.random.default_rng(0).choice(self.n_pairs, min(most, self.n_pairs), replace=False, shuffle=False)
        return self.pairs(np.sort(chosen))

    def configuration(self, place: tuple[int, int]) -> Configuration:
        """One posterior draw, in the model's units."""
        posterior, labels = self.model.idata_["posterior"], self.classes
        if "predictions" in self.model.idata_:
            labels[self.model._labels < 0] = self.model.idata_["predictions"]["class_index"].values[place]
        coordinates, scales = (posterior[name].values[place] for name in ("coordinates", "error_scale"))
        return Configuration(coordinates / self.model._coordinate_unit, scales / self.model._coordinate_unit, labels)

    def fitted(self, place: tuple[int, int], pairs: Listed) -> tuple[Array, Array]:
        return jax.device_get(fitted(self.model._model.error, self.configuration(place), pairs))

    def distances(self, transformed: Array) -> Array:
        """From the model's units to the user's."""
        return self.model.unit_ * np.asarray(transformed) ** (1 / self.model._model.error.power)

    def held_out_source(self) -> str:
        return "a closed-form stand-in for the sampled model" if self.model._stack is None else "the stack"

    def discrepancies(self, count: int) -> Iterator[dict[str, Array]]:
        pairs, keys = jax.device_put(self.sample(MOST_PAIRS)), jax.random.split(make_key(self.model._seed), count)
        for key, place in zip(keys, self.places(count), strict=True):
            yield jax.device_get(discrepancies(self.model._model.error, key, self.configuration(place), pairs))

    def misfit(self) -> Array:
        totals, counts = np.zeros((2, len(self.classes)))
        for start in range(0, self.n_pairs, MOST_PAIRS):
            pairs = self.pairs(slice(start, start + MOST_PAIRS))
            fits = (self.fitted(place, pairs) for place in self.places(4))
            squares = np.mean([((pairs.distances - true) / scale) ** 2 for true, scale in fits], 0)
            for end in pairs[:2]:
                totals += np.bincount(end, squares, len(totals))
                counts += np.bincount(end, None, len(counts))
        return np.sqrt(totals / counts)

    def snapshots(self) -> list[Snapshots]:
        draws, n = self.model._predictor.draws, len(self.classes)
        return [Snapshots(np.arange(len(self.model.classes_)), np.arange(n), draws.coordinates[:, :n], draws.mixture)]

    def _by_pair(self, values: Array) -> dict[str, Variable]:
        return {"distances": Variable(np.asarray(values, np.float32), {"pair": range(self.n_pairs)})}

    def prior(self, count: int) -> tuple[dict[str, Variable], dict[str, Variable]]:
        program = numpyro.handlers.uncondition(self.model.program_)
        sites = jax.device_get(numpyro.infer.Predictive(program, num_samples=count)(jax.random.key(self.model._seed)))
        posterior, variables = self.model.idata_["posterior"], {}
        for name in ("coordinates", "error_scale", "concentration"):
            if name in sites:
                unit = 1 if name == "concentration" else self.model._coordinate_unit
                variables[name] = Variable(
                    unit * sites[name][None], {a: posterior[a] for a in posterior[name].dims[2:]}
                )
        return variables, self._by_pair(self.distances(sites["distances"][None]))

    def _sites(self, draws: Array) -> dict[str, Array]:
        """The sites on which the program's distances depend, as (chain, draw, ...) arrays."""
        chains = self.model.idata_["posterior"].sizes["chain"]
        found = [self.configuration((chain, draw)) for chain in range(chains) for draw in draws]
        coordinates, scales, labels = (
            np.reshape(x, (chains, len(draws), *x[0].shape)) for x in zip(*found, strict=True)
        )
        return {
            "coordinates": coordinates,
            "error_excess": np.maximum(scales - self.model._model.error.floor, 1e-12),
            "unknown_labels": labels[..., self.model._labels < 0],
        }

    def posterior_predictive(self, draws: Array) -> xr.Dataset:
        program = numpyro.handlers.uncondition(self.model.program_)
        simulate = numpyro.infer.Predictive(program, self._sites(draws), return_sites=["distances"], batch_ndims=2)
        found = self.distances(simulate(jax.random.key(self.model._seed))["distances"])
        return dataset(self._by_pair(found)).assign_coords(draw=draws)

    def log_likelihood(self, draws: Array) -> xr.Dataset:
        """Of each pair given its objects' coordinates, as a density of the user's distances."""
        error, sites, pairs = self.model._model.error, self._sites(draws), self.pairs(slice(None))
        program = numpyro.handlers.seed(self.model.program_, 0)
        found = numpyro.infer.log_likelihood(program, sites, batch_ndims=2)["distances"]
        log_slope = error.log_slope(pairs.distances ** (1 / error.power)) - np.log(self.model.unit_)
        return dataset(self._by_pair(np.asarray(found) + log_slope.astype(np.float32))).assign_coords(draw=draws)

    def measure(self) -> Hashable:
        return float(self.model._model.error.power)
