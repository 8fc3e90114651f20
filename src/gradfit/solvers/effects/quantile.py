"""An exact quantile with fixed effects, and its certificate.

The proof is that of `solvers/quantile/certificate.py`, for the numbers that the user gets.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gradfit.runtime.arrays import Floats
from gradfit.runtime.threads import map_tasks, thread_count
from gradfit.solvers.effects.interior_point import balanced, central_path
from gradfit.solvers.effects.problem import Estimate, Problem
from gradfit.solvers.effects.structure import Link, normalised
from gradfit.solvers.linalg.basis import EPSILON
from gradfit.solvers.quantile.certificate import excess_of
from gradfit.solvers.quantile.program import typical_size
from gradfit.solvers.solution import relative_gap

# The steps aim for this share of the tolerance, but for no gap under or over these.
MARGIN, MIN_GOAL, MAX_GOAL = 0.1, 1e-14, 1e-6
# A dual this near a bound, as a share of the smaller one, is put on it. Each is tried in turn.
REACHES = 1e-7, 0.0, 1e-4
# A fit is made, and then corrected, up to this many times in all.
FIT_ROUNDS = 4
# Outliers have swamped a fit if its mean residual is this many times the typical size of y.
SWAMPED = 1e3
# A correction clips the residuals at this share of their last mean size.
CLIPPED = 1e-4
# Quantiles are fitted side by side while they have no more than this many rows together.
ROWS_AT_ONCE = 4_000_000


class Certified(NamedTuple):
    estimate: Estimate
    duals: Floats
    loss: float
    gap: float


def exact_quantiles(
    problem: Problem, links: Sequence[Link], quantiles: Sequence[float], tol: float
) -> list[Certified]:
    rows, _ = problem.rows, (problem.design, problem.weights, problem.least_squares)
    at_once = min(thread_count(rows.n_jobs), max(ROWS_AT_ONCE // rows.n, 1))
    with np.errstate(all="ignore"):  # A method that overflows has failed, and its gap will say so.
        return map_tasks(lambda k: _fit(problem, links, quantiles[k], tol), len(quantiles), at_once)


def _fit(problem: Problem, links: Sequence[Link], quantile: float, tol: float) -> Certified:
    """Fit the residuals of least squares, and then those of that fit if it lacks digits.

    Clipping a residual leaves the optimum where it is, as long as the row stays on its side.
    """
    design, weights, layout = problem.design, problem.weights, problem.layout
    estimate, best = problem.least_squares, None
    targets, goal = problem.rows.sample_targets(), min(max(MARGIN * tol, MIN_GOAL), MAX_GOAL)
    usual = typical_size(targets - np.median(targets)) or math.inf
    y = layout.sorted(problem.residuals(estimate))
    for _ in range(FIT_ROUNDS):
        step, duals = central_path(design, y, weights, quantile, goal)
        coef, effects = problem.moved(estimate, step)
        estimate = Estimate(coef, list(normalised(effects, links)))
        residuals = layout.sorted(problem.residuals(estimate))
        for reach in REACHES:
            feasible = balanced(
                design, duals, weights, quantile, reach * min(quantile, 1 - quantile)
            )
            found = _certify(problem, estimate, residuals, feasible, quantile)
            best = found if best is None or found.gap <= max(best.gap, tol) else best
            if found.gap <= tol:
                break
        size = float(np.abs(y).mean())
        if best.estimate is not estimate or (best.gap <= tol and size <= SWAMPED * usual):
            break
        y = np.clip(residuals, -CLIPPED * size, CLIPPED * size)
    assert best
    return best


def _certify(
    problem: Problem, estimate: Estimate, residuals: Floats, duals: Floats, quantile: float
) -> Certified:
    """Hold the duals against the residuals. Both are in sorted order."""
    layout, weights, X = problem.layout, problem.weights, problem.design.X
    mass, slopes = problem.rows.total_weight, quantile - (residuals <= 0)
    weighted = weights * residuals
    loss, gap = float(slopes @ weighted) / mass, float((slopes - duals) @ weighted) / mass
    # The least-squares fit of the duals is the change that would balance them exactly.
    unsorted = layout.unsorted(duals)
    on_effects = unsorted - problem.projection.of([unsorted]).residuals[0]
    on_columns = X @ ((weights * duals) @ X / mass)
    shift = float(np.abs(on_effects).max() + np.abs(on_columns).max())
    excess = excess_of(loss, gap, shift, duals.min(), duals.max(), quantile)
    sizes = zip(estimate.effects, layout.sizes, strict=True)
    of_effects = sum(float(np.abs(values) @ counts) for values, counts in sizes) / layout.n
    terms = of_effects + float(np.abs(estimate.coef) @ problem.within.sizes[:-1])
    # With a loss that is all rounding, the size of the terms takes the place of the zero model's.
    gap = relative_gap(excess + EPSILON * of_effects, loss, terms)
    return Certified(estimate, unsorted, loss, gap)
