"""Quantile regression by the peers, each in a process of its own that can be stopped.

A peer is handed the layout that it wants, with its column of ones, before the clock starts.
"""

import shutil
import subprocess
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from benchmarks.inputs import Floats
from benchmarks.timing import timed


@dataclass(frozen=True)
class Peer:
    package: str  # A Python module, or "R".
    method: str
    exact: bool = True
    contender: bool = False  # If not, one timeout on an input stands for all its quantiles.

    @property
    def installed(self) -> bool:
        return bool(shutil.which("Rscript") if self.package == "R" else find_spec(self.package))


PEERS = {
    "pinball-qr pfn": Peer("pinball", "pfn", contender=True),
    "pinball-qr fn": Peer("pinball", "fn"),
    "pinball-qr br": Peer("pinball", "br"),
    "pyqreg2": Peer("pyqreg", "pyqreg", contender=True),
    "quantreg pfn": Peer("R", "pfn", contender=True),
    "quantreg fn": Peer("R", "fn"),
    "quantreg br": Peer("R", "br"),
    "scikit-learn": Peer("sklearn", "highs-ipm"),
    "statsmodels": Peer("statsmodels", "irls", exact=False),
    "conquer": Peer("R", "conquer", exact=False),
}


def write_problem(path: Path, X: Floats, y: Floats) -> None:
    np.vstack([y, X.T]).tofile(path)


def run_peer(
    peer: Peer, path: Path, shape: tuple[int, ...], quantile: float, patience: float, *more: float
) -> tuple[float, Floats] | str:
    """The seconds and the coefficients, intercept first; or why there are none."""
    here = Path(__file__).parent
    program = (
        ["Rscript", here / "peers.R"] if peer.package == "R" else [sys.executable, "-m", __name__]
    )
    command = [*map(str, [*program, path, *shape, peer.method, quantile, *more])]
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=patience + 4, cwd=here.parent
        )
    except subprocess.TimeoutExpired:
        return f"over {patience:.0f} s"
    if done.returncode:
        return "failed"
    values = np.array(done.stdout.strip().splitlines()[-1].replace("NA", "nan").split(), float)
    return values[0], values[1:]


def prepared(
    method: str, X: Floats, y: Floats, quantile: float, weights: Floats | None = None
) -> Callable[[], Floats]:
    design = np.asfortranarray(np.column_stack([np.ones(len(y)), X]))
    if weights is not None:  # For the pinball loss, to weigh a row is to scale it.
        design, y = np.asfortranarray(design * weights[:, None]), y * weights
    if method == "pyqreg":
        from pyqreg import QuantReg

        # `fit` adds standard errors, so call the solver that it would choose.
        model = QuantReg(y, design)
        if len(y) < 100_000:
            return lambda: model.fit_ipm(quantile)
        return lambda: model.fit_preproc_ipm(quantile, np.random.default_rng(0))
    if method == "irls":
        from statsmodels.regression.quantile_regression import QuantReg

        return lambda: QuantReg(y, design).fit(quantile).params
    if method == "highs-ipm":
        from sklearn.linear_model import QuantileRegressor

        peer = QuantileRegressor(quantile=quantile, alpha=0, solver=method, fit_intercept=False)
    else:
        from pinball import QuantileRegressor

        peer = QuantileRegressor(quantile, method=method, fit_intercept=False)
    return lambda: peer.fit(design, y).coef_


def _main(path: str, n: str, p: str, method: str, quantile: str) -> None:
    warnings.simplefilter("ignore")
    values = np.fromfile(path).reshape(int(p) + 1, int(n))
    time, coef = timed(prepared(method, values[1:].T, values[0], float(quantile)))
    print(time, *np.ravel(coef))


if __name__ == "__main__":
    _main(*sys.argv[1:])
