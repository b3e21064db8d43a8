"""The command line's options and help. It imports nothing slow until a command runs."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperGroup

from latentia import console


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:
            if hasattr(error, "ctx"):
                error.ctx = None  # a wrong option then gets its one line, without the usage
            raise


app = typer.Typer(
    cls=_Commands,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _name(help: str, *flags: str, metavar: str = "NAME") -> Any:
    return Option(*flags, metavar=metavar, help=help, show_default=False)


Data = Annotated[list[Path], Argument(metavar="DATA...", help="A file of distances, or files of signals.")]
Table = Annotated[Path | None, _name("A CSV file, instead of standard output.", "--output", "-o", metavar="FILE")]
Report = Annotated[Path | None, _name("Also write an HTML page with plots.", metavar="FILE")]
ClassPrior = Annotated[
    str | None,
    _name('How common classes are in new data: "training", "uniform", or "a=0.7,b=0.3".', metavar="PRIOR"),
]
Functions = Annotated[
    list[str] | None,
    _name("Your own forward or noise function. Repeat it for several.", "--forward", metavar="FILE.py:NAME"),
]


@dataclass
class Reading:
    """How to read the data."""

    label_column: Annotated[str | None, _name('The column of labels; "surface" for an altimeter\'s mask.')] = None
    id_column: Annotated[str | None, _name("The signals' column of ids, if not id.")] = None
    time_column: Annotated[str | None, _name("A long table's column of times, if not t.")] = None
    value_column: Annotated[str | None, _name("A long table's column of values, if not y.")] = None
    error_column: Annotated[str | None, _name("A long table's column of stated errors, if not yerr.")] = None
    date_format: Annotated[str | None, _name('How dates are written, such as "%d/%m/%Y".', metavar="FORMAT")] = None
    header: Annotated[bool | None, _name("Whether a wide table has one, if unclear.", "--header/--no-header")] = None
    decimal: Annotated[str | None, _name('"." or ",", if unclear.', metavar="MARK")] = None
    encoding: Annotated[str | None, _name("Of tables that are not UTF-8, such as cp1252.")] = None


@dataclass
class Training:
    """What a fit takes besides its data and its model."""

    labels: Annotated[Path | None, _name("A table with each object's id and label.", metavar="FILE")] = None
    labels_id_column: Annotated[str | None, _name("Its column of ids, if unclear.")] = None
    group_column: Annotated[str | None, _name("Objects that share this, such as a subject, are held out together.")] = (
        None
    )
    missing_label: Annotated[
        list[str] | None, _name('How a missing label is spelled, such as NA; "" if only as nothing.', metavar="WORD")
    ] = None
    class_prior: ClassPrior = None
    forward: Functions = None
    seed: Annotated[int | None, Option(min=0, max=2**32 - 1, metavar="N", help="Instead of the model's.")] = None


@dataclass
class Saved:
    """A fitted model, and what it is used with."""

    fitted: Annotated[Path, Argument(metavar="FITTED", help="What `latentia fit` wrote.")]
    class_prior: ClassPrior = None
    forward: Functions = None


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Register a command, in which an argument that is a dataclass stands for all of its fields."""
    own = inspect.signature(function).parameters
    shared: dict[str, Any] = {name: p.annotation for name, p in own.items() if is_dataclass(p.annotation)}
    options: list[inspect.Parameter] = []
    for name, parameter in own.items():
        options += inspect.signature(shared[name]).parameters.values() if name in shared else [parameter]

    @wraps(function)
    def run(**given: Any) -> None:
        gathered = {name: kind(**{f.name: given.pop(f.name) for f in fields(kind)}) for name, kind in shared.items()}
        with console.session():
            function(**given, **gathered)

    run.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in options])  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in options}
    return app.command()(run)


