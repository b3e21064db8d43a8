"""`Signals`: signals of any lengths, with their times, stated errors, channels and constants."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from latentia.models.parts import Array
from latentia.tables import find_column, tidy


@dataclass(frozen=True, eq=False, repr=False)
class Signals:
    """A collection of signals that indexes like an array. Build one with `from_frame`, `from_array` or `read_signals`.

    `samples` has a row for each sample, signal after signal: its value `y`, its time `t` (0, 1, 2, ... if absent), its
    stated error `yerr` if any, and other columns. `info` has a row for each signal, indexed by id. A forward function
    gets the columns of either that it names.
    """

    samples: pd.DataFrame
    lengths: Array
    info: pd.DataFrame
    features: tuple[str, ...] | None = None  # the names of the columns, if they came from a wide DataFrame

    @classmethod
    def from_frame(
        cls,
        frame: pd.DataFrame,
        *,
        id: str = "id",
        label: str | None = None,
        t: str = "t",
        y: str = "y",
        yerr: str | None = None,
    ) -> "tuple[Signals, pd.Series | None]":
        """The signals of a long table, in order of first appearance, and their labels, or None if it has none.

        The options name the columns, in any letter case. "label" and "yerr" are used if they are there. Dates become
        days since 1970. Each signal's samples are sorted by time, and repeated times are kept.
        """
        roles = {"id": id, "t": t, "y": y, "label": label, "yerr": yerr}
        found = {_find(frame, name or role, role, required=name is not None): role for role, name in roles.items()}
        found.pop(None, None)
        shadowed = [name for name in found.values() if name in frame and name not in found]
        frame = frame.drop(columns=shadowed).rename(columns=found).dropna(how="all")
        if not len(frame):
            raise ValueError("The table has no rows.")
        owner, ids = pd.factorize(frame["id"])
        if (owner < 0).any():
            raise ValueError(f"Row {frame.index[owner.argmin()]!r} of the table has no id.")

        frame["t"] = in_days(frame["t"])
        for name in frame.columns.intersection(["t", "y", "yerr"]):
            frame[name] = _numbers(frame[name], frame["id"])
        samples = frame.drop(columns="id").iloc[np.lexsort((frame["t"], owner))].reset_index(drop=True)
        signals = cls(samples, np.bincount(owner), pd.DataFrame(index=pd.Index(ids, name="id")))._checked()
        if "label" not in samples:
            return signals, None
        return cls(samples.drop(columns="label"), signals.lengths, signals.info), signals.constant("label")

    @classmethod
    def from_array(
        cls, values: Any, *, t: Any = None, yerr: Any = None, ids: Any = None, info: Mapping[str, Any] | None = None
    ) -> "Signals":
        """Signals on one grid, from (signal, sample) values with NaN for a gap. `t` and `yerr` broadcast against them.

        `ids` default to a DataFrame's index, or else to row numbers. `info` holds a column for each constant. A Series
        or DataFrame that has the same labels in another order is matched by them.
        """
        features = None
        if isinstance(values, pd.DataFrame):
            ids = values.index if ids is None else ids
            features = tuple(values.columns) if all(isinstance(name, str) for name in values.columns) else None
            if isinstance(yerr, pd.DataFrame):
                yerr = _in_order(_in_order(yerr, values.index).T, values.columns).T
        values = np.ma.filled(np.ma.asarray(values, float), np.nan)
        if values.ndim != 2:
            raise ValueError(f"values must be a (signal, sample) array; got shape {values.shape}.")
        columns = {"y": values.ravel()}
        for name, column in {"t": t, "yerr": yerr}.items():
            if column is not None:
                column = in_days(pd.Series(np.ravel(column))).to_numpy().reshape(np.shape(column))
                try:
                    columns[name] = np.broadcast_to(np.asarray(column, float), values.shape).ravel()
                except ValueError:
                    raise ValueError(f"{name} has shape {np.shape(column)}; the values have {values.shape}.") from None
        index = pd.RangeIndex(len(values)) if ids is None else pd.Index(ids)
        if len(index) != len(values):
            raise ValueError(f"There are {len(values)} signals but {len(index)} ids.")
        constants = dict({} if info is None else info)
        table = pd.DataFrame({name: np.asarray(_in_order(column, index)) for name, column in constants.items()}, index)
        lengths = np.full(len(values), values.shape[1])
        return cls(pd.DataFrame(columns, copy=False), lengths, table, features)._checked()

    def _checked(self) -> "Signals":
        self.refuse(np.isinf(self.samples["y"]), "y", "a missing value is NaN")
        if "t" in self.samples:
            self.refuse(self.observed & ~np.isfinite(self.samples["t"]), "t", "every value needs a time")
        if "yerr" in self.samples:
            error = self.samples["yerr"]
            self.refuse(self.observed & ~(np.isfinite(error) & (error > 0)), "yerr", "a stated error must be above 0")
        return self

    def refuse(self, bad: Any, column: str, reason: str) -> None:
        """Raise if any sample is bad, and name the first signal that has one."""
        if len(places := np.flatnonzero(bad)):
            owners = self.owner[places]
            value, more = self.column(column)[places[0]], len(np.unique(owners)) - 1
            others = f" {more} more signal{'s' * (more > 1)} ha{'ve' if more > 1 else 's'} this fault." * (more > 0)
            raise ValueError(f"Signal {str(self.ids[owners[0]])!r} has {column} = {value}: {reason}.{others}")

    @property
    def ids(self) -> pd.Index:
        return self.info.index

    @property
    def shape(self) -> tuple[int]:
        return (len(self),)

    @cached_property
    def _positions(self) -> Array:
        return np.arange(len(self))

    @cached_property
    def starts(self) -> Array:
        """The row of each signal's first sample."""
        return np.cumsum(self.lengths) - self.lengths

    @property
    def owner(self) -> Array:
        """The position of each sample's signal."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @property
    def observed(self) -> Array:
        return self.samples["y"].notna().to_numpy()

    @property
    def names(self) -> list[str]:
        """What `column` can give."""
        return list(dict.fromkeys(["t", *self.samples, *self.info]))

    def column(self, name: str) -> Array:
        """A value for each sample."""
        if name in self.samples:
            return self.samples[name].to_numpy()
        if name == "t" and len(self) and not np.ptp(self.lengths):
            return np.tile(np.arange(self.lengths[0], dtype=float), len(self))
        if name == "t":
            return np.arange(len(self.samples), dtype=float) - np.repeat(self.starts, self.lengths)
        if name in self.info:
            return np.repeat(self.info[name].to_numpy(), self.lengths)
        raise ValueError(f"The signals have no column {name!r}; they have {self.names}.")

    def constant(self, name: str) -> pd.Series:
        """A column that has one value a signal, such as a subject for `groups`, indexed by id. Gaps are ignored."""
        if name in self.info:
            return self.info[name]
        pairs = pd.DataFrame({"owner": self.owner, "value": self.column(name)}).dropna().drop_duplicates()
        pairs = pairs[pairs["value"] != ""]
        if len(twice := pairs["owner"][pairs["owner"].duplicated()]):
            values = pairs["value"][pairs["owner"] == twice.iloc[0]].tolist()
            raise ValueError(f"Signal {str(self.ids[twice.iloc[0]])!r} has more than one {name}: {values[:5]}.")
        return pairs.set_index("owner")["value"].reindex(range(len(self))).set_axis(self.ids).rename(name)

    def to_frame(self) -> pd.DataFrame:
        """The long table that `from_frame` takes."""
        ids = np.repeat(self.ids.to_numpy(), self.lengths)
        return pd.DataFrame({"id": ids} | {name: self.column(name) for name in self.names})

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, key: Any) -> "Signals":
        """By position: a number, a slice, an array of positions or a mask."""
        rows = np.atleast_1d(self._positions[key])
        lengths = self.lengths[rows]
        places = np.repeat(self.starts[rows] - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())
        return Signals(self.samples.take(places).reset_index(drop=True), lengths, self.info.take(rows), self.features)

    def __repr__(self) -> str:
        sizes = "-".join(map(str, np.unique([self.lengths.min(), self.lengths.max()]))) if len(self) else "0"
        return f"Signals({len(self)} signals of {sizes} samples; columns {self.names})"


@dataclass(frozen=True)
class Rows:
    """A (signal, sample) array as it was given. Only the rows that are taken become `Signals`, in float64."""

    values: Array
    ids: pd.Index

    @property
    def lengths(self) -> Array:
        return np.broadcast_to(self.values.shape[1], len(self))

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, key: Any) -> Signals:
        return Signals.from_array(self.values[key], ids=self.ids[key])


def in_days(column: pd.Series) -> pd.Series:
    """Dates as days since 1970, and durations as days. Anything else stays as it is."""
    column = column.infer_objects()
    if pd.api.types.is_datetime64_any_dtype(column):
        column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")
    return column / pd.Timedelta(days=1) if pd.api.types.is_timedelta64_dtype(column) else column


def _in_order(values: Any, labels: pd.Index) -> Any:
    matches = (
        isinstance(values, pd.Series | pd.DataFrame) and values.index.is_unique and labels.isin(values.index).all()
    )
    return values.loc[labels] if matches else values


def _find(frame: pd.DataFrame, name: str, role: str, required: bool) -> Any:
    place = find_column([tidy(str(column)) for column in frame.columns], str(name))
    if required and place is None:
        raise ValueError(f"The table has no column {name!r}; it has {list(frame.columns)}. Name it with {role}=.")
    return None if place is None else frame.columns[place]


def _numbers(column: pd.Series, ids: pd.Series) -> pd.Series:
    numbers = pd.to_numeric(column, errors="coerce").astype(float)
    if (bad := (numbers.isna() & column.notna()).to_numpy()).any():
        signal, value = ids.iloc[bad.argmax()], column.iloc[bad.argmax()]
        raise ValueError(f"Signal {str(signal)!r} has {column.name} = {value!r}, which is not a number.")
    return numbers
