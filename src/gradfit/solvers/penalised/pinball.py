"""The exact optimum of the pinball loss plus a penalty.

It is solved on a working set of columns, at first those with no penalty, and one pass holds the
dual solution against all of them. Any column whose pull beats its penalty joins the set. Few rows
go to the simplex method, many to a collapse, and the rest to the interior-point method.
"""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from gradfit.arrays import Indices
from gradfit.compiled.threads import serial_blas
from gradfit.penalty import Penalty
from gradfit.rows import Band
from gradfit.solvers.exact.any_matrix import by_any_matrix
from gradfit.solvers.exact.collapse import Answer
from gradfit.solvers.exact.lockstep import run_alone
from gradfit.solvers.exact.quantile import DIRECT_ROWS, DIRECT_ROWS_EACH
from gradfit.solvers.penalised.collapsing import Collapsing
from gradfit.solvers.penalised.problem import FEW_COLUMNS, Optimum, Problem
from gradfit.solvers.penalised.tableau import Tableau

# The simplex method takes up to this many rows, or up to the second if the columns are this share.
TABLEAU_ROWS, WIDE_TABLEAU_ROWS, WIDE = 3000, 6000, 0.1
# A column that is zero leaves the working set when its pull is under this share of its penalty.
IDLE = 0.8
# Columns from which a factorisation gains from more threads.
THREADED_COLUMNS = 500


class Pinball:
    def __init__(self, problem: Problem, seed: int, tol: float) -> None:
        rows, self._problem, self._seed, self._tol = problem.rows, problem, seed, tol
        few = rows.n <= (WIDE_TABLEAU_ROWS if rows.width > WIDE * rows.n else TABLEAU_ROWS)
        self._tableau = Tableau(problem) if few and not problem.unit.squared.any() else None
        self._collapsing: Collapsing | None = None
        self._columns, self._may_collapse = np.flatnonzero(problem.free), True
        self._last: Optimum | None = None
        self._shortfall, self._penalty = 0.0, problem.unit

    def solve(self, alpha: float) -> Optimum:
        problem, penalty = self._problem, self._problem.unit.times(alpha)
        if last := self._last:
            again = problem.judged(penalty, last.coef, last.loss, last.pull, self._shortfall)
            if again.gap <= self._tol / 100:
                return again
            self._choose(last, self._penalty)
        while True:
            with np.errstate(all="ignore"):
                optimum = self._judged(self._answer(penalty), penalty)
            if optimum.gap <= self._tol / 100:
                break
            if len(problem.joining(penalty, optimum.pull, self._columns, 1 + 1e-12)):
                new = problem.joining(penalty, optimum.pull, self._columns)
                self._use(np.union1d(np.union1d(self._columns, new), problem.first_columns()))
            elif optimum.gap > self._tol and (self._tableau or self._collapsing):
                self._tableau, self._collapsing, self._may_collapse = None, None, False
            else:
                break
        self._last, self._penalty = optimum, penalty
        return optimum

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

    def _answer(self, penalty: Penalty) -> Answer:
        problem, columns, criterion = self._problem, self._columns, self._problem.criterion
        if self._tableau and (found := self._tableau.solve(columns, penalty)):
            return Answer.with_no_band(found[0], self._tableau.positions, found[1])
        self._tableau = None
        rows, sizes = problem.rows_of(columns), problem.sizes[columns]
        summed = penalty.on(columns).times(rows.total_weight / criterion.factor)
        many = rows.n > DIRECT_ROWS_EACH * len(columns) + DIRECT_ROWS
        if many and len(columns) and self._may_collapse and not rows.is_sparse:
            self._collapsing = self._collapsing or Collapsing(
                rows, criterion.quantile, sizes, self._seed
            )
            with serial_blas():
                answer = self._collapsing.solve(summed)
            if answer and rows is problem.rows:
                return answer
            if answer:
                band = Band.empty(problem.spread_out(answer.band.coef, columns))
                band = replace(band, jitter=answer.band.jitter)
                return answer._replace(
                    coef=problem.spread_out(answer.coef, columns), band=band, check=None
                )
            self._collapsing = None
        whole, zero = rows.sample(rows.n, 0), np.zeros(len(columns))
        with serial_blas() if len(columns) < THREADED_COLUMNS else nullcontext():
            step, duals, _ = by_any_matrix(
                whole, whole.y, criterion.quantile, sizes, summed, zero, zero, rows.n_jobs
            )
        coef = problem.spread_out(step + 0.0, columns)
        return Answer.with_no_band(coef, whole.positions, duals)

    def _judged(self, answer: Answer, penalty: Penalty) -> Optimum:
        rows, criterion = self._problem.rows, self._problem.criterion
        check = run_alone(rows, answer.checked(criterion.quantile))
        scale = criterion.factor / rows.total_weight
        self._shortfall = scale * check.gap
        return self._problem.judged(
            penalty, answer.coef, scale * check.loss, scale * check.imbalance, self._shortfall
        )
