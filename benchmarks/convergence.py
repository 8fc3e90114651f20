"""How close penalised `sgd` and `minibatch` come to the optimum on the public files."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import pandas as pd

import gradfit
from benchmarks.inputs import DATA, Floats, Problem, california, coded, diamonds, king_county, wages
from benchmarks.timing import print_header, print_row

LOSSES: list[dict[str, Any]] = [{}, {"loss": "huber"}, {"quantile": 0.5}, {"quantile": 0.9}]
# For each l1_ratio, a strong and a weak alpha, as shares of the first alpha of the path.
STRENGTHS = {1.0: (1e-1, 1e-3), 0.5: (1e-1, 1e-3), 0.0: (1e-2, 1e-5)}


def _csv(name: str, target: str, unused: tuple[str, ...] = (), **reading: Any) -> Problem:
    table = pd.read_csv(DATA / name, **reading).dropna(axis=1, how="all")
    return coded(table.drop(columns=list(unused)), target)


FILES: dict[str, Callable[[], Problem]] = {
    "stackloss": partial(_csv, "stackloss.csv", "stack.loss"),
    "auto": partial(_csv, "auto.csv", "price", ("make",)),
    "engel": partial(_csv, "engel.csv", "foodexp"),
    "wine": partial(_csv, "winequality-red.csv", "quality", sep=";"),
    "air": partial(
        _csv,
        "AirQualityUCI.csv",
        "C6H6(GT)",
        ("Date", "Time", "NMHC(GT)"),
        sep=";",
        decimal=",",
        na_values=["-200", "-200,0"],
    ),
    "power-plant": lambda: coded(pd.read_excel(DATA / "Folds5x2_pp.xlsx", engine="openpyxl"), "PE"),
    "student": partial(_csv, "Student_Performance.csv", "Performance Index"),
    "california": california,
    "cps1988": wages,
    "diamonds": diamonds,
    "king-county": king_county,
}


def _descents(X: Floats, y: Floats, seed: int) -> Iterator[tuple[float, int, bool]]:
    """Each one's excess objective, its epochs and whether it converged."""
    for loss, (l1_ratio, shares) in product(LOSSES, STRENGTHS.items()):
        kind = gradfit.QuantileRegression if "quantile" in loss else gradfit.LinearRegression
        options = loss | {"l1_ratio": l1_ratio, "random_state": seed}
        first = gradfit.path(X, y, alphas=1, **options).alphas[0]
        for share in shares:
            model = kind(alpha=share * first, **options)
            optimum = model.fit(X, y).objective_
            for solver in "sgd", "minibatch":
                model.set_params(solver=solver).fit(X, y)
                yield model.objective_ / optimum - 1, model.n_iter_, model.converged_


def run(options: Namespace) -> None:
    header = "File", "Shape", "Converged", "Worst excess objective", "Most epochs"
    print_header("Penalised stochastic descent", *header)
    for name in options.inputs or FILES:
        try:
            X, y = FILES[name]()
        except FileNotFoundError:
            print_row(name, "skipped: the file is absent")
            continue
        excesses, epochs, converged = zip(*_descents(X, y, options.seed), strict=True)
        shape, count = f"{len(X):,} × {X.shape[1]}", f"{sum(converged)} of {len(converged)}"
        print_row(name, shape, count, f"{max(excesses):.1e}", str(max(epochs)))
