"""A synthetic CSV file with a column of times or of amounts, written as people export them.

The peer is the script that a user would write: pandas reads the file, is told the column's format,
and statsmodels fits it. gradfit is told nothing. Both compute robust errors.
"""

import tempfile
import warnings
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.api as sm

import gradfit
from benchmarks.timing import in_turns, print_header, print_row, seconds

SIZES = 20_000, 500_000
TIMES = "%Y-%m-%d %H:%M:%S", "%m/%d/%Y %I:%M %p"
AMOUNTS = {"${:,.2f}": "[$,]", "{:.2f} kg": " kg"}


def _days(style: str, cells: pd.Series) -> pd.Series:
    return (pd.to_datetime(cells, format=style) - pd.Timestamp(0)) / pd.Timedelta(days=1)


def _amounts(surplus: str, cells: pd.Series) -> pd.Series:
    return cells.str.replace(surplus, "", regex=True).astype(float)


def _script(path: Path, convert: Callable[[pd.Series], pd.Series]) -> Any:
    table = pd.read_csv(path)
    X = sm.add_constant(table.assign(c=convert(table["c"])).drop(columns="y"))
    return sm.OLS(table["y"], X).fit(cov_type="HC1")


def run(options: Namespace) -> None:
    warnings.simplefilter("ignore")
    print_header("Columns of text", "A cell", "Rows", "gradfit", "The script", "Ratio")
    random = np.random.default_rng(options.seed)
    for n in SIZES:
        table = pd.DataFrame(random.normal(size=(n, 6)).round(4), columns=list("yabdef"))
        times = pd.to_datetime(random.integers(1_600_000_000, 1_700_000_000, n), unit="s")
        sizes = random.gamma(2, 3000, n)
        cases = [(times.strftime(style), partial(_days, style)) for style in TIMES]
        cases += [
            (list(map(style.format, sizes)), partial(_amounts, surplus))
            for style, surplus in AMOUNTS.items()
        ]
        for cells, convert in cases:
            with tempfile.TemporaryDirectory() as folder:
                table.assign(c=cells).to_csv(path := Path(folder, "table.csv"), index=False)
                fit, script = partial(gradfit.fit, path, "y"), partial(_script, path, convert)
                np.testing.assert_allclose(fit().coef_, script().params[1:], rtol=1e-6)
                own, theirs = in_turns(fit, script, rounds=3)
            ratio = f"{theirs / own:.1f}×"
            print_row(f"`{cells[0]}`", f"{n:,}", seconds(own), seconds(theirs), ratio)
