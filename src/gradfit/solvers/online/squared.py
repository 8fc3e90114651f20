"""A stream of least squares, where the earlier rows are exactly a quadratic.

The first rows are held and fitted whole. Once they have been folded into the quadratic, each chunk
costs one Gram matrix and one Newton step.
"""

import time
from dataclasses import dataclass

from gradfit.options import Options
from gradfit.rows import Rows
from gradfit.runtime.arrays import Floats
from gradfit.solvers.descent.fit import tolerance
from gradfit.solvers.linalg.basis import UNRESOLVED, orthogonalise, rounding
from gradfit.solvers.linalg.redundancy import idle_part
from gradfit.solvers.online.base import Chunk, Stream, plane_of, unchecked
from gradfit.solvers.online.renewable import fit_held, joined
from gradfit.solvers.result import Solution, relative_gap
from gradfit.solvers.solve import Fitted, as_fit, is_direct

# Rows that are held before they are folded: so many for each column, and a few more.
FOLD_EACH, FOLD_MORE = 2, 1000
# A combination from one Gram matrix counts as zero up to this many times the columns' rounding.
NULL_MARGIN = 100.0


@dataclass(frozen=True)
class Folded:
    """Rows whose summed loss is exactly a quadratic in the coefficients."""

    coef: Floats  # At its minimum.
    curvature: Floats


class SquaredStream(Stream):
    _held: Chunk | None = None
    _folded: Folded | None = None  # It is set by the first Newton step.

    def after(self, fitted: Fitted, n: int, weight: float, options: Options) -> Stream:
        # A descent may have stopped short of the optimum, and its Gram matrix may be a sample's.
        self._is_exact = fitted.fits[0].converged and is_direct(options)
        return super().after(fitted, n, weight, options)

    def _take(self, chunk: Chunk, rows: Rows, options: Options) -> Fitted:
        if self.fitted is None or not self.n:
            held = joined(self._held, chunk, 1)
            fitted = fit_held(held, options)
            self._held, self._is_exact = held, fitted.fits[0].converged
            if (n := len(held[1])) >= FOLD_EACH * rows.width + FOLD_MORE:
                self._held, self.n, self.weight = None, n, float(held[2].sum())
            return fitted
        began, (last,) = time.perf_counter(), self.fitted.fits
        coef, criterion, weight = plane_of(last, rows), last.criterion, rows.total_weight
        earlier = self._folded or Folded(coef, 2 * self.weight * self._gram()[:-1, :-1])
        gram, total = 2 * rows.gram()[:-1], self.weight + weight
        curvature = earlier.curvature + gram[:, :-1]
        floors = UNRESOLVED * curvature.diagonal()
        lines, pivots = orthogonalise(curvature, floors)
        root = lines[pivots > floors] / pivots[pivots > floors, None] ** 0.5
        step = root @ (gram[:, -1] - gram[:, :-1] @ coef) @ root

        # The residuals themselves correct for the rounding in those products.
        loss, _, pull, _ = rows.evaluate(criterion, coef + step, criterion)
        left = root @ (weight * pull - earlier.curvature @ step)
        rise = max(float(step @ earlier.curvature @ step), 0.0) / 2
        loss = (self.weight * last.loss + rise + weight * loss) / total
        coef, means = coef + step + left @ root, curvature / (2 * total)
        zero_loss = rows.y_centre**2 + float(coef @ means @ coef) + loss
        gap = relative_gap(float(left @ left) / 2 / total, loss, zero_loss)
        plane, redundant, exact = rows.uncentred(coef), pivots <= floors, self._is_exact
        if redundant.any():
            null = lines[redundant]
            plane = plane - idle_part(rows, means, null, redundant, plane, options.standardize)
            # A column that is too close to others for these products may not be their combination.
            sizes = (rows.combined(null).gram().diagonal()[:-1] / total) ** 0.5
            noise = NULL_MARGIN * rounding(null, means.diagonal() ** 0.5, rows.centres)
            exact &= bool((sizes <= noise).all())
        solution = Solution(plane, loss, gap)
        fit = as_fit(solution, rows, None, criterion, tolerance(criterion, options), 1, began)
        self._folded, self._is_exact = Folded(coef, curvature), exact
        self.n, self.weight = self.n + rows.n, total
        fitted = Fitted([fit], redundant[rows.has_intercept :], None, rows.centres, rows.y_centre)
        return fitted if exact else unchecked(fitted)
