"""The exact minimum of a penalised quadratic, warm-started from the previous minimum."""

import numpy as np

from gradfit.penalty import Penalty
from gradfit.runtime.arrays import Floats
from gradfit.runtime.compiled.active_set import minimise
from gradfit.solvers.linalg.cholesky import cholesky

# From this many active coefficients, one factorisation is quicker than adding them one by one.
LARGE_FACTOR = 100
# A gradient this small, relative to its terms, is rounding error.
ROUNDING = 3e-15


class Quadratic:
    """A quadratic with a dense Hessian. `coef` is the start, and later the last minimum."""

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

    def minimum(
        self, neg_gradient: Floats, penalty: Penalty, origin: Floats | None = None
    ) -> Floats:
        """Minimise with the penalty, given the negative gradient at `origin`, or else at zero."""
        if not len(neg_gradient):
            return neg_gradient
        if self._squared.any() and not penalty.squared.any():
            self.coef[:] = 0  # A ridge can keep more of them active than there are directions.
        active = self._order[: self._count]
        if (
            not self._count
            or (penalty.squared.any() and (penalty.squared[active] != self._squared[active]).any())
            or self._squared.any() != penalty.squared.any()
        ):
            self._refactorise(penalty)
        origin = np.zeros(len(neg_gradient)) if origin is None else origin
        terms = np.abs(neg_gradient / (self._roots + 1e-300)).max(initial=0)
        terms += self._roots @ np.abs(self.coef - origin)
        floors = ROUNDING * (self._roots * terms + penalty.absolute)
        self._squared = penalty.squared
        self._count = minimise(
            self._curvature,
            origin,
            neg_gradient,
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
            if (factor := cholesky(matrix, np.zeros(count))).is_definite:
                self._upper[:count, :count] = factor.triangle().T
                self._order[:count], self._count = active, count
