"""The quantile lasso by the simplex method, for few rows and any number of columns.

The tableau stays from one strength to the next, so a path costs little more than its last fit. It
has a row only for the columns of a working set, and any other can be added from those it has.
"""

import numpy as np

from gradfit.penalty import Penalty
from gradfit.runtime.arrays import Floats, Indices
from gradfit.solvers.problem import Problem
from gradfit.solvers.quantile.interior_point import typical_size
from gradfit.solvers.quantile.kernels.tableau import pivot

# Jitter beside the typical y. It keeps ties from stalling the pivots, and the answer has none.
JITTER = 1e-10
# Values updated between two looks at Python's signals, and pivots allowed for each entry.
STRETCH, PIVOTS_EACH = 500_000_000, 30
FORBIDDEN = 1e100


class Tableau:
    """Entry i is row i's residual, and entry n + j is coefficient j times its column's length."""

    def __init__(self, problem: Problem) -> None:
        self._problem, bare = problem, problem.rows.target_only()
        targets = bare.sample(bare.n, 0)
        self.positions, self._n = targets.positions, len(targets)
        self._y = targets.y + (bare.y_centre - problem.rows.y_centre)
        self._weights = targets.weights / targets.weights.mean()
        self._scale = typical_size(self._y) or 1.0
        self._lengths = np.sqrt(self._n) * np.where(problem.usable, problem.sizes, 1)
        self._table, self._tight = np.empty((0, self._n)), np.empty(0, np.int64)
        self._loose = np.arange(self._n)
        self._values = self._y + JITTER * self._scale * np.random.default_rng(0).uniform(
            -1, 1, self._n
        )
        self._signs = np.where(self._values > 0, 1.0, -1.0)
        self._columns: dict[int, Floats] = {}

    def solve(self, columns: Indices, penalty: Penalty) -> tuple[Floats, Floats] | None:
        """Coefficients for all the columns, and the rows' duals. None if the pivots fail."""
        self._keep(columns)
        n, criterion = self._n, self._problem.criterion
        quantile, factor = criterion.quantile, criterion.factor
        slopes = n / factor * penalty.absolute / self._lengths
        up = np.append(quantile * self._weights, slopes)
        down = np.append(
            (1 - quantile) * self._weights, np.where(penalty.positive, FORBIDDEN, slopes)
        )
        stretch = STRETCH // (self._table.size + 1) + 1
        for _ in range(PIVOTS_EACH * (n + len(columns)) // stretch + 1):
            limit = min(stretch, PIVOTS_EACH * (n + len(columns)))
            done, costs, loose_slopes = pivot(
                self._table, self._tight, self._loose, self._values, self._signs, up, down, limit
            )
            if done:
                return self._answer(costs, loose_slopes, penalty)
        return None

    def _keep(self, columns: Indices) -> None:
        """Drop the rows of zero coefficients outside these columns, and add any that are new."""
        n = self._n
        kept = (self._tight < n) | np.isin(self._tight - n, columns)
        for j in self._tight[~kept] - n:
            del self._columns[j]
        new = np.array([j for j in columns.tolist() if j not in self._columns], np.int64)
        table = np.empty((kept.sum() + len(new), n))
        np.compress(kept, self._table, axis=0, out=table[: kept.sum()])
        self._table, self._tight = table[: kept.sum()], self._tight[kept]
        if len(new):
            X = self._problem.dense_columns(new)[0]
            scaled = np.ascontiguousarray((X / self._lengths[new]).T)
            self._columns |= zip(new.tolist(), map(np.copy, scaled), strict=True)
            table[len(self._tight) :] = -self._absorbed(scaled)
        self._table, self._tight = table, np.append(self._tight, n + new)

    def _absorbed(self, changes: Floats) -> Floats:
        """How the loose entries take up each of some changes in y."""
        padded = np.column_stack([changes, np.zeros(len(changes))])
        tight, loose = (
            padded[:, np.minimum(entries, self._n)] for entries in (self._tight, self._loose)
        )
        return loose - tight @ self._table

    def _answer(self, costs: Floats, slopes: Floats, penalty: Penalty) -> tuple[Floats, Floats]:
        """Each is refined against the data, which sheds the jitter and the pivots' rounding."""
        n, quantile = self._n, self._problem.criterion.quantile
        active, passive, on_plane = self._loose >= n, self._loose < n, self._tight < n
        places = self._loose[active] - n
        X = np.array([self._columns[j] for j in places.tolist()]).reshape(len(places), n)
        misses = self._y - self._values[active] @ X
        misses[self._loose[passive]] -= self._values[passive]
        values = (self._values + self._absorbed(misses[None])[0])[active]
        values[np.abs(values) < 1e-13 * self._scale * np.sqrt(n)] = 0.0
        coef = self._problem.spread_out(values / self._lengths[places], places)

        duals, errors = np.empty(n), np.zeros(n)
        duals[self._loose[passive]], duals[self._tight[on_plane]] = (
            slopes[passive],
            -costs[on_plane],
        )
        errors[active] = slopes[active] - X @ duals
        duals[self._tight[on_plane]] -= (self._table @ errors)[on_plane]
        coef = np.where(penalty.positive, np.maximum(coef, 0), coef)
        return coef, np.clip(duals / self._weights, quantile - 1, quantile)
