"""Batch descent with nothing to tune: L-BFGS (Liu and Nocedal 1989) from a sampled preconditioner.

Each epoch reads all the rows for one gradient. The preconditioner undoes the columns' scales and
correlations, the last few steps correct what the sample got wrong, and a line search makes sure
that the loss falls.
"""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from gradfit.losses.function import LossFunction
from gradfit.runtime.arrays import Floats
from gradfit.solvers.descent.curvature import Curvature
from gradfit.solvers.descent.driver import Step
from gradfit.solvers.descent.objective import Objective, Point

# This many steps are remembered. More help on a fixed curvature, and mislead on one that changes.
MEMORY = 8
# After this many epochs on one surrogate, the sample is taken to have missed important rows.
TRUSTED_EPOCHS = 12
# A step must gain this share of what its slope promised, and is cut back at most so many times.
SUFFICIENT_DECREASE, MAX_BACKTRACKS = 1e-4, 30


class Start(NamedTuple):
    coef: Floats
    surrogate: LossFunction
    span: float  # The first step is expected to move the predictions by about this much.


def lbfgs(curvature: Curvature, start: Start, tol: float) -> Iterator[Step]:
    objective = curvature.objective
    point, root = objective.at(start.coef, start.surrogate), curvature.root(*start)
    memory: deque[tuple[Floats, Floats]] = deque(maxlen=MEMORY)
    epochs_on_surrogate = 0
    while True:
        direction = _two_loop_recursion(point.neg_gradient, root, memory)
        better, length = line_search(objective, point, direction)
        step, gradient_change = better.coef - point.coef, point.neg_gradient - better.neg_gradient
        if step @ gradient_change > 1e-10 * length * (direction @ point.neg_gradient):
            memory.append((step, gradient_change))
        else:
            memory.clear()
        point, span = better, objective.sample.mean_change(step)
        epochs_on_surrogate += 1
        if epochs_on_surrogate == TRUSTED_EPOCHS:
            objective.distrust_sample()
        root, gap = curvature.assess(point, span, tol)
        yield Step(point, length, gap, point.coef[None])
        if sharper := curvature.sharpened(point, root, tol):
            point, epochs_on_surrogate = sharper, 0
            root = curvature.root(point.coef, point.surrogate, max(span, point.surrogate.width))
            memory.clear()


def line_search(objective: Objective, point: Point, direction: Floats) -> tuple[Point, float]:
    """Backtrack to a lower point, and return it with its distance, or else the same point."""
    slope, length = float(point.neg_gradient @ direction), 1.0
    for _ in range(MAX_BACKTRACKS if slope > 0 else 0):
        trial = objective.at(point.coef + length * direction, point.surrogate)
        slope_there = float(trial.neg_gradient @ direction)
        gain = point.surrogate_loss - trial.surrogate_loss
        # Outliers can hide a small gain in the rounding of the loss, but not in its slope.
        if abs(gain) < 1e-13 * abs(point.surrogate_loss):
            gain = length * (slope + slope_there) / 2
        if gain >= SUFFICIENT_DECREASE * length * slope:
            return trial, length
        length *= min(max(slope / (slope - slope_there), 0.1), 0.5) if slope_there < 0 else 0.1
    return point, 0.0


def _two_loop_recursion(
    neg_gradient: Floats, root: Floats, memory: deque[tuple[Floats, Floats]]
) -> Floats:
    """Return the direction, from the paper's pairs of a step s and a change y of the gradient."""
    shares, direction = [], neg_gradient
    for s, y in reversed(memory):
        shares.append(s @ direction / (s @ y))
        direction = direction - shares[-1] * y
    direction = root @ direction @ root
    for (s, y), share in zip(memory, reversed(shares), strict=True):
        direction = direction + (share - y @ direction / (s @ y)) * s
    return direction
