"""The simplex method for quantile regression, with the long steps of Barrodale and Roberts (1973).

The fit passes through p basic rows. Each pivot releases the one whose dual is furthest out of
bounds, and moves along that edge for as long as the loss falls, past any number of other rows. The
first basis is artificial: it pins each coefficient to its start, and allows no dual but zero.
"""

import numpy as np

from gradfit.losses.formulas import pinball_slope
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.compiled.jit import helper, kernel
from gradfit.runtime.compiled.simd import LANES, list_lanes, load, splat, store, total
from gradfit.runtime.compiled.tiles import add_column_sums, apply_coef, new_tile, whole_steps

# The state has these rows, and a column for each row of data. A basic row's `WEIGHT` is zero.
TARGET, WEIGHT, DUAL, FACTOR, FITTED, MOVE, DISTANCE, SLOPE_CHANGE = range(8)

# A step ends among this few rows, found by bisection. Ties can keep it from getting there.
SHORTLIST, BISECTIONS = 12, 40
# A dual this close to its bound may hide other optima.
MARGIN = 1e-9


@helper
def _bracket(state: Floats, count: int, slope: float, far: float) -> tuple[float, float, float]:
    """Return two close distances that the step ends between, and the slope left at the first."""
    near, left, passed_near = 0.0, slope, 0.0
    high = passed_high = np.inf
    for _ in range(BISECTIONS):
        changes = passing = splat(0.0)
        for i in range(0, count, LANES):
            passed = load(state, DISTANCE, i) < far
            changes += passed * load(state, SLOPE_CHANGE, i)
            passing += passed
        if total(changes) < slope:
            near, left, passed_near = far, slope - total(changes), total(passing)
        else:
            high, passed_high = far, total(passing)
        if passed_high - passed_near <= SHORTLIST:
            return near, high, left
        far = 4 * far if high == np.inf else (near + high) / 2 if near else high / 4
    return 0.0, np.inf, 0.0


@helper
def _long_step(
    state: Floats, count: int, quantile: float, slope: float, guess: float, listed: Indices
) -> int:
    """Flip the duals of the rows that a step along `MOVE` passes. Return the row that stops it."""
    for i in range(0, count, LANES):
        dual, move, weight = load(state, DUAL, i), load(state, MOVE, i), load(state, WEIGHT, i)
        side = 2 * (dual > 0) - 1
        change = weight * max(side * move, 0.0)
        gap = max(side * (load(state, TARGET, i) - load(state, FITTED, i)), 0.0)
        store(state, SLOPE_CHANGE, i, change)
        store(state, DISTANCE, i, (gap + 1e300 * (change <= 0)) / max(side * move, 1e-300))
    near, far, slope = _bracket(state, count, slope, guess)
    if far == np.inf:
        return -1
    found = np.int64(0)
    for i in range(0, count, LANES):
        dual, distance = load(state, DUAL, i), load(state, DISTANCE, i)
        store(state, DUAL, i, pinball_slope(dual * (1 - 2 * (distance < near)), quantile))
        found = list_lanes((distance < far) - (distance < near), i, listed, found)
    row = -1
    for remaining in range(found, 0, -1):
        first = 0
        for k in range(remaining):
            if state[DISTANCE, listed[k]] < state[DISTANCE, listed[first]]:
                first = k
        row, listed[first] = listed[first], listed[remaining - 1]
        slope -= state[SLOPE_CHANGE, row]
        if slope <= 0:
            break
        state[DUAL, row] = pinball_slope(-state[DUAL, row], quantile)
    return row


@helper
def exchange(edges: Floats, leaving: int, row: Floats) -> None:
    """Update the basis's inverse. Along edge k only basic row k's fitted value moves, by one."""
    width = len(edges)
    pivot = 0.0
    for j in range(width):
        pivot += row[j] * edges[leaving, j]
    for j in range(width):
        edges[leaving, j] /= pivot
    for k in range(width):
        if k != leaving:
            move = 0.0
            for j in range(width):
                move += row[j] * edges[k, j]
            for j in range(width):
                edges[k, j] -= move * edges[leaving, j]


