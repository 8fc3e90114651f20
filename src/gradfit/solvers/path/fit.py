"""One loss under a penalty: its path over strengths, and a single fit by any solver."""

import copy
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from gradfit.losses.criterion import HUBER, PINBALL, SQUARED, Criterion
from gradfit.options import Options
from gradfit.penalty import Penalty
from gradfit.rows import Rows
from gradfit.rows.base import Columns
from gradfit.runtime.arrays import Floats
from gradfit.solvers.descent import fit as plain
from gradfit.solvers.descent import penalised as descents
from gradfit.solvers.descent.driver import Run, drive
from gradfit.solvers.descent.newton import Newton
from gradfit.solvers.descent.proximal import ProximalMethod
from gradfit.solvers.descent.sample import Sample
from gradfit.solvers.descent.svrg import ProximalSVRG
from gradfit.solvers.descent.textbook import stepping_rows
from gradfit.solvers.path import squared
from gradfit.solvers.path.ridge import ColumnRidge, is_ridge, plane_by_refinement
from gradfit.solvers.path.row_ridge import RowProducts, RowRidge
from gradfit.solvers.problem import Optimum, Problem, Shape, columns_from
from gradfit.solvers.result import Solution
lazy from gradfit.solvers.quantile.penalised import Pinball

# Newton steps at one strength, and those in a row that may fail before it is given up.
MAX_STEPS, MAX_FAILURES = 500, 4
# The last strength of a path beside its first: with more rows than columns, and with fewer.
TALL_END, WIDE_END = 1e-3, 1e-2
# Beside the loss's curvature: the first strength of a ridge path, and the last of its squared part.
RIDGE_START, RIDGE_END = 1e2, 1e-4
# The relative error of a loss from a Gram matrix, with a wide margin.
ROUNDING = 1e-14


