"""Matrices that begin with a line that counts the objects, as PHYLIP, mothur and Mash write them."""

import re
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pandas as pd

from latentia.inputs import open_text, refuse_too_many
from latentia.models.parts import Array
from latentia.tables import MISSING, Table, has_text, tidy

NAME_WIDTH = 10
Splitter = Callable[[str], tuple[str, str]]


def count_in(table: Table) -> int | None:
    """The number on the first line, if the file is of this kind."""
    cells = [cell for cell in table.rows[0] if cell]
    is_spaced = table.separator in "\t " and not table.titles
    return int(cells[0]) if is_spaced and len(cells) == 1 and re.fullmatch("[1-9][0-9]{0,8}", cells[0]) else None


def _split_at_space(line: str) -> tuple[str, str]:
    name, *rest = line.split("\t" if "\t" in line else None, 1)
    return name, "".join(rest)


def _split_at_width(line: str) -> tuple[str, str]:
    """PHYLIP's own way, in which a name may hold spaces or touch the first number."""
    return line[:NAME_WIDTH], line[NAME_WIDTH:]


def _numbers(text: str, line: int) -> Array:
    cells = text.split()
    try:
        return np.array(cells, float)
    except ValueError:
        if bad := [cell for cell in cells if "," in cell or has_text([cell])]:
            raise ValueError(f"line {line} has {bad[0][:60]!r}, which is not a number.") from None
        return np.array(["nan" if cell in MISSING else cell for cell in cells], float)


def _rows(lines: Iterable[tuple[int, str]], split: Splitter) -> Iterator[tuple[str, Array]]:
    """Each name with its numbers. An indented line that begins with a number continues the row above."""
    name = ""
    pieces: list[Array] = []
    for number, line in lines:
        if pieces and line[0].isspace() and not has_text(line.split(None, 1)[:1]):
            pieces.append(_numbers(line, number))
            continue
        if pieces:
            yield name, np.concatenate(pieces)
        name, rest = split(line)
        name, pieces = tidy(name), [_numbers(rest, number)]
    if pieces:
        yield name, np.concatenate(pieces)


def _matrix(table: Table, n: int, split: Splitter) -> pd.DataFrame:
    spans: dict[int, Callable[[int], range]] = {
        n - 1: lambda row: range(row + 1, n),
        1: lambda row: range(row + 1),
        0: range,
        n: lambda row: range(n),
    }
    matrix, names = np.full((n, n), np.nan), []
    with open_text(table.path, table.encoding) as text:
        lines = ((number, line) for number, line in enumerate(iter(text.readline, ""), 1) if not line.isspace())
        next(lines)
        for row, (name, values) in enumerate(_rows(lines, split)):
            if row == n:
                raise ValueError(f"its first line counts {n} objects, but more follow, from {name!r} on.")
            if row == 0:
                span_of = spans.get(len(values), spans[n])
            if len(values) != len(span := span_of(row)):
                raise ValueError(f"the row of {name!r} has {len(values)} distances, and should have {len(span)}.")
            if len(span_of(0)) == 1 and row in span and values[-1] != 0:
                raise ValueError(f"the row of {name!r} should end with its distance to itself, 0.")
            matrix[row, span.start : span.stop] = values
            names.append(name)
    if len(names) < n:
        raise ValueError(f"its first line counts {n} objects, but it ends after {len(names)}.")
    if "" in names:
        raise ValueError(f"object {names.index('') + 1} has no name.")
    return pd.DataFrame(matrix, names, names, copy=False)


def read_counted(table: Table, n: int) -> pd.DataFrame:
    """A square or a triangle, with NaN for the rest. Only the right way of taking off names gives rows that fit."""
    refuse_too_many(n * n, is_matrix=True)
    try:
        return _matrix(table, n, _split_at_space)
    except ValueError as error:
        cause = error.with_traceback(None)
    try:
        return _matrix(table, n, _split_at_width)
    except ValueError:
        raise cause from None
