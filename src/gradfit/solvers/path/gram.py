"""Penalised least squares from the Gram matrix of all the columns.

One pass then serves a whole path. It serves all the folds too, since the Gram matrices of their
test rows add up to the whole one, and that of a fold's training rows is a difference.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from operator import methodcaller
from typing import NamedTuple

import numpy as np
lazy from scipy.sparse import csc_array

from gradfit.losses.families import SQUARED
from gradfit.losses.function import LossFunction
from gradfit.options import PenaltyOptions
from gradfit.penalty import Penalty
from gradfit.rows import ColumnStats, Rows, as_dense
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.compiled.threads import serial_blas
from gradfit.solvers.linalg.basis import UNRESOLVED
from gradfit.solvers.linalg.cholesky import inverse_root
from gradfit.solvers.linalg.coordinates import Coordinates
from gradfit.solvers.linalg.quadratic import Quadratic
from gradfit.solvers.linalg.tiled import tiled_gram
from gradfit.solvers.path.folds import Folds, covers_each_row_once
from gradfit.solvers.problem import COORDINATE_COLUMNS, FEW_COLUMNS, GRAM_COLUMNS, PenalisedProblem

# A path takes the whole Gram matrix up to this many columns, and its folds up to the second.
PATH_COLUMNS, WHOLE_COLUMNS = 1000, 3000
# The Gram matrices of the folds' test rows may hold this many values in all.
FOLD_GRAM_VALUES = 50_000_000
# With less than this share of a column's squares, a fold's training rows would lose too many digits
# if their Gram matrix were found by subtraction.
LEAST_SHARE = 1e-6
# Coordinate descent aims at this share of the tolerance.
TOLERANCE_SHARE = 0.03
# A factorisation takes over after this many sweeps, or as many as cost so many dense products.
MAX_SWEEPS, MAX_DENSE_PRODUCTS = 2000, 30
# This ridge chooses among the optima of no penalty. More would show in the loss, and less would let
# rounding choose.
TIE_BREAK = 1e-11

# A Gram matrix has the products of the centred columns, with y last.
type Gram = Floats | csc_array


class _TestGram(NamedTuple):
    sums: Gram
    weight: float


class Grams:
    """The mean Gram matrix of all the rows and those of the folds, if a fit should have them."""

    def __init__(
        self,
        rows: Rows,
        criterion: LossFunction,
        penalty: PenaltyOptions,
        for_path: bool,
        folds: Folds = (),
    ) -> None:
        self._rows, self._folds = rows, folds
        is_squared = criterion.family is SQUARED
        self._sums_of = _gram_routine(rows, penalty, for_path, bool(folds)) if is_squared else None
        self.whole: Gram | None = None
        self.tests: list[_TestGram] = []
        self.tests_add_up = False
        if self._sums_of:
            with serial_blas() if self._sums_of is tiled_gram else nullcontext():
                self.whole = self._whole_sums(self._sums_of) / rows.total_weight

    def _whole_sums(self, sums_of: Callable[[Rows], Gram]) -> Gram:
        """Form the folds' matrices first if there is room, since they often add up to the whole."""
        rows, folds = self._rows, self._folds
        size = rows.n if sums_of is _sparse_gram else rows.width**2
        if not folds or len(folds) * size > FOLD_GRAM_VALUES:
            return sums_of(rows)
        tests = [fold.testing(rows) for fold in folds]
        sums = list(rows.scheduler.together([partial(sums_of, test) for test in tests]))
        self.tests = [_TestGram(sums[k], test.total_weight) for k, test in enumerate(tests)]
        self.tests_add_up = covers_each_row_once(folds, rows.n)
        return sum(sums) if self.tests_add_up else sums_of(rows)

    def mean_of(self, rows: Rows) -> Gram | None:
        """Form the mean Gram matrix of some of the rows by a pass."""
        return self._sums_of(rows) / rows.total_weight if self._sums_of else None

    def training(self, k: int) -> Gram | None:
        """Return the mean Gram matrix of a fold's training rows, with no pass if that will do."""
        rows, fold, tests = self._rows, self._folds[k], self.tests
        if fold.is_split and self.whole is not None:
            gram = self.whole * rows.total_weight
            least = LEAST_SHARE * gram.diagonal()
            gram -= tests[k].sums
            if (gram.diagonal() >= least).all():
                gram /= rows.total_weight - tests[k].weight
                return gram
            if self.tests_add_up:
                sums, weights = zip(*tests[:k], *tests[k + 1 :], strict=True)
                return sum(sums) / sum(weights)
        return self.mean_of(fold.training(rows))


