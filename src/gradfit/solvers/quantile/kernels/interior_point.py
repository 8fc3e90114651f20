"""The steps of a primal-dual interior-point method for quantile regression.

Each residual is split as r = above − below. Its dual is d = quantile − room, where
room + used = 1. All four are positive, and on the central path above·room = below·used = mu.
Each row's barrier counts by its weight, so a weight of 3 follows the same path as three copies.
"""

import numpy as np

from gradfit.losses.formulas import pinball
from gradfit.runtime.arrays import Floats
from gradfit.runtime.compiled.jit import helper, kernel
from gradfit.runtime.compiled.simd import LANES, greatest, load, size, splat, sqrt, store, total
from gradfit.runtime.compiled.tiles import (
    add_column_sums,
    add_gram,
    apply_line,
    new_tile,
    scale_rows,
    symmetric,
    whole_steps,
)
from gradfit.solvers.linalg.kernels.cholesky import factorise, solve_factored

# Rows of the state, which has a column for each row of data.
WEIGHT, ABOVE, BELOW, ROOM, USED, CURVATURE, ROOT, FACTOR, MOVE = range(9)
D_USED, D_ABOVE, D_BELOW, PER_ROOM, PER_USED = range(9, 14)

# A direction with less than this share of its curvature left is flat to rounding, and is skipped.
FLAT = 1e-13
# Near the optimum, residuals beyond this many typical sizes must not set the first barrier.
OUTLIER = 20.0
# The first barrier, beside the mean residual. Less blocks the first steps; more wastes them.
FIRST_BARRIER = 0.5
# The least, beside the unweighted mean. A few heavy rows on the plane would leave the rest no room.
LIGHT_BARRIER = 0.1
# Rows in the tile that feeds the Gram matrix.
LENGTH = 128


@helper
def weigh(state: Floats, count: int, quantile: float) -> tuple[float, float, float]:
    """Set each row's curvature. Returns mu, the rows on neither side yet, and the loss."""
    gap = mass = undecided = loss = splat(0.0)
    for i in range(0, count, LANES):
        room, used, weight = load(state, ROOM, i), load(state, USED, i), load(state, WEIGHT, i)
        above, below, both = load(state, ABOVE, i), load(state, BELOW, i), room * used
        per_both = 1 / both
        curvature = both / (above * used + below * room)
        store(state, PER_ROOM, i, used * per_both)
        store(state, PER_USED, i, room * per_both)
        store(state, CURVATURE, i, curvature)
        store(state, ROOT, i, sqrt(weight * curvature))
        gap += weight * (above * room + below * used)
        mass += weight
        loss += weight * pinball(above - below, quantile)
        undecided += (weight > 0) * (both > 0.36 * quantile * (1 - quantile))
    return total(gap) / (2 * total(mass)), total(undecided), total(loss)


@kernel
def start(
    table: Floats, coef: Floats, quantile: float, scale: float, ratios: Floats
) -> tuple[Floats, Floats, float, float]:
    """A `Subset`'s rows transposed and in their own units, and a central state near `coef`.

    `ratios`, unless empty, are the rows' bandwidths over the typical one. Also returns mu, and
    twice a bound that no minimum lies under, whatever the pull.
    """
    n, width = len(table), len(coef)
    columns, state = new_tile(width, n), new_tile(np.int64(PER_USED), n)
    mean = plain = mass = floor = 0.0
    for i in range(n):
        y, weight, per_unit = table[i, width], table[i, width + 1], 1.0
        if len(ratios):  # They overstate moderate differences, but not those of many orders.
            per_unit = np.sqrt(min(max(ratios[i], 0.1), 10.0)) / ratios[i]
        distance = y
        for j in range(width):
            distance -= table[i, j] * coef[j]
        distance *= per_unit
        state[MOVE, i], state[WEIGHT, i], state[FACTOR, i] = distance, weight / per_unit, per_unit
        away = min(abs(distance), OUTLIER * scale) if len(ratios) else abs(distance)
        mean, plain = mean + weight * away, plain + min(away, OUTLIER * scale)
        floor += weight * (2 * min(quantile * y, (quantile - 1) * y) - scale)
        mass += weight
    mu = max(FIRST_BARRIER * mean / mass, LIGHT_BARRIER * plain / n, 1e-9 * scale)
    for first in range(0, n, 32):
        for j in range(width):
            for i in range(first, min(first + 32, n)):
                columns[j, i] = table[i, j] * state[FACTOR, i]
    count = whole_steps(len(table))
    for i in range(0, count, LANES):
        residual = load(state, MOVE, i)
        lesser = mu + 2 * mu * mu / (size(residual) + sqrt(residual * residual + 4 * mu * mu))
        above, below = lesser + max(residual, 0.0), lesser - min(residual, 0.0)
        store(state, ABOVE, i, above)
        store(state, BELOW, i, below)
        store(state, ROOM, i, mu / above)
        store(state, USED, i, mu / below)
    weigh(state, count, np.float64(0.5))
    return columns, state, mu, floor


