"""Least squares under a squared penalty alone, for many strengths at once.

The free columns are eliminated and the others scaled to the same penalty, so that a strength only
shifts the diagonal of the normal equations. `ColumnRidge` solves those.

With fewer dense rows than columns, `RowRidge` solves the dual instead: the slopes are a combination
of the rows (Saunders, Gammerman and Vovk 1998). The products are formed for all the rows, so a fold
finds among them both its own equations and its test rows' predictions. They depend on the columns'
scales, so folds share them only if they share those.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from gradfit.rows import Rows, target_only
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.threads import map_tasks
from gradfit.solvers.linalg.kernels.symmetric import symmetric_product
from gradfit.solvers.linalg.shifted import WIDEST_RANGE, Shifted, StoppingRule
from gradfit.solvers.linalg.tiled import (
    BLOCK_VALUES,
    ROUGH_SIZE,
    add_products,
    factorised,
    refined,
    scaled,
    tiled_gram,
)
from gradfit.solvers.path.gram import Gram
from gradfit.solvers.penalised_problem import FEW_COLUMNS, GRAM_COLUMNS, PenalisedProblem
from gradfit.solvers.quantile.lockstep import threads_for

# Without a Gram matrix each free column costs a pass, so there may be only this many.
MAX_FREE_COLUMNS = 50
# `ColumnRidge` aims at this share of the tolerance, or of its square where steps are cheap.
COLUMN_TOLERANCE = 0.01
# Scaling pays if a diagonal entry is this many typical eigenvalues. With more columns than rows,
# the strength must also be the second share of one, since scaling spreads out the zero eigenvalues.
UNEVEN, WEAK_SHIFT = 5.0, 0.1
# Relative to y, `RowRidge` solves its equations to this share of the tolerance.
ROW_TOLERANCE = 1e-4
# A fold whose products are in single precision must meet its equations to this share of y.
SINGLE_RESIDUAL = 3e-6
# Rows that are not in memory may have little of it, so only this many values are copied at a time.
LEAN_VALUES = 1_000_000


def _ridge_scales(problem: PenalisedProblem) -> Floats:
    """Return factors that give the penalised columns one penalty, and make the others zero."""
    penalised = problem.penalised
    return np.sqrt(2 / np.where(penalised, problem.unit.squared, np.inf))


class ColumnRidge:
    """The normal equations of a ridge. Without a mean Gram matrix, each product is a pass."""

    @staticmethod
    def suits(problem: PenalisedProblem, gram: Gram | None) -> bool:
        if gram is None:
            return problem.suits_sweeps and problem.free.sum() <= MAX_FREE_COLUMNS
        return isinstance(gram, np.ndarray) and problem.usable.sum() > FEW_COLUMNS

    def __init__(self, problem: PenalisedProblem, gram: Floats | None) -> None:
        self._problem, self._gram, self._scales = problem, gram, _ridge_scales(problem)
        self._penalised = np.flatnonzero(self._scales)
        self._free = free = np.flatnonzero(problem.free)
        sizes, width = problem.sizes[free, None], problem.rows.width
        if gram is None:
            self._with_y = _half_neg_gradient(problem, np.zeros(width))
            products = [self._gram_times(np.arange(width) == j) for j in free]
            self._with_free = np.array(products).reshape(-1, width)
        else:
            self._with_y, self._with_free = gram[-1, :-1], gram[free, :-1]
        # Every column and y are regressed on the free columns, which leaves a Schur complement.
        sides = np.column_stack([self._with_free, self._with_y[free]]) / sizes
        fitted = np.linalg.lstsq(self._with_free[:, free] / sizes / sizes.T, sides)[0] / sizes
        self._columns_on_free, self._y_on_free = fitted[:, :-1], fitted[:, -1]
        self._null_loss = float(problem.y_size**2 - self._y_on_free @ self._with_y[free])
        right = self._scales * (self._with_y - self._y_on_free @ self._with_free)
        matrix = None if gram is None else self._schur_complement
        self._right = right[self._penalised]
        self._system = Shifted(self._schur_times, self._right, matrix)

    def coefs(self, alphas: Sequence[float], tol: float) -> Floats | None:
        """Return a row for each strength, or None if rounding would spoil them."""
        problem, loss = self._problem, self._null_loss
        is_cheap = self._gram is not None or len(self._penalised) <= problem.max_gram_columns
        allowed = COLUMN_TOLERANCE * (tol**2 if is_cheap else tol) * min(alphas)

        def enough(square: float, gain: float) -> bool:
            return square <= allowed * max(loss - gain, 1e-6 * loss)

        solutions = None
        if self._gram is None and len(alphas) == 1:
            solutions = self._preconditioned(alphas[0], enough)
        if solutions is None and (solutions := self._system.solutions(alphas, enough)) is None:
            return None
        coefs = problem.expand(solutions, self._penalised) * self._scales
        coefs[:, self._free] = self._y_on_free - coefs @ self._columns_on_free.T
        return coefs

    def _preconditioned(self, alpha: float, enough: StoppingRule) -> Floats | None:
        """Solve one strength with the equations' diagonal evened out, if that will save steps."""
        diagonal = (self._problem.spreads * self._scales)[self._penalised] ** 2
        n, count = self._problem.rows.n, len(diagonal)
        typical = float(diagonal.sum()) / min(n, count)  # This is the mean nonzero eigenvalue.
        if (n < count and alpha < WEAK_SHIFT * typical) or diagonal.max() < UNEVEN * typical:
            return None
        roots = (diagonal + typical + alpha) ** -0.5
        system = Shifted(
            lambda x: roots * (self._schur_times(roots * x) + alpha * roots * x),
            roots * self._right,
            None,
        )
        largest = float(roots.min()) ** -2
        solutions = system.solutions([0.0], lambda square, gain: enough(largest * square, gain))
        return None if solutions is None else roots * solutions

    def _schur_times(self, slopes: Floats) -> Floats:
        coef = self._problem.expand(slopes, self._penalised) * self._scales
        coef[self._free] = -(self._columns_on_free @ coef)
        return (self._scales * self._gram_times(coef))[self._penalised]

    def _schur_complement(self) -> Floats:
        assert self._gram is not None
        kept, scales = self._penalised, self._scales[self._penalised]
        explained = self._with_free[:, kept].T @ self._columns_on_free[:, kept]
        return (self._gram[np.ix_(kept, kept)] - explained) * np.outer(scales, scales)

    def _gram_times(self, coef: Floats) -> Floats:
        if self._gram is not None:
            return symmetric_product(self._gram, coef)
        # The product is a change in the gradient. Predictions far larger than y lose it no digits.
        factor = 10 * self._problem.y_size / np.linalg.norm(coef * self._problem.sizes)
        return (self._with_y - _half_neg_gradient(self._problem, factor * coef)) / factor


