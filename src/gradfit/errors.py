"""The errors and warnings of gradfit."""

import os
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ContextDecorator, contextmanager
from typing import Any

# Python's filters are the whole process's. Two threads that each changed and restored them could
# leave them changed for good.
_FILTERS = threading.RLock()
# These modules' frames lie between a user's call and a warning.
_INSIDE = "gradfit.", "contextlib"


def _forget_holder() -> None:
    """A forked child has none of the other threads, which could never let go."""
    global _FILTERS
    _FILTERS = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_holder)


class GradfitError(ValueError):
    """A mistake in what gradfit was given. The message names the cause and the place."""


class DataError(GradfitError):
    """The data cannot be fitted as they are."""


class OptionError(GradfitError):
    """An option has a value that it cannot take."""


class DivergenceError(GradfitError):
    """A fixed learning rate made the loss grow. The message gives a rate that would not.

    After a fit with `trace=True`, `history` has the run as far as it blew up.
    """

    history: Any = None  # This is a `gradfit.History`, which this module lies too low to import.

    def __init__(self, message: str, epoch: int = 0, safe_rate: float = 0.0) -> None:
        super().__init__(message)
        self.epoch, self.safe_rate = epoch, safe_rate


class InferenceWarning(UserWarning):
    """Standard errors were computed from too little for their usual accuracy."""


class GroupWarning(UserWarning):
    """Some groups could not be fitted. The result's `failed` has each, with the reason."""


class UnseenWarning(UserWarning):
    """Some rows have a level that no training row has, and were given the average effect."""


class ConvergenceWarning(UserWarning):
    """A fit could not show that it had reached the optimum."""


def warn(message: str, category: type[Warning]) -> None:
    """Warn from the user's own line, which is further up the stack for some interfaces."""
    frame, level = sys._getframe(), 1
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith(_INSIDE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


@contextmanager
def caught_warnings() -> Iterator[list[tuple[type[Warning], str]]]:
    """Collect this thread's warnings in place of showing them. Other threads' pass as usual."""
    caught, thread = list[tuple[type[Warning], str]](), threading.get_ident()
    with _FILTERS, warnings.catch_warnings():
        usual = warnings.showwarning

        def show(message: Warning | str, category: type[Warning], *place: Any) -> None:
            if threading.get_ident() == thread:
                caught.append((category, str(message)))
            else:
                usual(message, category, *place)

        warnings.showwarning = show  # type: ignore[assignment]
        for category in InferenceWarning, ConvergenceWarning, UnseenWarning:
            warnings.simplefilter("always", category)
        yield caught


@contextmanager
def ignoring(category: type[Warning], message: str = "") -> Iterator[None]:
    with _FILTERS, warnings.catch_warnings():
        warnings.filterwarnings("ignore", message, category)
        yield


class interruptible(ContextDecorator):
    """Numba turns a Ctrl-C that comes during a kernel into a `SystemError`. This turns it back."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        cause = error
        while isinstance(cause, SystemError):
            cause = cause.__cause__
        if cause is not error and isinstance(cause, KeyboardInterrupt | SystemExit):
            raise cause from None
