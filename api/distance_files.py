"""`read_distances`: a matrix of distances from a file, with its ids."""

import os
import re
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from latentia.ids import as_text, is_positional, some
from latentia.inputs import format_of, load_array, reading, refuse_too_many
from latentia.matrices import expand_condensed
from latentia.models.parts import Array
from latentia.pair_lists import PairList
from latentia.phylip import count_in, read_counted
from latentia.tables import Table, counts_up, has_fractions, has_text, ids_in, is_id_name, number_in, refuse_total


def read_distances(
    path: str | os.PathLike,
    *,
    training: Iterable[Any] | int | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """The distances in a file, with ids as text on both axes, or row numbers if it has none. NaN is a missing pair.

    The format is told from the content: a square or a triangle, a list of pairs, PHYLIP, mothur, Mash, QIIME 2 or
    NumPy. For prediction, `training` holds the training objects' ids, or their number if they had none; the result is
    then new by training objects, also from a square matrix or a list that holds both.
    """
    known = None
    if training is not None:
        known = pd.RangeIndex(training) if isinstance(training, int | np.integer) else pd.Index(training)
    with reading(path) as file:
        matrix = _read(file, known, decimal, encoding)
        for ids, what in ((matrix.index, "its rows"), (matrix.columns, "its columns")):
            as_text(ids, what)
        matrix = _completed(matrix)
        return matrix if known is None else _new_by_training(matrix, known)


def _read(path: Path, training: pd.Index | None, decimal: str | None, encoding: str | None) -> pd.DataFrame:
    if format_of(path) == "npy":
        array = load_array(path)
        if array.ndim not in (1, 2):
            raise ValueError(f"it should hold a matrix or a condensed vector, but has the shape {array.shape}.")
        if array.ndim == 1:
            refuse_too_many(2 * array.size, is_matrix=True)
        return pd.DataFrame(expand_condensed(np.array(array, float)), copy=False)
    table = Table.open(path, encoding, decimal)
    training = None if training is None else as_text(training, "the training objects")
    if n := count_in(table):
        return read_counted(table, n)
    if is_staircase(table):
        return _read_staircase(table)
    if pairs := PairList.find(table, None if training is None else len(training)):
        return pairs.read(training)
    return _read_grid(table, training)


def is_staircase(table: Table) -> bool:
    """Whether it is a lower triangle without a header: each row holds one cell more than the row above."""
    filled = [len(np.trim_zeros([bool(cell) for cell in row], "b")) for row in table.rows]
    return len(filled) > 1 and filled[0] <= 2 and all(after == before + 1 for before, after in pairwise(filled))


def _read_staircase(table: Table) -> pd.DataFrame:
    has_ids = any(table.rows[0][1:])
    width = len(table.rows) + has_ids if table.is_whole else max(len(row) for _, row in table.scan(header=False))
    refuse_too_many(width * width, is_matrix=True)
    frame = table.read(width, [0] * has_ids, header=False, ragged=True)
    values, n = frame.iloc[:, int(has_ids) :].to_numpy(), len(frame)
    _check_triangle(table, values, header=False, has_ids=has_ids)
    ids, values = ids_in(frame[0]).tolist() if has_ids else None, values[:, :n]
    if np.nan_to_num(values.diagonal()).any():
        if ids is not None and not table.titles:
            raise ValueError("it is a triangle without a diagonal, so its first line should hold the first id alone.")
        ids = None if ids is None else [table.titles[-1][0], *ids]
        values = _with_diagonal(values)
    return pd.DataFrame(values, ids, ids, copy=False)


def _with_diagonal(lower: Array) -> Array:
    return np.pad(lower, ((1, 0), (0, 1)), constant_values=np.nan)


def _is_lower(values: Array) -> bool:
    return not np.triu(~np.isnan(values), 1).any()


def _check_triangle(table: Table, values: Array, *, header: bool, has_ids: bool) -> None:
    """A row that ends off the diagonal may have lost or gained a cell anywhere."""
    if not _is_lower(values) or (not header and len(values) > values.shape[1]):
        raise ValueError("it begins as a lower triangle, but its rows don't go on growing by one cell each.")
    if (is_absent := np.isnan(values.diagonal())).any():
        for length, (line, row) in enumerate(table.scan(header), has_ids + (not is_absent.all())):
            if len(row) < length:
                raise ValueError(f"line {line} has {len(row)} cells, and should have {length}. Is it cut short?")


def _diagonal(table: Table, header: bool, ids: bool) -> list[str]:
    """The cells on the diagonal of the first rows, if they have such a header and such a column of ids."""
    return [row[place] for place, row in enumerate(table.rows[header:], ids) if place < len(row)]


def _is_zero(cells: list[str]) -> bool:
    return len(cells) > 1 and all(number_in(cell) == 0 for cell in cells)


def find_borders(table: Table, training: pd.Index | None = None) -> tuple[bool, bool]:
    """Whether the first row, and the first column, hold ids. Where ids are numbers, the diagonal shows it."""
    (corner, *top), left = table.rows[0], table.column(0)
    width = table.extent
    if not corner:
        if not has_text([*top, *left]) and not any(_diagonal(table, True, True)):
            if has_fractions(top):
                return False, False
            raise ValueError(
                "its first row could hold ids or distances. Write id in the empty first cell for the one, or 0 for "
                "the other."
            )
        return True, True
    names_training = training is not None and training.isin(table.rows[0]).all()
    if has_text(top) or is_id_name(corner) or names_training:
        if table.names[0] == "" or has_text(left) or is_id_name(corner):
            return True, True
        if training is not None and training.isin(top).any():
            return True, corner not in training
        has_no_ids = _is_zero(_diagonal(table, True, False)) or has_fractions(left)
        return True, _is_zero(_diagonal(table, True, True)) or not has_no_ids
    if has_text([corner]):
        if not has_text(left):
            return True, not _is_zero(_diagonal(table, True, False))
        return False, True
    if _is_zero(_diagonal(table, False, False)):
        return False, False
    if len(table.names) > len(table.rows[0]):
        return True, True
    if _is_zero(_diagonal(table, True, False)) or (width > 2 and counts_up(table.rows[0][:width])):
        return True, has_text(left)
    fits_as_it_is = training is not None and width == len(training)
    return False, has_text(left) or (_is_zero(_diagonal(table, False, True)) and not fits_as_it_is)


def _read_grid(table: Table, training: pd.Index | None) -> pd.DataFrame:
    header, has_ids = find_borders(table, training)
    names = table.names if header else None
    width = len(names) if names else max(table.extent, min(map(len, table.rows)) - 1)
    if width <= has_ids:
        raise ValueError("it has no column of distances. Cells are separated by commas, semicolons, tabs or spaces.")
    if _is_zero(_diagonal(table, header, has_ids)):
        refuse_too_many((width - has_ids) ** 2, is_matrix=True)
    is_lower = header and len(table.rows) > 1 and len(table.rows[1]) <= 1 + has_ids < width
    frame = table.read(width, [0] * has_ids, header=header, ragged=is_lower)
    values = frame.iloc[:, int(has_ids) :].to_numpy(float)
    if is_lower:
        _check_triangle(table, values, header=True, has_ids=has_ids)
    rows, columns = ids_in(frame[0]).tolist() if has_ids else None, names and names[has_ids:]
    if columns and not rows and counts_up(columns) and (training is None or not training.isin(columns).all()):
        columns = None
    if columns and "" in columns:
        raise ValueError(f"column {columns.index('') + 1 + has_ids} has no id.")
    if rows and rows[-1] not in (columns or []):
        refuse_total(frame[0])
    if rows and columns and rows[:-1] == columns[1:] and _is_lower(values):
        return pd.DataFrame(_with_diagonal(values), *[[columns[0], *rows]] * 2)  # as R prints a dist
    if values.shape[0] == values.shape[1]:
        if rows and columns and _were_respelled(rows, columns):
            columns = rows
        elif not (rows and columns) and not np.nan_to_num(values.diagonal()).any():
            rows = columns = rows or columns
    return pd.DataFrame(values, rows, columns, copy=False)


def _were_respelled(rows: list[str], columns: list[str]) -> bool:
    """Whether the header is the rows' ids in another letter case, or with R's X before a digit and dot for a space."""
    plain = [[re.sub(r"\W", ".", re.sub(r"^X(?=[\d_])", "", name)).lower() for name in ids] for ids in (rows, columns)]
    return plain[0] == plain[1] and set(rows) != set(columns)


def _completed(matrix: pd.DataFrame) -> pd.DataFrame:
    """A square matrix with its columns in the rows' order, a triangle mirrored, and 0 for a missing diagonal."""
    rows, columns = matrix.axes
    if len(rows) != len(columns) or not rows.isin(columns).all():
        return matrix
    matrix = matrix if rows.equals(columns) else matrix[rows]
    values = matrix.to_numpy()
    # Without ids, only the diagonal tells a square matrix from as many new objects as training ones.
    if is_positional(rows) and np.nan_to_num(values.diagonal()).any():
        return matrix
    gaps, lower = np.isnan(values), np.tri(len(values), k=-1, dtype=bool)
    filled = (values != 0) & ~gaps
    if len(empty := [half for half in (lower, lower.T) if not filled.any(where=half)]) == 1 and len(values) > 2:
        gaps |= empty[0]
    if not gaps.any():
        return matrix
    values = np.where(gaps, values.T, values)
    np.fill_diagonal(values, np.where(gaps.diagonal(), 0, values.diagonal()))
    return pd.DataFrame(values, rows, rows, copy=False)


def _new_by_training(matrix: pd.DataFrame, training: pd.Index) -> pd.DataFrame:
    ids = as_text(training, "the training objects")
    has_ids = not is_positional(matrix.columns)
    if has_ids and not ids.isin(matrix.columns).all() and ids.isin(matrix.index).all():
        matrix = matrix.T
    absent = ids[~ids.isin(matrix.columns)]
    if has_ids and absent.empty:
        is_new = ~matrix.index.isin(ids)
        matrix = matrix.loc[is_new, ids] if is_new.any() and matrix.index.equals(matrix.columns) else matrix[ids]
    elif has_ids and not is_positional(training):
        raise ValueError(f"it has no column for the training objects {some(absent)}.")
    elif matrix.shape[1] != len(ids):
        raise ValueError(
            f"it has {matrix.shape[1]} columns for {len(ids)} training objects, and no ids on both sides to match."
        )
    if (unseen := matrix.isna().to_numpy().all(axis=1)).any():
        raise ValueError(f"it has no distance to any training object for {some(matrix.index[unseen])}.")
    return matrix.set_axis(training, axis=1)
