"""Two-stage least squares with two fixed effects, beside fixest and pyfixest."""

import tempfile
import warnings
from argparse import Namespace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

import gradfit
from benchmarks.effects import jobs
from benchmarks.timing import in_R, print_header, print_row, seconds, timed

FORMULAS = {
    "years": "y ~ x1 + x2 + x3 | worker + year | d ~ z1",
    "firms": "y ~ x1 + x2 + x3 | worker + firm | d ~ z1 + z2",
}
# pyfixest alternates between balanced effects, and uses LSMR where few workers link the firms.
DEMEANERS = {"years": "MapDemeaner", "firms": "LsmrDemeaner"}


def trained(seed: int, workers: int) -> pd.DataFrame:
    """Add to the panel of jobs a treatment that shares noise with y, and two instruments."""
    table = jobs(seed, workers)
    z1, z2, shock, own = np.random.default_rng([seed, 1]).normal(size=(4, len(table)))
    d = 0.5 * z1 + 0.25 * z2 + 0.5 * table.x1 + shock + own
    return table.assign(d=d, z1=z1, z2=z2, y=table.y + 0.7 * d + shock)


def _pyfixest(table: pd.DataFrame, name: str) -> float:
    import pyfixest

    fit = partial(pyfixest.feols, FORMULAS[name], table, vcov={"CRV1": "worker"})
    demeaner = getattr(pyfixest, DEMEANERS[name])()
    with warnings.catch_warnings(action="ignore"):
        return timed(partial(fit, demeaner=demeaner, store_data=False, copy_data=False), 6)[0]


def run(options: Namespace) -> None:
    titles = "Effects beside workers", "gradfit", "fixest", "pyfixest", "Ratio"
    table, script = trained(options.seed, 100_000), Path(__file__).with_suffix(".R")
    title = f"Instruments with clustered errors, {len(table):,} rows"
    print_header(title, *titles, "Difference from fixest")
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(path := Path(folder) / "table.csv", index=False)
        for name in filter((options.inputs or FORMULAS).__contains__, FORMULAS):
            (fit := partial(gradfit.fit, table, FORMULAS[name], cluster="worker"))()
            took, model = timed(fit, budget=3)
            fixest, *printed = in_R(script, path, FORMULAS[name], "worker", patience=120) or [
                np.inf
            ]
            pyfixest = _pyfixest(table, name) if find_spec("pyfixest") else np.inf
            found = model.tidy()[["estimate", "std_error"]].to_numpy()[-1]
            agreement = f"{np.abs(found / printed - 1).max():.0e}" if printed else ""
            ratio = f"{min(fixest, pyfixest) / took:.1f}×"
            print_row(name, seconds(took), seconds(fixest), seconds(pyfixest), ratio, agreement)
