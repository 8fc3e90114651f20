"""Ridge with fewer dense rows than columns, from the rows' products with one another.

The slopes are a mix of the rows (Saunders, Gammerman and Vovk 1998). The products are formed for
all the rows, so a fold finds among them both its own equations and its test rows' predictions.
They depend on the columns' scales, so folds share them only if they share those.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from gradfit.rows import Rows, Subset
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.compiled.threads import map_tasks
from gradfit.solvers.linalg.kernels.symmetric import symmetric_product
from gradfit.solvers.linalg.shifted import WIDEST_RANGE, Shifted
from gradfit.solvers.linalg.tiled import (
    BLOCK_VALUES,
    ROUGH_SIZE,
    add_products,
    factorised,
    refined,
    scaled,
)
from gradfit.solvers.path.ridge import ridge_scales
from gradfit.solvers.problem import GRAM_COLUMNS, Problem
from gradfit.solvers.quantile.lockstep import threads_for

# Beside y, the residual of the equations: as a share of the tolerance, and at most for a fold
# whose products are in single precision.
INSIDE, ROUGH_RESIDUAL = 1e-4, 3e-6
# Values that are copied at a time from rows that are not at hand, and may have little memory.
LEAN_VALUES = 1_000_000


class RowProducts:
    """All the rows that have weight. They are held if they are few enough, or else read again."""

    @staticmethod
    def suit(problem: Problem) -> bool:
        rows, held = problem.rows, (problem.usable & ~problem.free).sum()
        return not rows.is_sparse and rows.n <= min(held, GRAM_COLUMNS)

    def __init__(self, problem: Problem) -> None:
        rows, self.problem = problem.rows, problem
        most = BLOCK_VALUES if rows.is_at_hand else max(LEAN_VALUES, rows.n**2 // 2)
        count = -(-rows.width * rows.n // most)
        self._blocks = np.array_split(np.arange(rows.width), min(count, rows.width))
        self._table = rows.sample(rows.n, 0) if count == 1 else None
        self.targets = self._table or rows.target_only().sample(rows.n, 0)
        self.may_be_rough = count == 1 and rows.n >= ROUGH_SIZE

    def columns(self, columns: Indices) -> Floats:
        if self._table is None:
            return self.problem.dense_columns(columns)[0]
        return self._table.X[:, columns]

    @cached_property
    def usual(self) -> Floats:
        """Under the scales of all the rows."""
        return self.products(ridge_scales(self.problem), np.float64)

    def products(self, scales: Floats, kind: Any) -> Any:
        out, n_jobs = np.zeros((len(self.targets),) * 2, kind), self.problem.rows.n_jobs
        for block, X in self._read():
            add_products(scaled(X, scales[block], None, kind, n_jobs), out, n_jobs)
        return out

    def sums(self, factors: Floats) -> Floats:
        """Of the rows, under each row of factors."""
        return np.hstack(self._by_halves(lambda _, X: factors @ X))

    def mixed(self, mixes: Floats, scales: Floats) -> tuple[Floats, Floats]:
        """For each mix of the rows: the slopes, and what they predict."""

        def work(columns: Indices, X: Floats) -> tuple[Floats, Floats]:
            slopes = (mixes @ X) * scales[columns] ** 2
            return slopes, slopes @ X.T

        slopes, fitted = zip(*self._by_halves(work), strict=True)
        return np.hstack(slopes), np.sum(fitted, axis=0)

    def _by_halves(self, work: Callable[[Indices, Floats], Any]) -> list[Any]:
        def half(columns: Indices, X: Floats, k: int) -> Any:
            part = slice(k * len(columns) // 2, (k + 1) * len(columns) // 2)
            return work(columns[part], X[:, part])

        n_jobs = threads_for(self.problem.rows)
        return [one for own in self._read() for one in map_tasks(partial(half, *own), 2, n_jobs)]

    def _read(self) -> Iterator[tuple[Indices, Floats]]:
        for block in self._blocks:
            yield block, self.columns(block) if self._table is None else self._table.X


class RowRidge:
    """The ridge of a problem whose rows are those of `whole`, or the training rows of a fold."""

    def __init__(self, whole: RowProducts, problem: Problem) -> None:
        self._whole, self._problem, self._scales = whole, problem, ridge_scales(problem)
        self._places, own = self._among(problem.rows)
        self._roots = np.sqrt(own.weights / problem.rows.total_weight)
        self._free = np.flatnonzero(problem.free)
        self._free_columns = whole.columns(self._free) / problem.sizes[self._free]
        self._basis = self._free_columns[self._places] * self._roots[:, None]
        self._inverse = np.linalg.pinv(self._basis)
        self._right = self._left(whole.targets.y[self._places] * self._roots)
        # Scaled to a mean square of 1, the rows' products are in the range of single precision.
        self._size = float(np.linalg.norm(self._scales * problem.sizes))
        self._shared = problem is whole.problem or not problem.shape.standardize
        self._products: Any = None

    def surveyed(self, alphas: Sequence[float], tol: float) -> tuple[Floats, Floats, Floats] | None:
        """The planes with their losses and pulls, if the rows are those of the whole."""
        mixes, targets = None, self._whole.targets
        if len(alphas) == 1 and self._whole.may_be_rough:
            mixes = self._by_refinement(alphas[0])
        if mixes is None and (mixes := self._mixes(alphas, tol, rough=False)) is None:
            return None
        planes, fitted = self._whole.mixed(mixes, self._scales)
        free = self._free_coefs(fitted)
        planes[:, self._free] = free / self._problem.sizes[self._free]
        residuals = targets.y - fitted - free @ self._free_columns.T
        shares = self._roots**2
        return planes, residuals**2 @ shares, self._whole.sums(2 * shares * residuals)

    def losses(self, test: Rows, alphas: Sequence[float], tol: float) -> Floats | None:
        """The mean squared errors on other rows of the whole."""
        rough = self._whole.may_be_rough and not self._shared
        mixes = self._mixes(alphas, tol, rough)
        if rough and (mixes is None or not self._is_near(mixes, alphas)):
            self._products = None
            mixes = self._mixes(alphas, tol, rough=False)
        if mixes is None:
            return None
        fitted, (places, own) = mixes @ self._products, self._among(test)
        fitted += self._free_coefs(fitted) @ self._free_columns.T
        return (self._whole.targets.y - fitted)[:, places] ** 2 @ own.weights / test.total_weight

    def _among(self, rows: Rows) -> tuple[Indices, Subset]:
        own = rows.target_only().sample(rows.n, 0)
        return self._whole.targets.positions.searchsorted(own.positions), own

    def _left(self, values: Floats) -> Floats:
        """What the free columns cannot fit."""
        return values - self._basis @ (self._inverse @ values)

    def _free_coefs(self, fitted: Floats) -> Floats:
        return (self._whole.targets.y - fitted)[:, self._places] * self._roots @ self._inverse.T

    def _as_mixes(self, solutions: Floats) -> Floats:
        mixes = np.zeros((len(solutions), len(self._whole.targets)))
        mixes[:, self._places] = self._left(solutions.T).T * self._roots
        return mixes

    def _rough_products(self) -> Any:
        return self._whole.products(self._scales / self._size, np.float32)

    def _matrix(self, products: Any) -> Any:
        """Of the equations. The free directions get a usual eigenvalue in place of zero."""
        if len(self._places) < len(products):
            products = products[self._places].take(self._places, axis=1)
        roots, basis, inverse = (
            one.astype(products.dtype) for one in (self._roots, self._basis, self._inverse)
        )
        matrix = products * roots
        matrix *= roots[:, None]
        taken = inverse @ matrix
        usual = matrix.trace() / len(matrix)
        taken -= (taken @ inverse.T @ basis.T + usual * inverse) / 2
        matrix -= np.hstack([basis, taken.T]) @ np.vstack([taken, basis.T])
        return matrix

    def _mixes(self, alphas: Sequence[float], tol: float, rough: bool) -> Floats | None:
        if self._products is None:
            if self._shared:
                self._products = self._whole.usual
            elif rough:
                self._products = self._rough_products() * np.float64(self._size**2)
            else:
                self._products = self._whole.products(self._scales, np.float64)
            if not np.isfinite(self._products.diagonal()).all():  # A test row is far out of scale.
                self._products = None
                return None
            matrix = self._matrix(self._products)
            self._system = Shifted(partial(symmetric_product, matrix), self._right, lambda: matrix)
            self._trace = matrix.trace()
        # Products that are mostly the free columns' part have lost the digits of the rest.
        whole = self._products.diagonal()[self._places] @ self._roots**2
        if not whole <= WIDEST_RANGE * (self._trace / len(self._roots) + min(alphas)):
            return None
        allowed = (INSIDE * tol) ** 2 * float(self._right @ self._right)
        solutions = self._system.solutions(alphas, lambda square, _: square <= allowed)
        return None if solutions is None else self._as_mixes(solutions)

    def _residual(self, alpha: float, solution: Floats) -> Floats:
        """From the rows themselves."""
        fitted = self._whole.mixed(self._as_mixes(solution[None]), self._scales)[1][0]
        return self._right - self._left(fitted[self._places] * self._roots + alpha * solution)

    def _is_near(self, mixes: Floats, alphas: Sequence[float]) -> bool:
        k = int(np.argmin(alphas))
        residual = self._residual(alphas[k], mixes[k, self._places] / self._roots)
        return bool(np.linalg.norm(residual) <= ROUGH_RESIDUAL * np.linalg.norm(self._right))

    def _by_refinement(self, alpha: float) -> Floats | None:
        with np.errstate(all="ignore"):
            matrix = self._matrix(self._rough_products())
            matrix[np.diag_indices(len(matrix))] += alpha / self._size**2
            if (solve := factorised(matrix, self._problem.rows.n_jobs)) is None:
                return None
            found = refined(
                lambda right: solve(right) / self._size**2,
                partial(self._residual, alpha),
                self._right,
            )
        return None if found is None else self._as_mixes(found[None])
