"""Primal-dual Newton steps for a smooth loss with fixed effects.

Each step is a weighted least squares on the effects and the slopes together. In a short panel many
levels have no row where the loss bends, so the plain step would be unbounded. As in Chan, Golub and
Mulet (1999), each row therefore keeps a dual, which is the slope that the last step foresaw for it.
A row whose slope turned out otherwise gets extra curvature in proportion. With duals of zero that
is reweighted least squares, and as they come right it turns into Newton's method.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gradfit.losses.function import LossFunction
from gradfit.runtime.arrays import Floats
from gradfit.solvers.effects.normal_equations import Coefs, NormalEquations, SortedDesign

# The derivative is differenced over this share of the span.
SHORT_SPAN = 1e-4
# Every row has at least this share of the curvature that reweighted least squares would give it.
LEAST_CURVATURE = 1e-7
# A row keeps this share of its dual's error from one step to the next. Less lets it overshoot.
MEMORY = 0.3
# A solve may leave this share of the last step's decrement. Less costs iterations, and more steps.
INEXACTNESS = 1e-8
# The graph's nodes leave about this share of any other column unexplained.
UNEXPLAINED = 1e-3
# A step is halved up to this many times. The loss may rise by this share, which is rounding.
HALVINGS, ROUNDING = 40, 1e-14


class Point(NamedTuple):
    """The rows are in the sorted order of the design."""

    coefs: Coefs  # These lead here from the start.
    residuals: Floats
    duals: Floats  # Times the weights, these are all but orthogonal to every column and level.
    slopes: Floats
    dual_errors: Floats  # Each row's slope has lately missed its dual by this much.
    decrement: float  # The last step foresaw about this fall in the summed loss.


def newton_steps(
    design: SortedDesign,
    weights: Floats,
    loss: LossFunction,
    residuals: Floats,
    dual_errors: Floats,
    span: float,
    bounds: tuple[float, float] | None,
) -> Iterator[Point]:
    """Step until the loss cannot fall.

    It bends over `span`. A convex loss has `bounds` on its slopes, and any other has None.
    """
    coefs, moves, short = design.zeros(), np.empty(len(weights)), SHORT_SPAN * span
    slopes, decrement = loss.derivatives(residuals), 0.0
    while True:
        rises = loss.derivatives(residuals + short) - loss.derivatives(residuals - short)
        dual_errors = np.maximum(dual_errors, LEAST_CURVATURE * (np.abs(slopes).mean() or 1.0))
        bends = np.maximum(rises / (2 * short), dual_errors / np.maximum(np.abs(residuals), span))
        equations = NormalEquations(design, weights * bends, UNEXPLAINED)
        step = equations.solve(weights * slopes, moves, INEXACTNESS * decrement)
        duals = np.clip(slopes - bends * moves, *bounds or (None, None))
        decrement = abs(float((weights * slopes) @ moves))
        # A shortened step would hide the rows that spoilt the whole one.
        missed = np.abs(loss.derivatives(residuals - moves) - duals)
        dual_errors = np.maximum(MEMORY * dual_errors, np.fmin(missed, np.ptp(slopes)))
        falls = _falls_by_slopes if bounds else _falls_by_values
        lengths = (0.5**k for k in range(HALVINGS))
        length = next((t for t in lengths if falls(loss, weights, residuals, t * moves)), 0.0)
        if length:
            coefs, residuals = coefs.moved(length, step), residuals - length * moves
            slopes = loss.derivatives(residuals)
        yield Point(coefs, residuals, duals, slopes, dual_errors, decrement)
        if not length:
            return


def _falls_by_slopes(loss: LossFunction, weights: Floats, residuals: Floats, moves: Floats) -> bool:
    """Bound a convex loss's change by its slopes, which a wild residual cannot swamp."""
    slopes = loss.derivatives(residuals - moves / 2) + loss.derivatives(residuals - moves)
    return bool((weights * moves) @ slopes >= 0)


def _falls_by_values(loss: LossFunction, weights: Floats, residuals: Floats, moves: Floats) -> bool:
    before, after = loss.values(residuals), loss.values(residuals - moves)
    return bool(weights @ (after - before) <= ROUNDING * (weights @ np.abs(before)))
