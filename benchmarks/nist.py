"""Correct digits on NIST's certified least-squares problems, beside Householder QR."""

import re
from argparse import Namespace
from pathlib import Path

import numpy as np
import scipy.linalg

import gradfit
from benchmarks.inputs import DATA
from benchmarks.timing import print_header, print_row
from gradfit.arrays import Floats

SETS = (
    "Norris",
    "Pontius",
    "NoInt1",
    "NoInt2",
    "Filip",
    "Longley",
    *(f"Wampler{k}" for k in range(1, 6)),
)


def load(path: Path) -> tuple[Floats, Floats, Floats, bool]:
    """X, y, the certified coefficients, and whether the first is an intercept."""
    lines = path.read_text().splitlines()
    terms = [line.split() for line in lines[30:60] if re.match(r"\s*B\d+\s", line)]
    values, intercept = np.loadtxt(lines[60:]), terms[0][0] == "B0"
    X = values[:, 1:]
    if X.shape[1] == 1:
        X = X ** np.arange(1, len(terms) + (not intercept))
    return X, values[:, 0], np.array([float(term[1]) for term in terms]), intercept


def householder(X: Floats, y: Floats, intercept: bool) -> Floats:
    Q, R = np.linalg.qr(np.column_stack([np.ones(len(y)), X]) if intercept else X)
    return scipy.linalg.solve_triangular(R, Q.T @ y)


def digits(found: Floats, certified: Floats) -> float:
    """In the worst coefficient. NIST gives 15."""
    return float(-np.log10(max(np.abs(found / certified - 1).max(), 1e-15)))


def run(options: Namespace) -> None:
    print_header("Correct digits on NIST's sets", "Set", "gradfit", "Householder QR")
    for name in SETS:
        if not (path := DATA / "nist" / f"{name}.dat").exists():
            print_row(name, "skipped: no such file")
            continue
        X, y, certified, intercept = load(path)
        model = gradfit.LinearRegression(fit_intercept=intercept).fit(X, y)
        found = np.append(model.intercept_, model.coef_)[not intercept :]
        print_row(
            name,
            *(f"{digits(coef, certified):.1f}" for coef in (found, householder(X, y, intercept))),
        )
