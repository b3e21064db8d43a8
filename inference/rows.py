"""A Gaussian model of a matrix's rows, which fills gaps and finds gross outliers. It never sees a label."""

from typing import NamedTuple

import numpy as np

from latentia.models.parts import Array

PASSES = 10
GROSS_DEVIATIONS = 4
GROSS_RATIO = 2


def _with_means(block: Array) -> Array:
    mean = np.nanmean(block, 0)
    return np.where(np.isnan(block), (mean + mean[:, None]) / 2, block)


def _without_diagonal(block: Array) -> Array:
    """An object's zero distance to itself would mislead: a new object has none."""
    return np.where(np.eye(len(block), dtype=bool), np.nan, block)


class RowModel(NamedTuple):
    mean: Array
    precision: Array

    @classmethod
    def estimate(cls, block: Array) -> "RowModel":
        """From a square block without gaps."""
        mean, n = block.mean(0), len(block)
        # A few pseudo-rows say that near objects have like columns.
        values, vectors = np.linalg.eigh(np.exp(-2 * block / block.mean()))
        prior = (5 * (vectors * values.clip(0)) @ vectors.T + 3 * np.eye(n)) / n
        return cls(mean, np.linalg.inv(np.cov(block.T, bias=True) + (block - mean).var() * prior))

    @classmethod
    def fit(cls, block: Array) -> tuple["RowModel", Array]:
        """The model, and the completed square block."""
        missing, full = np.isnan(block), _with_means(block)
        for _ in range(min(PASSES, int(np.ceil(50 * missing.mean())))):
            guess = cls.estimate(full).expect(_without_diagonal(block))
            full = np.where(missing, (guess + guess.T) / 2, block)
        return cls.estimate(full), full

    def expect(self, rows: Array, forget: Array = None) -> Array:
        """Each entry's mean given the other observed entries of its row.

        `forget` is the block that the model came from. Its own rows are then left out in turn, by Sherman and Morrison.
        """
        centred, lift = np.nan_to_num(rows - self.mean), np.zeros(rows.shape)
        if forget is not None:
            lift = (forget - self.mean) @ self.precision
            lift /= np.sqrt(len(forget) - (lift * (forget - self.mean)).sum(1, keepdims=True))

        def pull() -> Array:
            return centred @ self.precision + lift * (lift * centred).sum(1, keepdims=True)

        for k, (gap, pulled) in enumerate(zip(np.isnan(rows), pull(), strict=True)):
            if gap.any():
                precision = self.precision[np.ix_(gap, gap)] + np.outer(lift[k, gap], lift[k, gap])
                centred[k, gap] = -np.linalg.solve(precision, pulled[gap])
        return (self.mean + centred - pull() / (np.diag(self.precision) + lift**2)).clip(0)

    def fill(self, rows: Array) -> Array:
        gaps = np.isnan(rows)
        return np.where(gaps, self.expect(rows), rows) if gaps.any() else rows


def _gross(rows: Array, guess: Array, deviation: float, block: Array) -> Array:
    """Far from what its row suggests, and at odds with the triangle inequality: a true metric is never touched."""
    far = np.abs(rows - guess) > GROSS_DEVIATIONS * deviation
    gross = far & ((rows > GROSS_RATIO * guess) | (guess > GROSS_RATIO * rows))
    for k in np.flatnonzero(gross.any(1)):
        side, third = rows[k, gross[k], None], block[gross[k]]
        gross[k, gross[k]] = (np.maximum(side - rows[k] - third, np.abs(rows[k] - third) - side) > 1e-3).any(1)
    return gross


class Screen(NamedTuple):
    """Turns gross outliers into gaps, since classical scaling has no heavy tails of its own."""

    model: RowModel
    deviation: float
    block: Array

    @classmethod
    def fit(cls, block: Array) -> tuple["Screen", Array]:
        """The screen, and the square block without its outliers."""
        seen, full, gross = _without_diagonal(block), _with_means(block), np.zeros(block.shape, bool)
        for step in range(4):
            guess = RowModel.estimate(full).expect(np.where(gross, np.nan, seen), forget=full)
            both = (guess + guess.T) / 2
            errors = np.abs(seen - both)
            deviation = np.sqrt(np.nanmean(errors[~gross] ** 2)) if step else 1.48 * np.nanmedian(errors)
            gross = _gross(seen, both, deviation, block)
            full = np.where(gross | np.isnan(block), both, block)
        screen = cls(RowModel.estimate(full), np.sqrt(np.nanmean((seen - guess)[~gross] ** 2)), block)
        return screen, np.where(gross, np.nan, block)

    def clean(self, rows: Array) -> Array:
        cleaned = rows
        for caution in (4, 2, 1, 1):  # the worst go first, since they spoil the guesses for the rest
            cleaned = np.where(
                _gross(rows, self.model.expect(cleaned), caution * self.deviation, self.block), np.nan, rows
            )
        return cleaned
