"""Intervals by inverting the rank-score test, beside quantreg's."""

import tempfile
from argparse import Namespace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import gradfit
from benchmarks.inputs import synthetic
from benchmarks.peers import Peer, run_peer, write_problem
from benchmarks.timing import print_header, print_row, seconds, timed

PATIENCE = 30
# Each job has its rows, its columns beside the intercept, and its quantile.
JOBS = (500, 3, 0.5), (5000, 9, 0.5), (5000, 9, 0.9), (2000, 29, 0.5), (20_000, 9, 0.5)


def run(options: Namespace) -> None:
    title = "A fit with 90% rank intervals"
    print_header(title, "Job", "gradfit", "quantreg", "Ratio", "Largest difference, in widths")
    peer = Peer("R", "rank")
    _table(*synthetic(500, 3, options.seed), 0.5)  # This loads the kernels.
    for n, columns, quantile in JOBS:
        X, y = synthetic(n, columns, options.seed)
        own, table = timed(partial(_table, X, y, quantile))
        limits = table[["conf_low", "conf_high"]].to_numpy().T
        job = f"Quantile {quantile}, {n:,} × {columns + 1}"
        with tempfile.TemporaryDirectory() as folder:
            write_problem(path := Path(folder, "problem"), X, y)
            found = (
                run_peer(peer, path, X.shape, quantile, PATIENCE)
                if peer.installed
                else "not installed"
            )
        if isinstance(found, str):
            print_row(job, seconds(own), found, "", "")
            continue
        theirs, values = found
        miss = (np.abs(limits - values.reshape(2, -1)) / np.diff(limits, axis=0)).max()
        print_row(job, seconds(own), seconds(theirs), f"{theirs / own:.3g}×", f"{miss:.0e}")


def _table(X: np.ndarray, y: np.ndarray, quantile: float) -> pd.DataFrame:
    return gradfit.fit(X, y, quantile=quantile, se="rank").tidy(level=0.9)
