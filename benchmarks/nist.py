"""Correct digits on NIST's certified least-squares problems, beside Householder QR."""

import re
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

import numpy as np
import scipy.linalg

import gradfit
from benchmarks.inputs import DATA, Floats
from benchmarks.timing import print_header, print_row

ORDERS = 21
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
    """X, y, the certified coefficients over their errors, and whether the first is an intercept."""
    lines = path.read_text().splitlines()
    terms = [line.split() for line in lines[30:60] if re.match(r"\s*B\d+\s", line)]
    values, intercept = np.loadtxt(lines[60:]), terms[0][0] == "B0"
    X = values[:, 1:]
    if X.shape[1] == 1:
        X = X ** np.arange(1, len(terms) + (not intercept))
    return X, values[:, 0], np.array([term[1:] for term in terms], float).T, intercept


def householder(X: Floats, y: Floats, intercept: bool) -> Floats:
    design = np.column_stack([np.ones(len(y)), X]) if intercept else X
    Q, R = np.linalg.qr(design)
    coef = scipy.linalg.solve_triangular(R, Q.T @ y)
    noise = np.linalg.norm(y - design @ coef) / np.sqrt(len(y) - len(R))
    inverse = scipy.linalg.solve_triangular(R, np.eye(len(R)))
    return np.array([coef, noise * np.linalg.norm(inverse, axis=1)])


def own(X: Floats, y: Floats, intercept: bool) -> Floats:
    model = gradfit.fit(X, y, fit_intercept=intercept, se="iid")
    return model.tidy()[["estimate", "std_error"]].to_numpy().T


def digits(found: Floats, certified: Floats) -> Floats:
    """In the worst value of each row, and of decimals where that is zero. NIST gives 15."""
    errors = np.abs(found - certified) / np.where(certified == 0, 1, np.abs(certified))
    return -np.log10(np.maximum(errors.max(axis=-1), 1e-15))


def usual_digits(solve: Callable[[Floats, Floats, bool], Floats], path: Path) -> Floats:
    """The median over orders of the rows, which alone move QR's by up to a digit either way."""
    (X, y, certified, intercept), random = load(path), np.random.default_rng(0)
    orders = (random.permutation(len(y)) for _ in range(ORDERS))
    return np.median([digits(solve(X[o], y[o], intercept), certified) for o in orders], axis=0)


def run(options: Namespace) -> None:
    print_header(
        "Correct digits on NIST's sets",
        "Set",
        "Coefficients",
        "By Householder QR",
        "Standard errors",
        "By Householder QR",
    )
    for name in SETS:
        if not (path := DATA / "nist" / f"{name}.dat").exists():
            print_row(name, "skipped: no such file")
            continue
        found = np.column_stack([usual_digits(solve, path) for solve in (own, householder)])
        print_row(name, *(f"{value:.1f}" for value in found.ravel()))
