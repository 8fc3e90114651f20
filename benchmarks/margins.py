"""Average effects and predictions with their errors, beside marginaleffects in R and in Python."""

import tempfile
import warnings
from argparse import Namespace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

import gradfit
from benchmarks.timing import in_R, print_header, print_row, seconds, timed

SQUARE = "log_wage ~ exper + I(exper**2) + educ * region"
SPLINE = "log_wage ~ bs(exper, df=6) * region + log(educ)"
GRID = [5, 10, 15, 20, 25]
CASES = {
    "square, 1,000": (1_000, SQUARE, "effects"),
    "square, 100,000": (100_000, SQUARE, "effects"),
    "spline, 10,000": (10_000, SPLINE, "effects"),
    "grid, 50,000": (50_000, SQUARE, "predictions"),
}


def _wages(n: int, seed: int) -> pd.DataFrame:
    random = np.random.default_rng(seed)
    exper, educ = random.integers(1, 40, n) * 1.0, random.normal(13, 2, n)
    region = random.integers(0, 4, n)
    logs = 0.06 * exper - 0.001 * exper**2 + (0.08 + 0.01 * region) * educ
    names = pd.Categorical.from_codes(region, ["East", "North", "South", "West"])
    noisy = logs + random.normal(0, 0.3, n)
    return pd.DataFrame({"log_wage": noisy, "exper": exper, "educ": educ, "region": names})


def _in_python(table: pd.DataFrame, formula: str, kind: str) -> float:
    import marginaleffects
    from statsmodels.formula.api import ols

    if "bs(" in formula:  # Its differences step outside the knots, which statsmodels refuses.
        return np.inf
    model = ols(formula.replace("log(", "np.log("), table).fit(cov_type="HC1")
    run = partial(marginaleffects.avg_slopes, model)
    if kind == "predictions":
        run = partial(marginaleffects.avg_predictions, model, variables={"exper": GRID}, by="exper")
    with warnings.catch_warnings(action="ignore"):
        return timed(run, budget=3)[0]


def run(options: Namespace) -> None:
    titles = "Terms, rows", "gradfit", "R", "Python", "Ratio to the faster"
    print_header("Average effects", *titles, "Estimates against R", "Errors against R")
    for name, (n, formula, kind) in CASES.items():
        if name not in (options.inputs or [name]):
            continue
        model = gradfit.fit(table := _wages(n, options.seed), formula)
        asked = (
            [["educ", "exper", "region"]] if kind == "effects" else ["prediction", {"exper": GRID}]
        )
        took, found = timed(partial(model.effects, *asked))
        with tempfile.TemporaryDirectory() as folder:
            table.to_csv(path := Path(folder) / "wages.csv", index=False)
            script = Path(__file__).with_suffix(".R")
            R, *printed = in_R(script, path, formula, kind, patience=60) or [np.inf]
        python = _in_python(table, formula, kind) if find_spec("marginaleffects") else np.inf
        ours, gaps = found[["estimate", "std_error"]].to_numpy().T, ["", ""]
        if printed:
            gaps = [
                f"{gap:.0e}" for gap in abs(np.reshape(printed, (2, -1)) / ours - 1).max(axis=1)
            ]
        peers = (seconds(one) if one < np.inf else "" for one in (R, python))
        print_row(name, seconds(took), *peers, f"{min(R, python) / took:.0f}×", *gaps)
