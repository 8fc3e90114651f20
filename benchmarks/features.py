"""Panels, studies, curves and file formats, small and large, as a call and as a whole process."""

import subprocess
import sys
import tempfile
import warnings
from argparse import Namespace
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import gradfit
from benchmarks.instruments import trained
from benchmarks.timing import in_R, print_header, print_row, seconds, timed

SIZES = 2_000, 100_000
# This times an expression of `table` in R. With "once" it only prints the result, as a script does.
IN_R = """
args <- commandArgs(trailingOnly = TRUE)
suppressMessages(library({package}))
table <- as.data.frame(data.table::fread(args[1]))
run <- function() suppressWarnings(suppressMessages({call}))
if (length(args) > 1) {{ print(run()); quit() }}
times <- c()
while (sum(times) < 1) {{
  began <- Sys.time(); run(); times <- c(times, as.numeric(Sys.time() - began, units = "secs"))
}}
cat(median(if (length(times) > 1) times[-1] else times))
"""
IN_PYTHON = """
import sys, numpy as np, pandas as pd, {package} as peer
path = sys.argv[1]
table = pd.read_csv(path, engine="pyarrow") if path.endswith(".csv") else None
def run(): return {call}
"""


class Peer(NamedTuple):
    package: str
    call: str
    in_R: bool = False


class Feature(NamedTuple):
    target: str
    options: Mapping[str, Any]
    peers: list[Peer]
    suffix: str = "csv"  # The call is given a frame in place of a CSV file, and any other file.


def _by_fixest(formula: str) -> Feature:
    fit = f'({formula!r}, table, vcov={{"CRV1": "worker"}}, store_data=False, copy_data=False)'
    peers = [
        Peer("fixest", f'coeftable(feols({formula}, table, cluster = "worker"))', in_R=True),
        Peer("pyfixest", f"peer.feols{fit}.tidy()"),
    ]
    return Feature(formula, {"cluster": "worker"}, peers)


def _from_file(suffix: str, read: str) -> Feature:
    fit = f'(lambda rows: peer.OLS(rows.y, rows[["x1", "x2", "x3"]].assign(one=1.0)))({read})'
    peer = Peer("statsmodels.regression.linear_model", f'{fit}.fit(cov_type="HC1").bse')
    return Feature("y ~ x1 + x2 + x3", {}, [peer], suffix)


SPARSE_QUANTILE = """{
  D <- as(Matrix::sparse.model.matrix(~ x1 + x2 + x3 + factor(worker), table), "RsparseMatrix")
  design <- new("matrix.csr", ra = D@x, ja = D@j + 1L, ia = D@p + 1L, dimension = dim(D))
  rq.fit.sfn(design, table$y, 0.75)$coefficients[2:4]
}"""
COUNTED = 'summary(rq(y ~ x1 + x2 + x3, 0.75, table, weights = count, method = "fn"), se = "ker")'
CURVES = """bam(
  y ~ s(x1, bs = "cr") + s(x2, bs = "cr") + s(x3, bs = "cr"), data = table, discrete = TRUE
)"""
TREES = """[
    peer.LGBMRegressor(objective="quantile", alpha=level, verbose=-1)
    .fit(table[["x1", "x2", "x3", "d"]], table.y)
    for level in (0.1, 0.5, 0.9)
]"""
FEATURES = {
    "Fixed effects": _by_fixest("y ~ x1 + x2 + x3 | worker + firm + year"),
    "An event study": _by_fixest("y ~ i(year, treated, ref=2004) | worker + year"),
    "Instruments": _by_fixest("y ~ x1 + x2 + x3 | worker + year | d ~ z1"),
    "A quantile with fixed effects": Feature(
        "y ~ x1 + x2 + x3 | worker",
        {"quantile": 0.75, "se": None},
        [Peer("quantreg", SPARSE_QUANTILE, in_R=True)],
    ),
    "A quantile with frequencies": Feature(
        "y ~ x1 + x2 + x3",
        {"quantile": 0.75, "frequencies": "count"},
        [Peer("quantreg", COUNTED, in_R=True)],
    ),
    "Given curves": Feature("y ~ s(x1) + s(x2) + s(x3)", {}, [Peer("mgcv", CURVES, in_R=True)]),
    "Chosen curves": Feature(
        "y",
        {"quantile": [0.1, 0.5, 0.9], "curves": True, "features": "x1,x2,x3,d", "se": None},
        [Peer("lightgbm", TREES)],
    ),
    "A workbook": _from_file("xlsx", 'pd.read_excel(path, engine="calamine")'),
    "A Stata file": _from_file("dta", "pd.read_stata(path)"),
}


def _table(seed: int, rows: int) -> pd.DataFrame:
    table = trained(seed, rows // 10).round(6)
    counts = np.random.default_rng(seed).integers(1, 5, rows)
    return table.assign(treated=table.worker % 2, count=counts)


def _flags(options: Mapping[str, Any]) -> list[str]:
    values = {name: ",".join(map(str, np.ravel(value))).lower() for name, value in options.items()}
    return [f"--{name}" + f"={text}" * (text != "true") for name, text in values.items()]


def _process(*command: object) -> float:
    once = partial(subprocess.run, list(map(str, command)), check=True, capture_output=True)
    once()
    return timed(once, budget=1.5)[0]


def _peer_times(peer: Peer, path: Path) -> tuple[float, float]:
    """Return the seconds of the call alone, and of the whole process."""
    if peer.in_R:
        (script := path.with_suffix(".R")).write_text(IN_R.format(**peer._asdict()))
        if not (printed := in_R(script, path, patience=120)):
            return np.inf, np.inf
        return printed[0], _process("Rscript", script, path, "once")
    source, names = IN_PYTHON.format(**peer._asdict()), dict[str, Callable[[], object]]()
    exec(source.replace("sys.argv[1]", repr(str(path))), names)
    names["run"]()
    return timed(names["run"])[0], _process(sys.executable, "-c", f"{source}print(run())", path)


def _compare(feature: Feature, table: pd.DataFrame, path: Path) -> list[str]:
    write = {"csv": table.to_csv, "xlsx": table.to_excel, "dta": table.to_stata}[feature.suffix]
    write(path, **{"write_index" if feature.suffix == "dta" else "index": False})
    data = table if feature.suffix == "csv" else path
    (call := partial(gradfit.fit, data, feature.target, **feature.options))()
    command = sys.executable, "-m", "gradfit", "fit", path, feature.target, *_flags(feature.options)
    own, cells = (timed(call)[0], _process(*command)), []
    times = {peer.package.split(".")[0]: _peer_times(peer, path) for peer in feature.peers}
    for k, took in enumerate(own):
        theirs, name = min((pair[k], name) for name, pair in times.items())
        cells += [seconds(took), f"{theirs / took:.1f}× {name}"]
    return cells


def run(options: Namespace) -> None:
    warnings.simplefilter("ignore")
    titles = "Job", "Rows", "`gradfit.fit`", "Against", "The command", "Against"
    print_header("Features, small and large", *titles)
    with tempfile.TemporaryDirectory() as folder:
        for name, feature in FEATURES.items():
            if options.inputs and not any(part in name for part in options.inputs):
                continue
            for rows in SIZES:
                path = Path(folder, f"table.{feature.suffix}")
                print_row(name, f"{rows:,}", *_compare(feature, _table(options.seed, rows), path))
