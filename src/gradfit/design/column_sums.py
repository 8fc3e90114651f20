"""Sum several columns of a table in one pass over their memory."""

from collections.abc import Sequence

import numpy as np

from gradfit.rows.coded_matrix import as_matrix
from gradfit.runtime.arrays import Floats
from gradfit.runtime.threads import map_blocks, serial_blas

# A product adds its rows one after another, so it gets only this many. That keeps the relative
# rounding error of a sum under 1e-13.
ROWS_AT_ONCE = 512


def column_sums(columns: Sequence[Floats], weights: Floats | None, n_jobs: int | None) -> Floats:
    """The columns of a row-major array are read together, since each alone would read it all."""
    matrix = None if columns[0].flags.contiguous else as_matrix(columns)

    def sums(start: int, stop: int) -> Floats:
        rows = slice(start, stop)
        if matrix is not None:
            factors = np.ones(stop - start) if weights is None else weights[rows]
            return _product(factors, matrix[rows])
        terms = (own[rows] if weights is None else own[rows] * weights[rows] for own in columns)
        return np.array([own.sum() for own in terms])

    with serial_blas(), np.errstate(all="ignore"):
        return np.column_stack(map_blocks(sums, len(columns[0]), len(columns), n_jobs)).sum(axis=1)


def _product(factors: Floats, matrix: Floats) -> Floats:
    runs = (slice(start, start + ROWS_AT_ONCE) for start in range(0, len(matrix), ROWS_AT_ONCE))
    return np.column_stack([factors[run] @ matrix[run] for run in runs]).sum(axis=1)
