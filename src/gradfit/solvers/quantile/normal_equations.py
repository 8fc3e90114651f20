"""The normal equations of an interior-point step, whose matrix is X'ΘX + D for diagonal Θ and D.

The storage and the shape of X choose one of three factorisations.
"""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
lazy from scipy.sparse import csr_array

from gradfit.errors import DataError
from gradfit.rows import DenseRows, as_dense
from gradfit.runtime.arrays import Flags, Floats
from gradfit.runtime.threads import serial_blas, sum_blocks
from gradfit.solvers.linalg.cholesky import cholesky
from gradfit.solvers.quantile.program import Program, kink_slopes
lazy from gradfit.rows.kernels import compressed

type Solver = Callable[[Floats], Floats]
# A factoriser takes Θ, D and a damping. That share of the diagonal of X'ΘX is added to each column
# that has no ridge, so that a flat direction gets no step.
type Factoriser = Callable[[Floats, Floats, float], Solver]

# From this many columns, fewer rows make the smaller system. It is less accurate.
WIDE = 1500
# No matrix with more values than this is factorised.
MAX_VALUES = 100_000_000
# A row is summed again once its curvature is off by this factor. More costs extra steps.
STRAYED = 1.5
# From this many columns, finding those rows costs less than summing all.
RENEWED_COLUMNS = 100
# Start afresh once this many times the present curvature has been subtracted, with its rounding.
MAX_CANCELLED = 100.0


class AugmentedRows:
    """A program's rows, followed by one for each coefficient whose penalty has a kink.

    Extra row k has only the value `lengths[k]` in column `kinked[k]`, so an absolute penalty
    becomes data (Koenker, Ng and Portnoy 1994). A squared penalty adds to D.
    """

    def __init__(self, program: Program) -> None:
        rows, penalty = program.rows, program.penalty
        self.program, self._X, self._n = program, rows.X, len(rows)
        self.y, self.weights, self.linear = rows.y, rows.weights, program.linear
        self.ridge = np.zeros(len(program.origin)) if penalty is None else penalty.squared
        self.kinked, self.lengths = np.empty(0, np.int64), np.empty(0)
        if penalty is None or not penalty.kinked.any():
            return
        self.kinked, mass = np.flatnonzero(penalty.kinked), rows.weights.sum()
        steepest = 2 * (mass + rows.weights @ abs(rows.X) + np.abs(program.linear))
        up, down = kink_slopes(penalty.on(self.kinked), steepest[self.kinked])
        # A row's slope is its weight times its length. An even split takes the fewest steps.
        weights = mass / self._n * np.maximum((up + down) * self._n / mass, 1e-6) ** 0.5
        self.lengths = (up + down) / weights
        self.y = np.append(rows.y, -self.lengths * program.origin[self.kinked])
        self.weights = np.append(rows.weights, weights)
        # The pinball loss is lopsided, and this linear term gives each kink its own two slopes.
        self.linear = program.linear.copy()
        self.linear[self.kinked] -= up - (up + down) * (1 - program.quantile)

    def predictions(self, coef: Floats) -> Floats:
        return np.append(self._X @ coef, self.lengths * coef[self.kinked])

    def neg_gradient(self, coef: Floats, factors: Floats) -> Floats:
        """Return the objective's negative gradient, given each row's weight times its slope."""
        sums = (
            self.linear - self.ridge * (self.program.origin + coef) + factors[: self._n] @ self._X
        )
        sums[self.kinked] += self.lengths * factors[self._n :]
        return sums

    def factorise(self, curvatures: Floats, damping: float, ridge_factor: float = 1.0) -> Solver:
        """Factorise the normal matrix, in which each row counts by its curvature."""
        diagonal = ridge_factor * self.ridge
        diagonal[self.kinked] += curvatures[self._n :] * self.lengths**2
        return self._factoriser(curvatures[: self._n], diagonal, damping)

    @cached_property
    def _factoriser(self) -> Factoriser:
        return factoriser(self._X, self.ridge > 0, self.program.n_jobs)


def factoriser(X: Floats | csr_array, ridged: Flags, n_jobs: int | None) -> Factoriser:
    """D stays away from zero in the `ridged` columns, which are none or nearly all."""
    n, p = X.shape
    if ridged.any() and p > max(1.5 * n, WIDE) and n * n <= MAX_VALUES:
        return partial(_by_woodbury, X, n_jobs)
    if not isinstance(X, np.ndarray):
        return _by_elimination(X, ridged, n_jobs)
    _refuse_too_large(p, p)

    def factorise(curvatures: Floats, diagonal: Floats, damping: float) -> Solver:
        gram = gram_of(X, curvatures, n_jobs)
        return _solver(gram, diagonal, damping * ~ridged * gram.diagonal(), n_jobs)

    return factorise


def _refuse_too_large(rows: int, columns: int) -> None:
    if rows * columns > MAX_VALUES:
        raise DataError(
            f"An exact quantile of these columns needs a matrix of {rows:,} × {columns:,}, and the "
            f"limit is {MAX_VALUES:,} values. Raise alpha, or use smoothing with a penalty."
        )


def _solver(matrix: Floats, diagonal: Floats, damping: Floats, n_jobs: int | None) -> Solver:
    """Only rounding can take a pivot under its damping, so such a column is skipped."""
    return cholesky(matrix + np.diag(diagonal + damping), damping / 10, n_jobs).solve


