"""One record through a loaded model, and the exported query, on a synthetic table."""

import tempfile
from argparse import Namespace
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd

import gradfit
from benchmarks.timing import print_header, print_row, seconds, timed

QUANTILES = [0.1, 0.5, 0.9]
CURVES = [
    *(f"s(x{k})" for k in range(10)),
    "s(g)",
    "s(h)",
    *(f"s(x{k}, x{k + 1})" for k in range(8)),
]
MODELS = {
    "12 columns": ("y", None),
    "12 columns, 3 quantiles": ("y", QUANTILES),
    "20 curves and surfaces, 3 quantiles": ("y ~ " + " + ".join(CURVES), QUANTILES),
}


def synthetic(n: int, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(rng.normal(size=(n, 10))).add_prefix("x")
    rows["g"], rows["h"] = (
        rng.choice(list("abcdefghij"), n),
        [f"h{k}" for k in rng.integers(0, 60, n)],
    )
    rows["y"] = np.sin(rows["x0"]) + rows["x1"] * rows["x2"] / 4 + rng.normal(size=n) / 3
    rows.loc[::9, "x3"] = np.nan
    return rows


def run(options: Namespace) -> None:
    rows, new = synthetic(3_000, options.seed), synthetic(100_000, options.seed + 1)
    record, database = new.iloc[0].to_dict(), duckdb.connect()
    database.register("rows", new)
    print_header(
        "Deploying",
        "Model",
        "One record",
        "As a table",
        "DuckDB, 100,000 rows",
        "Largest difference",
    )
    for name, (target, quantile) in MODELS.items():
        with tempfile.TemporaryDirectory() as folder:
            fitted = gradfit.fit(rows, target, quantile=quantile, missing="fill", se=None)
            fitted.save(path := Path(folder, "model.json"))
            model = gradfit.load(path)
        times = [timed(partial(model.predict, data), most=2000)[0] for data in (record, [record])]
        query = model.to_sql("rows")
        time, found = timed(lambda query=query: database.execute(query).df(), most=3)
        expected = pd.DataFrame(model.predict(found))
        difference = abs(found[list(expected)] - expected).max(axis=None)
        print_row(name, *map(seconds, [*times, time]), f"{difference:.0e}")
