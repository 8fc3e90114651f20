"""The quantile lasso by the simplex method, for few rows and any number of columns.

The tableau stays from one penalty to the next, so a path costs little more than its last fit. It
has a row only for the columns of a working set, and any other can be added from those it has.
"""

import numpy as np

from gradfit.penalty import Penalty
from gradfit.rows import target_only
from gradfit.runtime.arrays import Floats, Indices
from gradfit.solvers.penalised_problem import PenalisedProblem
from gradfit.solvers.quantile.certificate import Candidate
from gradfit.solvers.quantile.kernels.tableau import pivot
from gradfit.solvers.quantile.program import typical_size

# The method takes up to this many rows, or up to the second number if the columns are this share.
MAX_ROWS, MAX_WIDE_ROWS, WIDE = 3000, 6000, 0.1
# Jitter of this share of the typical y keeps ties from stalling the pivots. The answer has none.
JITTER = 1e-10
# This many values are updated between looks at Python's signals. Each entry allows so many pivots.
STRETCH, PIVOTS_EACH = 500_000_000, 30
# This cost keeps a coefficient that must be positive from going below zero.
FORBIDDEN = 1e100


class Tableau:
    """Entry i is row i's residual, and entry n + j is coefficient j times its column's length."""

    @staticmethod
    def suits(problem: PenalisedProblem) -> bool:
        rows = problem.rows
        is_few = rows.n <= (MAX_WIDE_ROWS if rows.width > WIDE * rows.n else MAX_ROWS)
        return is_few and not problem.unit.squared.any()

    def __init__(self, problem: PenalisedProblem, quantile: float) -> None:
        self._problem, self._quantile, self.has_failed = problem, quantile, False
        bare = target_only(problem.rows)
        targets = bare.materialise()
        self._positions, self._n = targets.positions, len(targets)
        self._y = targets.y + (bare.y_centre - problem.rows.y_centre)
        self._weights = targets.weights / targets.weights.mean()
        self._scale = typical_size(self._y) or 1.0
        self._lengths = np.sqrt(self._n) * np.where(problem.usable, problem.sizes, 1)
        self._table, self._nonbasic = np.empty((0, self._n)), np.empty(0, np.int64)
        self._basic = np.arange(self._n)
        noise = np.random.default_rng(0).uniform(-1, 1, self._n)
        self._values = self._y + JITTER * self._scale * noise
        self._signs = np.where(self._values > 0, 1.0, -1.0)
        self._columns: dict[int, Floats] = {}

    def solve(self, columns: Indices, penalty: Penalty) -> Candidate | None:
        """Minimise the summed loss plus the penalty. Return None if the pivots fail."""
        if self.has_failed:
            return None
        self._keep(columns)
        n, quantile = self._n, self._quantile
        slopes = n / self._problem.rows.total_weight * penalty.absolute / self._lengths
        falling = np.where(penalty.positive, FORBIDDEN, slopes)
        up = np.append(quantile * self._weights, slopes)
        down = np.append((1 - quantile) * self._weights, falling)
        stretch = STRETCH // (self._table.size + 1) + 1
        for _ in range(PIVOTS_EACH * (n + len(columns)) // stretch + 1):
            limit = min(stretch, PIVOTS_EACH * (n + len(columns)))
            done, costs, basic_slopes = pivot(
                self._table, self._nonbasic, self._basic, self._values, self._signs, up, down, limit
            )
            if done:
                return self._candidate(costs, basic_slopes, penalty)
        return None

    def _keep(self, columns: Indices) -> None:
        """Drop the rows of zero coefficients outside these columns, and add any that are new."""
        n = self._n
        kept = (self._nonbasic < n) | np.isin(self._nonbasic - n, columns)
        for j in self._nonbasic[~kept] - n:
            del self._columns[j]
        new = np.array([j for j in columns.tolist() if j not in self._columns], np.int64)
        table = np.empty((kept.sum() + len(new), n))
        np.compress(kept, self._table, axis=0, out=table[: kept.sum()])
        self._table, self._nonbasic = table[: kept.sum()], self._nonbasic[kept]
        if len(new):
            X = self._problem.dense_columns(new)[0]
            scaled = np.ascontiguousarray((X / self._lengths[new]).T)
            self._columns |= zip(new.tolist(), map(np.copy, scaled), strict=True)
            table[len(self._nonbasic) :] = -self._absorbed(scaled)
        self._table, self._nonbasic = table, np.append(self._nonbasic, n + new)

    def _absorbed(self, changes: Floats) -> Floats:
        """Return how the basic entries take up each of some changes in y."""
        padded = np.column_stack([changes, np.zeros(len(changes))])
        nonbasic, basic = (
            padded[:, np.minimum(entries, self._n)] for entries in (self._nonbasic, self._basic)
        )
        return basic - nonbasic @ self._table

    def _candidate(self, costs: Floats, slopes: Floats, penalty: Penalty) -> Candidate:
        """Refine the solution against the data, which sheds the jitter and the pivots' rounding."""
        n, quantile = self._n, self._quantile
        active, passive, interpolated = self._basic >= n, self._basic < n, self._nonbasic < n
        places = self._basic[active] - n
        X = np.array([self._columns[j] for j in places.tolist()]).reshape(len(places), n)
        misses = self._y - self._values[active] @ X
        misses[self._basic[passive]] -= self._values[passive]
        values = (self._values + self._absorbed(misses[None])[0])[active]
        values[np.abs(values) < 1e-13 * self._scale * np.sqrt(n)] = 0.0
        coef = self._problem.expand(values / self._lengths[places], places)

        duals, errors = np.empty(n), np.zeros(n)
        duals[self._basic[passive]] = slopes[passive]
        duals[self._nonbasic[interpolated]] = -costs[interpolated]
        errors[active] = slopes[active] - X @ duals
        duals[self._nonbasic[interpolated]] -= (self._table @ errors)[interpolated]
        coef = np.where(penalty.positive, np.maximum(coef, 0), coef)
        duals = np.clip(duals / self._weights, quantile - 1, quantile)
        return Candidate(coef, self._positions, duals)
