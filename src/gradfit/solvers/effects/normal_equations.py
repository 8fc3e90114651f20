"""Weighted least squares on the effects and the slopes together, which is a Newton step."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gradfit.rows.kernels.source import read_only
from gradfit.runtime.arrays import Floats
from gradfit.runtime.compiled.simd import LANES
from gradfit.runtime.threads import map_blocks
from gradfit.solvers.effects.elimination import padded
from gradfit.solvers.effects.kernels import substitution
from gradfit.solvers.effects.kernels.substitution import Design, Span
from gradfit.solvers.effects.layout import Layout
from gradfit.solvers.effects.reduced import ReducedEquations


class Coefs(NamedTuple):
    """Values for the levels of the largest effect, and for the other levels and then the slopes."""

    of_groups: Floats
    reduced: Floats

    def moved(self, length: float, step: Coefs) -> Coefs:
        return Coefs(*(mine + length * its for mine, its in zip(self, step, strict=True)))


class SortedDesign:
    """The effects and some columns, with the rows in the layout's order.

    `columns` has a row for each, in the user's order. They should be of unit size, and far from
    the span of each other and of the effects.
    """

    def __init__(self, layout: Layout, columns: Floats, n_jobs: int | None) -> None:
        self.layout, self.n_jobs, (self.width, n) = layout, n_jobs, columns.shape
        self.X = np.zeros(n * self.width + LANES)[:-LANES].reshape(n, self.width)
        self.X[:] = layout.sorted(columns).T
        self.arrays = Design(layout.sorted_groups, layout.sorted_others, self.X)
        self._starts = layout.graph.groups.starts

    def zeros(self) -> Coefs:
        return Coefs(np.zeros(self.layout.n_groups), np.zeros(self.layout.n_levels + self.width))

    def split(self, coefs: Coefs) -> tuple[list[Floats], Floats]:
        """Return the values of each effect's levels, and the slopes."""
        return self.layout.by_effect(*coefs), coefs.reduced[self.layout.n_levels :]

    def map_spans[Result](self, work: Callable[[Span], Result]) -> list[Result]:
        """Run `work` on blocks of whole groups."""

        def run(start: int, stop: int) -> Result:
            first, last = self._starts.searchsorted(np.array([start, stop], np.uint32)).tolist()
            return work(Span(self._starts.item(first), self._starts.item(last), first, last))

        least = max(4 * self.layout.n_levels, 1)
        return map_blocks(
            run, self.layout.n, 8 + self.width, self.n_jobs, min(least, len(self.X) // 2 + 1)
        )


class NormalEquations:
    """The equations in which each sorted row counts by its curvature, which it must keep."""

    def __init__(self, design: SortedDesign, curvatures: Floats, unexplained: float = 1.0) -> None:
        self._design, self._curvatures = design, curvatures
        self._reduced = ReducedEquations(
            design.layout, design.X, curvatures, design.n_jobs, unexplained
        )

    def solve(self, factors: Floats, moves: Floats, goal: float = 0.0) -> Coefs:
        """Return the step whose right-hand side is the sum of the rows times their factors.

        Each row's change in prediction is written to `moves`. The step may stop once the sum of
        the curvatures times the squared errors in those is about `goal`.
        """
        design, weights = self._design, (self._curvatures, self._reduced.reciprocals)
        levels, width, means = (
            design.layout.n_levels,
            design.width,
            np.empty(design.layout.n_groups),
        )

        def reduce(span: Span) -> Floats:
            sums = np.zeros(levels + padded(width))
            substitution.reduce(
                design.arrays, span, *weights, read_only(factors), means, sums, sums[None, levels:]
            )
            return sums

        def expand(span: Span) -> None:
            substitution.expand(design.arrays, span, *weights, reduced, slopes, means, moves)

        right, *rest = design.map_spans(reduce)
        (reduced,) = self._reduced.solve(sum(rest, right)[None, : levels + width], goal).values
        slopes = np.zeros((1, padded(width)))
        slopes[0, :width] = reduced[levels:]
        design.map_spans(expand)
        return Coefs(means, reduced)
