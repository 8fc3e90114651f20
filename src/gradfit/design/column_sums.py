"""Sum several columns of a table in one pass over their memory."""

from collections.abc import Sequence
from itertools import pairwise, starmap

import numpy as np

from gradfit.rows.coded_matrix import as_matrix
from gradfit.runtime.arrays import Floats
from gradfit.runtime.threads import map_blocks, serial_blas

# A product adds its rows one after another, so it gets only this many. That keeps the relative
# rounding error of a sum under 1e-13.
ROWS_AT_ONCE = 512


def column_sums(columns: Sequence[Floats], weights: Floats | None, n_jobs: int | None) -> Floats:
    """The columns of a row-major array are read together, since each alone would read it all."""
    matrix, ones = (
        None if columns[0].flags.contiguous else as_matrix(columns),
        np.ones(ROWS_AT_ONCE),
    )

    def product(start: int, stop: int) -> Floats:
        assert matrix is not None
        return (ones[: stop - start] if weights is None else weights[start:stop]) @ matrix[
            start:stop
        ]

    def sums(start: int, stop: int) -> Floats:
        if matrix is not None:
            edges = pairwise([*range(start, stop, ROWS_AT_ONCE), stop])
            return np.column_stack(list(starmap(product, edges))).sum(axis=1)
        parts = (values[start:stop] for values in columns)
        return np.array(
            [(own if weights is None else own * weights[start:stop]).sum() for own in parts]
        )

    with serial_blas(), np.errstate(all="ignore"):
        return np.column_stack(map_blocks(sums, len(columns[0]), len(columns), n_jobs)).sum(axis=1)
