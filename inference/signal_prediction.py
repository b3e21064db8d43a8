"""New signals: their parameters and the population are both integrated out."""

from typing import NamedTuple

import jax
import numpy as np
from scipy import special

from latentia.inference.problem import Posterior
from latentia.inference.signal_blocks import Batch, Stacks, put_rows, take_rows
from latentia.inference.signal_fit import Fits, on_device, parameters_at, search, settled
from latentia.inference.signal_integrals import CLUSTERS, RUNS, Cloud, Integrand
from latentia.models.forward import Curve
from latentia.models.linalg import outer
from latentia.models.mixture import Mixture
from latentia.models.parts import Array, Part
from latentia.models.samples import Samples
from latentia.models.signals import SignalModel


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


class Effort(NamedTuple):
    tolerance: float  # of the log likelihood of a class that matters
    most_rounds: int
    moments: bool = True  # whether the parameters are wanted; if not, a glance serves for an easy signal
    draws: int = 0  # how many draws of the parameters to keep


USUAL, ROUGH = Effort(0.1, 8, moments=False), Effort(0.3, 1, moments=False)
FOR_MEANS, FOR_INTERVALS = Effort(0.1, 8), Effort(0.05, 8, draws=512)
GLANCE = 0.8
"""The share of the tolerance that a glance must meet, since its few points tell their error only roughly."""
AMPLE = 12
"""With fewer samples a parameter, a likelihood may have tails that a glance would miss."""


class Estimate(NamedTuple):
    """As (signal, ...) arrays for one class, or (signal, class, ...) for several."""

    log_likelihood: Array
    error: Array  # its Monte Carlo standard error
    mean: Array  # of the parameters
    variance: Array
    draws: Array  # (..., draw, parameter)

    @classmethod
    def of(cls, curve: Curve, cloud: Cloud, effort: Effort) -> "Estimate":
        """Without moments, it is as if there were no parameters."""
        weights, values = (
            cloud.weights[:, None],
            parameters_at(curve, cloud.coordinates) if effort.moments else cloud.coordinates[..., :0],
        )
        values = np.where(weights.mT > 0, np.nan_to_num(values), 0).astype(float)
        mean = weights @ values
        variance = weights @ (values - mean) ** 2
        draws = values[cloud.resample(effort.draws)] if effort.draws else values[:, :0]
        return cls(cloud.log_total, cloud.error, mean[:, 0], variance[:, 0], draws)

    def join(self, new: "Estimate", count: int) -> "Estimate":
        """The mean of the `count` rounds behind this estimate and one more."""
        with np.errstate(invalid="ignore"):
            total = np.logaddexp(self.log_likelihood + np.log(count), new.log_likelihood)
            share = np.nan_to_num(np.exp(new.log_likelihood - total))[:, None]
        gap = new.mean - self.mean
        variance = self.variance + share * (new.variance - self.variance + (1 - share) * gap**2)
        # Multiples of the golden ratio pick that share of the draws evenly, and different ones each round.
        replaced = (np.arange(self.draws.shape[1]) * 0.6180339887 + count * 2**0.5) % 1 < share
        return Estimate(
            total - np.log(count + 1),
            np.hypot((1 - share[:, 0]) * self.error, share[:, 0] * new.error),
            self.mean + share * gap,
            variance,
            np.where(replaced[..., None], new.draws, self.draws),
        )


