"""The arithmetic on each row in a predictor-corrector step (Mehrotra 1992).

Each residual is split as r = above − below. Its dual d has the slacks upper = τ − d and
lower = d − (τ − 1). All four are positive, and on the central path above·upper = below·lower = mu.
Each row's barrier counts by its weight, so a weight of 3 follows the same path as three copies.

A step is `predict`, a solve, `correct`, a second solve, `take_step` and `weigh`. A solve sums the
rows by their `FACTOR`, solves the normal equations, and writes the change in each row's prediction
to `MOVE`. `advance` does all of that for dense rows, and a caller may do the solves for any others.
"""

import math
from typing import NamedTuple

import numpy as np

from gradfit.losses.formulas import pinball
from gradfit.runtime.arrays import Floats
from gradfit.runtime.compiled.jit import helper, kernel
from gradfit.runtime.compiled.simd import LANES, fabs, greatest, load, splat, sqrt, store, total
from gradfit.runtime.compiled.tiles import new_tile, whole_steps
from gradfit.solvers.linalg.kernels.cholesky import factorise, solve_factored
from gradfit.solvers.quantile.kernels.columns import (
    Columns,
    add_sums,
    columns_of,
    gram,
    set_predictions,
)

# The state has these rows, and a column for each row of data. ROOT is that of weight × curvature.
WEIGHT, ABOVE, BELOW, UPPER_SLACK, LOWER_SLACK, CURVATURE, ROOT, FACTOR, MOVE = range(9)
# These hold the direction of a step, and the reciprocals of the slacks.
D_DUAL, D_ABOVE, D_BELOW, PER_UPPER, PER_LOWER = range(9, 14)

# A direction with less than this share of its curvature left is flat to rounding, and is skipped.
FLAT = 1e-13
# Near the optimum, residuals beyond this many typical sizes must not set the first barrier.
OUTLIER = 20.0
# The first barrier is this share of the mean residual. Less blocks steps; more wastes them.
FIRST_BARRIER = 0.5
# It is at least this share of the unweighted mean, or a few heavy rows could block all the others.
LIGHT_BARRIER = 0.1


class Limits(NamedTuple):
    """Steps end after so many, or once the barrier or the objective falls under these values.

    A rough fit also ends once its barrier, undecided rows and imbalance are all within the others.
    """

    steps: int
    barrier: float = 0.0
    objective: float = -math.inf
    rough: float = 0.0
    undecided: float = 0.0
    imbalance: float = 0.0


@helper
def measure(state: Floats, count: int, quantile: float) -> tuple[float, float, float, float]:
    """Set each row's curvature. Return the gap, the weight, the undecided rows and the loss."""
    gap = mass = undecided = loss = splat(0.0)
    for i in range(0, count, LANES):
        upper, lower = load(state, UPPER_SLACK, i), load(state, LOWER_SLACK, i)
        above, below = load(state, ABOVE, i), load(state, BELOW, i)
        weight, both = load(state, WEIGHT, i), upper * lower
        per_both = 1 / both
        curvature = both / (above * lower + below * upper)
        store(state, PER_UPPER, i, lower * per_both)
        store(state, PER_LOWER, i, upper * per_both)
        store(state, CURVATURE, i, curvature)
        store(state, ROOT, i, sqrt(weight * curvature))
        gap += weight * (above * upper + below * lower)
        mass += weight
        loss += weight * pinball(above - below, quantile)
        undecided += (weight > 0) * (both > 0.36 * quantile * (1 - quantile))
    return total(gap), total(mass), total(undecided), total(loss)


@kernel
def weigh(state: Floats, count: int, quantile: float) -> tuple[float, float, float]:
    """Set each row's curvature. Return mu, the rows on neither side yet, and the loss."""
    gap, mass, undecided, loss = measure(state, count, quantile)
    return gap / (2 * mass), undecided, loss


@helper
def centre(state: Floats, count: int, mu: float) -> None:
    """Put each row on the central path, at the residual that is in `MOVE`."""
    for i in range(0, count, LANES):
        residual = load(state, MOVE, i)
        lesser = mu + 2 * mu * mu / (fabs(residual) + sqrt(residual * residual + 4 * mu * mu))
        above, below = lesser + max(residual, 0.0), lesser - min(residual, 0.0)
        store(state, ABOVE, i, above)
        store(state, BELOW, i, below)
        store(state, UPPER_SLACK, i, mu / above)
        store(state, LOWER_SLACK, i, mu / below)


