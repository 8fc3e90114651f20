"""A stream of least squares, where the loss of the earlier rows is exactly a quadratic.

The first rows are held and fitted whole. Once they have been summarised by the quadratic, each
chunk costs one Gram matrix and one Newton step.
"""

import time
from typing import Self

from gradfit.options import Method, Spec
from gradfit.rows import Rows, uncentre_coef
from gradfit.runtime.arrays import Floats
from gradfit.solvers.descent.driver import tolerance
from gradfit.solvers.fit import Fit, Fitted
from gradfit.solvers.linalg.basis import UNRESOLVED, rounding
from gradfit.solvers.linalg.cholesky import orthogonalise
from gradfit.solvers.linalg.redundancy import idle_part
from gradfit.solvers.online.renewable import fit_held, joined
from gradfit.solvers.online.stream import Chunk, Stream, centred_coef
from gradfit.solvers.result import Solution, relative_gap

# Before it summarises them, a stream holds a number of rows for each column, plus a base.
HELD_EACH, HELD_BASE = 2, 1000
# A combination from one Gram matrix counts as zero up to this many times the columns' rounding.
NULL_MARGIN = 100.0


class SquaredStream(Stream):
    _held: Chunk | None = None
    _hessian: Floats | None = None  # This belongs to the summed loss of the earlier rows.

    def after(self, fitted: Fitted, n: int, weight: float, spec: Spec) -> Self:
        # A descent may have stopped short of the optimum, and its Gram matrix may be a sample's.
        self._is_exact = spec.method is Method.DIRECT
        return super().after(fitted, n, weight, spec)

    def _take(self, chunk: Chunk, rows: Rows, spec: Spec) -> Fitted:
        if self._fitted and self._n:
            return self._newton_step(self._fitted.fits[0], rows, spec)
        held = joined(self._held, chunk, 1)
        fitted = fit_held(held, spec)
        self._held = held
        if len(held.y) >= HELD_EACH * rows.width + HELD_BASE:
            self._held, self._n, self._weight = None, len(held.y), float(held.weights.sum())
        return fitted

    def _newton_step(self, last: Fit, rows: Rows, spec: Spec) -> Fitted:
        began, criterion, coef = time.perf_counter(), last.criterion, centred_coef(last, rows)
        weight, total, earlier = rows.total_weight, self._weight + rows.total_weight, self._hessian
        is_exact = self._is_exact
        if earlier is None:
            earlier = 2 * self._weight * self._last_gram()[:-1, :-1]
            is_exact &= last.converged
        gram = 2 * rows.gram()[:-1]
        hessian = earlier + gram[:, :-1]
        floors = UNRESOLVED * hessian.diagonal()
        transform, pivots = orthogonalise(hessian, floors)
        redundant = pivots <= floors
        root = transform[~redundant] / pivots[~redundant, None] ** 0.5
        step = root @ (gram[:, -1] - gram[:, :-1] @ coef) @ root

        # The residuals themselves correct for the rounding in those products.
        found = rows.evaluate(criterion, coef + step, criterion)
        correction = root @ (weight * found.neg_gradient - earlier @ step)
        rise = max(float(step @ earlier @ step), 0.0) / 2
        loss = (self._weight * last.loss + rise + weight * found.loss) / total
        coef, mean_gram = coef + step + correction @ root, hessian / (2 * total)
        zero_loss = rows.y_centre**2 + float(coef @ mean_gram @ coef) + loss
        gap = relative_gap(float(correction @ correction) / 2 / total, loss, zero_loss)

        raw = uncentre_coef(rows, coef)
        if redundant.any():
            null = transform[redundant]
            raw = raw - idle_part(rows, mean_gram, null, redundant, raw, spec.solver.standardize)
            # A column that is too close to others for these products may not be their combination.
            sizes = (rows.transformed(null).gram().diagonal()[:-1] / total) ** 0.5
            noise = NULL_MARGIN * rounding(null, mean_gram.diagonal() ** 0.5, rows.centres)
            is_exact &= bool((sizes <= noise).all())
        tol, seconds = tolerance(criterion, spec.solver), time.perf_counter() - began
        fit = Fit.exact(Solution(raw, loss, gap), rows, None, criterion, tol, seconds=seconds)
        self._hessian, self._is_exact = hessian, is_exact
        self._n, self._weight = self._n + rows.n, total
        return Fitted([fit], redundant[rows.has_intercept :], None, rows.centres, rows.y_centre)
