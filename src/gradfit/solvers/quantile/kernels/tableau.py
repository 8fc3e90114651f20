"""The simplex method for a quantile lasso, with steepest edges and long steps.

Every residual and every coefficient is an entry, which costs `UP` for each unit above zero and
`DOWN` for each below. A nonbasic entry is zero, and has an edge, which says how the basic
coefficients change as it rises. A pivot moves one into the basis, and goes on past basic entries
that change sign for as long as the cost falls (Barrodale and Roberts 1973). The residuals' part of
the tableau is not kept. It is computed from the columns, for the one edge that a pivot takes.
"""

from typing import NamedTuple

import numpy as np

from gradfit.runtime.arrays import Floats, Indices, Unsigned
from gradfit.runtime.compiled.jit import helper, kernel
from gradfit.runtime.compiled.simd import (
    LANES,
    fma_four,
    greatest,
    list_lanes,
    load,
    load_down,
    splat,
    store,
    total,
)
from gradfit.solvers.quantile.kernels.long_step import select

# The state has these rows, and a column for each entry. A nonbasic entry's `SIGN` is zero.
STATE_ROWS = 8
VALUE, SIGN, UP, DOWN, MOVE, NEARNESS, KINK, SPARE = range(STATE_ROWS)
# The work array has these rows. The first three have a number for each basic coefficient, the next
# has one for each column, and the others have one for each edge.
WORK_ROWS = 7
ALONG, FORM, BASIC_GRADIENT, GRADIENT, FACTOR, COST, SQUARE = range(WORK_ROWS)

# Relative to an edge's length, a smaller rate of cost and a smaller pivot are rounding error.
MIN_RATE, MIN_PIVOT = 1e-12, 1e-10
# The entries up to this many times as far as the nearest are searched together.
REACH = 8.0


class Columns(NamedTuple):
    """`X[j]` is column j. A sparse one is also listed, from `starts[j]` to `starts[j + 1]`.

    `X` has the rows in `order`, and row i at `places[i]`. The rows that the fit passes through come
    last, so that a pivot need not read them.
    """

    X: Floats
    order: Indices
    places: Indices
    starts: Indices
    rows: Unsigned
    values: Floats


class SimplexBasis(NamedTuple):
    """`edges[e, q]` is the change in coefficient `basic[q]` as entry `nonbasic[e]` rises by one.

    Kernels are told how many coefficients are basic. The edges are padded with zeros both ways.
    """

    edges: Floats
    nonbasic: Indices
    basic: Indices


@helper
def _slope(state: Floats, entry: int) -> float:
    sign = state[SIGN, entry]
    return sign * state[UP if sign > 0 else DOWN, entry]


@helper
def _set_sign(columns: Columns, state: Floats, work: Floats, entry: int, sign: float) -> None:
    """Give an entry a sign, and keep the gradient of the basic residuals' cost up to date."""
    X, change = columns.X, -_slope(state, entry)
    state[SIGN, entry] = sign
    change += _slope(state, entry)
    if entry < X.shape[1]:
        place = columns.places[entry]
        for j in range(len(X)):
            work[GRADIENT, j] -= change * X[j, place]


@helper
def _put_row(columns: Columns, row: int, place: int) -> None:
    """Swap a row with the one that is at `place`."""
    X, order, places = columns.X, columns.order, columns.places
    other, before = order[place], places[row]
    order[before], places[other] = other, before
    order[place], places[row] = row, place
    for j in range(len(X)):
        X[j, place], X[j, before] = X[j, before], X[j, place]


@helper
def _find_gradient(columns: Columns, duals: Floats, state: Floats, work: Floats) -> None:
    """Set `GRADIENT` to minus each column's product with the duals."""
    X, order, _, starts, rows, values = columns
    for i in range(len(order)):
        state[SPARE, i] = duals[order[i]]
    for j in range(len(X)):
        product = 0.0
        for t in range(starts[j], starts[j + 1]):
            product += values[t] * duals[rows[t]]
        for i in range(len(order) if starts[j] == starts[j + 1] else 0):
            product += X[j, i] * state[SPARE, i]
        work[GRADIENT, j] = -product


