"""The rows' side of the simplex method: where a step ends, and which rows are near the fit.

A step goes on for as long as the loss falls, past any number of rows (Barrodale and Roberts 1973).
Only rows close to the fit can stop a short one. So short steps read a working set of those, and the
other rows catch up once the fit has moved so far that they may have changed sides.
"""

import numpy as np

from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.compiled.jit import helper
from gradfit.runtime.compiled.simd import LANES, list_lanes, load, splat, total
from gradfit.runtime.compiled.tiles import STEP
from gradfit.solvers.quantile.kernels.columns import Columns, set_predictions
from gradfit.solvers.quantile.kernels.vertex import (
    PENDING,
    Vertex,
    add_to_dual,
    project_gradient,
)

# A state has these rows, and a column for each row of data. `SIDE` is 1 above the fit, −1 below it
# and 0 in the basis. `ROW` is the place in the table, and `SLOT` the place in the working set.
RESIDUAL, SIDE, WEIGHT, ROW, MOVE, DISTANCE, SLOPE_CHANGE, PER_LENGTH, SLOT = range(9)

# This stands for an infinite distance, which a product with zero would turn into NaN.
NEVER = 1e150


@helper
def select(distances: Floats, changes: Floats, listed: Indices, found: int, slope: float) -> int:
    """Put the listed row at which the changes exceed the slope after all nearer ones, and find it.

    This is Hoare's selection, with weights.
    """
    low, high = 0, found - 1
    while True:
        chosen, listed[(low + high) // 2] = listed[(low + high) // 2], listed[high]
        distance, middle, nearer = distances[chosen], low, 0.0
        for k in range(low, high):
            place = listed[k]
            is_nearer = distances[place] < distance
            listed[k], listed[middle] = listed[middle], place
            middle, nearer = middle + is_nearer, nearer + is_nearer * changes[place]
        listed[high], listed[middle] = listed[middle], chosen
        if nearer > slope:
            high = middle - 1
            continue
        slope -= nearer + changes[chosen]
        if slope < 0 or middle == high:
            return middle
        low = middle + 1


@helper
def list_passed(
    state: Floats, count: int, listed: Indices, slope: float, least: float, far: float, limit: float
) -> int:
    """List enough of the rows ahead along `MOVE` to end a step, and return their number.

    The search starts at the distance `far`. It returns zero if the step goes beyond the limit. A
    row that moves by under `least` stops no step.
    """
    growth = 4.0
    while True:
        found, far, near, ahead = np.int64(0), min(far, limit), splat(0.0), splat(0.0)
        for i in range(0, count, LANES):
            side = load(state, SIDE, i)
            approach = side * load(state, MOVE, i)
            change = load(state, WEIGHT, i) * approach * (approach > least)
            passed = change * (side * load(state, RESIDUAL, i) < far * approach)
            found, near, ahead = list_lanes(passed, i, listed, found), near + passed, ahead + change
        if total(near) > slope:
            break
        if not (total(ahead) > slope and far < limit):
            return 0
        far, growth = far * growth, min(2 * growth, 1e3)
    for k in range(found):
        place = listed[k]
        state[DISTANCE, place] = max(state[RESIDUAL, place] / state[MOVE, place], 0.0)
        state[SLOPE_CHANGE, place] = state[WEIGHT, place] * abs(state[MOVE, place])
    return int(found)


@helper
def flip(vertex: Vertex, state: Floats, place: int) -> None:
    state[SIDE, place] = -state[SIDE, place]
    add_to_dual(vertex, int(state[ROW, place]), state[SIDE, place])


@helper
def list_near(state: Floats, n: int, listed: Indices, radius: float) -> int:
    """List the rows that the fit would reach, as a rule, by moving this far. Count them."""
    found = np.int64(0)
    for i in range(0, n, LANES):
        gap = load(state, SIDE, i) * load(state, RESIDUAL, i) * load(state, PER_LENGTH, i)
        found = list_lanes((gap < radius) * load(state, WEIGHT, i), i, listed, found)
    return int(found)


@helper
def gather(
    vertex: Vertex, state: Floats, listed: Indices, held: int, tile: Floats, working: Floats
) -> None:
    """Copy the listed rows to the working set."""
    for k in range(held):
        i = listed[k]
        state[SLOT, i] = k
        for j in range(ROW + 1):
            working[j, k] = state[j, i]
        for j in range(vertex.width):
            tile[j, k] = vertex.table[i, j]
    for k in range(held, held + STEP):
        working[SIDE, k] = 0.0
    for j in range(vertex.height):
        vertex.work[PENDING, j] = 0.0


@helper
def catch_up(vertex: Vertex, columns: Columns, state: Floats, working: Floats, held: int) -> None:
    """Give all the rows the steps that the working set has taken, and flip any that crossed."""
    n = len(vertex.table)
    set_predictions(
        columns, n, vertex.work[PENDING][vertex.offset : vertex.height], state, np.int64(MOVE)
    )
    for k in range(held):
        i = int(working[ROW, k])
        state[RESIDUAL, i], state[SIDE, i] = working[RESIDUAL, k], working[SIDE, k]
        state[MOVE, i], state[SLOT, i] = 0.0, i
    for i in range(n):
        state[RESIDUAL, i] -= state[MOVE, i]
        if state[SIDE, i] * state[RESIDUAL, i] < 0:
            flip(vertex, state, i)
    project_gradient(vertex)
