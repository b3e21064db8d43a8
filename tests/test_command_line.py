"""The command line, in this process but for what only a new one can show."""

import io
import os
import re
import shutil
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import saved_models
from saved_models import SAVED
from typer.testing import CliRunner

import latentia as lt
from latentia.cli import app
from latentia.command_inputs import functions_of
from latentia.console import in_flags

COMMAND = [sys.executable, "-c", "from latentia.cli import app; app()"]
OWN_CODE = "--forward saved_models:line --forward saved_models:scatter"
FIT = "fit matrix.tsv --labels metadata.tsv --label-column site --model plain.toml"
PLAIN = """
type = "DissimilarityClassifier"
population = "Gaussian"
inference = { type = "PlugIn", draws = 12 }
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("curves.nc", "curves_new.csv", "distances.nc", "distances_new.csv"):
        shutil.copy(SAVED / "format1" / name, name)
    matrix, labels, _ = saved_models.distances()
    matrix.to_csv("matrix.tsv", sep="\t")
    columns = {"site": labels.mask(labels.index == "001", "NA"), "subject": np.arange(12) % 6}
    pd.DataFrame(columns)[::-1].rename_axis("id").to_csv("metadata.tsv", sep="\t")
    saved_models.curves(12, 0).rename(columns={"t": "day"}).to_csv("curves.csv", index=False)
    (tmp_path / "plain.toml").write_text(PLAIN)
    (tmp_path / "curves.toml").write_text(lt.to_toml(saved_models.curve_model()))
    return tmp_path


def run(line, status=0):
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result


def table(text):
    return pd.read_csv(io.StringIO(text), dtype={"id": str}, index_col="id")


def test_from_a_matrix_and_metadata_to_predictions_and_a_report(folder):
    result = run(f"{FIT} --missing-label NA --group-column subject --seed 3 -o fitted.nc")
    assert re.search(r"Classes: a 3, b 4, c 4\. Unlabelled: 1\.\nFitting", result.stderr)
    assert result.stdout.startswith("DissimilarityClassifier on 12 objects, 1 of them unlabelled")
    model, new = lt.load("fitted.nc"), saved_models.distances()[2]
    assert model.random_state == 3

    assert not run("predict fitted.nc distances_new.csv -o out.csv").stdout
    found = table((folder / "out.csv").read_text())
    assert found.index[:2].tolist() == ["000", "003"]
    pd.testing.assert_frame_equal(found, model.predictions(new), check_dtype=False)
    assert set(table(run("predict fitted.nc distances_new.csv --class-prior a=0,b=1,c=0").stdout)["predicted"]) == {"b"}
    found = table(run("transform fitted.nc distances_new.csv --intervals").stdout)
    np.testing.assert_allclose(found, np.hstack(model.transform(new, return_std=True)))

    assert "Folds kept each group whole" in run("check fitted.nc --report report.html").stdout
    assert "<h2>Checks</h2>" in (folder / "report.html").read_text(encoding="utf-8")


def test_from_a_table_of_signals_to_predictions_and_parameters():
    result = run(f"fit curves.csv --model curves.toml --time-column day --group-column Patient {OWN_CODE} -o fitted.nc")
    assert "Classes: 1 6, =up 6." in result.stderr
    assert "holding out whole groups" in result.stdout
    found = table(run(f"predict fitted.nc curves_new.csv {OWN_CODE} --class-prior 1=0,=up=1").stdout)
    assert set(found["predicted"]) == {"'=up"}
    assert found.columns[:4].tolist() == ["predicted", "p_1", "p_=up", "novelty"]

    means = table(run(f"transform fitted.nc curves_new.csv {OWN_CODE}").stdout)
    assert means.columns.tolist() == ["level", "slope"]
    levels = table(run(f"transform fitted.nc curves_new.csv {OWN_CODE} --intervals").stdout).query(
        "parameter == 'level'"
    )
    assert ((levels["lower"] < means["level"]) & (means["level"] < levels["upper"])).all()


def test_compare_ranks_the_variants_of_a_file(folder):
    with (folder / "curves.toml").open("a") as file:
        file.write("[variants.lopsided]\nclass_prior = { 1 = 1e-9, '=up' = 1 }\n")
    options = f"--time-column day {OWN_CODE} --folds 2 --by labels --report report.html -o ranks.csv"
    assert run(f"compare curves.csv --model curves.toml {options}").stdout.startswith("Best: base.")
    assert pd.read_csv("ranks.csv").query("failure.isna()")["variant"].tolist() == ["base", "lopsided"]
    assert "lopsided" in (folder / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit absent.csv -o out.nc", "absent.csv: No such file"),
        ("fit matrix.tsv", "Missing option '--output'"),
        ("fit matrix.tsv --lables metadata.tsv -o out.nc", "--labels"),
        (f"{FIT} -o out.nc", 'For a gap pass --missing-label "NA", and otherwise --missing-label "".'),
        (f"{FIT} --group-column mouse -o out.nc", "Name one with --group-column."),
        (f"{FIT} --labels-id-column mouse -o out.nc", "Name one with --labels-id-column."),
        (f"{FIT} --missing-label NA --class-prior a=1,b=2 -o out.nc", "each of ['a', 'b', 'c']"),
        (f"{FIT} --variant other -o out.nc", "Unknown variant 'other'"),
        (f"{FIT} -o metadata.tsv", "would replace metadata.tsv"),
        (f"{FIT} -o absent/out.nc", "there is no folder"),
        ("fit matrix.tsv --label-column site -o out.nc", "with --labels"),
        ("fit matrix.tsv matrix.tsv -o out.nc", "one file"),
        ("fit curves_new.csv -o out.nc", "need --model"),
        ("fit curves.csv --model curves.toml -o out.nc", "--forward FILE.py:line"),
        (f"fit curves.csv --model curves.toml {OWN_CODE} -o out.nc", "--id-column, --time-column and --value-column."),
        (f"fit matrix.tsv --model curves.toml {OWN_CODE} -o out.nc", "holds distances"),
        ("predict curves.nc curves_new.csv", "--forward FILE.py:line --forward FILE.py:scatter"),
        ("predict curves.nc curves_new.csv --forward line", "such as curves.py:growth"),
        ("predict curves.nc curves_new.csv --forward broken.py:line", "broken.py can't be run: SyntaxError"),
        ("predict curves.nc curves_new.csv --forward broken.py:line -o broken.py", "would replace"),
        ("predict matrix.tsv distances.nc", "not a saved latentia model"),
        ("predict distances.nc distances_new.csv --class-prior even", "--class-prior takes"),
        ("predict distances.nc distances_new.csv --time-column day", "is for signals"),
        ("check distances.nc --report distances.nc", "would replace"),
        ("compare matrix.tsv --model plain.toml", "no variants"),
        ("compare matrix.tsv --model plain.toml --report out -o out", "would replace"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(line, message, folder, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (folder / "broken.py").write_text("def line(:")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    *progress, last = result.stderr.splitlines()
    assert result.exit_code
    assert not result.stdout
    assert last.startswith("Error: ")
    assert message in last
    assert all(row.startswith(("Read ", "Classes: ")) for row in progress)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_matrix_with_no_room_to_be_fitted_is_refused_unread(monkeypatch):
    monkeypatch.setenv("LATENTIA_MEMORY_GB", "5e-6")
    assert re.fullmatch(r"Error: Fitting 12 objects needs about .* GB .*\n", run("fit matrix.tsv -o out.nc", 1).stderr)


def test_a_function_comes_from_a_file_that_may_import_its_neighbours(folder, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (folder / "beside_the_curve.py").write_text("FACTOR = 3")
    (folder / "own.py").write_text("from beside_the_curve import FACTOR\ndef triple(x): return FACTOR * x")
    assert functions_of(["own.py:triple"])["triple"](2) == 6


def test_only_options_become_flags():
    assert in_flags("Signal 'a t=3' has y = 4. Pass header=True or header=False.") == (
        "Signal 'a t=3' has y = 4. Pass --header or --no-header."
    )


def test_help_has_examples_and_imports_nothing_slow():
    done = subprocess.run([sys.executable, "-X", "importtime", *COMMAND[1:], "--help"], capture_output=True, text=True)
    assert "latentia predict fitted.nc" in done.stdout
    assert "latentia.cli" in done.stderr
    assert not re.search(r"\b(jax|numpy|pandas|sklearn)\b", done.stderr)
    for name in ("fit", "predict", "transform", "check", "compare", "demo"):
        assert re.search(rf"Examples?:\n +latentia {name}", run(f"{name} --help").stdout)


@pytest.fixture
def environment(folder):
    """With a home of its own, for the cache."""
    own = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    return own | {"HOME": str(folder / "home"), "XDG_CACHE_HOME": str(folder / "home")}


def test_a_new_process_predicts_the_same_and_keeps_its_compiled_code(folder, environment):
    line = ["predict", "distances.nc", "distances_new.csv"]
    environment["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    done = subprocess.run(COMMAND + line, capture_output=True, text=True, env=environment)
    assert (done.returncode, done.stderr, done.stdout) == (0, "", run(" ".join(line)).stdout)
    assert list(folder.glob("home/**/latentia/compiled/*"))


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such signal")
def test_ctrl_c_ends_a_fit_and_leaves_no_file(folder, environment):
    (folder / "home").mkdir()
    before, line = set(folder.iterdir()), f"{FIT} --missing-label NA -o fitted.nc".split()
    # A job in the background inherits a deaf ear for the signal.
    listening = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler); {COMMAND[-1]}"
    with subprocess.Popen([*COMMAND[:2], listening, *line], stderr=subprocess.PIPE, text=True, env=environment) as fit:
        assert "Fitting.\n" in fit.stderr
        fit.send_signal(signal.SIGINT)
        assert (fit.stderr.read(), fit.wait()) == ("", -signal.SIGINT)
    assert set(folder.iterdir()) == before
