"""Choose the columns of a penalised quantile, by column generation.

The fit is solved on a working set, at first the columns with no penalty. One pass then holds its
duals against all the columns, and any whose gradient beats its penalty joins the set.
"""

from collections.abc import Iterable
from functools import partial

import numpy as np

from gradfit.penalty import Penalty
from gradfit.rows import DualResult
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.threads import serial_blas_for
from gradfit.solvers.penalised_problem import FEW_COLUMNS, PenalisedProblem
from gradfit.solvers.quantile.certificate import Candidate, Certificate, certify, with_penalty
from gradfit.solvers.quantile.ladder import Ladder
from gradfit.solvers.quantile.lockstep import run_alone
from gradfit.solvers.quantile.program import typical_size
from gradfit.solvers.quantile.tableau import Tableau
from gradfit.solvers.solution import EXACT_TOLERANCE, LOSS_FLOOR

# A column that is zero leaves the set when its gradient is under this share of its penalty.
IDLE = 0.8
# A set with this share of the columns takes the rest, which spares collapsing the rows again.
MOST_OF_THEM = 0.75
# Along a path, the simplex method holds up to this many columns, which is quicker than choosing.
PATH_COLUMNS = 512
# No column joins, and the last fit stands for the next penalty, at a gap of this share of `tol`.
SETTLED = 0.01
# Setting tiny slopes to zero may cost this share of `tol`, or of the default if that is less.
ZEROED = 0.1


class WorkingSet:
    """One quantile under a sequence of penalties, each of which starts from the one before."""

    def __init__(
        self, problem: PenalisedProblem, quantile: float, tol: float, seed: int, steps: int
    ) -> None:
        """The sequence is expected to have so many `steps`."""
        self._problem, self._quantile, self._tol, self._seed = problem, quantile, tol, seed
        self._tableau = Tableau(problem, quantile) if Tableau.suits(problem, steps) else None
        self._typical = typical_size(problem.rows.sample_targets())
        self._last: tuple[Certificate, Penalty] | None = None
        self._use(np.flatnonzero(problem.free), np.zeros(problem.rows.width))

    def solve(self, penalty: Penalty) -> Certificate:
        """`penalty` is added to the mean loss."""
        problem, rows = self._problem, self._problem.rows
        if self._last:
            again = with_penalty(self._last[0], problem, penalty, self._quantile)
            if again.gap <= SETTLED * self._tol:
                return again
            self._screen(*self._last)
        judge, summed = partial(self._certify, penalty), penalty.times(rows.total_weight)
        while True:
            columns = self._ladder.columns
            with serial_blas_for(rows.n, len(columns), factorised=len(columns)):
                found = run_alone(rows, self._ladder.climb(self._quantile, judge, summed))
            if not found.lacks_columns:
                self._last = found, penalty
                return found
            joining = problem.joining(penalty, found.neg_gradient, columns)
            columns = np.union1d(np.union1d(columns, joining), problem.first_columns())
            if self._ladder.uses_bands and len(columns) > MOST_OF_THEM * problem.usable.sum():
                columns = np.flatnonzero(problem.usable)
            self._use(columns, found.coef)

    def _certify(self, penalty: Penalty, candidate: Candidate, result: DualResult) -> Certificate:
        problem = self._problem
        found = certify(candidate, result, self._quantile, problem.rows.total_weight)
        found = self._with_exact_zeros(found, penalty)
        found = with_penalty(found, problem, penalty, self._quantile)
        if found.gap <= SETTLED * self._tol:
            return found
        violating = problem.joining(penalty, found.neg_gradient, self._ladder.columns, 1 + 1e-12)
        return found._replace(lacks_columns=len(violating) > 0)

    def _with_exact_zeros(self, found: Certificate, penalty: Penalty) -> Certificate:
        """An interior point can leave a zero as a tiny slope. The gap pays for removing those."""
        coef, effects = found.coef, np.abs(found.coef) * self._problem.sizes
        scale = max(found.loss + penalty.value(coef), LOSS_FLOOR * self._problem.y_size / 2)
        # Outliers in y can make the objective so large that every slope would be negligible.
        budget = ZEROED * min(self._tol, EXACT_TOLERANCE) * min(scale, self._typical or scale)
        zeros = penalty.kinked & (effects * len(self._ladder.columns) <= budget)
        if not coef[zeros].any():
            return found
        excess = found.row_excess + 2 * float(effects[zeros].sum())
        return found._replace(coef=np.where(zeros, 0.0, coef), row_excess=excess)

    def _screen(self, last: Certificate, penalty: Penalty) -> None:
        """Choose the set for the next penalty, from the fit under this one."""
        problem, columns = self._problem, self._ladder.columns
        if (count := problem.usable.sum()) <= FEW_COLUMNS:
            return
        if self._tableau and not self._tableau.has_failed and count <= PATH_COLUMNS:
            if len(columns) < count:
                self._use(np.flatnonzero(problem.usable), last.coef)
            return
        if not self._ladder.uses_bands:  # A band's warm start is worth more than a smaller set.
            near = penalty.strength(last.neg_gradient) >= IDLE * penalty.absolute
            columns = columns[((last.coef != 0) | near | problem.free)[columns]]
        columns = np.union1d(columns, problem.joining(penalty, last.neg_gradient, columns))
        if not np.array_equal(columns, self._ladder.columns):
            self._use(columns, last.coef)

    def _use(self, columns: Indices, start: Floats) -> None:
        rows, tol, seed = self._problem.rows, self._tol, self._seed
        self._ladder = Ladder(rows, tol, seed, None, columns, start, self._tableau)


def simplex_path(
    problem: PenalisedProblem, quantile: float, penalties: Iterable[Penalty], steps: int, tol: float
) -> Floats | None:
    """Return the centred coefficients at each of the `steps`, or None if they need a `WorkingSet`.

    A proof takes far longer than the few pivots between two fits, so only the last fit has one. Its
    basis carries the rounding of every pivot before it. Its gap is relative to the typical y, which
    outliers do not inflate and a perfect fit does not shrink.
    """
    rows, columns, weight = problem.rows, np.flatnonzero(problem.usable), problem.rows.total_weight
    can_be_held = len(columns) <= PATH_COLUMNS and rows.n <= rows.traits.max_rows_held
    if not (can_be_held and len(columns) and Tableau.suits(problem, steps)):
        return None
    tableau, coefs = Tableau(problem, quantile), []
    with np.errstate(all="ignore"), serial_blas_for(rows.n, len(columns)):
        for penalty in penalties:
            if (last := tableau.solve(columns, penalty.times(weight))) is None:
                return None
            coefs.append(last.coef)
        assert last is not None
        found = certify(last, run_alone(rows, last.checked(quantile)), quantile, weight)
        found = with_penalty(found, problem, penalty, quantile)
    scale = typical_size(rows.sample_targets()) or found.zero_loss
    return np.array(coefs) if found.excess <= tol * scale else None
