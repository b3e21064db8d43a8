"""Delimited text as Excel, R and pandas save it. The first rows give the layout, and pandas reads the rest."""

import csv
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from latentia import inputs
from latentia.inputs import open_text, refuse_too_many

SAMPLE_LINES, SAMPLE_CHARACTERS = 1000, 200_000
MAX_COLUMNS = 100_000
MISSING = frozenset(["", "NA", "na", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "-nan", "NULL", "null", "None"])
"""How a missing number is spelled."""
ID_NAMES = frozenset(["id", "ids", "sample", "sampleid", "samplename", "featureid", "name", "object", "query"])
NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|inf|infinity)", re.IGNORECASE | re.ASCII)
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}([.,]\d{3})+")
TOTAL = re.compile(r"((grand )?totals?|sum|average):?", re.IGNORECASE)

Row = list[str]


def tidy(cell: str) -> str:
    """Without outer spaces, and with accents composed, so that text that looks the same is the same."""
    return unicodedata.normalize("NFC", cell.strip())


def number_in(cell: str) -> float | None:
    """With either decimal mark. NaN for a missing number, and None for text."""
    return np.nan if cell in MISSING else float(cell.replace(",", ".")) if NUMBER.fullmatch(cell) else None


def has_text(cells: Collection[str]) -> bool:
    return any(number_in(cell) is None for cell in cells)


def has_fractions(cells: Collection[str]) -> bool:
    return any(not number.is_integer() for cell in cells if (number := number_in(cell)) and np.isfinite(number))


def counts_up(cells: list[str]) -> bool:
    """Whether they are pandas's default names for columns."""
    return cells == [str(place) for place in range(len(cells))]


def is_id_name(name: str) -> bool:
    return re.sub(r"[#\s_.-]", "", name).lower() in ID_NAMES


def find_column(names: Sequence[str], name: str, *, option: str | None = None) -> int | None:
    """A column's place, in any letter case unless that is unclear. If an `option` named it, it must be there."""
    exact = [place for place, other in enumerate(names) if other == tidy(name)]
    found = exact or [place for place, other in enumerate(names) if other.lower() == tidy(name).lower()]
    if len(found) > 1:
        raise ValueError(f"{len(found)} columns are named {name!r}; rename all but one.")
    if option and not found:
        raise ValueError(f"it has no column {name!r}; it has {list(names[:80])}. Name one with {option}=.")
    return found[0] if found else None