@kernel
def start(
    table: Floats, coef: Floats, quantile: float, scale: float, ratios: Floats
) -> tuple[Columns, Floats, float, float]:
    """Return a `Subset`'s columns, a central state near `coef`, mu, and a least objective.

    `ratios`, unless empty, are the rows' bandwidths over the typical one. Each row is then rescaled
    to its own units, by the `FACTOR` in the state. The least objective is twice a bound that no
    minimum lies under, whatever the linear term.
    """
    n, width = len(table), len(coef)
    state = new_tile(np.int64(PER_LOWER), n)
    mean = plain = mass = floor = 0.0
    # A start in a tail needs a smaller barrier. The tail's own loss would give one too small to
    # find a mass of ties, so distances count as at this level, which is halfway to the median.
    milder = 1 / (1 + math.sqrt(1 / quantile - 1))
    for i in range(n):
        y, weight, per_unit = table[i, width], table[i, width + 1], 1.0
        if len(ratios):  # They overstate moderate differences, but not those of many orders.
            per_unit = np.sqrt(min(max(ratios[i], 0.1), 10.0)) / ratios[i]
        distance = y
        for j in range(width):
            distance -= table[i, j] * coef[j]
        distance *= per_unit
        state[MOVE, i], state[WEIGHT, i], state[FACTOR, i] = distance, weight / per_unit, per_unit
        away = min(abs(distance), OUTLIER * scale) if len(ratios) else 2 * pinball(distance, milder)
        mean, plain = mean + weight * away, plain + min(away, OUTLIER * scale)
        floor += weight * (2 * min(quantile * y, (quantile - 1) * y) - scale)
        mass += weight
    mu = max(FIRST_BARRIER * mean / mass, LIGHT_BARRIER * plain / n, 1e-9 * scale)
    columns, count = columns_of(table, width, state[FACTOR]), whole_steps(n)
    centre(state, count, mu)
    weigh(state, count, np.float64(0.5))
    return columns, state, mu, floor


@helper
def _set_factors(state: Floats, count: int, quantile: float) -> None:
    """Set each row's factor in the right-hand side of the normal equations.

    `D_ABOVE` and `D_BELOW` hold the changes that are wanted, were the duals to stay as they are.
    """
    for i in range(0, count, LANES):
        wanted = load(state, D_BELOW, i) - load(state, D_ABOVE, i)
        dual = quantile * load(state, LOWER_SLACK, i) - (1 - quantile) * load(state, UPPER_SLACK, i)
        dual += load(state, CURVATURE, i) * wanted
        store(state, FACTOR, i, load(state, WEIGHT, i) * dual)


@helper
def longest_steps(state: Floats, count: int) -> tuple[float, float]:
    """Complete the direction that `MOVE` gives, and return the longest primal and dual steps."""
    primal = dual = splat(1e-30)
    for i in range(0, count, LANES):
        above, below = load(state, ABOVE, i), load(state, BELOW, i)
        d_above, d_below = load(state, D_ABOVE, i), load(state, D_BELOW, i)
        real = load(state, WEIGHT, i) > 0
        change = real * load(state, CURVATURE, i) * (d_below - d_above - load(state, MOVE, i))
        of_upper, of_lower = change * load(state, PER_UPPER, i), change * load(state, PER_LOWER, i)
        d_above, d_below = real * d_above + above * of_upper, real * d_below - below * of_lower
        store(state, D_DUAL, i, change)
        store(state, D_ABOVE, i, d_above)
        store(state, D_BELOW, i, d_below)
        dual = max(dual, max(of_upper, 0 - of_lower))
        primal = max(primal, 0 - min(d_above * below, d_below * above) / (above * below))
    return 1 / greatest(primal), 1 / greatest(dual)


@kernel
def predict(state: Floats, count: int, quantile: float) -> None:
    """Set up the predictor, which aims straight for the optimum."""
    for i in range(0, count, LANES):
        store(state, D_ABOVE, i, 0 - load(state, ABOVE, i))
        store(state, D_BELOW, i, 0 - load(state, BELOW, i))
    _set_factors(state, count, quantile)


@helper
def gaps(state: Floats, count: int, primal: float, dual: float) -> tuple[float, float, float]:
    """Return the duality gap before and after a step of these lengths, and the weight."""
    before = after = mass = splat(0.0)
    for i in range(0, count, LANES):
        upper, lower = load(state, UPPER_SLACK, i), load(state, LOWER_SLACK, i)
        above, below = load(state, ABOVE, i), load(state, BELOW, i)
        weight, change = load(state, WEIGHT, i), dual * load(state, D_DUAL, i)
        before += weight * (above * upper + below * lower)
        after += weight * (above + primal * load(state, D_ABOVE, i)) * (upper - change)
        after += weight * (below + primal * load(state, D_BELOW, i)) * (lower + change)
        mass += weight
    return total(before), total(after), total(mass)


@helper
def next_barrier(before: float, after: float, mass: float) -> tuple[float, float]:
    """Return the predictor's progress, the share of the gap that it leaves, and the next mu."""
    progress = max(after, 0.0) / before
    return progress, progress * progress * progress * before / (2 * mass)


