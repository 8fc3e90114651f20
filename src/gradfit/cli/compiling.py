"""Compile listed kernels on several cores.

Numba compiles one function at a time, so each core gets a process, and they meet only in the cache.
Each goes round the list from its own starting point, and passes over what another has begun. The
first process ends by loading everything, so a helper that fails costs only time.
"""

import gc
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
lazy import subprocess

from gradfit.errors import GradfitError, interruptible
from gradfit.runtime.compiled import cache, jit, machine
from gradfit.runtime.progress import Advance, progress_bar
from gradfit.runtime.threads import thread_count
from gradfit.text import printable
lazy from gradfit.cli import kernel_list
lazy from gradfit.losses.formulas import compiled_built_in

# Each process takes about 300 MB, and compiles again the helpers that its kernels share.
MOST_PROCESSES, LEAST_SHARE = 8, 4

_HELPER = "import sys; from gradfit.cli.compiling import assist; assist(sys.argv[1:])"
_ADVICE = "Set NUMBA_CACHE_DIR to a folder that you can write to."


@interruptible()
def compile_all(n_jobs: int | None) -> None:
    folder, preferred = cache.writable_place(), next(iter(cache.places()))
    if folder is None or (os.environ.get("NUMBA_CACHE_DIR") and folder != preferred):
        raise GradfitError(f"The compiled code cannot be kept in {preferred}. {_ADVICE}")
    entries = kernel_list.read()
    with progress_bar("Compiling", len(entries)) as advance:
        _compile_together(entries, n_jobs, advance)
    compiled_built_in()
    if not all(any(cache.copies_of(name)) for name in cache.requested):
        raise GradfitError(f"Some compiled code did not fit in {folder}. {_ADVICE}")
    model = machine.processor()[1]
    print(printable(f"The kernels for the processor {model} are ready. The cache is {folder}."))


@contextmanager
def sharing_a_first_fit(n_jobs: int | None) -> Iterator[None]:
    """If a quantile fit has to compile a usual pass over its rows, compile all that it will need.

    Only such a pass shows that the rows are of the usual kind, and not too few to need the rest.
    """

    def on_miss(kernel: jit.Kernel, signature: object) -> None:
        with suppress(Exception):  # The list may be behind an edit. The fit can compile for itself.
            share(kernel, signature)

    def share(kernel: jit.Kernel, signature: object) -> None:
        # Ctrl-C reaches only the main thread.
        if threading.current_thread() is not threading.main_thread():
            return
        usual = [entry for entry in kernel_list.read() if entry.is_usual]
        passes = [entry for entry in usual if entry.name.startswith("gradfit.rows.")]
        if any(entry.kernel is kernel and entry.signature == signature for entry in passes):
            jit.Kernel.on_miss = None
            if thread_count(n_jobs) > 1 and cache.writable_place():
                # The passes share their helpers, so one process takes them. Another starts from the
                # largest of the rest, so that neither is left alone with a long one at the end.
                rest = [entry for entry in usual if entry not in passes]
                rest.sort(key=lambda entry: sum(map(len, _bytecodes(entry.kernel))))
                _compile_together(passes + rest, n_jobs, lambda _: None)

    jit.Kernel.on_miss = on_miss
    try:
        yield
    finally:
        jit.Kernel.on_miss = None


def _bytecodes(compiled: jit.Helper) -> set[bytes]:
    """Return the code of a function and of all that it calls. Its length foretells their cost."""
    function = compiled.py_func
    named = map(function.__globals__.get, function.__code__.co_names)
    callees = (_bytecodes(one) for one in named if isinstance(one, jit.Helper))
    return {function.__code__.co_code}.union(*callees)


def _compile_together(
    entries: list[kernel_list.Entry], n_jobs: int | None, advance: Advance
) -> None:
    count = min(thread_count(n_jobs), MOST_PROCESSES, len(entries) // LEAST_SHARE)
    numbers = list(map(str, map(kernel_list.read().index, entries)))
    # A helper must find the same gradfit as this process did.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with ExitStack() as helpers:
        # The compiler makes millions of objects, and searching them for garbage frees few.
        helpers.callback(gc.enable)
        helpers.callback(gc.freeze)
        gc.disable()
        for k in range(1, count):
            # The last goes backwards, and so is late to meet the first.
            start = k * len(numbers) // count
            order = numbers[::-1] if k == count - 1 else numbers[start:] + numbers[:start]
            with suppress(OSError):
                helper = subprocess.Popen(
                    [sys.executable, "-P", "-c", _HELPER, *order],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    env=environment,
                )
                helpers.enter_context(helper)
                helpers.callback(helper.kill)
        for entry in _compile_unless_begun(entries, advance):
            entry.kernel.compile(entry.signature)
            advance(1)


def _compile_unless_begun(
    entries: list[kernel_list.Entry], advance: Advance
) -> list[kernel_list.Entry]:
    """Return the entries that other processes were compiling."""
    begun = []
    for entry in entries:
        if entry.kernel.cache.is_begun(entry.signature):
            begun.append(entry)
        else:
            entry.kernel.compile(entry.signature)
            advance(1)
    return begun


def assist(numbers: list[str]) -> None:
    """Compile these lines of the list, as a helper."""
    gc.disable()
    entries = kernel_list.read()
    _compile_unless_begun([entries[int(number)] for number in numbers], lambda _: None)