@dataclass(frozen=True)
class Table:
    """A table that has been looked at but not yet read.

    `rows` are its first rows that hold anything, below the `titles`, and `records` say where each stands in the file.
    """

    path: Path
    encoding: str | None
    separator: str
    decimal: str
    titles: list[Row]
    rows: list[Row]
    records: list[int]
    is_whole: bool

    @classmethod
    def open(cls, path: Path, encoding: str | None = None, decimal: str | None = None) -> "Table":
        if decimal not in (None, ".", ","):
            raise ValueError(f'decimal must be "." or ","; got {decimal!r}.')
        lines: list[str] = []
        size = 0
        with open_text(path, encoding) as text:
            while len(lines) < SAMPLE_LINES and (size < SAMPLE_CHARACTERS or len(lines) < 12):
                if not (line := text.readline()):
                    break
                lines.append(line)
                size += len(line)
            is_whole = not text.readline()
        separator = _separator(lines)
        if max((line.count(separator) for line in lines[:12]), default=0) > MAX_COLUMNS:
            raise ValueError(f"it has more than {MAX_COLUMNS:,} columns. Save it as a long table, or with numpy.save.")
        parsed = [[tidy(cell) for cell in row] for row in csv.reader(lines, delimiter=separator, skipinitialspace=True)]
        records = [record for record, row in enumerate(parsed) if any(row)]
        if not records:
            raise ValueError("it is empty.")
        rows = [parsed[record] for record in records]
        if not is_whole:
            refuse_too_many(path.stat().st_size / size * sum(map(len, rows)) * _is_steady(rows))
        n_titles = _count_titles(rows, records, separator)
        titles, rows, records = rows[:n_titles], rows[n_titles:], records[n_titles:]
        return cls(path, encoding, separator, decimal or _decimal(rows, separator), titles, rows, records, is_whole)

    def column(self, place: int, first: int = 1) -> list[str]:
        """A column's cells in the first rows."""
        return [row[place] if place < len(row) else "" for row in self.rows[first:]]

    @property
    def extent(self) -> int:
        """The number of columns in the first rows, without empty ones at the right."""
        return max(map(_extent, self.rows))

    @property
    def names(self) -> Row:
        """The first row as a header, with a name of "" for row names that R left without one."""
        names = self.rows[0][: _extent(self.rows[0])]
        if self.separator == " " and names[0] == "#":
            return names[1:]
        names[0] = names[0].removeprefix("# ")
        first, body = self.column(0), self.rows[1:]
        is_longer = all(len(row) > len(names) for row in body) and any(_extent(row) > len(names) for row in body)
        if len(set(first)) == len(first) and (is_longer or (first[:1] == names[:1] and has_text(first))):
            return ["", *names]
        return names

    def scan(self, header: bool) -> Iterator[tuple[int, Row]]:
        """Each row of data that holds anything, with its line number. Slow: for finding what is wrong."""
        with open_text(self.path, self.encoding) as text:
            reader = self._past_header(text, header)
            yield from ((reader.line_num, row) for row in reader if any(map(str.strip, row)))

    def _past_header(self, text: Any, header: bool) -> Any:
        reader = csv.reader(iter(text.readline, ""), delimiter=self.separator, skipinitialspace=True)
        list(islice(reader, self.records[1 if header else 0]))
        return reader

    def read(self, width: int, text: Collection[int], *, header: bool, ragged: bool = False) -> pd.DataFrame:
        """The rows of data, indexed by row number in the file, with columns 0 to width - 1.

        Those in `text` stay text, with NaN for an empty cell, and the others must be numbers. Unless the table may be
        `ragged`, a row that ends early is refused.
        """
        if header and len(self.rows) < 2:
            raise ValueError("it has a header but no rows.")
        if any(_extent(row) > width for row in self.rows[header:]):
            self._explain(width, text, header, ragged)
        # Spare columns catch cells beyond the header, which pandas may drop. The first column is read as text, since
        # only then does a row of "nan" differ from an empty one.
        columns = range(max(width, *map(len, self.rows)) + 1)
        as_text = {0, *text, *columns[width:]}
        with open_text(self.path, self.encoding) as stream:
            self._past_header(stream, header)
            try:
                frame = pd.read_csv(
                    stream,
                    sep=self.separator,
                    decimal=self.decimal,
                    header=None,
                    names=columns,
                    dtype={place: object if place in as_text else float for place in columns},
                    na_values={place: [""] if place in as_text else MISSING for place in columns},
                    keep_default_na=False,
                    skipinitialspace=True,
                    skip_blank_lines=False,
                    nrows=inputs.MAX_CELLS // width + 1,
                )
            except ValueError as error:
                self._explain(width, text, header, ragged)
                cause = "a quote is never closed" if "EOF inside string" in str(error) else "it can't be read"
                raise ValueError(f"{cause} ({str(error).strip()}).") from None
        refuse_too_many(len(frame) * width)
        frame.index += self.records[header] + 1
        for place in as_text:
            frame[place] = _tidied(frame[place])
        if not (filled := frame.notna().to_numpy()).any(axis=1).all():
            frame, filled = frame[filled.any(axis=1)], filled[filled.any(axis=1)]
        first = frame[0] if 0 in text else self.as_numbers(frame[0])
        if first is None or filled[:, width:].any():
            self._explain(width, text, header, ragged)
            raise ValueError("its first column holds text among numbers.")
        if not ragged and not filled[:, width - 1].all():
            self._explain(width, range(width), header, ragged)
        frame[0] = first
        return frame.iloc[:, :width]

    def as_numbers(self, text: pd.Series) -> pd.Series | None:
        """A column of text as numbers, or None if it holds anything else."""
        codes, cells = pd.factorize(text)
        if not all(map(self._is_number, cells)):
            return None
        numbers = [np.nan if cell in MISSING else float(cell.replace(",", ".")) for cell in cells.tolist()]
        return pd.Series(np.array([*numbers, np.nan])[codes], text.index)

    def _is_number(self, cell: str) -> bool:
        return cell in MISSING or (bool(NUMBER.fullmatch(cell)) and ",."[self.decimal == ","] not in cell)

    def _explain(self, width: int, text: Collection[int], header: bool, ragged: bool) -> None:
        """Raise at the first row or cell that is not as it should be, if there is one."""
        numeric = sorted(set(range(width)) - set(text))
        for line, row in self.scan(header):
            if _extent(row) > width or (len(row) < width and not ragged):
                raise ValueError(
                    f"line {line} has {len(row)} cell{'s' * (len(row) > 1)}, where the table has {width} columns. "
                    "Look for a file cut short, a title or a note, or a separator or a quote inside a cell."
                )
            for place in numeric:
                if place < len(row) and not self._is_number(cell := row[place].strip()):
                    name = f" ({self.names[place]})" if header and any(self.names[place : place + 1]) else ""
                    raise ValueError(f"line {line}, column {place + 1}{name}, has {cell[:60]!r}, {_fault(cell)}")


