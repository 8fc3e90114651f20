"""The exact optimum of the pinball loss plus a penalty.

It is solved on a working set of columns, at first those with no penalty, and one pass holds the
dual solution against all of them. Any column whose pull beats its penalty joins the set. Few rows
go to the simplex method, many to a collapse, and the rest to the interior-point method, or to the
barrier method if they cannot be held.
"""

import math
from contextlib import nullcontext
from dataclasses import replace
from itertools import chain

import numpy as np

from gradfit.penalty import Penalty
from gradfit.rows import Band
from gradfit.rows.base import NoRoom
from gradfit.runtime.arrays import Flags, Floats, Indices
from gradfit.runtime.compiled.threads import serial_blas
from gradfit.solvers.linalg.basis import EPSILON, term_size
from gradfit.solvers.problem import FEW_COLUMNS, Optimum, Problem
from gradfit.solvers.quantile.aggregation import as_rows, by_aggregation
from gradfit.solvers.quantile.any_matrix import by_any_matrix
from gradfit.solvers.quantile.barrier import barrier_planes
from gradfit.solvers.quantile.certificate import (
    RESIDUAL_ROUNDING,
    Measured,
    excess_of,
    extremes,
    gap_with_rounding,
)
from gradfit.solvers.quantile.collapse import Answer
from gradfit.solvers.quantile.exact import DIRECT_ROWS, DIRECT_ROWS_EACH
from gradfit.solvers.quantile.lockstep import run_alone
from gradfit.solvers.quantile.outliers import Clipping
from gradfit.solvers.quantile.penalised_collapse import Collapsing
from gradfit.solvers.quantile.rounding import best_rounding, lost_in_uncentring
from gradfit.solvers.quantile.tableau import Tableau

# The simplex method takes up to this many rows, or up to the second if the columns are this share.
TABLEAU_ROWS, WIDE_TABLEAU_ROWS, WIDE = 3000, 6000, 0.1
# A column that is zero leaves the working set when its pull is under this share of its penalty.
IDLE = 0.8
# Columns from which a factorisation gains from more threads.
THREADED_COLUMNS = 500
# A slope is zero if it adds this little beside y, and its pull is this far inside its penalty.
ROUNDING, INSIDE = 1e-14, 1e-6
# Setting the barrier's tiny slopes to zero may move the predictions by this share of `tol`.
ZEROED = 0.1
# The barrier method aims at this gap. A larger one saves passes, but leaves zeros as tiny slopes.
BARRIER_GAP = 1e-11
# A working set with this share of the columns takes the rest, which spares solving it again.
MOST_OF_THEM = 0.75
# With a start, a collapse needs no fit to a sample, and pays from this many rows for each column.
STARTED_ROWS_EACH = 25


class Pinball:
    """The certified fit at each strength. One that outliers have swamped is made again."""

    def __init__(self, problem: Problem, seed: int, tol: float) -> None:
        self._problem, self._seed, self._tol = problem, seed, tol
        self._solver, self._clipping = _WorkingSet(problem, seed, tol), Clipping(problem.rows)
        self._clipped: dict[int, _WorkingSet] = {}

    def solve(self, alpha: float) -> Optimum:
        problem, clipping, first = self._problem, self._clipping, self._solver.solve(alpha)
        if not clipping.is_swamped(first.loss, first.coef, problem.sizes):
            return first

        def loss_at(coef: Floats) -> float:
            return problem.rows.evaluate(problem.criterion, coef, problem.criterion).value

        def objective(coef: Floats) -> float:
            return loss_at(coef) + problem.unit.times(alpha).value(coef)

        fits = (self._on_view(k).solve(alpha) for k in range(len(clipping.views)))
        coef, gap, fit = clipping.refit(
            first, fits, np.asarray, objective, problem.sizes, self._tol
        )
        rounded = fit.rounded if coef is fit.coef else None
        return Optimum(coef, loss_at(coef), objective(coef), gap, fit.pull, rounded)

    def _on_view(self, k: int) -> _WorkingSet:
        if k not in self._clipped:
            whole, view = self._problem, self._clipping.views[k]
            problem = Problem(view, whole.criterion, whole.shape, view.columns(), is_fold=True)
            problem.usable = whole.usable
            self._clipped[k] = _WorkingSet(problem, self._seed, self._tol)
        return self._clipped[k]


