"""Proof that a plane is optimal for the pinball loss.

For any d in [τ − 1, τ]ⁿ with X'Wd = 0, no plane has a loss under d'Wr. Rounding leaves X'Wd a
little off zero. Projecting that out moves each d by at most some ε, and shrinking d by
ε / min(τ, 1 − τ) puts it back inside its bounds. Each of the two costs at most that share of the
loss.
"""

import math

from gradfit.rows import Rows
from gradfit.solvers.basis import EPSILON, Basis
from gradfit.solvers.collapse import Answer
from gradfit.solvers.result import relative_gap


def certify(
    rows: Rows, basis: Basis, quantile: float, answer: Answer, tol: float
) -> tuple[float, float]:
    """The summed loss and the relative gap, from a check over all the rows."""
    check = answer.check or rows.check(
        answer.band, quantile, answer.coef, answer.positions, answer.duals, 0.0, 0
    )
    if not math.isfinite(check.loss + check.gap):
        return math.inf, math.inf
    imbalance = basis.lines @ check.imbalance / rows.total_weight
    # Residuals of this size cannot be told from zero. They matter only where a fit is perfect.
    rounding = 2 * EPSILON * rows.total_weight * float(abs(answer.coef) @ basis.sizes)

    def gap(shift: float) -> float:
        excess = check.gap + 2 * shift / min(quantile, 1 - quantile) * check.loss
        return relative_gap(excess if check.loss > rounding else 0.0, check.loss, check.zero_loss)

    # No row has a leverage above one, which bounds ε without another pass.
    bound = gap(math.sqrt(imbalance @ imbalance * rows.total_weight / rows.least_weight))
    if bound > tol >= gap(0.0):
        bound = gap(rows.combined((imbalance @ basis.lines)[None]).largest()[0])
    return check.loss, bound
