"""Exact quantiles of awkward inputs, and many small fits."""

import statistics
import warnings
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from operator import itemgetter

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf

import gradfit
from benchmarks.inputs import Problem, synthetic
from benchmarks.peers import prepared
from benchmarks.quantile import fastest_exact_peer, own_fit
from benchmarks.timing import in_turns, print_header, print_row, seconds, timed


def _inputs(seed: int) -> Iterator[tuple[str, float, Problem]]:
    random = np.random.default_rng(seed)
    X, y = synthetic(300_000, 10, seed)
    yield "far tail", 0.001, (X, y)
    yield "far tail", 0.999, (X, y)
    yield "counts", 0.75, (X, random.poisson(np.exp(1 + X[:, :3].sum(axis=1) / 5)).astype(float))
    yield "rounded", 0.5, (X, y.round())
    yield "Cauchy noise", 0.9, (X, X.sum(axis=1) + random.standard_cauchy(len(y)))
    yield "sorted by y", 0.25, (X[y.argsort()], np.sort(y))
    yield "float32, column-major", 0.5, (np.asfortranarray(X, np.float32), y)
    yield "one column", 0.9, synthetic(2_000_000, 1, seed)
    yield "edge of ties", 0.7, (X, np.abs(y) * (random.random(len(y)) > 0.7))
    yield "tall", 0.25, synthetic(10_000_000, 4, seed)
    yield "many columns", 0.75, synthetic(20_000, 1000, seed)


def run(options: Namespace) -> None:
    print_header(
        "Other inputs", "Input", "Quantile", "gradfit", "Fastest exact peer", "Ratio", "Passes"
    )
    ratios = []
    for name, quantile, (X, y) in _inputs(options.seed):
        time, loss, converged = own_fit(X, y, quantile)
        assert converged
        passes = gradfit.QuantileRegression(quantile).fit(X, y).n_iter_
        own = f"{name}, {len(y):,} × {X.shape[1]}", quantile, seconds(time)
        if not (peer := fastest_exact_peer(X, y, quantile, loss, options.patience)):
            print_row(*own, "None was exact in time", "", passes)
            continue
        ratios.append(peer[1] / time)
        print_row(*own, f"{peer[0]}, {seconds(peer[1])}", f"{ratios[-1]:.1f}×", passes)
    mean = statistics.geometric_mean(ratios)
    print(f"\n{mean:.1f}× in the geometric mean, and {min(ratios):.1f}× at least.")


def small_fits(options: Namespace) -> None:
    print_header("Small fits", "Job", "gradfit", "Peer", "Ratio")
    small = [synthetic(100, 3, options.seed + k) for k in range(500)]
    gradfit.fit(*small[0], quantile=0.5), gradfit.fit(*small[0])
    warnings.simplefilter("ignore")  # statsmodels runs out of iterations on a few.
    coefficients, estimators, *peers = in_turns(
        lambda: [gradfit.QuantileRegression(0.9).fit(*one).coef_ for one in small],
        lambda: [gradfit.QuantileRegression(0.9).fit(*one) for one in small],
        lambda: [prepared("pyqreg", *one, 0.9)() for one in small],
        lambda: [prepared("br", *one, 0.9)() for one in small],
    )
    for kept, own in ("coefficients", coefficients), ("estimators", estimators):
        label, theirs = min(
            zip(["pyqreg2", "pinball-qr br"], peers, strict=True), key=itemgetter(1)
        )
        job = f"500 fits of 100 × 3, keeping the {kept}"
        print_row(job, seconds(own), f"{label}, {seconds(theirs)}", f"{theirs / own:.2f}×")
    table = pd.concat(
        pd.DataFrame(X).add_prefix("x").assign(y=y, group=k) for k, (X, y) in enumerate(small)
    )
    formula = "y ~ x0 + x1 + x2"
    for job, quantile, peer in (
        ("least squares", None, lambda rows: smf.ols(formula, rows).fit(cov_type="HC1")),
        ("medians", 0.5, lambda rows: smf.quantreg(formula, rows).fit(0.5)),
    ):
        own = timed(partial(gradfit.fit, table, formula, by="group", quantile=quantile), 2)[0]
        theirs = timed(lambda peer=peer: [peer(rows).bse for _, rows in table.groupby("group")])[0]
        job = f"The same as groups of one frame: {job} with errors"
        print_row(job, seconds(own), f"statsmodels, {seconds(theirs)}", f"{theirs / own:.2f}×")
