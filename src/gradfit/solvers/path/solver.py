"""The optima of one penalised problem at many strengths, each started from the one before."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from threading import Event
from typing import Any, Self

import numpy as np

from gradfit.errors import OptionError
from gradfit.losses.families import PINBALL, SQUARED
from gradfit.losses.function import LossFunction
from gradfit.options import PenaltyOptions, Spec
from gradfit.penalty import Penalty, PenaltyShape
from gradfit.rows import Rows, centre_coef, target_only
from gradfit.runtime.arrays import Floats
from gradfit.runtime.progress import progress_bar
from gradfit.runtime.threads import map_tasks, serial_blas_for
from gradfit.solvers.descent.driver import ROUGH_TOLERANCE, SMOOTH_TOLERANCE
from gradfit.solvers.descent.objective import Objective
from gradfit.solvers.descent.pilot import PilotSample, complete_penalised_loss
from gradfit.solvers.descent.proximal import typical_curvature
from gradfit.solvers.descent.proximal_newton import ProximalNewton
from gradfit.solvers.fit import PenaltyPath
from gradfit.solvers.path.gram import (
    Gram,
    coefs_from_gram,
    column_stats,
    evaluate_gram,
    working_set_path,
)
from gradfit.solvers.path.ridge import ColumnRidge, RowProducts, RowRidge, ridge_by_refinement
from gradfit.solvers.penalised_problem import Optimum, PenalisedProblem
from gradfit.solvers.quantile.exact import exact_quantiles
from gradfit.solvers.quantile.tableau import Tableau
from gradfit.solvers.quantile.working_set import simplex_path
from gradfit.solvers.solution import EXACT_TOLERANCE

# A path ends at this share of its first strength, or at the second with fewer rows than columns.
TALL_END, WIDE_END = 1e-3, 1e-2
# Relative to the loss's curvature, a ridge path starts and any squared penalty ends at these.
RIDGE_START, RIDGE_END = 1e2, 1e-4
# This bounds the relative error of a loss that is computed from a Gram matrix.
GRAM_ROUNDING = 1e-14
# Simplex paths run side by side from this many columns, under which threads would only queue for
# Python, and up to so many values, since each path may copy its rows.
THREADED_WIDTH, THREADED_VALUES = 24, 10_000_000


class PathSolver:
    """`gram` has the rows' mean products, if they are known. Only least squares uses it."""

    def __init__(
        self,
        rows: Rows,
        criterion: LossFunction,
        shape: PenaltyShape,
        tol: float,
        seed: int = 0,
        gram: Gram | None = None,
        is_fold: bool = False,
    ) -> None:
        self.tol, self._seed, self._gram, self._abandoned = tol, seed, gram, Event()
        self.stats = rows.column_stats() if gram is None else column_stats(gram, rows.has_intercept)
        self.problem = PenalisedProblem(rows, criterion, shape, self.stats, is_fold)

    @classmethod
    def for_spec(cls, rows: Rows, criterion: LossFunction, spec: Spec, gram: Gram | None) -> Self:
        penalty, options = spec.penalty, spec.solver
        shape = PenaltyShape(
            float(penalty.l1_ratio),
            _checked_weights(penalty.penalty_weights, rows.width - rows.has_intercept),
            bool(penalty.positive),
            bool(options.standardize),
        )
        criterion, tol = complete_penalised_loss(criterion, rows, spec), EXACT_TOLERANCE
        if criterion.family not in (SQUARED, PINBALL):
            tol = ROUGH_TOLERANCE if criterion.has_kink else SMOOTH_TOLERANCE
        # If the user chose a descent, `tol` is for that, and the path only chooses its alpha.
        if options.tol and options.solver == options.learning_rate == "auto":
            tol = float(options.tol)
        return cls(rows, criterion, shape, tol, spec.run.seed, gram)

    def for_fold(self, rows: Rows, tol: float, gram: Gram | None) -> PathSolver:
        """Return a solver that takes its scaling from a fold's training rows alone."""
        criterion, shape = self.problem.criterion, self.problem.shape
        solver = PathSolver(rows, criterion, shape, tol, self._seed, gram, is_fold=True)
        solver._abandoned = self._abandoned
        return solver

    def leaves_cores_idle(self, steps: int) -> bool:
        """Tell whether a path is serial work on little memory, so that several can run at once."""
        problem, rows, traits = self.problem, self.problem.rows, self.problem.rows.traits
        return (
            problem.criterion.family is PINBALL
            and Tableau.suits(problem, steps)
            and (traits.in_memory or traits.dense_is_costly)
            and THREADED_WIDTH <= rows.width <= THREADED_VALUES // rows.n
        )

    def in_threads(self, tasks: Sequence[Callable[[], Any]]) -> list[Any]:
        """Run paths of this solver and its folds. If one is interrupted, the others stop soon."""

        def run(k: int) -> Any:
            try:
                return tasks[k]()
            except CancelledError:
                return None
            except BaseException:
                self._abandoned.set()
                raise

        return map_tasks(run, len(tasks), self.problem.rows.n_jobs, self._abandoned)

    def objective(self, alpha: float, rows: Rows) -> Objective:
        """Return what a descent minimises on the problem's rows, which may have other centres."""
        return Objective(rows, self.problem.criterion, self._targets, self.problem, alpha)

    @cached_property
    def _targets(self) -> PilotSample:
        return PilotSample(target_only(self.problem.rows), self._seed)

    def limited_blas(self) -> AbstractContextManager[None]:
        """Keep BLAS's idle threads off the cores. The quantile solver sees to that by itself."""
        rows, is_quantile = self.problem.rows, self.problem.criterion.family is PINBALL
        return nullcontext() if is_quantile else serial_blas_for(rows.n, rows.width)

    def alphas(self, options: PenaltyOptions) -> Floats:
        """Return the given strengths in descending order, or so many on a logarithmic grid."""
        if np.iterable(options.alphas):
            return np.sort(np.array(options.alphas, np.float64))[::-1]
        with self.limited_blas():
            first, last = self._alpha_range()
        last = first * options.alpha_min_ratio if options.alpha_min_ratio else last
        return np.geomspace(first, last, int(options.alphas))

    def _alpha_range(self) -> tuple[float, float]:
        """Return the least strength that zeroes every slope, and a weak one to end on."""
        problem, rows, penalised = self.problem, self.problem.rows, self.problem.penalised
        unit, first, last = problem.unit, 0.0, 0.0
        if problem.shape.l1_ratio and penalised.any():
            null = next(self._optima(problem.without_slopes(), [0.0]))
            entries = unit.strength(null.neg_gradient)[penalised] / unit.absolute[penalised]
            first = max(float(entries.max()), 0.0) * (1 + 1e-12)
            last = first * (TALL_END if rows.n >= rows.width else WIDE_END)
        if problem.shape.l1_ratio < 1 and penalised.any():
            # The squared part has other units, and must end weak whatever those of y are.
            curvature = typical_curvature(problem.criterion, self.objective(0.0, rows).spread)
            balanced = curvature * problem.spreads[penalised] ** 2 / unit.squared[penalised]
            first = first or RIDGE_START * float(balanced.max())
            last = min(last or math.inf, RIDGE_END * float(np.median(balanced)))
        first = first or 1.0
        return first, last or first * TALL_END

    def optimum(self, alpha: float) -> Optimum:
        with self.limited_blas():
            return next(self._optima(self.problem, [alpha]))

    def trace(self, alphas: Floats) -> tuple[PenaltyPath, list[Optimum]]:
        """Return the path in the user's units, and its optima without their gradients."""
        rows, optima = self.problem.rows, []
        with progress_bar("Path", len(alphas), False) as advance, self.limited_blas():
            for optimum in self._optima(self.problem, alphas.tolist()):
                optima.append(optimum._replace(neg_gradient=np.empty(0)))
                advance(1)
        coefs = np.array([optimum.uncentred(rows) for optimum in optima])
        intercepts = coefs[:, 0] if rows.has_intercept else np.zeros(len(alphas))
        losses, gaps = np.array([(optimum.loss, optimum.gap) for optimum in optima]).T
        return PenaltyPath(alphas, coefs[:, rows.has_intercept :], intercepts, losses, gaps), optima

    def coefs(self, alphas: Sequence[float]) -> Floats:
        """Return only the centred coefficients, which is quicker where they need no proof."""
        problem, criterion = self.problem, self.problem.criterion
        if self._gram is not None:
            return self._from_gram(problem, self._gram, alphas)
        if criterion.family is PINBALL:
            penalties = self._pinball_penalties(problem, alphas)
            coefs = simplex_path(problem, criterion.quantile, penalties, len(alphas), self.tol)
            if coefs is not None:
                return coefs
        return np.array([optimum.coef for optimum in self._optima(problem, alphas)])

    def _optima(self, problem: PenalisedProblem, alphas: Sequence[float]) -> Iterator[Optimum]:
        rows, criterion, family = problem.rows, problem.criterion, problem.criterion.family
        if not problem.y_size and family.least_at_zero:  # Every centred y is zero.
            zero = np.zeros(rows.width)
            yield from (Optimum(zero, 0.0, 0.0, 0.0, zero) for _ in alphas)
            return
        if family is PINBALL:
            yield from self._quantile(problem, alphas)
            return
        # Newton's method takes any other loss, and any strength that least squares leaves unproved.
        direct = self._least_squares(problem, alphas) if family is SQUARED else iter(())
        newton, start = None, None
        for alpha in alphas:
            optimum = next(direct, None)
            if optimum is None or optimum.gap > self.tol:
                objective = Objective(rows, criterion, self._targets, problem, alpha)
                newton = newton or ProximalNewton(objective, self.tol)
                optimum = newton.minimise(objective, optimum.coef if optimum else start)
            start = optimum.coef
            yield optimum

    def _pinball_penalties(
        self, problem: PenalisedProblem, alphas: Sequence[float]
    ) -> Iterator[Penalty]:
        """The absolute loss is twice a pinball loss, so its penalty is halved."""
        for alpha in alphas:
            if self._abandoned.is_set():
                raise CancelledError
            yield problem.unit.times(alpha / problem.criterion.factor)

    def _quantile(self, problem: PenalisedProblem, alphas: Sequence[float]) -> Iterator[Optimum]:
        levels, factor, fit = [problem.criterion.quantile], problem.criterion.factor, None
        for penalty in self._pinball_penalties(problem, alphas):
            (fit,) = exact_quantiles(
                problem.rows,
                problem,
                levels,
                self.tol,
                self._seed,
                penalty=penalty,
                warm_start=fit,
                steps=len(alphas),
            )
            loss, objective = factor * fit.loss, factor * (fit.loss + penalty.value(fit.coef))
            yield Optimum(
                centre_coef(problem.rows, fit.coef),
                loss,
                objective,
                fit.gap,
                factor * fit.neg_gradient,
                fit.coef,
            )

    def _least_squares(
        self, problem: PenalisedProblem, alphas: Sequence[float]
    ) -> Iterator[Optimum]:
        """Yield the optima, for as many of the strengths as a direct method can manage."""
        if self._gram is not None:
            coefs = self._from_gram(problem, self._gram, alphas)
            losses, neg_gradients = evaluate_gram(self._gram, coefs)
            # A loss that is a small difference of large products is taken from the rows instead.
            if (GRAM_ROUNDING * (np.abs(coefs) @ problem.sizes) ** 2 > self.tol * losses).any():
                losses, neg_gradients = problem.rows.evaluate_many(problem.criterion, coefs, True)
        elif problem.is_ridge and min(alphas) > 0 and (found := self._ridge_from_rows(alphas)):
            coefs, losses, neg_gradients = found
        else:
            if not problem.suits_sweeps:
                yield from working_set_path(problem, alphas)
            return
        for alpha, *solved in zip(alphas, coefs, losses.tolist(), neg_gradients, strict=True):
            yield problem.with_gap(problem.unit.times(alpha), *solved)

    def _from_gram(self, problem: PenalisedProblem, gram: Gram, alphas: Sequence[float]) -> Floats:
        ridge = self._column_ridge if problem.is_ridge and min(alphas) > 0 else None
        if ridge and (coefs := ridge.coefs(alphas, self.tol)) is not None:
            return coefs
        return coefs_from_gram(problem, gram, alphas, self.tol)

    def _ridge_from_rows(self, alphas: Sequence[float]) -> tuple[Floats, Floats, Floats] | None:
        """Return the coefficients, their losses and their negative gradients."""
        problem, coefs = self.problem, None
        if self.row_products:
            return RowRidge(self.row_products, problem).evaluated(alphas, self.tol)
        if self._column_ridge:
            coefs = self._column_ridge.coefs(alphas, self.tol)
        elif len(alphas) == 1:
            coefs = ridge_by_refinement(problem, alphas[0])
        if coefs is None:
            return None
        return coefs, *problem.rows.evaluate_many(problem.criterion, coefs, True)

    @cached_property
    def row_products(self) -> RowProducts | None:
        """The rows' products with one another, if this is a ridge that is best solved from them."""
        suits = self._gram is None and self.problem.is_ridge and RowProducts.suit(self.problem)
        return RowProducts(self.problem) if suits else None

    @cached_property
    def _column_ridge(self) -> ColumnRidge | None:
        suits = ColumnRidge.suits(self.problem, self._gram)
        return ColumnRidge(self.problem, self._gram) if suits else None


def _checked_weights(given: Any, count: int) -> Floats:
    if given is None:
        return np.ones(count)
    try:
        weights = np.array(given, np.float64)
    except TypeError, ValueError:
        weights = np.empty(0)
    if weights.shape != (count,) or not (np.isfinite(weights) & (weights >= 0)).all():
        raise OptionError(
            f"penalty_weights must be {count:,} finite numbers from 0, one for each column."
        )
    return weights
