"""Huber's loss, a smoothed quantile or a user's loss with fixed effects, and its proof.

A kink or a narrow bend is approached through ever narrower smoothings. A loss that is not convex
has no duality gap, and stops where its gradient shows a local minimum within the tolerance.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from gradfit.losses.families import CUSTOM
from gradfit.losses.function import LossFunction, pinball_loss
from gradfit.options import SolverOptions
from gradfit.runtime.arrays import Floats
from gradfit.runtime.frequencies import count_of, repeated
from gradfit.solvers.descent.driver import tolerance
from gradfit.solvers.descent.pilot import NORMAL_MEDIAN_SIZE, PERFECT_SPREAD, PILOT_TOLERANCE
from gradfit.solvers.effects.duality import excess_loss, slope_bounds
from gradfit.solvers.effects.newton import Point, newton_steps
from gradfit.solvers.effects.problem import Estimate, Problem, Solved
from gradfit.solvers.effects.quantile import exact_quantiles
from gradfit.solvers.effects.structure import rank_of
from gradfit.solvers.quantile.program import typical_size
from gradfit.solvers.solution import LOSS_FLOOR

# This limit is far above the 5 to 40 steps that are usual.
MAX_STEPS = 500
# A median's dual is at least this large where its row is off the fit.
OFF_THE_FIT = 0.499
# With several effects in the graph, the median is fitted only to this gap. Its last steps are slow.
ROUGH_PILOT = 1e-3
# When steps are judged, a residual counts as no more than this many typical ones.
OUTLIER = 100.0
# Each smoothing of a kink or a narrow bend has this share of the last one's width.
NARROWING = 0.2
# A wider bend than the loss's own is fitted to this relative error.
ROUGH_START = 1e-2
# Under a new bend, each row starts with this share of the mean slope as its dual's error.
FIRST_DUAL_ERROR = 0.1
# A fit gives up after this many proofs that fall short.
MAX_PROOFS = 12
# A user's loss is convex if its slope rises over this many points of each range of residuals.
GRID = 2001


def smooth_fits(
    problem: Problem,
    criteria: Sequence[LossFunction],
    options: SolverOptions,
) -> Iterator[Solved]:
    targets = problem.rows.sample_targets()
    targets, start = (targets - np.median(targets)), problem.least_squares
    least = PERFECT_SPREAD * (problem.typical_target or problem.within.sizes[-1]) or 1e-100
    if criteria[0].needs_width:
        start, spread, rank = _median_fit(problem)
        deviation = max(spread, least) / NORMAL_MEDIAN_SIZE
        criteria = [
            one.with_automatic_width(deviation, problem.rows.observations, rank) for one in criteria
        ]
    elif criteria[0].family is CUSTOM:
        criteria = [one.checked(max(np.quantile(np.abs(targets), 0.99), least)) for one in criteria]
    if start is problem.least_squares and problem.is_swamped(problem.residuals(start)):
        start = _median_fit(problem)[0]
    for criterion in criteria:
        with np.errstate(all="ignore"):  # A step that overflows is shortened.
            fit = _Descent(problem, criterion, start, targets, least).run(options)
        yield fit


def _median_fit(problem: Problem) -> tuple[Estimate, float, int]:
    """Return the median fit, the median size of its residuals, and its number of parameters.

    It passes through a row for each parameter, and those rows say nothing about the noise.
    """
    tol = PILOT_TOLERANCE if problem.layout.graph_effects < 2 else ROUGH_PILOT
    (median,) = exact_quantiles(problem, [pinball_loss(0.5)], tol)
    rank = problem.basis.rank + rank_of(problem.effects, problem.links)
    assert median.duals is not None
    is_off = np.abs(median.duals) > OFF_THE_FIT
    sizes = np.abs(problem.residuals(median.estimate)) * is_off
    # Where the median is not unique, it may lie between rows rather than on one.
    rows, order = problem.rows, np.argsort(sizes)
    on_fit = max(min(rank, rows.observations - 1), count_of(~is_off, rows.frequencies))
    counts = repeated(np.ones(rows.n), rows.frequencies)[order]
    off = (counts.cumsum() - on_fit).clip(0, counts)  # Each row has this many other observations.
    if not off.any():
        return median.estimate, 0.0, rank
    weights = off if rows.weights is None else off / counts * rows.weights[order]
    spread = np.quantile(sizes[order], 0.5, weights=weights, method="inverted_cdf")
    return median.estimate, float(spread), rank


class _Descent:
    """One loss's steps from a start. `least` is the smallest spread that residuals may have."""

    def __init__(
        self,
        problem: Problem,
        criterion: LossFunction,
        start: Estimate,
        targets: Floats,
        least: float,
    ) -> None:
        self._problem, self._criterion = problem, criterion
        self._estimate, self._duals, self._least = start, np.zeros(problem.rows.n), least
        self._residuals = problem.layout.sorted(problem.residuals(start))
        self._dual_errors = np.abs(criterion.derivatives(self._residuals))
        self._last_loss: LossFunction | None = None
        self._weights = problem.weights / problem.rows.total_weight
        self._offset = criterion.values(np.zeros(1)).item() if criterion.family is CUSTOM else 0.0
        sizes = np.abs(criterion.values(_clipped(targets)) - self._offset)
        self._least_scale = max(LOSS_FLOOR * float(sizes.mean()), 1e-300)
        reach = max(np.abs(self._residuals).max(), criterion.width, least)
        is_convex = criterion.family.is_convex and all(
            _rises(criterion, extent) for extent in (reach, 10 * self._spread())
        )
        self._bounds = slope_bounds(criterion, reach) if is_convex else None

    def run(self, options: SolverOptions) -> Solved:
        criterion, width = self._criterion, NARROWING * self._spread()
        tol, steps, most = tolerance(criterion, options), 0, options.max_iter or MAX_STEPS
        if not criterion.family.is_convex:  # A wider bend has a convex surrogate.
            width = max(width, math.nextafter(criterion.width, math.inf))
        while criterion.width and width > criterion.width and steps < most - 1:
            steps += self._descend(criterion.smoothed(width), ROUGH_START, most - 1 - steps)[0]
            width *= NARROWING
        goal = tol / 10
        for _ in range(MAX_PROOFS):
            surrogate = criterion.smoothed(width) if criterion.has_kink else criterion
            count, decrement = self._descend(surrogate, goal, most - steps)
            steps, gap = steps + count, self._gap(surrogate, decrement, tol)
            if gap <= tol or steps >= most:
                break
            if criterion.has_kink:
                width *= NARROWING
            else:
                goal /= 10
        loss = float(self._weights @ criterion.values(self._residuals))
        return Solved(criterion, self._estimate, loss, gap, steps)

    def _descend(self, loss: LossFunction, goal: float, most: int) -> tuple[int, float]:
        """Take steps until a proof is worth trying. Return their count and the last decrement."""
        problem, span, count = self._problem, self._span(loss), 0
        if loss != self._last_loss:
            least = FIRST_DUAL_ERROR * np.abs(loss.derivatives(self._residuals)).mean()
            self._dual_errors, self._last_loss = np.maximum(self._dual_errors, least), loss
        start = self._residuals, self._dual_errors, span, self._bounds
        point = None
        for point in islice(newton_steps(problem.design, self._weights, loss, *start), most):
            count += 1
            if self._is_settled(point, span, goal):
                break
        assert point
        self._estimate = problem.moved(self._estimate, point.coefs)
        self._residuals = problem.layout.sorted(problem.residuals(self._estimate))
        self._duals, self._dual_errors = point.duals, point.dual_errors
        return count, point.decrement

    def _is_settled(self, point: Point, span: float, goal: float) -> bool:
        """Judge a step by clipped residuals, since one wild y must not make any fit pass."""
        clipped = _clipped(point.residuals)
        error = self._weights @ (np.abs(point.slopes - point.duals) * (np.abs(clipped) + span))
        return bool(
            max(error if self._bounds else 0.0, point.decrement) <= goal * self._scale(clipped)
        )

    def _gap(self, surrogate: LossFunction, decrement: float, tol: float) -> float:
        problem, residuals, span = self._problem, self._residuals, self._span(surrogate)
        if self._bounds:
            arguments = self._criterion, residuals, self._duals, span, self._bounds, tol
            return excess_loss(problem, *arguments) / self._scale(residuals)
        slopes = surrogate.derivatives(residuals)
        curvature = self._weights @ (np.abs(slopes) / np.maximum(np.abs(residuals), span))
        excess = self._weights @ problem.imbalance(slopes) ** 2 / (curvature or 1.0)
        return max(float(excess), decrement) / self._scale(_clipped(residuals))

    def _scale(self, residuals: Floats) -> float:
        """Return the loss that a gap is relative to."""
        sizes = np.abs(self._criterion.values(residuals) - self._offset)
        return max(float(self._weights @ sizes), self._least_scale)

    def _span(self, loss: LossFunction) -> float:
        return loss.width or self._spread()

    def _spread(self) -> float:
        return max(typical_size(self._residuals), self._least)


def _clipped(residuals: Floats) -> Floats:
    limit = OUTLIER * float(np.quantile(np.abs(residuals[:: len(residuals) // 2000 + 1]), 0.9))
    return residuals.clip(-limit, limit) if limit else residuals


def _rises(loss: LossFunction, reach: float) -> bool:
    slopes = loss.derivatives(np.linspace(-reach, reach, GRID))
    return not (np.diff(slopes) < -1e-12 * np.abs(slopes[1:])).any()