@helper
def aim_at_path(state: Floats, count: int, quantile: float, mu: float, length: float) -> None:
    """Set up the corrector, after a predictor that could take a step of this length."""
    # The second-order term is that of a full step, and misleads when only a short one is possible.
    trust = min(length / 0.3, 1.0)
    for i in range(0, count, LANES):
        change = trust * load(state, D_DUAL, i)
        d_above = (mu + change * load(state, D_ABOVE, i)) * load(state, PER_UPPER, i)
        d_below = (mu - change * load(state, D_BELOW, i)) * load(state, PER_LOWER, i)
        store(state, D_ABOVE, i, d_above - load(state, ABOVE, i))
        store(state, D_BELOW, i, d_below - load(state, BELOW, i))
    _set_factors(state, count, quantile)


@kernel
def correct(state: Floats, count: int, quantile: float) -> float:
    """Set up the corrector, which aims for the central path. Return the predictor's progress."""
    primal, dual = longest_steps(state, count)
    primal, dual = min(primal, 1.0), min(dual, 1.0)
    progress, mu = next_barrier(*gaps(state, count, primal, dual))
    aim_at_path(state, count, quantile, mu, min(primal, dual))
    return progress


@helper
def step_lengths(primal: float, dual: float, progress: float) -> tuple[float, float]:
    """Stop short of the boundary, the less so the closer the predictor came to the optimum."""
    share = 1 - min(max(progress * 0.1, 1e-8), 0.005)
    return min(share * primal, 1.0), min(share * dual, 1.0)


@helper
def move(state: Floats, count: int, primal: float, dual: float) -> None:
    for i in range(0, count, LANES):
        change = dual * load(state, D_DUAL, i)
        store(state, ABOVE, i, load(state, ABOVE, i) + primal * load(state, D_ABOVE, i))
        store(state, BELOW, i, load(state, BELOW, i) + primal * load(state, D_BELOW, i))
        store(state, LOWER_SLACK, i, load(state, LOWER_SLACK, i) + change)
        store(state, UPPER_SLACK, i, load(state, UPPER_SLACK, i) - change)


@kernel
def take_step(state: Floats, count: int, progress: float, equal: bool) -> tuple[float, float]:
    """Move along the corrector, and return the primal and dual lengths, `equal` if need be."""
    primal, dual = longest_steps(state, count)
    if equal:
        primal = dual = min(primal, dual)
    primal, dual = step_lengths(primal, dual, progress)
    move(state, count, primal, dual)
    return primal, dual


@helper
def _solve(
    columns: Columns, state: Floats, n: int, factor: Floats, linear: Floats, step: Floats
) -> None:
    """Solve the normal equations into `step`, and set each row's `MOVE`."""
    for j in range(len(linear)):
        step[j] = linear[j]
    add_sums(columns, n, state, np.int64(FACTOR), step)
    solve_factored(factor, step)
    set_predictions(columns, n, step, state, np.int64(MOVE))


@helper
def has_ended(limits: Limits, mu: float, undecided: float, objective: float, left: float) -> bool:
    """Tell whether a point is within the limits. `left` is the share of imbalance that it has."""
    is_rough = undecided <= limits.undecided and left < limits.imbalance and mu < limits.rough
    return is_rough or not (mu > limits.barrier and objective > limits.objective)


@kernel
def advance(
    columns: Columns,
    state: Floats,
    n: int,
    quantile: float,
    linear: Floats,
    coef: Floats,
    normal: Floats,
    damping: Floats,
    limits: Limits,
    mu: float,
    imbalance: float,
) -> tuple[float, float, float, float]:
    """Take whole steps in place. `normal` is the normal matrix for the first, unless it is empty.

    Each matrix has `damping` added, times mu unless the steps are to stay rough. Return mu, the
    undecided rows, the objective, and the share of the duals' imbalance that is left.
    """
    width, count, undecided, objective = len(coef), whole_steps(n), np.inf, np.inf
    floors, step = np.empty(width), np.empty(width)
    for taken in range(limits.steps):
        if taken or not len(normal):
            normal = gram(columns, width, state, np.int64(ROOT), np.int64(0), n)
        for j in range(width):
            for k in range(j + 1):
                normal[j, k] += (1.0 if limits.rough else mu) * damping[j, k]
            floors[j] = FLAT * normal[j, j]
        factor, _ = factorise(normal, floors)
        predict(state, count, quantile)
        _solve(columns, state, n, factor, linear, step)
        progress = correct(state, count, quantile)
        _solve(columns, state, n, factor, linear, step)
        primal, dual = take_step(state, count, progress, np.bool_(False))
        mu, undecided, objective = weigh(state, count, quantile)
        for j in range(width):
            coef[j] += primal * step[j]
            objective -= linear[j] * coef[j]
        imbalance *= 1 - dual
        if has_ended(limits, mu, undecided, objective, imbalance):
            break
    return mu, undecided, objective, imbalance


@kernel
def duals(state: Floats, n: int, quantile: float) -> Floats:
    values = np.empty(n)
    for i in range(n):
        upper, lower = state[UPPER_SLACK, i], state[LOWER_SLACK, i]
        values[i] = (quantile * lower - (1 - quantile) * upper) / (lower + upper)
    return values
