"""The interior-point method for a dense or sparse matrix as it is, and for a penalty.

An absolute penalty is one more row for each coefficient, whose residual is that coefficient
(Koenker, Ng and Portnoy 1994). A bound is the same with a slope too steep to be worth crossing. A
squared penalty adds to the normal matrix.
"""

import math
from typing import NamedTuple

import numpy as np

from gradfit.penalty import Penalty
from gradfit.rows import Subset
from gradfit.runtime.arrays import Floats
from gradfit.solvers.quantile.interior_point import MAX_STEPS, typical_size
from gradfit.solvers.quantile.kernels import interior_point as method
from gradfit.solvers.quantile.kernels import stages
from gradfit.solvers.quantile.normal_equations import factoriser
from gradfit.solvers.quantile.polish import Program

# Beside the typical y: the barrier from which steps are judged, and the gap that ends them.
LATE, FINAL = 1e-6, 1e-14
# Late steps that may fail to improve on the best, before rounding is taken to have won.
PATIENCE = 4


class Outcome(NamedTuple):
    step: Floats
    duals: Floats
    bounded: bool


def by_any_matrix(
    rows: Subset,
    y: Floats,
    quantile: float,
    sizes: Floats,
    penalty: Penalty,
    origin: Floats,
    pull: Floats,
    n_jobs: int | None,
) -> Outcome:
    """The step from `origin`, where the residuals are `y`, that minimises the summed loss.

    The penalty and the `pull` of any collapsed rows count too. `sizes` are the columns' own.
    """
    X, weights, m = rows.X, np.ascontiguousarray(rows.weights), len(rows)
    held = np.flatnonzero(penalty.kinked)
    mass, ridged = weights.sum(), bool(penalty.squared.any())
    # No loss pulls harder than this, so a steeper penalty is the same as one this steep.
    steep = 2 * (mass * sizes + weights @ abs(X) + np.abs(pull))[held]
    up = np.minimum(penalty.absolute[held], steep)
    both = up + np.where(penalty.positive[held], steep, up)
    # A row's slope is its weight times its length. Sharing it between the two takes fewest steps.
    own_weights = mass / m * np.maximum(both * m / (mass * sizes[held]), 1e-6) ** 0.5
    lengths, given, pull = both / own_weights, pull, pull.copy()
    pull[held] -= up - both * (1 - quantile)
    table = np.column_stack(
        [np.append(y, -lengths * origin[held]), np.append(weights, own_weights)]
    )
    n, scale, step = len(table), typical_size(y) or 1.0, np.zeros(len(origin))
    _, state, mu, _ = method.start(table, np.empty(0), quantile, scale, np.empty(0))
    factorise, first = factoriser(X, ridged, n_jobs), mu

    def summed(factors: Floats) -> Floats:
        sums = pull - penalty.squared * (origin + step) + factors[:m] @ X
        sums[held] += lengths * factors[m:n]
        return sums

    def direction() -> Floats:
        change = solve(summed(state[method.FACTOR]))
        state[method.MOVE, :m], state[method.MOVE, m:n] = X @ change, lengths * change[held]
        return change

    best, least, stale = Outcome(np.zeros(len(origin)), np.zeros(m), False), math.inf, 0
    ratios, tight = np.zeros(n), np.zeros(m, bool)
    for _ in range(MAX_STEPS):
        curvatures, diagonal = state[method.ROOT, :n] ** 2, penalty.squared.copy()
        diagonal[held] += curvatures[m:] * lengths**2
        solve = factorise(curvatures[:m], diagonal)
        stages.predict(state, n, quantile)
        direction()
        progress = stages.correct(state, n, quantile)
        change = direction()
        length, mu = stages.advance(state, n, quantile, progress, ridged)
        step = step + length * change
        if not (mu < 1e6 * first and np.abs(step) @ sizes < 1e9 * max(first, scale)):
            break
        used, room = state[method.USED, :n], state[method.ROOM, :n]
        # A residual is on its way to zero if it shrinks faster than its dual nears a bound.
        before = ratios
        ratios = (state[method.ABOVE, :n] + state[method.BELOW, :n]) / (used * room)
        if mu > LATE * scale:
            continue
        mu = abs(mu)  # Rounding can take a vanishing barrier under zero.
        small = ridged | (np.abs(origin + step)[held] * sizes[held] < 10 * math.sqrt(mu * scale))
        zeros, exact = held[small & (ratios < before)[m:]], step.copy()
        exact[zeros] = -origin[zeros]
        exact = np.where(penalty.positive, np.maximum(exact, -origin), exact)
        duals = (quantile * used - (1 - quantile) * room) / (used + room)
        misses = np.abs(summed(duals * table[:, 1]))
        misses = np.minimum(misses / sizes, misses**2 / (penalty.squared * scale + 1e-300)) / mass
        gap = (2 * mu + np.abs(exact - step) @ sizes) / scale + misses.max(initial=0)
        stale = 0 if gap < least else stale + 1
        if gap < least:
            best, least = Outcome(exact, duals[:m], bool(gap < 1e-7)), gap
            tight = (ratios < before)[:m]
        if stale == PATIENCE or least < FINAL:
            break

    if not ridged:
        return best
    program = Program(X, y, weights, quantile, penalty, origin, given, scale / sizes)
    return Outcome(*program.polished(best.step, best.duals, tight), best.bounded)
