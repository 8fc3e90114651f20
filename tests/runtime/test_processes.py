"""Compiling, caching and threads, which only whole processes show."""

import gc
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from joblib import Parallel, delayed
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

import gradfit
from benchmarks.inputs import synthetic
from gradfit import QuantileRegression
from gradfit.runtime import threads

FITS = """
import numpy as np, gradfit
from numba.core import event
from benchmarks.inputs import synthetic
X, y = synthetic(20_000, 20)
with event.install_recorder("numba:compile") as compiles:
    for layout in X, np.asfortranarray(X, np.float32), X[::-1, ::2]:
        gradfit.LinearRegression().fit(layout[:99], y[:99])
        gradfit.QuantileRegression().fit(layout, y)
    loss = gradfit.QuantileRegression().fit(X, y).loss_
print(len(compiles.buffer), loss)
"""


def run(**environment):
    output = subprocess.check_output([sys.executable, "-c", FITS], env=os.environ | environment)
    return tuple(map(float, output.split()))


def test_a_second_process_compiles_nothing_and_narrow_vectors_agree(tmp_path):
    # With no features, Numba builds for the plainest processor of this family.
    plain = {
        "NUMBA_CACHE_DIR": str(tmp_path),
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": "",
    }
    (first, loss), (second, _) = run(**plain), run(**plain)
    assert first > 0
    assert second == 0
    assert_allclose(loss, QuantileRegression().fit(*synthetic(20_000, 20)).loss_, rtol=1e-12)


def fit(quantile):
    return QuantileRegression(quantile).fit(*synthetic(100_000, 12)).coef_


def test_concurrent_fits_agree_and_restore_blas():
    levels = [0.1, 0.3, 0.5, 0.7] * 2
    expected = [fit(level) for level in levels]
    before = threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(fit, levels)), expected)
    assert threadpool_info() == before


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_fits_on_threads_of_its_own():
    expected = fit(0.5)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(fit, [0.5]).get(timeout=60), expected)


def group_count():
    return len(gradfit.fit(gradfit.datasets.homes(), "price ~ area", by="district"))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_that_is_forked_during_a_fit_by_group():
    expected, inside, done = group_count(), threading.Event(), threading.Event()
    options = {
        "by": "district",
        "solver": "batch",
        "callback": lambda _: inside.set() or not done.wait(60),
    }
    thread = threading.Thread(
        target=gradfit.fit, args=(gradfit.datasets.homes(), "price ~ area"), kwargs=options
    )
    thread.start()
    try:
        assert inside.wait(60)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.apply_async(group_count).get(timeout=60) == expected
    finally:
        done.set()
        thread.join()


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_fits_under_joblib(backend):
    found = Parallel(2, backend)(delayed(fit)(level) for level in (0.2, 0.8))
    assert_allclose(found, [fit(0.2), fit(0.8)], rtol=1e-9)


def test_an_install_with_nowhere_to_write(tmp_path):
    shutil.copytree(
        Path(gradfit.__file__).parent, tmp_path / "gradfit", ignore=lambda *_: ["__pycache__"]
    )
    # A file in the folder's place stops even a user whom permissions do not.
    for folder in [path.parent for path in tmp_path.rglob("__init__.py")]:
        (folder / "__pycache__").touch()
    script = "import gradfit as g; print(g.__file__, g.fit([1, 2, 4], [3, 5, 9]).coef_)"
    environment = {"PYTHONPATH": str(tmp_path), "HOME": os.devnull}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output == f"{tmp_path / 'gradfit' / '__init__.py'} [2.]\n"


@pytest.mark.parametrize(
    "options",
    [{"quantile": np.linspace(0.01, 0.99, 3000)}, {"solver": "sgd", "tol": 0}, {"alpha": "cv"}],
)
def test_ctrl_c_stops_a_long_fit_and_the_next_one_works(options):
    X, y = synthetic(200_000, 30)
    brief = {"quantile": [0.01, 0.5, 0.6, 0.99], "max_iter": 2}
    brief = {"alphas": 3, "cv": 2} if "alpha" in options else brief
    QuantileRegression(**options | brief).fit(X, y)  # So that no kernel is left to compile.
    expected, before = fit(0.5), threadpool_info()
    with pytest.raises(KeyboardInterrupt), interrupted_soon():
        QuantileRegression(**options).fit(X, y)
    assert threadpool_info() == before
    assert_array_equal(fit(0.5), expected)


@pytest.mark.parametrize("lowering", [True, False])
def test_ctrl_c_while_blas_changes_its_threads(lowering, monkeypatch):
    library = threads._blas().lib_controllers[0]
    change, interrupts = library.set_num_threads, [KeyboardInterrupt]

    def interrupted(count):
        if count == 1:
            change(count)
        if interrupts and (count == 1) == lowering:
            raise interrupts.pop()
        change(count)

    with threadpool_limits(2):
        before = threadpool_info()
        monkeypatch.setattr(library, "set_num_threads", interrupted)
        with pytest.raises(KeyboardInterrupt), threads.serial_blas():
            pass
        assert threadpool_info() == before


@pytest.mark.skipif(sys.platform == "win32", reason="a signal cannot be sent to one thread")
def test_ctrl_c_during_the_wait_for_another_thread_stops_it_and_waits():
    caller, begun, abandoned, ended = (
        threading.get_ident(),
        threading.Event(),
        threading.Event(),
        [],
    )

    def work(_):
        if threading.get_ident() == caller:
            assert begun.wait(60)
        else:
            begun.set()
            time.sleep(0.1)
            signal.pthread_kill(caller, signal.SIGINT)
            was_told = abandoned.wait(60)
            time.sleep(0.1)
            ended.append(was_told)

    with pytest.raises(KeyboardInterrupt), interruptions():
        threads.map_tasks(work, 2, 2, abandoned)
    assert ended == [True]


@contextmanager
def interruptions():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    gc.disable()  # A Dask cluster's callback for garbage collection would swallow the interrupt.
    try:
        yield
    finally:
        gc.enable()
        signal.signal(signal.SIGINT, previous)


@contextmanager
def interrupted_soon():
    with interruptions():
        (timer := threading.Timer(0.3, signal.raise_signal, [signal.SIGINT])).start()
        try:
            yield
        finally:
            timer.cancel()
