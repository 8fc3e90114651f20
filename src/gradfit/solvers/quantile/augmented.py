"""A program's rows, followed by one more for each coefficient whose penalty has a kink.

The residual of such a row is that coefficient, so the interior-point method treats an absolute
penalty as data (Koenker, Ng and Portnoy 1994). A squared penalty adds to the normal matrix.
"""

from functools import cached_property

import numpy as np

from gradfit.runtime.arrays import Floats
from gradfit.solvers.quantile.normal_equations import Factoriser, Solver, factoriser
from gradfit.solvers.quantile.program import Program, kink_slopes


class AugmentedRows:
    """Extra row k has the value `lengths[k]` in column `kinked[k]`, and zero in the others."""

    def __init__(self, program: Program) -> None:
        rows, penalty = program.rows, program.penalty
        self.program, self._X, self._n = program, rows.X, len(rows)
        self.y, self.weights, self.linear = rows.y, rows.weights, program.linear
        self.ridge = np.zeros(len(program.origin)) if penalty is None else penalty.squared
        self.kinked, self.lengths = np.empty(0, np.int64), np.empty(0)
        if penalty is None or not penalty.kinked.any():
            return
        self.kinked, mass = np.flatnonzero(penalty.kinked), rows.weights.sum()
        steepest = 2 * (mass + rows.weights @ abs(rows.X) + np.abs(program.linear))
        up, down = kink_slopes(penalty.on(self.kinked), steepest[self.kinked])
        # A row's slope is its weight times its length. An even split takes the fewest steps.
        weights = mass / self._n * np.maximum((up + down) * self._n / mass, 1e-6) ** 0.5
        self.lengths = (up + down) / weights
        self.y = np.append(rows.y, -self.lengths * program.origin[self.kinked])
        self.weights = np.append(rows.weights, weights)
        # The pinball loss is lopsided, and this linear term gives each kink its own two slopes.
        self.linear = program.linear.copy()
        self.linear[self.kinked] -= up - (up + down) * (1 - program.quantile)

    def predictions(self, coef: Floats) -> Floats:
        return np.append(self._X @ coef, self.lengths * coef[self.kinked])

    def neg_gradient(self, coef: Floats, factors: Floats) -> Floats:
        """Return the objective's negative gradient, given each row's weight times its slope."""
        sums = (
            self.linear - self.ridge * (self.program.origin + coef) + factors[: self._n] @ self._X
        )
        sums[self.kinked] += self.lengths * factors[self._n :]
        return sums

    def factorise(self, curvatures: Floats, damping: float, ridge_factor: float = 1.0) -> Solver:
        """Factorise the normal matrix, in which each row counts by its curvature."""
        diagonal = ridge_factor * self.ridge
        diagonal[self.kinked] += curvatures[self._n :] * self.lengths**2
        return self._factoriser(curvatures[: self._n], diagonal, damping)

    @cached_property
    def _factoriser(self) -> Factoriser:
        return factoriser(self._X, self.ridge > 0, self.program.n_jobs)
