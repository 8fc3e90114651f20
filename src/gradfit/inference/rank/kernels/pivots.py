"""Parametric pivots, which follow the optimum of a quantile regression as a linear term grows.

The objective is the pinball loss less s × `direction @ coef`. A vertex stays optimal until some
basic row's dual reaches a bound. That row is then released, and the fit moves along an edge on
which the objective is flat, as far as the first row in its way.
"""

import numpy as np

from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.compiled.jit import helper, kernel

# The state has these rows, and a column for each row of data. `SIDE` is 1 above the fit, −1 below
# it, and 0 in the basis. `TARGET` has no jitter, `LENGTH` is the norm of x, and `COUNT` is the
# number of observations.
RESIDUAL, SIDE, WEIGHT, TARGET, LENGTH, COUNT = range(6)
# The pivots end at the goal, at the radius or the end of the record, or with no row in the way.
REACHED, PAUSED, UNBLOCKED = range(3)
# Relative to the lengths of two vectors, a smaller product of them is rounding error.
MIN_PRODUCT = 1e-11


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
def _first_row(columns: Floats, state: Floats, edge: Floats, moves: Floats) -> tuple[int, float]:
    """Return the first row that a step along `edge` meets, or −1, and the length of that step."""
    moves[:] = 0.0
    for j in range(len(edge)):
        _add(moves, edge[j], columns[j])
    row, nearest, floor = -1, 1e300, MIN_PRODUCT * np.sqrt(_dot(edge, edge))
    for i in range(len(moves)):
        approach = state[SIDE, i] * moves[i]
        gap = max(state[SIDE, i] * state[RESIDUAL, i], 0.0)
        # One test, which seldom passes, is far quicker than two that go either way.
        if (gap < nearest * approach) & (approach > floor * state[LENGTH, i]):
            row, nearest = i, gap / approach
    return row, nearest


@kernel
def follow(
    X: Floats,
    state: Floats,
    basic: Indices,
    edges: Floats,
    quantile: float,
    score: Floats,
    direction: Floats,
    goal: float,
    radius: float,
    tied: float,
    record: Floats,
) -> tuple[int, int]:
    """Pivot in place until s passes `goal`, or the coefficients would move by over `radius`.

    `score` is the negative gradient of the linear term and of all the rows that are not basic, and
    `direction` has length 1. A basic row of −1 holds a coefficient at zero, and has no weight.
    Each vertex adds a row to `record`: its value, the s at which it ends, and the number of
    observations within `tied` of it. Return why the pivots ended, and the number of vertices.
    """
    columns, moves = np.ascontiguousarray(X.T), np.empty(len(X))
    moved, edge, s = np.zeros(len(edges)), np.empty(len(edges)), 0.0
    for count in range(1, len(record) + 1):
        leaving, sign, growth, value = _first_bound(state, basic, edges, quantile, score, direction)
        s += growth
        on_fit = 0.0
        for i in range(len(X)):
            on_fit += state[COUNT, i] * (abs(state[RESIDUAL, i]) <= tied)
        record[count - 1, 0], record[count - 1, 1], record[count - 1, 2] = value, s, on_fit
        if s > goal:
            return REACHED, count
        if count == len(record):
            break
        _add(score, growth, direction)
        for j in range(len(edge)):
            edge[j] = sign * edges[leaving, j]
        row, length = _first_row(columns, state, edge, moves)
        if row < 0:
            return UNBLOCKED, count
        _add(moved, length, edge)
        if np.sqrt(_dot(moved, moved)) > radius:
            return PAUSED, count
        _add(state[RESIDUAL], -length, moves)
        released = basic[leaving]
        if released >= 0:
            state[SIDE, released] = -sign
            _add(score, state[WEIGHT, released] * (quantile - (sign > 0)), X[released])
        _add(score, -state[WEIGHT, row] * (quantile - (state[SIDE, row] < 0)), X[row])
        basic[leaving], state[SIDE, row], state[RESIDUAL, row] = row, 0.0, 0.0
        exchange(edges, leaving, X[row])
    return PAUSED, len(record)
