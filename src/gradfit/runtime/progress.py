"""Report long work on standard error. Quick work shows nothing.

Work that can be counted gets a bar, if someone is watching. The command line also names its stages
in plain text, which suits a log too.
"""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

lazy from rich.console import Console
lazy from rich.progress import Progress

from gradfit.text import printable

# These seconds pass before a bar appears, before a stage is named, and between reminders of it.
BAR_DELAY, STAGE_DELAY, REMINDER = 1.0, 1.5, 15.0

_SHOWING = threading.Lock()  # Only the outermost work shows its bar.
_UNANNOUNCED = threading.Event()  # This is set while a command would tell of compiling.

type Advance = Callable[[int], None]


@contextmanager
def progress_bar(
    label: str, total: int, always: bool = False, began: float | None = None
) -> Iterator[Advance]:
    """Yield a function to call with the number of steps just done.

    Work that is one of several stages gives the `time.monotonic()` at which the first `began`.
    """
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    due, done = (began or time.monotonic()) + (0 if always else BAR_DELAY), 0
    bar: Progress | None = None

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


class Stages(ExitStack):
    """A context in which a thread names each stage that takes long, and repeats it at times."""

    def __init__(self) -> None:
        super().__init__()
        self._current, done = ("", 0.0), threading.Event()
        (thread := threading.Thread(target=self._watch, args=[done], daemon=True)).start()
        self.callback(thread.join)
        self.callback(done.set)

    def stage(self, words: str) -> None:
        """Begin a stage. One with no words is silent."""
        self._current = words, time.monotonic()

    def watch_compiler(self) -> None:
        """Say so, once, if anything has to be compiled."""
        _UNANNOUNCED.set()
        self.callback(_UNANNOUNCED.clear)

    def _watch(self, done: threading.Event) -> None:
        announced, due = "", STAGE_DELAY
        while not done.wait(0.25):
            stage, since = self._current
            if stage != announced:
                announced, due = stage, STAGE_DELAY
            if stage and (elapsed := time.monotonic() - since) >= due:
                _say(f"{stage}..." if due == STAGE_DELAY else f"{stage}, {elapsed:.0f} s so far...")
                due += REMINDER


def announce_compiling() -> None:
    if _UNANNOUNCED.is_set():
        _UNANNOUNCED.clear()
        _say("Compiling for this processor. It takes several seconds, once.")


def _say(words: str) -> None:
    print(printable(words), file=sys.stderr, flush=True)
