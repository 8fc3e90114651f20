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
    """Σ absolute × |β| + squared × β² / 2, with β ≥ 0 where `positive`."""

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
        return float(self.absolute @ np.abs(coef) + self.squared @ coef**2 / 2)

    def strength(self, pull: Floats) -> Floats:
        """Of the pull on each coefficient at zero. Above `absolute`, it moves the coefficient."""
        return np.where(self.positive, pull, np.abs(pull))

    def shrunk(self, coef: Floats, steps: Floats) -> Floats:
        """The proximal map, for steps of these lengths."""
        sizes = np.maximum(self.strength(coef) - steps * self.absolute, 0)
        return np.sign(coef) * sizes / (1 + steps * self.squared) + 0.0

    def excess(self, coef: Floats, pull: Floats, objective: float, radii: Floats) -> float:
        """The penalty's part of the duality gap, where the loss has this pull.

        A pull that no dual solution allows is charged for as far as its coefficient could be from
        the optimum. The objective limits that where there is an absolute penalty. Elsewhere such a
        pull is rounding at the end of a fit, and `radii` give the distance.
        """
        over = np.maximum(self.strength(pull) - self.absolute, 0)
        ridge = self.squared > 0
        beyond = np.where(ridge, 0, over)
        gap = self.value(coef) - (pull - np.sign(pull) * beyond) @ coef
        gap += (over[ridge] ** 2 / self.squared[ridge]).sum() / 2
        held = self.absolute > 0
        bounded = 2 * objective * (beyond[held] / self.absolute[held]).max(initial=0)
        return float(gap + min(bounded, beyond[held] @ radii[held]) + beyond[~held] @ radii[~held])
