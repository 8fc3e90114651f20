"""Cholesky factors of Gram matrices that may be singular.

A column that is, to a tolerance, a combination of the earlier ones is skipped: its column of the
factor is zero and solves leave its coefficient at zero. LAPACK has no such factorisation that
keeps the columns in order.
"""

import numpy as np

from gradfit.runtime.arrays import Floats
from gradfit.runtime.compiled.jit import helper, kernel


@helper
def _eliminate_four(gram: Floats, j: int, lower: Floats) -> None:
    """`lower[j:j + 4, :j]`, reading each earlier row once for the four."""
    for k in range(j):
        a, b, c, d = gram[j, k], gram[j + 1, k], gram[j + 2, k], gram[j + 3, k]
        for i in range(k):
            value = lower[k, i]
            a, b = a - lower[j, i] * value, b - lower[j + 1, i] * value
            c, d = c - lower[j + 2, i] * value, d - lower[j + 3, i] * value
        unit = lower[k, k]
        lower[j, k], lower[j + 1, k] = a * unit, b * unit
        lower[j + 2, k], lower[j + 3, k] = c * unit, d * unit


@helper
def factorise(gram: Floats, floors: Floats, lower: Floats, pivots: Floats) -> None:
    """Fill the lower triangle of `lower`, skipping each column whose pivot is under its floor.

    The diagonal of `lower` holds reciprocals, and zero for a skipped column.
    """
    done = 0
    for j in range(len(floors)):
        if j % 4 == 0:
            done = j * (j + 4 <= len(floors))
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


@helper
def solve_transposed(lower: Floats, size: int, values: Floats) -> None:
    """Solve L'x = values in place, for the first `size` columns."""
    for j in range(size - 1, -1, -1):
        value = values[j] * lower[j, j]
        values[j] = value
        for i in range(j):
            values[i] -= lower[j, i] * value


@helper
def solve_factored(lower: Floats, values: Floats) -> None:
    """Solve LL'x = values in place."""
    for j in range(len(lower)):
        rest = values[j]
        for i in range(j):
            rest -= lower[j, i] * values[i]
        values[j] = rest * lower[j, j]
    solve_transposed(lower, len(lower), values)


@kernel
def orthogonalise_few(gram: Floats, floors: Floats) -> tuple[Floats, Floats]:
    """Gram-Schmidt on the first columns of a Gram matrix, one for each floor.

    Returns lines and pivots. Line j makes column j less its projection on the earlier columns
    that were not skipped, and its pivot is the squared length of that.
    """
    size = len(floors)
    lower, lines, pivots = np.zeros((size, size)), np.zeros((size, size)), np.zeros(size)
    factorise(gram, floors, lower, pivots)
    for j in range(size):
        for i in range(j):
            lines[j, i] = -lower[j, i]
        solve_transposed(lower, j, lines[j])
        lines[j, j] = 1.0
    return lines, pivots
