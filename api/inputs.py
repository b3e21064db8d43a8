"""Opening users' files: plain, gzipped or zipped text and NumPy arrays, within one limit of size."""

import csv
import gzip
import io
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from latentia.memory import require_for_reading
from latentia.models.parts import Array

MAX_CELLS = 250_000_000
"""The most values that a file may hold: 2 GB as float64."""
MAX_LINE = 16_000_000
SIGNATURES = {b"\x1f\x8b": "gzip", b"PK\x03\x04": "zip", b"\x93NUMPY": "npy", b"\x89HDF": "netcdf4"} | {
    b"CDF" + bytes([version]): "netcdf3" for version in (1, 2, 5)
}


@contextmanager
def reading(path: str | os.PathLike) -> Iterator[Path]:
    """Whatever is wrong with the file's content becomes one ValueError that begins with its name."""
    try:
        yield Path(path)
    except UnicodeError as error:
        raise ValueError(
            f"{path}: it is not {getattr(error, 'encoding', 'such').upper()} text. Save it as CSV in UTF-8, or name "
            'its encoding, such as encoding="cp1252" or "utf-16".'
        ) from None
    except (EOFError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path}: it is damaged or cut short ({error}).") from None
    except csv.Error as error:
        raise ValueError(f"{path}: it is not a table, or a quote is never closed ({error}).") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def format_of(path: Path) -> str:
    """By the first bytes, whatever the name: "gzip", "zip", "npy", "netcdf3", "netcdf4" or "text"."""
    if path.exists() and not path.is_file():
        raise ValueError("it is a folder or a pipe, not a file.")
    with path.open("rb") as file:
        start = file.read(8)
    return next((name for signature, name in SIGNATURES.items() if start.startswith(signature)), "text")


def refuse_too_many(n_cells: float, remedy: str = "Split it, or keep part of it.", is_matrix: bool = False) -> None:
    if n_cells > MAX_CELLS:
        raise ValueError(f"it needs room for {n_cells:,.0f} values or more, and the limit is {MAX_CELLS:,}. {remedy}")
    require_for_reading(n_cells, is_matrix)


def load_array(path: Path) -> Array:
    """A .npy file of numbers, mapped and not yet read. Pickled objects are never loaded."""
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except ValueError as error:
        raise ValueError(f"it is cut short, or holds Python objects and not numbers ({error}).") from None
    if array.dtype.kind not in "iuf" or not array.size:
        raise ValueError(f"it should hold real numbers, but holds {array.size} values of type {array.dtype}.")
    refuse_too_many(array.size, is_matrix=array.ndim == 2)
    return array


class _Text(io.TextIOWrapper):
    """Refuses NUL, at which pandas would silently end a cell, and lines without end."""

    def read(self, size: int | None = -1) -> str:
        return self._checked(super().read(size))

    def readline(self, size: int = -1) -> str:  # type: ignore[override]
        if len(line := super().readline(MAX_LINE)) == MAX_LINE:
            raise ValueError(f"it has a line of more than {MAX_LINE:,} characters.")
        return self._checked(line)

    @staticmethod
    def _checked(text: str) -> str:
        if "\0" in text:
            raise ValueError("it holds a NUL character, so it is damaged or is not text. Save it as CSV in UTF-8.")
        return text


def _table_in(archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    members = [member for member in archive.infolist() if not member.is_dir()]
    names = [member.filename for member in members]
    if {"xl/workbook.xml", "content.xml"} & set(names):
        raise ValueError("it is a workbook. Save the sheet as CSV in UTF-8.")
    if any(name.endswith(".npy") for name in names):
        raise ValueError("it is an .npz archive. Save the one array with numpy.save.")
    if len(members) != 1:
        members = [member for member in members if member.filename.split("/")[1:] == ["data", "distance-matrix.tsv"]]
    if len(members) != 1:
        raise ValueError(f"it is neither a QIIME 2 DistanceMatrix nor one zipped table: it holds {names[:8]}.")
    if members[0].flag_bits & 1:
        raise ValueError("it is encrypted. Unpack it first.")
    return members[0]


@contextmanager
def open_text(path: Path, encoding: str | None) -> Iterator[io.TextIOWrapper]:
    kind = format_of(path)
    stream: Any
    with ExitStack() as stack:
        if kind == "zip":
            archive = stack.enter_context(zipfile.ZipFile(path))
            stream = archive.open(_table_in(archive))
        elif kind in ("gzip", "text"):
            stream = (gzip.open if kind == "gzip" else open)(path, "rb")
        else:
            raise ValueError(f"it is a {'NumPy' if kind == 'npy' else 'netCDF'} file, where a table was expected.")
        yield stack.enter_context(_Text(stack.enter_context(stream), encoding or "utf-8-sig"))
