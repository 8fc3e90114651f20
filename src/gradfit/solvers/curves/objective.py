"""The passes over the rows that a fit with curves makes, each for several losses at once."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gradfit.losses.function import LossFunction
from gradfit.rows import Rows
from gradfit.rows.coded_block import CodedBlock, RawGram
from gradfit.runtime.arrays import Floats
from gradfit.solvers.curves.coordinates import Coordinates
from gradfit.solvers.curves.equations import Gram


class Spread(NamedTuple):
    """The size of each row's noise beside the others'. Its logarithm is linear, within limits."""

    coef: Floats
    low: float
    high: float
    shift: float

    def from_logs(self, logs: Floats) -> Floats:
        return np.exp(logs.clip(self.low, self.high) + self.shift)


def standardised(block: CodedBlock, coefs: Floats, spread: Spread | None) -> tuple[Floats, Floats]:
    """Return each fit's residuals over the rows' scales, and those scales."""
    if spread is None:
        return block.y - block.products(coefs), np.ones(len(block))
    products = block.products(np.vstack([coefs, spread.coef]))
    scales = spread.from_logs(products[-1])
    return (block.y - products[:-1]) / scales, scales


def curvatures(loss: LossFunction, residuals: Floats, span: float) -> Floats:
    """Return how fast the slope rises over ± `span`, or zero where it falls."""
    rises = loss.derivatives(residuals + span) - loss.derivatives(residuals - span)
    return rises.clip(0) / (2 * span)


class Objective(NamedTuple):
    """The sum over the rows of weight × scale × loss(residual / scale).

    For a smoothed quantile, that gives each row a bandwidth in proportion to its scale.
    """

    rows: Rows | CodedBlock
    coordinates: Coordinates
    spread: Spread | None = None

    def total[Sum](self, coefs: Floats, work: Callable[[CodedBlock, Floats, Floats], Sum]) -> Sum:
        """Sum `work` of each block and its `standardised` residuals, for rows of coordinates."""
        raw, spread = self.coordinates.expand(coefs.T).T, self.spread

        def on_part(part: CodedBlock) -> Sum:
            with np.errstate(over="ignore", invalid="ignore"):  # A step may go much too far.
                return work(part, *standardised(part, raw, spread))

        return self.rows.sum_coded(lambda block: block.sum_parts(on_part))

    def evaluate(self, losses: Sequence[LossFunction], coefs: Floats) -> tuple[Floats, Floats]:
        """Return each loss and its negative gradient, at its own row of `coefs`."""

        def work(block: CodedBlock, residuals: Floats, scales: Floats) -> tuple[Floats, Floats]:
            pairs = list(zip(losses, residuals, strict=True))
            values = np.array([loss.values(own) for loss, own in pairs])
            slopes = np.array([loss.derivatives(own) for loss, own in pairs])
            return values @ (block.weights * scales), block.sums(slopes * block.weights)

        values, sums = self.total(coefs, work)
        return values, self.coordinates.reduce(sums.T).T

    def raw_grams(
        self, coefs: Floats, factors: Callable[[Floats, Floats, Floats], Sequence[Floats]]
    ) -> list[RawGram]:
        """Return a Gram matrix for each of `factors(weights, residuals, scales)`."""
        raw, spread, levels = (
            self.coordinates.expand(coefs.T).T,
            self.spread,
            self.coordinates.levels,
        )

        def work(block: CodedBlock) -> tuple[RawGram, ...]:
            each = factors(block.weights, *standardised(block, raw, spread))
            return tuple(block.gram(own, levels) for own in each)

        return [RawGram(*sums) for sums in self.rows.sum_coded(work)]

    def grams(
        self, coefs: Floats, factors: Callable[[Floats, Floats, Floats], Sequence[Floats]]
    ) -> list[Gram]:
        """Return the same matrices in the coordinates."""
        return list(map(self.coordinates.gram, self.raw_grams(coefs, factors)))
