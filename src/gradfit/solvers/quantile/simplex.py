"""The simplex method on a program with few columns, where it is several times the quickest."""

import numpy as np

from gradfit.runtime.arrays import Floats
from gradfit.solvers.quantile.kernels.simplex import simplex
from gradfit.solvers.quantile.program import PrimalDual, Program

# A pivot costs n·p and there are several for each column, which stops paying at about this width.
SIMPLEX_COLUMNS = 16


def by_simplex(program: Program, start: Floats) -> PrimalDual | None:
    """Return None if the method does not suit, if ties stall it, or if optima are not unique."""
    if len(start) > SIMPLEX_COLUMNS or not program.is_plain:
        return None
    coef, duals = start.copy(), np.empty(len(program.rows))
    solved = simplex(program.rows.table, program.quantile, program.linear, coef, duals)
    return PrimalDual(coef, duals) if solved else None