class Penalised:
    """`gram` has the rows' mean products if they are known. Only the squared loss uses them."""

    def __init__(
        self,
        rows: Rows,
        criterion: Criterion,
        shape: Shape,
        seed: int,
        tol: float,
        gram: Any = None,
        is_fold: bool = False,
    ) -> None:
        self._seed, self.tol, self.gram = seed, tol, gram
        self._columns: Columns = (
            rows.columns() if gram is None else columns_from(gram, rows.has_intercept)
        )
        self.problem = Problem(rows, criterion, shape, self._columns, is_fold)

    @cached_property
    def _targets(self) -> Sample:
        rows = self.problem.rows
        bare = rows.target_only()
        return Sample(
            bare.recentred(bare.centres, rows.y_centre), plain.SAMPLE_MORE, self._seed, None, True
        )

    @cached_property
    def _start(self) -> tuple[Floats, float]:
        """A plane with no slopes, and its typical residual."""
        problem, targets = self.problem, self._targets
        coef, y = np.zeros(problem.rows.width), targets.subset.y
        if problem.rows.has_intercept:
            coef[0] = targets.quantile(y, problem.criterion.quantile)
        return coef, targets.spread(y - coef[:1].sum() * problem.rows.has_intercept)

    def alphas(self, count: int, end: float | None) -> Floats:
        """Evenly spaced in their logarithms, down from the least that zeroes every slope."""
        problem, shape, rows = self.problem, self.problem.shape, self.problem.rows
        held = problem.usable & ~problem.free
        first = last = 0.0
        if shape.l1_ratio and held.any():
            (null,) = self._path(problem.without_slopes(), [0.0])
            strengths = problem.unit.strength(null.pull)[held] / problem.unit.absolute[held]
            first = max(float(strengths.max()), 0.0) * (1 + 1e-12)
            last = first * (TALL_END if rows.n >= rows.width else WIDE_END)
        if shape.l1_ratio < 1 and held.any():
            # The squared part has other units, and must end weak whatever those of y are.
            bend = Newton(problem, self._start[1]).usual_curvature(problem.criterion)
            even = bend * problem.spreads[held] ** 2 / problem.unit.squared[held]
            first = first or RIDGE_START * float(even.max())
            last = min(last or math.inf, RIDGE_END * float(np.median(even)))
        first = first or 1.0
        return np.geomspace(first, first * end if end else last or first * TALL_END, count)

    def path(self, alphas: Sequence[float]) -> Iterator[Optimum]:
        return self._path(self.problem, alphas)

    def planes(self, alphas: Sequence[float]) -> Floats:
        """The path's coefficients alone, which is quicker where they need no proof."""
        if self.gram is None:
            return np.array([optimum.coef for optimum in self.path(alphas)])
        return self._from_gram(self.problem, alphas)

    @cached_property
    def row_products(self) -> RowProducts | None:
        """Of a ridge that is best solved from them."""
        problem = self.problem
        wanted = problem.criterion.kind == SQUARED and self.gram is None and is_ridge(problem, [1])
        return RowProducts(problem) if wanted and RowProducts.suit(problem) else None

    @cached_property
    def _ridge(self) -> ColumnRidge | None:
        suits = ColumnRidge.suits(self.problem, self.gram)
        return ColumnRidge(self.problem, self.gram) if suits else None

    def _from_gram(self, problem: Problem, alphas: Sequence[float]) -> Floats:
        ridge = self._ridge if is_ridge(problem, alphas) else None
        if ridge and (planes := ridge.planes(alphas, self.tol)) is not None:
            return planes
        return squared.planes_from_gram(problem, self.gram, alphas, self.tol)

    def _ridge_from_rows(self, alphas: Sequence[float]) -> tuple[Floats, Floats, Floats] | None:
        """Its planes, with their losses and pulls."""
        problem, planes = self.problem, None
        if self.row_products:
            return RowRidge(self.row_products, problem).surveyed(alphas, self.tol)
        if self._ridge:
            planes = self._ridge.planes(alphas, self.tol)
        elif len(alphas) == 1:
            planes = plane_by_refinement(problem, alphas[0])
        if planes is None:
            return None
        return planes, *problem.rows.survey(problem.criterion, planes, True)

    def _path(self, problem: Problem, alphas: Sequence[float]) -> Iterator[Optimum]:
        if not problem.y_size and problem.criterion.kind in (SQUARED, HUBER, PINBALL):
            zero = np.zeros(problem.rows.width)  # Every centred y is zero.
            yield from (Optimum(zero, 0.0, 0.0, 0.0, zero) for _ in alphas)
            return
        if problem.criterion.kind == PINBALL:
            yield from map(Pinball(problem, self._seed, self.tol).solve, alphas)
            return
        first = self._squared(problem, alphas) if problem.criterion.kind == SQUARED else iter(())
        newton, last = None, None
        for alpha in alphas:
            optimum = next(first, None)
            if optimum is None or optimum.gap > self.tol:
                newton = newton or Newton(problem, self._start[1], self.tol)
                optimum = self._by_newton(newton, problem.unit.times(alpha), optimum or last)
            yield (last := optimum)

    def _squared(self, problem: Problem, alphas: Sequence[float]) -> Iterator[Optimum]:
        if self.gram is not None:
            planes = self._from_gram(problem, alphas)
            losses, pulls = squared.survey_gram(self.gram, planes)
            # A loss that is a small difference of large products is taken from the rows instead.
            if (ROUNDING * (np.abs(planes) @ problem.sizes) ** 2 > self.tol * losses).any():
                losses, pulls = problem.rows.survey(problem.criterion, planes, True)
        elif is_ridge(problem, alphas) and (found := self._ridge_from_rows(alphas)):
            planes, losses, pulls = found
        else:
            if not problem.takes_coordinates:
                yield from squared.squared_path(problem, alphas)
            return
        for alpha, coef, loss, pull in zip(alphas, planes, losses.tolist(), pulls, strict=True):
            yield problem.judged(problem.unit.times(alpha), coef, loss, pull)

    def _by_newton(self, newton: Newton, penalty: Penalty, near: Optimum | None) -> Optimum:
        criterion = newton.problem.criterion
        stand_in = criterion if near and not criterion.has_kink else newton.first_stand_in()
        newton.forget_curvature()
        with np.errstate(all="ignore"):
            point, failures = newton.at(near.coef if near else self._start[0], stand_in, penalty), 0
            for _ in range(MAX_STEPS):
                if point.real.gap <= self.tol or failures == MAX_FAILURES:
                    break
                point, length = newton.step(point, penalty)
                failures = 0 if length else failures + 1
        return point.real

    def descent(
        self,
        alpha: float,
        options: Options,
        start: Floats | None,
        validation: Rows | None,
        tol: float,
    ) -> Solution:
        """Its loss is the objective, penalty included."""
        problem, penalty, spread = self.problem, self.problem.unit.times(alpha), self._start[1]
        if options.learning_rate != "auto":
            problem = copy.copy(problem)
            problem.rows, scales = stepping_rows(
                problem.rows, self._columns if options.standardize else None
            )
            objective = descents.Objective(Newton(problem, spread), penalty, self._targets)
            # Momentum makes a steady pull count for more, and the penalty must keep up.
            stronger = penalty.times(1 / (1 - options.momentum))
            return plain.fixed_rate_descent(
                objective, scales, options, start, validation, penalty=stronger
            )
        rows = problem.rows
        coef = self._start[0] if start is None else rows.centred(start) * problem.usable
        coef = np.where(penalty.positive, np.maximum(coef, 0), coef)
        method: ProximalMethod = Newton(problem, spread, tol)
        max_iter = options.max_iter or plain.EPOCHS
        if options.solver in ("sgd", "minibatch"):
            method = ProximalSVRG(problem, spread, plain.automatic_stride(options, rows.n))
            max_iter = plain.epoch_limit(options, rows.n)
        point = method.at(coef, method.first_stand_in(), penalty)
        steps = descents.epochs(method, point, penalty)
        run = Run(steps, coef, max_iter, 0.0 if options.tol == 0 else tol)
        return drive(run, descents.Objective(method, penalty, self._targets), options, validation)
