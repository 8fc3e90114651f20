"""Rows, a loss and the shape of a penalty, with what every penalised solver needs of them."""

import copy
from typing import Any, NamedTuple, Self

import numpy as np

from gradfit.losses.criterion import SQUARED, Criterion
from gradfit.penalty import Penalty, PenaltyShape
from gradfit.rows import Rows
from gradfit.rows.base import Columns
from gradfit.rows.storage import as_dense
from gradfit.runtime.arrays import Floats, Indices
from gradfit.solvers.linalg.basis import RAW_ROUNDING, SMALLEST, refuse_unusable
from gradfit.solvers.result import relative_gap

# Up to this many columns, a working set is all of them.
FEW_COLUMNS = 128
# The largest working set that gets a Gram matrix: of dense rows, and of sparse ones.
GRAM_COLUMNS, SPARSE_GRAM_COLUMNS = 6000, 2100
# A squared penalty can keep far more columns than there are rows. Such a set has a Gram matrix up
# to this many columns, or this many for each row.
RIDGED_COLUMNS, RIDGED_COLUMNS_EACH = 1500, 2
# A column joins a working set once its pull is this share of its penalty.
NEARLY = 0.9
# Columns that may join at once, if the set is not already larger. Sparse ones cost far less.
JOINING, SPARSE_JOINING = 100, 2000
# Sparse columns from which coordinate descent is quicker than a factorisation.
COORDINATE_COLUMNS = 300


Shape = PenaltyShape


class Optimum(NamedTuple):
    coef: Floats  # For the rows' own columns.
    loss: float
    objective: float
    gap: float
    pull: Floats  # Of the mean loss, under the dual solution.
    rounded: Floats | None = None  # The uncentred coefficients, if their rounding was chosen.

    def uncentred(self, rows: Rows) -> Floats:
        return rows.uncentred(self.coef) if self.rounded is None else self.rounded


class Problem:
    def __init__(
        self,
        rows: Rows,
        criterion: Criterion,
        shape: Shape,
        columns: Columns,
        is_fold: bool = False,
    ) -> None:
        """A column that has passed on all the rows may yet all but vanish in a fold's."""
        self.rows, self.criterion, self.shape = rows, criterion, shape
        ones, sizes = int(rows.has_intercept), np.sqrt(np.maximum(columns.mean_squares, 0))
        if not is_fold:
            refuse_unusable(rows, sizes)
        spreads = np.sqrt(np.maximum(sizes**2 - ones * columns.means**2, 0))
        self.sizes, self.y_size, self.spreads = sizes[:-1], float(sizes[-1]), spreads[:-1]
        self.spreads[:ones] = 1
        # A column that is constant stays at zero.
        self.usable = self.spreads > 2 * RAW_ROUNDING * np.abs(rows.centres) + 1e-7 * self.sizes
        self.usable &= (self.spreads >= SMALLEST) | (not is_fold)
        scales = self.spreads if shape.standardize else np.ones(rows.width)
        weights = np.append(np.zeros(ones), shape.weights) * (2 if criterion.kind == SQUARED else 1)
        self.unit = Penalty(
            shape.l1_ratio * weights * scales,
            (1 - shape.l1_ratio) * weights * scales**2,
            shape.positive & (np.arange(rows.width) >= ones),
        )
        self.takes_coordinates = rows.width > COORDINATE_COLUMNS and rows.lends_entries
        self.free = self.usable & (weights == 0)
        self._reaches = self.usable * self.y_size / np.where(self.usable, self.spreads, 1)
        # The loss of no slopes, to within a small factor. Only a perfect fit's gap depends on it.
        self.zero_loss = float(
            np.abs(criterion.values(np.array([-1, 1]) * (self.y_size or abs(rows.y_centre)))).mean()
        )

    def without_slopes(self) -> Self:
        """The problem that an endless penalty leaves."""
        problem = copy.copy(self)
        problem.usable = self.free
        return problem

    def excess(self, penalty: Penalty, coef: Floats, loss: float, pull: Floats) -> float:
        objective = abs(loss) + penalty.value(coef)
        return penalty.excess(coef, pull * self.usable, objective, self._reaches + np.abs(coef))

    def judged(
        self, penalty: Penalty, coef: Floats, loss: float, pull: Floats, shortfall: float = 0.0
    ) -> Optimum:
        """`shortfall` is the rows' own part of the duality gap."""
        objective = loss + penalty.value(coef)
        excess = self.excess(penalty, coef, loss, pull) + shortfall
        return Optimum(
            coef, loss, objective, relative_gap(excess, abs(objective), self.zero_loss), pull
        )

    def first_columns(self) -> Indices:
        return np.flatnonzero(self.usable if self.usable.sum() <= FEW_COLUMNS else self.free)

    @property
    def most_in_gram(self) -> int:
        most = SPARSE_GRAM_COLUMNS if self.rows.is_sparse else GRAM_COLUMNS
        if self.unit.squared.any():
            return min(most, max(RIDGED_COLUMNS, RIDGED_COLUMNS_EACH * self.rows.n))
        return most

    def joining(
        self, penalty: Penalty, pull: Floats, columns: Indices, share: float = NEARLY
    ) -> Indices:
        """The strongest columns outside a set whose pull is over a share of their penalty."""
        strength = penalty.strength(pull) - share * penalty.absolute
        strength[columns] = 0
        found = np.flatnonzero((strength > 0) & self.usable)
        cheap = self.takes_coordinates and self.criterion.kind == SQUARED
        most = max(SPARSE_JOINING if cheap else JOINING, len(columns))
        most = most if penalty.absolute.any() else len(found)
        if len(found) > most:
            # Copies of a column tie, and rounding errors must not choose between them.
            weakness = np.log(self.spreads[found] / strength[found]).round(6)
            within = weakness <= np.partition(weakness, most)[most]
            found = found[within][np.argsort(weakness[within], kind="stable")[:most]]
        return np.sort(found)

    def rows_of(self, columns: Indices) -> Rows:
        return self.rows if len(columns) == self.rows.width else self.rows.chosen(columns)

    def dense_columns(self, columns: Indices) -> tuple[Floats, Floats, Floats]:
        """Some of the centred columns, with y and the weights, for the rows that have weight."""
        rows = self.rows
        ones = np.arange(int(rows.has_intercept and 0 not in columns[:1]))
        chosen = np.append(ones, columns)
        whole = (rows.chosen(chosen) if len(chosen) else rows.target_only()).sample(rows.n, 0)
        return as_dense(whole.X)[:, len(ones) : len(chosen)], whole.y, whole.weights

    def spread_out(self, coef: Floats, columns: Indices) -> Floats:
        whole = np.zeros(self.rows.width)
        whole[columns] = coef
        return whole


def columns_from(gram: Any, intercept: bool) -> Columns:
    """A mean Gram matrix has all that a problem needs of the columns."""
    return Columns(as_dense(gram[:1])[0] * intercept, gram.diagonal(), np.empty(0))