class Fitted(NamedTuple):
    stacks: Stacks
    fits: Fits
    easy: Array  # whether a likelihood is likely to be so near its surrogate that a glance will do

    @classmethod
    def find(cls, model: SignalModel, noise: dict[str, Array], batch: Batch) -> "Fitted":
        fits, counts = search(model, noise, stacks := Stacks(batch)), batch.counts
        long = counts >= AMPLE * len(model.curve.names)
        return cls(stacks, fits, long & settled(model.curve, fits.best, counts) & ~fits.multimodal)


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

    def fit(self, samples: Samples, n_signals: int) -> list[Fitted]:
        """The signals under each noise model."""
        kinds = range(len(self.model.noises))
        return [Fitted.find(self.model, self.noise, Batch(samples, np.full(n_signals, k))) for k in kinds]

    def predict(self, fitted: list[Fitted], seed: int, effort: Effort = FOR_MEANS) -> Estimate:
        """A class gets more work for a signal that has several modes or too large an error, unless it is far behind."""
        fixed = on_device(self.model, self.noise)
        tasks = [
            _Task(Integrand(*fixed, jax.device_put(self.mixture.take(label))), *fitted[label % len(fitted)], seed)
            for label in range(self.model.n_classes)
        ]
        clouds = [task.quick(RUNS if effort.moments else 1) for task in tasks]
        totals = np.maximum([cloud.log_total for cloud in clouds], -1e300)
        tolerances = effort.tolerance * np.exp(np.minimum((totals.max(0) - totals) / 3, 50))
        found = [task.finish(clouds[k], tolerances[k], effort) for k, task in enumerate(tasks)]
        return Estimate(*(np.stack(parts, 1) for parts in zip(*found, strict=True)))

    def strangeness(self, fitted: list[Fitted], log_likelihood: Array, counts: Array) -> Array:
        """(signal, class, 2): how odd the parameters are for the class, and how badly the forward model fits.

        Neither grows with the number of samples. For a Gaussian class and likelihood, the first is a constant plus
        half the squared Mahalanobis distance between them.
        """
        weights = np.exp(self.mixture.log_weights) / self.model.n_classes
        offsets = self.mixture.mean - np.einsum("ck,cki->i", weights, self.mixture.mean)
        spread = np.einsum("ck,ckij->ij", weights, self.mixture.tril @ self.mixture.tril.mT + outer(offsets))
        dim, found = len(spread), []
        for best in (one.fits.best for one in fitted):
            loc, root, whiten = (x.astype(float) for x in best.surrogate)
            white = (whiten @ (best.mode - loc)[..., None])[..., 0]
            covariance = root[:, :dim] @ root[:, :dim].mT + spread
            widths = np.log(np.diagonal(root, 0, 1, 2)).sum(1) - np.linalg.slogdet(covariance)[1] / 2
            ceiling = best.log_likelihood + widths + ((white**2).sum(1) + (best.mode[:, dim:] ** 2).sum(1)) / 2
            found.append((ceiling, best.excess(counts)))
        ceiling, misfit = np.broadcast_to(np.transpose(found, (1, 2, 0)), (2, *log_likelihood.shape))
        return np.stack([ceiling - log_likelihood, misfit], -1)


class _Task(NamedTuple):
    """Some signals' integrals for one class."""

    integrand: Integrand
    stacks: Stacks
    fits: Fits
    easy: Array
    seed: int

    def take(self, rows: Array) -> "_Task":
        return self._replace(stacks=self.stacks.take(rows), fits=take_rows(self.fits, rows), easy=self.easy[rows])

    def quick(self, runs: int) -> Cloud:
        rng = np.random.default_rng([self.seed, 0, runs])
        return self.integrand.quick(rng, self.stacks, self.fits.best.surrogate, runs)

    def finish(self, cloud: Cloud, tolerance: Array, effort: Effort) -> Estimate:
        """From the first quick cloud."""
        if effort.moments:
            return self._refine(cloud, tolerance, effort)
        found = Estimate.of(self.integrand.model.curve, cloud, effort)
        if len(rows := np.flatnonzero((cloud.error > GLANCE * tolerance) | ~self.easy)):
            rest = self.take(rows)
            put_rows(found, rows, rest._refine(rest.quick(RUNS), tolerance[rows], effort))
        return found

    def _refine(self, cloud: Cloud, tolerance: Array, effort: Effort) -> Estimate:
        found = Estimate.of(self.integrand.model.curve, cloud, effort)
        rows = np.flatnonzero((np.maximum(found.error, effort.draws > 0) > tolerance) | self.fits.multimodal)
        cloud = take_rows(cloud, rows)
        for count in range(effort.most_rounds):
            if not len(rows):
                break
            rest, rng = self.take(rows), np.random.default_rng([self.seed, 1, count])
            cloud = self.integrand.thorough(rng, rest.stacks, rest.fits, cloud)
            joined = Estimate.of(self.integrand.model.curve, cloud, effort)
            if count:
                joined = take_rows(found, rows).join(joined, count)
            put_rows(found, rows, joined)
            rows, cloud = take_rows((rows, cloud), joined.error > tolerance[rows])
        return found
