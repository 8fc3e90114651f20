"""The directions in which a quantile's slopes can move at no cost, if its fixed effects follow.

The test is that of `solvers/quantile/uniqueness.py`, on what the effects leave of the rows that are
on the fit. Most of those are alone in a level, and so are dropped before the projection.
"""

import numpy as np

from gradfit.rows import Effects
from gradfit.runtime.arrays import Codes, Floats
from gradfit.solvers.effects.layout import Layout
from gradfit.solvers.effects.problem import Problem
from gradfit.solvers.effects.projection import Projection
from gradfit.solvers.effects.structure import singletons
from gradfit.solvers.quantile.program import typical_size
from gradfit.solvers.quantile.uniqueness import INSIDE, null_direction, slacks

# Under this share of the columns' mean square, what the effects leave is the projection's error.
SPANNED = 1e-12
# The typical residual is taken from about this many rows, less any whose slack is over the second.
SAMPLE, OFF_FIT = 2000, 1e-4


def flat_slopes(problem: Problem, residuals: Floats, duals: Floats, quantile: float) -> Floats:
    """Do as `flat_directions` does for the slopes. The rows are in their sorted order.

    These steps end further from the optimum than those without effects do. Of a row's residual and
    its dual's slack, the smaller is taken to be on its way to zero.
    """
    layout, transform, room = problem.layout, problem.basis.transform, slacks(duals, quantile)
    some = slice(None, None, len(residuals) // SAMPLE | 1)
    scale = typical_size(residuals[some] * (room[some] < OFF_FIT)) or np.inf
    pinned = np.flatnonzero(room > INSIDE)
    pinned = pinned[room[pinned] * scale >= np.abs(residuals[pinned])]
    places = pinned if layout.order is None else layout.order[pinned]
    codes = [one[places] for one in problem.effects.codes]
    if len(pinned) and (alone := singletons(_layout_of(codes), None)) is not None:
        pinned, codes = pinned[~alone], [one[~alone] for one in codes]
    if not (len(pinned) and len(transform)):
        return null_direction(np.zeros((len(transform),) * 2), 1.0) @ transform
    X = problem.design.X[pinned]
    left = Projection(_layout_of(codes), None, 1).of(list(X.T)).residuals
    return (
        null_direction(left @ left.T, SPANNED * float((X * X).sum()) / len(transform)) @ transform
    )


def _layout_of(codes: list[Codes]) -> Layout:
    """Number the levels that these rows have from zero."""
    numbers = [(np.bincount(one) > 0).cumsum(dtype=np.int32) for one in codes]
    dense = tuple(number[one] - 1 for number, one in zip(numbers, codes, strict=True))
    return Layout(Effects(dense, tuple(int(number[-1]) for number in numbers)))
