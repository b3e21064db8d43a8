"""What a user's functions gave when a model was saved, so that loading can tell them from others."""

from typing import NamedTuple

import jax
import numpy as np

from latentia.inference.diagnostics import spread_out
from latentia.models.parts import Array
from latentia.models.samples import Samples
from latentia.models.signals import SignalModel
from latentia.signal_groups import Group
from latentia.signals import Signals

SIGNALS, POINTS = 24, 3
TOLERANCES = {"forward": 1e-6, "noise": 1e-4}
"""Room for other machines' rounding, which a residual magnifies."""


@jax.jit
def _evaluate(model: SignalModel, samples: Samples, labels: Array, points: tuple[Array, dict[str, Array]]) -> Array:
    def at(point: tuple[Array, dict[str, Array]]) -> tuple[Array, Array]:
        mean = model.mean(point[0], samples)
        return mean, model.log_noise(mean, *point, samples, labels)

    return jax.lax.map(at, points)


class Fingerprint(NamedTuple):
    rows: Array  # among the group's signals
    coordinates: Array  # (point, row, parameter)
    noise: dict[str, Array]  # (point,)
    sums: Array = None  # (mean or log density, point, row)

    @classmethod
    def take(cls, group: Group, signals: Signals) -> "Fingerprint":
        """At posterior draws and all over the stated ranges, on signals that span every column."""
        table, snapshots = group.reading.table(signals[group.rows]), group.snapshots
        seen, places = ~np.isnan(table.y), []
        for name, column in table.columns.items():
            firsts = np.unique(column[seen], return_index=True)[1]
            places += list(firsts if name != "t" and name in table.levels else firsts[[0, -1]])
        rows = np.union1d(spread_out(len(group.rows), SIGNALS), table.owner[seen][places])
        draws = np.resize(spread_out(len(snapshots.coordinates), POINTS), POINTS)
        fitted = snapshots.coordinates[np.ix_(draws, rows)]
        scattered = 1.5 * np.random.default_rng(0).standard_normal(fitted.shape, np.float32)
        noise = {site: np.tile(values[draws], 2) for site, values in snapshots.noise.items()}
        blank = cls(rows, np.concatenate([fitted, scattered]), noise)
        return blank._replace(sums=blank._measure(group, signals)[0])

    def _measure(self, group: Group, signals: Signals) -> tuple[Array, Array]:
        """Each signal's weighted sum of its finite values, which any one sample changes, and the sum of their sizes."""
        table = group.reading.table(signals[group.rows[self.rows]])
        samples, labels = group.reading.samples(table, group.model), np.maximum(group.problem.labels[self.rows], 0)
        points = jax.tree.map(lambda x: x.astype(float), (self.coordinates, self.noise))
        with jax.enable_x64(True):
            values = np.asarray(_evaluate(group.predictor.model, samples, labels, points))[..., samples.observed]
        terms = np.where(np.abs(values) < 1e300, values, 0) * (2 + np.sin(np.arange(values.shape[-1])))
        totals = np.zeros((2, len(self.rows), *terms.shape[:2]))
        for total, addends in zip(totals, (terms, np.abs(terms)), strict=True):
            np.add.at(total, table.owner[~np.isnan(table.y)], np.moveaxis(addends, -1, 0))
        return tuple(np.moveaxis(totals, 1, -1))

    def verify(self, group: Group, signals: Signals) -> None:
        try:
            sums, sizes = self._measure(group, signals)
        except Exception as error:
            cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
            raise ValueError(f"a supplied function fails on the training signals, with {cause}") from error
        for (role, tolerance), gaps, size in zip(TOLERANCES.items(), np.abs(sums - self.sums), sizes, strict=True):
            if (gaps > tolerance * size).any():
                raise ValueError(
                    f"the supplied {role} function gives other values than the one that the model was fitted with. "
                    "Supply that one, or fit again."
                )
