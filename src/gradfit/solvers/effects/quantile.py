"""An exact quantile with fixed effects, and its certificate.

The proof is that of `solvers/quantile/certificate.py`, for the numbers that the user gets.
"""

from collections.abc import Sequence

import numpy as np

from gradfit.losses.function import LossFunction
from gradfit.runtime.arrays import Floats
from gradfit.runtime.threads import map_tasks, thread_count
from gradfit.solvers.effects.interior_point import balanced, central_path
from gradfit.solvers.effects.problem import Estimate, Problem, Solved
from gradfit.solvers.effects.uniqueness import flat_slopes
from gradfit.solvers.linalg.basis import EPSILON
from gradfit.solvers.quantile.certificate import excess_of
from gradfit.solvers.solution import LOSS_FLOOR, relative_gap

# The steps aim for this share of the tolerance, but for no gap under the second.
MARGIN, MIN_GOAL = 0.1, 1e-14
# A fit that is not proved is made this many times in all. Outliers of 1e100 take the second number.
FIT_ROUNDS, SWAMPED_ROUNDS = 4, 40
# A correction clips the residuals at this share of their last mean size.
CLIPPED = 1e-4
# Quantiles are fitted side by side while they have no more than this many rows together.
ROWS_AT_ONCE = 4_000_000


def exact_quantiles(
    problem: Problem, criteria: Sequence[LossFunction], tol: float, finds_flat: bool = False
) -> list[Solved]:
    _ = problem.design, problem.weights, problem.least_squares  # The threads are to share these.
    at_once = min(thread_count(problem.rows.n_jobs), max(ROWS_AT_ONCE // problem.rows.n, 1))
    with np.errstate(all="ignore"):  # A method that overflows has failed, and its gap will say so.
        return map_tasks(
            lambda k: _fit(problem, criteria[k], tol, finds_flat), len(criteria), at_once
        )


def _fit(problem: Problem, criterion: LossFunction, tol: float, finds_flat: bool) -> Solved:
    """Fit the residuals of least squares, and then those of that fit if it lacks digits.

    Clipping a residual leaves the optimum where it is, as long as the row stays on its side.
    """
    estimate, best, goal = problem.least_squares, None, max(MARGIN * tol, MIN_GOAL)
    y = problem.layout.sorted(problem.residuals(estimate))
    for number in range(1, SWAMPED_ROUNDS):
        step, duals = central_path(problem.design, y, problem.weights, criterion.quantile, goal)
        estimate = problem.moved(estimate, step)
        residuals = problem.layout.sorted(problem.residuals(estimate))
        found = _best_proof(problem, criterion, estimate, residuals, duals, tol)
        if best and not found.gap <= max(best.gap, tol):
            break
        flat = flat_slopes(problem, residuals, duals, criterion.quantile) if finds_flat else None
        best, size = found._replace(flat=flat), float(np.abs(y).mean())
        if (best.gap <= tol or number >= FIT_ROUNDS) and not problem.is_swamped(y):
            break
        y = np.clip(residuals, -CLIPPED * size, CLIPPED * size)
    return best or found


def _best_proof(
    problem: Problem,
    criterion: LossFunction,
    estimate: Estimate,
    residuals: Floats,
    duals: Floats,
    tol: float,
) -> Solved:
    """Balance the duals, and hold them against the residuals. Both are in sorted order."""
    quantile, weights, proofs = criterion.quantile, problem.weights, list[Solved]()
    slopes, weighted = quantile - (residuals <= 0), weights * residuals / problem.rows.total_weight
    loss = float(slopes @ weighted)
    for feasible in balanced(problem.design, duals, weights, quantile):
        shift, gap = (
            float(np.abs(problem.imbalance(feasible)).max()),
            float((slopes - feasible) @ weighted),
        )
        excess = excess_of(loss, gap, shift, feasible.min(), feasible.max(), quantile)
        gap, feasible = _gap(problem, estimate, loss, excess), problem.layout.unsorted(feasible)
        proofs.append(Solved(criterion, estimate, criterion.factor * loss, gap, duals=feasible))
        if gap <= tol:
            break
    return min(proofs, key=lambda proof: proof.gap)


def _gap(problem: Problem, estimate: Estimate, loss: float, excess: float) -> float:
    """Charge for the rounding in the sum of the effects, and make the gap relative."""
    sizes, counts = problem.within.sizes, problem.layout.sizes
    pairs = zip(estimate.effects, counts, strict=True)
    of_effects = sum(float(np.abs(values) @ rows) for values, rows in pairs) / problem.rows.n
    # An all but perfect fit is at the mercy of rounding, which is relative to its terms.
    terms = of_effects + float(np.abs(estimate.coef) @ sizes[:-1])
    zero_loss = max(terms, sizes[-1]) if loss <= LOSS_FLOOR * sizes[-1] else 0.0
    return relative_gap(excess + EPSILON * of_effects, loss, zero_loss)