@kernel
def normal_matrix(columns: Floats, width: int, state: Floats, start: int, stop: int) -> Floats:
    """The matrix of Newton's step, summed over some of the rows."""
    tile, sums = new_tile(width, np.int64(LENGTH)), new_tile(width, width)
    for first in range(start, stop, LENGTH):
        count = whole_steps(min(LENGTH, stop - first))
        scale_rows(columns, width, first, count, state, np.int64(ROOT), tile)
        next_rows = np.int64(columns.ctypes.data) + 8 * (first + LENGTH)
        add_gram(tile, width, count, sums, (next_rows, columns.strides[0], np.int64(8), width))
    return symmetric(sums, width)


@helper
def aim(state: Floats, count: int) -> None:
    """Aim straight for the optimum."""
    for i in range(0, count, LANES):
        store(state, D_ABOVE, i, 0 - load(state, ABOVE, i))
        store(state, D_BELOW, i, 0 - load(state, BELOW, i))


@helper
def set_factors(state: Floats, count: int, quantile: float) -> None:
    """Each row's part of the pull. `D_ABOVE` and `D_BELOW` hold the aim, were the duals still."""
    for i in range(0, count, LANES):
        wanted = load(state, D_BELOW, i) - load(state, D_ABOVE, i)
        dual = quantile * load(state, USED, i) - (1 - quantile) * load(state, ROOM, i)
        dual += load(state, CURVATURE, i) * wanted
        store(state, FACTOR, i, load(state, WEIGHT, i) * dual)


@helper
def longest_steps(state: Floats, count: int) -> tuple[float, float]:
    """In the coefficients and in the duals, along the direction that `MOVE` gives."""
    primal = dual = splat(1e-30)
    for i in range(0, count, LANES):
        above, below, real = (
            load(state, ABOVE, i),
            load(state, BELOW, i),
            load(state, WEIGHT, i) > 0,
        )
        d_above, d_below = load(state, D_ABOVE, i), load(state, D_BELOW, i)
        change = real * load(state, CURVATURE, i) * (d_below - d_above - load(state, MOVE, i))
        lose_room, gain_used = change * load(state, PER_ROOM, i), change * load(state, PER_USED, i)
        d_above, d_below = real * d_above + above * lose_room, real * d_below - below * gain_used
        store(state, D_USED, i, change)
        store(state, D_ABOVE, i, d_above)
        store(state, D_BELOW, i, d_below)
        dual = max(dual, max(lose_room, 0 - gain_used))
        primal = max(primal, 0 - min(d_above * below, d_below * above) / (above * below))
    return 1 / greatest(primal), 1 / greatest(dual)


@helper
def aim_again(state: Floats, count: int, primal: float, dual: float) -> float:
    """Aim for the central path, as far down as steps of these lengths get. Returns that share."""
    primal, dual = min(primal, 1.0), min(dual, 1.0)
    before = after = mass = splat(0.0)
    for i in range(0, count, LANES):
        room, used, weight = load(state, ROOM, i), load(state, USED, i), load(state, WEIGHT, i)
        above, below = load(state, ABOVE, i), load(state, BELOW, i)
        change = dual * load(state, D_USED, i)
        before += weight * (above * room + below * used)
        after += weight * (above + primal * load(state, D_ABOVE, i)) * (room - change)
        after += weight * (below + primal * load(state, D_BELOW, i)) * (used + change)
        mass += weight
    progress = max(total(after), 0.0) / total(before)
    mu = progress * progress * progress * total(before) / (2 * total(mass))

    # The second-order term is that of a full step, and misleads when only a short one is possible.
    trust = min(min(primal, dual) / 0.3, 1.0)
    for i in range(0, count, LANES):
        change = trust * load(state, D_USED, i)
        d_above = (mu + change * load(state, D_ABOVE, i)) * load(state, PER_ROOM, i)
        d_below = (mu - change * load(state, D_BELOW, i)) * load(state, PER_USED, i)
        store(state, D_ABOVE, i, d_above - load(state, ABOVE, i))
        store(state, D_BELOW, i, d_below - load(state, BELOW, i))
    return progress


