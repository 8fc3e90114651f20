"""L-BFGS, preconditioned by a factor of the penalised equations. Several fits share each pass.

With shapes, each step is the exact minimum of the quadratic model within the constraints, which is
found from its dual. The points between two that are feasible are feasible too.
"""

import math
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from gradfit.losses.function import LossFunction
from gradfit.penalty import Penalty
from gradfit.runtime.arrays import Floats
from gradfit.solvers.curves.equations import Factor
from gradfit.solvers.curves.objective import Objective
from gradfit.solvers.curves.stiffness import Stiffness
from gradfit.solvers.linalg.quadratic import Quadratic

# A step is too short if it ends still falling at over this share of its first slope.
TOO_SHORT = 0.8
# A step is too long if it ends rising at over this share of its first slope.
TOO_LONG = 0.5
# A line search takes at most this many passes.
MAX_TRIALS = 40
# Each pass lengthens a step by at most this factor.
GROWTH = 10.0
# Rounding may raise the loss by this share.
ROUNDING = 1e-12
# A step that ends downhill may raise the objective by this share. More means it crossed a hill.
HILL = 1e-4

# A descent yields coordinates, and is sent the loss and its negative gradient there.
type Steps[Result] = Generator[Floats, tuple[float, Floats], Result]


@dataclass(eq=False)
class Estimate:
    """One fit on its way. It minimises the loss plus `precision @ coef**2 / 2`."""

    criterion: LossFunction  # This was asked for, and may have a kink or lack its width.
    loss: LossFunction
    coef: Floats
    stiffness: Stiffness
    factor: Factor  # Times `curvature`, its matrix stands for the objective's Hessian.
    curvature: float = 1.0  # This is the loss's mean second derivative.
    variance: float = 1.0  # This is that of the working target's noise.
    bend: float = 1.0  # The loss's curvature changes over about this distance.
    passes: int = 0
    neg_gradient: Floats = field(init=False)  # This is the loss's, without the penalty's.
    multipliers: Floats = field(init=False)  # Each constraint has one.

    @property
    def reported(self) -> LossFunction:
        """A kink is rounded off only to find the fit, and not to score it."""
        return replace(self.criterion, width=0.0) if self.criterion.has_kink else self.loss

    @property
    def precision(self) -> Floats:
        return self.curvature * self.factor.precision

    def working_coef(self, factor: Factor) -> Floats:
        """Return the solution of the working least-squares problem, which has no constraints."""
        score = self.neg_gradient / self.curvature - factor.precision * self.coef
        return self.coef + factor.solve(score)

    @property
    def penalty(self) -> float:
        return float(self.precision @ self.coef**2) / 2


# This is given a fit, its objective's projected negative gradient, and the gain of a full step.
type IsClose = Callable[[Estimate, Floats, float], bool]


def descend(
    objective: Objective, estimates: Sequence[Estimate], is_close: IsClose, max_steps: int
) -> None:
    """Move each estimate until it is close enough to its optimum."""
    constraints = objective.coordinates.constraints
    descents = {one: _descent(one, constraints, is_close, max_steps) for one in estimates}
    trials = {one: next(steps) for one, steps in descents.items()}
    while trials:
        found = objective.evaluate([one.loss for one in trials], np.array([*trials.values()]))
        for one, value, neg_gradient in zip(list(trials), *found, strict=True):
            one.passes += 1
            try:
                trials[one] = descents[one].send((value, neg_gradient))
            except StopIteration:
                del trials[one]


def _descent(
    estimate: Estimate, constraints: Floats, is_close: IsClose, max_steps: int
) -> Steps[None]:
    value, estimate.neg_gradient = yield estimate.coef
    estimate.multipliers, precision = np.zeros(constraints.shape[1]), estimate.precision
    pairs: list[tuple[Floats, Floats]] = []
    while True:
        neg_gradient = estimate.neg_gradient - precision * estimate.coef
        step = _direction(estimate, neg_gradient, constraints, pairs)
        slope = float(neg_gradient @ step)
        projected = neg_gradient + constraints @ estimate.multipliers
        if not slope > 0 or is_close(estimate, projected, slope / 2) or not max_steps:
            return
        before, max_steps = estimate.coef, max_steps - 1
        value = yield from _line_search(estimate, value, step, slope, bool(constraints.size))
        step = estimate.coef - before
        change = neg_gradient - estimate.neg_gradient + precision * estimate.coef
        if not step.any():
            return
        if (product := step @ change) > 0:
            pairs.append((step / math.sqrt(product), change / math.sqrt(product)))


def _direction(
    estimate: Estimate,
    neg_gradient: Floats,
    constraints: Floats,
    pairs: list[tuple[Floats, Floats]],
) -> Floats:
    """Return the quasi-Newton step within the constraints, and update their multipliers."""
    values = _times_inverse_hessian(estimate, np.column_stack([neg_gradient, constraints]), pairs)
    step, responses = values[:, 0], values[:, 1:]
    if count := constraints.shape[1]:
        curvature, slack = constraints.T @ responses, (estimate.coef + step) @ constraints
        positive = Penalty(np.zeros(count), np.zeros(count), np.ones(count, bool))
        dual = Quadratic((curvature + curvature.T) / 2, estimate.multipliers)
        estimate.multipliers = dual.minimum(-slack, positive)
    return step + responses @ estimate.multipliers


def _times_inverse_hessian(
    estimate: Estimate, values: Floats, pairs: list[tuple[Floats, Floats]]
) -> Floats:
    """This is the two-loop recursion of L-BFGS. It overwrites `values`."""
    shares = []
    for step, change in reversed(pairs):
        shares.append(step @ values)
        values -= change[:, None] * shares[-1]
    values = estimate.factor.solve(values) / estimate.curvature
    for (step, change), share in zip(pairs, reversed(shares), strict=True):
        values += step[:, None] * (share - change @ values)
    return values


def _line_search(
    estimate: Estimate, value: float, step: Floats, slope: float, is_bounded: bool
) -> Steps[float]:
    """Move along a step, and return the new loss.

    The slopes decide, since one wild value of y can leave the loss no digits to compare.
    """
    start, precision = estimate.coef, estimate.precision
    first, rounding = value + estimate.penalty, ROUNDING * abs(value)
    (low, low_slope), (high, high_slope), length = (0.0, slope), (math.inf, -math.inf), 1.0
    for _ in range(MAX_TRIALS):
        coef = start + length * step
        trial, neg_gradient = yield coef
        with np.errstate(invalid="ignore", over="ignore"):
            ahead = float((neg_gradient - precision * coef) @ step)
            rise = trial + precision @ coef**2 / 2 - first
        # A loss that still falls is lower, unless it is not convex and the step crossed a hill.
        is_falling = ahead >= 0 and rise <= HILL * abs(first)
        if is_falling or (ahead >= -TOO_LONG * slope and rise <= rounding):
            estimate.coef, estimate.neg_gradient, value = coef, neg_gradient, trial
            if ahead <= TOO_SHORT * slope or (is_bounded and length == 1):
                break
            low, low_slope = length, ahead
        else:
            high, high_slope = length, ahead if ahead < 0 else -math.inf
        if math.isinf(high):
            length *= slope / max(slope - ahead, slope / GROWTH)
        else:
            length = low + (high - low) * min(max(low_slope / (low_slope - high_slope), 0.1), 0.9)
    return value
