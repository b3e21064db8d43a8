"""Outputs are checked first, replaced whole, and inert in a spreadsheet."""

import csv
import errno
import io
import os
import re

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from latentia.outputs import check_output, replacing, write_csv


def written(frame):
    write_csv(frame, stream := io.StringIO())
    return stream.getvalue()


def test_formulas_stay_text_and_numbers_stay_as_they_are(tmp_path):
    frame = pd.DataFrame({"predicted": ["@x", "-1", "+", "a-b"], "=p": [-0.5, 1, 0, 0]}, ["=1+1", "007", "-1", "-1+A1"])
    write_csv(frame, tmp_path / "out.csv")
    expected = "id,predicted,'=p\n'=1+1,'@x,-0.5\n007,-1,1.0\n-1,+,0.0\n'-1+A1,a-b,0.0\n"
    assert (tmp_path / "out.csv").read_text() == written(frame) == expected


@given(st.text('=+-@;,\t\r\n" a1', min_size=1, max_size=6))
def test_no_cell_is_a_formula_whichever_separator_opens_it(text):
    output = written(pd.DataFrame({text: pd.Categorical([text])}, [text]))
    _, (first, second) = csv.reader(io.StringIO(output, newline=""))
    assert first == second
    assert first.replace("'", "") == re.sub(r"\r\n?", "\n", text)
    for part in re.split("[;\t\n]", first):
        assert not part.strip().startswith(tuple("=+-@")) or re.fullmatch(r"[-+]1*", first)


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, failure):
    (path := tmp_path / "out.nc").write_text("old")
    with pytest.raises(type(failure)), replacing(path) as draft:
        draft.write_text("half")
        raise failure
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_replacing_keeps_links_permissions_and_pipes(tmp_path):
    (path := tmp_path / "out.csv").touch(0o600)
    (link := tmp_path / "link.csv").symlink_to(path)
    with replacing(link) as draft:
        draft.write_text("new")
    assert (link.is_symlink(), path.read_text(), path.stat().st_mode & 0o777) == (True, "new", 0o600)
    os.mkfifo(pipe := tmp_path / "pipe")
    with replacing(pipe) as draft:
        assert draft == pipe


def test_an_output_is_checked_without_being_touched(tmp_path):
    (source := tmp_path / "in.csv").write_text("data")
    (tmp_path / "soft").symlink_to(source)
    (tmp_path / "hard").hardlink_to(source)
    causes = dict.fromkeys(["in.csv", "soft", "hard"], "would replace")
    for name, cause in (causes | {"": "is a folder", "absent/out": "no folder", "x" * 300: "too long"}).items():
        with pytest.raises(ValueError, match=cause):
            check_output(tmp_path / name, [source])
    check_output(tmp_path / "out.csv", [source])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["hard", "in.csv", "soft"]