class _WorkingSet:
    def __init__(self, problem: Problem, seed: int, tol: float) -> None:
        rows, self._problem, self._seed, self._tol = problem.rows, problem, seed, tol
        few = rows.n <= (WIDE_TABLEAU_ROWS if rows.width > WIDE * rows.n else TABLEAU_ROWS)
        self._tableau = Tableau(problem) if few and not problem.unit.squared.any() else None
        self._collapsing: Collapsing | None = None
        self._columns, self._may_collapse = np.flatnonzero(problem.free), True
        self._last: Optimum | None = None
        self._plane: Floats | None = None
        self._has_pooled = False
        self._shortfall, self._penalty = 0.0, problem.unit

    def solve(self, alpha: float) -> Optimum:
        problem, penalty = self._problem, self._problem.unit.times(alpha)
        if last := self._last:
            again = problem.judged(penalty, last.coef, last.loss, last.pull, self._shortfall)
            if again.gap <= self._tol / 100:
                return self._as_returned(again, penalty)
            self._choose(last, self._penalty)
        while True:
            with np.errstate(all="ignore"):
                try:
                    optimum = self._with_exact_zeros(self._answer(penalty), penalty)
                except NoRoom:
                    self._tableau = self._collapsing = None
                    optimum = self._by_barrier(penalty)
            self._plane = optimum.coef
            if optimum.gap <= self._tol / 100:
                break
            if len(problem.joining(penalty, optimum.pull, self._columns, 1 + 1e-12)):
                new = problem.joining(penalty, optimum.pull, self._columns)
                columns = np.union1d(np.union1d(self._columns, new), problem.first_columns())
                most = self._collapsing and len(columns) > MOST_OF_THEM * problem.usable.sum()
                self._use(np.flatnonzero(problem.usable) if most else columns)
            elif optimum.gap > self._tol and (self._tableau or self._collapsing):
                self._tableau, self._collapsing, self._may_collapse = None, None, False
            else:
                break
        self._last, self._penalty = optimum, penalty
        return self._as_returned(optimum, penalty)

    def _as_returned(self, optimum: Optimum, penalty: Penalty) -> Optimum:
        """The optimum, with the gap of the uncentred coefficients that the user gets."""
        problem, (coef, loss, objective, centred_gap, pull, _) = self._problem, optimum
        rows, quantile, factor = problem.rows, problem.criterion.quantile, problem.criterion.factor
        excess = problem.excess(penalty, coef, loss, pull) + self._shortfall
        terms = term_size(rows, problem.sizes, uncentred := rows.uncentred(coef))
        is_feasible = (coef[penalty.positive] >= 0).all()
        if not (is_feasible and excess >= -RESIDUAL_ROUNDING * (terms + objective)):
            excess = math.inf
        gap = gap_with_rounding(objective, abs(excess), problem.zero_loss, terms)
        if gap <= self._tol or not math.isfinite(objective):
            return optimum._replace(gap=gap)
        # The bound is a sum of duals times rounded residuals, and this is the duals' mean size.
        size = factor * (2 * quantile * (1 - quantile) if rows.has_intercept else 1)
        bound = objective - abs(excess) - EPSILON * size * float(abs(coef) @ problem.sizes)

        def measured_at(rounded: Floats) -> Optimum:
            measured = Measured.of(rows, rounded, terms)
            loss = factor * measured.loss(quantile)
            objective = loss + penalty.value(rounded)
            gap = measured.gap(objective, bound, problem.zero_loss, self._tol)
            return Optimum(coef, loss, objective, gap, pull, rounded)

        nearest = measured_at(uncentred)
        if nearest.gap <= self._tol or centred_gap > self._tol or not uncentred.any():
            return nearest
        left, enough = rows.with_residuals(uncentred), bound * (1 + self._tol / 2)
        rest, sizes = lost_in_uncentring(rows, coef), problem.sizes
        better = best_rounding(left, uncentred, rest, sizes, problem.criterion, enough, penalty)
        return min(nearest, measured_at(better), key=lambda own: own.gap)

    def _choose(self, last: Optimum, before: Penalty) -> None:
        """The working set for the next strength."""
        problem, columns = self._problem, self._columns
        if problem.usable.sum() > FEW_COLUMNS:
            busy = (
                (last.coef != 0)
                | (before.strength(last.pull) >= IDLE * before.absolute)
                | problem.free
            )
            if self._collapsing is None:
                columns = columns[busy[columns]]
            self._use(np.union1d(columns, problem.joining(before, last.pull, columns)))

    def _use(self, columns: Indices) -> None:
        if not np.array_equal(columns, self._columns):
            self._columns, self._collapsing = columns, None

    def _start(self) -> Floats | None:
        """The latest plane, if it is a better start than a sample's optimum is worth."""
        if self._plane is None or len(self._columns) <= FEW_COLUMNS:
            return None
        return self._plane[self._columns]

    def _answer(self, penalty: Penalty) -> Answer:
        problem, columns, criterion = self._problem, self._columns, self._problem.criterion
        if self._tableau and (found := self._tableau.solve(columns, penalty)):
            return Answer.with_no_band(found[0], self._tableau.positions, found[1])
        self._tableau = None
        rows, sizes = problem.rows_of(columns), problem.sizes[columns]
        summed = penalty.on(columns).times(rows.total_weight / criterion.factor)
        each = DIRECT_ROWS_EACH if (start := self._start()) is None else STARTED_ROWS_EACH
        many = rows.n > each * len(columns) + DIRECT_ROWS
        if many and len(columns) and self._may_collapse and not rows.is_sparse:
            self._collapsing = self._collapsing or Collapsing(
                rows, criterion.quantile, sizes, self._seed, start
            )
            with serial_blas():
                if answer := self._collapsed(self._collapsing, summed):
                    return answer
            self._collapsing = None
        whole, zero = rows.sample(rows.n, 0), np.zeros(len(columns))
        with serial_blas() if len(columns) < THREADED_COLUMNS else nullcontext():
            step, duals, _ = by_any_matrix(
                whole, whole.y, criterion.quantile, sizes, summed, zero, zero, rows.n_jobs
            )
        coef = problem.spread_out(step + 0.0, columns)
        return Answer.with_no_band(coef, whole.positions, duals)

    def _collapsed(self, collapsing: Collapsing, summed: Penalty) -> Answer | None:
        """By a band, then by pools, which go first once they have been needed, then wider bands."""
        problem, columns = self._problem, self._columns
        pooled = [] if self._plane is None or not self._has_pooled else [self._plane[columns]]
        for k, found in enumerate(chain(pooled, collapsing.attempts(summed))):
            if not isinstance(found, Answer):
                if not k and (answer := self._pooled(found, summed)):
                    self._has_pooled = True
                    return answer
            elif len(columns) == problem.rows.width:
                return found
            else:
                band = Band.empty(problem.spread_out(found.band.coef, columns))
                band = replace(band, jitter=found.band.jitter)
                coef = problem.spread_out(found.coef, columns)
                return found._replace(coef=coef, band=band, check=None)
        return None

    def _pooled(self, start: Floats, summed: Penalty) -> Answer | None:
        """The pools have all the columns, so that their duals give the pull on every one."""
        problem, columns = self._problem, self._columns
        rows, sizes, quantile = problem.rows, problem.sizes[columns], problem.criterion.quantile

        def fit(sums: Floats, coef: Floats) -> tuple[Floats, Floats]:
            pools, zero = as_rows(sums[:, columns], sums[:, -1]), np.zeros(len(columns))
            penalty = summed.times(len(pools) / rows.total_weight)
            step, duals, _ = by_any_matrix(
                pools, pools.y, quantile, sizes, penalty, coef[columns], zero, rows.n_jobs
            )
            return problem.spread_out(step, columns), duals

        coef = problem.spread_out(start, columns)
        return by_aggregation(rows, self._directions(1 / sizes), quantile, coef, fit, self._seed)

    def _directions(self, lengths: Floats) -> Floats:
        """For each column of the working set, a change of its coefficient alone."""
        directions = np.zeros((len(lengths), self._problem.rows.width))
        directions[np.arange(len(lengths)), self._columns] = lengths
        return directions

    def _by_barrier(self, penalty: Penalty) -> Optimum:
        """The first plane that is proved, or that shows a column to be missing, or the last."""
        problem, columns, criterion = self._problem, self._columns, self._problem.criterion
        rows, sizes, tol = problem.rows, problem.sizes[columns], self._tol
        start = np.zeros(rows.width)
        if self._plane is not None:
            start[columns] = self._plane[columns]
        directions, inverse = self._directions(1 / sizes), self._directions(sizes).T
        summed = penalty.times(rows.total_weight / criterion.factor)
        goal = min(tol, BARRIER_GAP)
        for coef, check in barrier_planes(
            rows, directions, inverse, criterion.quantile, start, goal, self._seed, summed
        ):
            # A barrier only comes close to a kink, and the slopes that did so are set to zero.
            negligible = ZEROED * tol * check.loss / rows.total_weight / max(len(columns), 1)
            zeros = penalty.kinked & (penalty.strength(coef) * problem.sizes <= negligible)
            answer = Answer.with_no_band(coef, np.empty(0, np.int64), np.empty(0))
            optimum = self._judged(self._zeroed(answer._replace(check=check), zeros), penalty)
            if optimum.gap <= tol / 2 or len(problem.joining(penalty, optimum.pull, columns, 1)):
                break
        return optimum

    def _with_exact_zeros(self, answer: Answer, penalty: Penalty) -> Optimum:
        """An interior point can leave a zero as rounding, which its pull gives away."""
        problem, optimum = self._problem, self._judged(answer, penalty)
        tiny = np.abs(answer.coef) * problem.sizes < ROUNDING * problem.y_size
        zeros = tiny & (penalty.strength(optimum.pull) < (1 - INSIDE) * penalty.absolute)
        if not answer.coef[zeros].any() or optimum.gap > self._tol:
            return optimum
        return self._judged(self._zeroed(answer, zeros), penalty)

    def _zeroed(self, answer: Answer, zeros: Flags) -> Answer:
        """Duals with no positions cannot be checked again, so their gap pays for the change."""
        problem, check = self._problem, None
        if answer.check and not len(answer.positions):
            change = problem.rows.total_weight * float(abs(answer.coef * zeros) @ problem.sizes)
            check = replace(answer.check, gap=abs(answer.check.gap) + 2 * change)
        return answer._replace(coef=answer.coef * ~zeros + 0.0, check=check)

    def _judged(self, answer: Answer, penalty: Penalty) -> Optimum:
        rows, criterion = self._problem.rows, self._problem.criterion
        check = run_alone(rows, answer.checked(criterion.quantile))
        scale = criterion.factor / rows.total_weight
        # The penalty's own part of the gap charges for the imbalance, so no dual has to shift.
        excess = excess_of(check.loss, check.gap, 0.0, *extremes(answer.duals), criterion.quantile)
        self._shortfall = scale * excess
        return self._problem.judged(
            penalty, answer.coef, scale * check.loss, scale * check.imbalance, self._shortfall
        )
