"""`read_labels`: labels and groups from a table of metadata, joined to the objects by id."""

import os
import re
import warnings
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from latentia.ids import as_text, is_positional, some, warn_of_lookalikes
from latentia.inputs import reading
from latentia.tables import Table, find_column, has_fractions, has_text, is_id_name, tidy

MAYBE_MISSING = re.compile(
    r"#?n/?a|<na>|nan|null|none|unknown|[?.]|missing(:.*)?|not (applicable|collected|provided)", re.IGNORECASE
)
MAX_NUMBERED_CLASSES = 20
Spellings = str | Collection[str] | None


@dataclass(frozen=True, eq=False)
class Metadata:
    """Labels and groups as text, in the objects' order and indexed by their ids, with NaN for a gap.

    `unlisted` are the objects that the file lacks, and `n_ignored` counts its rows for other objects.
    """

    labels: pd.Series
    groups: pd.Series | None
    unlisted: pd.Index
    n_ignored: int

    def __str__(self) -> str:
        ignored = f" Ids only in the metadata, and ignored: {self.n_ignored}." if self.n_ignored else ""
        return describe_labels(self.labels) + ignored


def describe_labels(labels: pd.Series) -> str:
    """The number of objects in each class, in a line."""
    counts = ", ".join(f"{label} {count}" for label, count in labels.value_counts().sort_index().items())
    return f"Classes: {counts or 'none'}." + f" Unlabelled: {labels.isna().sum()}." * int(labels.hasnans)


def with_gaps(column: pd.Series, missing_label: Spellings) -> pd.Series:
    """Text with NaN for each spelling of a gap. If none was named, a word such as NA is an error that asks."""
    if missing_label is not None:
        return column.mask(column.isin([missing_label] if isinstance(missing_label, str) else list(missing_label)))
    if words := [word for word in column.dropna().unique() if MAYBE_MISSING.fullmatch(str(word))]:
        raise ValueError(
            f"the column {column.name!r} has {words[0]!r} for {(column == words[0]).sum()} of {len(column)} objects. "
            f'Is that a gap, or a name like any other? For a gap pass missing_label="{words[0]}", and otherwise '
            'missing_label="".' + f" The same goes for {words[1:]}." * (len(words) > 1)
        )
    return column


def as_labels(column: pd.Series, missing_label: Spellings) -> pd.Series:
    """A column of text, checked for use as labels."""
    counts = column.value_counts()
    numbers = counts[[not has_text([label]) and not MAYBE_MISSING.fullmatch(label) for label in counts.index]]
    if missing_label is not None:
        numbers = numbers[with_gaps(numbers.index.to_series(), missing_label).notna()]
    is_scattered = (numbers == 1).any() and len(numbers) > min(MAX_NUMBERED_CLASSES, max(5, numbers.sum() / 2))
    if 2 * len(numbers) > len(counts) and (has_fractions(numbers.index) or is_scattered):
        raise ValueError(
            f"the column {column.name!r} is continuous, with {len(numbers)} different numbers such as "
            f"{numbers.index[:4].tolist()}. Labels are classes: choose another column, or give the classes names."
        )
    labels = with_gaps(column, missing_label)
    warn_of_lookalikes(labels.dropna().unique(), "labels")
    return labels


def read_labels(
    path: str | os.PathLike,
    ids: Iterable[Any],
    *,
    label: str | None = None,
    group: str | None = None,
    id: str | None = None,
    missing_label: Spellings = None,
    encoding: str | None = None,
) -> Metadata:
    """The labels, and the groups, of the objects with these `ids`, such as `distances.index` or `signals.ids`.

    `label`, `group` and `id` name columns. `missing_label` is how a gap is spelled, besides an empty cell. Objects that
    the file lacks are unlabelled, and a warning names them.
    """
    objects = pd.Index(ids)
    wanted = as_text(objects, "the data").map(tidy)
    with reading(path) as file:
        table = Table.open(file, encoding)
        header = any(option is not None for option in (label, group, id)) or not _begins_with_data(table, wanted)
        names = table.names if header else ["id", "label"]
        frame = table.read(len(names), range(len(names)), header=header, ragged=True)
        frame = frame[~_is_comment(frame) | frame[0].isin(wanted)]
        key = _id_column(frame, names, wanted) if id is None else find_column(names, id, option="id")
        if label is None and (others := [place for place in range(len(names)) if place != key]) and len(others) == 1:
            label = names[others[0]]
        label_place = find_column(names, "label" if label is None else label, option="label")
        group_place = None if group is None else find_column(names, group, option="group")
        if key == label_place or (key == group_place and id is None):
            key = None
        joined, is_listed = _join(frame, key, objects, wanted, by_name=id is not None)
        joined.columns = names
        labels = as_labels(joined.iloc[:, label_place], missing_label)
        if labels.isna().all():
            raise ValueError(f"the column {labels.name!r} has no label for any of the objects.")
        groups = None if group_place is None else with_gaps(joined.iloc[:, group_place], missing_label)
    if len(unlisted := objects[~is_listed]):
        warnings.warn(f"{path} has no row for {some(unlisted)}, which count as unlabelled.", stacklevel=2)
    return Metadata(labels, groups, unlisted, len(frame) - int(is_listed.sum()))


def _begins_with_data(table: Table, wanted: pd.Index) -> bool:
    return table.extent == 2 and table.rows[0][0] in wanted


def _is_comment(frame: pd.DataFrame) -> pd.Series:
    """QIIME's `#q2:types` row, and its comments below the header."""
    return frame[0].map(lambda cell: isinstance(cell, str) and cell.startswith("#")).astype(bool)


def _id_column(frame: pd.DataFrame, names: list[str], wanted: pd.Index) -> int:
    """Of those named like ids and the first, whichever holds most of the ids. R's row numbers come last."""
    places = [place for place, name in enumerate(names) if is_id_name(name)] + [1] * (names[0] == "") + [0]
    return max(places, key=lambda place: wanted.isin(frame[place]).sum())


def _join(
    frame: pd.DataFrame, key: int | None, objects: pd.Index, wanted: pd.Index, by_name: bool
) -> tuple[pd.DataFrame, Any]:
    """A row for each object, and whether the file has it."""
    listed = pd.Index([]) if key is None else as_text(pd.Index(frame[key].dropna()), "it")
    is_listed = wanted.isin(listed)
    if is_positional(objects) and not is_listed.all():
        if len(frame) != len(objects):
            raise ValueError(
                f"it has {len(frame)} rows for {len(objects)} objects, which have no ids to match them by. "
                "Give the data ids, or give one row for each object, in order."
            )
        return frame.set_axis(objects), is_listed | True
    if key is None:
        raise ValueError("it has no column of ids beside the labels. Name one with id=.")
    if not is_listed.any():
        raise ValueError(
            f"it has none of the objects' ids: it has {some(listed)}, and they are {some(wanted)}."
            + " If another column holds them, name it with id=." * (not by_name)
        )
    return frame.dropna(subset=key).set_axis(listed).reindex(wanted).set_axis(objects), is_listed
