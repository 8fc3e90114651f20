"""The certificate of an exact quantile fit. Every exact route ends here, and none is trusted.

For any duals d in [τ − 1, τ]ⁿ with X'Wd = 0, no coefficients have a loss under d'Wr. Three things
are checked:

- The bounds. Duals outside them prove nothing, and neither does a negative gap.
- The balance. Rounding leaves X'Wd a little off zero. Projecting that out, on the rows that the
  basis knows, moves each d by at most some ε, and shrinking d by ε / min(τ, 1 − τ) puts it back
  inside its bounds. Each of the two costs at most that share of the loss.
- The loss of the coefficients as they are returned. Solvers work on centred or orthonormal columns,
  and the way back rounds. That is charged for, or if the charge is too high, it is measured.
"""

import math
from dataclasses import dataclass

import numpy as np

from gradfit.rows import Check, Rows, Subset
from gradfit.runtime.arrays import Floats, Indices
from gradfit.solvers.linalg.basis import EPSILON, Basis
from gradfit.solvers.quantile.collapse import Answer
from gradfit.solvers.quantile.lockstep import Task
from gradfit.solvers.result import LOSS_FLOOR, relative_gap

# The rounding error of a residual, relative to the sum of its terms, with a wide margin.
RESIDUAL_ROUNDING = 8 * EPSILON
# Rounding explains a dual this far outside its bounds, and a gap this share of the loss under zero.
DUAL_ROUNDING = 1e-12


@dataclass(frozen=True)
class Proof:
    """What a dual solution shows of some coefficients. The losses are summed."""

    loss: float
    excess: float  # The optimum is at most this far under `loss`.
    zero_loss: float


def certify(basis: Basis, quantile: float, answer: Answer, tol: float) -> Task[Proof]:
    """Hold the answer's dual solution against all the rows."""
    return proof_from(basis, quantile, (yield from answer.checked(quantile)), answer.duals, tol)


def proof_from(basis: Basis, quantile: float, check: Check, duals: Floats, tol: float) -> Proof:
    """`duals` are those that a solver chose. A pass gives any other row a slope of the loss."""
    if not math.isfinite(check.loss + check.gap):
        return Proof(math.inf, math.inf, check.zero_loss)
    imbalance = basis.lines @ check.imbalance / basis.rows.total_weight
    cost = excess_of(1.0, 0.0, 1.0, 0.0, 0.0, quantile)
    # No row has a leverage above one, which usually bounds ε well enough without another pass.
    shift = math.sqrt(imbalance @ imbalance * basis.rows.total_weight / basis.rows.least_weight)
    if cost * shift > tol / 2 and (largest := basis.rows.largest) is not None:
        shift = float(np.abs(imbalance @ basis.lines) @ largest[:-1])
    if cost * shift > tol / 2:
        shift = basis.rows.combined((imbalance @ basis.lines)[None]).columns().largest[0]
    excess = excess_of(check.loss, check.gap, shift, *extremes(duals), quantile)
    return Proof(check.loss, excess, check.zero_loss)


def extremes(duals: Floats) -> tuple[float, float]:
    """The lowest dual and the highest, where zero counts as one."""
    return float(duals.min(initial=0.0)), float(duals.max(initial=0.0))


def excess_of(
    loss: float, gap: float, shift: float, lowest: float, highest: float, quantile: float
) -> float:
    """How far the optimum can be under `loss`, or infinity if the duals prove nothing.

    `gap` is the loss less d'Wr. The duals lie from `lowest` to `highest`, and none has to move by
    more than `shift` to balance them.
    """
    outside = max(highest - quantile, quantile - 1 - lowest, 0.0)
    if not (outside <= DUAL_ROUNDING and gap >= -DUAL_ROUNDING * loss and shift >= 0):
        return math.inf
    return abs(gap) + (2 * shift + outside) * loss / min(quantile, 1 - quantile)


def gap_with_rounding(loss: float, excess: float, zero_loss: float, terms: float) -> float:
    """The relative gap, given mean losses from residuals whose terms have the size `terms`."""
    rounding = RESIDUAL_ROUNDING * terms
    return relative_gap(excess + rounding, loss + rounding, zero_loss)


def _signed_sums(block: Subset, _: Indices) -> Floats:
    """The weighted sums of the positive part of y, and of its negative part."""
    return np.maximum([block.y, -block.y], 0) @ block.weights


@dataclass(frozen=True)
class Measured:
    """The residuals of some coefficients as they are returned, summed in one precise pass."""

    above: float  # The mean of their positive parts.
    below: float
    terms: float
    target_size: float

    @classmethod
    def of(cls, rows: Rows, coef: Floats, terms: float) -> Measured:
        """`coef` is for X and y as the user gave them, and `terms` is its `term_size`."""
        bare = rows.with_residuals(coef).target_only()
        sums = bare.recentred(bare.centres, 0.0).total(_signed_sums)
        above, below = (sums / rows.total_weight).tolist()
        bare = rows.target_only()
        size = abs(bare.y_centre) + math.sqrt(bare.gram()[-1, -1] / rows.total_weight)
        return cls(above, below, terms, size)

    def loss(self, quantile: float) -> float:
        return quantile * self.above + (1 - quantile) * self.below

    def gap(self, objective: float, bound: float, zero_loss: float, tol: float) -> float:
        """The relative distance of a mean objective from a lower bound on it.

        An all but perfect fit is at the mercy of the rounding in its terms, so their size stands in
        for the loss of predicting zero, if it has to.
        """
        excess = abs(objective - bound) if bound > 0 else objective
        gap = relative_gap(excess, objective, zero_loss)
        if gap > tol and objective <= LOSS_FLOOR * self.target_size:
            gap = relative_gap(excess, objective, max(zero_loss, self.terms))
        return math.inf if bound > objective and gap > tol else gap
