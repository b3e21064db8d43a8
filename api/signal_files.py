"""`read_signals`: signals and their labels from long or wide tables, NumPy arrays and altimeter products."""

import os
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from latentia.altimeter_files import read_echoes
from latentia.ids import as_text, is_positional, some, warn_of_lookalikes
from latentia.inputs import format_of, load_array, reading
from latentia.metadata import Spellings, as_labels
from latentia.signals import Signals, in_days
from latentia.tables import (
    Table,
    counts_up,
    find_column,
    has_fractions,
    has_text,
    ids_in,
    is_id_name,
    number_in,
    refuse_total,
)

DATE = re.compile(r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}(?!\d)|\d{1,2}[- ][A-Z][a-z]{2}[- ]\d{2}")
DAYS = ("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y", "%d %b %Y", "%d-%b-%Y")
DATE_FORMATS = [day + clock for day in DAYS for clock in ("", " %H:%M", " %H:%M:%S")]
NUMBERED = re.compile(r"(\D*?)((?:(?<![a-z])-)?\d+(?:[.,]\d+)?(?:e[-+]?\d+)?)(\D*)", re.IGNORECASE | re.ASCII)
Columns = dict[str, str | None]
Found = tuple[Signals, pd.Series | None]


def read_signals(
    path: str | os.PathLike | Iterable[str | os.PathLike],
    *,
    id: str | None = None,
    label: str | None = None,
    t: str | None = None,
    y: str | None = None,
    yerr: str | None = None,
    missing_label: Spellings = None,
    date_format: str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Found:
    """The signals of a file, or of several, in order of first appearance, and their labels as text, or None.

    A long table has a row for each sample, and a wide one a row for each signal. `id`, `label`, `t`, `y` and `yerr`
    name columns that are not called so; `label=""` reads no labels. An altimeter product's are `label="surface"`.
    `missing_label` is how a gap among the labels is spelled. Dates become days since 1970. `date_format`, `header` and
    `decimal` settle what a file leaves unclear, and an error asks for them.
    """
    paths = [path] if isinstance(path, str | os.PathLike) else list(path)
    if not paths:
        raise ValueError("There is no file to read.")
    columns = {"id": id, "label": label, "t": t, "y": y, "yerr": yerr}
    parts = []
    for source in paths:
        with reading(source) as file:
            if (kind := format_of(file)) == "npy" or kind.startswith("netcdf"):
                parts.append(_labelled(_read_array(file) if kind == "npy" else read_echoes(file), label))
                continue
            table = Table.open(file, encoding, decimal)
            if long := as_long(table, columns):
                parts.append(_read_long(long, columns, date_format))
            else:
                parts.append(_read_wide(table, columns, date_format, header))
    with reading(", ".join(map(str, paths[:3])) + ", ..." * (len(paths) > 3)):
        signals, labels = parts[0] if len(parts) == 1 else _joined(parts)
        as_text(signals.ids, "it, where each signal needs its own")
        return signals, None if labels is None else as_labels(labels, missing_label)


def _read_array(path: Path) -> Signals:
    return Signals.from_array(np.array(load_array(path), float, ndmin=2))


def _labelled(signals: Signals, label: str | None) -> Found:
    if not label:
        return signals, None
    return signals, signals.info.iloc[:, find_column(list(signals.info), label, option="label")].astype(object)


def _joined(parts: list[Found]) -> Found:
    signals = [part for part, _ in parts]
    if len(columns := {tuple(sorted(part.samples)) for part in signals}) > 1:
        raise ValueError(f"the files have different columns: {sorted(columns)}.")
    if "t" not in signals[0].samples and len(sizes := {int(part.lengths[0]) for part in signals}) > 1:
        raise ValueError(f"the files have different numbers of samples a signal: {sorted(sizes)}.")
    info = pd.concat([part.info for part in signals], ignore_index=all(is_positional(part.ids) for part in signals))
    samples = pd.concat([part.samples for part in signals], ignore_index=True)
    joined = Signals(samples, np.concatenate([part.lengths for part in signals]), info)
    if all(labels is None for _, labels in parts):
        return joined, None
    each = [[np.nan] * len(part) if labels is None else labels.tolist() for part, labels in parts]
    return joined, pd.Series([label for labels in each for label in labels], info.index, object, name="label")


def _place(names: list[str], columns: Columns, role: str, required: bool = False) -> int | None:
    if (name := columns.get(role)) == "":
        return None
    return find_column(names, name or role, option=role if required or name else None)


def as_long(table: Table, columns: Columns) -> Table | None:
    """The table from its header on, if it is long: it names both t and y, or the caller does either."""
    wanted = {(columns.get(role) or role).lower() for role in ("t", "y")}
    for place, row in enumerate(table.rows[:20]):
        if wanted <= {cell.lower() for cell in row}:
            return replace(table, rows=table.rows[place:], records=table.records[place:])
    return table if any(columns.get(role) for role in ("t", "y", "yerr")) else None


def _id_place(names: list[str], columns: Columns) -> int | None:
    if (place := _place(names, columns, "id")) is not None:
        return place
    return next((place for place, name in enumerate(names) if is_id_name(name)), None)


def _read_long(table: Table, columns: Columns, date_format: str | None) -> Found:
    names = table.names
    if (key := _id_place(names, columns)) is None:
        key = _place(names, columns, "id", required=True)
    places = {"id": key} | {role: _place(names, columns, role, role in "ty") for role in ("t", "y", "label", "yerr")}
    roles = {place: role for role, place in places.items() if place is not None}
    if len(roles) < sum(place is not None for place in places.values()):
        raise ValueError("one column is named for two of id, label, t, y and yerr.")
    has_dates = date_format is not None or any(map(DATE.match, table.column(places["t"] or 0)))
    numeric = [places["y"], places["yerr"], None if has_dates else places["t"]]
    frame = table.read(len(names), set(range(len(names))).difference(numeric), header=True)
    data = {role: frame[place] for place, role in roles.items()}
    refuse_total(ids_in(data["id"]))
    if has_dates:
        data["t"] = _days(data["t"], date_format)
    others = {
        name: column for name, column in _others(table, frame, names, roles).items() if name.lower() not in places
    }
    signals, labels = Signals.from_frame(pd.DataFrame(data | others, copy=False))
    warn_of_lookalikes(signals.ids, "ids")
    return signals, None if labels is None else labels.astype(object).rename(names[places["label"] or 0])


def _others(table: Table, frame: pd.DataFrame, names: list[str], used: Iterable[int | None]) -> dict[str, pd.Series]:
    """The other named columns: as numbers if they are, unless a code such as 007 would lose its zeros."""
    others = {}
    for place in sorted(set(range(len(names))).difference(used)):
        if names[place]:
            find_column(names, names[place])
            is_code = any(re.fullmatch(r"0\d+|\d{16,}", cell) for cell in table.column(place))
            numbers = None if is_code else table.as_numbers(frame[place])
            others[names[place]] = frame[place] if numbers is None else numbers
    return others


def _days(text: pd.Series, date_format: str | None) -> pd.Series:
    """Days since 1970 in UTC. Day and month are told apart only by a date that fits one order alone."""
    codes, cells = pd.factorize(text.mask(text.isin(["NA", "NaT"])))
    readings = {}
    for pattern in [date_format] if date_format else ["ISO8601"] if re.match(r"\d{4}", cells[0]) else DATE_FORMATS:
        if pd.notna(pd.to_datetime(cells[0], format=pattern, errors="coerce", utc=True)):
            readings[pattern] = pd.to_datetime(cells, format=pattern, errors="coerce", utc=True)
    whole = {pattern: dates for pattern, dates in readings.items() if not dates.hasnans}
    if not whole:
        bad = cells[max((dates.isna().argmax() for dates in readings.values()), default=0)]
        raise ValueError(f'{bad!r} can\'t be read as a date. Write 2024-01-31, or pass a date_format like "%d/%m/%y".')
    dates, *others = whole.values()
    if any(not dates.equals(other) for other in others):
        choices = " or ".join(f'date_format="{pattern}"' for pattern in whole)
        raise ValueError(f"dates such as {cells[0]!r} could have the day or the month first. Pass {choices}.")
    return pd.Series(np.append(in_days(pd.Series(dates)), np.nan)[codes], text.index)


def sample_columns(names: list[str]) -> dict[int, str]:
    """A wide table's columns of samples, with their times as text: the largest family like 0, 1, 2 or day7, day14."""
    families: dict[object, dict[int, str]] = defaultdict(dict)
    for place, name in enumerate(names):
        if DATE.match(name):
            families["dates"][place] = name
        elif match := NUMBERED.fullmatch(name):
            families[match[1].lower(), match[3].lower()][place] = match[2]
    family, found = max(families.items(), key=lambda item: len(item[1]), default=(None, {}))
    # R numbers unnamed columns from 1, and an array's samples count from 0.
    if family in (("v", ""), ("x", "")) and counts_up(["0", *found.values()]):
        return {place: str(time) for time, place in enumerate(found)}
    return found if len(found) > 1 else {}


def _has_header(table: Table) -> bool:
    corner, *top = table.rows[0][: table.extent]
    if not corner or is_id_name(corner) or corner.lower() == "label" or has_text(top) or counts_up([corner, *top]):
        return True
    steps = np.diff([number_in(cell) for cell in table.rows[0][has_text([corner]) : table.extent]])
    if (steps > 0).all() or (steps < 0).all():
        raise ValueError("its first row could hold times or a signal. Pass header=True or header=False.")
    return False


def _read_wide(table: Table, columns: Columns, date_format: str | None, header: bool | None) -> Found:
    if header is None:
        header = any(columns.values()) or _has_header(table)
        first, rest = table.column(0, 0), table.column(1, 0)
        if not (header or has_text(first) or has_fractions(first)) and len(set(first)) > 1 and has_fractions(rest):
            raise ValueError(
                "its first column could hold ids, labels or samples. Add a header such as label,0,1,2, or pass "
                "header=False if they are samples."
            )
    has_ids = has_text(table.column(0, header))
    names = table.names if header else ["id"] * has_ids + [str(time) for time in range(table.extent - has_ids)]
    key, label = _id_place(names, columns), _place(names, columns, "label")
    samples = sample_columns(["" if place in (key, label) else name for place, name in enumerate(names)])
    if not samples:
        raise ValueError(
            f"it has the columns {names[:30]}. A long table needs id, t and y: name them with id=, t= and y=. "
            "A wide table needs its samples headed by times, such as 0, 1, 2 or day7, day14."
        )
    if key is None and 0 not in samples and label != 0:
        key = 0
    frame = table.read(len(names), set(range(len(names))) - set(samples), header=header)
    if date_format or DATE.match(next(iter(samples.values()))):
        times = _days(pd.Series(list(samples.values())), date_format).to_numpy()
    else:
        times = np.array([number_in(time) for time in samples.values()])
    if key is not None:
        refuse_total(ids_in(frame[key]))
    others = _others(table, frame, names, [key, label, *samples])
    if unnamed := [place for place in range(1, len(names)) if not names[place] and frame[place].notna().any()]:
        raise ValueError(f"column {unnamed[0] + 1} has values but no name.")
    numeric = [name for name, column in others.items() if column.dtype == float]
    if strays := [name for name in numeric if re.search(r"\d", name) or not has_text([name])]:
        warnings.warn(
            f"In {table.path}, the columns {some(pd.Index(strays))} are not named like {names[min(samples)]!r}, and "
            "count as constants, not as samples.",
            stacklevel=3,
        )
    order = np.argsort(times, kind="stable")
    signals = Signals.from_array(
        frame[list(samples)].to_numpy()[:, order],
        t=None if np.array_equal(times[order], np.arange(len(times))) else times[order],
        ids=None if key is None else pd.Index(frame[key].tolist(), name="id"),
        info=others,
    )
    return signals, None if label is None else frame[label].set_axis(signals.ids).rename(names[label])
