"""The elastic net, with a strength for each coefficient."""

from typing import NamedTuple

import numpy as np

from gradfit.runtime.arrays import Flags, Floats, Indices


class PenaltyShape(NamedTuple):
    """Everything that defines a penalty except its strength, alpha."""

    l1_ratio: float
    weights: Floats  # Each column of X has a factor on its penalty.
    positive: bool
    standardize: bool


class Penalty(NamedTuple):
    """The function Σ absolute × |β| + squared × β² / 2, with β ≥ 0 where `positive` is set."""

    absolute: Floats
    squared: Floats
    positive: Flags

    @property
    def kinked(self) -> Flags:
        """The coefficients that can come to rest at exactly zero."""
        return (self.absolute > 0) | self.positive

    def times(self, factor: float) -> Penalty:
        return Penalty(factor * self.absolute, factor * self.squared, self.positive)

    def on(self, columns: Indices) -> Penalty:
        return Penalty(self.absolute[columns], self.squared[columns], self.positive[columns])

    def value(self, coef: Floats) -> float:
        return float(self.absolute.dot(abs(coef)) + self.squared.dot(coef * coef) / 2)

    def strength(self, neg_gradient: Floats) -> Floats:
        """Return the loss's slope in the best allowed direction away from zero.

        A coefficient leaves zero once this is above `absolute`.
        """
        return np.where(self.positive, neg_gradient, np.abs(neg_gradient))

    def prox(self, coef: Floats, steps: Floats) -> Floats:
        """Apply the proximal map for steps of these lengths."""
        sizes = np.maximum(self.strength(coef) - steps * self.absolute, 0)
        return np.sign(coef) * sizes / (1 + steps * self.squared) + 0.0

    def excess(self, coef: Floats, neg_gradient: Floats, objective: float, radii: Floats) -> float:
        """Return the penalty's part of the duality gap, which is its Fenchel-Young gap.

        A gradient that is dual infeasible is charged for as far as its coefficient could be from
        the optimum. The objective limits that distance where there is an absolute penalty.
        Elsewhere such a gradient is rounding error at the end of a fit, and `radii` give it.
        """
        over, gap = np.maximum(self.strength(neg_gradient) - self.absolute, 0), self.value(coef)
        if np.count_nonzero(self.squared):
            ridge = self.squared > 0
            gap += (over[ridge] ** 2 / self.squared[ridge]).sum() / 2
            over[ridge] = 0
        gap -= (neg_gradient - np.copysign(over, neg_gradient)).dot(coef)
        lasso = self.absolute > 0
        infeasible = over[lasso]
        by_objective = 2 * objective * (infeasible / self.absolute[lasso]).max(initial=0)
        gap += min(by_objective, infeasible.dot(radii[lasso]))
        over[lasso] = 0
        return float(gap + over.dot(radii))
