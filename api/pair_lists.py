"""Distances listed one pair a row."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from latentia.ids import some, warn_of_lookalikes
from latentia.inputs import refuse_too_many
from latentia.tables import Table, has_text, ids_in

VALUE_NAMES = frozenset(["d", "dist", "distance", "dissimilarity", "value", "freq"])


@dataclass(frozen=True)
class PairList:
    """Which columns of a table hold the two ids and the distance."""

    table: Table
    width: int
    first: int
    second: int
    value: int
    header: bool

    @classmethod
    def find(cls, table: Table, n_training: int | None = None) -> "PairList | None":
        """None for a matrix: it has at most one column of text, and three columns only for three objects or fewer."""
        top = table.rows[0]
        if table.extent == 5 and all(re.fullmatch(r"\d+/\d+", cell) for cell in table.column(4, 0)):
            return cls(table, 5, 1, 0, 2, header=False)  # Mash: reference, query, distance, p value, shared hashes
        names = table.names if has_text(top[-1:]) or not top[0] else top[: table.extent]
        columns = range(names[0] == "" and len(names) > 3, len(names))
        if not 3 <= len(columns) <= 20:
            return None
        cells = {place: table.column(place, int(len(table.rows) > 1)) for place in columns}
        text = [place for place in columns if _is_mostly_text(cells[place])]
        if len(text) < 2 and not (len(columns) == 3 and columns[1] in text):
            # With numbers for ids, it takes more rows than a matrix of three columns has, and an id that recurs.
            listed = cells[columns[0]] + cells[columns[1]]
            is_tall = len(table.rows) > 4 and (n_training is None or n_training > 3) and len(set(listed)) < len(listed)
            has_row_ids = not names[0] and (has_text(table.column(0)) if columns[0] else names[1])
            if len(columns) > 3 or not is_tall or has_row_ids:
                return None
        numeric = [place for place in columns if place not in text]
        named = [place for place in columns if names[place].lower() in VALUE_NAMES]
        values = named or (numeric[-1:] or columns[-1:] if len(columns) == 3 else numeric)
        if len(values) != 1:
            raise ValueError(f"it looks like a list of pairs, but has the columns {names}. Name one of them distance.")
        ids = [place for place in (columns if len(columns) == 3 else text[:2]) if place != values[0]]
        if len(ids) != 2:
            raise ValueError(
                f"it looks like a list of pairs, but has the columns {names}. Keep two ids and a distance."
            )
        return cls(table, len(names), ids[0], ids[1], values[0], header=has_text([names[values[0]]]) or not top[0])

    def read(self, training: pd.Index | None) -> pd.DataFrame:
        """New by training objects; or all by all; or, if the columns share no object, the first's by the second's."""
        frame = self.table.read(self.width, set(range(self.width)) - {self.value}, header=self.header)
        names = np.stack([ids_in(frame[self.first]), ids_in(frame[self.second])], axis=1)
        values = frame[self.value].to_numpy()
        # pandas writes the headers "level_0,level_1,0" and "0,1,2", which only their unknown ids tell from a pair.
        if not self.header and len(names) > 2 and values[0] in (0, 2) and _stands_alone(names):
            names, values = names[1:], values[1:]
        codes, found = pd.factorize(names.ravel())
        (first, second), ids = codes.reshape(-1, 2).T, pd.Index(found)
        _refuse_conflicts(first, second, values, ids)
        warn_of_lookalikes(found, "ids")
        if training is not None:
            is_new = ~ids.isin(training)
            if is_new.all():
                raise ValueError(f"it names none of the training objects {some(training)}; it has {some(ids)}.")
            rows, columns = ids[is_new] if is_new.any() else ids[pd.unique(first)], training
        elif np.isin(first, second).any():
            rows = columns = ids
        else:
            rows, columns = ids[pd.unique(first)], ids[pd.unique(second)]
        refuse_too_many(
            len(rows) * len(columns), "In Python, pass the pairs to fit as a sparse matrix.", is_matrix=True
        )
        matrix = np.full((len(rows), len(columns)), np.nan)
        row_of, column_of = rows.get_indexer(ids), columns.get_indexer(ids)
        for row, column in ((row_of[second], column_of[first]), (row_of[first], column_of[second])):
            wanted = (row >= 0) & (column >= 0) & ~np.isnan(values)
            matrix[row[wanted], column[wanted]] = values[wanted]
        return pd.DataFrame(matrix, rows, columns, copy=False)


def _is_mostly_text(cells: list[str]) -> bool:
    return 2 * sum(has_text([cell]) for cell in cells) > len(cells)


def _stands_alone(names: np.ndarray) -> bool:
    return names[0, 0] != names[0, 1] and not any((names[1:] == name).any() for name in names[0])


def _refuse_conflicts(first: np.ndarray, second: np.ndarray, values: np.ndarray, ids: pd.Index) -> None:
    pairs = pd.DataFrame({"pair": first * len(ids) + second, "value": values}).dropna()
    repeats = pairs[pairs["pair"].duplicated(keep=False)].drop_duplicates()
    if len(clashes := repeats["pair"][repeats["pair"].duplicated()]):
        pair = ids[list(divmod(clashes.iloc[0], len(ids)))].tolist()
        listed = repeats["value"][repeats["pair"] == clashes.iloc[0]].tolist()
        raise ValueError(f"the pair {pair} is listed with different distances: {listed[:5]}.")
