"""From rows and options to penalised fits and paths, with alpha chosen by cross-validation."""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gradfit.errors import OptionError
from gradfit.losses.criterion import PINBALL, SQUARED, USER, Criterion
from gradfit.options import Options
from gradfit.rows import Rows
from gradfit.runtime.arrays import Floats
from gradfit.runtime.compiled.threads import map_tasks, serial_blas, serial_blas_for
from gradfit.runtime.progress import progress_bar
from gradfit.solvers.descent import fit as descents
from gradfit.solvers.linalg.tiled import tiled_gram
from gradfit.solvers.path.fit import Penalised
from gradfit.solvers.path.folds import Folds, folds_of, tests_each_row_once
from gradfit.solvers.path.record import Path
from gradfit.solvers.path.ridge import is_ridge
from gradfit.solvers.path.row_ridge import RowRidge
from gradfit.solvers.path.squared import sparse_gram, survey_gram, whole_gram_maker
from gradfit.solvers.problem import FEW_COLUMNS, Optimum, Shape
from gradfit.solvers.quantile.outliers import comparable_losses
from gradfit.solvers.result import Solution
from gradfit.solvers.solve import (
    EXACT_TOLERANCE,
    Fitted,
    as_fit,
    checked_start,
    is_direct,
    warn_if_short,
)

# An automatic width comes from an unpenalised median, if there are so many rows for each column,
# and no more than so many columns. Otherwise it comes from y alone.
MEDIAN_ROWS_EACH, MEDIAN_COLUMNS = 5, 500
LEAST_WIDTH = 1e-5  # Beside the spread of y.
# The gap that is enough for a fold's fit, if it is found by steps.
FOLD_TOLERANCE = 1e-6
# The most values that the folds' own Gram matrices may hold, and those of their training rows.
FOLD_GRAM_VALUES, KEPT_VALUES = 50_000_000, 25_000_000
# With less than this share of a column's squares, a fold's training rows would lose too many digits
# if their Gram matrix were found by subtraction.
LEAST_SHARE = 1e-6
# Beside the last strength of an automatic path, those that are tried beyond it. With few rows for
# each column the far ones would interpolate, so only the first is.
BEYOND, TALL_ROWS_EACH = np.array([1e-1, 1e-2, 1e-4, 1e-8]), 5
# The share of the validation loss that they must save, and the shortest that a path's end gets.
WORTH_EXTENDING, LEAST_END = 1e-3, 1e-12

Score = tuple[Floats, float]  # A fold's mean loss at each strength, and its weight.
Scorer = Callable[[list[float]], Score]


def fit_penalised(
    rows: Rows,
    options: Options,
    criteria: list[Criterion],
    validation: Rows | None,
    starts: Floats | None,
) -> Fitted:
    folds = folds_of(rows, options.cv, options.seed) if options.alpha == "cv" else []
    fits = []
    for k, (quantile, criterion) in enumerate(zip(options.quantiles, criteria, strict=True)):
        began, before = time.perf_counter(), rows.passes
        search = Search(rows, criterion, options, folds, bool(folds))
        path, optimum = search.validated() if folds else (None, None)
        alpha = float(options.alpha if path is None else path.alpha or 0)
        problem, criterion = search.solver.problem, search.criterion
        if is_direct(options):
            with search.quiet_blas():
                optimum = optimum or next(search.solver.path([alpha]))
                solution = Solution(optimum.uncentred(rows), optimum.objective, optimum.gap)
                penalty = problem.unit.times(alpha).value(solution.coef)
            tol, loss = search.tol, optimum.loss
        else:
            start = checked_start(options.start if starts is None else starts[k], rows)
            tol, loss = descents.tolerance(criterion, options), None
            with np.errstate(all="ignore"), serial_blas():  # Overflow is reported as divergence.
                solution = search.solver.descent(alpha, options, start, validation, tol)
                penalty = problem.unit.times(alpha).value(solution.coef)
        passes = rows.passes - before
        fit = as_fit(solution, rows, quantile, criterion, tol, passes, began, validation)
        warn_if_short(fit, solution, options, tol)
        loss = fit.loss - penalty if loss is None else loss
        fits.append(replace(fit, loss=loss, alpha=alpha, penalty=penalty, path=path))
    constant = ~problem.usable[rows.has_intercept :]
    return Fitted(fits, constant, None, rows.centres, rows.y_centre)


