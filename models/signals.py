"""The signal model of Davy and Tourneret, for classes that share a forward model."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
import numpyro

from latentia.models.forward import Curve
from latentia.models.mixture import ClassMixture, log_membership, sample_log_class_weights
from latentia.models.noise import Noise
from latentia.models.parts import Array, Part, Value, sample_or_fix, static
from latentia.models.populations import Population
from latentia.models.samples import Samples, Table


class SignalModel(Part):
    """`noises` holds one noise model for all classes, or one for each. Only the first allows unknown labels.

    Methods take (signal, parameter) coordinates, the shared noise `values` by site, and each signal's class.
    """

    curve: Curve
    noises: tuple[Noise, ...]
    population: Population
    n_classes: int = static()

    def site(self, name: str, noise: int) -> str:
        return f"noise_{name}" if len(self.noises) == 1 else f"noise_{name}_{noise}"

    @property
    def noise_priors(self) -> dict[str, Value]:
        """Every noise parameter that signals share, by the name of its site."""
        return {
            self.site(name, k): prior
            for k, noise in enumerate(self.noises)
            for name, prior in noise.priors.items()
            if name != noise.own_level
        }

    def marks(self, table: Table) -> dict[str, Array]:
        """Each noise model's marks, by the name of a site."""
        return {self.site(name, k): x for k, noise in enumerate(self.noises) for name, x in noise.marks(table).items()}

    def noise_arguments(
        self, k: int, parameters: dict[str, Array], values: dict[str, Array], samples: Samples
    ) -> tuple[Samples, dict[str, Array]]:
        """The samples with noise model k's own marks, and its parameters' values."""
        noise, names = self.noises[k], {site.split("_")[1] for site in samples.marks}
        marks = {name: samples.marks[self.site(name, k)] for name in names if self.site(name, k) in samples.marks}
        return samples._replace(marks=marks), {
            name: parameters[f"noise_{name}"][:, None] if name == noise.own_level else values[self.site(name, k)]
            for name in noise.priors
        }

    def chunk_parameters(self, coordinates: Array, samples: Samples) -> dict[str, Array]:
        return self.curve.named(samples.spread(coordinates))

    def mean(self, coordinates: Array, samples: Samples) -> Array:
        """The noiseless (chunk, sample) values."""
        return self.curve.mean(self.chunk_parameters(coordinates, samples), samples)

    def by_noise(
        self, work: Callable[..., Array], coordinates: Array, values: dict[str, Array], samples: Samples, labels: Array
    ) -> Array:
        """`work(noise, samples, values)` under each signal's own noise model, as (chunk, sample) with 0 in the gaps."""
        parameters, found = self.chunk_parameters(coordinates, samples), jnp.zeros(())
        for k, noise in enumerate(self.noises):
            result = work(noise, *self.noise_arguments(k, parameters, values, samples))
            found = jnp.where(self.served(k, samples, labels), result, found)
        return found

    def served(self, k: int, samples: Samples, labels: Array) -> Array:
        """The samples that noise model k accounts for."""
        return samples.observed if len(self.noises) == 1 else samples.observed & (samples.spread(labels) == k)[:, None]

    def log_noise(
        self, mean: Array, coordinates: Array, values: dict[str, Array], samples: Samples, labels: Array
    ) -> Array:
        """log p(sample | its mean), as (chunk, sample)."""

        def density(noise: Noise, samples: Samples, values: dict[str, Array]) -> Array:
            return noise.distribution(mean, samples, **values).log_prob(samples.value)

        return self.by_noise(density, coordinates, values, samples, labels)

    def root_information(
        self, mean: Array, coordinates: Array, values: dict[str, Array], samples: Samples, labels: Array
    ) -> Array:
        """About one over each sample's deviation, as (chunk, sample)."""

        def root(noise: Noise, samples: Samples, values: dict[str, Array]) -> Array:
            return noise.root_information(mean, samples, **values)

        return self.by_noise(root, coordinates, values, samples, labels)

    def log_likelihood(self, coordinates: Array, values: dict[str, Array], samples: Samples, labels: Array) -> Array:
        """Each log p(signal, nuisances | the other coordinates); -inf where the model is undefined."""
        densities = self.log_noise(self.mean(coordinates, samples), coordinates, values, samples, labels)
        total = samples.total(densities.sum(1), len(coordinates)) + self.curve.log_nuisance_prior(coordinates)
        return jnp.where(jnp.isnan(total), -jnp.inf, total)


def signal_program(model: SignalModel, samples: Samples, labels: Array, batch: int | None = None) -> None:
    """F ~ population; a signal's coordinates ~ its class's F; signal ~ noise(forward(coordinates)).

    With `batch`, a random set of that many signals stands for them all.
    """
    curve, n = model.curve, len(labels)
    mixture = model.population.sample(model.n_classes, curve.n_classed)
    log_class_weights = sample_log_class_weights(labels, model.n_classes)
    values = {site: sample_or_fix(site, prior) for site, prior in model.noise_priors.items()}

    with numpyro.plate("signal", n, subsample_size=batch) as rows:
        if len(rows) < n:
            samples, labels = samples.gather(rows), jnp.asarray(labels)[rows]
        classed = numpyro.sample("coordinates", ClassMixture(mixture, log_membership(labels, log_class_weights)))
        nuisances = [
            curve.coordinate(name, numpyro.sample(f"nuisance_{name}", prior))
            for name, prior in list(zip(curve.names, curve.priors, strict=True))[curve.n_classed :]
        ]
        coordinates = numpyro.deterministic("all_coordinates", jnp.column_stack([classed, *nuisances]))

    parameters = model.chunk_parameters(coordinates, samples)
    mean = curve.mean(parameters, samples)
    with numpyro.plate("chunk", len(mean)), numpyro.handlers.scale(scale=np.divide(n, len(rows))):
        for k, noise in enumerate(model.noises):
            marked, own = model.noise_arguments(k, parameters, values, samples)
            signal = noise.distribution(mean, marked, **own).mask(model.served(k, samples, labels)).to_event(1)
            numpyro.sample("signals" if len(model.noises) == 1 else f"signals_{k}", signal, obs=samples.value)
