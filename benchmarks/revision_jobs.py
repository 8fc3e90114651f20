"""The jobs of `revision`, and the process that times them. They use only gradfit's public names."""

import os
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd

import gradfit
from benchmarks import doors, inputs
from benchmarks.inputs import DATA, documents, few_signals, many_levels, scattered, synthetic

type Run = Callable[[], Any]

SHAPES = (50, 1), (1_000, 5), (100_000, 20), (5_000, 500)
# A quick job is repeated for this many seconds in each turn.
TURN = 0.08
# Each job is a function of the seed, which makes its input and returns what is to be timed.
JOBS: dict[str, Callable[[int], Run]] = {}


def write_files(folder: Path, seed: int) -> None:
    X, y = synthetic(1_000_000, 20, seed)
    table = pd.DataFrame(X).add_prefix("x").assign(y=y).round(6)
    table.to_parquet(folder / "large.parquet", row_group_size=100_000)
    table.to_csv(folder / "large.csv", index=False)
    gradfit.datasets.homes().to_csv(folder / "homes.csv", index=False)


_data = lru_cache(1)(doors.Data)
for _n, _p in SHAPES:
    for _door, _jobs in ("Estimator", doors.ESTIMATOR_JOBS), ("`fit`", doors.FIT_JOBS):
        for _name, _make in _jobs.items():
            JOBS[f"{_door}: {_name}, {_n:,} × {_p}"] = lambda seed, make=_make, n=_n, p=_p: (
                make(_data(n, p, seed)).own
            )


def _estimator(load: Callable[[int], Any], seed: int, **options: Any) -> Run:
    """Each run has four random states, so that its time is not one sample's luck."""
    kind = gradfit.QuantileRegression if "quantile" in options else gradfit.LinearRegression
    X, y = load(seed)
    states = range(4 if options.keys() == {"quantile"} else 1)
    return lambda: [kind(**options, random_state=state).fit(X, y) for state in states]


def _fit(load: Callable[[int], Any], seed: int, **options: Any) -> Run:
    return partial(gradfit.fit, *load(seed), **options)


def _path(load: Callable[[int], Any], seed: int, **options: Any) -> Run:
    return partial(gradfit.path, *load(seed), **options)


def _groups(seed: int) -> tuple[pd.DataFrame, str]:
    X, y = synthetic(50_000, 3, seed)
    return pd.DataFrame(X).add_prefix("x").assign(y=y, group=np.arange(len(y)) % 500), "y"


def _levels(seed: int) -> tuple[pd.DataFrame, str]:
    return many_levels(seed=seed), "y"


def _rounded(seed: int) -> tuple[Any, Any]:
    X, y = synthetic(300_000, 10, seed)
    return X, y.round()


def _dask(seed: int) -> tuple[Any, Any]:
    X, y = synthetic(1_000_000, 20, seed)
    return da.from_array(X, (100_000, -1)), da.from_array(y, 100_000)


def _file(name: str | Path, target: str) -> Callable[[int], Any]:
    return lambda _: (name, target)


for _name in inputs.quantile_inputs():
    for _level in 0.5, 0.9, 0.99:
        _load = partial(lambda name, seed: inputs.quantile_inputs(seed)[name](), _name)
        JOBS[f"Quantile {_level}, {_name}"] = partial(_estimator, _load, quantile=_level)

