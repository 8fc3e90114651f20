"""A penalised problem: its duality gap, and the rules for its working set of columns.

A penalised solver works on a set of columns. One pass over all of them then gives the duality gap,
and shows which columns must join the set.
"""

import copy
from typing import NamedTuple, Self

import numpy as np

from gradfit.losses.families import SQUARED
from gradfit.losses.function import LossFunction
from gradfit.penalty import Penalty, PenaltyShape
from gradfit.rows import ColumnStats, Rows, as_dense, uncentre_coef
from gradfit.runtime.arrays import Flags, Floats, Indices
from gradfit.solvers.linalg.basis import RAW_ROUNDING, SMALLEST, refuse_unusable
from gradfit.solvers.solution import relative_gap

# Up to this many columns, a working set is all of them.
FEW_COLUMNS = 128
# A working set gets a Gram matrix up to this many dense columns, or so many sparse ones.
GRAM_COLUMNS, SPARSE_GRAM_COLUMNS = 6000, 2100
# A squared penalty can keep far more columns than there are rows. Such a set has a Gram matrix up
# to this many columns, or this many for each row.
RIDGE_COLUMNS, RIDGE_COLUMNS_EACH = 1500, 2
# A column joins a working set once its gradient is this share of its penalty.
JOINING_SHARE = 0.9
# This many columns may join at once, if the set is not already larger. Sparse ones cost far less.
JOINING, SPARSE_JOINING = 100, 2000
# From this many sparse columns, coordinate descent is quicker than a factorisation.
COORDINATE_COLUMNS = 300


class Optimum(NamedTuple):
    """The solution at one strength, with its relative duality gap."""

    coef: Floats  # These are for the centred columns.
    loss: float
    objective: float
    gap: float
    neg_gradient: Floats  # This belongs to the mean loss, under the dual solution.
    rounded: Floats | None = None  # These are the uncentred ones, if their rounding was chosen.

    def uncentred(self, rows: Rows) -> Floats:
        return uncentre_coef(rows, self.coef) if self.rounded is None else self.rounded


