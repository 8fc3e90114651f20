"""The rows' side of the simplex method: where a step ends, and which rows are near the fit.

A step goes on for as long as the loss falls, past any number of rows (Barrodale and Roberts 1973).
Only rows close to the fit can stop a short one. So short steps read a working set of those, and the
other rows catch up once the fit has moved so far that they may have changed sides.
"""

import numpy as np

from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.compiled.jit import helper
from gradfit.runtime.compiled.simd import LANES, fabs, list_lanes, load, splat, store, total
from gradfit.runtime.compiled.tiles import STEP, apply_coef, whole_steps
from gradfit.solvers.quantile.kernels.vertex import (
    ALONG,
    NEG_GRADIENT,
    PENDING,
    Vertex,
    add_to_dual,
    project,
)

# A state has these rows, and a column for each row of data. `SIDE` is 1 above the fit, −1 below it
# and 0 in the basis. `ROW` is the place in the table, and `SLOT` the place in the working set.
RESIDUAL, SIDE, WEIGHT, ROW, MOVE, DISTANCE, SLOPE_CHANGE, PER_LENGTH, SLOT = range(9)

# A step ends among this few rows, found by bisection. Ties can keep it from getting there.
SHORTLIST, BISECTIONS = 8, 40
# This stands for an infinite distance, which a product with zero would turn into NaN.
NEVER = 1e150


@helper
def _bracket(state: Floats, count: int, slope: float, far: float, few: int) -> tuple[float, float]:
    """Return two distances with few rows between, where the changes come to exceed the slope."""
    near, high, passed_near, passed_high, factor = 0.0, NEVER, 0.0, np.inf, 2.0
    for _ in range(BISECTIONS):
        changes = passing = splat(0.0)
        for i in range(0, count, LANES):
            passed = load(state, DISTANCE, i) < far
            changes += passed * load(state, SLOPE_CHANGE, i)
            passing += passed
        if total(changes) <= slope:
            near, passed_near = far, total(passing)
        else:
            high, passed_high = far, total(passing)
        if passed_high - passed_near <= few:
            break
        far = near * factor if high == NEVER else np.sqrt(near * high) if near else high / factor
        far, factor = min(far, NEVER), min(factor * factor, 1e4)
    return near, high


@helper
def set_distances(state: Floats, count: int, least_move: float, limit: float) -> float:
    """Find where a step along `MOVE` meets each row. Return the slope's change within the limit."""
    changes = splat(0.0)
    for i in range(0, count, LANES):
        side = load(state, SIDE, i)
        approach = side * load(state, MOVE, i)
        change = load(state, WEIGHT, i) * approach * (approach > least_move)
        gap = max(side * load(state, RESIDUAL, i), 0.0) / max(approach, least_move)
        distance = gap + NEVER * (change <= 0)
        store(state, SLOPE_CHANGE, i, change)
        store(state, DISTANCE, i, distance)
        changes += change * (distance < limit)
    return total(changes)


@helper
def _flip(vertex: Vertex, state: Floats, place: int) -> None:
    state[SIDE, place] = -state[SIDE, place]
    add_to_dual(vertex, int(state[ROW, place]), state[SIDE, place])


@helper
def long_step(
    vertex: Vertex, state: Floats, count: int, listed: Indices, slope: float, guess: float
) -> int:
    """Flip the rows that a step passes, and return the place of the one that stops it."""
    near, far = _bracket(state, count, slope, guess, np.int64(SHORTLIST))
    found, left = np.int64(0), 0
    for i in range(0, count, LANES):
        found = list_lanes(load(state, DISTANCE, i) < far, i, listed, found)
    for k in range(found):
        if state[DISTANCE, listed[k]] < near:
            slope -= state[SLOPE_CHANGE, listed[k]]
            _flip(vertex, state, listed[k])
        else:
            listed[left], left = listed[k], left + 1
    for last in range(left - 1, -1, -1):
        first = last
        for k in range(last):
            if state[DISTANCE, listed[k]] < state[DISTANCE, listed[first]]:
                first = k
        place, listed[first] = listed[first], listed[last]
        slope -= state[SLOPE_CHANGE, place]
        if slope <= 0 or not last:
            return place
        _flip(vertex, state, place)
    return -1


@helper
def small_residual(state: Floats, count: int) -> float:
    """Return roughly the lower quartile of the sizes of the residuals that are not zero."""
    sizes = found = splat(0.0)
    for i in range(0, count, LANES):
        size = fabs(load(state, RESIDUAL, i))
        store(state, DISTANCE, i, size)
        store(state, SLOPE_CHANGE, i, size > 0)
        sizes, found = sizes + size, found + (size > 0)
    if not total(sizes) > 0:
        return 1 / NEVER
    guess, few = total(sizes) / total(found) / 2, int(total(found) / 2) + 1
    return min(_bracket(state, count, total(found) / 4, guess, few)[1], 2 * guess)


@helper
def radius_of(state: Floats, n: int, size: int, guess: float) -> float:
    """Return how far the fit must move, as a rule, to reach any but the nearest `size` rows."""
    count = whole_steps(n)
    for i in range(0, count, LANES):
        gap = load(state, SIDE, i) * load(state, RESIDUAL, i)
        store(state, DISTANCE, i, gap * load(state, PER_LENGTH, i))
        store(state, SLOPE_CHANGE, i, splat(1.0))
    return _bracket(state, count, np.float64(size + count - n), guess, size // 3)[0]


@helper
def gather(vertex: Vertex, state: Floats, radius: float, tile: Floats, working: Floats) -> int:
    """Copy the rows within the last radius to the working set, and return their number."""
    table, width, held = vertex.table, len(vertex.basic), 0
    for i in range(len(table)):
        working[ROW, held] = i
        held += state[DISTANCE, i] < radius
    for k in range(held):
        i = int(working[ROW, k])
        state[SLOT, i] = k
        for j in range(ROW):
            working[j, k] = state[j, i]
        for j in range(width):
            tile[j, k] = table[i, j]
    for k in range(held, held + STEP):
        working[SIDE, k] = 0.0
    for j in range(width):
        vertex.work[PENDING, j] = 0.0
    return held


@helper
def catch_up(vertex: Vertex, columns: Floats, state: Floats, working: Floats, held: int) -> None:
    """Give all the rows the steps that the working set has taken, and flip any that crossed."""
    n, width, work = len(vertex.table), len(vertex.basic), vertex.work
    apply_coef(work[PENDING][:width], columns, whole_steps(n), state, np.int64(MOVE))
    for k in range(held):
        i = int(working[ROW, k])
        state[RESIDUAL, i], state[SIDE, i] = working[RESIDUAL, k], working[SIDE, k]
        state[MOVE, i], state[SLOT, i] = 0.0, i
    for i in range(n):
        state[RESIDUAL, i] -= state[MOVE, i]
        if state[SIDE, i] * state[RESIDUAL, i] < 0:
            _flip(vertex, state, i)
    project(vertex, work[NEG_GRADIENT], np.int64(ALONG))