@app.callback()
def main() -> None:
    """Bayesian classifiers for things that are seen only indirectly: noisy signals and dissimilarities.

    \b
    Examples:
      latentia fit echoes.csv --model model.toml -o fitted.nc
      latentia fit distances.tsv --labels metadata.tsv --label-column site -o fitted.nc
      latentia predict fitted.nc new.csv -o predictions.csv
      latentia transform fitted.nc new.csv -o parameters.csv
      latentia check fitted.nc --report report.html
      latentia compare data.csv --model variants.toml --report report.html
    """


@command
def fit(
    data: Data,
    *,
    output: Annotated[Path, _name("The fitted model, a netCDF file.", "--output", "-o", metavar="FILE")],
    model: Annotated[str | None, _name("A TOML model, which signals need.", metavar="FILE")] = None,
    variant: Annotated[str, _name("One of the model file's variants.")] = "base",
    distances: Annotated[bool, Option("--distances", help="The data are distances, if unclear.")] = False,
    training: Training,
    reading: Reading,
) -> None:
    """Fit a model, save it, and print its summary.

    \b
    Examples:
      latentia fit distances.tsv --labels metadata.tsv --label-column site -o fitted.nc
      latentia fit echoes.csv --model model.toml -o fitted.nc
      latentia fit curves.csv --model growth.toml --forward curves.py:growth -o fitted.nc

    \b
    A model file for radar echoes:
      type = "SignalClassifier"
      forward = { type = "Brown", mission = "jason" }
    """
    from latentia import commands

    commands.fit(data, model, variant, distances, training, reading, output)


@command
def predict(
    saved: Saved,
    data: Data,
    *,
    output: Table = None,
    reading: Reading,
) -> None:
    """Give each new object its class, probabilities and novelty.

    Distances lead from the new objects to the training objects; a square matrix may hold both.

    \b
    Examples:
      latentia predict fitted.nc new.csv -o predictions.csv
      latentia predict fitted.nc new.csv --class-prior uniform
    """
    from latentia import commands

    commands.predict(saved, data, reading, output)


@command
def transform(
    saved: Saved,
    data: Data,
    *,
    output: Table = None,
    intervals: Annotated[
        bool, Option("--intervals", help="Signals: a row a parameter, with its unit and 90% interval. Distances: sd.")
    ] = False,
    reading: Reading,
) -> None:
    """Give each new object's parameters or coordinates.

    \b
    Examples:
      latentia transform fitted.nc new.csv -o parameters.csv
      latentia transform fitted.nc new.csv --intervals
    """
    from latentia import commands

    commands.transform(saved, data, reading, output, intervals)


@command
def check(saved: Saved, report: Report = None) -> None:
    """Say whether a model converged, fits, and classifies well.

    \b
    Example:
      latentia check fitted.nc --report report.html
    """
    from latentia import commands

    commands.check(saved, report)


@command
def compare(
    data: Data,
    *,
    model: Annotated[str, _name("A TOML model with variants.", metavar="FILE")],
    report: Report = None,
    output: Annotated[Path | None, _name("Also write the ranking as CSV.", "--output", "-o", metavar="FILE")] = None,
    folds: Annotated[int, Option(min=2, metavar="N", help="Where variants are refitted.")] = 5,
    by: Annotated[str, _name('Rank by prediction of the "data" or of the "labels".', metavar="WHAT")] = "auto",
    training: Training,
    reading: Reading,
) -> None:
    """Rank a model's variants by held-out prediction.

    \b
    Example:
      latentia compare data.csv --model variants.toml --report report.html

    \b
    A model file with one variant besides its base:
      type = "SignalClassifier"
      forward = { type = "Brown", mission = "jason" }
      variants.gaussian.population = "Gaussian"
    """
    from latentia import commands

    commands.compare(data, model, training, reading, report, output, folds=folds, by=by)


@command
def demo(
    output: Annotated[Path, Option("--output", "-o", file_okay=False, help="Folder for the pictures.")] = Path("demo"),
) -> None:
    """Score and draw both classifiers on simulated data.

    \b
    Example:
      latentia demo -o demo
    """
    from latentia.demo import run

    output.mkdir(parents=True, exist_ok=True)
    for line in run(output):
        typer.echo(line)
