"""Average effects and predictions with their errors, beside R's marginaleffects.

That runs at its defaults, whose finite differences limit its errors to about three digits. The
tests hold the errors to 1e-6 of what it gives with Richardson's extrapolation.
"""

import tempfile
from argparse import Namespace
from functools import partial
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
    "square, 50,000": (50_000, SQUARE, "effects"),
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


def run(options: Namespace) -> None:
    titles = "Terms, rows", "gradfit", "marginaleffects", "Ratio"
    print_header("Average effects", *titles, "Difference in estimates", "In errors")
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
        ours, gaps = found[["estimate", "std_error"]].to_numpy().T, ["", ""]
        if printed:
            gaps = [
                f"{gap:.0e}" for gap in abs(np.reshape(printed, (2, -1)) / ours - 1).max(axis=1)
            ]
        peer = [seconds(R), f"{R / took:.0f}×"] if printed else ["", ""]
        print_row(name, seconds(took), *peer, *gaps)
