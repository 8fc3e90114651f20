"""A progress bar on standard error, for long work that someone is watching."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

# Seconds before a bar appears. Quick work shows nothing, and does not import Rich.
QUIET = 1.0


@contextmanager
def progress_bar(label: str, total: int, always: bool = False) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with the number of steps just done."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    due, done = time.monotonic() + (0 if always else QUIET), 0
    bar: Any = None

    def advance(steps: int) -> None:
        nonlocal bar, done
        done += steps
        if bar is None and (always or watched) and time.monotonic() >= due:
            from rich.console import Console
            from rich.progress import Progress

            bar = stack.enter_context(Progress(console=Console(stderr=True), transient=not always))
            bar.add_task(label, total=total)
        if bar is not None:
            bar.update(bar.task_ids[0], completed=done)

    with ExitStack() as stack:
        yield advance
