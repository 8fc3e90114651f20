"""Parametric pivots, which follow the optimum of a quantile regression as a linear term grows.

The objective is the pinball loss less s × `direction @ coef`. A vertex stays optimal until some
basic row's dual reaches a bound. That row is then released, and the fit moves along an edge on
which the objective is flat, as far as the first row in its way.

No row can meet the fit until the coefficients have moved by its residual over its length. So the
pivots read only the nearest rows, and those are chosen again once the fit has moved that far.
"""

from typing import NamedTuple

import numpy as np

from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.compiled.jit import helper, kernel

# A state has these rows, and a column for each row of data. `SIDE` is 1 above the fit, −1 below
# it, and 0 in the basis. `LENGTH` is the norm of x, `COUNT` is the number of observations, and
# `TARGET` has no jitter. The nearest rows have a state of their own, which ends at `COUNT`.
RESIDUAL, SIDE, LENGTH, COUNT, WEIGHT, TARGET = range(6)
# A record has a row for each vertex, with these columns: `direction @ coef`, the s up to which it
# is optimal, and the number of observations that it passes through, or a sample if they are many.
VALUE, END, ON_FIT = range(3)
# The pivots end at the goal, at the end of the record, or with no row in the way.
REACHED, PAUSED, UNBLOCKED = range(3)
# The pivots between two choices of rows should cost between these multiples of a pass over all.
LEAST_WORK, MOST_WORK = 2, 12
# A choice may have this many times the rows that were wanted, and takes up to so many tries.
SURPLUS, TRIES = 1.4, 60
# Relative to the lengths of two vectors, a smaller product of them is rounding error.
MIN_PRODUCT = 1e-11


class Nearest(NamedTuple):
    """Room for the rows that the pivots read."""

    columns: Floats
    state: Floats
    rows: Indices  # These are their places among all the rows.
    slots: Indices  # Each row that is among them has its place here.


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
def _dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for j in range(len(left)):
        total += left[j] * right[j]
    return total


@helper
def _add(out: Floats, factor: float, values: Floats) -> None:
    for j in range(len(out)):
        out[j] += factor * values[j]


@helper
def _first_bound(
    state: Floats, basic: Indices, edges: Floats, quantile: float, score: Floats, direction: Floats
) -> tuple[int, float, float, float]:
    """Return the edge whose dual first reaches a bound, its sign, and how far s grows till then.

    The last result is `direction @ coef` at the vertex, as it would be with no jitter.
    """
    leaving, sign, least, value = -1, 0.0, np.inf, 0.0
    for k in range(len(edges)):
        rate, weight = _dot(direction, edges[k]), 0.0
        if basic[k] >= 0:
            weight = state[WEIGHT, basic[k]]
            value += rate * state[TARGET, basic[k]]
        if rate * rate > MIN_PRODUCT**2 * _dot(edges[k], edges[k]):
            bound = weight * (1 - quantile if rate > 0 else -quantile)
            growth = max((bound - _dot(score, edges[k])) / rate, 0.0)
            if growth < least:
                leaving, sign, least = k, np.sign(rate), growth
    return leaving, sign, least, value


@helper
def _first_row(near: Nearest, edge: Floats, moves: Floats) -> tuple[int, float]:
    """Return the slot of the first row that a step along `edge` meets, or −1, and its distance."""
    state = near.state
    for i in range(len(moves)):
        moves[i] = 0.0
    for j in range(len(edge)):
        _add(moves, edge[j], near.columns[j])
    slot, nearest, floor = -1, 1e300, MIN_PRODUCT * np.sqrt(_dot(edge, edge))
    for i in range(len(moves)):
        approach = state[SIDE, i] * moves[i]
        gap = max(state[SIDE, i] * state[RESIDUAL, i], 0.0)
        # One test, which seldom passes, is far quicker than two that go either way.
        if (gap < nearest * approach) & (approach > floor * state[LENGTH, i]):
            slot, nearest = i, gap / approach
    return slot, nearest


@helper
def _radius_for(state: Floats, wanted: int, radius: float) -> float:
    """Search, from this radius, for one that holds a little more than the `wanted` rows."""
    low, high, factor = 0.0, np.inf, SURPLUS
    for _ in range(TRIES * (wanted < state.shape[1])):
        found = 0
        for i in range(state.shape[1]):
            found += abs(state[RESIDUAL, i]) <= radius * state[LENGTH, i]
        if wanted <= found <= SURPLUS * wanted:
            return radius
        low, high = (radius, high) if found < wanted else (low, radius)
        radius = min(max(np.sqrt(low * min(high, 1e200)), radius / factor), radius * factor)
        factor = min(factor * factor, 1e3)
    return high


@helper
def _choose(columns: Floats, state: Floats, radius: float, near: Nearest) -> int:
    """Copy the basic rows and those within the radius, and return their number."""
    held = 0
    for i in range(state.shape[1]):
        near.rows[held], near.slots[i] = i, held
        held += abs(state[SIDE, i] * state[RESIDUAL, i]) <= radius * state[LENGTH, i]
    for j in range(len(columns)):
        for slot in range(held):
            near.columns[j, slot] = columns[j, np.uint64(near.rows[slot])]
    for j in range(COUNT + 1):
        for slot in range(held):
            near.state[j, slot] = state[j, np.uint64(near.rows[slot])]
    return held