@helper
def _find_moves(
    columns: Columns, basic: Indices, along: Floats, count: int, state: Floats, dense: Indices
) -> None:
    """Set `MOVE` for the coefficients and the first `count` rows, as `basic` move by `along`."""
    X, order, _, starts, rows, values = columns
    n, found, moves, sums = len(order), 0, state[MOVE], state[SPARE]
    for i in range(len(moves)):
        moves[i] = sums[i] = 0.0
    for q in range(len(basic)):
        j, step = basic[q], along[q]
        moves[n + j] = step
        if starts[j] == starts[j + 1]:
            dense[found], found = j, found + 1
        for t in range(np.uint64(starts[j]), np.uint64(starts[j + 1])):
            moves[rows[t]] -= step * values[t]
    for t in range(0, found - 3, 4):
        a, b, c, d = dense[t], dense[t + 1], dense[t + 2], dense[t + 3]
        by_a, by_b, by_c, by_d = moves[n + a], moves[n + b], moves[n + c], moves[n + d]
        for i in range(count):
            sums[i] += by_a * X[a, i] + by_b * X[b, i] + by_c * X[c, i] + by_d * X[d, i]
    for t in range(found // 4 * 4, found):
        j, step = dense[t], moves[n + dense[t]]
        for i in range(count):
            sums[i] += step * X[j, i]
    for i in range(count):
        moves[np.uint64(order[i])] -= sums[i]


@helper
def _long_step(
    columns: Columns, state: Floats, work: Floats, rate: float, least: float, listed: Indices
) -> int:
    """Flip the entries that a step along `MOVE` passes. Return the one that stops it, or -1."""
    count, entry = state.shape[1], int(np.int64(-1))
    distances, kinks = state[SPARE], state[KINK]
    for i in range(0, count, LANES):
        sign = load(state, SIGN, i)
        approach, gap = 0 - sign * load(state, MOVE, i), sign * load(state, VALUE, i)
        has_kink = load(state, UP, i) + load(state, DOWN, i) > 0
        store(state, NEARNESS, i, has_kink * (approach > least) * approach / max(gap, 1e-200))
    while rate < 0:
        nearest, found = splat(0.0), np.int64(0)
        for i in range(0, count, LANES):
            nearest = max(nearest, load(state, NEARNESS, i))
        limit = greatest(nearest) / REACH
        for i in range(0, count, LANES):
            found = list_lanes(load(state, NEARNESS, i) > limit, i, listed, found)
        if not found:
            break
        for t in range(found):
            at = listed[t]
            distances[at] = 1 / state[NEARNESS, at]
            kinks[at] = (state[UP, at] + state[DOWN, at]) * abs(state[MOVE, at])
        for t in range(select(distances, kinks, listed, found, -rate) + 1):
            if entry >= 0:
                _set_sign(columns, state, work, entry, -state[SIGN, entry])
            entry = listed[t]
            rate, state[NEARNESS, entry] = rate + kinks[entry], 0.0
    return entry


@helper
def _update(edges: Floats, k: int, work: Floats) -> None:
    """Subtract `FACTOR + FORM @ edge` times `ALONG` from each edge. Find its cost and square."""
    zero = splat(0.0)
    for e in range(0, len(edges), 4):
        factors = costs = (zero, zero, zero, zero)
        for q in range(0, k, LANES):
            factors = fma_four(load(work, FORM, q), load_down(edges, e, q), factors)
        factors = (
            splat(-work[FACTOR, e] - total(factors[0])),
            splat(-work[FACTOR, e + 1] - total(factors[1])),
            splat(-work[FACTOR, e + 2] - total(factors[2])),
            splat(-work[FACTOR, e + 3] - total(factors[3])),
        )
        s0 = s1 = s2 = s3 = zero
        for q in range(0, k, LANES):
            a, b, c, d = new = fma_four(load(work, ALONG, q), factors, load_down(edges, e, q))
            costs = fma_four(load(work, BASIC_GRADIENT, q), new, costs)
            s0, s1, s2, s3 = s0 + a * a, s1 + b * b, s2 + c * c, s3 + d * d
            store(edges, e, q, a)
            store(edges, e + 1, q, b)
            store(edges, e + 2, q, c)
            store(edges, e + 3, q, d)
        squares = s0, s1, s2, s3
        for t in range(4):
            work[COST, e + t], work[SQUARE, e + t] = total(costs[t]), 1 + total(squares[t])


@helper
def _pose_update(columns: Columns, basis: SimplexBasis, k: int, work: Floats, leaving: int) -> int:
    """Say how much each edge moves the leaving entry. Return the number of basic coefficients."""
    edges, nonbasic, basic = basis
    X, n, place = columns.X, len(columns.order), 0
    if leaving < n:
        _put_row(columns, leaving, n - k)
        for q in range(k):
            work[FORM, q] = -X[basic[q], n - k]
        for e in range(len(nonbasic)):
            work[FACTOR, e] = -X[nonbasic[e] - n, n - k] if nonbasic[e] >= n else 0.0
        return k
    for q in range(k):
        work[FORM, q], place = 0.0, q if basic[q] == leaving - n else place
    k -= 1  # The last coefficient takes the place of the one that leaves.
    for e in range(len(nonbasic)):
        work[FACTOR, e], edges[e, place] = edges[e, place], edges[e, k]
        edges[e, k] = 0.0
    basic[place], work[ALONG, place] = basic[k], work[ALONG, k]
    work[ALONG, k] = 0.0
    return k


@kernel
def pivot(
    columns: Columns, basis: SimplexBasis, k: int, state: Floats, work: Floats, limit: int
) -> tuple[int, bool]:
    """Make up to `limit` pivots in place, from a basis with `k` coefficients.

    Return the new number of those, or -1 after a failure, and whether the basis is optimal.
    """
    (edges, nonbasic, basic), (m, n) = basis, columns.X.shape
    listed = np.empty(state.shape[1] + LANES, np.int64)
    for i in range(n):
        state[MOVE, i] = _slope(state, i)
    _find_gradient(columns, state[MOVE], state, work)
    for q in range(k):
        work[ALONG, q] = 0.0
    while True:
        for q in range(k):
            work[BASIC_GRADIENT, q] = work[GRADIENT, basic[q]] + _slope(state, n + basic[q])
        _update(edges, k, work)
        chosen, steepest, rate = -1, MIN_RATE * MIN_RATE, 0.0
        for e in range(m):
            entry = nonbasic[e]
            work[COST, e] += work[GRADIENT, entry - n] if entry >= n else 0.0
            least = min(state[UP, entry] + work[COST, e], state[DOWN, entry] - work[COST, e], 0.0)
            # Of equal edges the first is taken, whichever way they round.
            if least * least > steepest * work[SQUARE, e]:
                chosen, steepest, rate = e, least * least / work[SQUARE, e] * (1 + 1e-10), least
        if chosen < 0 or not limit:
            return k, chosen < 0

        entering, way = nonbasic[chosen], 1.0 if work[COST, chosen] < 0 else -1.0
        if entering >= n:
            basic[k], edges[chosen, k], k = entering - n, 1.0, k + 1
        else:
            _put_row(columns, entering, n - k)
        for q in range(k):
            work[ALONG, q], edges[chosen, q] = way * edges[chosen, q], 0.0
        _find_moves(columns, basic[:k], work[ALONG], n - k + 1, state, listed)
        least = MIN_PIVOT * np.sqrt(work[SQUARE, chosen])
        leaving = _long_step(columns, state, work, rate, least, listed)
        if leaving < 0:
            return -1, False

        move = state[MOVE, leaving]
        length = max(-state[VALUE, leaving] / move, 0.0)
        for i in range(0, state.shape[1], LANES):
            store(state, VALUE, i, load(state, VALUE, i) + length * load(state, MOVE, i))
        state[VALUE, entering], state[VALUE, leaving], nonbasic[chosen] = way * length, 0.0, leaving
        _set_sign(columns, state, work, entering, way)
        _set_sign(columns, state, work, leaving, 0.0)
        for q in range(k):
            work[ALONG, q] /= move
        k, limit = _pose_update(columns, basis, k, work, leaving), limit - 1
        work[FACTOR, chosen] = -1.0  # This edge was set to zero, and so becomes `ALONG`.


@kernel
def refine(
    columns: Columns,
    basis: SimplexBasis,
    k: int,
    state: Floats,
    work: Floats,
    y: Floats,
    coef: Floats,
    duals: Floats,
) -> None:
    """Write the solution that `pivot` has just reached, after a step of iterative refinement."""
    (edges, nonbasic, basic), (m, n) = basis, columns.X.shape
    for i in range(n):
        duals[i] = _slope(state, i)
    for e in range(m):
        coef[e] = 0.0
        if nonbasic[e] < n:
            duals[nonbasic[e]] = -work[COST, e]
    _find_gradient(columns, duals, state, work)
    for q in range(k):
        work[ALONG, q] = state[VALUE, n + basic[q]]
        work[FORM, q] = _slope(state, n + basic[q]) + work[GRADIENT, basic[q]]
    _find_moves(columns, basic[:k], work[ALONG], n, state, np.empty(m, np.int64))
    for e in range(m):
        row, error = nonbasic[e], 0.0
        if row < n:
            miss = y[row] + state[MOVE, row]
            for q in range(k):
                work[ALONG, q] -= miss * edges[e, q]
                error += work[FORM, q] * edges[e, q]
            duals[row] -= error
    for q in range(k):
        coef[basic[q]] = work[ALONG, q]
