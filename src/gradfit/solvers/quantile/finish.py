"""The exact solution of a program: by the simplex method, or else by an interior-point one."""

import math

import numpy as np

from gradfit.runtime.arrays import Floats
from gradfit.solvers.quantile.interior_point import by_interior_point, collapsed_by_interior_point
from gradfit.solvers.quantile.kernels.simplex import FAILED, SEVERAL, UNBOUNDED, simplex
from gradfit.solvers.quantile.program import PrimalDual, Program, transformed, typical_size

# Each column takes several pivots that cost p² or more, which stops paying at about this width.
SIMPLEX_COLUMNS = 100
# With no minimum, a step goes so far that the curvature would add this many typical residuals to
# each row's loss. That shows which collapsed rows are in the way, and crosses few others.
FURTHEST = 8.0


_NO_TRANSFORM = np.empty((0, 0))


def by_simplex(
    program: Program, start: Floats, resolution: float = 0.0, transform: Floats = _NO_TRANSFORM
) -> PrimalDual | None:
    """Return None if the method does not suit or fails. Optima within `resolution` count as one.

    Given a `transform`, the program's rows have x, and its columns are `transform @ x`.
    """
    if len(start) > SIMPLEX_COLUMNS or not program.is_plain:
        return None
    table, coef, duals = program.rows.table, start.copy(), np.empty(len(program.rows))
    transform = np.ascontiguousarray(transform)
    status, direction = simplex(
        table, program.quantile, program.linear, coef, duals, resolution, transform
    )
    if status == FAILED or (status == UNBOUNDED and not program.linear.any()):
        return None
    return PrimalDual(coef, duals, status != UNBOUNDED, direction[None][: status >= SEVERAL])


def solve_whole(program: Program, start: Floats, resolution: float) -> PrimalDual:
    """Solve a program that has no linear term, and so has a minimum."""
    return by_simplex(program, start, resolution) or by_interior_point(program, start)


def solve_band(
    program: Program, start: Floats, transform: Floats, curvature: Floats, resolution: float
) -> PrimalDual:
    """Solve on a band's rows from a close start, for the columns `transform @ x`.

    The rows have x, and the loss has about this curvature in x.
    """
    found = by_simplex(program, start, resolution, transform)
    if found and found.bounded:
        return found
    curvature, rows = transform @ curvature @ transform.T, program.rows
    if not found:
        program = program._replace(rows=transformed(rows, transform, program.n_jobs))
        found = collapsed_by_interior_point(program, start, curvature, rows.bandwidths)
    if found.bounded:
        return found
    furthest = FURTHEST * (typical_size(rows.y) or 1.0) * rows.weights.sum()
    if found.flat is None:
        step = np.nan_to_num(found.coef - start)
        share = math.sqrt(furthest / max(float(step @ curvature @ step), furthest))
    else:
        start, step = found.coef, found.flat[0]
        share = math.sqrt(furthest / max(float(step @ curvature @ step), 1e-300))
    return found._replace(coef=start + share * step)