def ridge_by_refinement(problem: PenalisedProblem, alpha: float) -> Floats | None:
    """Solve many dense columns by a Gram matrix in single precision, and refine that by passes."""
    rows, usable = problem.rows, problem.usable
    if not (rows.traits.in_memory and ROUGH_SIZE <= rows.width <= GRAM_COLUMNS):
        return None
    ridge = alpha * problem.unit.squared / 2
    scales = usable / np.sqrt(np.where(usable, problem.sizes**2 + ridge, 1))
    factors = np.append(scales, 1 / problem.y_size) / np.sqrt(rows.total_weight)
    gram = tiled_gram(rows, factors, np.float32)
    matrix, right = gram[:-1, :-1], problem.y_size * gram[-1, :-1].astype(np.float64)
    matrix[np.diag_indices(rows.width)] += ridge * scales**2 + ~usable

    def residual(solution: Floats) -> Floats:
        coef = solution * scales
        return scales * (_half_neg_gradient(problem, coef) - ridge * coef)

    solve = factorised(matrix, rows.n_jobs)
    solution = None if solve is None else refined(solve, residual, right)
    return None if solution is None else solution[None] * scales


def _half_neg_gradient(problem: PenalisedProblem, coef: Floats) -> Floats:
    """Return the columns' mean products with the residuals."""
    return problem.rows.evaluate(problem.criterion, coef, problem.criterion).neg_gradient / 2


