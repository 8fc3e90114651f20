"""Compiling, caching and threads, which only whole processes show."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info

from benchmarks.inputs import synthetic
from gradfit import QuantileRegression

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
