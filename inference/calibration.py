"""Probabilities that allow for a wrong model: its own, softened, and averaged with those of plainer classifiers.

An average can't be surer than its members agree, which guards against the sure mistakes of any one of them.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from latentia.inference.observed import one_thread
from latentia.models.parts import Array

KNEE = 4.0
"""Log likelihood ratios count in full up to about this, and logarithmically beyond, where only tails decide them."""
POWER_DEVIATION = 0.3
LEAST_DOUBT, DOUBT_SHARE = 6.0, 0.1
"""The weights' prior counts as this many signals, plus this share of the held-out ones.

It never fades, since new data may differ from the training data in ways that no fold can show.
"""


class Evidence(NamedTuple):
    log_likelihood: Array  # (signal, class), the model's
    votes: Array  # (signal, member, class), the discriminants' probabilities
    reliability: Array  # (signal,), of those


class Calibration(NamedTuple):
    power: float  # of the model's likelihood
    weights: Array  # of the model, the forest and the logistic regression
    log_prior: Array  # the training frequencies, under which the members are averaged

    @classmethod
    @one_thread
    def fit(cls, held_out: Evidence, labels: Array, log_prior: Array, misfit: float) -> "Calibration":
        """`misfit`, in nats a sample, is how far the forward model is seen to fail. It lowers the model's weight."""
        trust = 0.92 / (1 + (misfit / 0.1) ** 2)
        prior = np.array([trust, (1 - trust) / 2, (1 - trust) / 2])
        doubt = LEAST_DOUBT + DOUBT_SHARE * len(labels)

        def at(free: Array) -> Calibration:
            return cls(float(np.exp(free[0])), special.softmax(np.log(prior) + np.r_[0, free[1:]]), log_prior)

        def loss(free: Array) -> float:
            found = at(free)
            own = found.log_probabilities(held_out)[np.arange(len(labels)), labels]
            return (free[0] / POWER_DEVIATION) ** 2 / 2 - doubt * prior @ np.log(found.weights) - own.sum()

        return at(optimize.minimize(loss, np.zeros(3), method="L-BFGS-B", bounds=[(-12, 12)] * 3).x)

    def log_probabilities(self, evidence: Evidence) -> Array:
        log_likelihood = np.maximum(evidence.log_likelihood, -1e300)
        gaps = self.power * (log_likelihood.max(1, keepdims=True) - log_likelihood)
        own = special.log_softmax(self.log_prior - KNEE * np.arcsinh(gaps / KNEE), 1)
        others = evidence.reliability[:, None] * self.weights[1:]
        with np.errstate(divide="ignore"):
            return np.logaddexp(
                own + np.log1p(-others.sum(1, keepdims=True)), np.log((others[..., None] * evidence.votes).sum(1))
            )

    def scores(self, evidence: Evidence) -> Array:
        """What stands for the log likelihood, so that any class prior can be added. It is -inf where no class fits."""
        possible = np.isfinite(evidence.log_likelihood).any(1, keepdims=True)
        return np.where(possible, self.log_probabilities(evidence) - self.log_prior, -np.inf)

    def __repr__(self) -> str:
        shares = "the model {:.0%}, a forest {:.0%}, a logistic regression {:.0%}".format(*self.weights)
        return f"{shares}; the model's likelihood to the power {self.power:.2f}"