@helper
def _price(
    table: Floats, basic: Indices, edges: Floats, quantile: float, work: Floats
) -> tuple[int, float, float, bool]:
    """Return the steepest edge downhill or -1, its slope and length, and whether all go uphill.

    `work[0]` has the negative gradient of the rows that are not basic. Its component along each
    edge is left in `work[1]`.
    """
    width, leaving, unique = len(edges), -1, True
    steepest = slope = length = 0.0
    for k in range(width):
        along = squares = 0.0
        for j in range(width):
            along += work[0, j] * edges[k, j]
            squares += edges[k, j] * edges[k, j]
        work[1, k] = along
        weight = table[basic[k], width + 1] if basic[k] >= 0 else 0.0
        excess = abs(along) - weight * (1 - quantile if along > 0 else quantile)
        unique &= excess < -MARGIN * weight * min(quantile, 1 - quantile)
        if excess > MARGIN * abs(along) and excess * excess > steepest * squares:
            leaving, steepest = k, excess * excess / squares
            slope, length = excess, np.sqrt(squares)
    return leaving, slope, length, unique


@helper
def _settle(table: Floats, basic: Indices, edges: Floats, coef: Floats) -> None:
    """Make the fit pass through every basic row. That takes the step, and sheds old rounding."""
    width = len(coef)
    for k in range(width):
        if basic[k] >= 0:
            miss = table[basic[k], width]
            for j in range(width):
                miss -= table[basic[k], j] * coef[j]
            for j in range(width):
                coef[j] += miss * edges[k, j]


@kernel
def simplex(table: Floats, quantile: float, linear: Floats, coef: Floats, duals: Floats) -> bool:
    """Minimise the loss of a `Subset` less `linear @ coef`, from `coef` and in place.

    Return False if there is no optimum, if it may not be the only one, or if ties stall the steps.
    """
    n, width = len(table), len(coef)
    count, spare = whole_steps(n), np.int64(0)
    columns, state, work = (
        new_tile(width, n),
        new_tile(np.int64(SLOPE_CHANGE), n),
        new_tile(spare, width),
    )
    edges = np.zeros((width, width))
    basic, listed = np.empty(width, np.int64), np.empty(n, np.int64)
    for i in range(n):
        for j in range(width):
            columns[j, i] = table[i, j]
        state[TARGET, i], state[WEIGHT, i] = table[i, width], table[i, width + 1]
    for k in range(width):
        edges[k, k], basic[k] = 1.0, -1
    apply_coef(coef, columns, count, state, np.int64(FITTED))
    spread = splat(1e-300)
    for i in range(0, count, LANES):
        residual = load(state, TARGET, i) - load(state, FITTED, i)
        store(state, DUAL, i, pinball_slope(residual, quantile))
        spread += max(residual, 0 - residual)
    guess = total(spread) / n / 8  # This becomes the distance that the last step moved the fit.

    for _ in range(20 * width + 20):
        for i in range(0, count, LANES):
            store(state, FACTOR, i, load(state, WEIGHT, i) * load(state, DUAL, i))
        for j in range(width):
            work[0, j] = linear[j]
        add_column_sums(columns, width, count, state, np.int64(FACTOR), work)
        leaving, slope, length, unique = _price(table, basic, edges, quantile, work)
        if leaving < 0:
            for i in range(n):
                duals[i] = state[DUAL, i]
            for k in range(width if unique else 0):
                duals[basic[k]] = -work[1, k] / table[basic[k], width + 1]
            return unique

        sign = 1.0 if work[1, leaving] > 0 else -1.0
        for j in range(width):
            work[2, j] = sign * edges[leaving, j]
        apply_coef(work[2][:width], columns, count, state, np.int64(MOVE))
        row = _long_step(state, count, quantile, slope, guess / length, listed)
        # A pivot that is rounding error would make the basis singular, and hide other optima.
        if row < 0 or abs(state[MOVE, row]) < MARGIN * length:
            return False
        released = basic[leaving]
        if released >= 0:
            state[WEIGHT, released] = table[released, width + 1]
            state[DUAL, released] = pinball_slope(-sign, quantile)
        basic[leaving], state[WEIGHT, row] = row, 0.0
        guess = max(state[DISTANCE, row] * length, guess / 8)
        exchange(edges, leaving, table[row])
        _settle(table, basic, edges, coef)
        apply_coef(coef, columns, count, state, np.int64(FITTED))
    return False
