"""The quantile lasso by the simplex method, for few rows and any number of columns.

The basis stays from one penalty to the next, so a path costs little more than its last fit. There
is an edge for each column of a working set, and any other's can be added from those it has.
"""

import math

import numpy as np

from gradfit.penalty import Penalty
from gradfit.rows import target_only
from gradfit.runtime.arrays import Floats, Indices, aligned_zeros
from gradfit.runtime.compiled.tiles import STEP
from gradfit.solvers.penalised_problem import PenalisedProblem
from gradfit.solvers.quantile.certificate import Candidate
from gradfit.solvers.quantile.kernels.tableau import (
    DOWN,
    SIGN,
    STATE_ROWS,
    UP,
    VALUE,
    WORK_ROWS,
    Columns,
    SimplexBasis,
    pivot,
    refine,
)
from gradfit.solvers.quantile.program import typical_size

# The method takes up to this many rows, or up to the second number if the columns are this share.
MAX_ROWS, MAX_WIDE_ROWS, WIDE = 3000, 6000, 0.1
# A path's pivots are about as many however it is divided, while a band's cost comes at each step.
# So a path may also have this many values for each step, and up to the second number.
VALUES_A_STEP, PATH_VALUES = 7000, 700_000
# A pivot costs as much for fewer columns as for this many.
NARROW = 8
# Jitter of this share of the typical y keeps ties from stalling the pivots. The answer has none.
JITTER = 1e-10
# This many values are read between looks at Python's signals. Each entry allows so many pivots.
STRETCH, PIVOTS_EACH = 500_000_000, 30
# This cost keeps a coefficient that must be positive from going below zero.
FORBIDDEN = 1e100
# A column with under this share of non-zero values is quicker to read as a list of them.
SPARSE = 0.2
# A column's centre is the median of about this many rows, which is exact if most rows share it.
CENTRE_ROWS = 64


