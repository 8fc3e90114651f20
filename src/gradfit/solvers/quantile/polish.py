"""The last digits of a quantile fit with a squared penalty, by an active-set method.

A weak penalty drowns in the normal matrix of a late interior-point step. But once it is known which
rows are interpolated and which coefficients are zero, the optimum solves linear equations in those
rows' duals alone, where nothing is large. Their solution shows what was guessed wrongly.
"""

import numpy as np

from gradfit.penalty import Penalty
from gradfit.rows import as_dense
from gradfit.runtime.arrays import Flags, Floats
from gradfit.solvers.quantile.program import PrimalDual, Program

# These limit the interpolated rows, the guesses at the active set, and each solve's refinements.
MAX_ROWS, GUESSES, REFINEMENTS = 3000, 25, 2
# A gap under the first share of the objective proves an optimum. The coefficients err by about
# its square root, so only under the second do they need no polish at all.
ENOUGH, ROUNDING = 1e-12, 1e-15


def polished(
    program: Program, penalty: Penalty, best: PrimalDual, interpolated: Flags, scale: float
) -> PrimalDual:
    """Return the same or a better solution. `interpolated` is a guess, and `scale` is that of y."""
    rows, quantile, origin, coef = program.rows, program.quantile, program.origin, best.coef

    def gap_of(coef: Floats, duals: Floats) -> float:
        residuals, radii = rows.y - rows.X @ coef, np.full(len(coef), scale)
        loss = rows.weights @ (residuals * (quantile - (residuals <= 0)))
        gap = loss - (rows.weights * duals) @ residuals
        gap += penalty.excess(origin + coef, _neg_gradient(program, duals), 1e100, radii)
        return float(gap / (loss + penalty.value(origin + coef) + 1e-300))

    least, signs = gap_of(coef, best.duals), np.sign(origin + coef)
    duals = np.where(interpolated, best.duals, quantile - (rows.y - rows.X @ coef < 0))
    for guess in range(GUESSES):
        is_done = least < (ENOUGH if guess else ROUNDING)
        if is_done or not 0 < interpolated.sum() <= min(MAX_ROWS, 2 * len(coef) + 100):
            break
        coef, solved = _solve_active(program, penalty, coef, duals, interpolated, signs)
        leaving = penalty.kinked & ((origin + coef) * signs <= 0)
        coef[leaving], duals = -origin[leaving], np.clip(solved, quantile - 1, quantile)
        if (gap := gap_of(coef, duals)) < least:
            best, least = PrimalDual(coef, duals, best.bounded or gap < ENOUGH), gap
        neg_gradient, before = _neg_gradient(program, solved), (interpolated, signs)
        joining = (signs == 0) & (penalty.strength(neg_gradient) > penalty.absolute)
        signs = np.where(joining, np.sign(neg_gradient), signs * ~leaving)
        interpolated = np.where(interpolated, duals == solved, (rows.y - rows.X @ coef) * duals < 0)
        if np.array_equal(interpolated, before[0]) and np.array_equal(signs, before[1]):
            break
    return best


def _neg_gradient(program: Program, duals: Floats) -> Floats:
    return program.linear + (program.rows.weights * duals) @ program.rows.X


def _solve_active(
    program: Program,
    penalty: Penalty,
    coef: Floats,
    duals: Floats,
    interpolated: Flags,
    signs: Floats,
) -> tuple[Floats, Floats]:
    """Solve the optimality conditions for one guess at the interpolated rows and the signs."""
    rows, coef, duals = program.rows, coef.copy(), duals.copy()
    moving, has_ridge = (signs != 0) | ~penalty.kinked, penalty.squared > 0
    ridged, free = np.flatnonzero(moving & has_ridge), np.flatnonzero(moving & ~has_ridge)
    roots, X = np.sqrt(penalty.squared[ridged]), rows.X[np.flatnonzero(interpolated)]
    scaled, border = X[:, ridged] * (1 / roots), as_dense(X[:, free])
    kernel = as_dense(scaled @ scaled.T)
    lengths = (kernel.diagonal().mean() or 1) / np.maximum(np.linalg.norm(border, axis=0), 1e-100)
    border = border * lengths
    matrix = np.block([[kernel, border], [border.T, np.zeros((len(free),) * 2)]])
    if not np.isfinite(matrix).all():
        return coef, duals
    inverse = np.linalg.pinv(matrix, rcond=1e-14, hermitian=True)
    for _ in range(REFINEMENTS):
        net = _neg_gradient(program, duals) - penalty.squared * (program.origin + coef)
        net -= penalty.absolute * signs
        step = net[ridged] / roots
        misses = np.append(rows.y[interpolated] - X @ coef - scaled @ step, -net[free] * lengths)
        changes, moves = np.split(inverse @ misses, [len(kernel)])
        coef[ridged] += (step + changes @ scaled) / roots
        coef[free] += moves * lengths
        duals[interpolated] += changes / rows.weights[interpolated]
    return coef, duals
