"""Carry a certificate over to the uncentred coefficients that the user gets.

Their rounding is first charged for at its worst. If that is too much, their loss is measured in
twice the precision. If that is still too much, they are corrected, and at last searched for.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from gradfit.losses.function import pinball_loss
from gradfit.penalty import Penalty
from gradfit.rows import Rows, Subset, centre_coef, sum_over_blocks, target_only, uncentre_coef
from gradfit.runtime.arrays import Floats
from gradfit.solvers.linalg.basis import rounding, term_size
from gradfit.solvers.quantile.certificate import Certificate, gap_with_rounding
from gradfit.solvers.quantile.lattice import best_rounding
from gradfit.solvers.solution import LOSS_FLOOR, Solution, relative_gap

# This shares the slopes among redundant columns, and keeps the predictions.
type Shorten = Callable[[Floats], Floats]


class Measured(NamedTuple):
    """The residuals of uncentred coefficients, summed in one precise pass."""

    above: float  # This is the mean of their positive parts.
    below: float
    terms: float
    target_size: float

    @classmethod
    def of(cls, rows: Rows, sizes: Floats, coef: Floats) -> Self:
        residuals, target = target_only(rows.with_residuals(coef)), target_only(rows)
        sums = sum_over_blocks(residuals, _signed_sums)
        above, below = (sums / rows.total_weight).tolist()
        size = abs(target.y_centre) + math.sqrt(target.gram()[-1, -1] / rows.total_weight)
        return cls(above, below, term_size(rows, sizes, coef), size)

    def loss(self, quantile: float) -> float:
        return quantile * self.above + (1 - quantile) * self.below

    def gap(self, objective: float, bound: float, zero_loss: float, tol: float) -> float:
        """Return the relative distance of a mean objective from a lower bound on it.

        An all but perfect fit is at the mercy of the rounding in its terms, so their size takes the
        place of the loss of predicting zero, if it has to.
        """
        excess = abs(objective - bound) if bound > 0 else objective
        gap = relative_gap(excess, objective, zero_loss)
        if gap > tol and objective <= LOSS_FLOOR * self.target_size:
            gap = relative_gap(excess, objective, max(zero_loss, self.terms))
        return math.inf if bound > objective and gap > tol else gap


def _signed_sums(block: Subset) -> Floats:
    """Return the weighted sums of the positive part of y, and of its negative part."""
    return np.maximum([block.y, -block.y], 0) @ block.weights


def as_returned(
    rows: Rows,
    sizes: Floats,
    quantile: float,
    found: Certificate,
    tol: float,
    penalty: Penalty | None = None,
    shorten: Shorten | None = None,
    refit: Callable[[Rows], Certificate] | None = None,
) -> Solution:
    """Return uncentred coefficients with their gap. `refit` fits the rows to a new target."""
    coef, excess = uncentre_coef(rows, found.coef), found.excess + found.rounding
    if shorten:  # A redundant column is a combination of the others only to rounding.
        coef, before = shorten(coef), coef
        excess += float(rounding(coef - before, sizes, rows.centres))
    terms = term_size(rows, sizes, coef)
    gap = gap_with_rounding(found.objective + found.rounding, excess, found.zero_loss, terms)
    if gap <= tol or not (refit or math.isfinite(found.objective)):
        return Solution(coef, found.loss, gap)

    def judged(coef: Floats, measured: Measured, bound: float) -> Solution:
        loss = measured.loss(quantile)
        objective = loss + (penalty.value(coef) if penalty else 0.0)
        return Solution(coef, loss, measured.gap(objective, bound, found.zero_loss, tol))

    measured = Measured.of(rows, sizes, coef)
    if (solution := judged(coef, measured, found.bound)).gap <= tol:
        return solution

    # A fit to the precise residuals wins back the lost digits. Without one, the optimum stays.
    step = (
        refit(rows.with_residuals(coef)) if refit else found._replace(coef=_lost(rows, found.coef))
    )
    bound, better = max(found.bound, step.bound), _moved(rows, coef, step.coef)
    better = shorten(better) if shorten else better
    solutions = [
        judged(better, Measured.of(rows, sizes, better), bound),
        judged(coef, measured, bound),
    ]
    if step.gap <= tol < solutions[0].gap and better.any():
        enough = bound + tol / 2 * max(bound, LOSS_FLOOR * found.zero_loss)
        left = rows.with_residuals(better)
        rest = step.coef - centre_coef(left, better - coef)
        better = best_rounding(left, better, rest, sizes, pinball_loss(quantile), enough, penalty)
        solutions.append(judged(better, Measured.of(rows, sizes, better), bound))
    return min(solutions, key=lambda solution: solution.gap)


def _moved(rows: Rows, coef: Floats, step: Floats) -> Floats:
    """Add a centred step to uncentred coefficients. The intercept takes up the slopes' rounding."""
    result = coef + step
    if rows.has_intercept:
        result[0] = coef[0] + (step[0] - (result - coef) @ rows.centres)
    return result


def _lost(rows: Rows, centred: Floats) -> Floats:
    """Return the centred step that takes the rounded, uncentred coefficients back to `centred`."""
    step, coef = np.zeros(rows.width), uncentre_coef(rows, centred)
    if rows.has_intercept:  # Unlike NumPy's product, this one has extended precision.
        terms = [centred[0], rows.y_centre, coef[0], *coef[1:]]
        step[0] = math.sumprod(map(float, terms), [1.0, 1.0, -1.0, *(-rows.centres[1:]).tolist()])
    return step
