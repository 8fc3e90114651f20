"""An interior-point step in three stages, for a caller who does the linear algebra between them.

The first two leave in `FACTOR` what to sum the rows by, and the last two find in `MOVE` how the
solution of the normal equations moves each row's prediction.
"""

import numpy as np

from gradfit.runtime.arrays import Floats
from gradfit.runtime.compiled.jit import kernel
from gradfit.runtime.compiled.tiles import whole_steps
from gradfit.solvers.linalg.kernels.cholesky import solve_factored
from gradfit.solvers.quantile.kernels import interior_point as method


@kernel
def predict(state: Floats, n: int, quantile: float) -> None:
    method.aim(state, whole_steps(n))
    method.set_factors(state, whole_steps(n), quantile)


@kernel
def correct(state: Floats, n: int, quantile: float) -> float:
    count = whole_steps(n)
    primal, dual = method.longest_steps(state, count)
    progress = method.aim_again(state, count, primal, dual)
    method.set_factors(state, count, quantile)
    return progress


@kernel
def advance(
    state: Floats, n: int, quantile: float, progress: float, together: bool
) -> tuple[float, float]:
    """Returns the length of the coefficients' step, and mu."""
    count = whole_steps(n)
    primal, dual = method.longest_steps(state, count)
    if together:
        primal = dual = min(primal, dual)
    primal, _ = method.move(state, count, primal, dual, progress)
    return primal, method.weigh(state, count, quantile)[0]


@kernel
def solved(lower: Floats, values: Floats) -> Floats:
    """For a Cholesky factor whose diagonal holds reciprocals."""
    solution = np.copy(values)
    solve_factored(lower, solution)
    return solution