@helper
def _set_side(
    columns: Floats, state: Floats, near: Nearest, row: int, side: float, q: float, score: Floats
) -> None:
    """Move a row into the basis or out of it, and update the score at the quantile `q`."""
    old = state[SIDE, row]
    change = state[WEIGHT, row] * (abs(side) * (q - (side < 0)) - abs(old) * (q - (old < 0)))
    for j in range(len(score)):
        score[j] += change * columns[j, row]
    state[SIDE, row] = near.state[SIDE, near.slots[row]] = side


@helper
def _swap(
    columns: Floats, basic: Indices, edges: Floats, leaving: int, row: int, room: Floats
) -> None:
    """Put a row into the basis, in the place of the one that leaves."""
    for j in range(len(room)):
        room[j] = columns[j, row]
    basic[leaving] = row
    exchange(edges, leaving, room)


@helper
def _count_on_fit(near: Nearest, held: int, tied: float) -> float:
    count = 0.0
    for i in range(held):
        count += near.state[COUNT, i] * (abs(near.state[RESIDUAL, i]) <= tied)
    return count


@helper
def _distance(moved: Floats, length: float, edge: Floats) -> float:
    """Return how far the coefficients will have moved after a step along `edge`."""
    square = 0.0
    for j in range(len(edge)):
        square += (moved[j] + length * edge[j]) ** 2
    return np.sqrt(square)


@helper
def _catch_up(columns: Floats, state: Floats, near: Nearest, held: int, moved: Floats) -> None:
    """Bring all the residuals up to date with the pivots on the nearest rows."""
    for j in range(len(moved)):
        _add(state[RESIDUAL], -moved[j], columns[j])
        moved[j] = 0.0
    for i in range(held):
        state[RESIDUAL, near.rows[i]] = near.state[RESIDUAL, i]


@kernel
def follow(
    columns: Floats,
    state: Floats,
    basic: Indices,
    edges: Floats,
    score: Floats,
    quantile: float,
    direction: Floats,
    span: tuple[float, float],
    counts: tuple[int, int],
    tied: float,
    record: Floats,
) -> tuple[int, int]:
    """Pivot in place while s is in its `span`. Return why that ended, and the number of vertices.

    `score` is the negative gradient of the rows that are not basic, and `direction` has length 1.
    A basic row of −1 holds a coefficient at zero, and has no weight. The `counts` are the number
    of rows to read at first, and the least. Each vertex adds a row to `record`, for which a
    residual up to `tied` is on the fit.
    """
    (width, n), (s, goal), (wanted, least) = columns.shape, span, counts
    places = np.empty(n + 1, np.int64), np.empty(n, np.int64)
    near = Nearest(np.empty((width, n)), np.empty((COUNT + 1, n)), places[0], places[1])
    moves, moved, edge = np.empty(n), np.zeros(width), np.empty(width)
    radius, count = 1e6 * tied, 0
    _add(score, s, direction)
    while True:
        reach = _radius_for(state, wanted, radius)
        held, first = _choose(columns, state, reach, near), count
        residuals, ahead = near.state[RESIDUAL][:held], moves[:held]
        while True:
            leaving, sign, growth, value = _first_bound(
                state, basic, edges, quantile, score, direction
            )
            s += growth
            record[count, VALUE], record[count, END] = value, s
            record[count, ON_FIT] = _count_on_fit(near, held, tied)
            if s > goal or count + 1 == len(record):
                return REACHED if s > goal else PAUSED, count + 1
            _add(score, growth, direction)
            for j in range(width):
                edge[j] = sign * edges[leaving, j]
            slot, length = _first_row(near, edge, ahead)
            if slot < 0 and held == n:
                return UNBLOCKED, count + 1
            if slot < 0 or (held < n and _distance(moved, length, edge) > reach):
                break
            _add(moved, length, edge)
            _add(residuals, -length, ahead)
            if basic[leaving] >= 0:
                _set_side(columns, state, near, basic[leaving], -sign, quantile, score)
            _set_side(columns, state, near, near.rows[slot], np.float64(0), quantile, score)
            _swap(columns, basic, edges, leaving, near.rows[slot], edge)
            residuals[slot], count = 0.0, count + 1
        _catch_up(columns, state, near, held, moved)
        radius, work = reach, (count - first) * held
        if work < LEAST_WORK * n:
            wanted = 3 * held // 2
        elif work > MOST_WORK * n:
            wanted = max(2 * wanted // 3, least)


@kernel(allocates=False)
def steps(record: Floats, most_on_fit: int, resolution: float, least: float, out: Floats) -> int:
    """Write the distances and the scores of a curve's points after its first, and count them all.

    Each vertex is paired with the score just beyond it, and a limit is interpolated between two, as
    in R's quantreg. But a coefficient of a discrete target may be exactly at a mass of ties, which
    interpolation would leave out. So there the step is kept as it is.
    """
    count, before, on_fit = 1, 0.0, 0.0
    start = value = max(record[0, VALUE], 0.0)
    for k in range(len(record)):
        value, end = max(value, record[k, VALUE]), record[k, END]
        on_fit = max(on_fit, record[k, ON_FIT])
        if k + 1 < len(record) and record[k + 1, VALUE] - value <= resolution:
            continue
        # A vertex where the score stays level depends on the order of the pivots, and is no step.
        if end - before > least:
            if on_fit > most_on_fit:
                out[0, count], out[1, count], count = start, out[1, count - 1], count + 1
            out[0, count], out[1, count], count = start, end, count + 1
        start, before, on_fit = record[min(k + 1, len(record) - 1), VALUE], end, 0.0
    return count