_LARGE, _MEDIUM = partial(synthetic, 1_000_000, 50), partial(synthetic, 100_000, 20)
_WIDE, _TEXT = partial(few_signals, 1_000, 2_000), lambda seed: documents(20_000, 50_000, seed=seed)
_FEW_SIGNALS = partial(few_signals, 20_000, 100)
_GRID, _RIDGES = list(np.arange(1, 20) / 20), np.geomspace(100, 1e-3, 20)
_EPOCHS = {"solver": "sgd", "learning_rate": 0.01, "max_iter": 10, "tol": 0, "standardize": False}
JOBS |= {
    "Least squares, large": partial(_estimator, _LARGE),
    "Huber, large": partial(_estimator, _LARGE, loss="huber"),
    "`minibatch`, large": partial(_estimator, _LARGE, solver="minibatch"),
    "Smoothed quantile, large": partial(_estimator, _LARGE, quantile=0.9, smoothing="gaussian"),
    "Cross-validated lasso, large": partial(_estimator, _LARGE, alpha="cv"),
    "Quantile 0.001": partial(_estimator, partial(synthetic, 300_000, 10), quantile=0.001),
    "Median of a rounded target": partial(_estimator, _rounded, quantile=0.5),
    "Median, 1,100 × 300": partial(_estimator, partial(synthetic, 1_100, 300), quantile=0.5),
    "Median of a Dask array": partial(_estimator, _dask, quantile=0.5, n_jobs=None),
    "19 quantiles with errors": partial(_fit, _MEDIUM, quantile=_GRID),
    "Bootstrap of a median": partial(_fit, _MEDIUM, quantile=0.5, se="bootstrap"),
    "Median with nid errors": partial(_fit, _MEDIUM, quantile=0.5, se="nid"),
    "Median without errors, large": partial(_fit, _LARGE, quantile=0.5, se=None),
    "Median with errors, large": partial(_fit, _LARGE, quantile=0.5),
    "Least squares with HC3, large": partial(_fit, _LARGE, se="hc3"),
    "Least squares with 10 lags, large": partial(_fit, _LARGE, se="hac", lags=10),
    "Lasso path, wide": partial(_path, _WIDE),
    "Quantile lasso path, wide": partial(_path, partial(few_signals, 500, 1_000), quantile=0.5),
    "Ridge at 20 alphas, wide": partial(_estimator, _WIDE, alpha="cv", alphas=_RIDGES, l1_ratio=0),
    "Quantile lasso": partial(_estimator, _FEW_SIGNALS, quantile=0.5, alpha=0.02),
    "Quantile ridge": partial(_estimator, _MEDIUM, quantile=0.5, alpha=0.02, l1_ratio=0),
    "Lasso by `minibatch`": partial(_estimator, _MEDIUM, alpha=0.02, solver="minibatch"),
    "Huber lasso": partial(_estimator, _MEDIUM, alpha=0.02, loss="huber"),
    "Text lasso": partial(_estimator, _TEXT, alpha=1e-5, standardize=False),
    "Text ridge": partial(_estimator, _TEXT, alpha=5e-5, l1_ratio=0, standardize=False),
    "Text, ten epochs": partial(_estimator, _TEXT, alpha=1e-5, **_EPOCHS),
    "Sparse lasso": partial(_estimator, lambda seed: scattered(seed=seed), alpha=0.01),
    "Median with 2,000 levels": partial(_fit, _levels, quantile=0.5),
    "500 groups, least squares": partial(_fit, _groups, by="group"),
    "500 groups, medians": partial(_fit, _groups, by="group", quantile=0.5),
    "`fit` of homes.csv": partial(_fit, _file("homes.csv", "price"), quantile=0.5, holdout=0.2),
    "`fit` of diamonds.csv": partial(_fit, _file(DATA / "diamonds.csv", "price"), quantile=0.5),
    "`fit` of large.csv": partial(_fit, _file("large.csv", "y"), quantile=0.9),
    "`fit` of large.parquet": partial(_fit, _file("large.parquet", "y"), quantile=0.9),
}  # fmt: skip


def _command(arguments: str) -> None:
    command = [sys.executable, "-m", "gradfit", *arguments.split()]
    subprocess.run(command, check=True, capture_output=True)


def _predicting(file: str, target: str, seed: int) -> Run:
    gradfit.fit(file, target).save(model := f"{os.getpid()}.json")
    return partial(_command, f"predict {model} {file} --output {os.getpid()}.csv")


for _arguments in (
    "--help",
    "fit homes.csv price",
    "fit homes.csv price -q 0.1,0.5,0.9",
    "fit homes.csv price --alpha cv",
    "fit homes.csv price --loss huber",
    "fit large.csv y -q 0.9",
    "fit large.csv y -q 0.9 --memory 600MB",
    "fit large.parquet y -q 0.9 --memory 600MB",
):
    JOBS[f"`gradfit {_arguments}`"] = lambda _, arguments=_arguments: partial(_command, arguments)
JOBS["`gradfit predict` of homes.csv"] = partial(_predicting, "homes.csv", "price")
JOBS["`gradfit predict` of large.csv"] = partial(_predicting, "large.csv", "y")


@lru_cache(1)
def _warmed(job: str, seed: int) -> Run:
    (run := JOBS[job](seed))()
    return run


def _serve(seed: int) -> None:
    """Read the name of a job from each line, and answer with its median time."""
    warnings.simplefilter("ignore")
    for line in sys.stdin:
        run, times = _warmed(line.strip(), seed), [0.0]
        time.sleep(0.05)  # The other process's threads stop spinning meanwhile.
        while sum(times) < TURN:
            start = time.perf_counter()
            run()
            times.append(time.perf_counter() - start)
        print(statistics.median(times[1:]), flush=True)


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    _serve(int(sys.argv[2]))
