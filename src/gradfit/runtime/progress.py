"""A progress bar on standard error, for long work that someone is watching."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

lazy from rich.console import Console
lazy from rich.progress import Progress

# Seconds before a bar appears. Quick work shows nothing, and does not import Rich.
QUIET = 1.0

_SHOWING = threading.Lock()  # There is room for one bar: that of the outermost work.


@contextmanager
def progress_bar(
    label: str, total: int, always: bool = False, began: float | None = None
) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with the number of steps just done.

    Work that is one of several stages gives the `time.monotonic()` at which the first `began`.
    """
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    due, done = (began or time.monotonic()) + (0 if always else QUIET), 0
    bar: Any = None

    def advance(steps: int) -> None:
        nonlocal bar, done
        done += steps
        if bar is None and shown and time.monotonic() >= due:
            # Predictions may be on their way to standard output meanwhile.
            bar = Progress(
                console=Console(stderr=True), transient=not always, redirect_stdout=False
            )
            stack.enter_context(bar).add_task(label, total=total)
        if bar is not None:
            bar.update(bar.task_ids[0], completed=done)

    with ExitStack() as stack:
        if shown := (always or watched) and _SHOWING.acquire(blocking=False):
            stack.callback(_SHOWING.release)
        yield advance
