"""Python drops a Ctrl-C that lands in JAX's garbage collection callback, as it often does while JAX traces."""

import _thread
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def heeding_interrupts() -> Iterator[None]:
    """Send such an interrupt again. As a decorator it adds a frame, so it suits functions that give no warnings."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    report = sys.unraisablehook

    def resend(dropped: Any) -> None:
        if issubclass(dropped.exc_type, KeyboardInterrupt):
            threading.Timer(0.05, _thread.interrupt_main).start()  # at once, it would land in this hook
        else:
            report(dropped)

    sys.unraisablehook = resend
    try:
        yield
    finally:
        sys.unraisablehook = report