class Search:
    """One loss on one set of rows. `many` says that it will be fitted at many strengths."""

    def __init__(
        self, rows: Rows, criterion: Criterion, options: Options, folds: Folds, many: bool
    ) -> None:
        self._rows, self._options, self._folds = rows, options, folds
        self._shape = Shape(
            float(options.l1_ratio),
            _checked_weights(options.penalty_weights, rows.width - rows.has_intercept),
            bool(options.positive),
            bool(options.standardize),
        )
        self.criterion = criterion = _completed(criterion, rows, options)
        exact = criterion.kind in (SQUARED, PINBALL)
        usual = descents.ROUGH_TOLERANCE if criterion.has_kink else descents.SMOOTH_TOLERANCE
        given = options.tol if options.solver == options.learning_rate == "auto" else None
        self.tol = float(given or (EXACT_TOLERANCE if exact else usual))
        self._tests: list[Floats] = []
        self._test_weights: list[float] = []
        self._tests_add_up = False
        ridge = criterion.kind == SQUARED and not (options.l1_ratio or options.positive)
        # A ridge's folds can answer for further strengths with little more work.
        side = min(rows.n, rows.width)
        self._keeps_scorers = ridge and not rows.is_sparse and len(folds) * side**2 < KEPT_VALUES
        self._scorers: dict[int, Scorer] = {}
        squared = criterion.kind == SQUARED
        self._gram_of = whole_gram_maker(rows, many, ridge, bool(folds)) if squared else None
        with serial_blas() if self._gram_of is tiled_gram else nullcontext():
            gram = self._gram_of and self._whole_gram(self._gram_of) / rows.total_weight
        self.solver = Penalised(rows, criterion, self._shape, options.seed, self.tol, gram)

    def _whole_gram(self, gram_of: Callable[[Rows], Any]) -> Any:
        """The folds' own are found on the way, and often add up to it."""
        rows, folds = self._rows, self._folds
        size = rows.n if gram_of is sparse_gram else rows.width**2
        if not folds or len(folds) * size > FOLD_GRAM_VALUES:
            return gram_of(rows)
        tests = [fold.testing(rows) for fold in folds]
        self._tests = list(rows.together([partial(gram_of, one) for one in tests]))
        self._test_weights = [one.total_weight for one in tests]
        self._tests_add_up = tests_each_row_once(folds, rows.n)
        return sum(self._tests) if self._tests_add_up else gram_of(rows)

    def quiet_blas(self) -> AbstractContextManager[None]:
        """Between passes, BLAS's idle threads would spin on the cores that the kernels need."""
        if self.criterion.kind == PINBALL:
            return nullcontext()
        return serial_blas_for(self._rows.n, self._rows.width)

    def alphas(self) -> Floats:
        options = self._options
        if np.iterable(options.alphas):
            return np.sort(np.array(options.alphas, np.float64))[::-1]
        with self.quiet_blas():
            return self.solver.alphas(int(options.alphas), options.alpha_min_ratio)

    def path(self, alphas: Floats) -> tuple[Path, list[Optimum]]:
        rows, optima = self._rows, []
        with progress_bar("Path", len(alphas), False) as advance, self.quiet_blas():
            for optimum in self.solver.path(alphas.tolist()):
                optima.append(optimum._replace(pull=np.empty(0)))
                advance(1)
            planes = rows.uncentred(np.array([optimum.coef for optimum in optima]))
        for plane, optimum in zip(planes, optima, strict=True):
            if optimum.rounded is not None:
                plane[:] = optimum.rounded
        losses, gaps = np.array([(optimum.loss, optimum.gap) for optimum in optima]).T
        intercepts = planes[:, 0] if rows.has_intercept else np.zeros(len(alphas))
        return Path(alphas, planes[:, rows.has_intercept :], intercepts, losses, gaps), optima

    def validated(self) -> tuple[Path, Optimum]:
        """The path with its validation curve, and the fit at the alpha that it chooses."""
        alphas = self.alphas()
        means, errors = self._curve(alphas)
        while (end := self._better_end(alphas, means, errors)) is not None:
            alphas = np.geomspace(alphas[0], end, len(alphas))
            means, errors = self._curve(alphas)
        path, optima = self.path(alphas)
        best = int(means.argmin())
        # Of losses that differ only by rounding, the strongest penalty's is taken.
        limit = (
            means[best] + 1e-12 * abs(means[best]) + (errors[best] if self._options.one_se else 0)
        )
        best = int(np.argmax(means <= limit))
        alpha = float(path.alphas[best])
        return replace(
            path, validation_losses=means, validation_errors=errors, alpha=alpha
        ), optima[best]

    def _curve(self, alphas: Floats) -> tuple[Floats, Floats]:
        """The mean validation losses, and their standard errors."""
        count, shown, scores = len(self._folds), bool(self._options.verbose), []
        tasks = [partial(self._validate, k, alphas.tolist()) for k in range(count)]
        with progress_bar("Cross-validation", count, shown) as advance, self.quiet_blas():
            for score in self._run(tasks):
                scores.append(score)
                advance(1)
        losses, weights = map(np.array, zip(*scores, strict=True))
        means = np.average(losses, axis=0, weights=weights)
        with np.errstate(over="ignore"):  # A fold may extrapolate wildly.
            variances = np.average((losses - means) ** 2, axis=0, weights=weights)
        return means, np.sqrt(variances / max(count - 1, 1))

    def _run(self, tasks: Sequence[Callable[[], Score]]) -> Iterable[Score]:
        """Folds that need only their Gram matrices have no passes to share or to thread."""
        rows = self._rows
        split = self._tests_add_up and all(fold.is_split for fold in self._folds)
        if split and rows.width > FEW_COLUMNS:
            return map_tasks(lambda k: tasks[k](), len(tasks), rows.n_jobs)
        return rows.together(tasks)

    def _better_end(self, alphas: Floats, means: Floats, errors: Floats) -> float | None:
        """Where an automatic path should end, if it stops short of better fits.

        One strong column sets the first alpha, and the others may come in far below it.
        """
        options, rows, least = self._options, self._rows, LEAST_END * alphas[0]
        given = np.iterable(options.alphas) or options.alpha_min_ratio or len(alphas) == 1
        tall = rows.n >= TALL_ROWS_EACH * rows.width
        if given or alphas[-1] < 10 * least or not (tall or means.argmin() == len(means) - 1):
            return None
        beyond = alphas[-1] * (BEYOND if tall else BEYOND[:1])
        losses, margin = self._curve(beyond)[0], 1 + WORTH_EXTENDING
        # Fits close to interpolation are slow, so a gain that could be noise is not worth them.
        if margin * losses.min() >= means.min() - (0 if tall else errors[-1]):
            return None
        return max(float(beyond[np.argmax(losses <= margin * losses.min())]) / 10, least)

    def _validate(self, k: int, alphas: list[float]) -> Score:
        score = self._scorers.get(k) or self._scorer(k)
        if self._keeps_scorers:
            self._scorers[k] = score
        return score(alphas)

    def _scorer(self, k: int) -> Scorer:
        """Scaling comes from the fold's training rows alone."""
        rows, fold, criterion = self._rows, self._folds[k], self.criterion
        tol = max(self.tol, FOLD_TOLERANCE * (criterion.kind != PINBALL))
        solver_for = partial(
            Penalised,
            criterion=criterion,
            shape=self._shape,
            seed=self._options.seed,
            tol=tol,
            is_fold=True,
        )
        if self._tests and self._gram_of:
            test, weight = self._tests[k], self._test_weights[k]
            solver = solver_for(rows, gram=self._training_gram(k, self._gram_of))
            return lambda alphas: (survey_gram(test, solver.planes(alphas))[0] / weight, weight)
        train, rest = fold.training(rows), fold.testing(rows)
        solver = solver_for(train, gram=self._gram_of and self._gram_of(train) / train.total_weight)
        whole, problem = self.solver.row_products, solver.problem
        ridge = RowRidge(whole, problem) if whole and is_ridge(problem, [1]) else None

        def score(alphas: list[float]) -> Score:
            losses = ridge.losses(rest, alphas, tol) if ridge and min(alphas) > 0 else None
            if losses is None:
                losses = comparable_losses(rest, criterion, solver.planes(alphas))
            return losses, rest.total_weight

        return score

    def _training_gram(self, k: int, gram_of: Callable[[Rows], Any]) -> Any:
        """The mean products of a fold's training rows, from its test rows' where that will do."""
        rows, fold, tests, weights = self._rows, self._folds[k], self._tests, self._test_weights
        if fold.is_split:
            gram = self.solver.gram * rows.total_weight
            least = LEAST_SHARE * gram.diagonal()
            gram -= tests[k]
            if (gram.diagonal() >= least).all():
                gram /= rows.total_weight - weights[k]
                return gram
            if self._tests_add_up:
                return sum(tests[:k] + tests[k + 1 :]) / sum(weights[:k] + weights[k + 1 :])
        return gram_of(train := fold.training(rows)) / train.total_weight


def _completed(criterion: Criterion, rows: Rows, options: Options) -> Criterion:
    if not (criterion.needs_width or criterion.kind == USER):
        return criterion
    narrow = rows.width <= min(rows.n / MEDIAN_ROWS_EACH, MEDIAN_COLUMNS)
    rows = rows if narrow and criterion.kind != USER else rows.target_only()
    sample = descents.draw_sample(rows, criterion, options, True)
    found = descents.completed(criterion, rows.n, sample, options.seed)
    if not criterion.needs_width:
        return found
    # A perfect fit has no width to speak of, but its penalised one has residuals.
    return replace(found, width=max(found.width, LEAST_WIDTH * sample.spread(sample.subset.y)))


def _checked_weights(given: object, p: int) -> Floats:
    if given is None:
        return np.ones(p)
    try:
        weights = np.array(given, np.float64)
    except TypeError, ValueError:
        weights = np.empty(0)
    if weights.shape != (p,) or not (np.isfinite(weights) & (weights >= 0)).all():
        raise OptionError(
            f"penalty_weights must be {p:,} finite numbers from 0, one for each column."
        )
    return weights