def _by_elimination(X: csr_array, ridged: Flags, n_jobs: int | None) -> Factoriser:
    """Columns that share no row, like a category's levels, are a diagonal block that drops out."""
    columns, (n, p) = X.tocsc(), X.shape
    order = np.argsort(np.diff(columns.indptr), kind="stable")
    disjoint = compressed.disjoint(columns.indptr, columns.indices, n, order)
    block, rest, slots = np.flatnonzero(disjoint), np.flatnonzero(~disjoint), np.full(p, -1)
    slots[rest] = np.arange(len(rest))
    _refuse_too_large(p, len(rest))

    def factorise(curvatures: Floats, diagonal: Floats, damping: float) -> Solver:
        sums = np.zeros((p, len(rest) + 1))
        compressed.gram(X.indptr, X.indices, X.data, curvatures, slots, sums)
        cross, gram, pivots = sums[block, :-1], sums[rest, :-1], sums[block, -1] + diagonal[block]
        pivots[pivots == 0] = np.inf
        scaled, added = cross / pivots[:, None], damping * ~ridged[rest] * gram.diagonal()
        solve_rest = _solver(gram - cross.T @ scaled, diagonal[rest], added, n_jobs)

        def solve(right: Floats) -> Floats:
            step = np.empty(p)
            step[rest] = solve_rest(right[rest] - right[block] @ scaled)
            step[block] = right[block] / pivots - scaled @ step[rest]
            return step

        return solve

    return factorise


def _by_woodbury(
    X: Floats | csr_array, n_jobs: int | None, curvatures: Floats, diagonal: Floats, damping: float
) -> Solver:
    """Woodbury's identity gives an n × n system, bordered by the columns with nothing in D."""
    free, n = np.flatnonzero(diagonal == 0), len(curvatures)
    inverse = 1 / np.where(diagonal > 0, diagonal, np.inf)
    scaled, border = X * np.sqrt(inverse), as_dense(X[:, free])
    solve_rows = _solver(as_dense(scaled @ scaled.T), 1 / curvatures, np.zeros(n), n_jobs)
    through = np.array(list(map(solve_rows, border.T))).reshape(len(free), n)
    corner = through @ border
    solve_free = _solver(corner, diagonal[free], damping * corner.diagonal(), n_jobs)

    def solve_roughly(right: Floats) -> Floats:
        moves = solve_rows(X @ (inverse * right))
        free_step = solve_free(right[free] - moves @ border)
        step = inverse * (right - (moves + free_step @ through) @ X)
        step[free] = free_step
        return step

    def solve(right: Floats) -> Floats:
        step = solve_roughly(right)
        return step + solve_roughly(right - (curvatures * (X @ step)) @ X - diagonal * step)

    return solve


def gram_of(X: Floats, factors: Floats, n_jobs: int | None) -> Floats:
    """Return X'ΘX, reading only the rows whose factors are above zero."""
    picks = np.flatnonzero(~(factors <= 0))
    if X.shape[1] < RENEWED_COLUMNS:
        rows = DenseRows(X, factors, factors, n_jobs=n_jobs)
        return (rows if len(picks) == len(X) else rows.select_rows(picks)).gram()[:-1, :-1]

    def work(start: int, stop: int) -> Floats:  # A renewal's few rows do not repay a whole pass.
        scaled = X[picks[start:stop]]
        scaled *= np.sqrt(factors[picks[start:stop], None])
        return scaled.T @ scaled

    with serial_blas():
        return sum_blocks(work, len(picks), X.shape[1], n_jobs)


class RenewedGram:
    """X'ΘX from one step to the next, by partial updating (Karmarkar 1984).

    Once a row has taken a side, its curvature falls in step with the barrier. So the last matrix is
    scaled by the usual fall, and only the rows that have strayed from it are summed again. The
    steps are no longer quite Newton's, but each takes up the imbalance that the one before left.
    """

    def __init__(self, X: Floats, n_jobs: int | None) -> None:
        self._X, self._n_jobs = X, n_jobs
        self._held, self._gram, self._cancelled = np.empty(0), np.empty((0, 0)), 0.0

    def at(self, curvatures: Floats) -> Floats:
        """Return X'ΘX to within a factor of about `STRAYED`. The next call overwrites it."""
        if not (len(self._held) and self._renew(curvatures)):
            self._gram = gram_of(self._X, curvatures, self._n_jobs)
            self._held, self._cancelled = curvatures.copy(), 0.0
        return self._gram

    def _renew(self, curvatures: Floats) -> bool:
        """Update the matrix, or return False if all the rows had better be summed again."""
        held = self._held
        with np.errstate(all="ignore"):
            ratios = curvatures / held
            usual = np.partition(ratios, len(held) // 2)[len(held) // 2]
            steady = (ratios < usual * STRAYED) & (ratios > usual / STRAYED)
            if 2 * np.count_nonzero(steady) < len(held):
                return False
            fall = (curvatures @ steady) / (held @ steady)
        held *= fall
        changes = np.where(steady, 0.0, curvatures - held)
        self._cancelled = self._cancelled * fall - changes.sum(where=changes < 0)
        if not self._cancelled < MAX_CANCELLED * curvatures.sum():
            return False
        np.copyto(held, curvatures, where=~steady)
        self._gram *= fall
        for join, factors in (np.add, changes), (np.subtract, -changes):
            if (factors > 0).any():
                join(self._gram, gram_of(self._X, factors, self._n_jobs), out=self._gram)
        return True
