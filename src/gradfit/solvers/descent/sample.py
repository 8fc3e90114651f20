"""The rows from which a descent takes its scales and its preconditioner."""

from functools import cached_property

import numpy as np

from gradfit.losses.criterion import Criterion
from gradfit.rows import Rows, Subset
from gradfit.runtime.arrays import Flags, Floats
from gradfit.solvers.linalg.basis import Basis, find_basis, sampled_basis
from gradfit.solvers.linalg.redundancy import wide_basis
from gradfit.solvers.quantile.interior_point import typical_size

# A sample's rows must measure the curvature of a loss that bends only near zero, so the slope's
# rise is taken over a span that holds this many of them for each column, or at most this share.
IN_SPAN, WIDEST_SPAN = 30, 0.3
# However little memory there is, a sample needs this many rows for each column.
LEAST_EACH = 10
# Beside the size of y: a residual that is rounding error, and the spread given to a perfect fit.
ON_PLANE, PERFECT_SPREAD = 1e-11, 1e-9


class Sample:
    """Some rows in memory, with a basis for the columns of all the rows."""

    _last: tuple[bytes | None, Floats] = None, np.empty(0)

    def __init__(
        self, rows: Rows, count: int, seed: int, shortest: bool | None, standardize: bool
    ) -> None:
        """`shortest` is as for `wide_basis`. None asks for a Gram matrix however few the rows."""
        self._rows = rows
        count = int(min(count, max(rows.room / 2, LEAST_EACH * rows.width)))
        self.subset: Subset = rows.sample(count if 2 * count < rows.n else rows.n, seed)
        self.basis: Basis
        if rows.n < rows.width and shortest is not None:
            self.basis = wide_basis(rows, shortest, standardize)
        elif 2 * count < rows.n:
            self.basis = sampled_basis(rows, self.subset)
        else:
            self.basis = find_basis(rows)

    @cached_property
    def target_size(self) -> float:
        """A typical size of the centred y. It is zero only if that is zero in all the rows."""
        return typical_size(self.subset.y) or float(self._rows.columns().mean_squares[-1]) ** 0.5

    @cached_property
    def effective_rows(self) -> float:
        """The equally weighted rows that all the rows are worth (Kish)."""
        weights = self.subset.weights
        return float(self._rows.n * weights.mean() / self.mean(weights))

    def residuals(self, coef: Floats) -> Floats:
        """Read-only: an epoch asks for the same ones several times."""
        if (key := coef.tobytes()) != self._last[0]:
            self._last = key, self.subset.y - self.subset.X @ coef
            self._last[1].flags.writeable = False
        return self._last[1]

    def quantile(self, values: Floats, level: float) -> float:
        weights = self.subset.weights
        if weights.min() == weights.max():
            place = min(int(level * len(values)), len(values) - 1)
            return float(np.partition(values, place)[place])
        return float(np.quantile(values, level, weights=weights, method="inverted_cdf"))

    def mean(self, values: Floats | Flags) -> float:
        return float(values @ self.subset.weights / self.subset.weights.sum())

    def spread(self, residuals: Floats) -> float:
        """The median size of the residuals that are not rounding error, or else a tiny one."""
        sizes = np.abs(residuals)
        on_plane = self.mean(sizes <= ON_PLANE * self.target_size)
        if on_plane > 1 - 1e-12:
            return PERFECT_SPREAD * (self.target_size or abs(self._rows.y_centre)) or 1e-100
        return max(self.quantile(sizes, (1 + on_plane) / 2), 1e-100)

    def measurable_span(self, residuals: Floats, rows: int) -> float:
        """A span over which so many rows can measure a curvature."""
        return self.quantile(np.abs(residuals), min(IN_SPAN * self._rows.width / rows, WIDEST_SPAN))

    def curvature(self, criterion: Criterion, residuals: Floats, span: float) -> float:
        """How fast the slope rises over ± `span`, on average."""
        rises = criterion.slopes(residuals + span) - criterion.slopes(residuals - span)
        return self.mean(np.abs(rises)) / (2 * span) or 1 / span
