"""The certificate of an exact quantile fit. Every method ends here, and none is trusted.

For any duals d in [τ − 1, τ]ⁿ with X'Wd = 0, no coefficients have a loss under d'Wr. Three things
are checked:

- The bounds. Duals outside them prove nothing, and neither does a negative gap.
- The balance. Rounding leaves X'Wd a little off zero. Projecting that out, on the rows that the
  basis knows, moves each d by at most some ε, and shrinking d by ε / min(τ, 1 − τ) puts it back
  inside its bounds. Each of the two costs at most that share of the loss. Under a penalty, each
  coefficient's Fenchel-Young gap takes the place of this check.
- The loss of the coefficients as they are returned. Solvers work on centred or orthonormal columns,
  and the way back rounds. The module `rounding` charges for that, or else measures it.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gradfit.penalty import Penalty
from gradfit.rows import Band, DualCheck, DualResult, uncentre_coef
from gradfit.runtime.arrays import Floats, Indices
from gradfit.solvers.linalg.basis import EPSILON, Basis, term_size
from gradfit.solvers.penalised_problem import PenalisedProblem
from gradfit.solvers.quantile.lockstep import Task, check_duals
from gradfit.solvers.solution import relative_gap

# This bounds the rounding error of a residual, relative to the sum of its terms, with a margin.
RESIDUAL_ROUNDING = 8 * EPSILON
# Rounding explains a dual this far outside its bounds, and a gap this share of the loss under zero.
DUAL_ROUNDING = 1e-12


class Candidate(NamedTuple):
    """Coefficients with a dual solution, which a method offers for certification.

    The rows at `positions` have `duals`. Any other row has the loss's slope on its side of the
    band, or of `coef` if there is no band. A method that has already summed its duals over all the
    rows gives the `result`, and then needs no positions. `flat` finds a direction in which the
    optimum can move, if the method's duals can show one.
    """

    coef: Floats
    positions: Indices = np.empty(0, np.int64)
    duals: Floats = np.empty(0)
    band: Band | None = None
    result: DualResult | None = None
    flat: Callable[[], Floats] | None = None

    def checked(self, quantile: float) -> Task[DualResult]:
        """Hold the duals against all the rows, by a pass unless one has been made."""
        band = self.band or Band.empty(self.coef)
        check = DualCheck(band, quantile, 0, self.coef, self.positions, self.duals, 0.0)
        return self.result or (yield from check_duals(check))


class Certificate(NamedTuple):
    """What a dual solution proves about coefficients of the centred columns. Losses are means."""

    coef: Floats
    loss: float
    zero_loss: float  # This is the loss of predicting zero.
    neg_gradient: Floats  # This is X'Wd over the total weight.
    row_excess: float  # This part of the duality gap comes from the rows.
    penalty_excess: float = 0.0
    penalty: float = 0.0
    rounding: float = 0.0  # Rounding in the residuals may have raised the lower bound this much.
    lacks_columns: bool = False  # If so, the duals show that the working set must grow.
    flat: Floats | None = None  # This becomes `Solution.flat`.

    @property
    def objective(self) -> float:
        return self.loss + self.penalty

    @property
    def excess(self) -> float:
        """The most by which the optimum can lie under the objective."""
        return abs(self.row_excess + self.penalty_excess)

    @property
    def gap(self) -> float:
        return relative_gap(self.excess, self.objective, self.zero_loss)

    @property
    def bound(self) -> float:
        """A value that no coefficients' objective is under."""
        bound = self.objective - self.excess
        return bound - self.rounding if math.isfinite(bound) else 0.0


def certify(
    candidate: Candidate, result: DualResult, quantile: float, weight: float, shift: float = 0.0
) -> Certificate:
    """Check the duals' bounds, given the rows' total `weight` and a `shift` that balances them."""
    coef, loss, duals = candidate.coef, result.loss, candidate.duals
    lowest, highest = float(duals.min(initial=0.0)), float(duals.max(initial=0.0))
    excess = excess_of(loss, result.gap, shift, lowest, highest, quantile)
    if not math.isfinite(loss + result.gap):
        coef, loss, excess = np.nan_to_num(coef), math.inf, math.inf
    zero_loss, neg_gradient = result.zero_loss / weight, result.imbalance / weight
    return Certificate(coef, loss / weight, zero_loss, neg_gradient, excess / weight)


def excess_of(
    loss: float, gap: float, shift: float, lowest: float, highest: float, quantile: float
) -> float:
    """Return how far the optimum can be under `loss`, or infinity if the duals prove nothing.

    `gap` is the loss less d'Wr. The duals lie from `lowest` to `highest`, and none has to move by
    more than `shift` to balance them.
    """
    outside = max(highest - quantile, quantile - 1 - lowest, 0.0)
    if not (outside <= DUAL_ROUNDING and gap >= -DUAL_ROUNDING * loss and shift >= 0):
        return math.inf
    return abs(gap) + (2 * shift + outside) * loss / min(quantile, 1 - quantile)


def balancing_shift(basis: Basis, imbalance: Floats, quantile: float, tol: float) -> float:
    """Bound ε for duals with this X'Wd. Costlier bounds are tried only if the gap needs them."""
    rows, enough = basis.rows, tol * min(quantile, 1 - quantile) / 4
    projection = basis.transform @ imbalance / rows.total_weight
    # No row has a leverage above one, which usually bounds ε well enough without another pass.
    shift = math.sqrt(projection @ projection * rows.total_weight / rows.least_weight)
    if enough < shift < math.inf and rows.known_largest is not None:
        shift = float(np.abs(projection @ basis.transform) @ rows.known_largest[:-1])
    if enough < shift < math.inf:
        shift = rows.transformed((projection @ basis.transform)[None]).column_stats().largest[0]
    return shift


def with_penalty(
    found: Certificate, problem: PenalisedProblem, penalty: Penalty, quantile: float
) -> Certificate:
    """Add a penalty, and its part of the duality gap, to a certificate made with no shift."""
    rows, coef, value = problem.rows, found.coef, penalty.value(found.coef)
    excess = problem.excess(penalty, coef, found.loss, found.neg_gradient)
    if (coef[penalty.positive] < 0).any():
        excess = math.inf
    elif not (total := excess + found.row_excess) >= 0:
        terms = term_size(rows, problem.sizes, uncentre_coef(rows, coef)) + found.loss + value
        excess = excess if total >= -RESIDUAL_ROUNDING * terms else math.inf
    # The lower bound is a sum of duals times rounded residuals, and this is the duals' mean size.
    size = 2 * quantile * (1 - quantile) if rows.has_intercept else 1
    return found._replace(
        zero_loss=(problem.y_size or abs(rows.y_centre)) / 2,
        penalty_excess=excess,
        penalty=value,
        rounding=EPSILON * size * float(abs(coef) @ problem.sizes),
    )


def gap_with_rounding(loss: float, excess: float, zero_loss: float, terms: float) -> float:
    """Return the relative gap, given mean losses from residuals whose terms have this size."""
    rounding = RESIDUAL_ROUNDING * terms
    return relative_gap(excess + rounding, loss + rounding, zero_loss)
