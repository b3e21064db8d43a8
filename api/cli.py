"""The command line."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def main() -> None:
    """Bayesian classifiers for things that are seen only indirectly."""


@app.command()
def demo(
    output: Annotated[Path, typer.Option("--output", "-o", file_okay=False, help="Folder for the pictures.")] = Path(
        "demo"
    ),
) -> None:
    """Simulate, fit and score both classifiers beside a usual rival, and draw a picture of each."""
    from latentia.demo import run

    try:
        output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise typer.BadParameter(f"can't create {output}: {error.strerror}", param_hint="--output") from None
    for line in run(output):
        typer.echo(line)
