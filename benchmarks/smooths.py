"""A given formula of curves: beside mgcv and qgam, as the rows grow, and the coverage of bands."""

import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from statistics import NormalDist

import numpy as np
import pandas as pd

import gradfit
from benchmarks.curves import QUANTILES, TUNING, Task, split
from benchmarks.inputs import Floats
from benchmarks.timing import in_R, print_header, print_row, seconds, timed

# These are mgcv's default number of knots, and gradfit's.
KNOTS = 10, 25
# The first four curves are those of Gu and Wahba (1991).
TRUTHS: dict[str, Callable[[Floats], Floats]] = {
    "sine": lambda x: 2 * np.sin(np.pi * x),
    "growth": lambda x: np.exp(2 * x),
    "bumps": lambda x: 0.2 * x**11 * (10 * (1 - x)) ** 6 + 10 * (10 * x) ** 3 * (1 - x) ** 10,
    "flat": lambda x: 0 * x,
    "line": lambda x: 2 * x,
}


def waves(n: int, seed: int) -> pd.DataFrame:
    """Eight sines of rising frequency, with noise that grows along the first column."""
    random = np.random.default_rng(seed)
    X = random.random((n, 8))
    y = np.sin(1.5 * X * np.arange(1, 9)).sum(axis=1) + random.normal(size=n) * (0.5 + X[:, 0])
    return pd.DataFrame(X).add_prefix("x").assign(y=y)


def _formula(table: pd.DataFrame, target: str) -> str:
    return f"{target} ~ " + " + ".join(f"s({name})" for name in table if name != target)


def _tasks(seed: int) -> Iterator[Task]:
    read, target = TUNING["california"]
    yield split("california", read().select_dtypes("number").dropna(), target, seed)
    read, target = TUNING["wine"]
    yield split("wine", read().iloc[:, [*range(8), -2]].rename(columns=_joined), target, seed)
    yield split("waves", waves(125_000, seed), "y", seed)


def _joined(name: str) -> str:
    return name.replace(" ", "_")


def _loss(task: Task, predictions: Floats, quantile: float | None) -> float:
    residuals = task.test[task.target].to_numpy(float) - np.asarray(predictions)
    if quantile is None:
        return float(np.sqrt(np.mean(residuals**2)))
    return float(np.mean(residuals * (quantile - (residuals < 0))))


def run(options: Namespace) -> None:
    peers = [cell for k in KNOTS for cell in (f"R, {k} knots", "Ratio", "Loss over R's")]
    print_header("Eight curves", "Table", "Fit", "gradfit", *peers)
    script = Path(__file__).with_suffix(".R")
    for task in _tasks(options.seed):
        with tempfile.TemporaryDirectory() as folder:
            task.train.to_csv(train := Path(folder, "train.csv"), index=False)
            task.test.to_csv(test := Path(folder, "test.csv"), index=False)
            for quantile in None, 0.5, 0.9:
                formula = _formula(task.train, task.target)
                time, model = timed(partial(gradfit.fit, task.train, formula, quantile=quantile), 3)
                loss, cells = _loss(task, model.predict(task.test), quantile), []
                for k in KNOTS:
                    arguments = train, test, task.target, k, *([quantile] if quantile else [])
                    if not (found := in_R(script, *arguments, patience=60 * options.patience)):
                        cells += [""] * 3
                        continue
                    theirs = _loss(task, np.array(found[1:]), quantile)
                    cells += seconds(found[0]), f"{found[0] / time:.1f}×", f"{loss / theirs:.3f}"
                name = f"{task.name}, {len(task.train):,} rows"
                print_row(name, quantile or "Mean", seconds(time), *cells)


def scaling(options: Namespace) -> None:
    print_header("Curves as the rows grow", "Fit", "100,000 rows", "1,000,000 rows", "Ratio")
    table = waves(1_000_000, options.seed)
    formula = _formula(table, "y")
    fits = {
        "Eight curves, least squares": partial(gradfit.fit, target=formula),
        "Eight curves, three quantiles": partial(gradfit.fit, target=formula, quantile=QUANTILES),
        "`curves=True`, three quantiles": partial(
            gradfit.fit, target="y", quantile=QUANTILES, curves=True
        ),
    }
    for name, fit in fits.items():
        few, many = (timed(partial(fit, table.head(n)), 5)[0] for n in (100_000, len(table)))
        print_row(name, seconds(few), seconds(many), f"{many / few:.1f}")


def _covered(n: int, quantile: float | None, slope: float, random: np.random.Generator) -> Floats:
    """The share of each curve's rows at which its band holds the truth, in one simulation.

    The noise has a standard deviation of 2 on average, which grows along one column by `slope`.
    """
    table = pd.DataFrame({name: random.random(n) for name in TRUTHS})
    effects = pd.DataFrame({name: curve(table[name]) for name, curve in TRUTHS.items()})
    spread = 2 + slope * (table["growth"] - 0.5)
    table["y"] = effects.sum(axis=1) + spread * random.normal(size=n)
    effects["growth"] += spread * NormalDist().inv_cdf(quantile or 0.5)
    result = gradfit.fit(table, _formula(table, "y"), quantile=quantile).result
    shares, (fit,) = [], result.fits
    for name, smooth, found in zip(TRUTHS, result.recipe.smooths, fit.smooths, strict=True):
        along = partial(np.interp, table[name], knots := smooth.axes[0].knots)
        errors = (
            along(fit.coef[smooth.first :][: len(knots)]) - effects[name] + effects[name].mean()
        )
        shares.append(np.mean(abs(errors) <= NormalDist().inv_cdf(0.975) * along(found.std_errors)))
    return np.array(shares)


def bands(options: Namespace) -> None:
    print_header("Coverage of a curve's 95% band", "Rows", "Noise", "Fit", *TRUTHS)
    random, draws = np.random.default_rng(options.seed), range(options.simulations // 5)
    for n, slope, quantile in product((400, 4000), (0, 3), (None, 0.5, 0.9)):
        shares = np.mean([_covered(n, quantile, slope, random) for _ in draws], axis=0)
        noise = "Uneven" if slope else "Even"
        print_row(f"{n:,}", noise, quantile or "Mean", *(f"{share:.1%}" for share in shares))
