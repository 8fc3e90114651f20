"""Least squares beside scikit-learn, and how fits use memory, scale with rows, and compile."""

import os
import subprocess
import sys
import tempfile
from argparse import Namespace
from functools import partial

from sklearn.linear_model import LinearRegression, Ridge

import gradfit
from benchmarks.inputs import synthetic
from benchmarks.timing import print_header, print_row, seconds, timed

FIRST_FITS = """
import time, numpy as np, gradfit
X = np.random.default_rng(0).normal(size=(20_000, 6))
X[:, 4] = 1
models = gradfit.QuantileRegression(), gradfit.LinearRegression()
start = time.perf_counter()
for model in models:
    for n in 100, 20_000:
        model.fit(X[:n, 1:], X[:n, 0])
print(time.perf_counter() - start)
"""

# Linux only: the peak resident size is reset just before the fit.
PEAK_MEMORY = """
import re, sys, gradfit
from pathlib import Path
from benchmarks.inputs import synthetic
def size(name):
    return 1024 * int(re.search(name + r":\\s+(\\d+)", Path("/proc/self/status").read_text())[1])
level = sys.argv[1]
model = gradfit.LinearRegression() if level == "None" else gradfit.QuantileRegression(float(level))
model.fit(*synthetic(20_000, 5))
X, y = synthetic(1_000_000, 50)
Path("/proc/self/clear_refs").write_text("5")
before = size("VmRSS")
model.fit(X, y)
print((size("VmHWM") - before) / X.nbytes)
"""


def _number_from(script: str, *args: str, **environment: str) -> float:
    command = [sys.executable, "-c", script, *args]
    return float(subprocess.check_output(command, env=os.environ | environment))


def least_squares(options: Namespace) -> None:
    print_header(
        "Least squares", "Input", "gradfit", "LinearRegression", "Ratio", "Cholesky Ridge", "Ratio"
    )
    for n, p in (1_000, 5), (100_000, 20), (1_000_000, 50), (100_000, 300):
        X, y = synthetic(n, p, options.seed)
        gradfit.LinearRegression().fit(X, y)
        models = gradfit.LinearRegression(), LinearRegression(), Ridge(1e-10, solver="cholesky")
        own, plain, ridge = (timed(partial(model.fit, X, y), budget=3)[0] for model in models)
        print_row(
            f"{n:,} × {p}",
            seconds(own),
            seconds(plain),
            f"{plain / own:.1f}×",
            seconds(ridge),
            f"{ridge / own:.1f}×",
        )


def resources(options: Namespace) -> None:
    print_header(
        "Memory and scaling, at 50 columns",
        "Fit",
        "Extra memory over X",
        "1,000,000 rows",
        "10,000,000 rows",
        "Ratio",
        "Passes",
    )
    X, y = synthetic(10_000_000, 50, options.seed)
    for quantile in None, 0.5, 0.9, 0.99:
        model = (
            gradfit.LinearRegression() if quantile is None else gradfit.QuantileRegression(quantile)
        )
        small = timed(partial(model.fit, X[:1_000_000], y[:1_000_000]), budget=2)[0]
        passes = model.n_iter_
        large = timed(partial(model.fit, X, y), budget=4)[0]
        memory = (
            f"{_number_from(PEAK_MEMORY, str(quantile)):.1%}" if sys.platform == "linux" else ""
        )
        print_row(
            "Least squares" if quantile is None else f"Quantile {quantile}",
            memory,
            seconds(small),
            seconds(large),
            f"{large / small:.1f}×",
            f"{passes}, {model.n_iter_}",
        )
    with tempfile.TemporaryDirectory() as cache:
        first, second = (_number_from(FIRST_FITS, NUMBA_CACHE_DIR=cache) for _ in range(2))
    print(f"\nFirst fits on a machine: {seconds(first)}. In a second process: {seconds(second)}.")
