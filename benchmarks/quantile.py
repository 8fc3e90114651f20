"""Exact quantile regression beside its peers."""

import statistics
import tempfile
from argparse import Namespace
from itertools import count
from operator import itemgetter
from pathlib import Path

import numpy as np

import gradfit
from benchmarks.inputs import Floats, quantile_inputs
from benchmarks.peers import PEERS, run_peer, write_problem
from benchmarks.timing import print_header, print_row, seconds, timed

QUANTILES = (0.5, 0.9, 0.99)
# An exact peer that ends further than this above gradfit's loss has failed on that input.
SAME_LOSS = 1e-6


def mean_loss(X: Floats, y: Floats, coef: Floats, quantile: float) -> float:
    residuals = y - coef[0] - X @ coef[1:]
    return float(np.maximum(quantile * residuals, (quantile - 1) * residuals).mean())


def _reaches(theirs: float, loss: float, y: Floats) -> bool:
    return theirs <= loss + SAME_LOSS * max(loss, 1e-6 * float(np.abs(y).mean()))


def own_fit(X: Floats, y: Floats, quantile: float, budget: float = 2) -> tuple[float, float, bool]:
    seeds = count()  # A new sample every run, so that the time is not one seed's luck.

    def fit() -> gradfit.QuantileRegression:
        return gradfit.QuantileRegression(quantile, random_state=next(seeds)).fit(X, y)

    fit()
    time, model = timed(fit, budget)
    return (
        time,
        mean_loss(X, y, np.append(model.intercept_, model.coef_), quantile),
        model.converged_,
    )


def fastest_exact_peer(
    X: Floats, y: Floats, quantile: float, loss: float, patience: float
) -> tuple[str, float] | None:
    """Name and time the quickest peer that reaches the loss, of those that are ever quickest."""
    exact: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as folder:
        write_problem(path := Path(folder, "problem"), X, y)
        for label, peer in PEERS.items():
            if not peer.installed or not (peer.contender or peer.method == "fn"):
                continue
            wait = max(patience, min(exact.values(), default=30))
            found = run_peer(peer, path, X.shape, quantile, wait)
            if not isinstance(found, str):
                theirs = mean_loss(X, y, found[1], quantile)
                if _reaches(theirs, loss, y):
                    exact[label] = found[0]
    return min(exact.items(), key=itemgetter(1), default=None)


def run(options: Namespace) -> None:
    peers = {name: peer for name, peer in PEERS.items() if peer.installed}
    print_header(
        "Exact quantile regression",
        "Input",
        "Quantile",
        "gradfit",
        "Fastest exact peer",
        "Ratio",
        "gradfit's loss",
        "Peer's loss",
        "Certified",
    )
    ratios, every_time, small = [], [], []
    for name, load in quantile_inputs(options.seed).items():
        if options.inputs and name not in options.inputs:
            continue
        try:
            X, y = load()
        except FileNotFoundError as error:
            print_row(name, f"skipped: {error}")
            continue
        with tempfile.TemporaryDirectory() as folder:
            write_problem(path := Path(folder, "problem"), X, y)
            too_slow: dict[str, str] = {}
            for quantile in QUANTILES:
                time, loss, converged = own_fit(X, y, quantile)
                exact, cells = {}, []
                for label, peer in peers.items():
                    # Wait for a peer only while it could be the fastest, or for `patience`.
                    patience = max(options.patience, min(exact.values(), default=(60,))[0])
                    outcome = too_slow.get(label) or run_peer(
                        peer, path, X.shape, quantile, patience
                    )
                    if isinstance(outcome, str):
                        if outcome != "failed" and not peer.contender:
                            too_slow[label] = outcome
                        cells.append(outcome)
                        continue
                    theirs = mean_loss(X, y, outcome[1], quantile)
                    excess = "" if _reaches(theirs, loss, y) else f" (+{theirs / loss - 1:.0e})"
                    cells.append(seconds(outcome[0]) + excess)
                    if peer.exact and not excess:
                        exact[label] = (outcome[0], theirs)
                best = min(exact, key=lambda label: exact[label][0])
                ratio, title = exact[best][0] / time, f"{name}, {len(y):,} × {X.shape[1]}"
                print_row(
                    title,
                    quantile,
                    seconds(time),
                    f"{best}, {seconds(exact[best][0])}",
                    f"{ratio:.1f}×",
                    f"{loss:.13g}",
                    f"{exact[best][1]:.13g}",
                    converged,
                )
                every_time.append((name, quantile, *cells))
                if len(y) >= 20_000:
                    ratios.append(ratio)
                else:
                    python = min(exact[label][0] for label in exact if peers[label].package != "R")
                    small.append(f"{python / time:.1f}×")
    if ratios:
        mean = statistics.geometric_mean(ratios)
        print(
            f"\nFrom 20,000 rows up: {mean:.1f}× in the geometric mean, and {min(ratios):.1f}× at "
            "least."
        )
    if small:
        print(f"Under 20,000 rows, against the fastest Python peer: {', '.join(small)}.")
    print_header("Every peer, with any excess loss", "Input", "Quantile", *peers)
    for row in every_time:
        print_row(*row)
