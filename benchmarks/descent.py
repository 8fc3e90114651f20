"""The descent solvers and the smooth losses beside their peers, at 1,000,000 × 50."""

import math
import tempfile
import warnings
from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import huber, ndtr
from sklearn.linear_model import HuberRegressor, SGDRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gradfit
from benchmarks.inputs import Floats, synthetic
from benchmarks.peers import PEERS, run_peer, write_problem
from benchmarks.timing import print_header, print_row, seconds, timed

RATES = (3e-2, 1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 3e-5)
MAX_EPOCHS = 5


def _warm(model: Any, X: Floats, y: Floats) -> tuple[float, Any]:
    model.fit(X[:50_000], y[:50_000])
    return timed(partial(model.fit, X, y), budget=2)


def _row(
    job: str, own: float, peer: str, theirs: float, own_excess: float, their_excess: float
) -> None:
    print_row(
        job,
        seconds(own),
        f"{peer}, {seconds(theirs)}",
        f"{theirs / own:.1f}×",
        f"{own_excess:.0e}",
        f"{their_excess:.0e}",
    )


def _best_sgd(X: Floats, y: Floats, optimum: float) -> dict[str, Any]:
    """The peer's settings that come within 0.1% in the fewest epochs. The search is not timed."""
    scaled = StandardScaler().fit_transform(X)
    for epochs in range(1, MAX_EPOCHS + 1):
        for average in False, len(y) // 10:
            for rate in RATES:
                settings = {
                    "eta0": rate,
                    "max_iter": epochs,
                    "average": average,
                    "tol": None,
                    "penalty": None,
                    "random_state": 0,
                }
                if (
                    np.mean((y - SGDRegressor(**settings).fit(scaled, y).predict(scaled)) ** 2)
                    <= 1.001 * optimum
                ):
                    return settings
    raise RuntimeError("No rate brought SGDRegressor within 0.1%.")


def _least_squares(X: Floats, y: Floats) -> None:
    optimum = gradfit.LinearRegression().fit(X, y).loss_

    def excess(model: Any) -> float:
        return float(np.mean((y - model.predict(X)) ** 2) / optimum - 1)

    settings = _best_sgd(X, y, optimum)
    theirs, peer = _warm(make_pipeline(StandardScaler(), SGDRegressor(**settings)), X, y)
    averaged = ", averaged" if settings["average"] else ""
    name = f"scaler and SGDRegressor ({settings['max_iter']} at {settings['eta0']:g}{averaged})"
    for solver in "minibatch", "sgd":
        own, model = _warm(gradfit.LinearRegression(solver=solver), X, y)
        _row(f"Within 0.1%, `{solver}`", own, name, theirs, excess(model), excess(peer))

    theirs, peer = _warm(SGDRegressor(max_iter=1, tol=None, penalty=None, random_state=0), X, y)
    plain = gradfit.LinearRegression(
        solver="minibatch", learning_rate=0.002, max_iter=1, tol=0, standardize=False
    )
    own, model = _warm(plain, X, y)
    _row(
        "One plain mini-batch epoch",
        own,
        "one SGDRegressor epoch",
        theirs,
        excess(model),
        excess(peer),
    )


def _gaussian(X: Floats, y: Floats, quantile: float) -> None:
    if not PEERS["conquer"].installed:
        print_row("Gaussian smoothing", "skipped: R is not installed")
        return
    h = max(((X.shape[1] + math.log(len(y))) / len(y)) ** 0.4, 0.05)  # conquer's own default.

    def loss(coef: Floats) -> float:
        r = y - coef[0] - X @ coef[1:]
        return float(
            np.mean(
                r * (quantile - ndtr(-r / h))
                + h * np.exp(-0.5 * (r / h) ** 2) / math.sqrt(2 * math.pi)
            )
        )

    own, model = _warm(
        gradfit.QuantileRegression(quantile, smoothing="gaussian", bandwidth=h), X, y
    )
    with tempfile.TemporaryDirectory() as folder:
        write_problem(path := Path(folder, "problem"), X, y)
        outcome = run_peer(PEERS["conquer"], path, X.shape, quantile, 120, h)
    if isinstance(outcome, str):
        print_row("Gaussian smoothing", f"conquer {outcome}")
        return
    ours = loss(np.append(model.intercept_, model.coef_))
    best = model.set_params(tol=1e-13).fit(X, y).loss_
    _row(
        f"Gaussian smoothing, quantile {quantile}",
        own,
        "R conquer",
        outcome[0],
        ours / best - 1,
        loss(outcome[1]) / best - 1,
    )


def _huber(X: Floats, y: Floats) -> None:
    theirs, peer = timed(partial(HuberRegressor(alpha=0).fit, X, y))
    threshold = float(peer.epsilon * peer.scale_)
    best = gradfit.LinearRegression(loss="huber", threshold=threshold, tol=1e-13).fit(X, y).loss_

    def excess(model: Any) -> float:
        return float(huber(threshold, y - model.predict(X)).mean() / best - 1)

    own, model = _warm(gradfit.LinearRegression(loss="huber", threshold=threshold), X, y)
    _row("Huber", own, "HuberRegressor", theirs, excess(model), excess(peer))

    by_hand = gradfit.Loss(
        lambda r: r * r / 2 if abs(r) < threshold else threshold * (abs(r) - threshold / 2),
        lambda r: min(max(r, -threshold), threshold),
    )
    for solver in "auto", "minibatch", "sgd":
        built_in, expected = _warm(
            gradfit.LinearRegression(loss="huber", threshold=threshold, solver=solver), X, y
        )
        own, model = _warm(gradfit.LinearRegression(loss=by_hand, solver=solver), X, y)
        _row(
            f"Huber as a user's loss, `{solver}`",
            own,
            "the built-in loss",
            built_in,
            excess(model),
            excess(expected),
        )


def run(options: Namespace) -> None:
    warnings.filterwarnings("ignore", module="sklearn")
    print_header(
        "Descent at 1,000,000 × 50",
        "Job",
        "gradfit",
        "Peer",
        "Ratio",
        "gradfit's excess loss",
        "Peer's",
    )
    X, y = synthetic(1_000_000, 50, options.seed)
    _least_squares(X, y)
    for quantile in 0.5, 0.9:
        _gaussian(X, y, quantile)
    _huber(X, y)
