"""An epoch over the entries of a CSR matrix, in time that follows their number.

Between two rows that use it, a coefficient only drifts and shrinks by the same rule in each update.
So it waits, and takes all those updates at once when it is next read (Langford, Li and Zhang 2009).
A decay that all the slopes share needs no such care, since it is one factor beside them all.
"""

import math

import numpy as np

from gradfit.losses.function import PackedLoss
from gradfit.rows.kernels.compressed import Ints, Values
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.compiled.jit import helper, kernel
from gradfit.runtime.compiled.memory import call_loss, prefetch

# The table has a row for each coefficient. An update adds its rows' negative gradient times STEP,
# and then takes x to (max(x + UP, 0) + min(x + DOWN, 0)) / (1 + DECAY). RATE is log(1 + DECAY), and
# TIME counts the updates that the coefficient has had. If DOWN is -UP and later fields are zero,
# the table ends before DOWN, so that more of it stays in the cache.
COEF, TIME, STEP, UP, DOWN, DECAY, RATE, SHIFT = range(8)
# Among the scalars, centring moves every coefficient by -STEP × SHIFT × OWED, which is kept apart
# from COEF. SHIFTED is the sum of SHIFT times the coefficients with that move. A slope is SCALE
# times its COEF, and so an update counts as 1 / SCALE on the CLOCK.
CLOCK, OWED, SHIFTED, SCALE = range(4)
# Under this exponent, eight terms of a series are exact to rounding.
SMALL = 0.05
# Entries are prefetched this many rows ahead.
AHEAD = 3


@helper
def _geometric_sum(count: float, decay: float, rate: float) -> float:
    """Return how many undecayed updates add up to the same as `count` that decay."""
    if decay == 0:
        return count
    z = count * rate
    if z < SMALL:
        square = z * z
        low, high = 1 - z / 2 + square * (1 / 6 - z / 24), 1 / 120 - z / 720
        return z * (low + square * square * (high + square * (1 / 5040 - z / 40320))) / decay
    return -math.expm1(-z) / decay


@helper
def _through_zero(
    x: float, count: float, up: float, down: float, decay: float, rate: float
) -> float:
    """Apply `count` updates to a negative coefficient whose drift can take it through zero."""
    if x + down < 0:
        far = -x / (down - decay * x)
        far = min(np.floor(-math.log1p(-far * decay) / rate if decay else far), count - 1)
        x, count = x + (down - decay * x) * _geometric_sum(far, decay, rate), count - far
    x = (max(x + up, 0.0) + min(x + down, 0.0)) / (1 + decay)
    return x + (up - decay * x) * _geometric_sum(count - 1, decay, rate)


@helper
def _catch_up(table: Floats, indices: Ints, start: int, stop: int, clock: float) -> None:
    """Give the coefficients at these indices the updates that they have missed."""
    if table.shape[1] == DOWN:
        for k in range(np.uint64(start), np.uint64(stop)):
            j = np.uint64(indices[k])
            x, limit = table[j, COEF], (table[j, TIME] - clock) * table[j, UP]
            table[j, COEF], table[j, TIME] = x - max(min(x, limit), -limit), clock
        return
    for k in range(np.uint64(start), np.uint64(stop)):
        j = np.uint64(indices[k])
        x, count, up, down = table[j, COEF], clock - table[j, TIME], table[j, UP], table[j, DOWN]
        decay, rate = table[j, DECAY], table[j, RATE]
        worth = _geometric_sum(count, decay, rate)
        kept = x - decay * worth * x
        new = max(kept + up * worth, 0.0) + min(kept + down * worth, 0.0)
        if up != down and (up > 0 or down < 0) and (x < 0) == (up > 0) and count > 0:
            if x < 0:
                new = _through_zero(x, count, up, down, decay, rate)
            else:
                new = -_through_zero(-x, count, -down, -up, decay, rate)
        table[j, COEF], table[j, TIME] = new, clock


@kernel
def catch_up(table: Floats, clock: float) -> None:
    _catch_up(table, np.arange(len(table)), np.int64(0), len(table), clock)


@helper
def _prefetch(values: Ints | Values, start: int, stop: int) -> None:
    for offset in range(start * values.itemsize, stop * values.itemsize, 64):
        prefetch(np.int64(values.ctypes.data) + offset)


@kernel
def run_rows(
    matrix: tuple[Ints, Ints, Values],
    order: Indices,
    rows: tuple[Floats, Floats, Floats],
    loss: PackedLoss,
    batch_size: int,
    rule: tuple[float, float, float, bool],
    table: Floats,
    scalars: Floats,
) -> None:
    """Go on with some whole batches. The table's last row is the intercept's.

    `rows` has each y, share of an update and slope at the anchor. `rule` has the sum of
    STEP × SHIFT², what an update leaves of a shifted coefficient and of SCALE, and whether any
    coefficient changes while it waits.
    """
    (indptr, indices, values), (y, shares, anchors) = matrix, rows
    spread, left, shrink, waits = rule
    clock, owed, shifted, scale = scalars[CLOCK], scalars[OWED], scalars[SHIFTED], scalars[SCALE]
    scratch, last = np.zeros((3, batch_size)), len(table) - 1
    intercept = np.full(1, last)
    for first in range(0, len(order), batch_size):
        count = min(batch_size, len(order) - first)
        _catch_up(table, intercept, np.int64(0), np.int64(1), clock)
        level = table[last, COEF] - shifted
        for b in range(count):
            i, coming = order[first + b], order[min(first + b + AHEAD, len(order) - 1)]
            _prefetch(indices, indptr[coming], indptr[coming + 1])
            _prefetch(values, indptr[coming], indptr[coming + 1])
            if table.shape[1] > DOWN:
                following = order[min(first + b + 1, len(order) - 1)]
                for k in range(np.uint64(indptr[following]), np.uint64(indptr[following + 1])):
                    prefetch(np.int64(table.ctypes.data) + 64 * indices[k])
            if waits:
                _catch_up(table, indices, np.int64(indptr[i]), np.int64(indptr[i + 1]), clock)
            fitted = overlap = 0.0
            for k in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
                j = np.uint64(indices[k])
                fitted += values[k] * table[j, COEF]
                if spread:
                    overlap += values[k] * table[j, STEP] * table[j, SHIFT]
            scratch[0, b] = y[i] - level - scale * fitted + owed * overlap if shares[i] > 0 else 0.0
            scratch[2, b] = overlap
        call_loss(loss, scratch, 0, 1, 0, count, 0)
        for b in range(count):
            i = order[first + b]
            factor = shares[i] * (loss[4] * scratch[1, b] - anchors[i])
            scaled = factor / scale
            for k in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
                j = np.uint64(indices[k])
                table[j, COEF] += scaled * values[k] * table[j, STEP]
            table[last, COEF] += factor * table[last, STEP]
            owed, shifted = owed + factor, shifted + factor * (scratch[2, b] - spread)
        clock, owed, shifted = clock + 1 / scale, owed * left, shifted * left
        scale *= shrink
    scalars[CLOCK], scalars[OWED], scalars[SHIFTED], scalars[SCALE] = clock, owed, shifted, scale
