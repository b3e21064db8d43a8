"""Writing results: checked before the work starts, replaced whole or not at all, and safe to open in a spreadsheet."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import pandas as pd

# Some locales split cells at a semicolon or a tab whatever the file's separator, so a cell can begin there too.
FORMULA = re.compile(r'(^|[;\t\n])(?=[\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])')
HARMLESS = re.compile(r"[-+]((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?)?")


def _is_stream(path: Path) -> bool:
    """Whether the path is a device or a pipe, which can be written to but not replaced."""
    return os.path.exists(path) and not (path.is_file() or path.is_dir())


def _scratch_beside(target: Path) -> tempfile.TemporaryDirectory:
    """On the target's own file system, since only there is a rename atomic."""
    return tempfile.TemporaryDirectory(prefix=".latentia-", dir=target.parent)


def check_output(path: str | os.PathLike, inputs: Iterable[str | os.PathLike] = ()) -> None:
    """Raise unless `replacing(path)` can write there, and would replace none of `inputs`. Changes nothing."""
    if _is_stream(Path(path)):
        return
    target = Path(path).resolve()
    for source in map(Path, inputs):
        if target == source.resolve() or (all(map(os.path.exists, (target, source))) and target.samefile(source)):
            raise ValueError(f"The output {path} would replace {source}. Give it another name.")
    if os.path.isdir(target) or os.fspath(path).endswith(("/", os.sep)):
        raise ValueError(f"The output {path} is a folder. Name a file in it.")
    if not target.parent.is_dir():
        raise ValueError(f"The output {path} can't be written: there is no folder {target.parent}.")
    if os.path.exists(target) and not os.access(target, os.W_OK):
        raise ValueError(f"The output {path} can't be written: the file is read-only.")
    try:
        with _scratch_beside(target) as folder:
            Path(folder, target.name).write_bytes(b"\n")
    except OSError as error:
        raise ValueError(f"The output {path} can't be written: {error.strerror}.") from None


@contextmanager
def replacing(path: str | os.PathLike) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` if the block ends well. Until then the old file is whole."""
    check_output(path)
    if _is_stream(Path(path)):
        yield Path(path)
        return
    target = Path(path).resolve()
    with _scratch_beside(target) as folder:
        yield (draft := Path(folder, target.name))
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)


def as_spreadsheet_text(value: Any) -> Any:
    """Text that a spreadsheet would take for a formula, behind an apostrophe. A signed number is no formula."""
    if not isinstance(value, str) or HARMLESS.fullmatch(value):
        return value
    # The csv module leaves a bare carriage return unquoted, and it would end the row.
    return FORMULA.sub(r"\1'", re.sub(r"\r\n?", "\n", value))


def write_csv(frame: pd.DataFrame, output: str | os.PathLike | TextIO) -> None:
    """Write a table with its index, by default named `id`, to an open stream or atomically to a path."""
    table = frame.reset_index(names=[name or "id" for name in frame.index.names], allow_duplicates=True)
    for place, kind in enumerate(table.dtypes):
        if not pd.api.types.is_numeric_dtype(kind):
            table.isetitem(place, table.iloc[:, place].map(as_spreadsheet_text))
    table.columns = [as_spreadsheet_text(name) for name in table.columns]
    if isinstance(output, str | os.PathLike):
        with replacing(output) as draft:
            table.to_csv(draft, index=False, lineterminator="\n")
    else:
        table.to_csv(output, index=False, lineterminator="\n")


def write_text(text: str, path: str | os.PathLike) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")
