"""Exact quantiles of designs that have few more rows than columns, beside pyqreg2."""

from argparse import Namespace
from functools import partial

import numpy as np

import gradfit
from benchmarks.inputs import synthetic
from benchmarks.peers import prepared
from benchmarks.quantile import mean_loss
from benchmarks.timing import print_header, print_row, seconds, timed

SHAPES = (200, 150), (400, 300), (600, 500), (1100, 1000), (1000, 200)
QUANTILES = 0.5, 0.9


def run(options: Namespace) -> None:
    print_header(
        "Nearly square designs",
        *("Shape", "Quantile", "gradfit", "pyqreg2", "Ratio", "Peer's excess loss", "Certified"),
    )
    for n, p in SHAPES:
        X, y = synthetic(n, p, options.seed)
        for quantile in QUANTILES:
            fit = partial(gradfit.QuantileRegression(quantile).fit, X, y)
            fit()
            time, model = timed(fit, budget=0.5)
            peer_time, peer_coef = timed(prepared("pyqreg", X, y, quantile), budget=0.5)
            loss = mean_loss(X, y, np.append(model.intercept_, model.coef_), quantile)
            print_row(
                f"{n:,} × {p:,}",
                quantile,
                seconds(time),
                seconds(peer_time),
                f"{peer_time / time:.1f}×",
                f"{mean_loss(X, y, np.ravel(peer_coef), quantile) / loss - 1:.0e}",
                model.converged_,
            )
