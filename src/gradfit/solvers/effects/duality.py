"""A bound on how far a convex loss with fixed effects is from its minimum.

Take duals u that are orthogonal to every column and level. By Fenchel's inequality the loss is
within Σ w (ρ(r) + ρ*(u) − ur) of its minimum. If the slope ψ passes u within a distance d of r,
convexity bounds that row's term by |ψ(r) − u| d. So no formula for the conjugate ρ* is needed,
and a user's loss has the same proof as a built-in one.
"""

import math

import numpy as np

from gradfit.losses.function import LossFunction
from gradfit.runtime.arrays import Floats
from gradfit.solvers.effects.newton import UNEXPLAINED
from gradfit.solvers.effects.normal_equations import NormalEquations
from gradfit.solvers.effects.problem import Problem

# A distance is multiplied by this, up to this many times. A larger factor loosens the bound.
GROWTH, MAX_GROWTHS = 3.0, 80
# The duals stay inside the range of the slopes by this share, which covers rounding.
MARGIN = 1e-14
# Duals are balanced up to this many times, and one at a bound has this share of the usual freedom.
BALANCE_ROUNDS, LEAST_FREEDOM = 6, 1e-7
# The slopes are at their limits beyond this many times the largest residual.
FAR = 1e6


def slope_bounds(loss: LossFunction, reach: float) -> tuple[float, float]:
    """Return the least and greatest slopes of a convex loss whose residuals are within `reach`."""
    low, high = loss.derivatives(np.array([-FAR, FAR]) * reach).tolist()
    return low if low < 0 else -math.inf, high if high > 0 else math.inf


def _balanced(problem: Problem, duals: Floats, bounds: tuple[float, float], slack: float) -> Floats:
    """Let the duals that are inside their bounds take up the imbalance, by least squares."""
    weights, moves, usual = problem.weights, np.empty(len(duals)), np.abs(duals).mean() or 1.0
    for _ in range(BALANCE_ROUNDS):
        freedom = np.minimum(duals - bounds[0], bounds[1] - duals).clip(
            LEAST_FREEDOM * usual, usual
        )
        equations = NormalEquations(problem.design, weights * freedom, UNEXPLAINED)
        equations.solve(weights * duals, moves)
        duals = np.clip(moved := duals - freedom * moves, *bounds)
        if np.abs(moved - duals).max() <= slack * usual:
            break
    return duals


def excess_loss(
    problem: Problem,
    loss: LossFunction,
    residuals: Floats,
    duals: Floats,
    span: float,
    bounds: tuple[float, float],
    tol: float,
) -> float:
    """Bound the mean loss less its minimum. `span` is the first distance that is tried."""
    duals = _balanced(problem, duals, bounds, tol / 100)
    duals = duals - problem.imbalance(duals)
    # Scaling keeps the duals balanced, and brings them within the range of the slopes.
    duals /= max(duals.min() / bounds[0], duals.max() / bounds[1], 1.0) + MARGIN
    errors, total = loss.derivatives(residuals) - duals, 0.0
    pending = np.array([residuals, duals, np.sign(errors), problem.weights * np.abs(errors)])
    for distance in span * GROWTH ** np.arange(MAX_GROWTHS):
        residuals, duals, signs, sizes = pending
        passed = signs * (loss.derivatives(residuals - signs * distance) - duals) <= 0
        total += distance * (sizes @ passed)
        if not (pending := pending[:, ~passed]).size:
            return float(total) / problem.rows.total_weight
    return math.inf
