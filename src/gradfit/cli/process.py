"""The process around a command: its signals, its messages and its exit status."""

import atexit
import gc
import os
import signal
import sys
import warnings

from gradfit.errors import GradfitError
from gradfit.runtime.files import standardise_output
from gradfit.text import printable
lazy from gradfit.cli.commands import app
lazy from gradfit.cli.flags import error_with_flags, with_flags


def main() -> None:
    """Run a command, and leave without Python's teardown, which is a fifth of a short run."""
    gc.set_threshold(200_000)  # This comes before most imports, which it also speeds up.
    # A signal becomes an exit, so that drafts and copies are still removed.
    for name in {"SIGTERM", "SIGHUP"} & set(dir(signal)):
        if signal.getsignal(getattr(signal, name)) == signal.SIG_DFL:
            signal.signal(getattr(signal, name), lambda number, _: sys.exit(128 + number))
    status = _status()
    atexit._run_exitfuncs()
    try:
        sys.stdout.flush()
    except OSError as error:
        if not status and not isinstance(error, BrokenPipeError):  # `head` has seen enough.
            print(f"Error: The output cannot be written: {error.strerror}.", file=sys.stderr)
        status = status or 1
    sys.stderr.flush()
    os._exit(status)


def _status() -> int:
    def say(label: str, message: str) -> None:
        print(f"{label}: " + "\n".join(map(printable, message.splitlines())), file=sys.stderr)

    # The kernels have threads of their own, and starting BLAS's would only cost time.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    warnings.showwarning = lambda message, *_, **__: say("Warning", with_flags(str(message)))
    standardise_output()
    try:
        # On Windows, Click would expand every argument as a glob, even a quoted one or a formula.
        app(prog_name="gradfit", windows_expand_args=False)
    except SystemExit as request:
        return int(request.code or 0)
    except GradfitError as error:
        say("Error", error_with_flags(error))
    except OSError as error:  # Files have their own messages, so this is standard output.
        say("Error", f"The output cannot be written: {error.strerror or error}.")
    except MemoryError:
        say("Error", "There is not enough memory. Use fewer rows, columns or levels.")
    return 1
