"""Choosing and stacking variants of the distance model by how well they predict held-out labels."""

from collections.abc import Iterator
from hashlib import blake2b
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse, special
from scipy.sparse import csgraph

from latentia.inference.completion import Completion, Rows
from latentia.inference.members import Members, Seen, Variant
from latentia.inference.observed import Matrix, by_rows, count_seen, one_thread, row_slices
from latentia.inference.threads import in_threads
from latentia.models.parts import Array

FOLDS = 10
MOST_HELD_OUT = 5000
"""Folds stop once this many objects have been scored."""
MOST_THREADS = 4
"""Each fold in progress takes up to 100 MB."""
PENALTY = 32.0
"""Each weight has a normal prior of deviation 1/8."""
LONE_PENALTY = 1.0


def _mean_by(index: Array, values: Array) -> Array:
    return np.bincount(index, values) / np.bincount(index)


def deal_folds(keys: Array, labels: Array, groups: Array, n_folds: int = FOLDS) -> Array:
    """Whole groups, sorted by class and by key, are dealt out in turn. No order of rows or name of a class matters."""
    groups, labels = (np.unique(x, return_inverse=True)[1] for x in (groups, labels))
    order = np.lexsort((_mean_by(groups, keys), _mean_by(groups, _mean_by(labels, keys)[labels]).round(10)))
    return (np.argsort(order) % n_folds)[groups]


def join_twins(groups: Array, rows: Array) -> Array:
    """Objects with identical rows go in one group, or each would give away the other's label."""
    groups = np.unique(groups, return_inverse=True)[1]
    # Adding zero turns -0.0 into 0.0.
    digests = [blake2b((np.where(np.isnan(row), -1, row).round(9) + 0.0).tobytes()).digest() for row in rows]
    twins = np.unique(digests, return_inverse=True)[1]
    n = len(groups)
    links = sparse.coo_array((np.ones(n), (groups, n + twins)), (2 * n, 2 * n))
    return csgraph.connected_components(links, directed=False)[1][groups]


class Training(NamedTuple):
    variants: list[Variant]
    rows: Rows
    anchors: Array
    labels: Array
    n_classes: int
    keys: Array  # the rows' fingerprints

    def members(self, used: Array) -> Members:
        """Members that know only the objects marked `used`, as rows and as columns."""
        order = np.argsort(self.keys, kind="stable")
        order, columns = order[used[order]], used[self.anchors]
        place = np.zeros(len(used), int)
        place[order] = np.arange(len(order))
        seen = Seen(self.rows, order, columns, place[self.anchors[columns]], self.labels[order])
        return Members.fit(self.variants, seen, self.n_classes)

    def _folds(self, groups: Array) -> Iterator[tuple[Array, Array]]:
        """The objects to fit, and those to score."""
        known, groups, scored = self.labels >= 0, join_twins(groups, self.rows.observed), 0
        folds = deal_folds(self.keys[known], self.labels[known], groups[known])
        for fold in np.unique(folds):
            used = ~np.isin(groups, groups[known][folds == fold])
            # An object can't be scored when its whole class is held out, or when the rest give no axis to place it on.
            held = ~used & known & np.isin(self.labels, self.labels[used])
            block = self.rows.take(self.anchors[used[self.anchors]], used[self.anchors])
            if held.any() and all(squares.any() for squares in block.squares.values()):
                yield used, held
                if (scored := scored + held.sum()) >= MOST_HELD_OUT:
                    return

    def held_out(self, groups: Array) -> "HeldOut":
        """Each fold is embedded afresh without its objects."""

        def score(fold: tuple[Array, Array]) -> Array:
            members, held, columns = self.members(fold[0]), np.flatnonzero(fold[1]), fold[0][self.anchors]
            return np.hstack([members.score(self.rows.take(held[some], columns)) for some in row_slices(len(held))])

        both = list(self._folds(groups)) if self.n_classes > 1 else []
        scores = [np.zeros((len(self.variants), 0, self.n_classes)), *in_threads(score, both, MOST_THREADS)]
        folds, rows = np.nonzero(np.reshape([held for _, held in both], (-1, len(self.labels))))
        counts = np.bincount(self.labels[self.labels >= 0])
        return HeldOut(np.concatenate(scores, 1), rows, folds, self.labels[rows], np.log(counts / counts.sum()))


def fit_weights(scores: Array, labels: Array, log_prior: Array, penalty: float) -> tuple[Array, float]:
    """The members' exponents in a product of their probabilities, and its mean log loss. The problem is convex.

    The exponents' sum tempers the product, which is what makes overconfident members safe.
    """
    truth, flat = np.eye(len(log_prior))[labels], scores.reshape(len(scores), -1)
    cautious = np.full(len(scores), 0.25 / len(scores))

    def objective(weights: Array, penalty: float) -> tuple[float, Array]:
        log_p = special.log_softmax((weights @ flat).reshape(truth.shape) + log_prior, axis=1)
        pull = weights - cautious
        return penalty * pull @ pull - (truth * log_p).sum(), 2 * penalty * pull + flat @ (
            np.exp(log_p) - truth
        ).ravel()

    if not len(labels):
        return cautious, np.nan
    options = {"jac": True, "bounds": [(0, None)] * len(scores), "options": {"ftol": 1e-14, "gtol": 1e-8}}
    weights = optimize.minimize(objective, cautious, (penalty,), method="L-BFGS-B", **options).x
    return weights, objective(weights, 0)[0] / len(labels)


class HeldOut(NamedTuple):
    """The objects that could be held out."""

    scores: Array  # (member, object, class)
    rows: Array
    folds: Array
    labels: Array
    log_prior: Array

    @one_thread
    def combined(self, n_objects: int, member: int | None = None) -> Array:
        """(training object, class) scores of the stack, or of one tempered member; NaN for the objects not held out.

        Each fold takes weights fitted to the other folds, so that no object's label helps to predict it.
        """
        scores, penalty = (self.scores, PENALTY) if member is None else (self.scores[[member]], LONE_PENALTY)
        combined = np.full((n_objects, len(self.log_prior)), np.nan)
        for held in (self.folds == fold for fold in np.unique(self.folds)):
            weights = fit_weights(scores[:, ~held], self.labels[~held], self.log_prior, penalty)[0]
            combined[self.rows[held]] = np.tensordot(weights, scores[:, held], 1)
        return combined


class Ranking(NamedTuple):
    weights: Array
    losses: Array  # each member's held-out log loss, alone and tempered; NaN if nothing could be held out
    held_out: HeldOut

    @classmethod
    @one_thread
    def build(cls, training: Training, groups: Array) -> "Ranking":
        held = training.held_out(groups)
        weights = fit_weights(held.scores, held.labels, held.log_prior, PENALTY)[0]
        losses = [fit_weights(one[None], held.labels, held.log_prior, LONE_PENALTY)[1] for one in held.scores]
        return cls(weights, np.array(losses), held)


class Stack(NamedTuple):
    completion: Completion
    members: Members
    weights: Array

    @classmethod
    @one_thread
    def build(cls, training: Training, completion: Completion, weights: Array) -> "Stack":
        return cls(completion, training.members(np.ones(len(training.labels), bool)), weights)

    @one_thread
    def score(self, matrix: Matrix) -> Array:
        """log p(class | object) under equal class priors, up to a constant; zero for an object without distances."""

        def score(block: Matrix) -> Array:
            return np.tensordot(self.weights, self.members.score(self.completion.apply(block)), 1)

        return by_rows(score, matrix) * (count_seen(matrix) > 0)[:, None]
