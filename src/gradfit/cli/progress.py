"""Say on standard error what long work is doing. Quick work says nothing."""

import sys
import threading
import time
from types import TracebackType
from typing import Any, Self

lazy from numba.core import event

from gradfit.text import printable

# Seconds before a stage is announced, and between reminders that it is still going.
QUIET, REMINDER = 1.5, 15.0


class Progress:
    def __init__(self) -> None:
        self._stage, self._since = "", time.monotonic()
        self._done, self._compiling = threading.Event(), False
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._done.set()
        self._thread.join()

    def stage(self, words: str) -> None:
        self._stage, self._since = words, time.monotonic()

    def watch_compiler(self) -> None:
        progress = self

        class Listener(event.Listener):
            def on_start(self, _: Any) -> None:
                if not progress._compiling:
                    progress._compiling = True
                    _say("Compiling for this processor. It takes about ten seconds, once.")

            def on_end(self, _: Any) -> None:
                pass

        event.register("numba:compile", Listener())

    def _watch(self) -> None:
        announced, due = "", QUIET
        while not self._done.wait(0.25):
            stage, elapsed = self._stage, time.monotonic() - self._since
            if stage != announced:
                announced, due = stage, QUIET
            if stage and elapsed >= due:
                _say(f"{stage}..." if due == QUIET else f"{stage}, {elapsed:.0f} s so far...")
                due += REMINDER


def _say(words: str) -> None:
    print(printable(words), file=sys.stderr, flush=True)
