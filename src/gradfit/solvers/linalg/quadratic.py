"""The exact minimum of a penalised quadratic, warm from the last one."""

from contextlib import suppress

import numpy as np

from gradfit.penalty import Penalty
from gradfit.runtime.arrays import Floats
from gradfit.runtime.compiled.active_set import minimise

# From this many active coefficients, LAPACK makes their factor quicker than one at a time.
LARGE_FACTOR = 100
# Beside its terms, a pull that is rounding.
ROUNDING = 3e-15


class Quadratic:
    """It starts from `coef`, and holds the last minimum there."""

    def __init__(self, curvature: Floats, coef: Floats) -> None:
        self._upper, self._order, self._count = np.empty((0, 0)), np.empty(0, np.int64), 0
        self._squared, self.coef = np.empty(0), coef.copy()
        self.grow(curvature, len(coef))

    @property
    def curvature(self) -> Floats:
        return self._curvature[: len(self.coef), : len(self.coef)]

    def grow(self, curvature: Floats, size: int) -> None:
        """Go on with more coefficients, whose curvature is the corner of a larger matrix."""
        self._curvature, count = np.ascontiguousarray(curvature), self._count
        self._roots = np.sqrt(np.maximum(curvature.diagonal()[:size], 0))
        self.coef = np.append(self.coef, np.zeros(size - len(self.coef)))
        if size > len(self._order):
            upper, order = np.empty_like(self._curvature), np.empty(len(curvature), np.int64)
            upper[:count, :count], order[:count] = self._upper[:count, :count], self._order[:count]
            self._upper, self._order = upper, order

    def minimum(self, pull: Floats, penalty: Penalty, origin: Floats | None = None) -> Floats:
        """The quadratic has `pull` at `origin`, or at zero."""
        if not len(pull):
            return pull
        if self._squared.any() and not penalty.squared.any():
            self.coef[:] = 0  # A ridge can keep more of them active than there are directions.
        active = self._order[: self._count]
        if (
            not self._count
            or (penalty.squared.any() and (penalty.squared[active] != self._squared[active]).any())
            or self._squared.any() != penalty.squared.any()
        ):
            self._refactorise(penalty)
        origin = np.zeros(len(pull)) if origin is None else origin
        reach = np.abs(pull / (self._roots + 1e-300)).max(initial=0) + self._roots @ np.abs(
            self.coef - origin
        )
        floors = ROUNDING * (self._roots * reach + penalty.absolute)
        self._squared = penalty.squared
        self._count = minimise(
            self._curvature,
            origin,
            pull,
            *penalty,
            floors,
            self.coef,
            self._upper,
            self._order,
            self._count,
        )
        return self.coef.copy()

    def _refactorise(self, penalty: Penalty) -> None:
        # With only a squared penalty a coefficient is as good as sure to be active.
        ridged = (penalty.absolute == 0) & (penalty.squared > 0) & ~penalty.positive
        self._count, active = 0, np.flatnonzero((self.coef != 0) | ridged)
        if (count := len(active)) >= LARGE_FACTOR:
            matrix = self._curvature[np.ix_(active, active)] + np.diag(penalty.squared[active])
            with suppress(np.linalg.LinAlgError):
                self._upper[:count, :count] = np.linalg.cholesky(matrix).T
                self._order[:count], self._count = active, count
