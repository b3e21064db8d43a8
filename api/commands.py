"""What each command does. Results go to standard output or a file, and everything else to standard error."""

import os
import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import typer

import latentia as lt
from latentia.command_inputs import adapt, default_model, files_of, functions_of, read_new, read_training
from latentia.console import in_flags, tell, tidily
from latentia.outputs import check_output, write_csv, write_text

if TYPE_CHECKING:
    from latentia.cli import Reading, Saved, Training

OF_ECHOES = ["file", "record", "time", "latitude", "longitude"]


def _check_outputs(outputs: list[Path | None], inputs: Iterable[Any], functions: list[str] | None) -> None:
    """Before any work. No output may replace an input, or another output."""
    taken = [path for path in (*inputs, *files_of(functions)) if path]
    for output in filter(None, outputs):
        check_output(output, taken)
        taken.append(output)


def _write(path: Path, write: Callable[[Path], object]) -> None:
    try:
        with tidily():
            write(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error  # and not the draft's name
    tell(f"Wrote {path}.")


def _write_table(table: pd.DataFrame, output: Path | None) -> None:
    if output is None:
        write_csv(table, sys.stdout)
    else:
        _write(output, partial(write_csv, table))


def _train(models: list[Any], data: list[Path], training: "Training", reading: "Reading") -> tuple[Any, Any, Any]:
    X, labels, groups = read_training(models[0], data, training, reading)
    for model in models:
        adapt(model, [0] if labels is None else sorted(labels.dropna().unique()), training.class_prior)
        if training.seed is not None:
            model.random_state = training.seed
    return X, labels, groups


def _load(saved: "Saved", data: list[Path], output: Path | None) -> Any:
    _check_outputs([output], [saved.fitted, *data], saved.forward)
    model = lt.load(saved.fitted, functions=functions_of(saved.forward))
    adapt(model, model.classes_.tolist(), saved.class_prior)
    return model


def _placed(table: pd.DataFrame, X: Any) -> pd.DataFrame:
    """With each altimeter echo's record, time and position."""
    is_product = isinstance(X, lt.Signals) and set(OF_ECHOES) <= set(X.info)
    return pd.concat([table, X.info[OF_ECHOES]], axis=1) if is_product else table


def fit(
    data: list[Path],
    spec: str | None,
    variant: str,
    are_distances: bool,
    training: "Training",
    reading: "Reading",
    output: Path,
) -> None:
    _check_outputs([output], [*data, spec, training.labels], training.forward)
    if spec is not None:
        model = lt.from_spec(spec, variant, functions=functions_of(training.forward), imports=False)
    elif variant != "base" or training.forward:
        raise ValueError("--variant and --forward need --model.")
    else:
        model = default_model(data, are_distances, reading.encoding)
    X, labels, groups = _train([model], data, training, reading)
    tell("Fitting.")
    model.fit(X, labels, groups)
    _write(output, model.save)
    typer.echo(model.summary())


def predict(saved: "Saved", data: list[Path], reading: "Reading", output: Path | None) -> None:
    model = _load(saved, data, output)
    X = read_new(model, data, reading)
    _write_table(_placed(model.predictions(X), X), output)


def transform(saved: "Saved", data: list[Path], reading: "Reading", output: Path | None, intervals: bool) -> None:
    model = _load(saved, data, output)
    X = read_new(model, data, reading)
    if isinstance(model, lt.SignalClassifier):
        table = model.parameters(X) if intervals else _placed(model.transform(X), X)
    else:
        mean, sd = (pd.DataFrame(x, X.index, model.get_feature_names_out()) for x in model.transform(X, True))
        table = mean.join(sd.add_suffix("_sd")) if intervals else mean
    _write_table(table, output)


def check(saved: "Saved", report: Path | None) -> None:
    model = _load(saved, [], report)
    found = model.check()
    typer.echo(in_flags(repr(found)))
    if report is not None:
        from latentia.pages import fit_page  # matplotlib is slow to import

        _write(report, partial(write_text, fit_page(model, found)))


def compare(
    data: list[Path],
    spec: str,
    training: "Training",
    reading: "Reading",
    report: Path | None,
    output: Path | None,
    **options: Any,
) -> None:
    _check_outputs([report, output], [*data, spec, training.labels], training.forward)
    variants = lt.variants_from_spec(spec, functions=functions_of(training.forward), imports=False)
    if len(variants) < 2:
        raise ValueError(f"{spec} has no variants to compare. `latentia compare --help` shows a file that has.")
    X, labels, groups = _train(list(variants.values()), data, training, reading)
    tell(f"Comparing {', '.join(variants)}.")
    table = lt.compare(variants, X, labels, groups=groups, random_state=training.seed or 0, **options)
    typer.echo(lt.describe_comparison(table))
    if output is not None:
        _write_table(table.rename_axis("variant"), output)
    if report is not None:
        _write(report, partial(write_text, lt.html_report(table)))
