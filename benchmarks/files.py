"""Whole processes on files, and `gradfit.fit` beside the estimators."""

import subprocess
import sys
import tempfile
from argparse import Namespace
from functools import partial
from pathlib import Path

import pandas as pd

import gradfit
from benchmarks.inputs import DATA, synthetic
from benchmarks.timing import print_header, print_row, seconds, timed

READ = """
import sys, pandas as pd
X = pd.read_csv(sys.argv[1])
y, X = X.pop(sys.argv[2]), pd.get_dummies(X, drop_first=True, dtype=float).assign(one=1.0)
"""
STATSMODELS = (
    READ
    + """
from statsmodels.regression.linear_model import OLS
from statsmodels.regression.quantile_regression import QuantReg
print((QuantReg(y, X).fit(float(sys.argv[3])) if sys.argv[3:] else OLS(y, X).fit()).params)
"""
)
EXACT_PEERS = {
    "pinball-qr pfn": READ + """
from pinball import QuantileRegressor
print(QuantileRegressor(float(sys.argv[3]), method="pfn", fit_intercept=False).fit(X, y).coef_)
""",
    "pyqreg2": READ + """
import numpy as np, pyqreg
model = pyqreg.QuantReg(y.to_numpy(), X.to_numpy())
print(model.fit_preproc_ipm(float(sys.argv[3]), np.random.default_rng(0)))
""",
}  # fmt: skip


def _process(*command: object) -> float:
    return timed(
        partial(subprocess.run, list(map(str, command)), check=True, capture_output=True), budget=6
    )[0]


def _row(job: str, own: float, peer: str, theirs: float) -> None:
    print_row(job, seconds(own), f"{peer}, {seconds(theirs)}", f"{theirs / own:.2f}×")


def run(options: Namespace) -> None:
    print_header("Whole processes", "Job", "gradfit", "Peer", "Ratio")
    command, python = Path(sys.executable).with_name("gradfit"), (sys.executable, "-c")
    _row(
        "`gradfit --help`",
        _process(command, "--help"),
        "`import numpy`",
        _process(*python, "import numpy"),
    )
    if (student := DATA / "Student_Performance.csv").exists():
        for job, level in ("least squares", ()), ("median", (0.5,)):
            own = _process(
                command, "fit", student, "Performance Index", *(f"--quantile={q}" for q in level)
            )
            _row(
                f"Student file, {job}",
                own,
                "pandas and statsmodels",
                _process(*python, STATSMODELS, student, "Performance Index", *level),
            )
    with tempfile.TemporaryDirectory() as folder:
        X, y = synthetic(1_000_000, 20, options.seed)
        pd.DataFrame(X).add_prefix("x").assign(y=y).round(6).to_csv(
            path := Path(folder, "rows.csv"), index=False
        )
        job = f"1,000,000 × 20 CSV of {path.stat().st_size / 1e6:.0f} MB, quantile 0.9"
        own = _process(command, "fit", path, "y", "--quantile=0.9")
        for name, script in {"statsmodels": STATSMODELS, **EXACT_PEERS}.items():
            _row(job, own, f"pandas and {name}", _process(*python, script, path, "y", 0.9))

    print_header(
        "`gradfit.fit` on a pandas frame",
        "Input",
        "Fit",
        "`gradfit.fit`",
        "Estimator on the array",
        "Times as long",
    )
    for n, p in (1_000, 5), (100_000, 20), (1_000_000, 50):
        X, y = synthetic(n, p, options.seed)
        frame = pd.DataFrame(X).add_prefix("x").assign(y=y)
        for quantile, model in (
            (None, gradfit.LinearRegression()),
            (0.9, gradfit.QuantileRegression(0.9)),
        ):
            model.fit(X, y)
            own = timed(partial(gradfit.fit, frame, "y", quantile=quantile, se=None), budget=2)[0]
            bare = timed(partial(model.fit, X, y), budget=2)[0]
            print_row(
                f"{n:,} × {p}",
                quantile or "least squares",
                seconds(own),
                seconds(bare),
                f"{own / bare:.2f}",
            )
