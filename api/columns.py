"""The columns of `Signals` that a forward model takes, as numbers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from latentia.models.forward import ForwardModel
from latentia.models.parts import Array
from latentia.models.samples import Table
from latentia.signals import Signals, in_days

MOST_LEVELS = 100


def _spell(level: Any) -> str:
    """1, 1.0 and "1" are one level, since files don't keep the difference."""
    return str(int(level) if isinstance(level, float) and level.is_integer() else level).strip()


class Columns(NamedTuple):
    """What the training signals fixed."""

    names: list[str]
    levels: dict[str, tuple[str, ...]]  # of each channel; and for `t`, the names of a DataFrame's columns
    timed: bool  # whether they had their own times
    grid: Array  # those times, if they shared them

    @classmethod
    def learn(cls, forward: ForwardModel, signals: Signals, features: Sequence[str] | None) -> "Columns":
        names = forward.columns([name for name in signals.names if name not in ("t", "y")])
        features = signals.features if features is None else features
        levels, channels = {} if features is None else {"t": tuple(features)}, forward.channels()
        for name in names:
            column = in_days(pd.Series(signals.column(name)[signals.observed]).dropna())
            if name in channels or not pd.api.types.is_numeric_dtype(column):
                found = column.drop_duplicates()
                found = found.sort_values() if pd.api.types.is_numeric_dtype(found) else sorted(map(_spell, found))
                levels[name] = tuple(dict.fromkeys(map(_spell, channels.get(name) or found)))
                if len(levels[name]) > MOST_LEVELS:
                    raise ValueError(
                        f"{name!r} holds {len(levels[name])} kinds of text; a channel may have {MOST_LEVELS}."
                    )
        timed = "t" in signals.samples
        return cls(names, levels, timed, shared_grid(signals.column("t"), signals.lengths) if timed else None)

    def table(self, signals: Signals) -> Table:
        if signals.features and signals.features != self.levels.get("t", signals.features):
            raise ValueError(
                f"The columns must be {list(self.levels['t'])}, as at the fit; got {list(signals.features)}."
            )
        columns, observed = {"t": self._times(signals)}, signals.observed
        for name in self.names:
            column = in_days(pd.Series(signals.column(name)))
            signals.refuse(observed & column.isna(), name, "the forward model needs it for every value")
            if name in self.levels:
                codes, found = pd.factorize(column)
                columns[name] = np.r_[pd.Index(self.levels[name]).get_indexer(list(map(_spell, found))), 0][codes]
                known = f"the fit knows only {list(self.levels[name])}"
                signals.refuse(observed & (columns[name] < 0), name, known)
            else:
                columns[name] = pd.to_numeric(column, errors="coerce").to_numpy(float)
                signals.refuse(observed & ~np.isfinite(columns[name]), name, "it must be a finite number")
        for name, values in columns.items():
            if np.isnan(values).any():  # in gaps only, where any tame value will do
                columns[name] = pd.Series(values).ffill().bfill().fillna(0).to_numpy()
        error = np.where(observed, signals.column("yerr"), np.nan) if "yerr" in signals.samples else None
        return Table(signals.column("y"), signals.lengths, columns, error, self.levels)

    def _times(self, signals: Signals) -> Array:
        if "t" in signals.samples or not self.timed:
            return signals.column("t").astype(float, copy=False)
        if self.grid is None or (signals.lengths != len(self.grid)).any():
            raise ValueError("The training signals had their own times, and these have none. Pass lt.Signals.")
        return np.tile(self.grid, len(signals))


def shared_grid(t: Array, lengths: Array) -> Array:
    """The times, if all signals have the same."""
    same = not np.ptp(lengths) and (t.reshape(len(lengths), -1) == t[: lengths[0]]).all()
    return t[: lengths[0]].astype(float) if same else None
