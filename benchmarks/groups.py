"""Many small groups in one frame, beside a loop of a peer over arrays that are ready for it.

gradfit reads the frame, fits every group with its default errors, and makes `tidy()`. Each peer's
call includes its errors. A group's own record is made only when something needs it, so the later
rows start from a fresh fit each time, and include it.
"""

import io
import warnings
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.api as sm
from pyqreg import QuantReg

import gradfit
from benchmarks.timing import in_turns, print_header, print_row, seconds, timed

GROUPS, ROWS = 2000, 40
PLAIN, PANEL = "y ~ x0 + x1 + x2", "y ~ x0 + x1 + x2 + kind"
CASES: dict[str, tuple[str, list[float] | None]] = {
    "median": (PLAIN, [0.5]),
    "three quantiles": (PLAIN, [0.25, 0.5, 0.75]),
    "least squares": (PLAIN, None),
    "median, with a category and missing values": (PANEL, [0.5]),
}


def _frame(seed: int, gaps: float) -> pd.DataFrame:
    random, n = np.random.default_rng(seed), GROUPS * ROWS
    X, kind = random.normal(size=(n, 3)), random.integers(0, 3, n)
    y = X @ [1, 2, 3] + kind + random.standard_t(4, n)
    X[random.random(X.shape) < gaps] = np.nan
    frame = pd.DataFrame(X).add_prefix("x")
    return frame.assign(y=y, kind=np.array(["a", "b", "c"])[kind], group=np.arange(n) // ROWS)


def _loop(frame: pd.DataFrame, formula: str, quantiles: list[float] | None) -> Callable[[], Any]:
    terms, arrays = formula.removeprefix("y ~ ").split(" + "), []
    for _, rows in frame.dropna().groupby("group"):
        X = pd.get_dummies(rows[terms], drop_first=True).to_numpy(float)
        arrays.append((rows["y"].to_numpy(copy=True), np.column_stack([np.ones(len(X)), X])))
    if quantiles is None:
        return lambda: [sm.OLS(y, X).fit(cov_type="HC1").bse for y, X in arrays]
    return lambda: [QuantReg(y, X).fit(level) for y, X in arrays for level in quantiles]


def run(options: Namespace) -> None:
    warnings.simplefilter("ignore")
    print_header(f"{GROUPS:,} groups of {ROWS} rows", "Job", "gradfit", "Peer", "Ratio")
    for name, (formula, quantiles) in CASES.items():
        if name in (options.inputs or [name]):
            frame = _frame(options.seed, 0.02 * (formula == PANEL))
            fit = partial(gradfit.fit, frame, formula, by="group", quantile=quantiles)
            loop = _loop(frame, formula, quantiles)
            own, theirs = in_turns(lambda fit=fit: fit().tidy(), loop, rounds=2)
            peer = f"{'pyqreg2' if quantiles else 'statsmodels'}, {seconds(theirs)}"
            print_row(name, seconds(own), peer, f"{theirs / own:.1f}×")
    frame = _frame(options.seed, 0.0)
    fit = partial(gradfit.fit, frame, PLAIN, by="group", quantile=0.5)
    for name, job in {
        "median and predict": lambda: fit().predict(frame),
        "median and summary": lambda: fit().summary(),
        "median, summary and its table as CSV": lambda: fit().summary().to_csv(),
        "median and save": lambda: fit().save(io.BytesIO()),
    }.items():
        if name in (options.inputs or [name]):
            print_row(name, seconds(timed(job, 3)[0]), "", "")