class Tableau:
    """Entry i is row i's residual, and entry n + j is the coefficient of the j-th column held.

    Those columns have unit length. Beside an intercept they are centred, so that a column which is
    nearly always one is sparse too.
    """

    @staticmethod
    def suits(problem: PenalisedProblem, steps: int) -> bool:
        """Tell whether the method is the quickest for a path with so many penalties."""
        rows = problem.rows
        is_few = rows.n <= (MAX_WIDE_ROWS if rows.width > WIDE * rows.n else MAX_ROWS)
        if steps > 1 and rows.traits.max_rows_held == math.inf:
            is_few |= rows.n * max(rows.width, NARROW) <= min(VALUES_A_STEP * steps, PATH_VALUES)
        return is_few and not problem.unit.squared.any()

    def __init__(self, problem: PenalisedProblem, quantile: float) -> None:
        self._problem, self._quantile, self.has_failed = problem, quantile, False
        bare = target_only(problem.rows)
        targets = bare.materialise()
        self._n = n = len(targets)
        self._positions = targets.positions
        self._y = targets.y + (bare.y_centre - problem.rows.y_centre)
        self._weights = targets.weights / targets.weights.mean()
        self._scale = typical_size(self._y) or 1.0
        self._state = state = np.zeros((STATE_ROWS, n))
        state[VALUE] = self._y + JITTER * self._scale * np.random.default_rng(0).uniform(-1, 1, n)
        state[SIGN] = np.where(state[VALUE] > 0, 1.0, -1.0)
        state[UP], state[DOWN] = quantile * self._weights, (1 - quantile) * self._weights
        self._held = none = np.empty(0, np.int64)
        self._centres = self._lengths = np.empty(0)
        self._columns = _listed(np.empty((0, n)), np.arange(n))
        self._basis = SimplexBasis(np.empty((0, 0)), none, none)
        self._rank = 0
        self._asked: Indices | None = None

    def solve(self, columns: Indices, penalty: Penalty) -> Candidate | None:
        """Minimise the summed loss plus the penalty. Return None if the pivots fail."""
        if self.has_failed:
            return None
        if columns is not self._asked:
            self._hold(columns)
        n, held, state = self._n, self._held, self._state
        slopes = n / self._problem.rows.total_weight * penalty.absolute[held] / self._lengths
        state[UP, n : n + len(held)] = slopes
        state[DOWN, n : n + len(held)] = np.where(penalty.positive[held], FORBIDDEN, slopes)
        allowed, stretch = PIVOTS_EACH * (n + len(held)), STRETCH // (n * len(held) + 1) + 1
        for _ in range(allowed // stretch + 1):
            self._rank, is_optimal = pivot(*self._arguments, min(stretch, allowed))
            if is_optimal:
                return self._candidate(penalty)
            if self._rank < 0:
                break
        return None

    @property
    def _arguments(self) -> tuple[Columns, SimplexBasis, int, Floats, Floats]:
        return self._columns, self._basis, self._rank, self._state, self._work

    def _hold(self, columns: Indices) -> None:
        """Drop the zero coefficients outside these columns, and add any columns that are new."""
        n, k, (edges, nonbasic, basic) = self._n, self._rank, self._basis
        is_asked = np.bincount(columns, minlength=self._problem.rows.width) > 0
        is_kept = is_asked[self._held] | (self._state[SIGN, n:][: len(self._held)] != 0)
        is_asked[self._held] = False
        kept, new = np.flatnonzero(is_kept), np.flatnonzero(is_asked)
        self._asked, self._held = columns, np.append(self._held[kept], new)
        m, added = len(self._held), slice(len(kept), len(self._held))
        X = np.empty((m, n))
        np.take(self._columns.X, kept, axis=0, out=X[: len(kept)], mode="clip")
        centres, lengths = self._read(new, X[added])
        self._columns = _listed(X, self._columns.order)
        self._centres = np.append(self._centres[kept], centres)
        self._lengths = np.append(self._lengths[kept], lengths)

        entries = np.append(np.arange(n), n + kept)
        state, self._state = self._state, _padded(STATE_ROWS, n + m)
        self._state[:, : len(entries)] = state[:, entries]
        self._work = _padded(WORK_ROWS, m)

        # Along a new column's edge, the rows' edges undo what it does to the interpolated rows.
        rows = np.flatnonzero(nonbasic < n)
        staying = np.flatnonzero(np.append(np.ones(n, bool), is_kept)[nonbasic])
        self._basis = SimplexBasis(
            _padded(m + -m % 4, min(m, n + 1)),
            np.append(entries.searchsorted(nonbasic[staying]), n + np.arange(m)[added]),
            np.append(kept.searchsorted(basic[:k]), np.zeros(m - k, np.int64)),
        )
        self._basis.edges[: len(kept), :k] = edges[staying, :k]
        self._basis.edges[added, :k] = (
            X[added, self._columns.places[nonbasic[rows]]] @ edges[rows, :k]
        )

    def _read(self, columns: Indices, out: Floats) -> tuple[Floats, Floats]:
        """Write some columns as they are held. Return their centres and their lengths."""
        if not len(columns):
            return np.empty(0), np.empty(0)
        order = self._columns.order
        out[:] = self._problem.dense_columns(columns)[0][order].T
        some = np.sort(out[:, :: self._n // CENTRE_ROWS + 1])
        centres = some[:, some.shape[1] // 2] * (self._problem.rows.has_intercept & (columns > 0))
        out -= centres[:, None]
        lengths = np.sqrt(np.einsum("ji,ji,i->j", out, out, self._weights[order]))
        lengths[lengths == 0] = 1.0
        out /= lengths[:, None]
        return centres, lengths

    def _candidate(self, penalty: Penalty) -> Candidate:
        """Refine the solution against the data, which sheds the jitter and the pivots' rounding."""
        quantile, values, duals = self._quantile, np.empty(len(self._held)), np.empty(self._n)
        refine(*self._arguments, self._y, values, duals)
        values[np.abs(values) < 1e-13 * self._scale * np.sqrt(self._n)] = 0.0
        values /= self._lengths
        coef = self._problem.expand(values, self._held)
        coef = np.where(penalty.positive, np.maximum(coef, 0), coef)
        coef[:1] -= coef[self._held] @ self._centres
        duals = np.clip(duals / self._weights, quantile - 1, quantile)
        return Candidate(coef, self._positions, duals)


def _listed(X: Floats, order: Indices) -> Columns:
    """List the non-zero values of the sparse columns, each of which is a row of `X`."""
    is_listed = X != 0
    counts = np.count_nonzero(is_listed, axis=1)
    is_listed[is_dense := counts >= SPARSE * X.shape[1]] = False
    places, starts = np.flatnonzero(is_listed), np.append(0, np.cumsum(counts * ~is_dense))
    rows = order[places % len(order)].astype(np.uint32)
    return Columns(X, order, order.argsort(), starts, rows, X.take(places))


def _padded(height: int, length: int) -> Floats:
    """Return zeros whose rows have whole steps of vectors, and start on a cache line."""
    return aligned_zeros(height, length + -length % STEP + 8)
