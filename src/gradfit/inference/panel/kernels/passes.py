"""Passes that sum the rows by level or by cluster. A design has a row for each of its columns."""

import math

import numpy as np

from gradfit.runtime.arrays import Floats, Indices, Unsigned
from gradfit.runtime.compiled.jit import kernel

# Newton's method overshoots on the logistic curve's tails, so no step in log odds exceeds this.
LONGEST_STEP = 1.5


@kernel
def sweep(odds: Floats, weights: Floats, codes: Unsigned, count: int, quantile: float) -> float:
    """Take a Newton step in each level of one effect, and return the sum of their decrements.

    A row's `odds` are exp(residual / bandwidth), and are changed in place.
    """
    sums, factors, decrement = np.zeros((count, 2)), np.empty(count), 0.0
    for i in range(len(odds)):
        below = 1 / (1 + odds[i])
        sums[codes[i], 0] += weights[i] * (quantile - below)
        sums[codes[i], 1] += weights[i] * (below - below * below)
    for level in range(count):
        step = min(max(sums[level, 0] / (sums[level, 1] + 1e-300), -LONGEST_STEP), LONGEST_STEP)
        factors[level], decrement = math.exp(-step), decrement + step * sums[level, 0]
    for i in range(len(odds)):
        odds[i] *= factors[codes[i]]
    return decrement


@kernel
def sums_by_label(columns: Floats, factors: Floats, labels: Indices, count: int) -> Floats:
    """Sum each column times the factors, by label. A row with a negative label is passed over."""
    sums = np.zeros((len(columns), count))
    for j in range(len(columns)):
        for i in range(len(labels)):
            if labels[i] >= 0:
                sums[j, np.uint64(labels[i])] += factors[i] * columns[j, i]
    return sums


@kernel
def products_by_label(columns: Floats, coefs: Floats, labels: Indices) -> Floats:
    """Multiply each row by the coefficients of its label, which are a column of `coefs`."""
    products = np.zeros(len(labels))
    for j in range(len(columns)):
        for i in range(len(labels)):
            if labels[i] >= 0:
                products[i] += columns[j, i] * coefs[j, np.uint64(labels[i])]
    return products
