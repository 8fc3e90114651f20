"""Standard errors, grids of quantiles and the bootstrap, beside their peers."""

import tempfile
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

import gradfit
from benchmarks.inputs import synthetic
from benchmarks.peers import Peer, run_peer, write_problem
from benchmarks.timing import in_turns, print_header, print_row, seconds, timed

PATIENCE = 120


def _row(job: str, own: float, peer: str, theirs: float | str) -> None:
    if isinstance(theirs, str):
        print_row(job, seconds(own), f"{peer}, {theirs}", "")
    else:
        print_row(job, seconds(own), f"{peer}, {seconds(theirs)}", f"{theirs / own:.3g}×")


def _in_r(method: str, path: Path, shape: tuple[int, ...], setting: float) -> float | str:
    if not (peer := Peer("R", method)).installed:
        return "not installed"
    outcome = run_peer(peer, path, shape, setting, PATIENCE)
    return outcome if isinstance(outcome, str) else outcome[0]


def _in_python(package: str, run: Callable[[], Any]) -> float | str:
    return timed(run)[0] if find_spec(package) else "not installed"


def run(options: Namespace) -> None:
    print_header("Inference", "Job", "gradfit", "Against", "Ratio")
    _errors(options.seed)
    X, y = synthetic(100_000, 20, options.seed)
    with tempfile.TemporaryDirectory() as folder:
        write_problem(path := Path(folder, "problem"), X, y)
        for count in 19, 99:
            levels = list(np.arange(1, count + 1) / (count + 1))
            theirs = _in_r("pfnb", path, X.shape, count)
            for door, fit in [
                ("estimator", lambda level: gradfit.QuantileRegression(level).fit(X, y)),
                ("`gradfit.fit` with errors", lambda level: gradfit.fit(X, y, quantile=level)),
            ]:
                own, apart = in_turns(partial(fit, levels), partial(_each, fit, levels))
                job = f"{count} quantiles, 100,000 × 20, {door}"
                _row(job, own, "quantreg pfnb", theirs)
                _row(job, own, "separate fits", apart)
        for level in 0.5, 0.9:
            own = timed(partial(gradfit.fit, X, y, quantile=level, se="bootstrap"))[0]
            job = f"200 bootstrap draws at {level}, 100,000 × 20"
            _row(job, own, "quantreg pwxy", _in_r("pwxy", path, X.shape, level))
        for se, theirs in ("nid", "nid"), ("kernel", "ker"):
            own = timed(partial(gradfit.fit, X, y, quantile=0.5, se=se))[0]
            _row(
                f"Median with {se} errors, 100,000 × 20",
                own,
                "quantreg pfn",
                _in_r(theirs, path, X.shape, 0.5),
            )


def _each(fit: Callable[[float], Any], levels: list[float]) -> None:
    for level in levels:
        fit(level)


def _errors(seed: int) -> None:
    X, y = synthetic(1_000_000, 50, seed)
    design = np.asfortranarray(np.column_stack([np.ones(len(y)), X]))
    groups = np.random.default_rng(seed).integers(10_000, size=len(y))

    def pyqreg(level: float, **options: Any) -> None:
        from pyqreg import QuantReg

        QuantReg(y, design).fit(level, **options)

    def statsmodels(kind: str, **options: Any) -> None:
        from statsmodels.regression.linear_model import OLS

        OLS(y, design).fit(cov_type=kind, cov_kwds=options or None).bse.sum()

    for level in 0.5, 0.9, None:
        job = f"{f'Quantile {level}' if level else 'Least squares'} with errors, 1,000,000 × 50"
        fit = partial(gradfit.fit, X, y, quantile=level)
        own, alone = in_turns(fit, partial(fit, se=None))
        print_row(
            job, seconds(own), f"the fit alone, {seconds(alone)}", f"{own / alone:.2f} of its time"
        )
        if level:
            _row(job, own, "pyqreg2", _in_python("pyqreg", partial(pyqreg, level)))
        else:
            _row(job, own, "statsmodels", _in_python("statsmodels", partial(statsmodels, "HC1")))
    peer = partial(pyqreg, 0.5, cov_type="cluster", cov_kwds={"groups": groups})
    own = timed(partial(gradfit.fit, X, y, quantile=0.5, cluster=groups))[0]
    _row("Median in 10,000 clusters", own, "pyqreg2", _in_python("pyqreg", peer))
    for job, options, peer in [
        ("in 10,000 clusters", {"cluster": groups}, partial(statsmodels, "cluster", groups=groups)),
        ("with HC3", {"se": "hc3"}, partial(statsmodels, "HC3")),
        ("with 10 lags", {"se": "hac", "lags": 10}, partial(statsmodels, "HAC", maxlags=10)),
    ]:
        own = timed(partial(gradfit.fit, X, y, **options))[0]
        _row(f"Least squares {job}", own, "statsmodels", _in_python("statsmodels", peer))
