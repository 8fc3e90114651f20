"""A child that is forked while another thread of its parent fits must be able to fit too."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")

# A thread's first fit is paused for a second at a place where a lock is, or was once, held.
SCRIPT = """
import os, signal, sys, threading, time
import gradfit

module, function = sys.argv[1:]
inside = threading.Event()

def fit():
    table = {"x": [1, 2, 4, 7], "y": [3, 5, 9, 15]}
    return round(gradfit.fit(table, "y ~ x").coef_[0], 9)

def pause(frame, event, argument):
    if (frame.f_globals.get("__name__"), frame.f_code.co_name) == (module, function):
        sys.settrace(None)
        inside.set()
        time.sleep(1)

def paused_fit():
    sys.settrace(pause)
    fit()

(thread := threading.Thread(target=paused_fit)).start()
assert inside.wait(120)
if not (child := os.fork()):
    signal.alarm(90)
    print(fit(), flush=True)
    (own := threading.Thread(target=lambda: print(fit(), flush=True))).start()
    own.join()
    os._exit(0)
os.waitpid(child, 0)
thread.join()
"""


@pytest.mark.parametrize(
    "place",
    [
        ("gradfit.rows.local", "total_weight"),
        ("gradfit.runtime.compiled.jit", "<module>"),
        ("gradfit.runtime.compiled.cache", "load"),
    ],
    ids=["a cached property", "an import", "the compiler"],
)
def test_a_fork_while_another_thread_is_inside(place):
    output = subprocess.check_output([sys.executable, "-c", SCRIPT, *place], text=True)
    assert output.split() == ["2.0", "2.0"]
