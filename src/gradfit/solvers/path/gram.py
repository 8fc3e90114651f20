"""Penalised least squares along a path, from a Gram matrix of all the columns or of a working set.

With the whole matrix, one pass serves the path. It serves all the folds too, since the matrices of
their test rows add up to the whole one, and that of a fold's training rows is a difference.

Otherwise the matrix grows with the working set, and one pass over all the columns checks several
strengths at once. Either way, the solution at one strength starts the next.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from operator import methodcaller

import numpy as np
lazy from scipy.sparse import csc_array

from gradfit.losses.families import SQUARED
from gradfit.losses.function import LossFunction
from gradfit.options import PenaltyOptions
from gradfit.penalty import Penalty
from gradfit.rows import ColumnStats, Rows, as_dense
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.threads import map_tasks, serial_blas
from gradfit.solvers.linalg.basis import UNRESOLVED
from gradfit.solvers.linalg.cholesky import inverse_root
from gradfit.solvers.linalg.coordinates import Coordinates
from gradfit.solvers.linalg.quadratic import Quadratic
from gradfit.solvers.linalg.tiled import WORTH_SHARING, add_products, tiled_gram
from gradfit.solvers.path.folds import Folds, covers_each_row_once
from gradfit.solvers.penalised_problem import (
    COORDINATE_COLUMNS,
    FEW_COLUMNS,
    GRAM_COLUMNS,
    JOINING,
    Optimum,
    PenalisedProblem,
)

# A path takes the whole Gram matrix up to this many columns, and its folds up to the second.
PATH_COLUMNS, WHOLE_COLUMNS = 1000, 3000
# The Gram matrices of the folds' test rows may hold this many values in all.
FOLD_GRAM_VALUES = 50_000_000
# With less than this share of a column's squares, a fold's training rows would lose too many digits
# if their Gram matrix were found by subtraction.
MIN_SHARE = 1e-6
# Coordinate descent aims at this share of the tolerance.
TOLERANCE_SHARE = 0.03
# A factorisation takes over after this many sweeps, or as many as cost so many dense products.
MAX_SWEEPS, MAX_DENSE_PRODUCTS = 2000, 30
# This ridge chooses among the optima of no penalty. More would show in the loss, and less would let
# rounding choose.
TIE_BREAK = 1e-11

# A Gram matrix has the products of the centred columns, with y last.
type Gram = Floats | csc_array
# One pass checks this many strengths. More need a larger working set to look that far ahead.
CHECKED_TOGETHER = 8
# A column joins ahead of need once its gradient is this share of its penalty.
LOOKAHEAD_SHARE = 0.85
# A gradient that is this share of its penalty shows that the column is missing from the optimum.
VIOLATING_SHARE = 1 + 1e-13
# A working set that is on its way to this share of the columns takes them all at once.
MOST_OF_THE_COLUMNS = 0.4
# Up to this many rows, the working set's columns are held, so that each product is computed once.
HELD_ROWS = 10_000
# One product takes this many held columns. More run a little faster, and share out worse.
HELD_TOGETHER = 128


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
        self.tests: list[tuple[Gram, float]] = []  # Each fold's test rows have sums and a weight.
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
        self.tests = [(sums[k], test.total_weight) for k, test in enumerate(tests)]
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
            least = MIN_SHARE * gram.diagonal()
            gram -= tests[k][0]
            if (gram.diagonal() >= least).all():
                gram /= rows.total_weight - tests[k][1]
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
    quadratic = Quadratic(2 * gram[columns].take(columns, axis=1), np.zeros(len(columns)))
    return _minima(problem, columns, quadratic, 2 * gram[columns, -1], alphas)


def _minima(
    problem: PenalisedProblem,
    columns: Indices,
    quadratic: Quadratic,
    neg_gradient: Floats,
    alphas: Sequence[float],
) -> Floats:
    """Minimise a quadratic in some columns, with `neg_gradient` at zero, at each strength."""
    unit, coefs = problem.unit.on(columns), np.zeros((len(alphas), problem.rows.width))
    if all(alphas) and not unit.squared.any():  # One factor then serves the whole path.
        coefs[:, columns] = quadratic.minima(neg_gradient, unit, np.outer(alphas, unit.absolute))
        return coefs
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


def working_set_path(problem: PenalisedProblem, alphas: Sequence[float]) -> Iterator[Optimum]:
    """Yield the optimum at each strength, and end early if the working set grows too large."""
    working, new, done = _WorkingSet(problem), problem.first_columns(), 0
    while done < len(alphas) and len(working.columns) + len(new) <= problem.max_gram_columns:
        working.add(new)
        columns, batch = working.columns, alphas[done : done + CHECKED_TOGETHER]
        coefs = _minima(problem, columns, working.quadratic, working.neg_gradient, batch)
        losses, neg_gradients = problem.rows.evaluate_many(problem.criterion, coefs, True)
        for alpha, coef, loss, neg_gradient in zip(
            batch, coefs, losses, neg_gradients, strict=True
        ):
            penalty = problem.unit.times(alpha)
            if len(problem.joining(penalty, neg_gradient, columns, VIOLATING_SHARE)):
                break
            yield problem.with_gap(penalty, coef, float(loss), neg_gradient)
            done += 1
        # A gradient mostly shrinks along with the strength, so its present share of it will hold.
        weakest = problem.unit.times(batch[-1])
        new = problem.joining(weakest, neg_gradients[-1], columns, LOOKAHEAD_SHARE)
        new = np.union1d(new, problem.joining(penalty, neg_gradient, columns, 1.0))
        if done < len(alphas) and _needs_most(problem, penalty, neg_gradient, columns):
            new = np.setdiff1d(np.flatnonzero(problem.usable), columns)


def _needs_most(
    problem: PenalisedProblem, penalty: Penalty, neg_gradient: Floats, columns: Indices
) -> bool:
    """Tell whether so many columns are still to join that one Gram matrix of all is the quicker
    way.
    """
    rows = problem.rows
    most = min(WHOLE_COLUMNS, rows.n, problem.max_gram_columns)
    if not (rows.traits.in_memory and rows.width <= most and len(columns) >= JOINING):
        return False
    wanted = (penalty.strength(neg_gradient) > penalty.absolute) & problem.usable
    wanted[columns] = True
    return bool(wanted.mean() > MOST_OF_THE_COLUMNS)


class _WorkingSet:
    """Some columns in the order that they joined, with the quadratic of the loss on them."""

    def __init__(self, problem: PenalisedProblem) -> None:
        self._problem, self._hessian = problem, np.empty((0, 0))
        self._held: list[Floats] = []
        self.columns, self.neg_gradient = np.empty(0, np.int64), np.empty(0)
        self.quadratic = Quadratic(self._hessian, np.empty(0))

    def add(self, new: Indices) -> None:
        if not len(new):
            return
        problem, rows, self.columns = (
            self._problem,
            self._problem.rows,
            np.append(self.columns, new),
        )
        is_whole = len(self.columns) == problem.usable.sum()
        if rows.traits.dense_is_costly or rows.n > HELD_ROWS or is_whole:
            order = np.argsort(self.columns)
            gram, places = problem.rows_of(self.columns[order]).gram(), np.argsort(order)
            gram *= 2 / rows.total_weight
            self._hessian, self.neg_gradient = gram[np.ix_(places, places)], gram[places, -1]
        else:
            self._add_products(new)
        self.quadratic.grow(self._hessian, len(self.columns))

    def _add_products(self, new: Indices) -> None:
        """Compute only the new columns' products, with one another and with the held columns."""
        rows, size, old = self._problem.rows, len(self.columns), len(self.columns) - len(new)
        X, y, weights = self._problem.dense_columns(new)
        roots = np.sqrt(2 * weights / rows.total_weight)
        if size > len(self._hessian):
            capacity = min(max(2 * size, 512), rows.width, self._problem.max_gram_columns)
            smaller, self._hessian = self._hessian, np.zeros((capacity, capacity))
            self._hessian[:old, :old] = smaller[:old, :old]
        added, held = X * roots[:, None], self._held
        add_products(added.T, self._hessian[old:size, old:size], rows.n_jobs)
        if old:
            n_jobs = rows.n_jobs if old * added.size > WORTH_SHARING else 1
            cross = np.vstack(map_tasks(lambda k: held[k].T @ added, len(held), n_jobs))
            self._hessian[:old, old:size], self._hessian[old:size, :old] = cross, cross.T
        held += np.array_split(added, -(-len(new) // HELD_TOGETHER), axis=1)
        self.neg_gradient = np.append(self.neg_gradient, (y * roots) @ added)
