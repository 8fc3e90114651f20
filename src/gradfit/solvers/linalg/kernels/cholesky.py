"""The Cholesky factorisation that skips dependent columns, for a matrix that fits in the cache.

The diagonal of a factor holds reciprocals, so that a solve needs no division. A skipped column has
zeros on and below the diagonal, and every solve leaves its coefficient at zero.
"""

import numpy as np

from gradfit.runtime.arrays import Floats
from gradfit.runtime.compiled.jit import helper, kernel


@helper
def _eliminate_four(gram: Floats, j: int, lower: Floats) -> None:
    """Fill `lower[j:j + 4, :j]`, reading each earlier row once for all four."""
    for k in range(j):
        a, b, c, d = gram[j, k], gram[j + 1, k], gram[j + 2, k], gram[j + 3, k]
        for i in range(k):
            value = lower[k, i]
            a, b = a - lower[j, i] * value, b - lower[j + 1, i] * value
            c, d = c - lower[j + 2, i] * value, d - lower[j + 3, i] * value
        unit = lower[k, k]
        lower[j, k], lower[j + 1, k] = a * unit, b * unit
        lower[j + 2, k], lower[j + 3, k] = c * unit, d * unit


@kernel
def factorise(gram: Floats, floors: Floats) -> tuple[Floats, Floats]:
    """Return the factor and the pivots, skipping each column whose pivot is under its floor."""
    size, done = len(floors), 0
    lower, pivots = np.zeros((size, size)), np.zeros(size)
    for j in range(size):
        if j % 4 == 0:
            done = j * (j + 4 <= size)
            if done:
                _eliminate_four(gram, j, lower)
        for k in range(done, j + 1):
            rest = gram[j, k]
            for i in range(k):
                rest -= lower[j, i] * lower[k, i]
            if k < j:
                lower[j, k] = rest * lower[k, k]
            else:
                pivots[j] = rest
                lower[j, j] = 1 / np.sqrt(rest) if rest > floors[j] else 0.0
    return lower, pivots


@helper
def _solve_transposed(lower: Floats, size: int, values: Floats) -> None:
    """Solve L'x = values in place, for the first `size` columns."""
    for j in range(size - 1, -1, -1):
        value = values[j] * lower[j, j]
        values[j] = value
        for i in range(j):
            values[i] -= lower[j, i] * value


@kernel
def solve_factored(lower: Floats, values: Floats) -> None:
    """Solve LL'x = values in place."""
    for j in range(len(lower)):
        rest = values[j]
        for i in range(j):
            rest -= lower[j, i] * values[i]
        values[j] = rest * lower[j, j]
    _solve_transposed(lower, len(lower), values)


@kernel
def unit_inverse(lower: Floats) -> Floats:
    """Invert the factor, and scale the rows of the inverse so that its diagonal is 1."""
    inverse = np.zeros((len(lower), len(lower)))
    for j in range(len(lower)):
        for i in range(j):
            inverse[j, i] = -lower[j, i]
        _solve_transposed(lower, j, inverse[j])
        inverse[j, j] = 1.0
    return inverse
