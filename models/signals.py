"""The signal model of Davy and Tourneret, for classes that share a forward model."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro

from latentia.models.forward import Curve
from latentia.models.mixture import ClassMixture, log_membership, sample_log_class_weights
from latentia.models.noise import Noise, Samples
from latentia.models.parts import Array, Part, Value, sample_or_fix, static
from latentia.models.populations import Population


class SignalModel(Part):
    """`noises` holds one noise model for all classes, or one for each. Only the first allows unknown labels."""

    curve: Curve
    noises: tuple[Noise, ...]
    population: Population
    n_classes: int = static()

    def site(self, name: str, noise: int) -> str:
        return f"noise_{name}" if len(self.noises) == 1 else f"noise_{name}_{noise}"

    @property
    def noise_priors(self) -> dict[str, Value]:
        """Every noise parameter by the name of its site."""
        return {
            self.site(name, k): prior for k, noise in enumerate(self.noises) for name, prior in noise.priors.items()
        }

    def noise_values(self, values: dict[str, Array], noise: int) -> dict[str, Array]:
        return {name: values[self.site(name, noise)] for name in self.noises[noise].learnable}

    def samples(self, signals: Array, labels: Array) -> Samples:
        """Signals, with NaN for a missing sample, as the noise of these classes takes them."""
        signals = np.where(self.curve.usable, signals, np.nan)
        limit = np.ones((len(signals), 1))
        limits = {k: found for k, noise in enumerate(self.noises) if (found := noise.limits(signals)) is not None}
        for k, found in limits.items():
            limit = np.where((labels[:, None] == k) | (len(self.noises) == 1), found, limit)
        observed = ~np.isnan(signals)
        filler = np.abs(np.where(observed, signals, 0)).max(1, keepdims=True)
        return Samples(
            np.where(observed, signals, np.where(filler > 0, filler, 1)), observed, limit if limits else None
        )

    def select(self, by_noise: list[Array], label: Array) -> Array:
        """Of one result for each noise model, that of this class."""
        return by_noise[0] if len(by_noise) == 1 else jnp.stack(by_noise)[label]

    def log_noise(self, mean: Array, values: dict[str, Array], samples: Samples, label: Array) -> Array:
        """log p(signal | its mean), for one signal."""
        densities = [
            noise.distribution(mean, samples.limit, **self.noise_values(values, k)).log_prob(samples.value)
            for k, noise in enumerate(self.noises)
        ]
        return jnp.where(samples.observed, self.select(densities, label), 0).sum()

    def log_likelihood(self, coordinates: Array, values: dict[str, Array], samples: Samples, label: Array) -> Array:
        """log p(signal, nuisances | the other coordinates), for one signal; -inf where the model is undefined."""
        total = self.log_noise(self.curve.mean(coordinates), values, samples, label)
        total += self.curve.log_nuisance_prior(coordinates)
        return jnp.where(jnp.isnan(total), -jnp.inf, total)


def signal_program(model: SignalModel, samples: Samples, labels: Array) -> None:
    """F ~ population; a signal's coordinates ~ its class's F; signal ~ noise(forward(coordinates))."""
    curve = model.curve
    mixture = model.population.sample(model.n_classes, curve.n_classed)
    membership = log_membership(labels, sample_log_class_weights(labels, model.n_classes))
    values = {site: sample_or_fix(site, prior) for site, prior in model.noise_priors.items()}

    with numpyro.plate("signal", len(labels)):
        classed = numpyro.sample("coordinates", ClassMixture(mixture, membership))
        nuisances = [
            curve.coordinate(name, numpyro.sample(f"nuisance_{name}", prior))
            for name, prior in list(zip(curve.names, curve.priors, strict=True))[curve.n_classed :]
        ]
        coordinates = numpyro.deterministic("all_coordinates", jnp.column_stack([classed, *nuisances]))
        mean = jax.vmap(curve.mean)(coordinates)

        for k, noise in enumerate(model.noises):
            shared = len(model.noises) == 1
            signal = noise.distribution(mean, samples.limit, **model.noise_values(values, k))
            seen = samples.observed & (shared | (labels[:, None] == k))
            numpyro.sample("signals" if shared else f"signals_{k}", signal.mask(seen).to_event(1), obs=samples.value)
