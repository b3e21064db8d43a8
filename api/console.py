"""How a command behaves in a terminal: its messages, its errors, Ctrl-C, and compiled code kept between runs."""

import os
import re
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import platformdirs
import typer

TRACEBACK = "LATENTIA_TRACEBACK"
FLAGS = {
    "id": "--id-column",
    "label": "--label-column",
    "t": "--time-column",
    "y": "--value-column",
    "yerr": "--error-column",
    "group": "--group-column",
    "groups": "--group-column",
    "missing_label": "--missing-label",
    "date_format": "--date-format",
    "decimal": "--decimal",
    "encoding": "--encoding",
}
OPTION = re.compile(rf'(?<= )({"|".join(FLAGS)})=("[^"]*"|(?=[.,]?(?:\s|$)))')
ENGINE = re.compile(r"\b(?:lt\.)?(Gibbs|NUTS|SVI|PlugIn)\((\w+=[^()]*)\)")


def in_flags(message: str) -> str:
    """A message for Python's users, with the flags that do the same."""
    message = OPTION.sub(lambda match: f"{FLAGS[match[1]]} {match[2]}".strip(), message)
    message = message.replace("header=True or header=False", "--header or --no-header")
    message = message.replace("pass header=False", "pass --no-header").replace("a date_format ", "a --date-format ")
    return re.sub(
        r"functions=\{((?:'[^']*': \.\.\.,? ?)+)\}",
        lambda match: " ".join(f"--forward FILE.py:{name}" for name in re.findall("'([^']*)'", match[1])),
        message,
    )


def tell(message: str) -> None:
    """Progress, on standard error and in one line. Control characters from users' files do nothing."""
    typer.echo(re.sub(r"\s*[\x00-\x1f\x7f-\x9f]\s*", " ", message).strip(), err=True)


def _remedied(message: object) -> str:
    return ENGINE.sub(r'inference = { type = "\1", \2 } in the model file', in_flags(str(message)))


def _explained(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    if isinstance(error, ValueError | TypeError | OSError | MemoryError):
        return _remedied(error) or type(error).__name__
    return f"{type(error).__name__}: {error} (set {TRACEBACK}=1 to see where)"


@contextmanager
def _on_interrupt(handler: Any) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        yield
        return
    before = signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


def tidily() -> Any:
    """While a file is being written, Ctrl-C raises, so that the draft is removed."""
    return _on_interrupt(signal.default_int_handler)


def _keep_compiled_code() -> None:
    """JAX reads these when it is imported. If it has been, the process is not ours to configure."""
    if "jax" in sys.modules or "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    with suppress(OSError):  # without a cache it is only slower
        folder = platformdirs.user_cache_path("latentia") / "compiled"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")


@contextmanager
def session() -> Iterator[None]:
    """Warnings and errors are one line each. Ctrl-C ends the process at once: Python would wait for LAPACK and XLA."""
    _keep_compiled_code()
    with warnings.catch_warnings(), _on_interrupt(signal.SIG_DFL):
        warnings.showwarning = lambda message, *_, **__: tell(f"Warning: {_remedied(message)}")
        warnings.filterwarnings("default", category=UserWarning)
        warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
        try:
            yield
        except BrokenPipeError:
            raise  # the reader has had enough, and typer ends quietly
        except Exception as error:
            if os.environ.get(TRACEBACK):
                raise
            tell(f"Error: {_explained(error)}")
            raise typer.Exit(1) from None
