"""The simplex method on a whole tableau, with steepest edges and long steps.

Every residual and every coefficient is an entry, which costs `up` for each unit above zero and
`down` for each below. A nonbasic entry is zero, and has a row of the tableau, which says how the
basic entries change as it rises. A pivot moves one into the basis, and goes on past basic entries
that change sign for as long as the cost falls (Barrodale and Roberts 1973).
"""

import numpy as np

from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.compiled.jit import helper, kernel

# Relative to an edge's length, a smaller rate of cost and a smaller pivot are rounding error.
MIN_RATE, MIN_PIVOT = 1e-12, 1e-10


@helper
def _update(edge: Floats, factor: float, other: Floats, slopes: Floats) -> tuple[float, float]:
    """Subtract `factor * other` from the edge. Return the cost along it, and its squared length."""
    cost, square = 0.0, 1.0
    for i in range(len(edge)):
        edge[i] = value = edge[i] - factor * other[i]
        cost, square = cost + value * slopes[i], square + value * value
    return cost, square


@kernel
def pivot(
    table: Floats,
    nonbasic: Indices,
    basic: Indices,
    values: Floats,
    signs: Floats,
    up: Floats,
    down: Floats,
    limit: int,
) -> tuple[bool, Floats, Floats]:
    """Make up to `limit` pivots, in place. `values` and `signs` are those of the basic entries.

    Return whether that reached the optimum, each edge's cost, and each basic entry's slope.
    """
    m, n = len(nonbasic), len(basic)
    costs, squares, slopes, along = np.empty(m), np.empty(m), np.empty(n), np.zeros(n)
    listed, distances = np.empty(n, np.int64), np.empty(n)
    chosen = place = -1
    while True:
        for i in range(n):
            slopes[i] = up[basic[i]] if signs[i] > 0 else -down[basic[i]]
        for e in range(m):
            factor = 0.0
            if chosen >= 0 and e != chosen:
                factor, table[e, place] = table[e, place], 0.0
            costs[e], squares[e] = _update(table[e], factor, along, slopes)
        chosen, steepest, rate, way = -1, MIN_RATE * MIN_RATE, 0.0, 0.0
        for e in range(m):
            rising, falling = up[nonbasic[e]] + costs[e], down[nonbasic[e]] - costs[e]
            least = min(rising, falling)
            # Of equal edges the first is taken, whichever way they round.
            if least < 0 and least * least > steepest * squares[e]:
                chosen, steepest, rate = e, least * least / squares[e] * (1 + 1e-10), least
                way = 1.0 if rising < falling else -1.0
        if chosen < 0 or not limit:
            return chosen < 0, costs, slopes

        found, length, place = 0, 0.0, -1
        for i in range(n):
            approach = -way * signs[i] * table[chosen, i]
            if (
                approach > MIN_PIVOT * np.sqrt(squares[chosen])
                and up[basic[i]] + down[basic[i]] > 0
            ):
                listed[found], distances[found] = i, max(signs[i] * values[i], 0.0) / approach
                found += 1
        while rate < 0 and found:
            first = distances[:found].argmin()
            place, length, found = listed[first], distances[first], found - 1
            listed[first], distances[first] = listed[found], distances[found]
            rate += (up[basic[place]] + down[basic[place]]) * abs(table[chosen, place])
            signs[place] = -signs[place]
        if place < 0:
            return False, costs, slopes
        scale = 1 / table[chosen, place]
        for i in range(n):
            values[i] += way * length * table[chosen, i]
            along[i] = table[chosen, i] = table[chosen, i] * scale
        along[place] = table[chosen, place] = scale
        values[place], signs[place] = way * length, way
        nonbasic[chosen], basic[place], limit = basic[place], nonbasic[chosen], limit - 1
