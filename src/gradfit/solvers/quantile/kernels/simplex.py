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
from gradfit.runtime.compiled.simd import LANES, load, store
from gradfit.runtime.compiled.tiles import STEP, apply_coef, new_tile, whole_steps
from gradfit.solvers.quantile.kernels.columns import (
    FILLED,
    Columns,
    add_sums,
    columns_of,
    set_predictions,
)
from gradfit.solvers.quantile.kernels.long_step import (
    DISTANCE,
    MOVE,
    NEVER,
    PER_LENGTH,
    RESIDUAL,
    ROW,
    SIDE,
    SLOPE_CHANGE,
    SLOT,
    WEIGHT,
    catch_up,
    flip,
    gather,
    list_near,
    list_passed,
    select,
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
    complete,
    descent,
    exchange,
    price,
    project_gradient,
    project_row,
    settle,
)

# A call finds the only optimum, or one of several, or that there is none, or it gives up.
UNIQUE, SEVERAL, UNBOUNDED, FAILED = range(4)

# The working set has at least this many rows for each column, and a few more. It costs a pivot at
# most this share of what all the rows do, or else it is not worth gathering.
WORKING_EACH, WORKING_ROWS, WORKING_SHARE = 3, 32, 0.35
# Up to this many columns, the pivots are too few to pay for one.
NARROW = 3
# Its radius is at least this many recent steps, and the fit may move by this share of that.
RADIUS, LEEWAY = 6.0, 0.7
# A smaller set is gathered once the steps have shrunk by this factor.
SHRUNK = 4.0
# This many random directions estimate how far a step moves each row.
PROBES = 4
# The size of a small residual is judged from about this many rows.
JUDGED = 24
# Jitter of this share of a residual keeps ties from stalling the pivots. No answer has it.
JITTER = 1e-12
# Optima that are closer than this share of a small residual differ only by that jitter.
APART = 1e-8
# This limit is far above the 2 to 6 pivots for each column that are usual.
PIVOTS_EACH = 40
# Once an edge falls without end, this many more for each column look for others that do.
LOOKS_EACH = 1
# Up to this many corners of a set of optima are visited, to find the terms that can move.
CORNERS = 6
# An endless edge is followed for this many resolutions, to meet any tied row that was collapsed.
NUDGE = 1000.0


class Simplex(NamedTuple):
    """A vertex, all the rows with their state, and the same for the working set."""

    vertex: Vertex
    columns: Columns
    state: Floats
    tile: Floats
    working: Floats
    listed: Indices
    room: int  # The working set may have this many rows.
    spread: float  # This is the size of the smaller residuals at the start.


@helper
def _irrational(k: int) -> float:
    """Return weights from 1 to 3 under which nothing cancels by chance."""
    return 2 + np.cos(np.float64(k))


@helper
def add_to_linear(vertex: Vertex, change: Floats) -> None:
    for j in range(len(change)):
        vertex.work[NEG_GRADIENT, j] += change[j]
    project_gradient(vertex)


@helper
def _predict(vertex: Vertex, columns: Columns, state: Floats) -> None:
    """Set `MOVE` to each row's fitted value under the first part of `EDGE`."""
    complete(vertex, np.int64(EDGE))
    coef = vertex.work[EDGE][vertex.offset : vertex.height]
    set_predictions(columns, len(vertex.table), coef, state, np.int64(MOVE))


@helper
def _set_lengths(vertex: Vertex, columns: Columns, state: Floats) -> None:
    """Set the reciprocal of how far a step of length one usually moves each row."""
    n, rank = len(vertex.table), len(vertex.basic)
    for probe in range(PROBES):
        for k in range(rank):
            vertex.work[EDGE, k] = _irrational((k + 1) * (k + probe + 1)) - 2
        _predict(vertex, columns, state)
        for i in range(n):
            state[PER_LENGTH, i] += state[MOVE, i] * state[MOVE, i]
    for i in range(n):
        state[PER_LENGTH, i] = 1 / np.sqrt(state[PER_LENGTH, i] * 2 / (PROBES * rank) + 1e-100)