def _gram_routine(
    rows: Rows, penalty: PenaltyOptions, for_path: bool, has_folds: bool
) -> Callable[[Rows], Gram] | None:
    """Return what forms the whole Gram matrix, or None if a working set would be quicker."""
    in_memory, entries, width = rows.traits.in_memory, rows.entries, rows.width
    is_ridge = not (penalty.l1_ratio or penalty.positive)
    if for_path and width > COORDINATE_COLUMNS and entries and entries.gram_is_sparse:
        return _sparse_gram
    if for_path and is_ridge and in_memory and PATH_COLUMNS < width <= min(GRAM_COLUMNS, rows.n):
        return tiled_gram
    most = min(WHOLE_COLUMNS if has_folds and in_memory else PATH_COLUMNS, rows.n)
    if width <= FEW_COLUMNS or ((for_path or rows.traits.pass_is_costly) and width <= most):
        return methodcaller("gram")
    return None


def _sparse_gram(rows: Rows) -> csc_array:
    assert rows.entries
    return rows.entries.sparse_gram()


def column_stats(gram: Gram, has_intercept: bool) -> ColumnStats:
    """Read the means and the mean squares off a mean Gram matrix."""
    return ColumnStats(as_dense(gram[:1])[0] * has_intercept, gram.diagonal(), np.empty(0))


def evaluate_gram(gram: Gram, coefs: Floats) -> tuple[Floats, Floats]:
    """Return the squared loss and its negative gradient for each row of `coefs`."""
    products = as_dense(gram[-1:]) - coefs @ gram[:-1]
    losses = products[:, -1] - np.einsum("ij,ij->i", products[:, :-1], coefs)
    return np.maximum(losses, 0), 2 * products[:, :-1]


def coefs_from_gram(
    problem: PenalisedProblem, gram: Gram, alphas: Sequence[float], tol: float
) -> Floats:
    """Solve at each strength by the active-set method, or to `tol` if the matrix is sparse."""
    if not isinstance(gram, np.ndarray):
        return _by_coordinate_descent(problem, gram, alphas, tol)
    columns = np.flatnonzero(problem.usable)
    quadratic = Quadratic(2 * gram[np.ix_(columns, columns)], np.zeros(len(columns)))
    return minima(problem, columns, quadratic, 2 * gram[columns, -1], alphas)


def minima(
    problem: PenalisedProblem,
    columns: Indices,
    quadratic: Quadratic,
    neg_gradient: Floats,
    alphas: Sequence[float],
) -> Floats:
    """Minimise a quadratic in some columns, with `neg_gradient` at zero, at each strength."""
    unit, coefs = problem.unit.on(columns), np.zeros((len(alphas), problem.rows.width))
    for coef, alpha in zip(coefs, alphas, strict=True):
        penalty = unit.times(alpha) if alpha else _tie_break(problem, columns, quadratic)
        coef[columns] = quadratic.minimum(neg_gradient, penalty)
    return coefs


def _tie_break(problem: PenalisedProblem, columns: Indices, quadratic: Quadratic) -> Penalty:
    """Return the penalty for alpha = 0, where nothing else stops a step along a flat direction."""
    penalty, size = problem.unit.on(columns).times(0.0), len(columns)
    if problem.shape.positive or len(inverse_root(quadratic.curvature, floor=UNRESOLVED)) == size:
        return penalty
    is_slope = columns >= problem.rows.has_intercept
    return penalty._replace(squared=TIE_BREAK * is_slope * problem.spreads[columns] ** 2)


def _by_coordinate_descent(
    problem: PenalisedProblem, gram: csc_array, alphas: Sequence[float], tol: float
) -> Floats:
    columns, coefs = np.flatnonzero(problem.usable), np.zeros((len(alphas), problem.rows.width))
    if not len(columns):
        return coefs
    hessian, unit = 2 * gram[:, columns][columns], problem.unit.on(columns)
    coordinates = Coordinates(hessian, True, problem.rows.has_intercept)
    at_zero, may_factorise = 2 * as_dense(gram[:, [-1]])[columns, 0], len(columns) <= GRAM_COLUMNS
    sweeps = max(MAX_SWEEPS, may_factorise * len(columns) ** 2 * MAX_DENSE_PRODUCTS // hessian.nnz)
    coef = previous = no_damping = np.zeros(len(columns))
    for k, alpha in enumerate(alphas):
        neg_gradient, trend, previous = at_zero - hessian @ coef, coef - previous, coef
        loss = max(problem.y_size**2 - (at_zero + neg_gradient) @ coef / 2, 0)
        # The gap charges each entry of the gradient that is left over about the size of y.
        stop = TOLERANCE_SHARE * tol * loss / ((problem.y_size or 1) * np.sqrt(len(columns))), 0
        penalty = unit.times(alpha)
        coef = coordinates.minimum(neg_gradient, penalty, coef, stop, sweeps, no_damping, trend)
        if coordinates.stalled and may_factorise:
            coefs[k:] = coefs_from_gram(problem, gram.toarray(), alphas[k:], tol)
            break
        coefs[k, columns] = coef
    return coefs
