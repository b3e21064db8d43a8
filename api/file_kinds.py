"""`file_kind`: whether a file holds distances or signals, from its first rows."""

import os
from pathlib import Path
from typing import Literal

import numpy as np

from latentia.altimeter_files import has_echoes
from latentia.distance_files import find_borders, is_staircase
from latentia.inputs import format_of, load_array, reading
from latentia.models.parts import Array
from latentia.pair_lists import PairList
from latentia.phylip import count_in
from latentia.signal_files import DATE, as_long, sample_columns
from latentia.tables import Table, has_text, number_in

Kind = Literal["distances", "signals"]
CORNER = 50


def file_kind(path: str | os.PathLike, *, encoding: str | None = None) -> Kind:
    """What a file of training data holds. If that is unclear, a ValueError says so: it never guesses.

    Distances from new objects to training ones look like wide signals, so for prediction ask the model instead.
    """
    with reading(path) as file:
        if kind := _kind(file, encoding):
            return kind
        raise ValueError("it is unclear whether it holds distances or signals. Say which.")


def _kind(path: Path, encoding: str | None) -> Kind | None:
    if (kind := format_of(path)).startswith("netcdf") and has_echoes(path):
        return "signals"
    if kind == "npy":
        array = load_array(path)
        if array.ndim != 2:
            return None
        return _kind_of_corner(array[:CORNER, :CORNER]) if len(array) == array.shape[1] else "signals"
    table = Table.open(path, encoding)
    if count_in(table) or is_staircase(table):
        return "distances"
    if as_long(table, {}):
        return "signals"
    try:
        pairs = PairList.find(table)
    except ValueError:
        pairs = None
    if pairs:
        first, second = table.column(pairs.first), table.column(pairs.second)
        # In a long table of signals, the second column is a time, or a channel that recurs for each id.
        is_distinct = len(set(zip(first, second, strict=True))) == len(first)
        return "distances" if has_text(second) and is_distinct and not any(map(DATE.match, second)) else None
    header, has_ids = find_borders(table)
    names, left = table.names[has_ids:] if header else [], set(table.column(0))
    rows = [row[has_ids : has_ids + CORNER] for row in table.rows[header : header + CORNER]]
    if has_ids and has_text(names) and len(left.intersection(names)) >= max(2, len(left) - 1):
        return "distances"
    if any(map(has_text, rows)):
        return "signals" if sample_columns(names) else None
    size = min(len(rows), max(map(len, rows), default=0))
    corner = np.array([[number_in(cell) for cell in (row + [""] * size)[:size]] for row in rows[:size]], float)
    found = _kind_of_corner(corner.reshape(size, size))
    return None if found == "signals" and header and not sample_columns(names) else found


def _kind_of_corner(corner: Array) -> Kind | None:
    """Distances have an empty diagonal and mirror it, as far as they are given. Signals do neither."""
    known = np.nan_to_num(corner)
    both = (known != 0) & (known.T != 0)
    is_hollow, is_symmetric = not known.diagonal().any(), np.allclose(known[both], known.T[both], rtol=0.01)
    if is_hollow and is_symmetric and known.any():
        return "distances"
    return None if is_hollow or is_symmetric else "signals"
