"""The exact minimum of a penalised quadratic, warm-started from the previous minimum."""

import numpy as np

from gradfit.penalty import Penalty
from gradfit.runtime.arrays import Floats
from gradfit.runtime.compiled.active_set import minimise_along
from gradfit.solvers.linalg.cholesky import cholesky

# From this many active coefficients, one factorisation is quicker than adding them one by one.
LARGE_FACTOR = 100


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
        self.coef = np.append(self.coef, np.zeros(size - len(self.coef)))
        if size > len(self._order):
            upper, order = np.empty_like(self._curvature), np.empty(len(curvature), np.int64)
            upper[:count, :count], order[:count] = self._upper[:count, :count], self._order[:count]
            self._upper, self._order = upper, order

    def minimum(
        self, neg_gradient: Floats, penalty: Penalty, origin: Floats | None = None
    ) -> Floats:
        """Minimise with the penalty, given the negative gradient at `origin`, or else at zero."""
        return self.minima(neg_gradient, penalty, penalty.absolute[None], origin)[0]

    def minima(
        self,
        neg_gradient: Floats,
        penalty: Penalty,
        absolutes: Floats,
        origin: Floats | None = None,
    ) -> Floats:
        """Do the same with each row of `absolutes` in turn as the penalty's absolute part."""
        minima = np.empty(absolutes.shape)
        if not len(neg_gradient):
            return minima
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
        self._squared = penalty.squared
        self._count = minimise_along(
            self._curvature,
            origin,
            neg_gradient,
            absolutes,
            penalty.squared,
            penalty.positive,
            self.coef,
            self._upper,
            self._order,
            self._count,
            minima,
        )
        return minima

    def _refactorise(self, penalty: Penalty) -> None:
        # With only a squared penalty a coefficient is as good as sure to be active.
        ridged = (penalty.absolute == 0) & (penalty.squared > 0) & ~penalty.positive
        self._count, active = 0, np.flatnonzero((self.coef != 0) | ridged)
        if (count := len(active)) >= LARGE_FACTOR:
            matrix = self._curvature[np.ix_(active, active)] + np.diag(penalty.squared[active])
            if (factor := cholesky(matrix, np.zeros(count))).is_definite:
                self._upper[:count, :count] = factor.triangle().T
                self._order[:count], self._count = active, count