@helper
def move(
    state: Floats, count: int, primal: float, dual: float, progress: float
) -> tuple[float, float]:
    """Take the steps, and return their lengths."""
    # Stop short of the boundary, the less so the closer the predictor came to the optimum.
    share = 1 - min(max(progress * 0.1, 1e-8), 0.005)
    primal, dual = min(share * primal, 1.0), min(share * dual, 1.0)
    for i in range(0, count, LANES):
        change = dual * load(state, D_USED, i)
        store(state, ABOVE, i, load(state, ABOVE, i) + primal * load(state, D_ABOVE, i))
        store(state, BELOW, i, load(state, BELOW, i) + primal * load(state, D_BELOW, i))
        store(state, USED, i, load(state, USED, i) + change)
        store(state, ROOM, i, load(state, ROOM, i) - change)
    return primal, dual


@helper
def _direction(
    columns: Floats, state: Floats, count: int, quantile: float, lower: Floats, step: Floats
) -> tuple[float, float]:
    """Newton's direction goes to `step[0]`, and `step[2]` holds the pull of the collapsed rows."""
    set_factors(state, count, quantile)
    for j in range(0, len(lower), LANES):
        store(step, 0, j, load(step, 2, j))
    add_column_sums(columns, len(lower), count, state, np.int64(FACTOR), step)
    solve_factored(lower, step[0])
    apply_line(step[0, : len(lower)], columns, count, state, np.int64(MOVE))
    return longest_steps(state, count)


@helper(allocates=True)
def _step(
    columns: Floats,
    state: Floats,
    n: int,
    quantile: float,
    normal: Floats,
    pull: Floats,
    coef: Floats,
) -> tuple[float, float, float, float]:
    """One predictor-corrector step (Mehrotra 1992), in place.

    Returns mu, the undecided rows, the objective, and the share of the imbalance that is left.
    """
    width, count = len(coef), whole_steps(n)
    lower, floors, step = np.zeros((width, width)), np.zeros(width), new_tile(np.int64(0), width)
    for j in range(width):
        floors[j], step[2, j] = FLAT * normal[j, j], pull[j]
    factorise(normal, floors, lower, step[1])

    aim(state, count)
    primal, dual = _direction(columns, state, count, quantile, lower, step)
    progress = aim_again(state, count, primal, dual)
    primal, dual = _direction(columns, state, count, quantile, lower, step)
    primal, dual = move(state, count, primal, dual, progress)
    mu, undecided, objective = weigh(state, count, quantile)
    for j in range(width):
        coef[j] += primal * step[0, j]
        objective -= pull[j] * coef[j]
    return mu, undecided, objective, 1 - dual


@kernel
def advance(
    columns: Floats,
    state: Floats,
    n: int,
    quantile: float,
    normal: Floats,
    pull: Floats,
    coef: Floats,
    count: int,
    damping: Floats,
    limits: tuple[float, float, float],
) -> tuple[float, float, float, float]:
    """Up to `count` steps, the first with `normal`, and the others damped by mu × `damping`.

    `limits` are the mu and the objective to stop under, and the share of the imbalance so far.
    """
    goal, floor, imbalance = limits
    while True:
        mu, undecided, objective, left = _step(columns, state, n, quantile, normal, pull, coef)
        imbalance, count = imbalance * left, count - 1
        if not (count and mu > goal and objective > floor):
            return mu, undecided, objective, imbalance
        normal = normal_matrix(columns, len(coef), state, np.int64(0), n)
        for j in range(len(coef)):
            for k in range(len(coef)):
                normal[j, k] += mu * damping[j, k]


@kernel
def duals(table: Floats, state: Floats, quantile: float, pull: Floats) -> tuple[Floats, float]:
    """Each row's dual, whose pull is added to `pull`, and the rows' weight."""
    values, mass = np.empty(len(table)), 0.0
    for i in range(len(table)):
        used, room, weight = state[USED, i], state[ROOM, i], table[i, len(pull) + 1]
        values[i] = (quantile * used - (1 - quantile) * room) / (used + room)
        factor, mass = weight * values[i], mass + weight
        for j in range(len(pull)):
            pull[j] += factor * table[i, j]
    return values, mass
