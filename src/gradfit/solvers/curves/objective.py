"""The passes over the rows that a fit with curves makes, each for several losses at once."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gradfit.losses.function import LossFunction
from gradfit.rows import Rows
from gradfit.rows.coded_block import CodedBlock, RawGram
from gradfit.runtime.arrays import Floats
from gradfit.solvers.curves.coordinates import CurveCoordinates
from gradfit.solvers.curves.equations import Gram


class Spread(NamedTuple):
    """The size of each row's noise beside the others'. Its logarithm is linear, within limits."""

    coef: Floats
    low: float
    high: float
    shift: float

    def from_logs(self, logs: Floats) -> Floats:
        return np.exp(logs.clip(self.low, self.high) + self.shift)


class Limits(NamedTuple):
    """The range to which y is cut. A loss with straight tails has the same slopes inside it."""

    middle: float = 0.0
    reach: float = math.inf
    leaves_out: bool = False  # Whether a row that was cut also loses its weight.

    def applied(self, block: CodedBlock) -> CodedBlock:
        low, high = self.middle - self.reach, self.middle + self.reach
        if low <= block.y.min() and block.y.max() <= high:
            return block
        y = block.y.clip(low, high)
        is_left_out = self.leaves_out & (y != block.y)
        return replace(block, y=y, weights=np.where(is_left_out, 0.0, block.weights))


def _standardised(coefs: Floats, spread: Spread | None, block: CodedBlock) -> tuple[Floats, Floats]:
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
    coordinates: CurveCoordinates
    spread: Spread | None = None
    limits: Limits = Limits()

    def reaching(self, factor: float) -> Objective:
        """Return the objective of all the rows, with its limits this many times as wide."""
        return self._replace(limits=Limits(self.limits.middle, factor * self.limits.reach))

    def sum_blocks[Sum](self, work: Callable[[CodedBlock], Sum]) -> Sum:
        limits = self.limits
        return self.rows.sum_coded(lambda block: work(limits.applied(block)))

    def standardiser(self, coefs: Floats) -> Callable[[CodedBlock], tuple[Floats, Floats]]:
        """Return what gives a block's residuals over its rows' scales, and those scales."""
        return partial(_standardised, self.coordinates.expand(coefs.T).T, self.spread)

    def total[Sum](self, coefs: Floats, work: Callable[[CodedBlock, Floats, Floats], Sum]) -> Sum:
        """Sum `work` of each block and its residuals and scales, for rows of coordinates."""
        standardised = self.standardiser(coefs)

        def on_part(part: CodedBlock) -> Sum:
            with np.errstate(over="ignore", invalid="ignore"):  # A step may go much too far.
                return work(part, *standardised(part))

        return self.sum_blocks(lambda block: block.sum_parts(on_part))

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
        standardised, levels = self.standardiser(coefs), self.coordinates.levels

        def work(block: CodedBlock) -> tuple[RawGram, ...]:
            each = factors(block.weights, *standardised(block))
            return tuple(block.gram(own, levels) for own in each)

        return [RawGram(*sums) for sums in self.sum_blocks(work)]

    def grams(
        self, coefs: Floats, factors: Callable[[Floats, Floats, Floats], Sequence[Floats]]
    ) -> list[Gram]:
        """Return the same matrices in the coordinates."""
        return list(map(self.coordinates.gram, self.raw_grams(coefs, factors)))
