"""Gauss-Jordan elimination among the combinations of columns that are zero."""

from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.compiled.jit import STRICT, kernel


@kernel(math=STRICT, allocates=False)
def eliminate(null: Floats, solved_for: Indices, columns: Indices, negligible: float) -> None:
    """Solve an unused combination for each column that has one, and clear it from the others.

    An unused combination has -1 in `solved_for`. What is left of a value is taken for zero if it is
    a `negligible` share of the change.
    """
    for column in columns:
        pivot, largest = -1, 0.0
        for i in range(len(null)):
            if solved_for[i] < 0 and abs(null[i, column]) > largest:
                pivot, largest = i, abs(null[i, column])
        if pivot < 0:
            continue
        solved_for[pivot] = column
        for i in range(len(null)):
            if i != pivot and null[i, column] != 0:
                factor = null[i, column] / null[pivot, column]
                for j in range(null.shape[1]):
                    change = factor * null[pivot, j]
                    left = null[i, j] - change
                    null[i, j] = left if abs(left) > negligible * abs(change) else 0.0
