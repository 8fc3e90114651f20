"""The simplex method for quantile regression.

Each pivot releases the basic row whose edge is steepest, and takes a long step along that edge.
Where the loss is flat, the pivots go on to the optimum that lies furthest in a fixed direction, and
then to the one that lies furthest in the opposite direction. The answer is midway between the two.

A kernel that solves many programs on the same rows can `begin` once, and then call `add_to_linear`,
`descend` and `settle` for each.
"""

from typing import NamedTuple

import numpy as np

from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.compiled.jit import helper, kernel
from gradfit.runtime.compiled.simd import LANES, load, splat, sqrt, store
from gradfit.runtime.compiled.tiles import STEP, add_column_sums, apply_coef, new_tile, whole_steps
from gradfit.solvers.quantile.kernels.long_step import (
    DISTANCE,
    MOVE,
    NEVER,
    PER_LENGTH,
    RESIDUAL,
    ROW,
    SIDE,
    SLOT,
    WEIGHT,
    catch_up,
    gather,
    long_step,
    radius_of,
    set_distances,
    small_residual,
)
from gradfit.solvers.quantile.kernels.vertex import (
    ALONG,
    CLOSED,
    EDGE,
    MARGIN,
    NEG_GRADIENT,
    PENDING,
    PRODUCT,
    RAY,
    SQUARE,
    TILT,
    Vertex,
    add_edges,
    add_to_dual,
    balance,
    descent,
    exchange,
    price,
    project,
    settle,
)

# A call finds the only optimum, or one of several, or that there is none, or it gives up.
UNIQUE, SEVERAL, UNBOUNDED, FAILED = range(4)

# The working set has this many rows for each column, and a few more. Fewer need more catching up.
WORKING_EACH, WORKING_ROWS = 4, 32
# The fit may move by the first share of the working set's radius, if steps are under the second.
LEEWAY, CALM = 0.7, 0.25
# Jitter of this share of a residual keeps ties from stalling the pivots. No answer has it.
JITTER = 1e-12
# Optima that are closer than this share of a small residual differ only by that jitter.
APART = 1e-8
# This limit is far above the 2 to 6 pivots for each column that are usual.
PIVOTS_EACH = 40
# Up to this many corners of a set of optima are visited, to find the terms that can move.
CORNERS = 6


class Simplex(NamedTuple):
    """A vertex, all the rows as a tile with their state, and the same for the working set."""

    vertex: Vertex
    columns: Floats
    state: Floats
    tile: Floats
    working: Floats
    listed: Indices
    spread: float  # This is the size of the smaller residuals at the start.


@helper
def _irrational(k: int) -> float:
    """Return weights from 1 to 3 under which nothing cancels by chance."""
    return 2 + np.cos(np.float64(k))


@helper
def add_to_linear(vertex: Vertex, change: Floats) -> None:
    for j in range(len(change)):
        vertex.work[NEG_GRADIENT, j] += change[j]
    project(vertex, vertex.work[NEG_GRADIENT], np.int64(ALONG))


