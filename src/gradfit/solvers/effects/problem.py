"""What all the fits to one table with fixed effects share, and the way back to the user's units."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gradfit.losses.function import LossFunction
from gradfit.rows import Effects
from gradfit.rows.effects import residuals_of
from gradfit.rows.local import LocalRows
from gradfit.runtime.arrays import Floats
from gradfit.solvers.effects.layout import Layout
from gradfit.solvers.effects.normal_equations import Coefs, SortedDesign
from gradfit.solvers.effects.projection import Projection
from gradfit.solvers.effects.structure import links, normalised
from gradfit.solvers.effects.within import within
from gradfit.solvers.quantile.program import typical_target
from gradfit.solvers.solution import Solution, relative_gap

# Residuals are swamped if their mean size is this many times the typical size of y.
SWAMPED = 1e3


class Estimate(NamedTuple):
    coef: Floats
    effects: tuple[Floats, ...]  # They are normalised.


class Solved(NamedTuple):
    criterion: LossFunction
    estimate: Estimate
    loss: float
    gap: float
    steps: int = 1
    duals: Floats | None = None  # An exact quantile has one for each row, in the user's order.
    flat: Floats | None = None  # This is an exact quantile's `Solution.flat`, for the slopes.


class Problem:
    """A loss other than the square is minimised by steps from least squares, on `design`."""

    def __init__(self, rows: LocalRows, effects: Effects, is_steep: bool) -> None:
        self.rows, self.effects, self.layout = rows, effects, (plain := Layout(effects))
        if is_steep and plain.graph_effects > 1:
            self.layout = Layout(effects, is_steep=True)
        self.projection = Projection(plain, rows.weights, rows.n_jobs)
        self.within = within(rows, self.projection)
        self.basis, self.links = self.within.basis, links(self.layout)

    @cached_property
    def design(self) -> SortedDesign:
        """The effects, and the within columns made orthonormal."""
        columns = self.basis.transform @ self.within.projected.residuals[:-1]
        return SortedDesign(self.layout, columns, self.rows.n_jobs)

    @cached_property
    def weights(self) -> Floats:
        """The weights of the rows, in the sorted order of `design`."""
        weights = self.rows.weights
        return np.ones(self.rows.n) if weights is None else self.layout.sorted(weights)

    @cached_property
    def least_squares(self) -> Estimate:
        return self.with_mean_effects(self.basis.projection @ self.basis.transform)

    @cached_property
    def typical_target(self) -> float:
        return typical_target(self.rows)

    def is_swamped(self, residuals: Floats) -> bool:
        """Tell whether outliers leave too few digits of a loss for the ordinary rows."""
        return bool(0 < SWAMPED * self.typical_target < np.abs(residuals).mean())

    def with_mean_effects(self, coef: Floats) -> Estimate:
        """Add the effects that go with these slopes in least squares."""
        effects = [levels[-1] - coef @ levels[:-1] for levels in self.within.projected.levels]
        return Estimate(coef, normalised(effects, self.links))

    def with_projection_gap(self, found: Solution) -> Solution:
        """Add to a gap on the within rows what the effects have still to explain."""
        excess, zero_loss = self.within.error_at(found.coef), self.within.sizes[-1] ** 2
        return replace(found, gap=found.gap + relative_gap(excess, found.loss, zero_loss))

    def moved(self, estimate: Estimate, step: Coefs) -> Estimate:
        """Add coefficients of `design` to an estimate."""
        values, slopes = self.design.split(step)
        change = slopes @ self.basis.transform
        parts = zip(estimate.effects, values, self.within.projected.levels, strict=True)
        effects = [old + (new - change @ levels[:-1]) for old, new, levels in parts]
        return Estimate(estimate.coef + change, normalised(effects, self.links))

    def imbalance(self, values: Floats) -> Floats:
        """Return the least-squares fit of values in sorted order, on the effects and columns."""
        layout, X = self.layout, self.design.X
        left = layout.sorted(self.projection.of([layout.unsorted(values)]).residuals[0])
        return values - left + X @ ((self.weights * left) @ X / self.rows.total_weight)

    def residuals(self, estimate: Estimate) -> Floats:
        """Return them in the user's order."""
        return residuals_of(self.rows, self.effects, *estimate)
