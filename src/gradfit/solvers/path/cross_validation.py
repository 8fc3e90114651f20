"""Choose the strength of a penalty by its loss on held-out folds."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from threading import Lock
from typing import NamedTuple

import numpy as np

from gradfit.losses.families import PINBALL
from gradfit.losses.function import LossFunction
from gradfit.options import Spec
from gradfit.rows import Rows
from gradfit.runtime.arrays import Floats
from gradfit.runtime.progress import Advance, progress_bar
from gradfit.runtime.threads import map_tasks, serial_blas
from gradfit.solvers.fit import PenaltyPath
from gradfit.solvers.path.folds import Folds
from gradfit.solvers.path.gram import Grams, evaluate_gram
from gradfit.solvers.path.ridge import RowRidge
from gradfit.solvers.path.solver import PathSolver
from gradfit.solvers.penalised_problem import FEW_COLUMNS, Optimum
from gradfit.solvers.quantile.outliers import comparable_losses

# This gap is enough for the fit of a fold, unless that fit is an exact quantile.
FOLD_TOLERANCE = 1e-6
# The folds of a ridge keep their decompositions if those hold up to this many values in all.
KEPT_VALUES = 25_000_000
# These shares of the last strength of an automatic path are tried too. With under 5 rows for each
# column the far ones would interpolate, so only the first is tried.
WEAKER_SHARES, TALL_ROWS_EACH = np.array([1e-1, 1e-2, 1e-4, 1e-8]), 5
# A path is extended if that saves this share of the validation loss.
WORTH_EXTENDING = 1e-3
# No path is extended past this share of its first strength.
MIN_END = 1e-12


class Choice(NamedTuple):
    """A strength, with the path and the optimum if cross-validation found those on its way."""

    solver: PathSolver
    alpha: float
    path: PenaltyPath | None = None
    optimum: Optimum | None = None


# A fold's score is its test rows' mean loss at each strength, and their weight.
type _Score = tuple[Floats, float]
type _Scorer = Callable[[list[float]], _Score]
# This fits the path to all the rows, the first time that it is called.
type _Trace = Callable[[], object]


def choose_alpha(rows: Rows, criterion: LossFunction, spec: Spec, folds: Folds) -> Choice:
    """Cross-validate the strength, or take the given one if there are no folds."""
    grams = Grams(rows, criterion, spec.penalty, for_path=bool(folds), folds=folds)
    solver = PathSolver.for_spec(rows, criterion, spec, grams.whole)
    if not folds:
        return Choice(solver, float(spec.penalty.alpha))
    validation, alphas = _Validation(solver, grams, folds, spec), solver.alphas(spec.penalty)
    while True:
        trace = cache(partial(solver.trace, alphas))
        means, errors, end = validation.search(alphas, trace)
        if end is None:
            break
        alphas = np.geomspace(alphas[0], end, len(alphas))
    # Of losses that differ only by rounding, that of the strongest penalty is taken.
    best = int(means.argmin())
    limit = means[best] + 1e-12 * abs(means[best]) + (errors[best] if spec.penalty.one_se else 0)
    chosen = int(np.argmax(means <= limit))
    (path, optima), alpha = trace(), float(alphas[chosen])
    path = replace(path, validation_losses=means, validation_errors=errors, alpha=alpha)
    return Choice(solver, alpha, path, optima[chosen])


class _Validation:
    def __init__(self, solver: PathSolver, grams: Grams, folds: Folds, spec: Spec) -> None:
        self._solver, self._grams, self._folds, self._spec = solver, grams, folds, spec
        self._rows = rows = solver.problem.rows
        # The folds of a ridge can answer for further strengths with little more work.
        is_small = len(folds) * min(rows.n, rows.width) ** 2 < KEPT_VALUES
        self._keeps_scorers = (
            solver.problem.is_ridge and is_small and not rows.traits.dense_is_costly
        )
        self._scorers: dict[int, _Scorer] = {}

    def search(self, alphas: Floats, trace: _Trace) -> tuple[Floats, Floats, float | None]:
        """Return a path's validation curve, and a better end if it stops short of better fits.

        One strong column sets the first alpha, and the others may come in far below it.
        """
        options, least, count = self._spec.penalty, MIN_END * alphas[0], len(alphas)
        is_given = np.iterable(options.alphas) or options.alpha_min_ratio or count == 1
        if is_given or alphas[-1] < 10 * least:
            return *self._curve(alphas, trace), None
        weaker = alphas[-1] * WEAKER_SHARES
        if self._rows.n >= TALL_ROWS_EACH * self._rows.width:
            means, errors = self._curve(np.append(alphas, weaker), trace)
            losses, means, errors, noise = means[count:], means[:count], errors[:count], 0.0
        else:
            means, errors = self._curve(alphas, trace)
            if means.argmin() < count - 1:
                return means, errors, None
            # Fits close to interpolation are slow, so a gain that could be noise is not worth them.
            losses, noise = self._curve(weaker[:1], trace)[0], errors[-1]
        nearly_best = (1 + WORTH_EXTENDING) * losses.min()
        if nearly_best >= means.min() - noise:
            return means, errors, None
        return means, errors, max(float(weaker[np.argmax(losses <= nearly_best)]) / 10, least)

    def _curve(self, alphas: Floats, trace: _Trace) -> tuple[Floats, Floats]:
        """Return the mean validation losses, and their standard errors."""
        count, shown = len(self._folds), bool(self._spec.run.verbose)
        with progress_bar("Cross-validation", count, shown) as advance, self._solver.limited_blas():
            scores = self._scores(alphas.tolist(), trace, advance)
        losses, weights = map(np.array, zip(*scores, strict=True))
        means = np.average(losses, axis=0, weights=weights)
        with np.errstate(over="ignore"):  # A fold may extrapolate wildly.
            variances = np.average((losses - means) ** 2, axis=0, weights=weights)
        return means, np.sqrt(variances / max(count - 1, 1))

    def _scores(self, alphas: list[float], trace: _Trace, advance: Advance) -> list[_Score]:
        """Score the folds. Where each has a thread, one more computes the `trace` meanwhile."""
        rows, count, solver, lock = self._rows, len(self._folds), self._solver, Lock()

        def score(k: int) -> _Score:
            scorer = self._scorers.get(k) or self._scorer(k)
            if self._keeps_scorers:
                self._scorers[k] = scorer
            found = scorer(alphas)
            with lock:
                advance(1)
            return found

        tasks = [partial(score, k) for k in range(count)]
        # Folds that need only their Gram matrices have no passes to share or to thread.
        needs_no_pass = self._grams.tests_add_up and all(fold.is_split for fold in self._folds)
        if needs_no_pass and rows.width > FEW_COLUMNS:
            return map_tasks(score, count, rows.n_jobs)
        if not solver.leaves_cores_idle(len(alphas)):
            return list(rows.scheduler.together(tasks))
        with serial_blas():
            return solver.in_threads([trace, *tasks])[1:]

    def _scorer(self, k: int) -> _Scorer:
        whole, grams, criterion = self._solver, self._grams, self._solver.problem.criterion
        tol = whole.tol if criterion.family is PINBALL else max(whole.tol, FOLD_TOLERANCE)
        if grams.tests:
            (gram, weight), solver = (
                grams.tests[k],
                whole.for_fold(self._rows, tol, grams.training(k)),
            )
            return lambda alphas: (evaluate_gram(gram, solver.coefs(alphas))[0] / weight, weight)
        train, test = self._folds[k].training(self._rows), self._folds[k].testing(self._rows)
        solver = whole.for_fold(train, tol, grams.mean_of(train))
        products = whole.row_products
        ridge = RowRidge(products, solver.problem) if products and solver.problem.is_ridge else None

        def score(alphas: list[float]) -> _Score:
            losses = ridge.losses(test, alphas, tol) if ridge and min(alphas) > 0 else None
            if losses is None:
                losses = comparable_losses(test, criterion, solver.coefs(alphas))
            return losses, test.total_weight

        return score