def ids_in(column: pd.Series) -> pd.Series:
    """A column from `Table.read`, checked for use as ids."""
    if column.isna().any():
        raise ValueError(f"row {column.isna().idxmax()} has no id.")
    if broken := [cell for cell in column.unique() if "\n" in cell]:
        raise ValueError(f"the id {broken[0][:60]!r} runs over several lines. Look for a stray quote.")
    return column


def refuse_total(ids: pd.Series) -> None:
    if TOTAL.fullmatch(last := ids.iloc[-1]) and (ids == last).sum() == 1:
        raise ValueError(f"its last row, {last!r}, looks like a spreadsheet's total. Delete it, or give it another id.")


def _fault(cell: str) -> str:
    if not (NUMBER.fullmatch(cell) or THOUSANDS.match(cell)):
        return "which is not a number. A missing number is an empty cell, NA or NaN."
    marks = re.findall("[.,]", cell)
    choice = f' If "{marks[0]}" is the decimal mark throughout, pass decimal="{marks[0]}".' if len(marks) == 1 else ""
    return f"which is unclear.{choice} Save numbers without marks between thousands."


def _tidied(column: pd.Series) -> pd.Series:
    codes, cells = pd.factorize(column)
    tidied = np.array([*(tidy(cell) or np.nan for cell in cells.tolist()), np.nan], object)
    return pd.Series(tidied[codes], column.index, object)


def _extent(row: Row) -> int:
    return next((len(row) - back for back, cell in enumerate(reversed(row)) if cell.strip()), 0)


def _is_steady(rows: list[Row]) -> bool:
    """Whether the first rows can speak for the rest, which a triangle's can't."""
    return len({sum(map(bool, row)) for row in rows[-3:]}) == 1


def _separator(lines: list[str]) -> str:
    """The one on the most lines. A comma may be a decimal mark and a space part of a name, so those come last."""
    unquoted = re.sub(r'"[^"]*"', "x", "".join(lines)).split("\n")
    bare = [line.strip(" ") for line in unquoted if line.strip() and not line.startswith("# ")]
    counts = {mark: sum(mark in line for line in bare) for mark in "\t;, "}
    best = max("\t;,", key=counts.__getitem__)
    return " " if 2 * counts[best] < counts[" "] else best


def _count_titles(rows: list[Row], records: list[int], separator: str) -> int:
    """A title is one cell of text, a comment begins with #, and notes are pairs of cells above an empty row."""
    filled = [sum(map(bool, row)) for row in rows]
    count = 0
    for place, row in enumerate(rows[:-1]):
        # A header may begin with # too, and then has a name for each column.
        n_names = filled[place] - (row[0] == "#" and separator == " ")
        is_comment = row[0].startswith("#") and not is_id_name(row[0]) and n_names != max(filled[place + 1 :])
        if not (is_comment or (has_text(row[:1]) and filled[place] < min(3, max(filled)))):
            break
        stands_apart = records[place + 1] > records[place] + 1 and filled[place + 1] >= max(3, max(filled) - 1)
        if stands_apart or (count == place and (is_comment or filled[place] == 1)):
            count = place + 1
    return count


def _decimal(rows: list[Row], separator: str) -> str:
    """By the numbers that leave no doubt, as 1,234 and 1.234 do. Without any, the one usual with the separator."""
    clear = [cell for row in rows for cell in row[1:50] if NUMBER.fullmatch(cell) and not THOUSANDS.fullmatch(cell)]
    commas, points = (sum(mark in cell for cell in clear) for mark in ",.")
    return "," if commas > points or (commas == points and separator == ";") else "."