class RowProducts:
    """All the rows that have weight. They are held if they are few enough, or else read again."""

    @staticmethod
    def suit(problem: PenalisedProblem) -> bool:
        rows, most = problem.rows, min(int(problem.penalised.sum()), GRAM_COLUMNS)
        return not rows.traits.dense_is_costly and rows.n <= most

    def __init__(self, problem: PenalisedProblem) -> None:
        rows, self.problem = problem.rows, problem
        most = BLOCK_VALUES if rows.traits.in_memory else max(LEAN_VALUES, rows.n**2 // 2)
        count = -(-rows.width * rows.n // most)
        self._blocks = np.array_split(np.arange(rows.width), min(count, rows.width))
        self._held = rows.materialise() if count == 1 else None
        self.targets = self._held or target_only(rows).materialise()
        self.suits_single_precision = count == 1 and rows.n >= ROUGH_SIZE

    def columns(self, columns: Indices) -> Floats:
        if self._held is None:
            return self.problem.dense_columns(columns)[0]
        return self._held.X[:, columns]

    def locate(self, rows: Rows) -> tuple[Indices, Floats]:
        """Return the places among these rows of some of them, and their shares of their weight."""
        subset = target_only(rows).materialise()
        places = self.targets.positions.searchsorted(subset.positions)
        return places, subset.weights / rows.total_weight

    @cached_property
    def shared(self) -> Floats:
        """The products under the scales of all the rows."""
        return self.products(_ridge_scales(self.problem), np.float64)

    def products(self, scales: Floats, dtype: DTypeLike) -> Floats:
        out, n_jobs = np.zeros((len(self.targets),) * 2, dtype), self.problem.rows.n_jobs
        for block, X in self._read():
            add_products(scaled(X, scales[block], None, dtype, n_jobs), out, n_jobs)
        return out

    def combine(self, factors: Floats) -> Floats:
        """Return `factors @ X`."""
        return np.hstack(self._by_halves(lambda _, X: factors @ X))

    def primal(self, duals: Floats, scales: Floats) -> tuple[Floats, Floats]:
        """Return the slopes for each row of dual coefficients, and what those slopes predict."""

        def work(columns: Indices, X: Floats) -> tuple[Floats, Floats]:
            slopes = (duals @ X) * scales[columns] ** 2
            return slopes, slopes @ X.T

        slopes, fitted = zip(*self._by_halves(work), strict=True)
        return np.hstack(slopes), np.sum(fitted, axis=0)

    def _by_halves[Result](self, work: Callable[[Indices, Floats], Result]) -> list[Result]:
        """Work on each half of each block of columns. The split is the same on any threads."""

        def half(columns: Indices, X: Floats, k: int) -> Result:
            part = slice(k * len(columns) // 2, (k + 1) * len(columns) // 2)
            return work(columns[part], X[:, part])

        n_jobs = threads_for(self.problem.rows)
        pairs = (map_tasks(partial(half, *block), 2, n_jobs) for block in self._read())
        return [result for pair in pairs for result in pair]

    def _read(self) -> Iterator[tuple[Indices, Floats]]:
        for block in self._blocks:
            yield block, self.columns(block) if self._held is None else self._held.X


class _Equations(NamedTuple):
    products: Floats
    system: Shifted
    trace: float


class RowRidge:
    """The ridge of a problem whose rows are those of `whole`, or the training rows of a fold."""

    def __init__(self, whole: RowProducts, problem: PenalisedProblem) -> None:
        self._whole, self._problem, self._scales = whole, problem, _ridge_scales(problem)
        self._places, shares = whole.locate(problem.rows)
        self._roots, self._free = np.sqrt(shares), np.flatnonzero(problem.free)
        self._free_columns = whole.columns(self._free) / problem.sizes[self._free]
        self._free_basis = self._free_columns[self._places] * self._roots[:, None]
        self._free_inverse = np.linalg.pinv(self._free_basis)
        self._right = self._unexplained(whole.targets.y[self._places] * self._roots)
        # Scaled to a mean square of 1, the rows' products are in the range of single precision.
        self._row_size = float(np.linalg.norm(self._scales * problem.sizes))
        self._shares_products = problem is whole.problem or not problem.shape.standardize
        self._equations: _Equations | None = None

    def evaluated(
        self, alphas: Sequence[float], tol: float
    ) -> tuple[Floats, Floats, Floats] | None:
        """Return the coefficients, their losses and their negative gradients, on all the rows."""
        whole, duals = self._whole, None
        if len(alphas) == 1 and whole.suits_single_precision:
            duals = self._by_refinement(alphas[0])
        if duals is None and (duals := self._duals(alphas, tol, single=False)) is None:
            return None
        coefs, fitted = whole.primal(duals, self._scales)
        free = self._free_coefs(fitted)
        coefs[:, self._free] = free / self._problem.sizes[self._free]
        residuals, shares = whole.targets.y - fitted - free @ self._free_columns.T, self._roots**2
        return coefs, residuals**2 @ shares, whole.combine(2 * shares * residuals)

    def losses(self, test: Rows, alphas: Sequence[float], tol: float) -> Floats | None:
        """Return the mean squared errors on other rows of the whole."""
        single = self._whole.suits_single_precision and not self._shares_products
        duals = self._duals(alphas, tol, single)
        if single and (duals is None or not self._meets_equations(duals, alphas)):
            self._equations = None
            duals = self._duals(alphas, tol, single=False)
        if duals is None or self._equations is None:
            return None
        fitted, (places, shares) = duals @ self._equations.products, self._whole.locate(test)
        fitted += self._free_coefs(fitted) @ self._free_columns.T
        return (self._whole.targets.y - fitted)[:, places] ** 2 @ shares

    def _duals(self, alphas: Sequence[float], tol: float, single: bool) -> Floats | None:
        """Return the dual coefficients at each strength, or None if rounding would spoil them."""
        self._equations = self._equations or self._form_equations(single)
        if self._equations is None:
            return None
        products, system, trace = self._equations
        # Products that are mostly the free columns' part have lost the digits of the rest.
        mean_square = products.diagonal()[self._places] @ self._roots**2
        if not mean_square <= WIDEST_RANGE * (trace / len(self._roots) + min(alphas)):
            return None
        allowed = (ROW_TOLERANCE * tol) ** 2 * float(self._right @ self._right)
        solutions = system.solutions(alphas, lambda square, _: square <= allowed)
        return None if solutions is None else self._as_duals(solutions)

    def _form_equations(self, single: bool) -> _Equations | None:
        if self._shares_products:
            products = self._whole.shared
        elif single:
            products = self._single_products() * np.float64(self._row_size**2)
        else:
            products = self._whole.products(self._scales, np.float64)
        if not np.isfinite(products.diagonal()).all():  # A test row is far out of scale.
            return None
        matrix = self._matrix(products)
        system = Shifted(partial(symmetric_product, matrix), self._right, lambda: matrix)
        return _Equations(products, system, matrix.trace())

    def _by_refinement(self, alpha: float) -> Floats | None:
        square = self._row_size**2
        with np.errstate(all="ignore"):
            matrix = self._matrix(self._single_products())
            matrix[np.diag_indices(len(matrix))] += alpha / square
            if (solve := factorised(matrix, self._problem.rows.n_jobs)) is None:
                return None
            residual = partial(self._residual, alpha)
            solution = refined(lambda right: solve(right) / square, residual, self._right)
        return None if solution is None else self._as_duals(solution[None])

    def _single_products(self) -> Floats:
        return self._whole.products(self._scales / self._row_size, np.float32)

    def _matrix(self, products: Floats) -> Floats:
        """Weigh the training rows' products, and project the free columns out of them.

        The free directions get the mean eigenvalue in place of zero.
        """
        if len(self._places) < len(products):
            products = products[self._places].take(self._places, axis=1)
        roots, basis, inverse = (
            array.astype(products.dtype)
            for array in (self._roots, self._free_basis, self._free_inverse)
        )
        matrix = products * roots
        matrix *= roots[:, None]
        taken, mean_eigenvalue = inverse @ matrix, matrix.trace() / len(matrix)
        taken -= (taken @ inverse.T @ basis.T + mean_eigenvalue * inverse) / 2
        matrix -= np.hstack([basis, taken.T]) @ np.vstack([taken, basis.T])
        return matrix

    def _residual(self, alpha: float, solution: Floats) -> Floats:
        """Compute the equations' residual from the rows themselves, in double precision."""
        fitted = self._whole.primal(self._as_duals(solution[None]), self._scales)[1][0]
        return self._right - self._unexplained(
            fitted[self._places] * self._roots + alpha * solution
        )

    def _meets_equations(self, duals: Floats, alphas: Sequence[float]) -> bool:
        k = int(np.argmin(alphas))
        residual = self._residual(alphas[k], duals[k, self._places] / self._roots)
        return bool(np.linalg.norm(residual) <= SINGLE_RESIDUAL * np.linalg.norm(self._right))

    def _unexplained(self, values: Floats) -> Floats:
        """Return the part of the values that the free columns cannot fit."""
        return values - self._free_basis @ (self._free_inverse @ values)

    def _free_coefs(self, fitted: Floats) -> Floats:
        residuals = (self._whole.targets.y - fitted)[:, self._places]
        return residuals * self._roots @ self._free_inverse.T

    def _as_duals(self, solutions: Floats) -> Floats:
        duals = np.zeros((len(solutions), len(self._whole.targets)))
        duals[:, self._places] = self._unexplained(solutions.T).T * self._roots
        return duals