@helper(allocates=True)
def begin(table: Floats, quantile: float, linear: Floats, coef: Floats) -> Simplex:
    """Set up the artificial basis at `coef`."""
    n, width, count = len(table), len(coef), whole_steps(len(table))
    size = min(WORKING_EACH * width + WORKING_ROWS, n // 2) + STEP
    columns, state = new_tile(width, n), new_tile(np.int64(SLOT), n)
    tile, working = new_tile(width, size), new_tile(np.int64(SLOT), size)
    edges, work = new_tile(width, width), new_tile(np.int64(PRODUCT), width)
    basic, listed = np.empty(width, np.int64), np.empty(n + LANES, np.int64)
    for first in range(0, n, 32):
        for j in range(width):
            for i in range(first, min(first + 32, n)):
                columns[j, i] = table[i, j]
    for i in range(0, count, LANES):
        squares = splat(1e-100)
        for j in range(width):
            squares += load(columns, j, i) * load(columns, j, i)
        store(state, PER_LENGTH, i, sqrt(width / squares))
    apply_coef(coef, columns, count, state, np.int64(MOVE))
    for i in range(n):
        state[RESIDUAL, i] = table[i, width] - state[MOVE, i]
    spread, least_weight, random = small_residual(state, count), np.inf, 1
    for i in range(n):
        random = (random * 1664525 + 1013904223) & 0xFFFFFFFF
        residual = state[RESIDUAL, i]
        residual += JITTER * (spread + abs(residual)) * (random / 2**31 - 1)
        weight, is_below = table[i, width + 1], residual < 0
        state[RESIDUAL, i], state[SIDE, i], state[WEIGHT, i] = residual, 1 - 2 * is_below, weight
        state[ROW, i], state[SLOT, i], state[MOVE, i] = i, i, weight * (quantile - is_below)
        least_weight = min(least_weight, weight)
    add_column_sums(columns, width, count, state, np.int64(MOVE), work)
    for k in range(width):
        edges[k, k], basic[k], work[SQUARE, k], work[TILT, k] = 1.0, -1, 1.0, _irrational(k + 1)
    vertex = Vertex(table, quantile, least_weight, basic, edges, work)
    add_to_linear(vertex, linear)
    return Simplex(vertex, columns, state, tile, working, listed, spread)


@helper
def _pivot(
    vertex: Vertex, state: Floats, count: int, leaving: int, sign: float, slot: int, place: int
) -> float:
    """Step along `EDGE` to the row at this place, and return the length of the pending step.

    The row that leaves the basis is at `slot`, unless it is artificial.
    """
    quantile, work, step, moved = vertex.quantile, vertex.work, state[DISTANCE, place], 0.0
    for i in range(0, count, LANES):
        store(state, RESIDUAL, i, load(state, RESIDUAL, i) - step * load(state, MOVE, i))
    for j in range(len(vertex.basic)):
        work[PENDING, j] += step * work[EDGE, j]
        moved += work[PENDING, j] * work[PENDING, j]
    if vertex.basic[leaving] >= 0:
        state[SIDE, slot], state[RESIDUAL, slot] = -sign, -sign * step
        add_to_dual(vertex, vertex.basic[leaving], quantile - (sign > 0))
    add_to_dual(vertex, int(state[ROW, place]), (state[SIDE, place] < 0) - quantile)
    state[SIDE, place] = 0.0
    exchange(vertex, leaving, int(state[ROW, place]), state[MOVE, place])
    return np.sqrt(moved)


@helper
def descend(method: Simplex, way: float) -> int:
    """Pivot until `price` finds no edge, and return a status.

    An edge that no row stops is closed, so that others can be found, and if it goes downhill it is
    added to `RAY`. The status is `SEVERAL` only if such an edge is flat.
    """
    vertex, columns, state, tile, working, listed, spread = method
    table, _, _, basic, edges, work = vertex
    n, width, held, status = len(table), len(basic), np.int64(0), UNIQUE
    size, most = WORKING_EACH * width + WORKING_ROWS, PIVOTS_EACH * (width + 2)
    radius = usual = spread / 2  # The second becomes the length of recent steps.
    for j in range(width):
        work[CLOSED, j] = work[RAY, j] = 0.0
    for turn in range(most):
        rows, count = working if held else state, whole_steps(held if held else n)
        (leaving, sign), place, moved = price(vertex, way), -1, NEVER
        if leaving >= 0:
            (rate, margin), length = descent(vertex, leaving, sign), np.sqrt(work[SQUARE, leaving])
            for j in range(width):
                work[EDGE, j] = sign * edges[j, leaving]
            apply_coef(work[EDGE][:width], tile if held else columns, count, rows, np.int64(MOVE))
            limit, slope = LEEWAY * radius / length if held else NEVER, max(rate - margin, 0.0)
            if set_distances(rows, count, MARGIN * length, limit) > slope:
                place = long_step(vertex, rows, count, listed, slope, usual / length)
            if place >= 0:
                usual = max((3 * usual + rows[DISTANCE, place] * length) / 4, 1e-200)
                slot = int(state[SLOT, max(basic[leaving], 0)])
                moved = _pivot(vertex, rows, count, leaving, sign, slot, place)
            elif not held:
                work[CLOSED, leaving], status = 1.0, max(status, SEVERAL + (rate > margin))
                for j in range(width):
                    work[RAY, j] += (rate > margin) * work[EDGE, j] / length
        elif not held:
            return status
        if held and moved >= LEEWAY * radius:
            catch_up(vertex, columns, state, working, held)
            held = np.int64(0)
        # Steps that overlook rows could go round in circles, so the later ones read them all.
        if not held and place >= 0 and n > 2 * size and 2 * turn < most:
            radius = radius_of(state, n, size, radius if radius else usual)
            if usual < CALM * radius:
                held = gather(vertex, state, radius, tile, working)
    return FAILED


@helper
def _add_flat_edges(vertex: Vertex, state: Floats, tied: float, direction: Floats) -> bool:
    """Add to the direction each flat edge that no tied row blocks. Tell whether all are free."""
    table, work, width, are_free = vertex.table, vertex.work, len(direction), True
    for k in range(width):
        sign = 1.0 if work[ALONG, k] > 0 else -1.0
        rate, margin = descent(vertex, k, sign)
        work[EDGE, k] = (rate >= -margin) * sign * _irrational(k) / np.sqrt(work[SQUARE, k])
    for i in range(len(table)):
        if state[SIDE, i] and abs(state[RESIDUAL, i]) < tied:
            project(vertex, table[i], np.int64(PRODUCT))
            for k in range(width):
                if state[SIDE, i] * work[EDGE, k] * work[PRODUCT, k] > MARGIN:
                    work[EDGE, k], are_free = 0.0, False
    add_edges(vertex, np.int64(EDGE), direction)
    return are_free


@kernel
def simplex(
    table: Floats, quantile: float, linear: Floats, coef: Floats, duals: Floats, resolution: float
) -> tuple[int, Floats]:
    """Minimise the loss of a `Subset` less `linear @ coef`, from `coef` and in place.

    Return a status, and a direction that leads to other optima, or in which the loss falls without
    end. Optima that are closer than `resolution` count as one.
    """
    method, width, status = begin(table, quantile, linear, coef), len(coef), UNIQUE
    vertex, state, work = method.vertex, method.state, method.vertex.work
    corner, last, direction = np.empty(width), np.empty(width), np.zeros(width)
    size = 0.0
    for visit in range(CORNERS):
        for j in range(width):
            last[j] = corner[j] = corner[j] if visit else coef[j]
            if visit > 1:
                work[TILT, j] = _irrational((j + 1) * (visit // 2 + 1)) - 2
        status = max(status, descend(method, 1.0 - 2 * (visit % 2)))
        settle(vertex, corner)
        apart = size = 0.0
        for j in range(width):
            apart, size = apart + (corner[j] - last[j]) ** 2, size + corner[j] ** 2
            if visit < 2:
                coef[j] = (corner[j] + last[j]) / 2 if visit else corner[j]
        if status >= UNBOUNDED or not size < np.inf:
            break
        apart, tied = np.sqrt(apart), max(resolution, APART * method.spread, JITTER * np.sqrt(size))
        is_new = visit > 0 and apart > tied
        status = SEVERAL if is_new else status
        for j in range(width):  # The way there and the way back must not cancel.
            direction[j] = 0.3 * direction[j] + ((last[j] - corner[j]) / apart if is_new else 0.0)
        # Ties can hide some of the optima from one corner, and then others are visited.
        if visit and (status == UNIQUE or _add_flat_edges(vertex, state, tied, direction)):
            break
    for i in range(len(table)):
        duals[i] = abs(state[SIDE, i]) * (quantile - (state[SIDE, i] < 0))
    if status == UNBOUNDED:
        return status, work[RAY][:width]
    return status if balance(vertex, duals) and size < np.inf else FAILED, direction