@helper
def _small_residual(state: Floats, n: int, listed: Indices) -> float:
    """Return about the lower quartile of the sizes of the residuals that are not zero."""
    found = place = 0
    while place < n:
        size = state[DISTANCE, place] = abs(state[RESIDUAL, place])
        state[SLOPE_CHANGE, place], listed[found] = 1.0, place
        found, place = found + (size > 0), place + 1 + (size > 0) * (n // JUDGED)
    if not found:
        return 1 / NEVER
    place = select(state[DISTANCE], state[SLOPE_CHANGE], listed, found, found / 4)
    return state[DISTANCE, listed[place]]


@helper(allocates=True)
def begin(
    table: Floats, quantile: float, linear: Floats, coef: Floats, transform: Floats
) -> Simplex:
    """Set up the artificial basis at `coef`."""
    n, rank, offset, least_weight, random = len(table), len(coef), len(transform), np.inf, 1
    width, state = transform.shape[1] if offset else rank, new_tile(np.int64(SLOT), n)
    for i in range(n):
        state[WEIGHT, i], state[ROW, i], state[SLOT, i] = table[i, width + 1], i, i
        state[MOVE, i], least_weight = 1.0, min(least_weight, table[i, width + 1])
    columns = columns_of(table, width, state[MOVE])
    # The rest of a pivot costs each row as much as a few more columns.
    cost = n * (len(columns.filled) + 8) + len(columns.values) / FILLED
    room = int(WORKING_SHARE * cost / (width + 8))
    room = min(room, n) * (room > WORKING_EACH * rank + WORKING_ROWS) * (rank > NARROW)
    tile = working = state
    edges, work = new_tile(offset + width, rank), new_tile(np.int64(PRODUCT), offset + width)
    basic, listed = np.empty(rank, np.int64), np.empty(n + STEP, np.int64)
    vertex = Vertex(
        table, transform, width, offset, offset + width, quantile, least_weight, basic, edges, work
    )
    if room:
        tile, working = new_tile(width, room + STEP), new_tile(np.int64(SLOT), room + STEP)
        _set_lengths(vertex, columns, state)
    for k in range(rank):
        edges[k, k], basic[k], work[SQUARE, k], work[TILT, k] = 1.0, -1, 1.0, _irrational(k + 1)
        work[EDGE, k] = coef[k]
        for j in range(transform.shape[1]):
            edges[offset + j, k] = transform[k, j]
    _predict(vertex, columns, state)
    for i in range(n):
        state[RESIDUAL, i] = table[i, width] - state[MOVE, i]
    spread = _small_residual(state, n, listed)
    for i in range(n):
        random, residual = (random * 1664525 + 1013904223) & 0xFFFFFFFF, state[RESIDUAL, i]
        residual += JITTER * (spread + abs(residual)) * (random / 2**31 - 1)
        state[RESIDUAL, i], state[SIDE, i] = residual, 1 - 2 * (residual < 0)
        state[MOVE, i] = state[WEIGHT, i] * (quantile - (residual < 0))
    add_sums(
        columns, n, state, np.int64(MOVE), vertex.work[NEG_GRADIENT][vertex.offset : vertex.height]
    )
    add_to_linear(vertex, linear)
    return Simplex(vertex, columns, state, tile, working, listed, room, spread)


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
    for j in range(vertex.height):
        work[PENDING, j] += step * work[EDGE, j]
    for j in range(len(vertex.basic)):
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

    An edge that no row stops is closed, so that others can be found, and is added to `RAY`. The
    status is `SEVERAL` only if there are such edges and all are flat.
    """
    vertex, columns, state, tile, working, listed, room, spread = method
    edges, work, n, rank = vertex.edges, vertex.work, len(vertex.table), len(vertex.basic)
    edge, held, status = vertex.work[EDGE][vertex.offset : vertex.height], np.int64(0), UNIQUE
    least, most = WORKING_EACH * rank + WORKING_ROWS, PIVOTS_EACH * (rank + 2)
    radius = usual = gathered = spread / 2  # The last two are recent steps, now and when gathered.
    for k in range(rank):
        work[CLOSED, k] = work[RAY, k] = 0.0
    turn, last, earlier = 0, usual, usual
    while turn < most:
        rows, count, turn = working if held else state, whole_steps(held if held else n), turn + 1
        (leaving, sign), found, moved = price(vertex, way), 0, NEVER
        if leaving >= 0:
            (rate, margin), length = descent(vertex, leaving, sign), np.sqrt(work[SQUARE, leaving])
            for j in range(vertex.height):
                work[EDGE, j] = sign * edges[j, leaving]
            if held:
                apply_coef(edge, tile, count, rows, np.int64(MOVE))
            else:
                set_predictions(columns, n, edge, rows, np.int64(MOVE))
            limit, slope = LEEWAY * radius / length if held else NEVER, max(rate - margin, 0.0)
            far = 1.5 * usual / length
            found = list_passed(rows, count, listed, slope, MARGIN * length, far, limit)
            if found:
                passed = select(rows[DISTANCE], rows[SLOPE_CHANGE], listed, found, slope)
                for k in range(passed):
                    flip(vertex, rows, listed[k])
                step = rows[DISTANCE, listed[passed]] * length + 1e-200
                # Among ties the steps suddenly shrink by many orders, and a mean would lag behind.
                usual = min(0.7 * usual + 0.3 * step, 10 * (step + last + earlier))
                last, earlier = step, last
                slot = int(state[SLOT, max(vertex.basic[leaving], 0)])
                moved = _pivot(vertex, rows, count, leaving, sign, slot, listed[passed])
            elif not held:
                work[CLOSED, leaving], status = 1.0, max(status, SEVERAL + (rate > margin))
                if rate > margin:
                    most = min(most, turn + LOOKS_EACH * rank)
                for k in range(rank if rate > margin or status == SEVERAL else 0):
                    work[RAY, k] += work[EDGE, k] / length
        elif not held:
            return status
        is_loose = held > 2 * least and SHRUNK * usual < gathered
        if held and (moved >= LEEWAY * radius or is_loose or turn >= most):
            catch_up(vertex, columns, state, working, held)
            held = np.int64(0)
        # Steps that overlook rows could go round in circles, so the later ones read them all. No
        # set may be held at the end, since the next call would find its slots in the state.
        if room and found and not held and turn < min(most, PIVOTS_EACH * rank // 2):
            radius, gathered = RADIUS * usual, usual
            near = list_near(state, n, listed, radius)
            while near < least and radius < NEVER:
                radius *= 1.2 * least / max(near - rank, 1)
                near = list_near(state, n, listed, radius)
            if near <= room:
                held = near
                gather(vertex, state, listed, held, tile, working)
    return status if status == UNBOUNDED else FAILED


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
            project_row(vertex, i)
            for k in range(width):
                if state[SIDE, i] * work[EDGE, k] * work[PRODUCT, k] > MARGIN:
                    work[EDGE, k], are_free = 0.0, False
    add_edges(vertex, np.int64(EDGE), direction)
    return are_free


@kernel
def simplex(
    table: Floats,
    quantile: float,
    linear: Floats,
    coef: Floats,
    duals: Floats,
    resolution: float,
    transform: Floats,
) -> tuple[int, Floats]:
    """Minimise the loss of a `Subset` less `linear @ coef`, from `coef` and in place.

    The coefficients are those of the columns `transform @ x`, or of x if the transform is empty.
    Return a status, and a direction that leads to other optima, or in which the loss falls without
    end. Optima that are closer than `resolution` count as one.
    """
    method, width, status = begin(table, quantile, linear, coef, transform), len(coef), UNIQUE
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
                end = corner[j] + NUDGE * resolution * work[RAY, j]
                coef[j] = (coef[j] + end) / 2 if visit else end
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
