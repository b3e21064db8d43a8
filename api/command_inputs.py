"""What commands are given, as the Python interface takes it: functions, models, class priors, data and labels."""

import pkgutil
import re
import runpy
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from latentia import memory
from latentia.console import tell
from latentia.dissimilarity_classifier import DissimilarityClassifier
from latentia.distance_files import read_distances
from latentia.file_kinds import file_kind
from latentia.inputs import reading as naming
from latentia.metadata import describe_labels, read_labels, with_gaps
from latentia.signal_files import read_signals
from latentia.signals import Signals
from latentia.tables import find_column

if TYPE_CHECKING:
    from latentia.cli import Reading, Training

WEIGHT = r"\s*(.+?)\s*=\s*((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(?:,|$)"


def files_of(functions: list[str] | None) -> list[str]:
    return [given.rpartition(":")[0] for given in functions or ()]


def functions_of(given: list[str] | None) -> dict[str, Any]:
    """By name, from FILE.py:NAME or MODULE:NAME. This is the only code of a user's that a command runs."""
    found = {}
    for source, _, name in (text.rpartition(":") for text in given or ()):
        if not source:
            raise ValueError(f"--forward takes a file and a function in it, such as curves.py:growth; got {name!r}.")
        is_file = source.endswith(".py")
        if is_file:
            sys.path.append(str(Path(source).resolve(strict=True).parent))  # for the modules beside it
        try:
            found[name] = runpy.run_path(source).get(name) if is_file else pkgutil.resolve_name(f"{source}:{name}")
        except (Exception, SystemExit) as error:
            raise ValueError(f"{source} can't be run: {type(error).__name__}: {error}") from error
        if not callable(found[name]):
            raise ValueError(f"{source} has no function {name!r}.")
    return found


def adapt(model: Any, classes: Any, class_prior: str | None) -> None:
    """Set the class prior, and match what is given for each class by its text, since labels from files are text."""
    if class_prior in ("training", "uniform"):
        model.class_prior = None if class_prior == "training" else class_prior
    elif class_prior is not None:
        weights = list(re.finditer(WEIGHT, class_prior))
        if not weights or "".join(match[0] for match in weights) != class_prior:
            raise ValueError(f'--class-prior takes "training", "uniform" or "a=0.7,b=0.3"; got {class_prior!r}.')
        model.class_prior = {match[1]: float(match[2]) for match in weights}
        if len(model.class_prior) < len(weights) or set(model.class_prior) != set(map(str, classes)):
            raise ValueError(f"--class-prior must name each of {list(map(str, classes))} once; got {class_prior!r}.")
    spelled = {str(label): label for label in classes}
    for name, value in model.get_params(deep=False).items():
        if isinstance(value, Mapping):
            setattr(model, name, {spelled.get(str(label), label): item for label, item in value.items()})


def default_model(data: list[Path], are_distances: bool, encoding: str | None) -> DissimilarityClassifier:
    try:
        kind = "distances" if are_distances else file_kind(data[0], encoding=encoding)
    except ValueError as error:
        raise ValueError(str(error).replace("Say which.", "Pass --distances, or --model for signals.")) from None
    if kind == "signals":
        raise ValueError(
            f"{data[0]} holds signals, which need --model: `latentia fit --help` shows one. If it holds distances, "
            "pass --distances."
        )
    return DissimilarityClassifier()


def _distances(data: list[Path], reading: "Reading", training: Any = None) -> pd.DataFrame:
    if len(data) > 1:
        raise ValueError(f"Distances come in one file; got {len(data)}.")
    for name in ("time_column", "value_column", "error_column", "date_format", "header"):
        if getattr(reading, name) is not None:
            raise ValueError(f"--{name.replace('_', '-')} is for signals, and this model is for distances.")
    return read_distances(data[0], training=training, decimal=reading.decimal, encoding=reading.encoding)


def _signals(data: list[Path], reading: "Reading", label: str | None, missing_label: Any) -> tuple[Signals, Any]:
    kind = None
    with suppress(ValueError):
        kind = file_kind(data[0], encoding=reading.encoding)
    if kind == "distances" and not (reading.time_column or reading.value_column):
        raise ValueError(f"{data[0]} holds distances, and this model is for signals.")
    return read_signals(
        data,
        id=reading.id_column,
        label=label,
        t=reading.time_column,
        y=reading.value_column,
        yerr=reading.error_column,
        missing_label=missing_label,
        date_format=reading.date_format,
        header=reading.header,
        decimal=reading.decimal,
        encoding=reading.encoding,
    )


def read_new(model: Any, data: list[Path], reading: "Reading") -> Any:
    if isinstance(model, DissimilarityClassifier):
        return _distances(data, reading, model.n_features_in_ if model.ids_ is None else model.ids_)
    signals = _signals(data, reading, reading.label_column, "")[0]
    tell(f"Read {len(signals):,} signals.")
    return signals


def read_training(model: Any, data: list[Path], training: "Training", reading: "Reading") -> tuple[Any, Any, Any]:
    """The data, their labels and their groups. What was found is told before any sampling."""
    missing, groups, key = training.missing_label or None, None, training.labels_id_column
    if isinstance(model, DissimilarityClassifier):
        if training.labels is None and (reading.label_column or training.group_column):
            raise ValueError("A file of distances holds no labels or groups. Name the table that does with --labels.")
        with memory.planning(model):
            X = _distances(data, reading)
        ids, labels, key = X.index, None, key or reading.id_column
        tell(f"Read the distances of {len(X):,} objects.")
    else:
        X, labels = _signals(data, reading, *((None, "") if training.labels else (reading.label_column, missing)))
        ids = X.ids
        tell(f"Read {len(X):,} signals.")

    if training.labels is not None:
        columns = {"label": reading.label_column, "group": training.group_column, "id": key}
        try:
            found = read_labels(training.labels, ids, **columns, missing_label=missing, encoding=reading.encoding)
        except ValueError as error:
            raise ValueError(str(error).replace(" with id=.", " with --labels-id-column.")) from None
        tell(str(found))
        return X, found.labels, found.groups
    if training.group_column is not None:
        with naming(data[0]):
            column = X.constant(X.names[find_column(X.names, training.group_column, option="group")])
            groups = with_gaps(column, missing)
    tell("There are no labels, so all objects form one class." if labels is None else describe_labels(labels))
    return X, labels, groups
