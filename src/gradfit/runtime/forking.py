"""Keep a forked child from inheriting a lock that another thread of its parent holds.

The child has only the thread that forked, so such a lock would never be released. gradfit's own
locks are made anew in the child. Those of Python and of libraries guard work that is half done, so
the fork waits for that work to end.
"""

import _imp
import os
import sys
import threading
import time
from contextlib import ExitStack
from traceback import walk_stack
from types import FrameType

# A fork waits at most this many seconds, in case another thread's work never ends.
PATIENCE = 60.0
# It looks at the other threads this often. A shorter pause would take time from them.
PAUSE = 0.005
# These modules hold a lock while they run.
_LOCKING_MODULES = {"importlib._bootstrap", "llvmlite.binding.ffi", "threadpoolctl"}

# The forking thread holds these locks across the fork.
held_across_fork: list[threading.RLock] = []
_forker = threading.local()


def _holds_a_lock_for_gradfit(innermost: FrameType) -> bool:
    """Return whether gradfit has called one of the locking modules in this stack."""
    locking = False
    for frame, _ in walk_stack(innermost):
        module = str(frame.f_globals.get("__name__"))
        if locking and module.partition(".")[0] == "gradfit":
            return True
        locking |= module in _LOCKING_MODULES
    return False


def _before_fork() -> None:
    deadline, forker = time.monotonic() + PATIENCE, threading.get_ident()
    _forker.held = held = ExitStack()
    while True:
        locks = list(held_across_fork)
        for lock in locks:
            if lock.acquire(timeout=max(deadline - time.monotonic(), 0)):
                held.callback(lock.release)
        # No import can start while this is held, and none can advance either.
        _imp.acquire_lock()
        held.callback(_imp.release_lock)
        others = (frame for thread, frame in sys._current_frames().items() if thread != forker)
        busy = locks != held_across_fork or any(map(_holds_a_lock_for_gradfit, others))
        if not busy or time.monotonic() > deadline:
            return
        held.close()
        time.sleep(PAUSE)


def _after_fork() -> None:
    getattr(_forker, "held", ExitStack()).close()


if hasattr(os, "register_at_fork"):
    # The hook that is registered last runs first. Those of these two modules take locks that the
    # other threads need in order to finish, so they must be registered before this one.
    import concurrent.futures.thread  # noqa: F401
    import logging  # noqa: F401

    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