class PenalisedProblem:
    """Rows, a loss, and the penalty `unit`, which is that of alpha = 1.

    The columns are of three kinds. Those that are not `usable` are constant and stay at zero. The
    usable ones are either `penalised` or `free`, as the intercept is.
    """

    def __init__(
        self,
        rows: Rows,
        criterion: LossFunction,
        shape: PenaltyShape,
        stats: ColumnStats,
        is_fold: bool = False,
    ) -> None:
        self.rows, self.criterion, self.shape = rows, criterion, shape
        ones, sizes = int(rows.has_intercept), np.sqrt(np.maximum(stats.mean_squares, 0))
        self.sizes, self.y_size = sizes[:-1], float(sizes[-1])
        if not is_fold:
            refuse_unusable(rows, sizes)
        self.spreads = np.sqrt(np.maximum(sizes**2 - ones * stats.means**2, 0))[:-1]
        self.spreads[:ones] = 1
        self.usable = self.spreads > 2 * RAW_ROUNDING * np.abs(rows.centres) + 1e-7 * self.sizes
        if is_fold:  # A column that passed the check on all the rows may all but vanish in a fold.
            self.usable &= self.spreads >= SMALLEST
        scales = self.spreads if shape.standardize else np.ones(rows.width)
        # scikit-learn's alpha goes with half the squared error.
        factor = 2 if criterion.family is SQUARED else 1
        weights = factor * np.append(np.zeros(ones), shape.weights)
        self.unit = Penalty(
            shape.l1_ratio * weights * scales,
            (1 - shape.l1_ratio) * weights * scales**2,
            shape.positive & (np.arange(rows.width) >= ones),
        )
        self.free = self.usable & (weights == 0)
        self.suits_sweeps = rows.width > COORDINATE_COLUMNS and rows.entries is not None
        # A coefficient of this size would explain all of y.
        self._radii = self.usable * self.y_size / np.where(self.usable, self.spreads, 1)
        # This is roughly the loss of no slopes. Only the gap of a perfect fit depends on it.
        residuals = np.array([-(size := self.y_size or abs(rows.y_centre)), size])
        self.zero_loss = sum(map(abs, criterion.values(residuals).tolist())) / 2

    @property
    def penalised(self) -> Flags:
        return self.usable & ~self.free

    @property
    def is_ridge(self) -> bool:
        """Whether this is least squares under a squared penalty alone."""
        is_smooth = self.criterion.family is SQUARED and not self.unit.kinked.any()
        return is_smooth and bool(self.penalised.any())

    def without_slopes(self) -> Self:
        """Return the problem that an infinite alpha leaves."""
        problem = copy.copy(self)
        problem.usable = self.free
        return problem

    def with_target_of(self, rows: Rows) -> PenalisedProblem:
        """Return the problem for the same columns and weights, with another target."""
        stats = rows.column_stats()
        problem = PenalisedProblem(rows, self.criterion, self.shape, stats, is_fold=True)
        problem.usable = self.usable
        return problem

    def feasible(self, coef: Floats) -> Floats:
        """Return the nearest coefficients that are allowed."""
        coef = coef * self.usable
        return np.where(self.unit.positive, np.maximum(coef, 0), coef)

    def excess(self, penalty: Penalty, coef: Floats, loss: float, neg_gradient: Floats) -> float:
        """Return the penalty's part of the absolute duality gap."""
        objective, radii = abs(loss) + penalty.value(coef), self._radii + np.abs(coef)
        return penalty.excess(coef, neg_gradient * self.usable, objective, radii)

    def with_gap(
        self,
        penalty: Penalty,
        coef: Floats,
        loss: float,
        neg_gradient: Floats,
        loss_excess: float = 0.0,
    ) -> Optimum:
        """Measure the relative duality gap, to which the loss contributes `loss_excess`."""
        objective = loss + penalty.value(coef)
        excess = self.excess(penalty, coef, loss, neg_gradient) + loss_excess
        gap = relative_gap(excess, abs(objective), self.zero_loss)
        return Optimum(coef, loss, objective, gap, neg_gradient)

    def first_columns(self) -> Indices:
        return np.flatnonzero(self.usable if self.usable.sum() <= FEW_COLUMNS else self.free)

    @property
    def max_gram_columns(self) -> int:
        most = SPARSE_GRAM_COLUMNS if self.rows.traits.dense_is_costly else GRAM_COLUMNS
        if self.unit.squared.any():
            return min(most, max(RIDGE_COLUMNS, RIDGE_COLUMNS_EACH * self.rows.n))
        return most

    def joining(
        self, penalty: Penalty, neg_gradient: Floats, columns: Indices, share: float = JOINING_SHARE
    ) -> Indices:
        """Return the strongest other columns whose gradient exceeds a share of their penalty."""
        violation = penalty.strength(neg_gradient) - share * penalty.absolute
        violation[columns] = 0
        found = np.flatnonzero((violation > 0) & self.usable)
        is_cheap = self.suits_sweeps and self.criterion.family is SQUARED
        most = max(SPARSE_JOINING if is_cheap else JOINING, len(columns))
        if len(found) > most and penalty.absolute.any():
            # Copies of a column tie, and rounding errors must not choose between them.
            weakness = np.log(self.spreads[found] / violation[found]).round(6)
            within = weakness <= np.partition(weakness, most)[most]
            found = found[within][np.argsort(weakness[within], kind="stable")[:most]]
        return np.sort(found)

    def rows_of(self, columns: Indices) -> Rows:
        return self.rows if len(columns) == self.rows.width else self.rows.select_columns(columns)

    def dense_columns(self, columns: Indices) -> tuple[Floats, Floats, Floats]:
        """Return some of the centred columns, y and the weights, for the rows that have weight."""
        # A selection of columns must start with the intercept, if there is one.
        ones = np.arange(int(self.rows.has_intercept and 0 not in columns[:1]))
        subset = self.rows.select_columns(np.append(ones, columns)).materialise()
        return as_dense(subset.X)[:, len(ones) :], subset.y, subset.weights

    def expand(self, coef: Floats, columns: Indices) -> Floats:
        """Place the coefficients of these columns among zeros for all the others."""
        whole = np.zeros((*coef.shape[:-1], self.rows.width))
        whole[..., columns] = coef
        return whole
