"""New signals: their parameters and the population are both integrated out."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from latentia.inference.batches import map_blocks
from latentia.inference.integrals import Prediction, average, integrate
from latentia.inference.problem import Posterior
from latentia.inference.random import make_key
from latentia.inference.signal_fit import BLOCK, fit_signals
from latentia.models.mixture import Mixture
from latentia.models.parts import Array, Part
from latentia.models.signals import SignalModel

CLUSTERS = 1024
POINTS = 64


def pool(mixtures: Mixture, size: int) -> Mixture:
    """One (class, cluster) mixture for the mean of many draws, cut down to `size` clusters without bias.

    Clusters are kept by the square root of their weight, and reweighted: the light ones, which stand for the chance
    of a new cluster, make the tails.
    """
    n_draws, n_classes = mixtures.log_weights.shape[:2]
    joined = Mixture(*(np.moveaxis(x, 0, 1).reshape(n_classes, -1, *x.shape[3:]) for x in mixtures))
    log_weights = joined.log_weights.astype(float) - np.log(n_draws)
    log_chance = special.log_softmax(log_weights / 2, axis=1)
    kept = np.stack([np.searchsorted(np.cumsum(np.exp(row)), (np.arange(size) + 0.5) / size) for row in log_chance])
    index = np.arange(n_classes)[:, None], kept
    return joined.take(index)._replace(log_weights=special.log_softmax((log_weights - log_chance)[index], axis=1))


class SignalPredictor(Part):
    """The noise parameters, which all of the training samples pin down, stand at their posterior means."""

    model: SignalModel
    noise: dict[str, Array]
    mixture: Mixture

    @classmethod
    def build(cls, model: SignalModel, posterior: Posterior) -> "SignalPredictor":
        assert posterior.snapshots.mixture is not None
        noise = {site: values.mean() for site, values in posterior.draws.noise.items()}
        return cls(model.replace(population=None), noise, pool(posterior.snapshots.mixture, CLUSTERS))

    def predict(self, signals: Array, seed: int) -> Prediction:
        """Means are of the physical parameters. Every signal gets the same random numbers, whatever its batch."""
        n_noises, key, parts = len(self.model.noises), make_key(seed), []
        for noise in range(n_noises):
            labels = np.full(len(signals), noise)
            samples = self.model.samples(signals, labels)
            surrogate = fit_signals(self.model, self.noise, samples, labels).surrogate
            served = self.replace(mixture=self.mixture.take(slice(None) if n_noises == 1 else [noise]))
            parts.append(
                map_blocks(partial(_predict_block, jax.device_put(served), key), (samples, labels, surrogate), BLOCK)
            )
        return Prediction(*(np.concatenate(columns, 1, dtype=float) for columns in zip(*parts, strict=True)))


@jax.jit
def _predict_block(predictor: SignalPredictor, key: Array, rows: tuple) -> Prediction:
    model = predictor.model

    def predict(mixture: Mixture, row: tuple) -> Prediction:
        samples, label, surrogate = row
        log_likelihood = jax.vmap(lambda x: model.log_likelihood(x, predictor.noise, samples, label))
        points, log_weights = integrate(key, log_likelihood, surrogate, mixture, POINTS)
        return average(model.curve.parameters(points), log_weights)

    by_class = jax.lax.map(lambda mixture: jax.vmap(partial(predict, mixture))(rows), predictor.mixture)
    return jax.tree.map(lambda x: jnp.swapaxes(x, 0, 1), by_class)
